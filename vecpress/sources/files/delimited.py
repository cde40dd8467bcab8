"""CSV and TSV, as people and spreadsheets save them."""

import re
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from vecpress.arrays import Floats
from vecpress.errors import InputError
from vecpress.sources.base import Picks
from vecpress.sources.files.cells import DECIMAL_COMMA, FRACTION, INTEGER, NUMBER, TEXT_TYPES
from vecpress.sources.files.columns import VECTOR_NAMES, find_column, numbered_runs
from vecpress.sources.files.dialect import Dialect, filled, has_vector_cell, holds_vector, possible_headers
from vecpress.sources.files.table import Row
from vecpress.sources.files.text import TextTable

_TOTAL = re.compile(r"\s*(\w+ )?(sub-?)?(totals?|sum)[\s:]*", re.IGNORECASE)
_VERSION = re.compile(r"version|release|revision|section|chapter|(\b|_)(ver|rev)(\b|_)", re.IGNORECASE)
_WHOLE_FLOAT = re.compile(r"(0|-?[1-9][0-9]{0,14})\.0+|-?[0-9]\.[0-9]{18}e\+[0-9]{2}")  # from pandas and np.savetxt
_DECIMALS = re.compile(r"-?[0-9]+(?:[.,]([0-9]+))?")


class Delimited(TextTable):
    """A `.csv`, `.tsv`, `.tab` or `.txt` file. Its content tells its delimiter; its suffix does not."""

    kind = "CSV or TSV"

    def __init__(self, path: Path, picks: Picks) -> None:
        super().__init__(path)
        dialect, self.has_header = _find_dialect(path)
        dialect = dialect.with_quoting_of(path)
        names = [name or f"(column {number})" for number, name in enumerate(dialect.names, 1)]
        name, count = Counter(names).most_common(1)[0]
        if count > 1:
            raise InputError(f"{path} has {count} columns named {name!r}")
        self.index_column = None if dialect.names[0] else names[0]
        self._converters = dict(TEXT_TYPES)
        if dialect.delimiter == ";":
            self._converters[DECIMAL_COMMA] = lambda text: float(text.replace(",", "."))
        self._types: dict[str, _ColumnType] = {}
        self._totals = _Totals()
        rows = ({name: cell for name, cell in zip(names, row, strict=False) if cell} for row in dialect.rows(path))
        self._read(rows, picks, names)
        self._settle_columns()
        if self._totals.labels:
            self._note(f"Left out as a spreadsheet's totals: {len(self._totals.labels):,} of the rows.")
        for name, kind in self._types.items():
            if kind.keeps_zeros:
                self._note(f"{name!r} stays text, since a number would lose the last zero of {kind.padded!r}.")

    def _keep(self, vectors: Floats, rows: list[Row]) -> None:
        if totals := self._totals.among(vectors, rows):
            vectors = np.delete(vectors, totals, axis=0)
            rows = [row for place, row in enumerate(rows) if place not in totals]
        for name in set().union(*rows) - {self.text_column}:
            if name not in self._types:
                self._types[name] = _ColumnType(name, _ID_TYPES if name == self.id_column else self._converters)
            self._types[name].narrow([row[name].strip() for row in rows if name in row])
        super()._keep(vectors, rows)

    def _chunks(self, size: int) -> Iterator[tuple[Floats, list[Row]]]:
        converters = {name: kind.convert for name, kind in self._types.items() if kind.convert}
        for vectors, rows in super()._chunks(size):
            for name, convert in converters.items():
                for row in rows:
                    if name in row:
                        row[name] = convert(row[name].strip())
            yield vectors, rows


_ID_TYPES: dict[re.Pattern[str], Callable[[str], Any]] = {INTEGER: int, _WHOLE_FLOAT: float}


class _ColumnType:
    """The types that all of a column's cells so far have."""

    def __init__(self, name: str, converters: dict[re.Pattern[str], Callable[[str], Any]]) -> None:
        self._name, self._converters = name, converters
        self._decimals: set[int] = set()  # how many digits its numbers have after the point
        self.padded: str | None = None  # a cell such as 1.10

    def narrow(self, cells: list[str]) -> None:
        self._converters = {kind: it for kind, it in self._converters.items() if all(map(kind.fullmatch, cells))}
        if self._converters.keys() & {FRACTION, DECIMAL_COMMA}:
            for found in filter(None, map(_DECIMALS.fullmatch, cells)):
                self._decimals.add(len(decimals := found[1] or ""))
                self.padded = self.padded or (found[0] if len(decimals) > 1 and decimals[-1] == "0" else None)

    @property
    def keeps_zeros(self) -> bool:
        """1.10 is a number among others that are all formatted alike, such as prices, and a version beside 1.9."""
        return bool(self._converters and self.padded and (len(self._decimals) > 1 or _VERSION.search(self._name)))

    @property
    def convert(self) -> Callable[[str], Any] | None:
        return None if self.keeps_zeros else next(iter(self._converters.values()), None)


class _Totals:
    """Finds the rows that are labelled as totals and have either no vector or the sum of those above them."""

    def __init__(self) -> None:
        self.labels: list[str] = []
        self._sum: Any = 0.0  # [dim], of all records so far
        self._sum_at_last_total: Any = 0.0

    def among(self, vectors: Floats, rows: list[Row]) -> list[int]:
        """Their places in the next `rows`, which have these `vectors` [n, dim]."""
        places, start = [], 0
        for place, row in enumerate(rows):
            if _TOTAL.fullmatch(label := next(iter(row.values()), "")):
                self._add(vectors[start:place])
                start, vector = place, vectors[place]
                sums = self._sum, self._sum - self._sum_at_last_total
                if np.isnan(vector).all() or any(
                    np.linalg.norm(vector - it) < 0.01 * np.linalg.norm(it) for it in sums
                ):
                    places.append(place)
                    self.labels.append(label)
                    start, self._sum_at_last_total = place + 1, self._sum
        self._add(vectors[start:])
        return places

    def _add(self, vectors: Floats) -> None:
        self._sum = self._sum + vectors.sum(axis=0, dtype=np.float64, where=np.isfinite(vectors))


def _find_dialect(path: Path) -> tuple[Dialect, bool]:
    """The dialect, and whether there is a header: the first line that has no vector and has vectors below it."""
    has_rows = False
    for dialect, below in possible_headers(path):
        names, has_rows = dialect.names, has_rows or bool(below)
        if _is_record(names, below):
            if not below or (dialect.fits(below[0]) and holds_vector(below[0])):
                width = max(len(row) - next(it for it, cell in enumerate(row[::-1]) if cell) for row in [names, *below])
                names = [f"v{column}" for column in range(width)]
                return replace(dialect, names=names, skipped_lines=dialect.skipped_lines - 1), False
            if len(filled(names)) >= len(filled(below[0])):  # no title, but a record above one that is damaged
                break
        elif below and _is_header(dialect, below):
            return dialect, True
    if not has_rows:
        raise InputError(f"{path} holds no records")
    raise InputError(
        f"found no header with vectors below it in {path}. The file needs a line of column names, and then rows of "
        'as many cells, each with a vector such as "[0.1, 0.2]" or with numbered columns such as v0, v1'
    )


def _is_record(cells: list[str], below: list[list[str]]) -> bool:
    """Numbers are the names of columns if they count up from 0 or 1, or if the vectors below them are in one cell."""
    if below and has_vector_cell(below[0]) and not has_vector_cell(cells):
        return False
    numbered = sum(map(len, numbered_runs(cells).values()))
    return holds_vector(cells) and 2 * numbered <= len(filled(cells)) and not find_column(cells, VECTOR_NAMES)


def _is_header(dialect: Dialect, below: list[list[str]]) -> bool:
    """A title leaves most columns without a name. Below a usual name, the first rows may lack their vectors."""
    names = dialect.names
    if not dialect.fits(below[0]) or 2 * len(filled(names)) < len(filled(below[0])):
        return False
    if len(names) == 1 and NUMBER.match(below[0][0]):  # a title above bare numbers, which may have columns of ids
        return False
    if find_column(names, VECTOR_NAMES):
        return not find_column(below[0], VECTOR_NAMES) or holds_vector(below[0])
    if runs := numbered_runs(names):
        places = [names.index(run[0]) for run in runs.values()]
        if any(NUMBER.fullmatch(row[place]) for row in below for place in places if place < len(row)):
            return True
    return holds_vector(below[0]) or any(cell.startswith("[") and "..." in cell for cell in below[0])
