import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from vecpress.adapters.chroma.fields import to_content, to_fields
from vecpress.adapters.chroma.ids import Ids

KEYS = st.sampled_from(["a", "b", "a.b", "a.b.a", "", "#a", "vecpress:exact", "chroma:document"])
SCALARS = st.none() | st.booleans() | st.integers(-(2**63), 2**64 - 1) | st.floats(-1e308, 1e308) | KEYS
VALUES = st.recursive(SCALARS, lambda inner: st.lists(inner) | st.dictionaries(KEYS, inner), max_leaves=6)


@pytest.mark.parametrize("integer_marks", [0, 1])
def test_no_two_ids_share_a_text(integer_marks):
    ids, spelling = [7, "7", "#7", "##7", -7, "-7", "007", "#007", 0, "-0", "#", "a", "7\n"], Ids(integer_marks)
    texts = list(map(spelling.to_text, ids))
    assert list(map(spelling.from_text, texts)) == ids
    assert texts[integer_marks] == "7"


@settings(derandomize=True)
@given(st.dictionaries(KEYS, VALUES))
def test_metadata_are_rebuilt_from_their_fields(metadata):
    assert to_content(1, "text", to_fields(metadata, mark_lists=True, mark_dates=True)) == (1, "text", metadata)
