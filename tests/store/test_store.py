"""What `Store` decides before any database is involved."""

import pickle
import shlex
import subprocess
import sys

import numpy as np
import pytest

import vecpress
from vecpress.errors import MismatchError, UnsupportedError
from vecpress.store import ranking
from vecpress.testing.model import CODECS, embeddings


@pytest.mark.parametrize("spec", CODECS)
def test_every_codec_works_at_odd_dimensions(spec):
    for dim in 1, 6, 7, 9, 100, 385:
        vectors = np.random.default_rng(dim).standard_normal((300, dim))
        store = vecpress.open(codec=spec, sample=vectors)
        store.upsert(["same", "opposite"], [vectors[0], -vectors[0]])
        hits = store.search(vectors[0])
        assert [hit.id for hit in hits] == ["same", "opposite"]
        rough = dim < 100 or spec == "clark"  # whose published estimate has a deviation of sqrt(2 / 96)
        assert [hit.score for hit in hits] == pytest.approx([1, -1], abs=0.5 if rough else 0.15)


def test_a_sample_too_wide_to_fit_on_leaves_the_default_unfitted():
    vectors = np.random.default_rng(0).standard_normal((20, 12_288))
    store = vecpress.open(sample=vectors)
    store.upsert(range(20), vectors)
    assert (store.codec.spec, store.search(vectors[3])[0].id, store.info()["advice"]) == ("trellis:bits=8", 3, None)


def test_a_fitted_codec_is_not_fitted_again():
    codec = vecpress.codec("int4", dim=8).fit(embeddings(300, 8))
    assert vecpress.open(codec=codec, sample=embeddings(300, 8, seed=1)).codec == codec


def test_queries_are_answered_alike_in_chunks(monkeypatch):
    store, vectors = vecpress.open(codec="clark", refine="float16"), embeddings(50, 8)
    store.upsert(range(50), vectors)
    whole = store.search(vectors)
    monkeypatch.setattr(ranking, "CHUNK_BYTES", 50_000)
    assert store.search(vectors) == whole


def test_a_store_does_not_pickle():
    with pytest.raises(UnsupportedError, match="location"):
        pickle.dumps(vecpress.open())


def test_the_printed_commands_run(tmp_path):
    location, vectors = f"faiss:{tmp_path / 'my store'}", embeddings(1200, 64)
    with vecpress.open(location, model="m") as store:
        store.upsert(range(1200), vectors)
        size, advice = store.codec.code_size, store.info()["advice"]

    def run(message):
        command = [sys.executable, "-m", *shlex.split(message[message.index("vecpress migrate") :])]
        subprocess.run(command, check=True, capture_output=True)
        return vecpress.open(f"{location}-small", create=False)

    with run(advice) as small:
        assert (len(small), small.model) == (1200, "m")
        assert small.codec.code_size < size
        location = small.location
    with pytest.raises(MismatchError) as refusal:
        vecpress.open(location, codec="int8")
    with run(str(refusal.value)) as converted:
        assert converted.codec.spec == "int8"
