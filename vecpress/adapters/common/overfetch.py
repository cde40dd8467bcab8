"""Answering a filtered search by a longer one without the filter, where the database's own filter costs more.

If `k` of a query's best hits pass, they are its best `k` of all the records that pass.
"""

import math
from collections.abc import Callable, Hashable
from typing import NamedTuple

from vecpress.records import Filter, Hit, matches
from vecpress.records.filters import Comparison, Not

FIRST_SHARE = 0.5  # of the records, that a filter is taken to pass until hits show otherwise
SPARE_DEVIATIONS = 2  # so many hits are asked for that a second search is rare
MAX_HITS = 2000
MAX_PAUSE = 16  # searches that go without an attempt. The pause doubles with each miss in a row
MAX_PAUSED = 1024


class FilterCost(NamedTuple):
    """The time that a database's own filter takes, in units of the time that one more hit takes."""

    a_call: float = 0
    a_call_if_all_pass: float = 0  # further, in proportion to the share that passes
    a_query_if_all_pass: float = 0
    a_query: float = 0

    def of_each(self, queries: int, share: float) -> float:
        shared = self.a_call + share * self.a_call_if_all_pass
        return shared / queries + self.a_query + share * self.a_query_if_all_pass


class Overfetch:
    """It remembers the kinds of filter for which it failed, so that selective ones seldom pay for an attempt."""

    def __init__(self) -> None:
        self._paused: dict[Hashable, tuple[int, int]] = {}  # the length of each pause, and what is left of it

    def answers(
        self, search: Callable[[list[int], int], list[list[Hit]]], queries: int, k: int, where: Filter, cost: FilterCost
    ) -> dict[int, list[Hit]]:
        """The hits of those queries that it can answer. `search` gives so many unfiltered hits of the listed ones."""
        answers: dict[int, list[Hit]] = {}
        kind = _kind(where)
        pause, left = self._paused.pop(kind, (0, 0))
        if left:
            self._paused[kind] = pause, left - 1
            return answers
        waiting, share, asked = list(range(queries)), FIRST_SHARE, 0
        while waiting and share:
            more = max(math.ceil((k + SPARE_DEVIATIONS * math.sqrt(k)) / share), 2 * asked)
            if more > min(cost.of_each(len(waiting), share), MAX_HITS):
                break
            asked, short = more, {}
            for query, hits in zip(waiting, search(waiting, asked), strict=True):
                passing = [hit for hit in hits if matches(where, (hit.id, hit.document, hit.metadata))]
                if len(passing) >= k:
                    answers[query] = passing[:k]
                else:
                    short[query] = len(passing)
            waiting, share = list(short), sum(short.values()) / (asked * len(short) or 1)
        if asked and not answers:
            if len(self._paused) >= MAX_PAUSED:
                self._paused.clear()
            pause = min(2 * pause or 1, MAX_PAUSE)
            self._paused[kind] = pause, pause
        return answers


def _kind(where: Filter) -> Hashable:
    """The same for filters that differ only in whom they name, such as a tenant, and so tend to pass alike."""
    if isinstance(where, Comparison):
        named = where.operator in ("eq", "contains") and not isinstance(where.value, bool)
        operand = len(where.value) if where.operator == "in" else None if named else str(where.value)
        return where.field, where.operator, operand
    return type(where).__name__, *map(_kind, [where.part] if isinstance(where, Not) else where.parts)
