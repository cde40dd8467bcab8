"""What is particular to Chroma: its layouts, the companion collections and the user's own client."""

import chromadb
import numpy as np
import pytest
from chromadb.config import Settings

import vecpress
from tests.store import suite
from tests.store.model import embeddings, exact_scores, recall
from vecpress.errors import FormatError, InputError


@pytest.fixture
def client(tmp_path):
    with chromadb.PersistentClient(tmp_path, Settings(allow_reset=True)) as client:
        yield client


def test_chromas_own_tools_see_ids_text_and_metadata(client):
    with vecpress.ChromaStore(client, "docs") as store:
        store.upsert(["a", "7"], embeddings(2, 8), ["one", "two"], [{"year": 1}, {"year": 2, "by": {"team": "x"}}])
    collection = client.get_collection("docs")
    assert collection.get(["a"])["metadatas"] == [{"year": 1}]
    assert collection.get(where={"by.team": "x"}, where_document={"$contains": "two"})["ids"] == ["7"]
    assert [each.name for each in client.list_collections()] == ["docs"]


def test_a_location_joins_the_users_client_on_that_folder(client, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    vectors = embeddings(2, 8)
    with vecpress.ChromaStore(client, "docs") as mine, vecpress.open("chroma:.#docs") as other:
        mine.upsert([0], vectors[0])
        assert other.search(vectors[1])[0].id == 0
        mine.upsert([1], vectors[1])
        assert other.search(vectors[1])[0].id == 1
    assert client.get_collection("docs").count() == 2


def test_codes_go_into_metadata_where_embeddings_change(client, monkeypatch):
    create = client.create_collection
    cosine = {"hnsw": {"space": "cosine"}}  # under which Chroma really does change them
    monkeypatch.setattr(
        client, "create_collection", lambda name, **_: create(name, configuration=cosine, embedding_function=None)
    )

    def open_store(**options):
        return vecpress.ChromaStore(client, "docs", **options)

    scenarios = suite.StoreSuite()
    for scenario in [
        scenarios.test_text_and_metadata_come_back_as_given,
        scenarios.test_records_without_a_vector_are_never_hits,
        scenarios.test_the_location_is_enough_to_reopen,
    ]:
        scenario(open_store)
        assert open_store().info()["codes"] == "metadata"
        client.delete_collection("docs")


def test_a_fitted_state_lies_in_companions_that_survive_a_rename(client, monkeypatch):
    monkeypatch.setattr("vecpress.adapters.chroma.state.STATE_PART_LENGTH", 10_000)
    codec = vecpress.ChromaStore(client, "docs", sample=embeddings(300, 64)).codec
    client.get_collection("docs").modify("renamed")
    assert vecpress.ChromaStore(client, "renamed").codec == codec
    assert len(str(client.get_collection("renamed").metadata)) < 300
    first, _, *_ = (each.name for each in client.list_collections() if each.name != "renamed")
    client.delete_collection(first)
    with pytest.raises(FormatError, match=first):
        vecpress.ChromaStore(client, "renamed")


def test_equal_vectors_and_records_without_one_hide_nothing(client):
    vectors, store = (
        embeddings(200, 64),
        vecpress.ChromaStore(client, "docs", codec="float16", sample=embeddings(300, 64)),
    )
    store.upsert(range(1000, 2500), None)
    store.upsert(range(200), vectors)
    assert recall(store.search(vectors[:20]), exact_scores(vectors[:20], vectors)) > 0.98
    store.upsert(range(200, 1000), np.tile(vectors[0], (800, 1)))
    assert len(store.search(vectors[0], k=1000)) == 1000


def test_more_candidates_than_one_call_returns(client, monkeypatch):
    monkeypatch.setattr(client, "get_max_batch_size", lambda: 7)
    store, vectors = vecpress.ChromaStore(client, "docs", codec="float32"), embeddings(100, 4)
    store.upsert(range(100), vectors)
    assert recall(store.search(vectors[:3], where={"a": None}), exact_scores(vectors[:3], vectors)) == 1


def test_deleting_while_iterating_skips_nothing(client):
    store = vecpress.ChromaStore(client, "docs")
    store.upsert(range(50), embeddings(50, 4))
    assert sum(store.delete(batch.ids) for batch in store.batches(batch_size=7)) == 50


def test_graph_settings_are_passed_through(client):
    vecpress.ChromaStore(client, "docs", dim=4, hnsw={"max_neighbors": 24})
    assert client.get_collection("docs").configuration_json["hnsw"]["max_neighbors"] == 24


def test_bad_options_are_named_before_anything_is_created(tmp_path):
    for name, options, cause in [
        ("a", {}, "3 to 512"),
        ("a b c", {}, "3 to 512"),
        ("docs", {"codes": "vector"}, "codes"),
        ("docs", {"hnsw": {"space": "cosine"}}, "space"),
        ("docs", {"create": False}, "no store"),
    ]:
        with pytest.raises(InputError, match=cause):
            vecpress.open(f"chroma:{tmp_path}/db#{name}", dim=4, **options)
    assert not list(tmp_path.iterdir())
    with pytest.raises(InputError, match="chromadb client"):
        vecpress.ChromaStore(str(tmp_path), "docs")
