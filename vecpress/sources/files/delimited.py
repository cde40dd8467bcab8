"""CSV and TSV, as people and spreadsheets save them."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from vecpress.arrays import Floats
from vecpress.errors import InputError
from vecpress.sources.files.base import Picks
from vecpress.sources.files.cells import DECIMAL_COMMA, INTEGER, TEXT_TYPES, parse_vector
from vecpress.sources.files.dialect import NUMBER, BadRowError, Layout, filled, possible_headers
from vecpress.sources.files.table import VECTOR_NAMES, Row, numbered_columns
from vecpress.sources.files.text import TextTable


class Delimited(TextTable):
    kind = "CSV or TSV"

    def __init__(self, path: Path, picks: Picks) -> None:
        self._layout = _find_layout(path)
        self._names = [name or f"(column {number})" for number, name in enumerate(self._layout.names, 1)]
        name, count = Counter(self._names).most_common(1)[0]
        if count > 1:
            raise InputError(f"{path} has {count} columns named {name!r}")
        self._converters = dict(TEXT_TYPES)
        if self._layout.delimiter == ";":
            self._converters[DECIMAL_COMMA] = lambda text: float(text.replace(",", "."))
        try:
            self._read(path, picks)
        except BadRowError:
            if self._layout.delimiter != "\t":
                raise
            self._layout = replace(self._layout, quoted=False)  # many programs write TSV without quoting
            self._read(path, picks)

    def _read(self, path: Path, picks: Picks) -> None:
        self._types: dict[str, list[re.Pattern[str]]] = {}  # for each column, the types that all its cells have
        super().__init__(path, picks, self._names)

    def _parse(self, path: Path) -> Iterator[Row]:
        for cells in self._layout.rows(path):
            yield {name: cell for name, cell in zip(self._names, cells, strict=False) if cell}

    def _keep(self, vectors: Floats, rows: list[Row]) -> None:
        for name in self._names:
            if name != self.text_column and name not in self.vector_columns:
                cells = [row[name] for row in rows if name in row]
                possible = self._types.get(name, [INTEGER] if name == self.id_column else self._converters)
                self._types[name] = [pattern for pattern in possible if all(map(pattern.fullmatch, cells))]
        super()._keep(vectors, rows)

    def _chunks(self, size: int) -> Iterator[tuple[Floats, list[Row]]]:
        converters = {name: self._converters[patterns[0]] for name, patterns in self._types.items() if patterns}
        for vectors, rows in super()._chunks(size):
            for name, convert in converters.items():
                for row in rows:
                    if name in row:
                        row[name] = convert(row[name])
            yield vectors, rows


def _find_layout(path: Path) -> Layout:
    """The header is the first line with vectors in the rows below it. A file of nothing but vectors needs none."""
    has_rows = False
    for layout, below in possible_headers(path):
        names, has_rows = layout.names, has_rows or bool(below)
        if _holds_vector(names) and 2 * len(numbered_columns(names)) <= len(filled(names)):
            if columns := _bare_columns([names, *below]):
                return replace(layout, names=columns, skipped_lines=layout.skipped_lines - 1)
            break
        if below and _is_header(layout, below):
            return layout
    if not has_rows:
        raise InputError(f"{path} holds no records")
    raise InputError(
        f"found no header with vectors below it in {path}. The file needs a line of column names, and then rows of "
        'as many cells, each with a vector such as "[0.1, 0.2]" or with numbered columns such as v0, v1'
    )


def _is_header(layout: Layout, below: list[list[str]]) -> bool:
    """A title leaves most columns without a name. Below a usual name, the first rows may lack their vectors."""
    names = layout.names
    if not layout.fits(below[0]) or 2 * len(filled(names)) < len(filled(below[0])):
        return False
    if spread := numbered_columns(names):
        return any(NUMBER.fullmatch(cell) for row in below for cell in row[names.index(spread[0]) :])
    return any(map(_holds_vector, below if any(name.lower() in VECTOR_NAMES for name in names) else below[:1]))


def _bare_columns(rows: list[list[str]]) -> list[str]:
    """Names for the columns of rows that have no header; none if any might be no part of the vector."""
    cells = list(map(filled, rows))
    if len(cells[0]) == 1:
        return ["vector"]
    if not any(all(map(NUMBER.fullmatch, row)) for row in cells):
        return []
    if len(rows) > 2 and all(row[0].strip().isdecimal() and re.search("[.,]", "".join(row[1:])) for row in cells):
        return []  # whole numbers before fractions are ids
    return [f"v{column}" for column in range(max(map(len, cells)))]


def _holds_vector(cells: list[str]) -> bool:
    """Whether a cell has several numbers, or most cells have one. One with a decimal comma does not count as two."""
    others = [cell for cell in filled(cells) if not NUMBER.fullmatch(cell)]
    return len(filled(cells)) > max(2 * len(others), 1) or any(parse_vector(cell) is not None for cell in others)
