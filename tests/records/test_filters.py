import random
from datetime import UTC, date, datetime

import numpy as np
import pytest

from vecpress.errors import InputError
from vecpress.records import matches, parse_filter
from vecpress.records.filters import MAX_FILTER_DEPTH, MAX_FILTER_TERMS, MAX_FILTER_VALUES
from vecpress.testing.model import random_filter, random_metadata


@pytest.mark.parametrize(
    ("test", "passing", "failing"),
    [
        (1, [1, 1.0, [2, 1]], [True, "1", [[1]], None]),
        (np.float32(0.5), [0.5], [0]),
        (False, [False], [0, None, ""]),
        (None, [None], [0, False, "", []]),
        ([1, "a"], [[1.0, "a"]], [["a", 1], [True, "a"], 1]),
        ({"$eq": {"a": 1, "b": 2}}, [{"b": 2, "a": 1}], [{"a": 1}, {"a": True, "b": 2}]),
        (2**53 + 1, [2**53 + 1], [2**53, float(2**53)]),
        ({"$ne": "a"}, [None, "A", ["b"], []], ["a", ["b", "a"]]),
        ({"$in": np.array([1, 2])}, [1, 2.0], [3, None, True]),
        ({"$nin": {None, 1}}, [0, True], [None, 1]),
        ({"$gt": 0, "$lte": 2}, [1, 2, 0.5, [1]], [0, 3, True, "1", None, [3]]),
        ({"$gt": None}, [], [None, 1]),
        ({"$gte": "b"}, ["b", "é"], ["a", "B", 5]),
        ({"$gte": "2020-02"}, ["2020-02-01"], ["2020-01-31"]),
        ({"$lt": "2020-01-01"}, ["2019-12-31 23:59", "2020-01-01T01:00+02:00"], ["2020-01-01T00:00Z", "1999", 0]),
        ({"$gte": date(2020, 1, 1)}, ["2020-01-01"], ["2019-12-31T23:59:59.999", "2020-02-30", "20200105"]),
        ("2020-01-01", ["2020-01-01"], ["2020-01-01T00:00:00"]),
        (datetime(2020, 1, 1, tzinfo=UTC), ["2020-01-01", "2020-01-01T02:00+02:00"], ["2020-01-01T00:00:01"]),
        ({"$contains": 1}, [[1.0, 2]], [1, [True], "1", [[1]]]),
        ({"$substring": "ab"}, ["cabd", ["ab"]], ["AB", ["a", "b"]]),
        ({"$isubstring": "STRASSE"}, ["die Straße"], ["street", None]),
    ],
)
def test_what_passes(test, passing, failing):
    tree = parse_filter({"v": test})
    assert [value for value in passing + failing if matches(tree, (0, None, {"v": value}))] == passing
    assert matches(tree, (0, None, {})) == (None in passing)


def test_fields():
    record = 7, "text", {"a": {"b": 1}, "a.b": 2, "c.d": 3, "e": [{"f": 4}], "$id": 8}
    assert matches(
        parse_filter({"a.b": 1, "c.d": 3, "e.f": None, "a.b.c": None, "$id": 7, "$document": "text"}), record
    )
    assert not matches(parse_filter({"$or": [{"a.b": 2}, {"$id": "7"}, {"$id": 8}]}), record)


def test_equal_trees_pass_the_same_records():
    """Stores key their caches on the tree, and Python holds that 1 == True."""
    assert parse_filter({"v": 1}) == parse_filter({"v": {"$eq": 1.0}})
    assert len({parse_filter({"v": value}) for value in (1, True, [1], [True], {"$in": [1]}, {"$in": [True]})}) == 6


def test_negation_is_exact():
    draw = random.Random(0)
    for _ in range(500):
        first, second, record = random_filter(draw), random_filter(draw), (1, "a", random_metadata(draw))
        neither = parse_filter({"$and": [{"$not": first}, {"$not": second}]})
        assert matches(neither, record) != matches(parse_filter({"$or": [first, second]}), record)


@pytest.mark.parametrize(
    ("where", "cause"),
    [
        ("year > 1", "must be a dict"),
        ({"$xor": []}, r"\$xor"),
        ({"v": {"$regex": "a"}}, r"\$regex"),
        ({"v": {"nested": 1}}, "dotted path"),
        ({"v": {}}, "no operator"),
        ({1: 1}, "field names"),
        ({"$and": {"v": 1}}, "list of filters"),
        ({"v": {"$in": "abc"}}, "take a list"),
        ({"v": {"$gt": [1]}}, "not list"),
        ({"v": {"$gt": True}}, "not bool"),
        ({"v": float("nan")}, "nan"),
        ({"v": {"$substring": 1}}, "takes text"),
        ({"v": {"$in": range(MAX_FILTER_VALUES + 1)}}, "at most"),
        ({"v": {"$in": range(2**70)}}, "at most"),
        ({"$or": [{"v": 1}] * (MAX_FILTER_TERMS + 1)}, "terms"),
        ({"$or": [{}] * (MAX_FILTER_TERMS + 1)}, "terms"),
        ({"must_not": [{"key": "v", "match": {"value": 1}}]}, "another database"),
        ({"$and": [{"should": []}]}, "another database"),
        ({"must": {"key": "v", "match": {"value": 1}}}, "unknown operator"),
        ({"#document": {"$contains": "a"}}, "another database"),
        ({"v": "\ud800"}, "Unicode"),
    ],
)
def test_refusals_name_their_cause(where, cause):
    with pytest.raises(InputError, match=cause):
        parse_filter(where)


def test_as_many_terms_as_the_limit_are_taken():
    assert matches(parse_filter({"$or": [{"v": n} for n in range(MAX_FILTER_TERMS)]}), (0, None, {"v": 9999}))


def test_contains_on_the_text_is_a_substring():
    lacks = parse_filter({"$not": {"$document": {"$contains": "note 1"}}})
    assert [matches(lacks, (0, text, {})) for text in ("a note 12", "note 2", None)] == [False, True, True]


def test_depth_is_limited():
    where = {"v": 1}
    for _ in range(MAX_FILTER_DEPTH - 1):
        where = {"$and": [where]}
    assert matches(parse_filter(where), (0, None, {"v": 1}))
    endless = {}
    endless["$not"] = endless
    for deep in {"$not": where}, endless, {"v": endless}:
        with pytest.raises(InputError, match="deep"):
            parse_filter(deep)
