"""CSV and TSV, as people and spreadsheets save them."""

import csv
import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from pathlib import Path

from vecpress.adapters.files.base import Picks
from vecpress.adapters.files.cells import DECIMAL_COMMA, INTEGER, TEXT_TYPES
from vecpress.adapters.files.layout import find_layout, fits, is_filled
from vecpress.adapters.files.table import Row
from vecpress.adapters.files.text import TextTable
from vecpress.adapters.files.totals import Totals
from vecpress.arrays import Floats
from vecpress.errors import FormatError, InputError

MAX_CELL = 2**31 - 1


class _BadQuotes(FormatError):
    pass


class Delimited(TextTable):
    kind = "CSV or TSV"

    def __init__(self, path: Path, picks: Picks) -> None:
        csv.field_size_limit(MAX_CELL)
        with path.open(encoding="utf-8-sig", newline="") as lines:
            self._layout = find_layout(path, lines)
        self._converters = dict(TEXT_TYPES)
        if self._layout.delimiter == ";":
            self._converters[DECIMAL_COMMA] = lambda text: float(text.replace(",", "."))
        try:
            self._read(path, picks)
        except _BadQuotes:
            if self._layout.delimiter != "\t":
                raise
            self._layout = replace(self._layout, quoted=False)  # many programs write TSV without quoting
            self._read(path, picks)
        if self._totals.ends_in_doubt:
            self.close()
            raise InputError(
                f"the last row of {path} looks like a spreadsheet's total, not a record. Delete it; or, if it is a "
                "record, move it above another"
            )

    def _read(self, path: Path, picks: Picks) -> None:
        self._types: dict[str, list[re.Pattern[str]]] = {}  # for each column, the types that all its cells have
        self._totals = Totals()
        super().__init__(path, picks, self._layout.names)

    def _parse(self, path: Path) -> Iterator[Row]:
        layout = self._layout
        with path.open(encoding="utf-8-sig", newline="") as lines:
            reader = layout.reader(islice(lines, layout.skipped_lines, None))
            try:
                for cells in filter(is_filled, reader):
                    if len(cells) != len(layout.names) and not fits(cells, layout.names):
                        raise csv.Error(f"it has {len(cells)} cells where the header has {len(layout.names)}")
                    if cells != layout.header:  # joined files repeat it
                        yield {name: cell for name, cell in zip(layout.names, cells, strict=False) if cell}
            except csv.Error as error:
                raise _BadQuotes(f"line {layout.skipped_lines + reader.line_num:,} of {path}: {error}") from error

    def _keep(self, vectors: Floats, rows: list[Row]) -> None:
        vectors, rows = self._totals.records(vectors, rows)
        for name in self._layout.names:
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
