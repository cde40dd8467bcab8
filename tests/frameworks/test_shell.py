import numpy as np
import pytest

import vecpress
from tests.vectors import wordnet
from vecpress.arrays import unit_rows
from vecpress.frameworks.shell import cosines

COARSE = ["binary", "ternary", "ternary:scale=rolling", "int4:scale=rolling", "trellis:bits=1"]


@pytest.mark.parametrize("metric", ["dot", "l2"])
@pytest.mark.parametrize("lean", [0, 1.5], ids=["centred", "with a large mean"])
@pytest.mark.parametrize("spec", COARSE)
@pytest.mark.parametrize("fitted", [True, False], ids=["coded", "waiting as floats"])
def test_coarse_codes_give_cosines_that_read_neither_low_nor_high(spec, fitted, lean, metric):
    vectors = unit_rows(wordnet()[:1000] + lean * wordnet()[-1])
    store = vecpress.open(codec=spec, metric=metric, sample=vectors if fitted else None)
    store.upsert(range(1000), vectors)
    errors = np.empty((30, 1000))
    for row, hits in enumerate(store.search(vectors[:30], k=1000)):
        ids = [hit.id for hit in hits]
        errors[row, ids] = cosines(store, vectors[row].tolist(), hits) - vectors[ids] @ vectors[row]
    assert abs(errors.diagonal().mean()) < 0.03
    assert abs(errors.mean()) < 0.03
