"""The dialect and the rows of a CSV or TSV file, whatever its columns mean."""

import csv
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import Any

from vecpress.errors import FormatError, InputError

DELIMITERS = ",;\t|"
MAX_TITLE_LINES = 30
HEAD_CHARACTERS = 1 << 22
MAX_CELL = 2**31 - 1
NUMBER = re.compile(r"\s*[-+\N{MINUS SIGN}]?(\d+[.,]?\d*|\.\d+)([eE][-+]?\d+)?\s*")
_DECIMAL_COMMAS = re.compile(rf"{NUMBER.pattern}[;\t]")
_TOTAL = re.compile(r"\s*(grand )?totals?[\s:]*", re.IGNORECASE)


class BadRowError(FormatError):
    """A row's quotation marks or number of cells are wrong."""


@dataclass(frozen=True)
class Layout:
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
        cells = [""]
        with path.open(encoding="utf-8-sig", newline="") as lines:
            reader = self.reader(islice(lines, self.skipped_lines, None))
            try:
                for cells in filter(_is_filled, reader):
                    if not self.fits(cells):
                        raise csv.Error(f"it has {len(cells)} cells where the header has {len(self.names)}")
                    if cells[0].strip() != self.names[0] or list(map(str.strip, cells)) != self.names:
                        yield cells  # joined files repeat the header
            except csv.Error as error:
                raise BadRowError(f"line {self.skipped_lines + reader.line_num:,} of {path}: {error}") from error
        if _TOTAL.fullmatch(cells[0]):
            raise InputError(
                f"the last row of {path} looks like a spreadsheet's total, not a record. Delete it; or, if it is a "
                "record, move it above another"
            )


def possible_headers(path: Path) -> Iterator[tuple[Layout, list[list[str]]]]:
    """Each of the first lines as if it were the header, with the first rows below it.

    The dialect is sniffed from that line alone, since titles and the commas inside vectors would outvote it.
    """
    csv.field_size_limit(MAX_CELL)
    with path.open(encoding="utf-8-sig", newline="") as file:
        head = file.readlines(HEAD_CHARACTERS)
    if head and "\0" in head[0]:
        raise UnicodeError("it may be UTF-16")
    for number, line in enumerate(head[:MAX_TITLE_LINES], 1):
        layout = _sniffed(line, number)
        for top in _first_rows(layout, [line]):
            yield replace(layout, names=list(map(str.strip, top))), _first_rows(layout, head[number:])


def filled(cells: list[str]) -> list[str]:
    return list(filter(str.strip, cells))


def _is_filled(cells: list[str]) -> bool:
    return any(map(str.strip, cells))


def _sniffed(line: str, number: int) -> Layout:
    start, layout = line.strip("\r\n")[:2000], Layout([], number)
    delimiters = ";\t" if _DECIMAL_COMMAS.match(start) else DELIMITERS
    with suppress(csv.Error):  # one column
        if not start.lstrip().startswith("["):
            dialect = csv.Sniffer().sniff(start, delimiters)
            return replace(layout, delimiter=dialect.delimiter, spaced=bool(dialect.skipinitialspace))
    return layout


def _first_rows(layout: Layout, lines: list[str]) -> list[list[str]]:
    rows: list[list[str]] = []
    for quoted in (True, False) if layout.delimiter == "\t" else (True,):
        with suppress(csv.Error):
            rows.extend(islice(filter(_is_filled, replace(layout, quoted=quoted).reader(lines)), 8))
        if rows:
            break
    return rows
