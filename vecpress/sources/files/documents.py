"""A FAISS index with a framework's documents in a second file, as LangChain and Haystack save them."""

from abc import abstractmethod
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from vecpress.arrays import Floats
from vecpress.records import Batch, Content, Id
from vecpress.sources.base import Picks
from vecpress.sources.files.base import FOLDER_KEY, FileSource, reading
from vecpress.sources.files.faiss_index import StockIndex


class IndexWithDocuments(FileSource):
    """The documents beside `index`, with their vectors from it."""

    framework: str
    suffix: str  # of the documents' file
    unlabelled: int  # the label to give a document that has none

    def __init__(self, path: Path, picks: Picks, index: Path) -> None:
        documents = index.with_suffix(self.suffix)
        super().__init__(path, [index, documents])
        self._refuse_picks(picks)
        self._note(f"Ids, text and metadata are those of the documents in {documents.name}; vectors, {index.name}'s.")
        with reading(documents, f"the documents of {self.kind}"):
            self._ids, contents = self._load(documents)
        self._stock = StockIndex(index)
        self.dim, self.metric, self.lossy = self._stock.dim, self._stock.metric, self._stock.lossy
        self.carried = {FOLDER_KEY: {"framework": self.framework, "name": index.stem, "metric": self.metric}}
        self._records = self._stock.labelled(self._ids, contents)
        self._records += [
            (self.unlabelled, contents[id]) for id in sorted(contents.keys() - self._ids.values(), key=str)
        ]

    @abstractmethod
    def _load(self, documents: Path) -> tuple[dict[int, Any], dict[Any, Content]]:
        """The id of each label, and the content of each id."""

    def __len__(self) -> int:
        return len(self._records)

    def own_top(self, queries: Floats, k: int) -> list[list[Id]]:
        return self._stock.top_ids(queries, k, self._ids)

    def _batches(self, batch_size: int) -> Iterator[Batch]:
        return self._stock.with_records(self._records, batch_size)
