"""The files of Haystack's `FAISSDocumentStore.save`: NAME.faiss, and NAME.json with the documents."""

import base64
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from vecpress.arrays import Floats
from vecpress.records import Batch, Content, Id
from vecpress.sources.base import Picks
from vecpress.sources.files.base import ATTACHMENTS, FOLDER_KEY, FileSource, reading
from vecpress.sources.files.cells import json_value
from vecpress.sources.files.faiss_index import StockIndex
from vecpress.sources.files.labelled import NO_VECTOR

ATTACHED = ("blob", "sparse_embedding", "multivector_embedding")
FIELDS = ("id", "content", "meta", "score", "embedding", *ATTACHED)  # any other key is metadata


class HaystackFolder(FileSource):
    """The documents in the JSON file, with their vectors from `index`."""

    kind = "a Haystack FAISS store"

    def __init__(self, path: Path, picks: Picks, index: Path) -> None:
        documents = index.with_suffix(".json")
        super().__init__(path, [index, documents])
        self._refuse_picks(picks)
        self._note(f"Ids, text and metadata are those of the documents in {documents.name}; vectors, {index.name}'s.")
        with reading(documents, "Haystack's documents"):
            saved = self._parse_json(documents.read_bytes())
            self._ids = {int(label): id for label, id in saved["id_map"].items()}
            contents = {document["id"]: _content(document) for document in saved["documents"]}
        self._stock = StockIndex(index)
        self.dim, self.metric, self.lossy = self._stock.dim, self._stock.metric, self._stock.lossy
        self.carried = {FOLDER_KEY: {"framework": "haystack", "name": index.stem, "metric": self.metric}}
        self._records = self._stock.labelled(self._ids, contents)
        self._records += [(NO_VECTOR, contents[id]) for id in sorted(contents.keys() - self._ids.values())]

    def __len__(self) -> int:
        return len(self._records)

    def own_top(self, queries: Floats, k: int) -> list[list[Id]]:
        return self._stock.top_ids(queries, k, self._ids)

    def _batches(self, batch_size: int) -> Iterator[Batch]:
        return self._stock.with_records(self._records, batch_size)


def _content(document: dict[str, Any]) -> Content:
    metadata = {key: value for key, value in document.items() if key not in FIELDS} | (document.get("meta") or {})
    attachments = {key: document[key] for key in ATTACHED if document.get(key)}
    if blob := attachments.get("blob"):
        attachments["blob"] = blob | {"data": base64.b64encode(bytes(blob["data"])).decode()}
    return (
        document["id"],
        document["content"],
        json_value(metadata | ({ATTACHMENTS: attachments} if attachments else {})),
    )
