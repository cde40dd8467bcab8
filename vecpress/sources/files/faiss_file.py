"""A stock FAISS file, as a source and as a target.

FAISS holds only vectors and integer labels. What else vecpress has to keep goes beside it, in FILE.records.jsonl:
a header, and then, unless the labels are the whole records, one line for each label.
"""

import base64
import hashlib
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any

import faiss
import numpy as np
import orjson

from vecpress.arrays import Bytes, Floats, unit_rows
from vecpress.codecs import Codec, load_codec
from vecpress.errors import FormatError
from vecpress.records import Batch, Content, Hit
from vecpress.sources.files.base import FileSource, FileWriter, Header, Picks, make_durable
from vecpress.sources.files.faiss_index import StockIndex
from vecpress.sources.files.spool import Spool

CHECKSUM_WIDTH = 64


def records_file(path: Path) -> Path:
    return path.with_name(f"{path.name}.records.jsonl")


class FaissFile(FileSource):
    kind = "a FAISS index"

    def __init__(self, path: Path, picks: Picks) -> None:
        beside = records_file(path)
        super().__init__(path, [path, beside] if beside.exists() else None)
        self._stock = StockIndex(path)
        self.dim, self.metric, self.lossy = self._stock.dim, self._stock.metric, self._stock.lossy
        self._has_records = False
        if beside.exists():
            with beside.open("rb") as lines:
                header = orjson.loads(lines.readline())
            if header["checksum"] == _checksum(path, beside):
                self._adopt(header)
                self._has_records, self.codec = header["records"], load_codec(base64.b64decode(header["codec"]))
            elif header["records"]:
                raise FormatError(
                    f"{path} or {beside.name} has changed since vecpress wrote them, so they may no longer match. "
                    "Move the second away to read the vectors alone"
                )
        self.reads_slowly = self._has_records

    def __len__(self) -> int:
        return len(self._stock.labels)

    def close(self) -> None:
        vars(self).pop("_stock", None)  # Windows cannot move a file that is mapped

    def _batches(self, batch_size: int) -> Iterator[Batch]:
        if self._has_records:
            yield from self._stock.with_records(self._records(), batch_size)
            return
        for start in range(0, len(self), batch_size):
            labels = self._stock.labels[start : start + batch_size]
            yield Batch(labels.tolist(), self._stock.read(labels))

    def _records(self) -> Iterator[tuple[int, Content]]:
        with self.files[1].open("rb") as lines:
            for record in map(orjson.loads, islice(lines, 1, None)):
                yield record["label"], (record["id"], record["text"], record["metadata"])

    def search(self, queries: Floats, k: int) -> list[list[Hit]]:
        """What stock FAISS answers to `queries` [n, dim], scored as everywhere in vecpress."""
        index = self._stock.index
        distances, labels = index.search(unit_rows(queries) if self.metric == "cosine" else queries, k)
        scores = distances
        if index.metric_type == faiss.METRIC_L2:
            scores = 1 - distances / 2 if self.metric == "cosine" else -distances
        contents: dict[int, Content] = {label: (label, None, {}) for label in labels.ravel().tolist() if label != -1}
        if self._has_records:
            contents = {label: content for label, content in self._records() if label in contents}
        return [
            [Hit(contents[label][0], score, *contents[label][1:]) for score, label in zip(*found) if label != -1]  # noqa: B905
            for found in zip(scores.tolist(), labels.tolist(), strict=True)
        ]


class FaissWriter(FileWriter):
    """Integer ids become the labels. With other ids, the labels are the row numbers."""

    def __init__(self, path: Path, header: Header, codec: Codec, layout: Any, count: int) -> None:
        self._path, self._codec, self._layout = path, codec, layout
        self._header = header | {"codec": base64.b64encode(codec.to_bytes()).decode()}
        self._codes = Spool[Bytes](path.parent)
        self._labels = np.arange(count)
        self._written = 0
        self._records = records_file(path).open("w+b")
        self._write_header("0" * CHECKSUM_WIDTH)

    def _write_header(self, checksum: str) -> None:
        self._records.seek(0)
        self._records.write(orjson.dumps(self._header | {"checksum": checksum}, option=orjson.OPT_APPEND_NEWLINE))

    def write(self, batch: Batch) -> None:
        rows = slice(self._written, self._written + len(batch))
        self._written = rows.stop
        self._codes.append(self._codec.encode(batch.vectors))
        if self._header["labels"] == "ids":
            self._labels[rows] = batch.ids
        if self._header["records"]:
            for label, record in zip(self._labels[rows].tolist(), batch, strict=True):
                line = {"label": label, "id": record.id, "text": record.document, "metadata": record.metadata}
                self._records.write(orjson.dumps(line, option=orjson.OPT_APPEND_NEWLINE))

    def finish(self) -> None:
        from vecpress.adapters.faiss.native import from_chunks

        labels = None if np.array_equal(self._labels, np.arange(self._written)) else self._labels
        index = from_chunks(self._codec, self._codes, self._written, labels, self._layout)
        self._codes.close()
        with self._path.open("wb") as file:  # FAISS's own writer only prints an error when it cannot close a file
            faiss.write_index(index, faiss.PyCallbackIOWriter(file.write))
            make_durable(file)
        self._records.flush()
        self._write_header(_checksum(self._path, records_file(self._path)))
        make_durable(self._records)

    def close(self) -> None:
        self._codes.close()
        with suppress(OSError):  # after a failed write, closing fails in the same way
            self._records.close()


def _checksum(index: Path, records: Path) -> str:
    """SHA-256 of the index and then of the records, without their header."""
    digest = hashlib.sha256()
    with index.open("rb") as first, records.open("rb") as second:
        second.readline()
        for file in (first, second):
            hashlib.file_digest(file, lambda: digest)
    return digest.hexdigest()
