"""What `Store` decides before any database is involved."""

import doctest
import importlib
import pickle
import shlex
import subprocess
import sys

import numpy as np
import pytest

import vecpress
from tests.store.dict_adapter import DictAdapter
from vecpress.errors import FormatError, InputError, MismatchError, UnsupportedError
from vecpress.store import finder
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


def test_vectors_too_wide_to_fit_on_get_an_unfitted_codec():
    vectors = np.random.default_rng(0).standard_normal((300, 12_288))
    store = vecpress.open(sample=vectors)
    store.upsert(range(300), vectors)
    info = store.info()
    assert (store.codec.name, info["fitted"], info["waiting"], store.search(vectors[3])[0].id) == (
        "trellis",
        False,
        0,
        3,
    )


def test_an_unknown_option_is_refused():
    with pytest.raises(InputError, match="codecc"):
        vecpress.Store(DictAdapter(), codecc="int4")


@pytest.mark.parametrize("index", ["memory", "database"])
@pytest.mark.parametrize("code", [b"", b"abc", b"abcd" * 9, bytes(7)], ids=repr)
def test_a_damaged_code_is_skipped_and_named(index, code, caplog):
    adapter, vectors = DictAdapter(), embeddings(20, 8)
    vecpress.Store(adapter, index=index).upsert(range(20), vectors)
    adapter.records[3] = adapter.records[3][0], code, adapter.records[3][2]
    store = vecpress.Store(adapter)
    assert sorted(hit.id for hit in store.search(vectors[3], k=20)) == [id for id in range(20) if id != 3]
    assert store.info()["damaged"] == [3]
    assert caplog.text.count("id 3") == 1
    with pytest.raises(FormatError, match="id 3"):
        store.get([3])


def test_changes_that_the_feed_misses_give_no_wrong_hit():
    adapter, vectors = DictAdapter(), embeddings(50, 8)
    store, mine = vecpress.Store(adapter), {"owner": "me"}
    store.upsert(range(50), vectors, metadata=[mine] * 50)
    best = [hit.id for hit in store.search(vectors[0], k=7, where=mine)]
    del adapter.records[best[0]]
    adapter.records[best[1]][0][2]["owner"] = "you"
    adapter.feed.sees_edits = False
    store = vecpress.Store(adapter)
    assert [hit.id for hit in store.search(vectors[0], k=5, where=mine)] == best[2:]
    del adapter.records[best[2]]
    assert [hit.id for hit in store.search(vectors[0], k=5)] == [best[1], *best[3:]]


def test_a_store_whose_writes_cannot_be_seen_is_refused_with_the_command():
    adapter = DictAdapter()
    vecpress.Store(adapter).upsert([0], [1, 2])
    adapter.feed = None
    with pytest.raises(UnsupportedError, match=r"vecpress migrate .* --index database"):
        vecpress.Store(adapter)
    assert len(vecpress.Store(adapter, read_only=True).get([0])) == 1


def test_a_read_only_store_refuses_every_write(tmp_path):
    vecpress.open(f"faiss:{tmp_path}").upsert([0], [1, 2])
    store = vecpress.open(f"faiss:{tmp_path}", read_only=True)
    for write in store.clear, store.optimize, lambda: store.upsert([1], [1, 2]), lambda: store.update([0], [{}]):
        with pytest.raises(UnsupportedError, match="read_only"):
            write()


def test_a_fitted_codec_is_not_fitted_again():
    codec = vecpress.codec("int4", dim=8).fit(embeddings(300, 8))
    assert vecpress.open(codec=codec, sample=embeddings(300, 8, seed=1)).codec == codec


def test_queries_are_answered_alike_in_chunks(monkeypatch):
    store, vectors = vecpress.open(codec="clark", refine="float16"), embeddings(50, 8)
    store.upsert(range(50), vectors)
    whole = store.search(vectors)
    monkeypatch.setattr(finder, "CHUNK_BYTES", 50_000)
    assert store.search(vectors) == whole


def test_a_store_does_not_pickle():
    with pytest.raises(UnsupportedError, match="location"):
        pickle.dumps(vecpress.open())


def test_the_printed_command_runs(tmp_path):
    location = f"faiss:{tmp_path / 'my store'}"
    with vecpress.open(location, model="m") as store:
        store.load(range(1200), embeddings(1200, 64))
    with pytest.raises(MismatchError) as refusal:
        vecpress.open(location, codec="int8")
    message = str(refusal.value)
    command = [sys.executable, "-m", *shlex.split(message[message.index("vecpress migrate") :])]
    subprocess.run(command, check=True, capture_output=True)
    with vecpress.open(f"{location}-small", create=False) as converted:
        assert (len(converted), converted.model, converted.codec.spec) == (1200, "m", "int8")


def test_the_examples_in_the_docstrings_run():
    results = [doctest.testmod(importlib.import_module(f"vecpress.store.{name}")) for name in ("opening", "store")]
    assert [(result.failed, result.attempted > 0) for result in results] == [(0, True)] * 2
