"""A folder from LangChain's `FAISS.save_local`: NAME.faiss, and NAME.pkl with the documents."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from vecpress.arrays import Floats
from vecpress.errors import FormatError
from vecpress.records import Batch, Content, Id
from vecpress.sources.base import Picks
from vecpress.sources.files.base import FOLDER_KEY, MENDED, FileSource, reading
from vecpress.sources.files.faiss_index import StockIndex
from vecpress.sources.files.labelled import NO_LABEL
from vecpress.sources.files.pickles import Inert, load_inert, plain_value

_SURROGATE = re.compile("[\ud800-\udfff]")


class LangChainFolder(FileSource):
    """The documents in the pickle, with their vectors from `index`."""

    kind = "a LangChain FAISS folder"
    may_normalize = True  # `normalize_L2` is not saved

    def __init__(self, path: Path, picks: Picks, index: Path) -> None:
        pickled = index.with_suffix(".pkl")
        super().__init__(path, [index, pickled])
        self._refuse_picks(picks)
        self._note(f"Ids, text and metadata are those of the documents in {pickled.name}; vectors, {index.name}'s.")
        with reading(pickled, "LangChain's documents"), pickled.open("rb") as file:
            match load_inert(file):
                case Inert(fields={"_dict": dict(documents)}), dict(ids):
                    self._ids = {int(label): self._plain(id) for label, id in ids.items()}
                    contents = {id: self._content(id, it) for id, it in self._plain(documents).items()}
                case _:
                    raise FormatError(
                        f"{pickled} is not what FAISS.save_local writes: an InMemoryDocstore, and the id of each "
                        f"vector. To read the vectors of {index.name} alone, move it away"
                    )
        self._stock = StockIndex(index)
        self.dim, self.metric, self.lossy = self._stock.dim, self._stock.metric, self._stock.lossy
        self.carried = {FOLDER_KEY: {"framework": "langchain", "name": index.stem, "metric": self.metric}}
        self._records = self._stock.labelled(self._ids, contents)
        self._records += [(NO_LABEL, contents[id]) for id in sorted(contents.keys() - self._ids.values(), key=str)]

    def __len__(self) -> int:
        return len(self._records)

    def own_top(self, queries: Floats, k: int) -> list[list[Id]]:
        return self._stock.top_ids(queries, k, self._ids)

    def _batches(self, batch_size: int) -> Iterator[Batch]:
        return self._stock.with_records(self._records, batch_size)

    def _content(self, id: Id, document: Any) -> Content:
        if not isinstance(document, Inert) or "page_content" not in document.fields:
            raise FormatError(f"the id {id!r} of {self.location} holds a {type(document).__name__}, not a Document")
        return id, self._plain(document.fields["page_content"]), self._plain(document.fields.get("metadata") or {})

    def _plain(self, value: Any) -> Any:
        return self._mended(plain_value(value))

    def _mended(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {self._mended(plain_value(key)): self._mended(item) for key, item in value.items()}
        if isinstance(value, list):
            return list(map(self._mended, value))
        if isinstance(value, str) and not value.isascii() and _SURROGATE.search(value):
            self._note(MENDED)
            return value.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
        return value
