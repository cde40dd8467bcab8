"""Binary arrays: .npy and .fvecs, whose ids are the row numbers, and .npz, whose arrays are a table's columns."""

import math
import zipfile
from collections.abc import Iterator
from contextlib import ExitStack, closing
from dataclasses import replace
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

from vecpress.arrays import Floats
from vecpress.errors import FormatError, InputError
from vecpress.records import Batch
from vecpress.sources.base import Picks
from vecpress.sources.files.base import FileSource, as_floats
from vecpress.sources.files.columns import VECTOR_NAMES, are_whole
from vecpress.sources.files.table import HEAD_ROWS, Row, Table


class Npy(FileSource):
    kind = "a NumPy array"

    def __init__(self, path: Path, picks: Picks) -> None:
        super().__init__(path)
        self._refuse_picks(picks, "bytes_as")
        self._count, self.dim = self._map().shape
        self._note("Each row is a vector, and its id is its number, from 0. There is no text.")
        first, middle, last = map(are_whole, self._map()[:HEAD_ROWS, [0, self.dim // 2, -1]].T.tolist())
        if self._count > 2 and (first or last) and not middle:
            self._note(
                f"Its {'first' if first else 'last'} column holds whole numbers, and was read as a dimension. If they "
                "are ids or labels, save them apart, as with np.savez(path, ids=..., vectors=...)."
            )

    def _map(self) -> NDArray[Any]:
        """[n, dim]. Each batch has a map of its own, so that the pages that were read do not stay resident."""
        array = npy.open_memmap(self.files[0], mode="r")
        if array.ndim not in (1, 2) or array.dtype.kind not in "fiu" or not array.shape[-1]:
            raise InputError(f"{self.location} holds {array.dtype} of shape {array.shape}, not rows of real numbers")
        return np.atleast_2d(array)

    def __len__(self) -> int:
        return int(self._count)

    def _batches(self, batch_size: int) -> Iterator[Batch]:
        for start in range(0, len(self), batch_size):
            vectors = self._read(slice(start, start + batch_size))
            yield Batch(range(start, start + len(vectors)), vectors)

    def _read(self, rows: slice) -> Floats:
        return as_floats(self._map()[rows])


class Fvecs(Npy):
    """Each row is its dimension, as an int32, and then that many float32."""

    kind = "an .fvecs file"

    def _rows(self) -> NDArray[Any]:
        words = np.memmap(self.files[0], "<i4", mode="r")
        if words[0] < 1 or len(words) % (int(words[0]) + 1):
            raise FormatError(f"{self.location} is cut short or damaged: it is not whole rows of {words[0]} floats")
        return words.reshape(-1, words[0] + 1)

    def _map(self) -> NDArray[Any]:
        return self._rows()[:, 1:].view("<f4")

    def _read(self, rows: slice) -> Floats:
        vectors = super()._read(rows)
        vectors[self._rows()[rows, 0] != self.dim] = np.nan
        return vectors


class Npz(Table):
    kind = "a NumPy archive"

    def __init__(self, path: Path, picks: Picks) -> None:
        super().__init__(path)
        with zipfile.ZipFile(path) as archive:
            shapes, head = {}, {}
            for name in (member.removesuffix(".npy") for member in archive.namelist()):
                with archive.open(f"{name}.npy") as file:
                    shapes[name], _, dtype = _read_header(file)
                if shapes[name] and not dtype.hasobject:
                    with closing(_read_rows(archive, name, HEAD_ROWS)) as rows:
                        head[name] = next(rows, np.empty(0)).tolist()
        if not picks.vector:  # an array of queries may lie beside the documents', under any name
            matrices = [name for name in head if len(shapes[name]) == 2]
            named = [name for name in matrices if name.lower() in VECTOR_NAMES] or matrices
            picks = replace(picks, vector=named[0] if len(named) == 1 else None)
        self._find_columns(head, picks)
        self._count: int = shapes[self.vector_columns[0]][0]
        self._columns = [name for name in head if shapes[name][0] == self._count and name not in self.extras]
        self.extras = [name for name in shapes if name not in self._columns]  # pickled, or of another length
        for name in self.extras:
            if name in (self.id_column, self.text_column):
                raise InputError(f"{path} has {self._count:,} vectors, and {shapes[name][0]:,} entries in {name!r}")
        self._settle_columns()

    def __len__(self) -> int:
        return self._count

    def _chunks(self, size: int) -> Iterator[tuple[Floats, list[Row]]]:
        with zipfile.ZipFile(self.files[0]) as archive, ExitStack() as stack:
            streams = [stack.enter_context(closing(_read_rows(archive, name, size))) for name in self._columns]
            for parts in zip(*streams, strict=True):
                columns = dict(zip(self._columns, parts, strict=True))
                whole = not self.spread and columns[self.vector_columns[0]].ndim == 2
                vectors = as_floats(columns.pop(self.vector_columns[0])) if whole else None
                cells = {name: _cells(part) for name, part in columns.items()}
                rows = [{name: column[row] for name, column in cells.items()} for row in range(len(parts[0]))]
                yield self._split(rows) if vectors is None else vectors, rows


def _cells(column: NDArray[Any]) -> Any:
    return (np.char.decode(column, "utf-8") if column.dtype.kind == "S" else _dates_as_text(column)).tolist()


def _dates_as_text(column: NDArray[Any]) -> NDArray[Any]:
    return np.datetime_as_string(column) if column.dtype.kind == "M" else column


def _read_header(file: IO[bytes]) -> tuple[tuple[int, ...], bool, np.dtype[Any]]:
    read = npy.read_array_header_1_0 if npy.read_magic(file) == (1, 0) else npy.read_array_header_2_0
    return read(file)


def _read_rows(archive: zipfile.ZipFile, name: str, size: int) -> Any:
    """A generator of an array's rows, `size` at a time. Only an array in Fortran's order has to be read whole."""
    with archive.open(f"{name}.npy") as file:
        shape, by_column, dtype = _read_header(file)
        whole = np.frombuffer(file.read(), dtype).reshape(shape, order="F") if by_column else None
        for start in range(0, shape[0], size):
            part = (min(size, shape[0] - start), *shape[1:])
            if whole is None:
                yield np.frombuffer(file.read(math.prod(part) * dtype.itemsize), dtype).reshape(part)
            else:
                yield whole[start : start + size]
