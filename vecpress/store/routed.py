"""index="database": the database's index of routes finds candidates, and their codes are reranked here."""

import logging
import math
import threading
from collections.abc import Hashable
from itertools import chain

import numpy as np
from cachetools import LRUCache, TTLCache

from vecpress.adapters.backend import migrate_command
from vecpress.adapters.protocol import Adapter, Candidates, FilterCost, RouteSearch
from vecpress.adapters.rows import Rows
from vecpress.arrays import MAX_K, Floats
from vecpress.codecs.base import MAX_FITTED_DIM
from vecpress.records import Filter, Id, matches
from vecpress.records.filters import And, Comparison, Native, Not, Or, leaves, named_ids
from vecpress.routing.choice import MIN_WIDTH
from vecpress.routing.routes import TOP, Route
from vecpress.store.codebook import Codebook
from vecpress.store.finder import Finder, Match, Request
from vecpress.store.memory import refined_candidates

CANDIDATES_PER_REQUEST = 8192
WIDENING, MAX_WIDENINGS = 4, 2  # while a query's candidates fall short, it asks for so many times more, so often
RECOUNT_SECONDS = 10
# A route that suits the rows puts few of the best among the later half of its candidates, and fewer still beyond them.
# While more than this share is late, later searches get more candidates; a query with so many late is asked again.
LATE_SHARE, LATE_WINNERS = 0.025, 0.3
MAX_BOOST = 16
# A dear filter is first tried on unfiltered hits. It is taken to pass this share of them until they show otherwise.
FIRST_SHARE, SPARE_DEVIATIONS, MAX_UNFILTERED = 0.5, 2, 2000
MAX_PAUSE = 16  # searches that then go without such a try. The pause doubles with each miss in a row
log = logging.getLogger(__name__)


class RoutedFinder(Finder):
    """A short answer is never trusted: a filter, equal vectors or deletions can cut records off from a graph."""

    def __init__(self, adapter: Adapter, search: RouteSearch, codebook: Codebook) -> None:
        super().__init__(adapter, codebook)
        self._search = search
        self._counted: TTLCache[None, int] = TTLCache(1, RECOUNT_SECONDS)
        self._pauses: LRUCache[Hashable, tuple[int, int]] = LRUCache(1024)  # their length, and what is left of it
        self._boosts: dict[Hashable, float] = {}  # by route
        self._lock = threading.Lock()

    def candidates(self, k: int) -> int:
        manifest, route, coders = self.codebook.manifest, self._route, self.codebook.coders
        growth = manifest.measures.get(manifest.route.name) if manifest.route else None  # on rows that came later
        count = route.candidates(k, self._rows(), growth) * self._boosts.get(manifest.route, 1)
        if route.kind == "sketch" and coders[0].refine:
            count = max(count, refined_candidates(route.codec, k))
        return min(round(count), MAX_K)

    def matches(self, queries: Floats, request: Request) -> list[list[Match]]:
        answers: dict[int, list[Match]] = {}
        if not request.exact and named_ids(request.where) is None:
            count, chunks = self._chunks(len(queries), request)
            for chunk in chunks:
                found = self._by_index(queries[chunk], request, count)
                answers |= {chunk.start + query: best for query, best in found.items()}
        if left := [query for query in range(len(queries)) if query not in answers]:
            answers.update(zip(left, super().matches(queries[left], request), strict=True))
        return [answers[query] for query in range(len(queries))]

    def write(self, rows: Rows) -> None:
        super().write(rows)
        with self._lock:
            if (counted := self._counted.get(None)) is not None and len(rows) > counted // 16:
                self._counted.clear()

    def advice(self) -> str | None:
        manifest = self.codebook.manifest
        can_narrow = MIN_WIDTH < self.codebook.dim <= MAX_FITTED_DIM and manifest.codec != "float32"
        if self._route.kind != Route.kind or not can_narrow or self._search.reroutes == "any":
            return None
        command = migrate_command(self.adapter.location)
        return f"This database cannot narrow a collection's routes in place. To shrink it, run: {command}"

    @property
    def _route(self) -> Route:
        route = self.codebook.route
        assert route
        return route

    def _rows(self) -> int:
        with self._lock:
            rows = self._counted.get(None)
        if rows is None:
            rows = self._search.rough_count()
            with self._lock:
                self._counted[None] = rows
        return rows

    def _by_index(self, queries: Floats, request: Request, count: int) -> dict[int, list[Match]]:
        answers: dict[int, list[Match]] = {}
        where = request.where
        if where is not None and not any(isinstance(leaf, Native) for leaf in leaves(where)):
            answers = self._by_unfiltered(queries, request, where, count)
        if asking := [query for query in range(len(queries)) if query not in answers]:
            answers |= {asking[query]: best for query, best in self._by_graph(queries[asking], request, count).items()}
        return answers

    def _by_graph(self, queries: Floats, request: Request, count: int) -> dict[int, list[Match]]:
        """The answers, by query, that the database's index gives in full."""
        answers: dict[int, list[Match]] = {}
        asking, (k, where, _, chosen) = list(range(len(queries))), request
        adapts = chosen is None and self._route.kind in ("principal", "code")
        for widenings in range(MAX_WIDENINGS + 1):
            asked, again = min(count * WIDENING**widenings, MAX_K), []
            found = self._nearest(queries[asking], asked, where)
            for query, own, (best, depth) in zip(
                asking, found, self._checked(queries[asking], found, k, where), strict=True
            ):
                late = _late_share(own.ids, best) if adapts else 0
                if not widenings and adapts:
                    self._adapt(late)
                is_full = len(own.ids) >= asked
                # The candidates that the filter then refused leave fewer than were planned.
                is_enough = len(best) == k and (depth == k or asked * k >= count * depth)
                if is_full and is_enough:
                    answers[query] = best
                if is_full and (not is_enough or late >= LATE_WINNERS):
                    again.append(query)
            if not (asking := again):
                break
        return answers

    def _by_unfiltered(self, queries: Floats, request: Request, where: Filter, count: int) -> dict[int, list[Match]]:
        """The answers that a longer search without the filter gives, as long as that costs less than the filter.

        If `k` of a query's best hits pass, they are its best `k` of all the records that pass.
        """
        answers: dict[int, list[Match]] = {}
        k, kind, cost = request.k, _kind(where), self._search.filter_cost(where, self._rows())
        with self._lock:
            pause, left = self._pauses.pop(kind, (0, 0))
            if left:
                self._pauses[kind] = pause, left - 1
                return answers
        asking, share, hits = list(range(len(queries))), FIRST_SHARE, 0
        while asking and share:
            more = max(math.ceil((k + SPARE_DEVIATIONS * math.sqrt(k)) / share), 2 * hits)
            if more > min(_cost_per_query(cost, len(asking), share), MAX_UNFILTERED):
                break
            hits, short = more, {}
            found = self._nearest(queries[asking], max(math.ceil(count * hits / max(k, TOP)), count, hits), None)
            for query, (best, _) in zip(asking, self._checked(queries[asking], found, k, where, hits), strict=True):
                if len(best) == k:
                    answers[query] = best
                else:
                    short[query] = len(best)
            asking, share = list(short), sum(short.values()) / (hits * len(short) or 1)
        if hits and not answers:
            with self._lock:
                self._pauses[kind] = (min(2 * pause or 1, MAX_PAUSE),) * 2
        return answers

    def _nearest(self, queries: Floats, count: int, where: Filter | None) -> list[Candidates]:
        routes, step = self._route.of_queries(queries), CANDIDATES_PER_REQUEST // count or 1
        batches = (
            self._search.nearest(routes[start : start + step], count, where) for start in range(0, len(routes), step)
        )
        return list(chain.from_iterable(batches))

    def _checked(
        self, queries: Floats, found: list[Candidates], k: int, where: Filter | None, most: int = MAX_K
    ) -> list[tuple[list[Match], int]]:
        """Each query's best `k` candidates that still exist and pass, and how far down the ranking the last one was.

        Records are read from the best on, but no further than the `most`-th, and are scored by the code they have then.
        """
        rankings = []
        for own, scores in zip(found, self.codebook.score_each(queries, [own.codes for own in found]), strict=True):
            self.codebook.note_damage(own.ids, own.codes, scores == -np.inf)
            order = (-scores).argsort(kind="stable")[:most]
            rankings.append(
                [
                    (at, score)
                    for at, score in zip(order.tolist(), scores[order].tolist(), strict=True)
                    if score > -np.inf
                ]
            )
        best: list[list[Match]] = [[] for _ in found]
        depths, start, stop = [0] * len(found), 0, k if most == MAX_K else most
        while short := [query for query, own in enumerate(rankings) if len(best[query]) < k and len(own) > start]:
            ids = {found[query].ids[at] for query in short for at, _ in rankings[query][start:stop]}
            rows = self.adapter.read(list(ids))
            stored = dict(zip(rows.ids, zip(rows.contents, rows.codes, strict=True), strict=True))
            for query in short:
                for depth, (at, score) in enumerate(rankings[query][start:stop], start + 1):
                    content, code = stored.get(found[query].ids[at], (None, None))
                    if code and code != found[query].codes[at]:  # it was replaced, or coded, a moment ago
                        score = self.codebook.score(queries[[query]], [code]).item()
                    if (
                        content
                        and code
                        and score > -np.inf
                        and len(best[query]) < k
                        and (where is None or matches(where, content))
                    ):
                        best[query].append(Match(content, score, code))
                        depths[query] = depth
            start, stop = stop, WIDENING * stop
        return [(sorted(own, key=lambda match: -match.score), depth) for own, depth in zip(best, depths, strict=True)]

    def _adapt(self, late: float) -> None:
        route = self.codebook.manifest.route
        self._boosts = {route: min(max(self._boosts.get(route, 1) * math.exp(late - LATE_SHARE), 1), MAX_BOOST)}


def _late_share(candidates: list[Id], best: list[Match]) -> float:
    later = set(candidates[len(candidates) // 2 :])
    return sum(match.content[0] in later for match in best) / max(len(best), TOP)


def _cost_per_query(cost: FilterCost, queries: int, share: float) -> float:
    shared = cost.per_call + share * cost.per_call_if_all_pass
    return shared / queries + cost.per_query + share * cost.per_query_if_all_pass


def _kind(where: Filter) -> Hashable:
    """The same for filters that differ only in whom they name, such as a tenant, and so tend to pass alike."""
    match where:
        case Comparison():
            named = where.operator in ("eq", "contains") and not isinstance(where.value, bool)
            return (
                where.field,
                where.operator,
                len(where.value) if where.operator == "in" else named or str(where.value),
            )
        case Not():
            return "not", _kind(where.part)
        case And() | Or():
            return type(where).__name__, *map(_kind, where.parts)
    return where
