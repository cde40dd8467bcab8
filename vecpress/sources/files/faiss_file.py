"""An index file: stock FAISS's, or a saved `CodecIndex`.

It holds only vectors and integer labels. What else vecpress has to keep goes beside it, in FILE.records.jsonl:
a header, and then, unless the labels are the whole records, one line for each label.
"""

import base64
import hashlib
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import orjson

from vecpress import blobs
from vecpress.arrays import Floats, Ints
from vecpress.codecs import load_codec
from vecpress.errors import FormatError
from vecpress.records import Batch, Content, Hit, Id
from vecpress.sources.base import Picks
from vecpress.sources.files.base import FileSource
from vecpress.sources.files.faiss_index import StockIndex
from vecpress.sources.files.labelled import NO_LABEL, LabelledIndex


def records_file(path: Path) -> Path:
    """Where the records of the index at `path` are."""
    return path.with_name(f"{path.name}.records.jsonl")


def checksum(path: Path) -> str:
    """SHA-256 of the index at `path` and then of its records, without their header."""
    digest = hashlib.sha256()
    with path.open("rb") as index, records_file(path).open("rb") as records:
        records.readline()
        for file in (index, records):
            hashlib.file_digest(file, lambda: digest)
    return digest.hexdigest()


class FaissFile(FileSource):
    """The index, with the records beside it if vecpress wrote any."""

    kind = "a FAISS index"

    def __init__(self, path: Path, picks: Picks) -> None:
        beside = records_file(path)
        super().__init__(path, [path, beside] if beside.exists() else None)
        self._refuse_picks(picks)
        self._index = index = _open_index(path)
        self.dim, self.metric, self.lossy, self.codec = index.dim, index.metric, index.lossy, index.codec
        self._has_records = False
        if beside.exists():
            with beside.open("rb") as lines:
                header = orjson.loads(lines.readline())
            if header["checksum"] == checksum(path):
                self._adopt(header)
                self._has_records = header["records"]
                self.codec = self.codec or load_codec(base64.b64decode(header["codec"]))
            elif header["records"]:
                raise FormatError(
                    f"{path} or {beside.name} has changed since vecpress wrote them, so they may no longer match. "
                    "Move the second away to read the vectors alone"
                )
        self.reads_slowly = self._has_records
        if self._has_records:
            self._note(f"Ids, text and metadata are those in {beside.name}; vectors, {path.name}'s.")
        else:
            self._note("The ids are the index's labels. There is no text.")
        if not self.header and path.with_suffix(".pkl").exists():  # an application's records, in a layout of its own
            self.extras = [path.with_suffix(".pkl").name]

    def __len__(self) -> int:
        return len(self._index.labels)

    def close(self) -> None:
        vars(self).pop("_index", None)  # Windows cannot move a file that is mapped

    def _batches(self, batch_size: int) -> Iterator[Batch]:
        if self._has_records:
            yield from self._index.with_records(self._records(), batch_size)
            return
        for start in range(0, len(self), batch_size):
            labels = self._index.labels[start : start + batch_size]
            yield Batch(labels.tolist(), self._index.read(labels))

    def _records(self) -> Iterator[tuple[int, Content]]:
        with self.files[1].open("rb") as lines:
            for record in map(orjson.loads, islice(lines, 1, None)):
                yield record["label"], (record["id"], record["text"], record["metadata"])

    def _contents(self, labels: Ints) -> dict[int, Content]:
        wanted = set(labels.ravel().tolist()) - {NO_LABEL}
        if self._has_records:
            return {label: content for label, content in self._records() if label in wanted}
        return {label: (label, None, {}) for label in wanted}

    def own_top(self, queries: Floats, k: int) -> list[list[Id]]:
        contents = self._contents(labels := self._index.nearest(queries, k))
        return [[contents[label][0] for label in found if label != NO_LABEL] for found in labels.tolist()]

    def search(self, queries: Floats, k: int) -> list[list[Hit]]:
        """What the index answers to `queries` [n, dim], at most `k` hits each, scored as everywhere in vecpress."""
        scores, labels = self._index.search(queries, k, self.metric or self._index.metric)
        contents = self._contents(labels)
        return [
            [Hit(contents[label][0], score, *contents[label][1:]) for score, label in zip(*found) if label != NO_LABEL]  # noqa: B905
            for found in zip(scores.tolist(), labels.tolist(), strict=True)
        ]


def _open_index(path: Path) -> LabelledIndex:
    with path.open("rb") as file:
        if file.read(len(blobs.MAGIC)) != blobs.MAGIC:
            return StockIndex(path)
    from vecpress.sources.files.saved_index import SavedIndex  # with the kernels

    return SavedIndex(path)
