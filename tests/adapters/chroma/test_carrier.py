import numpy as np
import pytest

from vecpress.adapters.chroma.carrier import FOREIGN, CodeCarrier, Format1Carrier, RouteCarrier, is_ours

SIZES = [1, 14, 15, 16, 31, 32, 33, 34, 100]


def some_codes(size):
    codes = np.random.default_rng(0).integers(0, 256, (50, size), np.uint8)
    codes[1], codes[2] = 0, 255
    return codes


@pytest.mark.parametrize("kind", [RouteCarrier, Format1Carrier])
@pytest.mark.parametrize(("bytes_per_float", "error"), [(1, 4e-5), (2, 0.008)])
@pytest.mark.parametrize("size", SIZES)
def test_codes_come_back_and_routes_hardly_change(kind, bytes_per_float, error, size):
    carrier, routes = kind(16, bytes_per_float, size), np.random.default_rng(0).standard_normal((50, 16), np.float32)
    routes[0] = 0
    embeddings = carrier.write(routes, 1, some_codes(size))
    assert np.array_equal(carrier.read(embeddings, size), some_codes(size))
    assert set(carrier.flags(embeddings)) == {1}
    assert embeddings == pytest.approx(np.pad(routes, [(0, 0), (0, carrier.width - 16)]), rel=error, abs=1e-16)
    assert np.square(embeddings).min() > np.finfo(np.float32).smallest_normal
    assert is_ours(embeddings)
    assert not is_ours(routes)
    assert not is_ours(np.float32(np.float16(routes)))


@pytest.mark.parametrize("size", SIZES)
def test_packed_codes_come_back_from_floats_whose_inner_products_are_all_equal(size):
    carrier = CodeCarrier(size)
    embeddings = carrier.write(np.empty((50, 0)), 7, some_codes(size))
    assert np.array_equal(carrier.read(embeddings, size), some_codes(size))
    assert (set(carrier.flags(embeddings)), set(carrier.flags(np.ones_like(embeddings)))) == ({7}, {FOREIGN})
    assert np.square(embeddings).min() > np.finfo(np.float32).smallest_normal
    assert np.unique(embeddings @ embeddings.T).tolist() == [2.0**120]
