"""Filters on the values that Qdrant finds hardest, against the evaluator that defines them."""

import itertools
import os
import random
from functools import partial

import numpy as np
import pytest
from qdrant_client import QdrantClient

import vecpress
from integration import filters
from vecpress.adapters.protocol import FilterCost
from vecpress.adapters.qdrant.filters import QdrantTranslator
from vecpress.adapters.qdrant.payloads import PayloadLayout
from vecpress.adapters.qdrant.transport import Schema
from vecpress.errors import InputError
from vecpress.records import matches, parse_filter
from vecpress.testing import model

NUMBERS = [0, -0.0, 1, 1.0, 1.2, -1, -1.2, 2, 0.1 + 0.2, 0.3, 1 - 2**-53, 1 + 2**-52, 5e-324, -1.7976931348623157e308]
NUMBERS += [2**40, 2**53 + 1, 2.0**53, 2**63 - 1, 2**63, 2**64 - 1, 1704245879.1234567, 1704245879123, 1e-30]
DATES = [
    *model.DATES,
    "2020-01-01T03",
    "2020-01-01T0300",
    "2020-01-01T00:00:00.0000009",
    "2020-01-01 00:00+01",
    "2020-1-2",
]
UUID = "550e8400-e29b-41d4-a716-446655440000"
SCALARS = [*NUMBERS, *DATES, None, True, False, "", "a", "1"]
VALUES = [*SCALARS, [], [1], [1.0], [1.2], ["a"], [["a"]], ["a", ["b"]], [None], [True], [1, "a"], ["2020-01-01T03"]]
VALUES += [["2020-01-01T03", "2019-05-05"], [None, 1], [2, 1.0], UUID, UUID.upper(), 2.0, [[]], [[1]]]
VALUES += [[{"x": 1}], {}, {"x": 1}, {"x": None}, {"x": []}, {"x": "a"}, {"x": 0.1 + 0.2}, {"x.y": 1}, {"x": {"y": 1}}]
KEYS = ["v", "v.x", "document", "vecpress_id", "vecpress:exact", "#v", 'q"', "é b", "v[]"]
FIELDS = [*KEYS, *["v"] * 12, "v.x", "v.x", "v.x.y", "document.x"]


@pytest.fixture(params=[None, "keyword", "integer", "float", "datetime", "uuid", "bool", "local mode", "langchain"])
def store(request, tmp_path):
    """With index="database" Qdrant evaluates the filters, under each kind of payload index."""
    options = {"codec": "float32", "dim": 4, "index": "database"}
    if request.param == "local mode":
        opened = vecpress.QdrantStore(QdrantClient(":memory:"), "docs", **options)
    elif request.param == "langchain":
        opened = vecpress.open(f"qdrant:{tmp_path}#docs", layout="langchain", **options)
    else:
        indexes = request.param and dict.fromkeys(["v", "v.x"], request.param)
        opened = vecpress.open(f"qdrant:{tmp_path}#docs", payload_indexes=indexes, **options)
    with opened:
        yield opened


random_filter = partial(filters.random_filter, FIELDS, VALUES, NUMBERS + DATES)


def test_hard_values_come_back_and_filter_exactly(store):
    draw = random.Random(0)
    metadata = [{"v": value} for value in VALUES]
    metadata += [{key: draw.choice(VALUES) for key in draw.sample(KEYS, 3)} for _ in range(30)]
    records = [(id, draw.choice([None, "a"]), fields) for id, fields in enumerate(metadata)]
    store.upsert(range(len(records)), model.embeddings(len(records), 4), [text for _, text, _ in records], metadata)
    stored = [[record.id, record.document, record.metadata] for record in store.get(range(len(records)))]
    assert model.canonical(stored) == model.canonical(list(map(list, records)))
    for _ in range(int(os.environ.get("VECPRESS_TEST_FILTERS", 150))):
        where = random_filter(draw)
        expected = {record[0] for record in records if matches(parse_filter(where), record)}
        assert {record.id for record in store.iterate(where, vectors=False)} == expected, where
        assert store.count(where) == len(expected), where


@pytest.mark.parametrize("store", [None, "integer"], indirect=True)
def test_very_large_filters(store):
    store.upsert(range(4), model.embeddings(4, 4), metadata=[{"v": value} for value in (5, 7.0, "text 9", 10**6)])
    deep = {"v": 5}
    for level in range(30):
        deep = {"$or": [deep, {"w": 1}]} if level % 2 else {"$and": [deep, {"w": {"$ne": 1}}]}
    for where, expected in [
        ({"v": {"$in": list(range(40_000))}}, [0, 1]),
        ({"v": {"$nin": list(range(9_000))}}, [2, 3]),
        ({"v": {"$in": [f"text {n}" for n in range(40_000)]}}, [2]),
        ({"$or": [{"v": n} for n in range(2000)]}, [0, 1]),
        ({"$or": [{"v": n} for n in range(100)]}, [0, 1]),
        ({"$id": {"$in": list(range(3, 6000))}}, [3]),
        (deep, [0]),
    ]:
        assert sorted(hit.id for hit in store.search(np.ones(4), where=where)) == expected


def test_filters_that_the_database_cannot_evaluate_still_find_the_best(tmp_path):
    vectors = model.embeddings(2500, 8)
    scores = model.exact_scores(vectors[:2], vectors)
    with vecpress.open(f"qdrant:{tmp_path}#docs", codec="float32", index="database") as store:
        store.upsert(range(2500), vectors, [f"row {row}." for row in range(2500)])
        for text in "row", "1.", "11.":  # enough pass at once; after asking for more; only in a scan
            passing = np.array([text in f"row {row}." for row in range(2500)])
            results = store.search(vectors[:2], where={"$document": {"$substring": text}})
            assert model.recall(results, np.where(passing, scores, -np.inf)) == 1
        assert model.recall(store.search(vectors[:2], exact=True), scores) == 1


@pytest.mark.parametrize("kind", ["integer", "float"])
def test_ranges_over_a_payload_index(kind, tmp_path):
    values = [n / 2 if n % 4 else n // 2 for n in range(-6, 7)]
    with vecpress.open(f"qdrant:{tmp_path}#docs", index="database", payload_indexes={"v": kind}) as store:
        store.upsert(range(13), model.embeddings(13, 4), metadata=[{"v": value} for value in values])
        for operator, bound in itertools.product(["$eq", "$gt", "$gte", "$lt", "$lte"], [-1.5, -1, -0.2, 0, 1.2, 2]):
            for where in {"v": {operator: bound}}, {"v": {"$not": {operator: bound}}}:
                expected = sum(matches(parse_filter(where), (0, None, {"v": value})) for value in values)
                assert store.count(where) == len(list(store.iterate(where))) == expected, where


def test_everyday_filters_are_left_to_the_database():
    translator = QdrantTranslator(PayloadLayout(), Schema())
    tests = ["a", True, 1.5, {"$ne": "a"}, {"$in": [1, 2]}, {"$nin": ["a"]}, {"$gt": 1}, {"$lt": "2020-01-01"}]
    for test in [*tests, {"$contains": "a"}]:
        assert isinstance(translator.bound(parse_filter({"a.b": test})), dict), test


def test_a_list_that_an_integer_index_would_half_hide_is_refused(tmp_path):
    with vecpress.open(f"qdrant:{tmp_path}#docs", payload_indexes={"v": "integer"}) as store:
        with pytest.raises(InputError, match="'b' lists both.*float index"):  # noqa: RUF043
            store.upsert(["a", "b"], np.eye(2), metadata=[{"v": [1, 2]}, {"v": [1, 1.5]}])
        assert len(store) == 0


def test_an_indexed_filter_is_left_to_qdrant(tmp_path):
    vecpress.open(f"qdrant:{tmp_path}#docs", dim=4, index="database", payload_indexes={"a": "keyword"}).close()
    with vecpress.open(f"qdrant:{tmp_path}#docs", payload_indexes={"b.c": "integer"}) as store:
        for where, indexed in ({"a": "x", "b.c": {"$gt": 1}}, True), ({"a": "x", "d": None}, False):
            assert (store.adapter.routes.filter_cost(parse_filter(where), 10**6) == FilterCost()) == indexed
