"""Filters in Chroma's JSON."""

from datetime import datetime
from typing import Any

from vecpress.adapters.chroma.fields import INSTANT, MIXED_LISTS, is_field_name, microseconds
from vecpress.adapters.common.dialect import Condition, Dialect, Native, listed_values
from vecpress.adapters.common.numbers import Number, is_small_whole, number_range
from vecpress.records import Filter
from vecpress.records.filters import ORDERS, Comparison

# Chroma turns a filter into one SQL statement, whose size SQLite limits. A larger filter is left to the adapter.
MAX_TERMS, MAX_VALUES = 100, 10_000
_OPPOSITES = {"$eq": "$ne", "$in": "$nin", "$contains": "$not_contains"}
_OPPOSITES |= {negative: positive for positive, negative in _OPPOSITES.items()}


class ChromaDialect(Dialect):
    AND, OR = "$and", "$or"

    def bound(self, where: Filter | None, sure: bool = False) -> Condition:
        condition = super().bound(where, sure)
        if isinstance(condition, dict) and self._share(condition) > 1:
            return not sure
        return condition

    def compare(self, test: Comparison, sure: bool) -> Condition:
        field, value = test.field, test.value
        if not is_field_name(field):
            return not sure
        if test.operator in ("eq", "in"):
            return self._one_of(field, listed_values(test), sure)
        if test.operator == "contains":
            return self._contains(field, value, sure)
        if test.operator in ORDERS and isinstance(value, datetime):
            return {INSTANT + field: {f"${test.operator}": microseconds(value)}}
        if test.operator in ORDERS and not isinstance(value, str):
            return self._range(field, test.operator, value, sure)
        return not sure

    def negate(self, condition: Native, sure: bool) -> Condition:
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

    def _contains(self, field: str, value: Any, sure: bool) -> Condition:
        if type(value) in (str, bool):
            spellings = [value]
        elif type(value) in (int, float) and is_small_whole(value):
            spellings = [int(value), float(value)]
        else:
            return not sure
        mixed = not sure and {MIXED_LISTS: {"$contains": field}}
        return self.any_of([mixed, *({field: {"$contains": spelling}} for spelling in spellings)])

    def _range(self, field: str, operator: str, bound: Number, sure: bool) -> Condition:
        limits = number_range(operator, bound, sure)
        return self.all_of({field: {f"${side}": limit}} for side, limit in limits.items()) if limits else not sure

    def _share(self, condition: Native) -> float:
        """How much of one statement a condition takes."""
        [(key, operand)] = condition.items()
        if key in (self.AND, self.OR):
            return sum(map(self._share, operand))
        return max(1 / MAX_TERMS, len(operand.get("$in") or operand.get("$nin") or ()) / MAX_VALUES)
