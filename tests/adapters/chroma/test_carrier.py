import numpy as np
import pytest

import vecpress
from vecpress.adapters.chroma.carrier import Carrier
from vecpress.routing.routes import Route


@pytest.mark.parametrize("metric", ["cosine", "l2"])
@pytest.mark.parametrize("code_size", [1, 15, 16, 31, 32, 33, 34, 100])
def test_codes_come_back_and_distances_hardly_change(metric, code_size):
    random, carrier = np.random.default_rng(0), Carrier(Route(vecpress.codec("float32", 16, metric)), code_size)
    routes, codes = random.standard_normal((50, 16), np.float32), random.integers(0, 256, (50, code_size), np.uint8)
    routes[0], codes[1], codes[2] = 0, 0, 255
    has_vector = random.random(50) < 0.5
    embeddings = carrier.pack(routes, codes, has_vector)
    assert all(map(np.array_equal, carrier.unpack(embeddings), (codes, has_vector)))
    assert embeddings == pytest.approx(carrier.queries(routes), rel=0.008 if metric == "cosine" else 4e-5, abs=1e-16)
    assert np.square(embeddings).min() > np.finfo(np.float32).smallest_normal
