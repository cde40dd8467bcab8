"""Files with columns: which column holds the vector, the id and the text. All the others are metadata."""

import re
from abc import abstractmethod
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

import jiter
import numpy as np

from vecpress.arrays import Floats
from vecpress.errors import InputError
from vecpress.records import Batch
from vecpress.sources.files.base import FileSource, Picks, as_floats
from vecpress.sources.files.cells import json_objects, json_values, parse_vector, stack_vectors, usual_length

Row = dict[str, Any]  # the filled cells of one row

VECTOR_NAMES = ("embedding", "embeddings", "vector", "vectors", "emb", "vec", "values")
ID_NAMES = ("id", "_id", "id_", "ids", "uuid")
TEXT_NAMES = ("text", "document", "page_content", "content", "contents", "texts", "documents", "body", "passage")
METADATA_NAMES = ("metadata", "payload", "meta")
HEAD_ROWS = 64  # read to tell the columns apart
SHORTEST_EMBEDDING = 16  # a shorter list of numbers beside the vector, such as a bounding box, is metadata
_SPREADSHEET = str.maketrans(",\N{MINUS SIGN}", ".-")
_NUMBERED = re.compile(r"(\D*)(\d+)(\D?)")


class Table(FileSource):
    """A subclass calls `_find_columns` when it opens, and then gives its rows through `_chunks`."""

    id_column: str | None = None
    text_column: str | None = None
    metadata_column: str | None = None  # holds a JSON object

    @abstractmethod
    def _chunks(self, size: int) -> Iterator[tuple[Floats, list[Row]]]:
        """The vectors [n, dim] of at most `size` rows, and the cells of their other columns."""

    def _find_columns(self, head: Mapping[str, Sequence[Any]], picks: Picks) -> None:
        """Give each column its part, from its name and its first cells."""
        self._find_named_columns(head, picks)
        others = {name: cells for name, cells in head.items() if name not in (self.id_column, self.text_column)}
        lengths = {name: length for name, cells in others.items() if (length := usual_length(cells))}
        long = [name for name in lengths if lengths[name] >= SHORTEST_EMBEDDING and _has_fractions(head[name])]
        if picks.vector:
            choices = [name for name in lengths if name == self._named(head, picks.vector, ())]
        else:
            choices = [name for name in lengths if _plain(name) in VECTOR_NAMES and lengths[name] > 1] or long
        self.spread = [] if choices else numbered_columns(list(others), picks.vector)  # a column for each dimension
        if not (choices or self.spread or picks.vector):
            choices = [name for name in lengths if lengths[name] > 1 or _plain(name) in VECTOR_NAMES]
        if len(choices) > 1:
            raise InputError(f"{self.location} has several vectors ({_listed(choices)}); choose one with --vector")
        if not (choices or self.spread):
            raise InputError(
                f"found no vectors in {self.location}, whose columns are {_listed(list(head))}. A vector is a list "
                'of numbers, text such as "[0.1, 0.2]", or numbered columns such as v0, v1'
            )
        self.vector_columns = choices or self.spread
        self.dim = lengths[choices[0]] if choices else len(self.spread)
        self.extras = [name for name in long if name not in choices]
        if not self.id_column and others.keys() - {*self.vector_columns, *self.extras}:
            self.notes = ["No column is named like ids, so the ids are the row numbers; --id-column chooses one."]

    def _find_named_columns(self, names: Collection[str], picks: Picks) -> None:
        """Fill the parts that no column has yet."""
        self.id_column = self.id_column or self._named(names, picks.id_column, ID_NAMES)
        self.text_column = self.text_column or self._named(names, picks.text_column, TEXT_NAMES)
        self.metadata_column = self.metadata_column or self._named(names, None, METADATA_NAMES)

    def _named(self, head: Collection[str], chosen: str | None, usual: Sequence[str]) -> str | None:
        """The column that the user chose, or else the first with a usual name. Letter case counts only in a tie."""
        for wanted in [chosen] if chosen else usual:
            alike = [wanted] if wanted in head else [name for name in head if _plain(name) == _plain(wanted)]
            if alike:
                return alike[0]
        if chosen and not numbered_columns(list(head), chosen):
            raise InputError(f"{self.location} has no column {chosen!r}; its columns are {_listed(list(head))}")
        return None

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
        return stack_vectors([[str(cell).translate(_SPREADSHEET) for cell in row] for row in cells], self.dim)

    def _batches(self, batch_size: int) -> Iterator[Batch]:
        start = 0
        for vectors, rows in self._chunks(batch_size):
            ids: Sequence[Any] = range(start, start + len(rows))
            if self.id_column:
                ids = _pop(rows, self.id_column)
                if None in ids:
                    number = start + ids.index(None) + 1
                    raise InputError(f"record {number:,} of {self.location} has nothing in {self.id_column!r}")
            documents = _pop(rows, self.text_column) if self.text_column else None
            if self.metadata_column:
                rows = [_unnested(row, self.metadata_column) for row in rows]
            yield Batch(ids, vectors, documents, json_objects(rows) if any(rows) else None)
            start += len(rows)


def _pop(rows: list[Row], name: str) -> list[Any]:
    return json_values([row.pop(name, None) for row in rows])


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


def numbered_columns(names: Sequence[str], stem: str | None = None) -> list[str]:
    """The longest run of names such as v0, v1, v2 or dim_1, dim_2, in order of their numbers."""
    runs: defaultdict[str, list[tuple[int, str]]] = defaultdict(list)
    for name in names:
        if (found := _NUMBERED.fullmatch(_plain(name))) and (stem is None or found[1] == _plain(stem)):
            runs[found[1]].append((int(found[2]), name))
    run = max(runs.values(), key=len, default=[])
    run.sort()
    whole = len(run) > 1 and run[0][0] <= 1 and run[-1][0] - run[0][0] == len(run) - 1
    return [name for _, name in run] if whole else []


def _has_fractions(cells: Sequence[Any]) -> bool:
    """Lists of whole numbers, such as tokens, are not embeddings unless they are named so."""
    return any(vector is not None and bool(np.any(vector != vector.round())) for vector in map(parse_vector, cells))


def _plain(name: str) -> str:
    return name.strip().lower().replace(" ", "_")


def _listed(names: Sequence[str]) -> str:
    return ", ".join(map(repr, names[:12])) + (", ..." if len(names) > 12 else "")
