"""Parquet: one file or a folder of them as a source, and one file as a target."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import numpy as np
import orjson

from vecpress.arrays import Floats
from vecpress.errors import InputError
from vecpress.extras import requires_extra
from vecpress.records import Batch
from vecpress.sources.base import Picks
from vecpress.sources.files.base import FileWriter, Header, as_floats, make_durable
from vecpress.sources.files.cells import stack_vectors, typed
from vecpress.sources.files.table import HEAD_ROWS, INDEX, Row, Table

with requires_extra("parquet"):
    import pyarrow as pa
    import pyarrow.parquet as pq

HEADER_KEY = b"vecpress"
SEARCHED_ROWS = 1024  # for the first filled cells of each column
READ_BUFFER = 1 << 20  # without one, a whole row group is read at once
# How the id column is written. Ids of mixed types are written as JSON, so that 7 and "7" stay apart.
ID_TYPES = {"int": pa.int64(), "str": pa.string(), "json": pa.string()}


class Parquet(Table):
    kind = "Parquet"

    def __init__(self, path: Path, picks: Picks, files: list[Path] | None = None) -> None:
        super().__init__(path, files)
        self._root = path
        counts = {file: pq.read_metadata(file).num_rows for file in self.files}
        self._count: int = sum(counts.values())
        self._parts = [file for file in self.files if counts[file]]
        if not self._parts:
            raise InputError(f"{path} holds no records")
        self._check_parts_are_alike()
        with _open(self._parts[0]) as first:
            if header := (first.metadata.metadata or {}).get(HEADER_KEY):
                self._adopt(orjson.loads(header))
            head = next(first.iter_batches(SEARCHED_ROWS, use_threads=False))
            self.index_column, numbers = _pandas_index(first)
        cells = {name: _first_cells(head[name]) for name in head.schema.names}
        if self.index_column and numbers:
            cells[self.index_column] = list(numbers[:HEAD_ROWS])
        if self.header:  # its first records may have no vector
            cells["embedding"] = [np.zeros(self.header["dim"])]
        self._find_columns(cells, picks)
        self._settle_columns()

    def _check_parts_are_alike(self) -> None:
        """Parts may gain or lose a column of metadata, but another table in the folder is no part of this one."""
        names = set(pq.read_schema(self._parts[0]).names)
        for part in self._parts[1:]:
            others = set(pq.read_schema(part).names)
            if 2 * len(names & others) < max(len(names), len(others)):
                raise InputError(f"{self._parts[0]} and {part} have different columns; name the file to read")

    def __len__(self) -> int:
        return self._count

    def _chunks(self, size: int) -> Iterator[tuple[Floats, list[Row]]]:
        for path in self._parts:
            partition = _partition_keys(path.relative_to(self._root))
            with _open(path) as file:
                names = [name for name in file.schema_arrow.names if name not in self.extras]
                if missing := [name for name in self.vector_columns if name not in names]:
                    raise InputError(f"{path} lacks the column {missing[0]!r}, which {self._parts[0].name} has")
                index, numbers = _pandas_index(file)
                index_cells = iter(numbers)
                for part in file.iter_batches(size, columns=names, use_threads=False):
                    rows = [partition.copy() for _ in range(len(part))]
                    if index:
                        for row, number in zip(rows, index_cells, strict=False):
                            row[index] = number
                    for name in names:
                        if name not in self.vector_columns:
                            for row, cell in zip(rows, _cells(part[name]), strict=True):
                                if cell is not None:
                                    row[name] = cell
                    yield self._vectors([part[name] for name in self.vector_columns]), rows

    def _vectors(self, columns: list[Any]) -> Floats:
        if self.spread:
            return as_floats(np.column_stack([column.to_numpy(zero_copy_only=False) for column in columns]))
        (column,) = columns
        if hasattr(column, "storage"):  # a tensor
            column = column.storage
        if hasattr(column, "value_lengths") and _is_number(column.type.value_type):
            # Through DLPack, since Arrow's to_numpy spends half a second on importing pandas.
            numbers = column.flatten()
            lengths = np.diff(np.from_dlpack(column.offsets)) if hasattr(column, "offsets") else column.type.list_size
            if np.all(lengths == self.dim) and not column.null_count and not numbers.null_count:
                return as_floats(np.from_dlpack(numbers)).reshape(-1, self.dim)
        return stack_vectors(column.to_pylist(), self.dim)

    def _batches(self, batch_size: int) -> Iterator[Batch]:
        for batch in super()._batches(batch_size):
            if self.header:
                batch.has_vector = ~np.isnan(batch.vectors[:, 0])
                if self.header["ids"] == "json":
                    batch.ids = [orjson.loads(str(id)) for id in batch.ids]
            yield batch


class ParquetWriter(FileWriter):
    """Columns id, text, metadata (as JSON) and embedding. A record without a vector has null there."""

    def __init__(self, path: Path, header: Header) -> None:
        self._ids = header["ids"]
        columns = {"id": ID_TYPES[self._ids], "text": pa.string(), "metadata": pa.string()}
        self._schema = pa.schema(columns | {"embedding": pa.list_(pa.float32())}, {HEADER_KEY: orjson.dumps(header)})
        self._file = path.open("wb")
        packed = dict.fromkeys(columns, "zstd")  # floats do not compress
        self._writer = pq.ParquetWriter(
            self._file, self._schema, compression=packed, use_dictionary=False, write_page_checksum=True
        )

    def write(self, batch: Batch) -> None:
        count, dim = batch.vectors.shape
        present = np.ones(count, bool) if batch.has_vector is None else batch.has_vector
        offsets = np.append(0, np.cumsum(present) * dim).astype(np.int32)
        columns = [
            [orjson.dumps(id) for id in batch.ids] if self._ids == "json" else batch.ids,
            batch.documents or [None] * count,
            [orjson.dumps(metadata) if metadata else None for metadata in batch.metadata or [{}] * count],
            pa.ListArray.from_arrays(offsets, batch.vectors[present].ravel(), mask=pa.array(~present)),
        ]
        self._writer.write_batch(pa.record_batch(columns, schema=self._schema))

    def finish(self) -> None:
        self._writer.close()
        make_durable(self._file)

    def close(self) -> None:
        with suppress(OSError), self._file:  # after a failed write, closing fails in the same way
            self._writer.close()


def _open(path: Path) -> Any:
    return pq.ParquetFile(path, buffer_size=READ_BUFFER, pre_buffer=False, page_checksum_verification=True)


def _pandas_index(file: Any) -> tuple[str | None, range]:
    """The name of the index that pandas wrote, and its values if they are a range, which has no column."""
    indexes = (file.schema_arrow.pandas_metadata or {}).get("index_columns", [])
    if len(indexes) != 1:
        return None, range(0)
    (index,) = indexes
    if isinstance(index, str):
        return index, range(0)
    numbers, name = range(index["start"], index["stop"], index["step"]), index["name"]
    is_stale = len(numbers) != file.metadata.num_rows  # Arrow keeps the note when it filters or joins tables
    if is_stale or name in file.schema_arrow.names or (name is None and numbers == range(len(numbers))):
        return None, range(0)
    return INDEX if name is None else str(name), numbers


def _first_cells(column: Any) -> list[Any]:
    return _cells((column.drop_null() if column.null_count else column)[:HEAD_ROWS])


def _is_number(kind: Any) -> Any:
    return pa.types.is_floating(kind) or pa.types.is_integer(kind)


def _cells(column: Any) -> list[Any]:
    """A struct has every field in every row; those that are null were never there."""
    cells: list[Any] = column.to_pylist(maps_as_pydicts="strict" if pa.types.is_nested(column.type) else None)
    if pa.types.is_struct(column.type):
        return [cell and {key: value for key, value in cell.items() if value is not None} for cell in cells]
    return cells


def _partition_keys(path: Path) -> Row:
    """The columns that folder names such as year=2024 stand for."""
    pairs = (unquote(folder).partition("=") for folder in path.parts[:-1])
    return {key: typed(value) for key, equals, value in pairs if equals and value != "__HIVE_DEFAULT_PARTITION__"}
