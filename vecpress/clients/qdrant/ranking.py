"""One query, with its prefetches, on a compressed collection.

A store finds the nearest points of a compressed vector. Qdrant answers each part that needs no such vector. Whatever
rescores some candidates is left to qdrant-client's local mode, on a scratch collection of their decoded vectors.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import orjson
from qdrant_client.http import models
from qdrant_client.hybrid.fusion import distribution_based_score_fusion, reciprocal_rank_fusion
from qdrant_client.local.local_collection import QueryError
from qdrant_client.local.qdrant_local import QdrantLocal

from vecpress.adapters.common.filter_translation import Clause
from vecpress.adapters.qdrant.client import CALL_OPTIONS, call_options
from vecpress.adapters.qdrant.transport import PointId, id_of
from vecpress.arrays import MAX_K, Floats, unit_rows
from vecpress.clients.qdrant.collection import WINNERS, Collection, Wanted, Winners, merged
from vecpress.errors import InputError, UnsupportedError
from vecpress.records.filters import Native

DEFAULT_LIMIT = 10
WIDENING = 4
Stage = models.QueryRequest | models.Prefetch
Ranked = list[models.ScoredPoint]
_FUSIONS = (models.FusionQuery, models.RrfQuery, models.DbsfQuery)
_OF_VECTORS = (
    models.NearestQuery,
    models.RecommendQuery,
    models.DiscoverQuery,
    models.ContextQuery,
    models.RelevanceFeedbackQuery,
)
_BARE = Wanted()


def prefetches_of(stage: Stage) -> list[models.Prefetch]:
    return stage.prefetch if isinstance(stage.prefetch, list) else [stage.prefetch] if stage.prefetch else []


class Ranking:
    """Serves the stages of one request. `shard_key` and the call's other options go to each request that it makes."""

    def __init__(self, collection: Collection, shard_key: Any = None, with_prefetch_scores: bool | None = None) -> None:
        self._collection, self._with_prefetch_scores = collection, with_prefetch_scores
        self._options = {key: CALL_OPTIONS.get().get(key) for key in ("consistency", "timeout")}
        self._options["shard_key_selector"] = shard_key

    def needs_codes(self, stage: Stage) -> bool:
        """Whether Qdrant cannot answer it alone."""
        if isinstance(stage.query, _OF_VECTORS):
            lookup = stage.lookup_from and self._collection.router.collection(stage.lookup_from.collection)
            if lookup or (stage.using or "") in self._collection.compressed:
                return True
        return any(map(self.needs_codes, prefetches_of(stage)))

    def resolved(self, stage: Stage) -> tuple[Any, Clause | None]:
        """The stage with vectors in place of ids, and the filter that leaves those points out."""
        mentioned: list[Any] = []
        resolved = self._resolved(stage, mentioned)
        return resolved, {"must_not": [{"has_id": mentioned}]} if mentioned else None

    def ranked(self, stage: Stage, outer: Clause | None, wanted: Wanted = _BARE, offset: int = 0) -> Ranked:
        """The stage's points among those that pass `outer`. Its inputs have been `resolved`."""
        where, count = merged(outer, self._collection.clause(stage.filter)), (stage.limit or DEFAULT_LIMIT) + offset
        if not self.needs_codes(stage):
            return self.from_qdrant(stage, outer, wanted, offset)
        if is_plain_search(stage):
            return self.nearest([stage.query.nearest], stage, where, wanted, offset)[0]  # type: ignore[union-attr]
        sources = [self.ranked(prefetch, where) for prefetch in prefetches_of(stage)]
        ids = list(dict.fromkeys(id_of(point) for points in sources for point in points))
        alone = stage.model_copy(update={"prefetch": None, "limit": count})
        if not sources:
            points = self._searched(alone, where)
        elif not ids:
            points = []
        elif isinstance(stage.query, _FUSIONS):
            points = _fused(stage.query, sources, count)
            points = [it for it in points if stage.score_threshold is None or it.score >= stage.score_threshold]
        elif isinstance(stage.query, models.FormulaQuery):
            points = self._by_formula(alone, sources, ids)
        elif self.needs_codes(alone):
            if where:  # which a prefetch's own filter may have widened
                passing = self._collection.transport.pages(merged(where, {"must": [{"has_id": ids}]}), len(ids), False)
                ids = [id_of(point) for page in passing for point in page]
            points = self._rescored(alone, ids)
        else:
            points = self.from_qdrant(alone, merged(outer, {"must": [{"has_id": ids}]}), _BARE, 0)
        if self._with_prefetch_scores and sources:
            found = [
                {it.id: models.PrefetchResult(score=it.score, prefetch=it.prefetch) for it in own} for own in sources
            ]
            for point in points:
                point.prefetch = [own.get(point.id) for own in found]
        return self.filled(points[offset:], wanted)

    def nearest(
        self, queries: Sequence[Any], stage: Stage, where: Clause | None, wanted: Wanted, offset: int
    ) -> list[Ranked]:
        """The store's own search, for several `queries` that share all else."""
        collection, name, count = self._collection, stage.using or "", (stage.limit or DEFAULT_LIMIT) + offset
        store, vectors = collection.store(name), collection.dense(name, queries, is_query=True)
        if store.metric == "cosine" and not vectors.any(axis=1).all():  # every point scores 0
            if len(vectors) > 1:
                return [self.nearest([query], stage, where, wanted, offset)[0] for query in queries]
            having = merged(where, collection.clause(models.Filter(must=models.HasVectorCondition(has_vector=name))))
            points = self.from_qdrant(models.Prefetch(limit=stage.limit), having, wanted, offset)
            return [_above([point.model_copy(update={"score": 0.0}) for point in points], stage.score_threshold, False)]
        if count > MAX_K and (count := max(collection.transport.rough_count(), 1)) > MAX_K:
            raise InputError(f"limit and offset may come to {MAX_K:,} in a compressed collection")
        params = models.SearchParams.model_validate(stage.params or {})
        winners = Winners(*collection.selectors(wanted, name), where)
        native, token = Native(where, orjson.dumps(where)) if where else None, WINNERS.set(winners)
        try:
            with call_options(self._options | {"search_params": params}):
                results = store.search(vectors, count, native, exact=bool(params.exact))
        finally:
            WINNERS.reset(token)
        is_distance = store.metric == "l2"
        ranked = [
            _above(
                [_scored(hit.id, math.sqrt(max(-hit.score, 0)) if is_distance else hit.score) for hit in hits],
                stage.score_threshold,
                is_distance,
            )[offset:]
            for hits in results
        ]
        return [self.filled(points, wanted, winners.points) for points in ranked]

    def from_qdrant(self, stage: Stage, outer: Clause | None, wanted: Wanted, offset: int) -> Ranked:
        collection = self._collection
        payload, vectors = collection.selectors(wanted)
        response = collection.router.client.query_points(
            collection.name,
            **self.arguments(stage, outer),
            limit=stage.limit or DEFAULT_LIMIT,
            offset=offset,
            with_payload=payload,
            with_vectors=vectors,
            with_prefetch_scores=self._with_prefetch_scores,
        )
        return collection.shown(response.points, wanted)

    def arguments(self, stage: Stage, outer: Clause | None = None) -> dict[str, Any]:
        """Those that `query_points` and its form for groups share, for a stage that needs no codes."""
        where = merged(outer, self._collection.clause(stage.filter))
        return self._options | {
            "query": stage.query,
            "using": stage.using,
            "prefetch": list(map(self._translated, prefetches_of(stage))) or None,
            "query_filter": where and models.Filter.model_validate(where),
            "search_params": stage.params,
            "score_threshold": stage.score_threshold,
            "lookup_from": stage.lookup_from,
        }

    def filled(self, points: Ranked, wanted: Wanted, read: dict[PointId, models.Record] | None = None) -> Ranked:
        """With what is `wanted` of them, and without any that is gone. Some may have been `read` already."""
        if not wanted.payload and not wanted.vectors and wanted.payload != []:
            return points
        collection, records = self._collection, read or {}
        if missing := list({id_of(point) for point in points} - records.keys()):
            records |= {id_of(record): record for record in self._read(missing, wanted)}
        points = [point for point in points if point.id in records]
        for point in points:
            record = records[id_of(point)]
            point.payload, point.vector, point.shard_key = record.payload, record.vector, record.shard_key
        return collection.shown(points, wanted)

    def _read(self, ids: list[PointId], wanted: Wanted) -> list[Any]:
        with call_options(self._options):
            return self._collection.transport.read(ids, *self._collection.selectors(wanted))

    def _translated(self, prefetch: models.Prefetch) -> models.Prefetch:
        inner = list(map(self._translated, prefetches_of(prefetch))) or None
        return prefetch.model_copy(update={"filter": self._collection.filter(prefetch.filter), "prefetch": inner})

    def _resolved(self, stage: Stage, mentioned: list[Any]) -> Stage:
        collection, lookup = self._collection, stage.lookup_from
        source = lookup.collection if lookup else collection.name
        name = (stage.using or "") if lookup is None or lookup.vector is None else lookup.vector

        def vector_of(given: Any) -> Any:
            if isinstance(given, list | models.SparseVector | models.Document | models.Image | models.InferenceObject):
                return given
            call = {"collection_name": source, "ids": [given], "with_payload": False, "with_vectors": [name]}
            shard_key = lookup.shard_key if lookup else self._options["shard_key_selector"]
            if not (
                found := collection.router.call("retrieve", call | self._options | {"shard_key_selector": shard_key})
            ):
                raise QueryError(f"Point {given} is not found in the collection", point_id=given)
            if not (vector := found[0].vector.get(name) if isinstance(found[0].vector, dict) else found[0].vector):
                raise QueryError(
                    f"Vector with name {name} for point {given} not found", code=models.QueryBatchErrorCode.NOT_FOUND
                )
            if source == collection.name:
                mentioned.append(id_of(found[0]))
            return vector

        _check(stage)
        inner = [self._resolved(prefetch, mentioned) for prefetch in prefetches_of(stage)]
        return stage.model_copy(
            update={"query": _mapped(stage.query, vector_of), "prefetch": inner, "lookup_from": None}
        )

    def _searched(self, stage: Stage, where: Clause | None) -> Ranked:
        """A query that is more than a search, among the candidates of searches."""
        query, name, count = stage.query, stage.using or "", stage.limit or DEFAULT_LIMIT

        def search(vectors: Any, limit: int, threshold: float | None = None) -> list[Ranked]:
            plain = stage.model_copy(update={"limit": limit, "score_threshold": threshold})
            return self.nearest(vectors, plain, where, _BARE, 0)

        if isinstance(query, models.NearestQuery) and query.mmr:
            limit = count if query.mmr.candidates_limit is None else query.mmr.candidates_limit
            return self._rescored(stage, list(map(id_of, search([query.nearest], limit)[0]))) if limit else []
        if not isinstance(query, models.RecommendQuery):
            raise UnsupportedError(f"{type(query).__name__} needs a prefetch on the compressed vector {name!r}")
        positive, negative = (
            self._collection.dense(name, each or (), True)
            for each in (query.recommend.positive, query.recommend.negative)
        )
        strategy, metric = query.recommend.strategy, self._collection.store(name).metric
        if strategy in (None, models.RecommendStrategy.AVERAGE_VECTOR) or not (len(positive) or len(negative)):
            if not len(positive):
                raise InputError("Positive list is empty")
            mean = positive.mean(axis=0)
            return search([2 * mean - negative.mean(axis=0) if len(negative) else mean], count, stage.score_threshold)[
                0
            ]
        if strategy == models.RecommendStrategy.SUM_SCORES and (metric != "l2" or len(positive) > len(negative)):
            return self._rescored(stage, list(map(id_of, search([_summed(positive, negative, metric)], count)[0])))
        if strategy == models.RecommendStrategy.SUM_SCORES or not len(positive):
            raise UnsupportedError(
                f"recommend with {strategy.value} and these negative examples looks for the farthest points, "
                f"and needs a prefetch on the compressed vector {name!r}"
            )
        # A point that scores above 0 is ranked by its best positive example alone, so the nearest to any come first.
        asked = count
        while True:
            found = search(positive, asked)
            nearest = sorted((it for own in found for it in own), key=lambda it: it.score, reverse=metric != "l2")
            ids = list(dict.fromkeys(map(id_of, nearest)))[:asked]
            points = self._rescored(stage.model_copy(update={"score_threshold": None}), ids)
            if len(found[0]) < asked or (len(points) == count and points[-1].score > 0):
                return _above(points, stage.score_threshold, False)
            asked *= WIDENING

    def _rescored(self, stage: Stage, ids: list[PointId]) -> Ranked:
        collection, name = self._collection, stage.using or ""
        records = self._read(ids, Wanted(False, [name]))
        points = [
            models.PointStruct.model_construct(id=record.id, vector=vectors, payload=None)
            for record, vectors in zip(records, collection.decoded(records, [name]), strict=True)
        ]
        query = _mapped(stage.query, lambda given: collection.dense(name, [given], True)[0].tolist())
        params = {key: collection.compressed[name][key] for key in ("size", "distance")}
        return _on_scratch({name: models.VectorParams(**params)}, points, stage.model_copy(update={"query": query}))

    def _by_formula(self, stage: Stage, sources: list[Ranked], ids: list[PointId]) -> Ranked:
        """Each prefetch's scores become vectors of one number, which a query of 1 gives back."""
        scores: dict[PointId, dict[str, Any]] = {id: {} for id in ids}
        for number, source in enumerate(sources):
            for point in source:
                scores[id_of(point)][str(number)] = [point.score]
        records = self._collection.shown(self._read(ids, Wanted(True)), Wanted(True))
        points = [
            models.PointStruct(id=record.id, vector=scores[id_of(record)], payload=record.payload) for record in records
        ]
        config = {
            str(number): models.VectorParams(size=1, distance=models.Distance.DOT) for number in range(len(sources))
        }
        prefetch = [
            models.Prefetch(query=models.NearestQuery(nearest=[1.0]), using=name, limit=len(ids)) for name in config
        ]
        return _on_scratch(config, points, stage.model_copy(update={"prefetch": prefetch, "using": None}))


def is_plain_search(stage: Stage) -> bool:
    return isinstance(stage.query, models.NearestQuery) and not stage.query.mmr and not stage.prefetch


def _check(stage: Stage) -> None:
    """What Qdrant would refuse, if it saw the whole request."""
    if stage.limit is not None and stage.limit < 1:
        raise InputError(f"limit value {stage.limit} is invalid. Must be 1 or larger.")
    if stage.prefetch and stage.query is None:
        raise QueryError("A query is needed to merge the prefetches.")
    if stage.using and isinstance(stage.query, _FUSIONS):
        raise QueryError("Fusion queries cannot be combined with the 'using' field.")


def _mapped(query: Any, change: Callable[[Any], Any]) -> Any:
    """A copy of a query in which each vector, or id in its place, has been changed."""
    if isinstance(query, list):
        return [_mapped(part, change) for part in query]
    if not isinstance(
        query,
        (
            *_OF_VECTORS,
            models.RecommendInput,
            models.DiscoverInput,
            models.ContextPair,
            models.RelevanceFeedbackInput,
            models.FeedbackItem,
        ),
    ):
        return query
    fields = {}
    for key, value in query:
        if isinstance(query, models.RecommendInput) and key in ("positive", "negative"):
            fields[key] = value and list(map(change, value))
        elif key in ("nearest", "target", "positive", "negative", "example"):
            fields[key] = change(value)
        else:
            fields[key] = _mapped(value, change)
    return query.model_copy(update=fields)


def _summed(positive: Floats, negative: Floats, metric: str) -> Floats:
    """The query [dim] whose nearest points have the highest sum of scores."""
    if metric == "cosine":
        positive, negative = unit_rows(positive), unit_rows(negative)
    total: Floats = positive.sum(axis=0) - negative.sum(axis=0)
    return total / np.float32(len(positive) - len(negative)) if metric == "l2" else total


def _fused(query: Any, sources: list[Ranked], count: int) -> Ranked:
    if isinstance(query, models.RrfQuery):
        return reciprocal_rank_fusion(sources, count, query.rrf.k, query.rrf.weights)
    if isinstance(query, models.DbsfQuery):
        return distribution_based_score_fusion(sources, count, query.dbsf.weights)
    return (reciprocal_rank_fusion if query.fusion == models.Fusion.RRF else distribution_based_score_fusion)(
        sources, count
    )


def _on_scratch(config: dict[str, models.VectorParams], points: list[models.PointStruct], stage: Stage) -> Ranked:
    if not points:
        return []
    scratch = QdrantLocal(":memory:")
    scratch.create_collection("candidates", config)
    scratch.upsert("candidates", points)
    options = {key: getattr(stage, key) for key in ("query", "using", "prefetch", "score_threshold")}
    return scratch.query_points("candidates", limit=stage.limit or DEFAULT_LIMIT, with_payload=False, **options).points


def _scored(id: PointId, score: float) -> models.ScoredPoint:
    return models.ScoredPoint(id=id, version=0, score=score)


def _above(points: Ranked, threshold: float | None, is_distance: bool) -> Ranked:
    if threshold is None:
        return points
    return [point for point in points if (point.score < threshold if is_distance else point.score > threshold)]
