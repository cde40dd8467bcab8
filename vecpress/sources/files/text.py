"""Tables written as text. Parsing is slow, so it is done once, into a temporary file that later passes read."""

import re
import tempfile
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from itertools import chain
from pathlib import Path
from typing import Any

import jiter

from vecpress.arrays import Floats
from vecpress.errors import FormatError, InputError, StorageError
from vecpress.sources.files.base import Picks, chunks
from vecpress.sources.files.spool import Spool
from vecpress.sources.files.table import HEAD_ROWS, Row, Table

CHUNK_ROWS = 1024
HEAD_CHARACTERS = 1 << 20
_ARRAY_OF_ROWS = re.compile(r"\s*\[\s*(\{|\[[^\]]*\]\s*,)")


class TextTable(Table):
    def __init__(self, path: Path, picks: Picks, header: Sequence[str] = ()) -> None:
        super().__init__(path)
        self._count = 0
        parsed = chunks(self._parse(path), CHUNK_ROWS)
        first = next(parsed, None)
        if first is None:
            raise InputError(f"{path} holds no records")
        names = dict.fromkeys(chain(header, *first))
        self._find_columns({name: [row[name] for row in first if name in row][:HEAD_ROWS] for name in names}, picks)
        self._spool = Spool[tuple[Floats, list[Row]]]()
        try:
            for rows in chain([first], parsed):
                self._find_named_columns(dict.fromkeys(chain.from_iterable(rows)), picks)  # a key may first appear late
                self._keep(self._split(rows), rows)
        except BaseException:
            self.close()
            raise

    @abstractmethod
    def _parse(self, path: Path) -> Iterator[Row]: ...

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


class JsonLines(TextTable):
    kind = "JSON"

    def _parse(self, path: Path) -> Iterator[Row]:
        return json_rows(path)


def json_rows(path: Path) -> Iterator[Row]:
    """The objects in JSON Lines, or in one JSON array. A bare vector counts as an object with that alone."""
    for place, row in _json_values(path):
        if not isinstance(row, dict | list):
            raise FormatError(f"{place} of {path} is neither a JSON object nor a vector")
        yield row if isinstance(row, dict) else {"vector": row}


def _json_values(path: Path) -> Iterator[tuple[str, Any]]:
    with path.open(encoding="utf-8-sig") as lines:
        is_array = _ARRAY_OF_ROWS.match(lines.read(HEAD_CHARACTERS))  # not lines at all, so it has to be read whole
        lines.seek(0)
        if is_array:
            items = jiter.from_json(lines.read().encode(), catch_duplicate_keys=True)
            yield from ((f"item {number:,}", item) for number, item in enumerate(items, 1))
            return
        for number, line in enumerate(lines, 1):
            try:
                if not line.isspace():
                    yield f"line {number:,}", jiter.from_json(line.encode(), catch_duplicate_keys=True)
            except ValueError as error:
                raise FormatError(f"line {number:,} of {path} is not one JSON object: {error}") from error
