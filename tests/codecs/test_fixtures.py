"""Files of format version 1 still open, and give the answers that they gave."""

import numpy as np
import pytest

import vecpress
from tests.codecs.make_fixtures import CODECS, FOLDER, INDEXES
from vecpress.adapters.faiss import CodecIndex

ANSWERS = dict(np.load(FOLDER / "answers.npz"))


@pytest.mark.parametrize("name", CODECS)
def test_a_stored_codec(name):
    data = (FOLDER / f"{name}.codec").read_bytes()
    codec, codes = vecpress.load_codec(data), ANSWERS[f"{name} codes"]
    assert codec.to_bytes() == data
    np.testing.assert_array_equal(codec.encode(ANSWERS["rows"]), codes)
    np.testing.assert_allclose(codec.decode(codes), ANSWERS[f"{name} decoded"], atol=2e-4)
    np.testing.assert_allclose(codec.score(ANSWERS["queries"], codes), ANSWERS[f"{name} scores"], atol=2e-4)


@pytest.mark.parametrize("name", INDEXES)
def test_a_stored_index(name):
    index = CodecIndex.load(FOLDER / f"{name}.index")
    distances, labels = index.search(ANSWERS["queries"], 5)
    assert index.ntotal == INDEXES[name] + 1
    np.testing.assert_allclose(distances, ANSWERS[f"{name} D"], atol=2e-4)
    np.testing.assert_array_equal(labels, ANSWERS[f"{name} I"])
