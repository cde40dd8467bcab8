"""Filters on the values that Chroma finds hardest, against the evaluator that defines them."""

import random
import re
from functools import partial

import numpy as np
import pytest

import vecpress
from integration import filters
from vecpress.adapters.chroma.filters import ChromaFilters
from vecpress.records import matches, parse_filter
from vecpress.records.filters import DOCUMENT, Comparison, Not, Or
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
SCALARS = [*NUMBERS, *DATES, None, True, False, "", "a", "1"]
VALUES = [*SCALARS, [], [1], [1.0], [1.2], ["a"], [["a"]], ["a", ["b"]], [None], [True], [1, "a"], ["2020-01-01T03"]]
VALUES += [[{"x": 1}], {}, {"x": 1}, {"x": None}, {"x": []}, {"x": "a"}, {"x": 0.1 + 0.2}, {"x.y": 1}, {"x": {"y": 1}}]
KEYS = ["v", "v.x", "chroma:uri", "vecpress:exact", "#v", 'q"', "é b", "v[]"]
FIELDS = [*KEYS, *["v"] * 12, "v.x", "v.x", "v.x.y"]


@pytest.fixture(params=["memory", "database"])
def store(request, tmp_path):
    with vecpress.open(f"chroma:{tmp_path}#docs", codec="float32", dim=4, index=request.param) as store:
        yield store


random_filter = partial(filters.random_filter, FIELDS, VALUES, NUMBERS + DATES)


@pytest.mark.parametrize("with_lists", [False, True])
def test_hard_values_come_back_and_filter_exactly(store, with_lists):
    draw, values = random.Random(0), [value for value in VALUES if with_lists or "[" not in str(value)]
    metadata = [{"v": value} for value in values]
    metadata += [{key: draw.choice(values) for key in draw.sample(KEYS, 3)} for _ in range(30)]
    records = [(id, draw.choice([None, "a"]), fields) for id, fields in enumerate(metadata)]
    for written in metadata[::-1], metadata:
        store.upsert(range(len(records)), model.embeddings(len(records), 4), [text for _, text, _ in records], written)
    stored = [[record.id, record.document, record.metadata] for record in store.get(range(len(records)))]
    assert model.canonical(stored) == model.canonical(list(map(list, records)))
    for _ in range(120):
        tree = parse_filter(where := random_filter(draw))
        assert sorted(store.adapter.matching(tree)) == [record[0] for record in records if matches(tree, record)], where


def test_tests_of_the_text(store):
    texts = [None, "", "100% a_b", "100 aXb", "A\\B", "é", "x\0y z"]
    store.upsert(range(7), model.embeddings(7, 4), ["removed"] * 7)
    store.upsert(range(7), model.embeddings(7, 4), texts)
    tests = [Comparison(DOCUMENT, "substring", text, text) for text in ["", "%", "a_b", "\\", "a\\b", "É", "\0", "y z"]]
    tests += [Comparison(DOCUMENT, "regex", re.compile(text), text) for text in ["^$", "a.b$"]]
    for tree in [*tests, *map(Not, tests), Or((tests[1], parse_filter({"v": None})))]:
        assert sorted(store.adapter.matching(tree)) == [id for id in range(7) if matches(tree, (id, texts[id], {}))], (
            tree
        )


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


def test_everyday_filters_are_left_wholly_to_chroma():
    filters = ChromaFilters(list_fields=[], has_instants=True)
    for test in ["a", True, {"$ne": "a"}, {"$in": [1, 2]}, {"$nin": ["a"]}, {"$gt": 1}, {"$lt": "2020-01-01"}]:
        tree = parse_filter({"a.b": test})
        assert isinstance(filters.bound(tree), dict), test
        assert filters.bound(tree) == filters.bound(tree, sure=True), test
