"""Filters in Qdrant's JSON.

What Qdrant can test depends on the collection. An index answers alone for its path, and sees only values of its own
kind. Strict mode refuses a test that no index of exactly that path and kind can answer, and filters past a size.
"""

import re
from datetime import datetime, timedelta
from typing import Any

from vecpress.adapters.common.filter_translation import Clause, Condition, FilterTranslator, listed_values
from vecpress.adapters.common.numbers import LARGEST, Number, is_small_whole, number_range
from vecpress.adapters.qdrant.payloads import UUID, PayloadLayout
from vecpress.adapters.qdrant.transport import Schema
from vecpress.records import Filter, filters
from vecpress.records.filters import ORDERS, And, Comparison, Native, as_instant, leaves

MAX_LISTED_NUMBERS = 1024  # each becomes a range, so that 1 finds 1.0; more share one range
_BARE_KEY = re.compile(r"[\w-]+", re.ASCII)
_QUOTABLE_KEY = re.compile(r'[^"\\]+')
_ANY_NUMBER = {"gte": -LARGEST}
_ANY_DATE = {"gte": "1700-01-01T00:00:00Z", "lte": "2200-01-01T00:00:00Z"}
_DATE_SLACK = timedelta(milliseconds=1)  # Qdrant reads more digits of a second than Python does


class QdrantTranslator(FilterTranslator):
    AND, OR = "must", "should"

    def __init__(self, layout: PayloadLayout, schema: Schema) -> None:
        self._layout, self._indexes, self._limits = layout, schema.payload_indexes, schema.limits
        self._needs_indexes = self._limits.get("unindexed_filtering_retrieve") is False

    def allowed(self, where: Filter | None, sure: bool = False) -> Condition:
        """`bound`, unless strict mode would refuse it for its size."""
        condition = self.bound(where, sure)
        if where is None or isinstance(condition, bool) or self.fits(condition):
            return condition
        natives = [leaf for leaf in leaves(where) if isinstance(leaf, Native)]
        return not sure and self.bound(And(tuple(natives)))

    def fits(self, clause: Clause) -> bool:
        most, longest = self._limits.get("filter_max_conditions"), self._limits.get("condition_max_size")
        if not most and not longest:
            return True
        tests = _tests(clause)
        sizes = (len(test.get("has_id") or test.get("match", {}).get("any", ())) for test in tests)
        return not (most and len(tests) > most) and not (longest and max(sizes, default=0) > longest)

    def is_indexed(self, clause: Clause) -> bool:
        paths = ((test.get("is_empty") or test.get("is_null") or test).get("key") for test in _tests(clause))
        return all(path is None or path in self._indexes for path in paths)

    def paths(self, field: str) -> list[str]:
        """Where in a payload a filter's field may be, in the order that counts; nowhere if Qdrant cannot name it."""
        keys, paths = field.split("."), []
        for spelling in [keys, [field]] if len(keys) > 1 else [keys]:
            above = self._layout.keys_above(spelling[0])
            if above is None or field in (filters.ID, filters.DOCUMENT) or not all(map(_QUOTABLE_KEY.fullmatch, keys)):
                return []
            paths.append(".".join(key if _BARE_KEY.fullmatch(key) else f'"{key}"' for key in above + spelling))
        return paths

    def compare(self, test: Comparison, sure: bool) -> Condition:
        paths = self.paths(test.field)
        # A flat payload's key for the text holds the text, unless the metadata take it.
        shared = self._layout.nested is None and test.field.partition(".")[0] == self._layout.text
        finds_null = test.operator in ("eq", "in", "contains") and any(each is None for each in listed_values(test))
        if not paths or (shared and (sure or finds_null)):
            return not sure
        if sure:
            # Qdrant cannot tell "a" from ["a"], nor a missing key from []. Format 1 put some dates into lists.
            return test.operator != "contains" and self._any(paths[0], test, sure)
        null = finds_null and self.any_of(
            [self._null("is_empty", paths[0]), *(self._null("is_null", p) for p in paths)]
        )
        return self.any_of([null, *(self._any(path, test, sure) for path in paths)])

    def negate(self, condition: Clause, sure: bool) -> Condition:
        return {"must_not": [condition]}

    def _any(self, path: str, test: Comparison, sure: bool) -> Condition:
        """A bound of the points in which the value at `path`, or an element of it, passes and is not null."""
        if test.operator in ORDERS:
            if isinstance(test.value, datetime) and not sure:
                return self._date_range(path, test.operator, test.value)
            if type(test.value) in (int, float):
                return self._number_range(path, test.operator, test.value, sure)
        elif test.operator in ("eq", "in", "contains"):
            return self._any_equal(path, listed_values(test), sure)
        return not sure

    def _any_equal(self, path: str, values: tuple[Any, ...], sure: bool) -> Condition:
        texts = [value for value in values if type(value) is str and not (sure and as_instant(value))]
        numbers: list[Number] = [value for value in values if type(value) in (int, float)]
        flags = [flag for flag in (False, True) if any(value is flag for value in values)]
        parts = [self._match(path, "bool", [flag], sure) for flag in flags]
        parts.append(bool(texts) and self._match(path, "keyword", texts, sure))
        index = self._indexes.get(path, {})
        if index.get("type") == "integer" and index.get("lookup") is not False:
            wholes = [int(number) for number in numbers if is_small_whole(number)]
            parts.append(bool(wholes) and self._match(path, "integer", wholes, sure))
            numbers = [number for number in numbers if not is_small_whole(number)]
        if len(numbers) <= MAX_LISTED_NUMBERS:
            parts += (self._number_range(path, "eq", number, sure) for number in numbers)
        elif not sure:
            ends = ("gte", min(numbers)), ("lte", max(numbers))
            parts.append(self.all_of(self._number_range(path, side, end, sure) for side, end in ends))
        return self.any_of([*parts, not sure and any(type(value) in (list, dict) for value in values)])

    def _match(self, path: str, kind: str, values: list[Any], sure: bool) -> Condition:
        if kind == "keyword" and self._kind(path) == "uuid":  # it ignores how a UUID is spelled, and all other text
            if sure or not all(map(UUID.fullmatch, values)):
                return not sure
        elif self._needs_indexes and self._kind(path) != kind:
            return not sure
        # An index of numbers or dates takes a single UUID for a number, and then finds nothing.
        is_single = len(values) == 1 and not (
            kind == "keyword" and self._kind(path) in ("integer", "float", "datetime")
        )
        return {"key": path, "match": {"value": values[0]} if is_single else {"any": values}}

    def _number_range(self, path: str, operator: str, bound: Number, sure: bool) -> Condition:
        kind, limits = self._kind(path), number_range(operator, bound, sure)
        answers = kind == "float" or (kind == "integer" and self._indexes[path].get("range") is not False)
        if not limits or kind == "datetime" or (self._needs_indexes and not answers):
            return not sure
        clause = {"key": path, "range": limits}
        if kind != "integer" or sure or (operator == "eq" and is_small_whole(bound)):
            return clause
        return self.any_of([clause, self._none_within(path, _ANY_NUMBER)])  # the index hides fractions

    def _date_range(self, path: str, operator: str, bound: datetime) -> Condition:
        kind = self._kind(path)
        if kind in ("integer", "float") or (self._needs_indexes and kind != "datetime") or not 1700 < bound.year < 2200:
            return True
        limits = {"gte": bound - _DATE_SLACK} if operator.startswith("g") else {"lte": bound + _DATE_SLACK}
        clause = {"key": path, "range": {side: end.isoformat() for side, end in limits.items()}}
        return self.any_of([clause, self._none_within(path, _ANY_DATE)])  # Qdrant reads fewer forms of dates than we do

    def _none_within(self, path: str, limits: dict[str, Any]) -> Clause:
        """The points that have a value there, but none that Qdrant finds in that range."""
        return {"must_not": [{"key": path, "range": limits}, {"is_empty": {"key": path}}]}

    def _null(self, test: str, path: str) -> Condition:
        return (self._needs_indexes and path not in self._indexes) or {test: {"key": path}}

    def _kind(self, path: str) -> str | None:
        return self._indexes.get(path, {}).get("type")


def _tests(clause: Clause) -> list[Clause]:
    """The conditions that a filter joins."""
    joined = [clause[key] for key in ("must", "should", "must_not") if key in clause]
    parts = [part for each in joined for part in (each if isinstance(each, list) else [each])]
    return [test for part in parts for test in _tests(part)] if joined else [clause]
