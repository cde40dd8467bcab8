import enum
from datetime import date

import numpy as np
import pytest

from vecpress.errors import InputError
from vecpress.records import checked_contents, checked_ids, checked_value, packed_floats
from vecpress.records.validation import MAX_ID_LENGTH, MAX_RECORD_BYTES
from vecpress.testing.model import canonical


@pytest.mark.parametrize(
    ("given", "ids"),
    [
        ("abc", ["abc"]),
        (np.int32(7), [7]),
        (np.array([2**63], np.uint64), [2**63]),
        (np.array(["é", "7"]), ["é", "7"]),
        (iter([np.str_("a"), np.int8(-1)]), ["a", -1]),
        ({"a": 0}.keys(), ["a"]),
    ],
)
def test_ids_become_plain_values(given, ids):
    assert canonical(checked_ids(given)) == canonical(ids)


@pytest.mark.parametrize(
    "ids",
    [None, b"ab", [True], [1.0], [None], [""], [[1]], [2**64], [-(2**63) - 1], ["\ud800"], ["x" * (MAX_ID_LENGTH + 1)]],
    ids=range(11),
)
def test_bad_ids_are_refused(ids):
    with pytest.raises(InputError, match="id"):
        checked_ids(ids)


def test_metadata_becomes_plain_values():
    colour = enum.Enum("colour", {"RED": "red"}, type=str)
    given = {np.str_("a"): (np.int64(1), np.float64(2), np.bool_(True)), "b": np.arange(2), "c": colour.RED}
    assert canonical(checked_value(given)) == canonical({"a": [1, 2.0, True], "b": [0, 1], "c": "red"})


def test_what_would_not_come_back_is_refused():
    endless = []
    endless.append(endless)
    for value, cause in [
        (float("inf"), "inf"),
        (np.float32("nan"), "nan"),
        (2**64, "65 bits"),
        (b"bytes", "bytes"),
        (date(2020, 1, 1), "isoformat"),
        (np.datetime64("2020-01-01", "ns"), "datetime64"),
        ({1: 2}, "keys"),
        ("\ud800", "Unicode"),
        (endless, "deep"),
    ]:
        with pytest.raises(InputError, match=f"'id'.*{cause}"):
            checked_contents(["id"], None, [{"key": value}])


def test_a_records_size_is_limited():
    assert checked_contents([0], ["x" * (MAX_RECORD_BYTES - 20)])
    with pytest.raises(InputError, match="limit"):
        checked_contents([0], ["x" * (MAX_RECORD_BYTES // 2)], [{"a": "é" * (MAX_RECORD_BYTES // 4)}])


@pytest.mark.parametrize("vectors", [[0.1, 2, True], [[0.1, 2.0], [3.0, float("inf")]], [[0.5]]])
def test_lists_of_floats_are_packed_as_numpy_would(vectors):
    assert packed_floats(vectors).dtype == np.float32
    assert np.array_equal(packed_floats(vectors), np.float32(vectors))


@pytest.mark.parametrize(
    "vectors", [[], [[]], [1.0, "2"], [[1.0], [1.0, 2.0]], [[1.0], None], [[1.0], {2.0}], [1.0, 1j]]
)
def test_other_lists_are_left_to_the_checks(vectors):
    assert packed_floats(vectors) is vectors
