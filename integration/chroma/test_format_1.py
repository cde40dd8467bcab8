"""Stores of format 1 must always open, give the answers that they gave then, and take writes."""

import json
import tarfile
from pathlib import Path

import chromadb
import numpy as np
import pytest

import vecpress
from vecpress.errors import FormatError
from vecpress.testing.model import canonical, embeddings

FIXTURES = Path(__file__).parent / "format_1"
EXPECTED = json.loads((FIXTURES / "answers.json").read_text(encoding="utf-8"))


@pytest.fixture
def location(tmp_path):
    with tarfile.open(FIXTURES / "chroma.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    return f"chroma:{tmp_path}#docs"


def assert_answers(store):
    records = store.get([id for id, _, _ in EXPECTED["records"]])
    assert canonical([[each.id, each.document, each.metadata] for each in records]) == canonical(EXPECTED["records"])
    for where, answers in EXPECTED["searches"]:
        hits = store.search(EXPECTED["query"], k=3, where=where)
        assert [hit.id for hit in hits] == [id for id, _ in answers]
        assert [hit.score for hit in hits] == pytest.approx([score for _, score in answers], abs=1e-5)


def test_a_committed_store_gives_its_answers_and_is_not_changed(location, tmp_path, files_of):
    before = files_of(tmp_path)
    with vecpress.open(location, read_only=True) as store:
        assert (len(store), store.codec.spec, store.model) == (100, "int8", "example")
        assert_answers(store)
    assert files_of(tmp_path) == before


def test_it_takes_other_codes_and_then_survives_new_metadata(location, tmp_path):
    with vecpress.open(location) as store:
        odd = -(np.abs(embeddings(3, store.dim)) ** 4) - 9 * np.float32(EXPECTED["query"])
        store.upsert(["x", "y", "z"], odd, metadata=[{"sizes": [1, 9]}] * 3)
        assert np.array_equal(store.get(["y"])[0].vector, np.float32(odd[1]))
    with chromadb.PersistentClient(tmp_path) as client:
        assert not [each for each in client.list_collections() if "codec" in each.name]
        client.get_collection("docs").modify(metadata={"owner": "ads"})
    with vecpress.open(location) as store:
        assert store.search(odd[1], where={"sizes": {"$gt": 5}})[0].id == "y"
        assert store.delete(["x", "y", "z"]) == 3
        assert_answers(store)


def test_new_settings_and_then_a_drop_leave_nothing(location, tmp_path):
    with vecpress.open(location) as store:
        store.set_carried("chroma", {"metadata": {"owner": "ads"}})
    with vecpress.open(location) as store:
        assert store.carried["chroma"]["metadata"] == {"owner": "ads"}
        assert_answers(store)
    vecpress.drop(location)
    with chromadb.PersistentClient(tmp_path) as client:
        assert client.list_collections() == []


def test_its_routes_are_not_taken_for_embeddings_once_its_note_is_erased(location, tmp_path):
    with chromadb.PersistentClient(tmp_path) as client:
        client.get_collection("docs").modify(metadata={"owner": "ads"})
    with pytest.raises(FormatError, match="lost its manifest"):
        vecpress.migrate(location, f"faiss:{tmp_path}/out")
