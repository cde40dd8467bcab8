"""Filters in Qdrant's JSON.

Qdrant tests each element of a list where vecpress tests the whole value, so a sure bound must also rule lists out.
"""

import re
from collections.abc import Mapping
from datetime import datetime
from typing import Any

from vecpress.adapters.common.dialect import Condition, Dialect, Native, listed_values
from vecpress.adapters.common.numbers import Number, is_small_whole, number_range
from vecpress.adapters.qdrant.payloads import DOCUMENT, EXACT, RESERVED
from vecpress.adapters.qdrant.transport import Transport
from vecpress.errors import InputError
from vecpress.records import filters
from vecpress.records.filters import ORDERS, Comparison

MAX_LISTED_NUMBERS = 1024  # each becomes a range, so that 1 finds 1.0; more share one range
_BARE_KEY = re.compile(r"[\w-]+", re.ASCII)
_QUOTABLE_KEY = re.compile(r'[^"\\]+')
_HAS_NO_EXACT_COPY: Native = {"is_empty": {"key": EXACT}}


class QdrantDialect(Dialect):
    AND, OR = "must", "should"

    def compare(self, test: Comparison, sure: bool) -> Condition:
        paths = payload_paths(test.field)
        shared = test.field.partition(".")[0] == DOCUMENT  # that key holds the text, unless the metadata take it
        if not paths or (sure and shared):
            return not sure
        values = listed_values(test)
        finds_null = test.operator in ("eq", "in") and any(value is None for value in values)
        null: Condition = False
        if finds_null and not shared:
            empty = [{"is_empty": {"key": path}} for path in paths]
            null = self.all_of([*empty, _HAS_NO_EXACT_COPY] if sure else empty)
        if not sure:
            return (finds_null and shared) or self.any_of([null, *(self._any(path, test, sure) for path in paths)])
        somewhere, in_list = self._any(paths[0], test, sure), self._any(f"{paths[0]}[]", test, sure)
        if test.operator == "contains":
            return self.all_of([somewhere, in_list, _HAS_NO_EXACT_COPY])
        return self.any_of([null, isinstance(in_list, dict) and self.all_of([somewhere, self.negate(in_list, sure)])])

    def negate(self, condition: Native, sure: bool) -> Condition:
        return {"must_not": [condition]}

    def _any(self, path: str, test: Comparison, sure: bool) -> Condition:
        """A bound of the points in which the value at `path`, or an element of it, passes and is not null."""
        if test.operator in ORDERS:
            if isinstance(test.value, datetime) and not sure:
                return {"key": path, "range": {test.operator: test.value.isoformat()}}
            if type(test.value) in (int, float):
                return _range(path, test.operator, test.value, sure)
        elif test.operator in ("eq", "in") or (test.operator == "contains" and test.value is not None):
            return self._any_equal(path, listed_values(test), sure)
        return not sure

    def _any_equal(self, path: str, values: tuple[Any, ...], sure: bool) -> Condition:
        texts = [value for value in values if type(value) is str]
        numbers: list[Number] = [value for value in values if type(value) in (int, float)]
        parts: list[Condition] = [
            {"key": path, "match": {"value": flag}} for flag in (False, True) if _has(values, flag)
        ]
        if texts:
            parts.append({"key": path, "match": {"any": texts} if len(texts) > 1 else {"value": texts[0]}})
        if len(numbers) <= MAX_LISTED_NUMBERS:
            parts += (_range(path, "eq", number, sure) for number in numbers)
        elif not sure:
            parts.append(
                self.all_of([_range(path, "gte", min(numbers), sure), _range(path, "lte", max(numbers), sure)])
            )
        elif wholes := [int(number) for number in numbers if is_small_whole(number)]:
            parts.append({"key": path, "match": {"any": wholes}})
        return self.any_of([*parts, not sure and any(type(value) in (list, dict) for value in values)])


def payload_paths(field: str) -> list[str]:
    """Where in a payload a filter's field may be, in the order that counts; nowhere if Qdrant cannot name it."""
    keys = field.split(".")
    if field in (filters.ID, filters.DOCUMENT) or keys[0] in RESERVED or not all(map(_QUOTABLE_KEY.fullmatch, keys)):
        return []
    nested = ".".join(key if _BARE_KEY.fullmatch(key) else f'"{key}"' for key in keys)
    return [nested, f'"{field}"'] if len(keys) > 1 else [nested]


def tested_paths(condition: Native) -> set[str]:
    """The paths in a payload that a condition looks at."""
    if "key" in (test := condition.get("is_empty", condition)):
        return {test["key"]}
    return {path for parts in condition.values() for part in parts for path in tested_paths(part)}


def index_fields(transport: Transport, schemas: Mapping[str, Any]) -> None:
    """Create a payload index of the given schema wherever filters look for each field."""
    for field, schema in schemas.items():
        if not payload_paths(field):
            raise InputError(f"Qdrant cannot index the field {field!r}")
        for path in payload_paths(field):
            with transport.failures.during(f"index {field!r} in"):
                transport.index_payload(path, schema)


def _range(path: str, operator: str, bound: Number, sure: bool) -> Condition:
    limits = number_range(operator, bound, sure)
    return {"key": path, "range": limits} if limits else not sure


def _has(values: tuple[Any, ...], flag: bool) -> bool:
    return any(value is flag for value in values)
