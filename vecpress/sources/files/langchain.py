"""A folder from LangChain's `FAISS.save_local`: NAME.faiss, and NAME.pkl with the documents."""

from collections.abc import Iterator
from pathlib import Path

from vecpress.records import Batch
from vecpress.sources.files.base import FileSource
from vecpress.sources.files.faiss_index import NO_LABEL, StockIndex
from vecpress.sources.files.pickles import PlainUnpickler, plain_value


class LangChainFolder(FileSource):
    kind = "a LangChain FAISS folder"

    def __init__(self, path: Path, index: Path) -> None:
        pickled = index.with_suffix(".pkl")
        super().__init__(path, [index, pickled])
        with pickled.open("rb") as file:
            docstore, ids = PlainUnpickler(file).load()
        self._stock = StockIndex(index)
        self.dim, self.metric, self.lossy = self._stock.dim, self._stock.metric, self._stock.lossy
        documents = {id: document.state["__dict__"] for id, document in docstore.state["_dict"].items()}
        contents = {id: (id, it["page_content"], plain_value(it["metadata"])) for id, it in documents.items()}
        self._records = self._stock.labelled(ids, contents)
        self._records += [(NO_LABEL, contents[id]) for id in sorted(contents.keys() - set(ids.values()), key=str)]

    def __len__(self) -> int:
        return len(self._records)

    def _batches(self, batch_size: int) -> Iterator[Batch]:
        return self._stock.with_records(self._records, batch_size)
