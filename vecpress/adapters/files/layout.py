"""Finding the dialect and the header of a CSV or TSV file, below whatever titles it has."""

import csv
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import Any

from vecpress.adapters.files.cells import parse_vector
from vecpress.adapters.files.table import SHORTEST_EMBEDDING, VECTOR_NAMES, numbered_columns
from vecpress.errors import InputError

DELIMITERS = ",;\t|"
MAX_TITLE_LINES = 30
HEAD_LINES = 2000  # enough for a first record whose text or vector runs over many lines
_NUMBER = re.compile(r"\s*[-+\N{MINUS SIGN}]?(\d+[.,]?\d*|\.\d+)([eE][-+]?\d+)?\s*")


@dataclass(frozen=True)
class Layout:
    names: list[str]
    skipped_lines: int  # the titles and the header
    delimiter: str
    spaced: bool = False  # a space follows each delimiter
    quoted: bool = True
    header: list[str] | None = None  # as it was written

    def reader(self, lines: Any) -> Any:
        quoting: Any = csv.QUOTE_MINIMAL if self.quoted else csv.QUOTE_NONE
        return csv.reader(lines, delimiter=self.delimiter, skipinitialspace=self.spaced, quoting=quoting, strict=True)


def find_layout(path: Path, lines: Iterator[str]) -> Layout:
    """The header is the first line with vectors in the rows below it. A file of nothing but numbers needs none.

    The dialect is sniffed from that line alone, since the commas inside vectors would outvote any other delimiter.
    """
    head = list(islice(lines, MAX_TITLE_LINES))
    if head and "\0" in head[0]:
        raise UnicodeError("it may be UTF-16")
    if not any(map(_holds_vector, ([line] for line in head[-2:]))):
        head += islice(lines, HEAD_LINES if len(head[-1] if head else "") < 1000 else MAX_TITLE_LINES)
    titles: list[list[str]] = []
    for number, line in enumerate(head[:MAX_TITLE_LINES]):
        layout = _dialect(line, number)
        with suppress(csv.Error, StopIteration):
            top = next(layout.reader([line]))
            if not is_filled(top):
                continue
            names, below = [cell.strip() for cell in top], _first_rows(layout, head[number + 1 :])
            if width := _bare_width(names, below):
                if any(len(title) >= max(width - 1, 2) for title in titles) or _counts_rows([top, *below]):
                    break  # some of the numbers may be no part of the vector
                columns = [f"v{column}" for column in range(width)] if width > 1 else ["vector"]
                return replace(layout, names=columns, skipped_lines=number)
            if _holds_vector(top) and not numbered_columns(names):
                break
            if below and fits(below[0], names) and _is_header(names, below):
                return replace(layout, names=_distinct(path, names), header=top)
            titles.append(list(filter(None, names)))
    if sum(not line.isspace() for line in head) < 2:
        raise InputError(f"{path} holds no records")
    raise InputError(
        f"found no header with vectors below it in {path}. The file needs a line of column names, and then rows of "
        'as many cells, each with a vector such as "[0.1, 0.2]" or with numbered columns such as v0, v1'
    )


def is_filled(cells: list[str]) -> bool:
    return any(cell and not cell.isspace() for cell in cells)


def fits(cells: list[str], names: list[str]) -> bool:
    """Rows and headers may differ by empty cells at their ends."""
    unnamed = all(not name or name.startswith("(column ") for name in names[len(cells) :])
    return unnamed and not is_filled(cells[len(names) :])


def _dialect(line: str, number: int) -> Layout:
    start, one_column = line.strip("\r\n")[:2000], Layout([], number + 1, "\t")
    if start.lstrip().startswith("["):
        return one_column
    for delimiter in ";\t":  # decimal commas would outvote these
        if _NUMBER.fullmatch(start.partition(delimiter)[0]) and delimiter in start:
            return Layout([], number + 1, delimiter)
    try:
        dialect = csv.Sniffer().sniff(start, DELIMITERS)
    except csv.Error:
        return one_column
    return Layout([], number + 1, dialect.delimiter, bool(dialect.skipinitialspace))


def _first_rows(layout: Layout, lines: list[str]) -> list[list[str]]:
    rows: list[list[str]] = []
    for quoted in (True, False) if layout.delimiter == "\t" else (True,):
        with suppress(csv.Error):
            rows.extend(islice(filter(is_filled, replace(layout, quoted=quoted).reader(lines)), 8))
        if rows:
            break
    return rows


def _bare_width(cells: list[str], below: list[list[str]]) -> int:
    """How many cells a row has, if it holds a vector and nothing else; otherwise 0.

    A first row with a damaged number is still a row, so that it is reported and not skipped as a title.
    """
    rows = [row[: max(at for at, cell in enumerate(row, 1) if cell.strip())] for row in (cells, *below)]
    top, width = rows[0], max(map(len, rows))
    if len(top) == 1 and _holds_vector(top):
        return 1
    if len(top) < 2 or (numbered := numbered_columns(top)) == top:  # the header that pandas writes
        return 0
    if _numbers(top) == len(top):
        return width if len(top) >= width - 1 else 0
    is_like_a_row = 2 * _numbers(top) >= width and 2 * _numbers(numbered) <= width
    return width if is_like_a_row and any(_numbers(row) == width for row in rows) else 0


def _counts_rows(rows: list[list[str]]) -> bool:
    """Whether the first column holds row numbers, beside one of fractions."""
    first = [row[0].strip() for row in rows]
    counts = any(first == list(map(str, range(start, start + len(rows)))) for start in (0, 1))
    return counts and len(rows) > 2 and all(re.search("[.,]", "".join(row[1:])) for row in rows)


def _is_header(names: list[str], below: list[list[str]]) -> bool:
    if spread := numbered_columns(names):
        columns = [names.index(name) for name in (spread[0], spread[-1])]
        if any(_numbers(row[column : column + 1]) for row in below for column in columns):
            return True
    if _holds_vector(below[0]):
        return True
    # The first rows may lack their vectors, unless the first is the lower line of a header that has two.
    is_lower_line = _names_vector(below[0]) or numbered_columns(below[0])
    return _names_vector(names) and not is_lower_line and any(map(_holds_vector, below))


def _names_vector(cells: list[str]) -> bool:
    return any(cell.strip().lower() in VECTOR_NAMES for cell in cells)


def _holds_vector(cells: list[str]) -> bool:
    """Whether a cell has several numbers, or many cells have one. One with a decimal comma does not count as two."""
    vectors = (parse_vector(cell) for cell in cells if not _NUMBER.fullmatch(cell))
    return any(vector is not None for vector in vectors) or _numbers(cells) >= SHORTEST_EMBEDDING


def _numbers(cells: list[str]) -> int:
    return sum(bool(_NUMBER.fullmatch(cell)) for cell in cells)


def _distinct(path: Path, names: list[str]) -> list[str]:
    names = [name or f"(column {number})" for number, name in enumerate(names, 1)]
    name, count = Counter(names).most_common(1)[0]
    if count > 1:
        raise InputError(f"{path} has {count} columns named {name!r}")
    return names
