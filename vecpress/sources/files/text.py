"""Tables written as text. Parsing is slow, so it is done once, into a temporary file that later passes read."""

import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain, islice
from pathlib import Path
from typing import Any

import jiter

from vecpress.arrays import Floats
from vecpress.errors import FormatError, InputError, StorageError
from vecpress.sources.base import Picks
from vecpress.sources.files.base import chunks
from vecpress.sources.files.spool import Spool
from vecpress.sources.files.table import HEAD_ROWS, Row, Table

CHUNK_ROWS = 1024


class TextTable(Table):
    """A subclass passes its parsed rows to `_read` when it opens."""

    def _read(self, rows: Iterable[Row], picks: Picks, header: Sequence[str] = ()) -> None:
        self._count = 0
        parsed = chunks(rows, CHUNK_ROWS)
        first = next(parsed, None)
        if first is None:
            raise InputError(f"{self.location} holds no records")
        self._find_columns({name: _first_cells(first, name) for name in dict.fromkeys(chain(header, *first))}, picks)
        self._spool = Spool[tuple[Floats, list[Row]]]()
        try:
            for chunk in chain([first], parsed):
                vectors = self._split(chunk)
                self._find_named_columns(dict.fromkeys(chain.from_iterable(chunk)))  # a key may first appear late
                self._keep(vectors, chunk)
        except BaseException:
            self.close()
            raise

    def _keep(self, vectors: Floats, rows: list[Row]) -> None:
        self._count += len(rows)
        try:
            self._spool.append((vectors, rows))
        except OSError as error:
            raise StorageError(f"cannot keep {self.location} in {tempfile.gettempdir()}: {error}") from error

    def _chunks(self, size: int) -> Iterator[tuple[Floats, list[Row]]]:
        for vectors, rows in self._spool:
            for start in range(0, len(rows), size):
                yield vectors[start : start + size], rows[start : start + size]

    def __len__(self) -> int:
        return self._count

    def close(self) -> None:
        self._spool.close()


def _first_cells(rows: list[Row], name: str) -> list[Any]:
    return list(islice((row[name] for row in rows if row.get(name) is not None), HEAD_ROWS))


def json_documents(path: Path, parse: Callable[[bytes], Any] = jiter.from_json) -> Iterator[Any]:
    """The value on each line of JSON Lines, or the one value of a file whose first line is not a whole one."""
    with path.open(encoding="utf-8-sig") as file:
        for place, (number, line) in enumerate(pair for pair in enumerate(file, 1) if not pair[1].isspace()):
            try:
                value = parse(line.encode())
            except ValueError as error:
                if place:
                    raise FormatError(f"line {number:,} of {path} is not one JSON object: {error}") from error
                value = parse(("\n" * (number - 1) + line + file.read()).encode())
            yield value


def json_rows(path: Path) -> Iterator[Row]:
    """The objects in JSON Lines, or in one JSON array."""
    for value in json_documents(path):
        yield from value if isinstance(value, list) else [value]
