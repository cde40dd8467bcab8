"""`query_points`, and its forms for batches and for groups, on a compressed collection."""

from collections import defaultdict
from typing import Any, get_args

import numpy as np
from qdrant_client.http import models
from qdrant_client.local.local_collection import QueryError
from qdrant_client.local.payload_value_extractor import value_by_key

from vecpress.adapters.common.filter_translation import Clause
from vecpress.adapters.qdrant.transport import as_data, id_of
from vecpress.clients.qdrant.collection import Call, Collection, Wanted, as_model, merged
from vecpress.clients.qdrant.ranking import DEFAULT_LIMIT, Ranked, Ranking, Stage, is_plain_search, prefetches_of
from vecpress.errors import InputError, UnsupportedError

GroupId = int | str


def query_points(collection: Collection, call: Call) -> models.QueryResponse:
    ranking = Ranking(collection, call["shard_key_selector"], call["with_prefetch_scores"])
    wanted = Wanted(call["with_payload"], call["with_vectors"])
    return models.QueryResponse(points=_answer(ranking, _stage_of(call), wanted, call["offset"]))


def query_batch_points(collection: Collection, call: Call) -> list[models.QueryResponse]:
    """Searches that differ only in their vectors are one search of the store."""
    requests = [_with_queries(as_model(request, models.QueryRequest)) for request in call["requests"]]
    goes_on, alike = as_data(call["on_error"]) == models.BatchErrorMode.QUERY.value, defaultdict(list)
    for at, request in enumerate(requests):
        is_search = is_plain_search(request) and isinstance(request.query.nearest, list) and not goes_on
        is_shared = is_search and (request.using or "") in collection.compressed
        alike[request.model_dump_json(exclude={"query"}) if is_shared else at].append(at)
    answers: dict[int, models.QueryResponse] = {}
    for own in alike.values():
        first = requests[own[0]]
        ranking, wanted = (
            Ranking(collection, first.shard_key, first.with_prefetch_scores),
            Wanted(first.with_payload, first.with_vector),
        )
        try:
            if len(own) == 1:
                results = [_answer(ranking, first, wanted, first.offset)]
            else:
                vectors = [requests[at].query.nearest for at in own]
                results = ranking.nearest(vectors, first, collection.clause(first.filter), wanted, first.offset or 0)
            answers |= {at: models.QueryResponse(points=points) for at, points in zip(own, results, strict=True)}
        except QueryError as error:
            if not goes_on:
                raise
            answers[own[0]] = models.QueryResponse(points=[], error=error.as_batch_error())
    return [answers[at] for at in range(len(requests))]


def query_points_groups(collection: Collection, call: Call) -> models.GroupsResult:
    ranking, stage = Ranking(collection, call["shard_key_selector"]), _stage_of(call)
    wanted, shape = (
        Wanted(call["with_payload"], call["with_vectors"]),
        {key: call[key] for key in ("group_by", "limit", "group_size")},
    )
    if ranking.needs_codes(stage):
        if call["group_size"] < 1:
            raise InputError(f"group_size value {call['group_size']} is invalid. Must be 1 or larger.")
        found = _grouped(collection, ranking, stage, **shape)
        groups = [models.PointGroup(id=id, hits=ranking.filled(hits, wanted)) for id, hits in found.items()]
    else:
        payload, vectors = collection.selectors(wanted)
        arguments = ranking.arguments(stage) | shape | {"with_payload": payload, "with_vectors": vectors}
        groups = collection.router.client.query_points_groups(collection.name, **arguments).groups
        for group in groups:  # which may share a point
            group.hits = collection.shown([hit.model_copy() for hit in group.hits], wanted)
    if groups and (lookup := call["with_lookup"]):
        lookup = models.WithLookup(collection=lookup) if isinstance(lookup, str) else lookup
        reading = {"collection_name": lookup.collection, "ids": [group.id for group in groups]}
        reading |= {
            "with_payload": lookup.with_payload is None or lookup.with_payload,
            "with_vectors": lookup.with_vectors or False,
        }
        records = {record.id: record for record in collection.router.call("retrieve", reading)}
        for group in groups:
            group.lookup = records.get(group.id)
    return models.GroupsResult(groups=groups)


def search_matrix_pairs(collection: Collection, call: Call) -> Any:
    return _matrix(collection, "search_matrix_pairs", call)


def search_matrix_offsets(collection: Collection, call: Call) -> Any:
    return _matrix(collection, "search_matrix_offsets", call)


def _matrix(collection: Collection, method: str, call: Call) -> Any:
    if (name := call["using"] or "") in collection.compressed:
        raise UnsupportedError(f"{method} is not available for the compressed vector {name!r}")
    return collection.router.forward(method, call | {"query_filter": collection.filter(call["query_filter"])})


def _answer(ranking: Ranking, stage: Stage, wanted: Wanted, offset: int | None) -> Ranked:
    if (offset or 0) < 0 or (stage.limit is not None and stage.limit < 1):
        raise InputError(f"limit must be 1 or larger, and offset 0 or larger; got {stage.limit} and {offset}")
    if not ranking.needs_codes(stage):
        return ranking.from_qdrant(stage, None, wanted, offset or 0)
    return ranking.ranked(*ranking.resolved(stage), wanted, offset or 0)


def _grouped(
    collection: Collection, ranking: Ranking, stage: Stage, group_by: str, limit: int, group_size: int
) -> dict[GroupId, Ranked]:
    """As Qdrant does it: search until enough groups have shown, and then within each that is not yet full."""
    (stage, outer), groups = ranking.resolved(stage), dict[GroupId, Ranked]()
    wanted, count = Wanted([group_by.partition("[")[0]]), limit * group_size
    if is_one_pass := bool(stage.prefetch or getattr(stage.query, "mmr", None)):  # a filter would change the scores
        everything = max(collection.transport.rough_count(), 1) if collection.transport.embedded else None
        stage = _widened(stage, group_size, everything)
        count = max(count, sum(prefetch.limit or 0 for prefetch in prefetches_of(stage)))

    def search(tests: list[Clause], most: int) -> Ranked:
        return ranking.ranked(
            stage.model_copy(update={"limit": most}), merged(outer, {"must": tests} if tests else None), wanted
        )

    points, seen = search([], count), list[Any]()
    is_complete = is_one_pass or len(points) < count
    for point in points:
        for id in dict.fromkeys(_group_ids(point, group_by)):
            groups.setdefault(id, []).append(point)
    while not is_complete and len(groups) < limit and len(points) == count:
        seen += (id_of(point) for point in points if len(_group_ids(point, group_by)) != 1)
        known = [
            {"key": group_by, "match": {"any": ids}}
            for kind in (int, str)
            if (ids := [it for it in groups if type(it) is kind])
        ]
        in_others = {"should": [{"must_not": known}, {"key": group_by, "values_count": {"gt": 1}}]}
        unseen = {"must_not": [{"is_empty": {"key": group_by}}, {"has_id": seen}]}
        points = search([in_others, unseen] if known else [unseen], count)
        groups |= {id: [] for point in points for id in _group_ids(point, group_by) if id not in groups}
    groups = dict(list(groups.items())[:limit])
    for id, hits in groups.items():
        if len(hits) < group_size and not is_complete:
            hits = [
                it for it in search([{"key": group_by, "match": {"value": id}}], group_size) if _group_ids(it, group_by)
            ]
        groups[id] = [hit.model_copy(update={"payload": None}) for hit in hits[:group_size]]
    return groups


def _widened(stage: Any, factor: int, limit: int | None) -> Any:
    """A server multiplies each prefetch's limit by the size of a group, and the local mode lifts it."""
    inner = (_widened(prefetch, factor, limit) for prefetch in prefetches_of(stage))
    widened = [each.model_copy(update={"limit": limit or factor * (each.limit or DEFAULT_LIMIT)}) for each in inner]
    return stage.model_copy(update={"prefetch": widened})


def _group_ids(point: models.ScoredPoint, group_by: str) -> list[GroupId]:
    values = value_by_key(point.payload or {}, group_by) or []
    return values if all(type(value) in (int, str) for value in values) else []


def _stage_of(call: Call) -> Stage:
    fields = {key: call[key] for key in ("query", "using", "prefetch", "score_threshold", "limit", "lookup_from")}
    fields |= {"filter": call["query_filter"], "params": call["search_params"]}
    return _with_queries(models.Prefetch.model_construct(**fields))  # type: ignore[no-any-return]


def _with_queries(stage: Any) -> Any:
    """A bare vector or id stands for a search of its nearest points."""
    query = as_model(stage.query.tolist() if isinstance(stage.query, np.ndarray) else stage.query)
    if query is not None and not isinstance(query, get_args(models.Query)):
        if not isinstance(query, list):
            query = models.NearestQuery(nearest=query).nearest
        query = models.NearestQuery.model_construct(nearest=query)
    return stage.model_copy(update={"query": query, "prefetch": list(map(_with_queries, prefetches_of(stage))) or None})


HANDLERS = {
    handler.__name__: handler
    for handler in (query_points, query_batch_points, query_points_groups, search_matrix_pairs, search_matrix_offsets)
}
