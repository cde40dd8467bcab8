"""A search: route the queries, take the database's candidates, rerank their codes, and fetch the winners."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from vecpress.adapters.common.adapter import DatabaseAdapter
from vecpress.adapters.description import Description
from vecpress.adapters.protocol import Adapter, Candidates
from vecpress.arrays import Floats
from vecpress.codecs.clark import ClarkHash
from vecpress.records import Filter, Hit
from vecpress.routing.routes import TOP
from vecpress.store.coding import decode

CHUNK_BYTES = 32 * 2**20  # of candidates held at once
CANDIDATE_OVERHEAD = 256  # bytes that a candidate takes beside its code


class Request(NamedTuple):
    k: int
    candidates: int
    where: Filter | None
    exact: bool
    vectors: bool
    rows: int  # about how many the store holds, if it has a route


def candidate_count(description: Description, k: int, rows: int) -> int:
    """How many candidates hold the best `k` of `rows` stored rows."""
    codec, route = description.codec, description.route
    count = route.candidates(k, rows) if route else k
    if description.refine and (route is None or route.kind == "sketch"):
        # The first codec picks the candidates. The coarser it is, the further down it puts the true neighbours.
        overfetch = min(max(16 / (8 * codec.code_size / codec.dim) ** 2, 4), 64)
        if isinstance(codec, ClarkHash):
            overfetch = max(overfetch, min(16 * codec.dim / codec.m, 128))
        count = max(count, k + math.ceil(overfetch * math.sqrt(10 * max(k, 10))), 2 * k)
    return count


def search(adapter: Adapter, description: Description, queries: Floats, request: Request) -> list[list[Hit]]:
    """The hits of each of `queries` [n, dim], best first."""
    k, where = request.k, request.where
    if where is None or request.exact or not isinstance(adapter, DatabaseAdapter):
        return _search(adapter, description, queries, request)

    def unfiltered(which: list[int], more: int) -> list[list[Hit]]:
        """The candidates grow in proportion, as a filtered search of the graph would have gone further too."""
        count = max(math.ceil(request.candidates * more / max(k, TOP)), request.candidates, more)
        wider = request._replace(k=more, candidates=count, where=None)
        return _search(adapter, description, queries[which], wider)

    answers = adapter.overfetch.answers(unfiltered, len(queries), k, where, adapter.filter_cost(where, request.rows))
    left = [query for query in range(len(queries)) if query not in answers]
    answers.update(zip(left, _search(adapter, description, queries[left], request), strict=True))
    return [answers[query] for query in range(len(queries))]


def _search(adapter: Adapter, description: Description, queries: Floats, request: Request) -> list[list[Hit]]:
    step = CHUNK_BYTES // (request.candidates * (description.code_size + CANDIDATE_OVERHEAD)) or 1
    if not 0 < len(queries) <= step:
        chunks = (queries[start : start + step] for start in range(0, len(queries), step))
        return [hits for chunk in chunks for hits in _search(adapter, description, chunk, request)]
    results, complete = _attempt(adapter, description, queries, request)
    if not complete:  # a winner was deleted or replaced meanwhile
        with adapter.paused_writes():
            results, _ = _attempt(adapter, description, queries, request)
    return results


def _attempt(
    adapter: Adapter, description: Description, queries: Floats, request: Request
) -> tuple[list[list[Hit]], bool]:
    routes = description.route.of_queries(queries) if description.route else queries[:, :0]
    reranks = description.refine is not None or adapter.uses_route
    count = request.candidates if reranks else request.k
    winners = adapter.search(
        queries, routes, count, request.where, exact=request.exact, codes=reranks or request.vectors
    )
    if reranks:
        winners = _rerank(description, queries, winners, request)
    contents = adapter.contents([key for found in winners for key in found.keys])
    results, start = [], 0
    for keys, codes, scores in winners:
        assert scores is not None
        ranked = zip(contents[start : start + len(keys)], scores, strict=True)
        if request.vectors and codes is not None:
            decoded = zip(ranked, decode(description, codes), strict=True)
            hits = [Hit(found[0], score, found[1], found[2], vector) for (found, score), vector in decoded if found]
        else:
            hits = [Hit(found[0], score, found[1], found[2]) for found, score in ranked if found]
        results.append(hits)
        start += len(keys)
    return results, all(contents)


def _rerank(
    description: Description, queries: Floats, found: Sequence[Candidates], request: Request
) -> list[Candidates]:
    """The best `k` of each query's candidates by the finest codec, best first."""
    codec = description.refine or description.codec
    most = max(len(candidates.keys) for candidates in found)
    if most == 0:
        return [Candidates([], None, [])] * len(found)
    padded = np.zeros((len(found), most, codec.code_size), np.uint8)
    for query, (keys, codes, _) in enumerate(found):
        if codes is not None:
            padded[query, : len(keys)] = codes[:, -codec.code_size :]
    winners = []
    for scores, (keys, codes, _) in zip(codec.score_candidates(queries, padded), found, strict=True):
        best = (-scores[: len(keys)]).argsort(kind="stable")[: request.k]
        chosen: list[Any] = [keys[position] for position in best.tolist()]
        kept = codes[best] if request.vectors and codes is not None else None
        winners.append(Candidates(chosen, kept, scores[best].tolist()))
    return winners
