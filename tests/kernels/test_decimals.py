import numpy as np
import orjson
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from vecpress.adapters.chroma.carrier import TINY
from vecpress.kernels.decimals import parse_floats


def parsed(text, most=10**6):
    return parse_floats(b"{" + text + b"}", 1, most)


def test_floats_come_back_bit_for_bit():
    bits = np.random.default_rng(0).integers(np.float32(TINY).view("u4"), np.float32(1e15).view("u4"), 400_000, "u4")
    bits[::2] |= 1 << 31
    bits[:2] = 0, 1 << 31
    text = orjson.dumps(bits.view("f4").reshape(4, -1, 100), option=orjson.OPT_SERIALIZE_NUMPY)
    numbers, stop = parsed(text + b',"more":[1]')
    assert np.array_equal(numbers.view("u4"), bits)
    assert stop == 1 + len(text)


def test_every_spelling_and_nesting():
    assert parsed(b"[[],[[3,-2.5e+2]],[1e-1,1e2],[]]")[0].tolist() == [3, -250, np.float32(0.1), 100]


@pytest.mark.parametrize(
    "text",
    [b"", b"null", b"1", b"]", b"[null]", b"[1, 2]", b"[1", b"[1e]", b"[1e99]", b"[-]", b"[%d]" % 10**19, b"[1,2,3]"],
)
def test_anything_else_is_left_to_a_full_parser(text):
    assert parsed(text, most=2) is None


@settings(max_examples=300, derandomize=True, deadline=None)
@given(st.text("[],-+.e019}", max_size=12), st.integers(0, 15), st.integers(0, 3))
def test_any_text_is_read_within_its_bounds(text, start, most):
    result = parse_floats(b"[" + text.encode(), start, most)
    assert result is None or (len(result[0]) <= most and start < result[1] <= len(text))
