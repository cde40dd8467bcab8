"""Filters on the local store. A field is read once into a column, and later filters on it are array work."""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from datetime import datetime
from sqlite3 import Connection
from typing import Any

import numpy as np

from vecpress.adapters.local import table
from vecpress.arrays import Ints, Mask
from vecpress.records import Filter
from vecpress.records.filters import (
    ID,
    ORDERS,
    And,
    Comparison,
    Not,
    Or,
    as_instant,
    field_value,
    identity,
    passes,
)

KEPT_COLUMNS = 32
UNSORTED_VALUES = 256  # new values that a range tests one by one before the column sorts again
_OWN_IDENTITY = (str, int, float)


class Columns:
    """The fields that were filtered on lately, for all rows. They follow the table's growth by themselves."""

    def __init__(self) -> None:
        self._rows: Ints = np.empty(0, np.int64)  # ascending; deleted ones stay
        self._live: Mask = np.empty(0, bool)
        self._next_row = 0
        self._columns: dict[str, _Column] = {}

    def passing(self, connection: Connection, next_row: int, tree: Filter) -> Ints:
        """The rows that pass, ascending."""
        if next_row > self._next_row:
            new = np.array(table.rows_from(connection, self._next_row), np.int64)
            self._rows, self._live = np.append(self._rows, new), np.append(self._live, np.ones(len(new), bool))
            self._next_row = next_row
        names = set(_fields(tree))
        for name in names:
            self._columns[name] = self._columns.pop(name, _Column())
        self._fill(connection, {name: self._columns[name] for name in names})
        rows = self._rows[self._mask(connection, tree) & self._live]
        self._columns = dict(list(self._columns.items())[-KEPT_COLUMNS:])
        return rows

    def remove(self, rows: Ints) -> None:
        if len(self._rows):
            self._live[self._positions(rows)] = False

    def is_wasteful(self, records: int) -> bool:
        """Whether most of the rows held are deleted ones."""
        return len(self._rows) > 2 * records + 1024

    def _fill(self, connection: Connection, columns: dict[str, "_Column"]) -> None:
        """Bring columns up to date in one pass over the records."""
        behind = {name: column for name, column in columns.items() if len(column.codes) < len(self._rows)}
        if not behind:
            return
        start = min(len(column.codes) for column in behind.values())
        rows: list[int] = []
        codes: dict[str, list[int]] = {name: [] for name in behind}
        for stored in table.contents_from(connection, int(self._rows[start])):
            rows += [row for row, _, _ in stored]
            for name, column in behind.items():
                codes[name] += column.codes_of([field_value(content, name) for _, content, _ in stored])
        positions = np.searchsorted(self._rows, rows)
        for name, column in behind.items():
            filled = np.append(column.codes[:start], np.zeros(len(self._rows) - start, np.intp))
            filled[positions] = codes[name]
            column.codes = filled

    def _mask(self, connection: Connection, tree: Filter) -> Mask:
        match tree:
            case Not():
                return ~self._mask(connection, tree.part)
            case And() | Or():
                join = np.logical_and if isinstance(tree, And) else np.logical_or
                mask = np.full(len(self._rows), isinstance(tree, And))
                for part in tree.parts:
                    join(mask, self._mask(connection, part), out=mask)
                return mask
            case Comparison() if _looks_up_ids(tree):
                values = tree.value if tree.operator == "in" else [tree.value]
                rows = table.rows_of(connection, [id for id in map(_as_id, values) if id is not None])
                mask = np.zeros(len(self._rows), bool)
                mask[self._positions(np.array(rows, np.int64))] = True
                return mask
            case Comparison():
                return self._columns[tree.field].mask(tree)

    def _positions(self, rows: Ints) -> Ints:
        return np.searchsorted(self._rows, rows[rows < self._next_row])


class _Column:
    """One field: its distinct values, and for each row the number of its value."""

    def __init__(self) -> None:
        self.codes: np.ndarray[Any, np.dtype[np.intp]] = np.empty(0, np.intp)
        self._values: list[Any] = [None]
        self._code_of: dict[Hashable, int] = {None: 0}
        self._lists_with: dict[Hashable, list[int]] = defaultdict(list)
        self._sorted: dict[Callable[[Any], Any], tuple[int, list[Any], Ints]] = {}

    def codes_of(self, values: list[Any]) -> list[int]:
        known = self._code_of.get
        return [(type(value) in _OWN_IDENTITY and known(value)) or self._code(value) for value in values]

    def _code(self, value: Any) -> int:
        code = self._code_of.setdefault(identity(value), len(self._values))
        if code == len(self._values):
            self._values.append(value)
            for element in value if type(value) is list else ():
                self._lists_with[identity(element)].append(code)
        return code

    def mask(self, test: Comparison) -> Mask:
        passed = np.zeros(len(self._values), bool)
        decided = len(self._values)
        if test.operator in ("eq", "in"):
            wanted: Any = test.identity if test.operator == "in" else [test.identity]
            passed[[self._code_of[key] for key in wanted if key in self._code_of]] = True
        elif test.operator == "contains":
            passed[self._lists_with.get(test.identity, [])] = True
        elif test.operator in ORDERS:
            decided, keys, codes = self._in_order(test.value)
            cut = (bisect_right if test.operator in ("gt", "lte") else bisect_left)(keys, test.value)
            passed[codes[cut:] if test.operator in ("gt", "gte") else codes[:cut]] = True
        else:
            decided = 0
        passed[decided:] = [passes(test, value) for value in self._values[decided:]]
        return passed.take(self.codes)

    def _in_order(self, bound: Any) -> tuple[int, list[Any], Ints]:
        """How many values were sorted; those comparable with `bound`, ascending; and their codes."""
        key = as_instant if isinstance(bound, datetime) else _as_text if isinstance(bound, str) else _as_number
        if key not in self._sorted or len(self._values) - self._sorted[key][0] > UNSORTED_VALUES:
            keys: list[Any] = list(map(key, self._values))
            codes = sorted((code for code, value in enumerate(keys) if value is not None), key=keys.__getitem__)
            self._sorted[key] = len(keys), [keys[code] for code in codes], np.array(codes, np.int64)
        return self._sorted[key]


def _fields(tree: Filter) -> Iterable[str]:
    """The fields that need a column."""
    if isinstance(tree, Comparison):
        return [] if _looks_up_ids(tree) else [tree.field]
    return [name for part in ([tree.part] if isinstance(tree, Not) else tree.parts) for name in _fields(part)]


def _looks_up_ids(test: Comparison) -> bool:
    return test.field == ID and test.operator in ("eq", "in")


def _as_id(value: Any) -> str | int | None:
    if type(value) is float and value.is_integer() and -(2**63) <= value < 2**64:
        return int(value)
    return value if type(value) in (str, int) else None


def _as_text(value: Any) -> str | None:
    return value if type(value) is str else None


def _as_number(value: Any) -> float | None:
    return value if type(value) in (int, float) else None
