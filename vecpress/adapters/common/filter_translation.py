"""Translating filters for a database whose own filters mean nearly, but not quite, the same.

A filter is bounded from both sides. The wide bound passes every record that the filter does, and is what the
database searches with. The sure bound passes only such records, and is what a negation needs. Where the two differ,
what comes back must be checked against the filter itself.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import Any

from vecpress.records import Filter
from vecpress.records.filters import And, Comparison, Native, Not, Or

Clause = dict[str, Any]  # a filter in the database's JSON
Condition = Clause | bool  # True passes every record and False none


class FilterTranslator(ABC):
    """One database's filter language."""

    AND: str  # the keys that join a list of conditions
    OR: str

    def bound(self, where: Filter | None, sure: bool = False) -> Condition:
        """The wide bound of a filter, or its sure one."""
        match where:
            case None:
                return True
            case Native():
                return self.native(where.condition)
            case Comparison():
                return self.compare(where, sure)
            case And():
                return self.all_of(self.bound(part, sure) for part in where.parts)
            case Or():
                return self.any_of(self.bound(part, sure) for part in where.parts)
            case Not():
                opposite = self.bound(where.part, not sure)
                return not opposite if isinstance(opposite, bool) else self.negate(opposite, sure)

    @abstractmethod
    def compare(self, test: Comparison, sure: bool) -> Condition:
        """A bound of one comparison. `not sure` is always a valid one."""

    @abstractmethod
    def negate(self, condition: Clause, sure: bool) -> Condition:
        """A bound of the records that fail `condition`."""

    def native(self, condition: Any) -> Condition:
        """The condition of a `Native` filter, in the database's JSON."""
        return dict(condition) or True

    def all_of(self, parts: Iterable[Condition]) -> Condition:
        return _joined(self.AND, parts, neutral=True)

    def any_of(self, parts: Iterable[Condition]) -> Condition:
        return _joined(self.OR, parts, neutral=False)


def listed_values(test: Comparison) -> tuple[Any, ...]:
    """The operands of a comparison: those of `$in`, or else its only one."""
    return test.value if test.operator == "in" else (test.value,)


def _joined(key: str, parts: Iterable[Condition], neutral: bool) -> Condition:
    kept = [part for part in parts if part is not neutral]
    if (not neutral) in kept:
        return not neutral
    return {key: kept} if len(kept) > 1 else kept[0] if kept else neutral
