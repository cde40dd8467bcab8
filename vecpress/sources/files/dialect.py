"""The dialect and the rows of a CSV or TSV file, whatever its columns mean."""

import csv
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import Any

from vecpress.errors import FormatError
from vecpress.sources.files.cells import NUMBER, parse_vector

DELIMITERS = ",;\t|"
MAX_TITLE_LINES = 30
HEAD_CHARACTERS = 1 << 22
MAX_CELL = 2**31 - 1
_DECIMAL_COMMAS = re.compile(rf"{NUMBER.pattern}[;\t]")
_COMMENT_MARK = re.compile(r"^#\s*(?=\w)")  # np.savetxt puts one before the header
_ENDS_IN_NUMBERS = re.compile(r"\d +\S*\d\s*$")  # or in numbered names
_QUOTED = re.compile(r'"(?:[^"]++|"")*+"')


@dataclass(frozen=True)
class Dialect:
    """How a file is cut into cells, and where its rows start."""

    names: list[str]  # of the columns; empty for one that has none
    skipped_lines: int  # the titles and the header
    delimiter: str = "\t"
    spaced: bool = False  # a space follows each delimiter
    quoted: bool = True

    def reader(self, lines: Iterable[str]) -> Any:
        quoting: Any = csv.QUOTE_MINIMAL if self.quoted else csv.QUOTE_NONE
        return csv.reader(lines, delimiter=self.delimiter, skipinitialspace=self.spaced, quoting=quoting, strict=True)

    def fits(self, cells: list[str]) -> bool:
        """Rows and headers may differ by empty cells at their ends."""
        return not any(self.names[len(cells) :]) and not filled(cells[len(self.names) :])

    def rows(self, path: Path) -> Iterator[list[str]]:
        """The cells of each row below the header that is not empty."""
        with path.open(encoding="utf-8-sig", newline="") as lines:
            reader = self.reader(islice(lines, self.skipped_lines, None))
            try:
                for cells in filter(_is_filled, reader):
                    if not self.fits(cells):
                        raise csv.Error(f"it has {len(cells)} cells where the header has {len(self.names)}")
                    if cells[0].strip() != self.names[0] or list(map(str.strip, cells)) != self.names:
                        yield cells  # joined files repeat the header
            except csv.Error as error:
                raise FormatError(f"line {self.skipped_lines + reader.line_num:,} of {path}: {error}") from error

    def with_quoting_of(self, path: Path) -> "Dialect":
        """Many programs join cells without quoting them, and a quotation mark in a text must not swallow rows.

        A file is such if the first line that no CSV writer would end a record with is a whole record, like the next.
        """
        with path.open(encoding="utf-8-sig", newline="") as file:
            lines = filter(str.strip, islice(file, self.skipped_lines, None))
            odd = next((line for line in lines if '"' in line and self._has_stray_quote(line)), None)
            rows = [line.split(self.delimiter) for line in (odd, next(lines, None)) if line]
        is_unquoted = len(self.names) > 1 and rows and all(self.fits(row) and holds_vector(row) for row in rows)
        return replace(self, quoted=not is_unquoted)

    def _has_stray_quote(self, line: str) -> bool:
        """A mark inside a cell counts in TSV only: people who type CSV leave it bare, yet quote other cells."""
        delimiter = re.escape(self.delimiter)
        bare = re.sub(rf"(?:^|(?<={delimiter})) *{_QUOTED.pattern}(?={delimiter}|\s*$)", "", line)
        return '"' in bare if self.delimiter == "\t" else bare.startswith('"') or f'{self.delimiter}"' in bare


def possible_headers(path: Path) -> Iterator[tuple[Dialect, list[list[str]]]]:
    """Each of the first lines as if it were the header, with the first rows below it.

    The dialect is sniffed from that line alone, since titles and the commas inside vectors would outvote it.
    """
    csv.field_size_limit(MAX_CELL)
    with path.open(encoding="utf-8-sig", newline="") as file:
        head = file.readlines(HEAD_CHARACTERS)
    if head and "\0" in head[0]:
        raise UnicodeError("it may be UTF-16")
    for number, line in enumerate(head[:MAX_TITLE_LINES], 1):
        dialect = _sniffed(line, number)
        for top in _first_rows(dialect, [_COMMENT_MARK.sub("", line)]):
            yield replace(dialect, names=list(map(str.strip, top))), _first_rows(dialect, head[number:])


def filled(cells: list[str]) -> list[str]:
    return list(filter(str.strip, cells))


def holds_vector(cells: list[str]) -> bool:
    """Whether most cells have a number, or one has several."""
    numbers = sum(1 for cell in cells if NUMBER.fullmatch(cell))
    return numbers >= max(len(filled(cells)) - numbers, 2) or has_vector_cell(cells)


def has_vector_cell(cells: list[str]) -> bool:
    """Whether a cell has several numbers. One with a decimal comma does not count as two."""
    return any(not NUMBER.fullmatch(cell) and parse_vector(cell) is not None for cell in cells)


def _is_filled(cells: list[str]) -> bool:
    return any(map(str.strip, cells))


def _sniffed(line: str, number: int) -> Dialect:
    start, dialect = line.strip("\r\n")[:2000], Dialect([], number)
    delimiters = ";\t" if _DECIMAL_COMMAS.match(start) else DELIMITERS
    if start.lstrip().startswith("["):
        return dialect
    if set(delimiters).isdisjoint(start) and (start.startswith("#") or _ENDS_IN_NUMBERS.search(line[-200:])):
        return replace(dialect, delimiter=" ", spaced=True)
    with suppress(csv.Error):  # one column
        found = csv.Sniffer().sniff(start, delimiters)
        return replace(dialect, delimiter=found.delimiter, spaced=bool(found.skipinitialspace))
    return dialect


def _first_rows(dialect: Dialect, lines: list[str]) -> list[list[str]]:
    rows: list[list[str]] = []
    for quoted in (True, False):
        with suppress(csv.Error):
            rows.extend(islice(filter(_is_filled, replace(dialect, quoted=quoted).reader(lines)), 8))
        if rows:
            break
    return rows
