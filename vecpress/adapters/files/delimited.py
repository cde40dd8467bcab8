"""CSV and TSV, as people and spreadsheets save them."""

import csv
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import Any

from vecpress.adapters.files.base import Picks
from vecpress.adapters.files.cells import DECIMAL_COMMA, INTEGER, TEXT_TYPES, parse_vector
from vecpress.adapters.files.table import VECTOR_NAMES, Row, numbered_columns
from vecpress.adapters.files.text import TextTable
from vecpress.arrays import Floats
from vecpress.errors import FormatError, InputError

DELIMITERS = ",;\t|"
MAX_TITLE_LINES = 30
HEAD_LINES = 2000  # enough for a first record whose text or vector runs over many lines
MAX_CELL = 2**31 - 1
_NUMBER = re.compile(r"\s*[-+]?(\d+[.,]?\d*|\.\d+)([eE][-+]?\d+)?\s*")


@dataclass(frozen=True)
class _Layout:
    names: list[str]
    skipped_lines: int  # the titles and the header
    delimiter: str
    spaced: bool = False  # a space follows each delimiter
    quoted: bool = True
    header: list[str] | None = None  # as it was written

    def reader(self, lines: Any) -> Any:
        quoting: Any = csv.QUOTE_MINIMAL if self.quoted else csv.QUOTE_NONE
        return csv.reader(lines, delimiter=self.delimiter, skipinitialspace=self.spaced, quoting=quoting, strict=True)


class _BadQuotes(FormatError):
    pass


class Delimited(TextTable):
    kind = "CSV or TSV"

    def __init__(self, path: Path, picks: Picks) -> None:
        csv.field_size_limit(MAX_CELL)
        with path.open(encoding="utf-8-sig", newline="") as lines:
            self._layout = _find_layout(path, lines)
        self._converters = dict(TEXT_TYPES)
        if self._layout.delimiter == ";":
            self._converters[DECIMAL_COMMA] = lambda text: float(text.replace(",", "."))
        self._types: dict[str, list[re.Pattern[str]]] = {}  # for each column, the types that all its cells have
        try:
            super().__init__(path, picks, self._layout.names)
        except _BadQuotes:
            if self._layout.delimiter != "\t":
                raise
            self._layout = replace(self._layout, quoted=False)  # many programs write TSV without quoting
            super().__init__(path, picks, self._layout.names)

    def _parse(self, path: Path) -> Iterator[Row]:
        layout = self._layout
        with path.open(encoding="utf-8-sig", newline="") as lines:
            reader = layout.reader(islice(lines, layout.skipped_lines, None))
            try:
                for cells in filter(_is_filled, reader):
                    if len(cells) != len(layout.names) and not _fits(cells, layout.names):
                        raise csv.Error(f"it has {len(cells)} cells where the header has {len(layout.names)}")
                    if cells != layout.header:  # joined files repeat it
                        yield {name: cell for name, cell in zip(layout.names, cells, strict=False) if cell}
            except csv.Error as error:
                raise _BadQuotes(f"line {layout.skipped_lines + reader.line_num:,} of {path}: {error}") from error

    def _keep(self, vectors: Floats, rows: list[Row]) -> None:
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


def _find_layout(path: Path, lines: Iterator[str]) -> _Layout:
    """The header is the first line with a vector in the row below it.

    The dialect is sniffed from that line alone, since the commas inside vectors would outvote any other delimiter.
    """
    head = list(islice(lines, MAX_TITLE_LINES))
    if head and "\0" in head[0]:
        raise UnicodeError("it may be UTF-16")
    if not any(map(_holds_vector, ([line] for line in head[-2:]))):
        head += islice(lines, HEAD_LINES if len(head[-1] if head else "") < 1000 else MAX_TITLE_LINES)
    for number, line in enumerate(head[:MAX_TITLE_LINES]):
        layout = _dialect(line, number)
        with suppress(csv.Error, StopIteration):
            top = next(layout.reader([line]))
            if not _is_filled(top):
                continue
            names = [cell.strip() for cell in top]
            if all(map(_NUMBER.fullmatch, names)) and len(names) > 1 and numbered_columns(names) != names:
                return replace(layout, names=[f"v{column}" for column in range(len(top))], skipped_lines=number)
            if len(top) == 1 and _holds_vector(top):
                return replace(layout, names=["vector"], skipped_lines=number)
            if _holds_vector(top) and not numbered_columns(names):
                break
            below = _first_rows(layout, head[number + 1 :])
            if below and _fits(below[0], names) and _is_header(names, below):
                return replace(layout, names=_distinct(path, names), header=top)
    raise InputError(
        f"found no header with vectors below it in {path}. The file needs a line of column names, and then rows of "
        'as many cells, each with a vector such as "[0.1, 0.2]" or with numbered columns such as v0, v1'
    )


def _dialect(line: str, number: int) -> _Layout:
    try:
        dialect = csv.Sniffer().sniff(line.strip("\r\n")[:2000], DELIMITERS)
    except csv.Error:
        return _Layout([], number + 1, "\t")  # one column
    if line.lstrip().startswith("["):
        return _Layout([], number + 1, "\t")
    return _Layout([], number + 1, dialect.delimiter, bool(dialect.skipinitialspace))


def _first_rows(layout: _Layout, lines: list[str]) -> list[list[str]]:
    rows: list[list[str]] = []
    for quoted in (True, False) if layout.delimiter == "\t" else (True,):
        with suppress(csv.Error):
            rows.extend(islice(filter(_is_filled, replace(layout, quoted=quoted).reader(lines)), 8))
        if rows:
            break
    return rows


def _is_header(names: list[str], below: list[list[str]]) -> bool:
    if spread := numbered_columns(names):
        with suppress(IndexError):
            if _NUMBER.fullmatch(below[0][names.index(spread[-1])]):
                return True
    named = any(name.lower() in VECTOR_NAMES for name in names)
    return any(map(_holds_vector, below if named else below[:1]))


def _holds_vector(cells: list[str]) -> bool:
    """Whether a cell has several numbers. One with a decimal comma does not count."""
    vectors = (parse_vector(cell) for cell in cells if not _NUMBER.fullmatch(cell))
    return any(vector is not None for vector in vectors) or sum(bool(_NUMBER.fullmatch(cell)) for cell in cells) > 15


def _is_filled(cells: list[str]) -> bool:
    return any(cell and not cell.isspace() for cell in cells)


def _fits(cells: list[str], names: list[str]) -> bool:
    """Rows and headers may differ by empty cells at their ends."""
    unnamed = all(not name or name.startswith("(column ") for name in names[len(cells) :])
    return unnamed and not _is_filled(cells[len(names) :])


def _distinct(path: Path, names: list[str]) -> list[str]:
    names = [name or f"(column {number})" for number, name in enumerate(names, 1)]
    name, count = Counter(names).most_common(1)[0]
    if count > 1:
        raise InputError(f"{path} has {count} columns named {name!r}")
    return names
