"""Files with columns. One holds the id, one the text, and one or more the vector. All the others are metadata."""

from abc import abstractmethod
from array import array
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from typing import Any

import jiter
import numpy as np

from vecpress.arrays import Floats
from vecpress.errors import InputError
from vecpress.records import Batch
from vecpress.sources.base import Picks
from vecpress.sources.files import columns
from vecpress.sources.files.base import FileSource, as_floats, listed
from vecpress.sources.files.cells import json_objects, json_values, parse_number, stack_vectors

Row = dict[str, Any]  # the filled cells of one row

HEAD_ROWS = 64  # read to tell the columns apart
INDEX = "(index)"  # the name of a pandas index, or of an object's keys, which have none


class Table(FileSource):
    """A subclass opens with `_find_columns` and then `_settle_columns`, and gives its rows through `_chunks`."""

    id_column: str | None = None
    text_column: str | None = None
    metadata_column: str | None = None  # holds a JSON object
    index_column: str | None = None  # labels the rows, as a pandas index does
    has_header = True  # without one, the columns are called v0, v1 and so on

    @abstractmethod
    def _chunks(self, size: int) -> Iterator[tuple[Floats, list[Row]]]:
        """The vectors [n, dim] of at most `size` rows, and the cells of their other columns."""

    def _find_columns(self, head: columns.Head, picks: Picks) -> None:
        """Give each column its part, from its name and its first cells."""
        self.id_column, self.text_column = (self._chosen(head, it) for it in (picks.id_column, picks.text_column))
        self._find_named_columns([name for name in head if name != picks.vector])
        found = columns.find_vectors(head, (self.id_column, self.text_column))
        if picks.vector:
            vector = columns.chosen_vector(self.location, head, found, picks.vector)
        else:
            vector = columns.only_vector(self.location, head, found, self.has_header)
        self.vector_columns, self.spread, self.dim = vector.names, vector.spread, vector.dim
        for name in {self.id_column, self.text_column}.intersection(vector.names):
            raise InputError(f"{name!r} of {self.location} cannot be in the vector, and be the id or the text too")
        self.extras = [each.names[0] for each in found if each.is_long and not each.spread and each != vector]
        others = [name for name in head if name not in {*vector.names, self.index_column}]
        if others and not (self.has_header or picks.vector or picks.id_column or picks.text_column):
            raise InputError(
                f"{columns.no_header(self.location, list(head))}. The vector is in {vector}; "
                f"say what {listed(others)} holds with --id-column or --text-column"
            )

    def _chosen(self, names: Collection[str], choice: str | None) -> str | None:
        if choice is None:
            return None
        if name := columns.find_column(names, [choice]):
            return name
        raise InputError(f"{self.location} has no column {choice!r}; its columns are {listed(list(names))}")

    def _find_named_columns(self, names: Collection[str]) -> None:
        """Fill the parts that no column has yet, from the columns that have no part yet."""
        free = dict.fromkeys(name for name in names if name not in (self.id_column, self.text_column))
        self.id_column = self.id_column or columns.find_column(free, columns.ID_NAMES)
        self.text_column = self.text_column or columns.find_column(free, columns.TEXT_NAMES)
        self.metadata_column = self.metadata_column or columns.find_column(free, columns.METADATA_NAMES)

    def _settle_columns(self) -> None:
        """Once `_chunks` works: take the index for the ids if there are no others, and say what each column became."""
        if self.index_column and not self.id_column and self._is_unique(self.index_column):
            self.id_column = self.index_column
        first, last = self.vector_columns[0], self.vector_columns[-1]
        vector = f"{first}..{last}" if self.spread else first
        named = {"id": self.id_column, "text": self.text_column, "vector": vector}
        self.columns = {part: name for part, name in named.items() if name}
        if not self.id_column:
            self._note("No column is named like ids, so the ids are the row numbers; --id-column chooses one.")

    def _is_unique(self, name: str) -> bool:
        hashes = array("q")
        for _, rows in self._chunks(1024):
            cells = json_values([row.get(name) for row in rows])
            if not {int, str}.issuperset(map(type, cells)):
                return False
            hashes.extend(map(hash, map(repr, cells)))
        return len(np.unique(np.frombuffer(hashes, np.int64))) == len(hashes)

    def _split(self, rows: list[Row]) -> Floats:
        """Take the vectors [n, dim] out of `rows`, and drop the further vectors."""
        cells = [[row.pop(name, None) for name in self.vector_columns] for row in rows]
        for name in self.extras:
            for row in rows:
                row.pop(name, None)
        if not self.spread:
            return stack_vectors([cell for (cell,) in cells], self.dim)
        with suppress(ValueError, TypeError):
            return as_floats(cells)
        numbers = (list(map(parse_number, row)) for row in cells)
        return stack_vectors([None if None in row else row for row in numbers], self.dim)

    def _batches(self, batch_size: int) -> Iterator[Batch]:
        start = 0
        for vectors, rows in self._chunks(batch_size):
            ids: Sequence[Any] = range(start, start + len(rows))
            if self.id_column:
                ids = list(map(_as_id, _column(rows, self.id_column)))
                if None in ids:
                    number = start + ids.index(None) + 1
                    raise InputError(f"record {number:,} of {self.location} has nothing in {self.id_column!r}")
            documents = _column(rows, self.text_column) if self.text_column else None
            for name in filter(None, (self.id_column, self.text_column)):
                for row in rows:
                    row.pop(name, None)
            if self.metadata_column:
                rows = [_unnested(row, self.metadata_column) for row in rows]
            yield Batch(ids, vectors, documents, json_objects(rows) if any(rows) else None)
            start += len(rows)


def _column(rows: list[Row], name: str) -> list[Any]:
    return json_values([row.get(name) for row in rows])


def _as_id(cell: Any) -> Any:
    """NumPy and pandas turn whole numbers into floats, which is exact below 2**53."""
    return int(cell) if type(cell) is float and cell.is_integer() and abs(cell) < 2**53 else cell


def _unnested(row: Row, column: str) -> Row:
    """The keys of the object in `column` join the row's other cells, unless one would be overwritten."""
    nested = row.get(column)
    if isinstance(nested, str):
        with suppress(ValueError):
            nested = jiter.from_json(nested.encode())
    if not isinstance(nested, dict):
        return row
    del row[column]
    return row | (nested if row.keys().isdisjoint(nested) else {column: nested})
