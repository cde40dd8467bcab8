import numpy as np
import pytest

import vecpress
from vecpress.index import VectorIndex

LIMITS = np.iinfo(np.int64)


@pytest.mark.parametrize("first", [0, 2**32 - 20, 2**40, LIMITS.max - 39])
@pytest.mark.parametrize("strangers", [[], [-5], [LIMITS.min], [LIMITS.min, LIMITS.max - 40]])
@pytest.mark.parametrize("picked", [[], [0], [39], [3, 4, 20, 38]])
def test_exactly_the_selected_rows_are_found(first, strangers, picked):
    rows, ids = np.random.default_rng(0).standard_normal((40, 8), np.float32), first + np.arange(40)
    codec = vecpress.codec("float32", dim=8)
    index = VectorIndex(codec)
    index.add(ids, codec.encode(rows))
    selection = index.select(np.array([*ids[picked].tolist(), *strangers], np.int64))
    assert set(index.search(rows[:1], 40, selection=selection)[1][0].tolist()) - {-1} == set(ids[picked].tolist())
