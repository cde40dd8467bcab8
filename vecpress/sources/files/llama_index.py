"""A folder from LlamaIndex's `StorageContext.persist`, with its simple vector store or with FAISS."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jiter

from vecpress.errors import InputError
from vecpress.records import Batch, Content
from vecpress.sources.files.base import FileSource, Picks, chunks, unreadable_rows
from vecpress.sources.files.cells import json_value, stack_vectors, usual_length
from vecpress.sources.files.faiss_index import StockIndex

SUFFIX = "vector_store.json"
EMPTY_STORE_BYTES = 100  # LlamaIndex always writes a store for images, which is this small when it is unused
SOURCE_RELATIONSHIP = "1"


class LlamaIndexFolder(FileSource):
    """Records take the layout that LlamaIndex gives them in any vector database, with the node in `_node_content`."""

    kind = "a LlamaIndex folder"

    def __init__(self, path: Path, picks: Picks) -> None:
        super().__init__(path, sorted(path.glob("*.json")))
        stores = {
            file.name.removesuffix(SUFFIX).rstrip("_") or "default": file
            for file in path.glob(f"*{SUFFIX}")
            if file.stat().st_size > EMPTY_STORE_BYTES or not _is_json(file)
        }
        chosen = picks.vector or "default"
        if chosen not in stores:
            raise InputError(f"{path} has no vectors in a {chosen!r} store; those with vectors are {sorted(stores)}")
        nodes = _load(path / "docstore.json").get("docstore/data", {})
        contents = {id: _content(id, _data(node)) for id, node in nodes.items()}
        self._stock = None if _is_json(stores[chosen]) else StockIndex(stores[chosen])
        if self._stock:
            self.dim, self.metric, self.lossy = self._stock.dim, self._stock.metric, self._stock.lossy
            self._records = self._stock.labelled(_node_ids(path), contents)
        else:
            embeddings = _load(stores[chosen])["embedding_dict"]
            cells = [vector if id in contents else None for id, vector in embeddings.items()]
            self.dim, self.metric = usual_length(list(embeddings.values())[:64]) or 1, "cosine"
            self._vectors = stack_vectors(cells, self.dim) if cells else unreadable_rows(0, self.dim)
            self._records = [(row, contents.get(id, (id, None, {}))) for row, id in enumerate(embeddings)]
        self.extras = sorted(stores.keys() - {chosen})
        if contents.keys() - {content[0] for _, content in self._records}:
            self.extras.append("unembedded-nodes")  # such as the parents that a hierarchical retriever looks up

    def __len__(self) -> int:
        return len(self._records)

    def _batches(self, batch_size: int) -> Iterator[Batch]:
        if self._stock:
            yield from self._stock.with_records(self._records, batch_size)
            return
        for chunk in chunks(self._records, batch_size):
            ids, documents, metadata = zip(*(content for _, content in chunk), strict=True)
            yield Batch(ids, self._vectors[[row for row, _ in chunk]], documents, metadata)


def _is_json(path: Path) -> bool:
    """With FAISS, the file of the same name is a binary index."""
    with path.open("rb") as file:
        return file.read(1) == b"{"


def _load(path: Path) -> Any:
    return jiter.from_json(path.read_bytes())


def _data(entry: dict[str, Any]) -> Any:
    data = entry["__data__"]
    return jiter.from_json(data.encode()) if isinstance(data, str) else data


def _node_ids(folder: Path) -> dict[int, Any]:
    """The node id of each FAISS label."""
    if (folder / "id_map.json").exists():  # FaissMapVectorStore's
        pairs = _load(folder / "id_map.json")["faiss_id_to_node_id_map"]
    else:
        indexes = _load(folder / "index_store.json")["index_store/data"].values()
        pairs = {label: id for index in indexes for label, id in _data(index).get("nodes_dict", {}).items()}
    return {int(label): id for label, id in pairs.items()}


def _content(id: str, node: dict[str, Any]) -> Content:
    text = node["text"] if "text" in node else (node.get("text_resource") or {}).get("text")
    parent = node.get("relationships", {}).get(SOURCE_RELATIONSHIP, {}).get("node_id", "None")
    rest = node | {"embedding": None} | ({"text": ""} if "text" in node else {})
    own = {"_node_content": json.dumps(rest, ensure_ascii=False), "_node_type": node.get("class_name", "TextNode")}
    parents = dict.fromkeys(("document_id", "doc_id", "ref_doc_id"), parent)
    return id, text, parents | json_value(node.get("metadata", {})) | own | {"ref_doc_id": parent}
