"""Filters for the index in memory. A field is read once into a column, and later filters on it are array work."""

from array import array
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Hashable, Iterable, Mapping
from datetime import datetime
from typing import Any

import numpy as np
import orjson
from cachetools import LRUCache

from vecpress.adapters.protocol import SCAN_BATCH, Adapter
from vecpress.arrays import Ints, Mask
from vecpress.records import Content, Filter
from vecpress.records.filters import (
    DOCUMENT,
    ORDERS,
    And,
    Comparison,
    Not,
    Or,
    as_instant,
    field_value,
    identity,
    leaves,
    named_ids,
    passes_whole,
)
from vecpress.store.keys import ABSENT, Keys

KEPT_COLUMNS = 32
UNSORTED_VALUES = 256  # new values that a range tests one by one before the column sorts again
VALUE_BYTES = 120  # about what a distinct value takes, with its place in a dict
_OWN_IDENTITY = (str, int)


class Columns:
    """The fields that were filtered on lately, for all records, by position. They hold nothing until a filter comes."""

    def __init__(self, adapter: Adapter, keys: Keys) -> None:
        self._adapter, self._keys = adapter, keys
        self._reset()

    @property
    def nbytes(self) -> int:
        return self._held.nbytes + self._live.nbytes + sum(column.nbytes for column in self._columns.values())

    def change(self, deleted: Ints, written: Ints, contents: list[Content]) -> None:
        """Follow a write. The work waits for the next filter, unless reading the fields anew would then be cheaper."""
        if self._scanned is not None:
            self._pending.append((deleted, written, _values(self._columns, contents)))
            self._changed += len(deleted) + len(written)
            if self._changed > 2 * self._scanned + 4096:
                self._reset()

    def passing(self, tree: Filter, next_key: int) -> Ints:
        """The keys of the records that pass, ascending. Those from `next_key` on are too new to count."""
        self._apply_pending()
        names = {leaf.field for leaf in leaves(tree) if isinstance(leaf, Comparison) and _has_column(leaf)}
        kept = {name: self._columns[name] for name in names if name in self._columns}
        new = {name: _Column() for name in names - kept.keys()}
        if new or self._scanned is None:
            self._fill(new, next_key)
            self._columns.update(new)
        keys: Ints = self._held[self._mask(tree, kept | new) & self._live]
        return keys if self._by_key is None else np.sort(keys)

    def _reset(self) -> None:
        self._held: Ints = np.empty(0, np.int64)  # the key at each position; deleted ones stay
        self._by_key: Ints | None = None  # the positions in the order of their keys, unless that is their own
        self._live: Mask = np.empty(0, bool)
        self._columns: LRUCache[str, _Column] = LRUCache(KEPT_COLUMNS)
        self._pending: list[tuple[Ints, Ints, dict[str, list[Any]]]] = []
        self._scanned: int | None = None  # how many records the first pass found
        self._changed = 0

    def _fill(self, columns: Mapping[str, "_Column"], next_key: int) -> None:
        """One pass over the records. A write that it shows early is applied again when the feed reports it."""
        found, size = [], len(self._held)
        for rows in self._adapter.scan(None, SCAN_BATCH):
            keys = self._keys.of_rows(rows)
            if self._scanned is None:
                known = np.flatnonzero((keys != ABSENT) & (keys < next_key))
                positions, size = np.arange(size, size + len(known)), size + len(known)
                found.append(keys[known])
            else:
                known = np.flatnonzero((positions := self._positions(keys)) != ABSENT)
                positions = positions[known]
            for name, values in _values(columns, rows.take(known.tolist()).contents).items():
                columns[name].set(positions, values, size)
        for column in columns.values():
            column.set(self._held[:0], [], size)
        if self._scanned is None:
            self._extend(np.concatenate([self._held, *found]))
            self._scanned = size

    def _apply_pending(self) -> None:
        pending, self._pending = self._pending, []
        if pending:
            written = np.unique(np.concatenate([keys for _, keys, _ in pending]))
            self._extend(written[self._positions(written) == ABSENT])
        for deleted, keys, fields in pending:
            self._live[self._known_positions(deleted)] = False
            self._live[positions := self._positions(keys)] = True
            for name, values in fields.items():
                self._columns[name].set(positions, values, len(self._held))

    def _extend(self, keys: Ints) -> None:
        if len(keys):
            start = max(len(self._held) - 1, 0)
            self._held, self._live = np.append(self._held, keys), np.append(self._live, np.ones(len(keys), bool))
            if self._by_key is not None or (np.diff(self._held[start:]) < 0).any():
                self._by_key = self._held.argsort(kind="stable")

    def _positions(self, keys: Ints) -> Ints:
        """`ABSENT` for a key that has none."""
        if not len(self._held):
            return np.full(len(keys), ABSENT)
        places = self._held.searchsorted(keys, sorter=self._by_key).clip(max=len(self._held) - 1)
        positions = places if self._by_key is None else self._by_key[places]
        return np.where(self._held[positions] == keys, positions, ABSENT)

    def _known_positions(self, keys: Ints) -> Ints:
        positions = self._positions(keys)
        return np.asarray(positions[positions != ABSENT])

    def _mask(self, tree: Filter, columns: Mapping[str, "_Column"]) -> Mask:
        match tree:
            case Not():
                return ~self._mask(tree.part, columns)
            case And() | Or():
                join = np.logical_and if isinstance(tree, And) else np.logical_or
                mask = np.full(len(self._held), isinstance(tree, And))
                for part in tree.parts:
                    join(mask, self._mask(part, columns), out=mask)
                return mask
            case Comparison() if _has_column(tree):
                return columns[tree.field].mask(tree)
        ids = named_ids(tree)
        mask = np.zeros(len(self._held), bool)
        mask[self._known_positions(self._keys.of_ids(self._adapter.matching(tree) if ids is None else ids))] = True
        return mask


class _Column:
    """One field: its distinct values, and for each record the number of its value. A list's elements are values too."""

    def __init__(self) -> None:
        self._numbers: Ints = np.empty(0, np.intp)
        self._values: list[Any] = [None]
        self._number_of: dict[Hashable, int] = {None: 0}  # other values than text and integers, by their JSON
        self._equal_to: dict[Hashable, list[int]] = {}  # the numbers of those, by what they are equal to
        self._elements, self._lists = array("q"), array("q")  # the numbers of an element, and of a list that holds it
        self._sorted: dict[Callable[[Any], Any], tuple[int, list[Any], Ints]] = {}

    @property
    def nbytes(self) -> int:
        return self._numbers.nbytes + VALUE_BYTES * len(self._values)

    def set(self, positions: Ints, values: list[Any], size: int) -> None:
        """Give the records at `positions` [n] these values, in a column of `size` records."""
        if size > len(self._numbers):
            self._numbers = np.append(self._numbers, np.zeros(size - len(self._numbers), np.intp))
        known = self._number_of.get
        self._numbers[positions] = [
            (type(each) in _OWN_IDENTITY and known(each)) or self._number(each) for each in values
        ]

    def _number(self, value: Any) -> int:
        is_simple = value is None or type(value) in _OWN_IDENTITY
        number = self._number_of.setdefault(value if is_simple else orjson.dumps(value), len(self._values))
        if number == len(self._values):
            self._values.append(value)
            if not is_simple:
                self._equal_to.setdefault(identity(value), []).append(number)
            for element in value if type(value) is list else ():
                self._elements.append(self._number(element))
                self._lists.append(number)
        return number

    def mask(self, test: Comparison) -> Mask:
        """Which records [size] pass."""
        passed = np.zeros(len(self._values), bool)
        decided = len(self._values)
        if test.operator in ("eq", "in", "contains"):
            wanted: Any = test.identity if test.operator == "in" else [test.identity]
            passed[[self._number_of[key] for key in wanted if key in self._number_of]] = True
            passed[[number for key in wanted for number in self._equal_to.get(key, ())]] = True
        elif test.operator in ORDERS:
            decided, keys, numbers = self._in_order(test.value)
            cut = (bisect_right if test.operator in ("gt", "lte") else bisect_left)(keys, test.value)
            passed[numbers[cut:] if test.operator in ("gt", "gte") else numbers[:cut]] = True
        else:
            decided = 0
        passed[decided:] = [passes_whole(test, value) for value in self._values[decided:]]
        holding = np.array(self._lists, np.intp)[passed[np.array(self._elements, np.intp)]]
        passed &= test.operator != "contains"
        passed[holding] = True
        return passed.take(self._numbers)

    def _in_order(self, bound: Any) -> tuple[int, list[Any], Ints]:
        """How many values were sorted; those comparable with `bound`, ascending; and their numbers."""
        key = as_instant if isinstance(bound, datetime) else _as_text if isinstance(bound, str) else _as_number
        if key not in self._sorted or len(self._values) - self._sorted[key][0] > UNSORTED_VALUES:
            keys: list[Any] = list(map(key, self._values))
            numbers = sorted((number for number, value in enumerate(keys) if value is not None), key=keys.__getitem__)
            self._sorted[key] = len(keys), [keys[number] for number in numbers], np.array(numbers, np.int64)
        return self._sorted[key]


def _has_column(test: Comparison) -> bool:
    """Ids are looked up, and the texts would take more memory than all else, so the database tests those."""
    return test.field != DOCUMENT and named_ids(test) is None


def _values(names: Iterable[str], contents: list[Content]) -> dict[str, list[Any]]:
    return {name: [field_value(content, name) for content in contents] for name in names}


def _as_text(value: Any) -> str | None:
    return value if type(value) is str else None


def _as_number(value: Any) -> float | None:
    return value if type(value) in (int, float) else None
