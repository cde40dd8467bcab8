"""Stored files still open, and give the answers that they gave."""

import numpy as np
import pytest

import vecpress
from tests.codecs import make_fixtures_2 as version_2
from tests.codecs.make_fixtures import CODECS, FOLDER, INDEXES
from tests.migration.samples import contents_of, read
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


@pytest.mark.parametrize(("spec", "metric"), version_2.WITH_LENGTHS)
def test_a_stored_codec_that_keeps_lengths(spec, metric):
    with np.load(version_2.FOLDER / "lengths.npz") as stored:
        codec, codes = vecpress.load_codec(stored[f"{spec} {metric} codec"].tobytes()), stored[f"{spec} {metric} codes"]
        assert codec.keeps_lengths
        np.testing.assert_array_equal(codec.encode(stored["rows"]), codes)
        np.testing.assert_allclose(codec.decode(codes), stored[f"{spec} {metric} decoded"], atol=2e-4)


def test_a_stored_index_with_its_records():
    contents, vectors = read(version_2.FOLDER / "records.vecpress")
    assert contents == contents_of(version_2.RECORDS)
    np.testing.assert_allclose(vectors, [row["embedding"] for row in version_2.RECORDS], atol=0.02)
