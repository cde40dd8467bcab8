"""Filters in Chroma's JSON."""

import re
from collections.abc import Container
from datetime import datetime
from typing import Any

from vecpress.adapters.chroma.fields import INSTANT, MIXED_LISTS, is_field_name, microseconds
from vecpress.adapters.common.filter_translation import Clause, Condition, FilterTranslator, listed_values
from vecpress.adapters.common.numbers import Number, is_small_whole, number_range
from vecpress.errors import UnsupportedError
from vecpress.records import Filter
from vecpress.records.filters import DOCUMENT, ORDERS, Comparison

# Chroma turns a filter into one SQL statement, whose size SQLite limits. A larger filter is left to the store.
MAX_TERMS, MAX_VALUES = 100, 10_000
_DOCUMENT = "#document"  # stands for the text in a clause, until `as_arguments` sets those tests apart
_OPPOSITES = {"$eq": "$ne", "$in": "$nin", "$contains": "$not_contains", "$regex": "$not_regex"}
_OPPOSITES |= {negative: positive for positive, negative in _OPPOSITES.items()}


class ChromaFilters(FilterTranslator):
    """Chroma's tests of single values never look into a list, and it cannot order text.

    Args:
        list_fields: The fields in which some record may have a list; None if any may.
        has_instants: Whether every date also lies there as a number.
    """

    AND, OR = "$and", "$or"

    def __init__(self, list_fields: Container[str] | None, has_instants: bool) -> None:
        self._list_fields, self._has_instants = list_fields, has_instants

    def bound(self, where: Filter | None, sure: bool = False) -> Condition:
        condition = super().bound(where, sure)
        if isinstance(condition, dict) and (self._share(condition) > 1 or any(map(_is_mixed, _conjuncts(condition)))):
            return not sure
        return condition

    def native(self, condition: Any) -> Condition:
        raise UnsupportedError("a Chroma store takes vecpress's own filters only")

    def compare(self, test: Comparison, sure: bool) -> Condition:
        field = test.field
        if field == DOCUMENT:
            return self._in_document(test, sure)
        if not is_field_name(field):
            return not sure
        may_be_list = self._list_fields is None or field in self._list_fields
        if test.operator in ("eq", "in"):
            values = listed_values(test)
            in_list = may_be_list and self._in_list(field, values, sure)
            return self.any_of([self._one_of(field, values, sure), in_list])
        if test.operator == "contains":
            return self._in_list(field, (test.value,), sure)
        if may_be_list and not sure:
            return True
        if test.operator == "is_list":
            return False
        if test.operator in ORDERS and isinstance(test.value, datetime) and self._has_instants:
            return {INSTANT + field: {f"${test.operator}": microseconds(test.value)}}
        if test.operator in ORDERS and type(test.value) in (int, float):
            return self._range(field, test.operator, test.value, sure)
        return not sure

    def negate(self, condition: Clause, sure: bool) -> Condition:
        [(key, operand)] = condition.items()
        if key in (self.AND, self.OR):
            return (self.any_of if key == self.AND else self.all_of)(self.negate(part, sure) for part in operand)
        [(operator, value)] = operand.items()
        # No filter of Chroma's passes both the other side of a range and the records that lack the field.
        return {key: {_OPPOSITES[operator]: value}} if operator in _OPPOSITES else not sure

    def _one_of(self, field: str, values: tuple[Any, ...], sure: bool) -> Condition:
        by_type: dict[type, list[Any]] = {}
        parts: list[Condition] = []
        for value in values:
            if type(value) in (int, float) and not is_small_whole(value):
                parts.append(self._range(field, "eq", value, sure))
            elif isinstance(value, str | int | float):
                value = int(value) if type(value) is float else value
                by_type.setdefault(type(value), []).append(value)
            else:
                parts.append(not sure)
        parts += ({field: {"$in": same} if len(same) > 1 else {"$eq": same[0]}} for same in by_type.values())
        return self.any_of(parts)

    def _in_list(self, field: str, values: tuple[Any, ...], sure: bool) -> Condition:
        parts: list[Condition] = [not sure and {MIXED_LISTS: {"$contains": field}}]
        for value in values[: MAX_TERMS + 1]:
            if type(value) in (str, bool):
                parts.append({field: {"$contains": value}})
            elif type(value) in (int, float) and is_small_whole(value):
                parts += ({field: {"$contains": spelling}} for spelling in (int(value), float(value)))
            else:
                parts.append(not sure)
        return self.any_of(parts)

    def _in_document(self, test: Comparison, sure: bool) -> Condition:
        """A removed document is empty in Chroma. Its `$contains` stops at a null character, unlike `$regex`."""
        if test.operator == "substring" and 0 < len(test.value) < MAX_VALUES:
            return {_DOCUMENT: {"$regex": re.sub(r"[^\w ]", lambda sign: f"\\x{{{ord(sign[0]):x}}}", test.value)}}
        if test.operator == "regex" and not test.value.search(""):
            return {_DOCUMENT: {"$regex": test.value.pattern}}
        return not sure

    def _range(self, field: str, operator: str, bound: Number, sure: bool) -> Condition:
        limits = number_range(operator, bound, sure)
        return self.all_of({field: {f"${side}": limit}} for side, limit in limits.items()) if limits else not sure

    def _share(self, condition: Clause) -> float:
        """How much of one statement a condition takes."""
        [(key, operand)] = condition.items()
        if key in (self.AND, self.OR):
            return sum(map(self._share, operand))
        return max(1 / MAX_TERMS, len(operand.get("$in") or operand.get("$nin") or ()) / MAX_VALUES)


def as_arguments(clause: Clause | None) -> dict[str, Clause | None]:
    """For `get` and `query`, which take the tests of the text apart from the others."""
    parts = _conjuncts(clause) if clause else []
    on_text = [_without_field(part) for part in parts if _DOCUMENT in _fields(part)]
    others = [part for part in parts if _DOCUMENT not in _fields(part)]
    joined = ({"$and": own} if len(own) > 1 else own[0] if own else None for own in (others, on_text))
    return dict(zip(("where", "where_document"), joined, strict=True))


def _conjuncts(clause: Clause) -> list[Clause]:
    return [each for part in clause["$and"] for each in _conjuncts(part)] if "$and" in clause else [clause]


def _fields(clause: Clause) -> set[str]:
    [(key, operand)] = clause.items()
    return set().union(*map(_fields, operand)) if key in ("$and", "$or") else {key}


def _is_mixed(clause: Clause) -> bool:
    return _fields(clause) > {_DOCUMENT}


def _without_field(clause: Clause) -> Clause:
    [(key, operand)] = clause.items()
    return dict(operand) if key == _DOCUMENT else {key: list(map(_without_field, operand))}
