"""An index file as a migration's target, with its records beside it. `sources.files.faiss_file` reads the two."""

import base64
from abc import abstractmethod
from contextlib import suppress
from pathlib import Path

import faiss
import numpy as np
import orjson

from vecpress.adapters.faiss.codec_index import CodecIndex
from vecpress.adapters.faiss.native import Layout, from_chunks
from vecpress.arrays import Bytes, Ints
from vecpress.codecs import Codec
from vecpress.records import Batch
from vecpress.sources.files.base import FileWriter, Header, make_durable
from vecpress.sources.files.faiss_file import checksum, records_file
from vecpress.sources.files.spool import Spool

CHECKSUM_WIDTH = 64


class _IndexWriter(FileWriter):
    """Integer ids become the labels. With other ids, the labels are the row numbers."""

    def __init__(self, path: Path, header: Header, codec: Codec, count: int) -> None:
        self._path, self._header, self._codec = path, header, codec
        self._codes = Spool[Bytes](path.parent)
        self._labels = np.arange(count)
        self._written = 0
        self._records = records_file(path).open("w+b")
        self._write_header("0" * CHECKSUM_WIDTH)

    @abstractmethod
    def _write_index(self, labels: Ints | None) -> None:
        """Write the codes under `labels` [n], or else under their positions."""

    def _write_header(self, digest: str) -> None:
        self._records.seek(0)
        self._records.write(orjson.dumps(self._header | {"checksum": digest}, option=orjson.OPT_APPEND_NEWLINE))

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
        self._write_index(None if np.array_equal(self._labels, np.arange(self._written)) else self._labels)
        self._records.flush()
        self._write_header(checksum(self._path))
        make_durable(self._records)

    def close(self) -> None:
        self._codes.close()
        with suppress(OSError):  # after a failed write, closing fails in the same way
            self._records.close()


class FaissWriter(_IndexWriter):
    """Writes a file that `faiss.read_index` opens."""

    def __init__(self, path: Path, header: Header, codec: Codec, layout: Layout, count: int) -> None:
        super().__init__(path, header | {"codec": base64.b64encode(codec.to_bytes()).decode()}, codec, count)
        self._layout = layout

    def _write_index(self, labels: Ints | None) -> None:
        index = from_chunks(self._codec, self._codes, self._written, labels, self._layout)
        self._codes.close()
        with self._path.open("wb") as file:  # FAISS's own writer only prints an error when it cannot close a file
            faiss.write_index(index, faiss.PyCallbackIOWriter(file.write))
            make_durable(file)


class CodecIndexWriter(_IndexWriter):
    """Writes a file that `CodecIndex.load` opens."""

    def _write_index(self, labels: Ints | None) -> None:
        index = CodecIndex(self._codec)
        for codes in self._codes:
            index.add_sa_codes(codes, None if labels is None else labels[index.ntotal : index.ntotal + len(codes)])
        self._codes.close()
        index.save(self._path)
