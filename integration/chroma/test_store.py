"""What is particular to a store in Chroma: its bookkeeping, its long codes, and the collection's own settings."""

import chromadb
import chromadb.api.rust
import numpy as np
import pytest
from chromadb.utils.embedding_functions import known_embedding_functions

import vecpress
from vecpress.adapters.chroma import bookkeeping
from vecpress.adapters.common.folders import allocated_bytes
from vecpress.errors import FormatError, InputError, StorageError
from vecpress.testing import StoreSuite
from vecpress.testing.model import embeddings, exact_scores, ids_of, recall

FUNCTION = {"type": "known", "name": "cohere", "config": {"api_key_env_var": "UNSET_KEY", "model_name": "large"}}
CARRIED = {
    "metadata": {"owner": "search", "hnsw:space": "cosine"},
    "configuration": {"hnsw": {"space": "cosine", "ef_search": 400}, "embedding_function": FUNCTION},
}


def names(client):
    return [each.name for each in client.list_collections()]


def test_chromas_own_tools_see_ids_text_and_metadata(client):
    with vecpress.ChromaStore(client, "docs") as store:
        store.upsert(["a", "7"], embeddings(2, 8), ["one", "two"], [{"year": 1}, {"year": 2, "by": {"team": "x"}}])
    collection = client.get_collection("docs")
    assert (collection.metadata, collection.get(["a"])["metadatas"]) == (None, [{"year": 1}])
    assert collection.get(where={"by.team": "x"}, where_document={"$contains": "two"})["ids"] == ["7"]
    assert [name for name in names(client) if not bookkeeping.is_bookkeeping(name)] == ["docs"]


def test_a_location_joins_the_users_client_on_that_folder(client, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    vectors = embeddings(2, 8)
    with vecpress.ChromaStore(client, "docs") as mine, vecpress.open("chroma:.#docs") as other:
        mine.upsert([0], vectors[0])
        assert other.search(vectors[1])[0].id == 0
        mine.upsert([1], vectors[1])
        assert other.search(vectors[1])[0].id == 1
    assert client.get_collection("docs").count() == 2


@pytest.mark.parametrize("index", ["memory", "database"])
def test_the_owners_settings_show_and_changing_them_loses_nothing(client, index):
    vectors, real = embeddings(300, 64), known_embedding_functions["cohere"]
    with vecpress.ChromaStore(client, "docs", index=index, sample=vectors, carried={"chroma": CARRIED}) as store:
        store.upsert(range(300), vectors)
        collection = client.get_collection("docs")
        assert collection.metadata == CARRIED["metadata"]
        assert collection.configuration_json["embedding_function"] == FUNCTION
        assert collection.configuration_json["hnsw"]["ef_search"] == 400
        assert known_embedding_functions["cohere"] is real
        collection.modify("renamed", {"owner": "ads"})
        store.upsert([300], -vectors[0])
        store.reload()
        assert store.carried["chroma"]["metadata"] == {"owner": "ads"}
        store.set_carried("chroma", {**CARRIED, "metadata": {"owner": "sales"}})
    assert client.get_collection("renamed").metadata == {"owner": "sales"}
    with vecpress.ChromaStore(client, "renamed") as store:
        assert [hits[0].id for hits in store.search([vectors[3], -vectors[0]])] == [3, 300]


@pytest.mark.parametrize("index", ["memory", "database"])
def test_codes_that_have_lost_their_manifest_are_not_taken_for_embeddings(client, tmp_path, index):
    with vecpress.ChromaStore(client, "docs", index=index) as store:
        store.upsert([0], embeddings(1, 8))
    for name in filter(bookkeeping.is_bookkeeping, names(client)):
        client.delete_collection(name)
    with pytest.raises(FormatError, match="lost its manifest"):
        vecpress.migrate(f"chroma:{tmp_path}#docs", f"faiss:{tmp_path}/out")


def test_a_state_lies_in_parts_and_a_lost_one_is_named(client, monkeypatch):
    monkeypatch.setattr(bookkeeping, "STATE_PART_LENGTH", 10_000)
    codec = vecpress.ChromaStore(client, "docs", codec="trellis", sample=embeddings(300, 64)).codec
    assert vecpress.ChromaStore(client, "docs").codec == codec
    second = next(name for name in names(client) if "-state-" in name and name.endswith("-1"))
    client.delete_collection(second)
    with pytest.raises(FormatError, match=second):
        vecpress.ChromaStore(client, "docs")


def test_codes_go_into_metadata_on_a_server_that_changes_embeddings(chroma_server, monkeypatch):
    with chromadb.HttpClient(chroma_server) as client:
        create, cosine = client.create_collection, {"hnsw": {"space": "cosine"}}  # under which it really does

        def create_changing(name, **settings):
            return create(name, **settings | ({"configuration": cosine} if "probe" in name else {}))

        def open_store(**options):
            return vecpress.ChromaStore(client, "changing", **options)

        monkeypatch.setattr(client, "create_collection", create_changing)
        for scenario in "text_and_metadata_come_back_as_given", "records_without_a_vector_are_never_hits":
            getattr(StoreSuite(), f"test_{scenario}")(open_store)
            assert open_store().info()["codes"] == "metadata"
            bookkeeping.drop_collection(client, "changing")


@pytest.mark.parametrize("index", ["memory", "database"])
def test_waiting_rows_cost_about_their_floats_and_come_back_exactly(tmp_path, index):
    vectors = embeddings(400, 3072)
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    with vecpress.open(f"chroma:{tmp_path}#docs", index=index, hnsw={"sync_threshold": 100}) as store:
        for start in range(0, 400, 100):
            store.upsert(range(start, start + 100), vectors[start : start + 100])
        assert np.array_equal([record.vector for record in store.get(range(400))], vectors)
    assert sum(allocated_bytes(graph) for graph in tmp_path.glob("*/")) < 1.1 * vectors.nbytes


def test_coding_the_waiting_rows_sends_no_text_again_and_frees_their_room(client, tmp_path, monkeypatch):
    vectors, update, texts = embeddings(2200, 64), chromadb.Collection.update, []
    monkeypatch.setattr(chromadb.Collection, "update", lambda *given: (texts.append(given[3:]), update(*given)))
    with vecpress.ChromaStore(client, "docs") as store:
        store.upsert(range(900), vectors[:900], ["text"] * 900, [{"n": 1}] * 900)
        assert any("-tails-" in name for name in names(client))
        store.upsert(range(900, 2200), vectors[900:])
        assert store.info()["waiting"] < 50
        assert set(texts) == {(None, None)}
        assert store.get([0])[0].document == "text"
    assert sum(allocated_bytes(graph) for graph in tmp_path.glob("*/")) < vectors.nbytes * 0.8


def test_an_embedding_that_another_tool_overwrote_is_reported_by_id(client):
    vectors = embeddings(20, 16)
    with vecpress.ChromaStore(client, "docs", codec="float16") as store:
        store.upsert(list("abcdefghijklmnopqrst"), vectors)
        collection = client.get_collection("docs")
        collection.update(["c"], np.ones((1, collection.get_model().dimension)))
        assert len(store.search(vectors[2], 30)) == 19
        assert store.info()["damaged"] == ["c"]


def test_equal_vectors_and_records_without_one_hide_nothing(client):
    vectors = embeddings(200, 64)
    store = vecpress.ChromaStore(client, "docs", codec="float16", sample=embeddings(300, 64), index="database")
    store.upsert(range(1000, 2500), None)
    store.upsert(range(200), vectors)
    assert recall(store.search(vectors[:20]), exact_scores(vectors[:20], vectors)) > 0.98
    store.upsert(range(200, 1000), np.tile(vectors[0], (800, 1)))
    assert len(store.search(vectors[0], k=1000)) == 1000


@pytest.mark.parametrize("index", ["memory", "database"])
def test_records_without_a_vector_may_come_before_the_dimension(client, index):
    with vecpress.ChromaStore(client, "docs", index=index) as store, vecpress.ChromaStore(client, "docs") as other:
        store.upsert(["a"], None, ["text"], [{"tags": ["x"]}])
        other.upsert(["b"], [1, 0, 0])
        store.upsert(["c"], [0, 1, 0])
        assert [(each.id, each.document, each.metadata) for each in other.get(["a", "b"])] == [
            ("a", "text", {"tags": ["x"]}),
            ("b", None, {}),
        ]
        assert ids_of(other.search([1, 0.5, 0])) == ids_of(store.search([1, 0.5, 0])) == ["b", "c"]


def test_deleting_while_iterating_skips_nothing(client):
    store = vecpress.ChromaStore(client, "docs")
    store.upsert(range(50), embeddings(50, 4))
    assert sum(store.delete(batch.ids) for batch in store.batches(batch_size=7)) == 50


def test_optimize_keeps_a_folder_bounded_under_churn(tmp_path):
    vectors, location, sizes = embeddings(1000, 64), f"chroma:{tmp_path}#docs", []
    with vecpress.open(location, codec="int8", sample=vectors) as store, vecpress.open(location) as other:
        for turn in range(12):
            ids = range(turn * 500, turn * 500 + 500)
            store.upsert(ids, vectors[np.array(ids) % 1000], [f"text {id}" for id in ids], [{"turn": [turn]}] * 500)
            store.delete(where={"turn": turn - 2})
            store.optimize()
            sizes.append(allocated_bytes(tmp_path))
            assert other.search(vectors[ids[0] % 1000], 1)[0].metadata == {"turn": [turn]}
        assert len(other) == 1000
    assert len(list(tmp_path.glob("*/"))) == 1
    assert max(sizes[8:]) < 1.1 * max(sizes[1:6])


def test_a_kill_between_the_two_renames_of_a_rebuild_loses_nothing(tmp_path):
    location = f"chroma:{tmp_path}#docs"
    with vecpress.open(location) as store:
        store.upsert([0], [1, 0])
        store.adapter.collection.modify(bookkeeping.names.retired_name("docs"))
    assert vecpress.collections(f"chroma:{tmp_path}") == ["docs"]
    for options in {"read_only": True}, {}:
        with vecpress.open(location, create=False, **options) as store:
            assert store.search([1, 0])[0].id == 0
    with chromadb.PersistentClient(tmp_path) as client:
        assert client.get_collection("docs").count() == 1


def test_rerouting_keeps_other_clients_right_and_survives_an_interruption(server_location, monkeypatch):
    monkeypatch.setattr("vecpress.adapters.chroma.adapter.ROUTE_CHECK_SECONDS", 0)
    draw = np.random.default_rng(0)
    first, later = (draw.standard_normal((1200, 12)) @ draw.standard_normal((12, 128)) for _ in range(2))
    scores = exact_scores(later[:20], later)
    with vecpress.open(server_location, codec="float16", sample=first, route_width=16) as store:
        store.upsert(range(1200), later)
        with vecpress.open(server_location) as other:
            before, update = store.manifest.route, chromadb.Collection.update
            with monkeypatch.context() as patch:
                patch.setattr(chromadb.Collection, "update", lambda *given: (update(*given), 1 / 0))
                with pytest.raises(StorageError):
                    store.optimize()
            assert recall(other.search(later[:20]), scores) > 0.99
            store.optimize()
            assert (store.manifest.route.width, store.adapter.routes.unfinished) == (16, False)
            assert store.manifest.route != before
            other.upsert([0], later[0])
            assert recall(other.search(later[:20]), scores) > 0.95


def test_dropping_leaves_nothing_behind(tmp_path):
    for name in "one", "two":
        with vecpress.open(f"chroma:{tmp_path}#{name}", codec="trellis", sample=embeddings(300, 64)) as store:
            store.upsert(range(2100), embeddings(2100, 64), metadata=[{"tags": ["secret"]}] * 2100)
            store.upsert(["odd"], np.arange(64.0) ** 4)
    assert vecpress.collections(f"chroma:{tmp_path}") == ["one", "two"]
    vecpress.drop(f"chroma:{tmp_path}#one")
    with vecpress.open(f"chroma:{tmp_path}#two") as store:
        assert store.search(np.arange(64.0) ** 4)[0].id == "odd"
    vecpress.drop(f"chroma:{tmp_path}#two")
    assert [path.name for path in tmp_path.iterdir()] == ["chroma.sqlite3"]
    with chromadb.PersistentClient(tmp_path) as client:
        assert names(client) == []
        later = client.create_collection("later")
        later.add(["a"], [[1.0]])
        assert later.get()["metadatas"] == [None]  # Chroma's own deletion would leave it a list of the first


def test_more_stores_than_chroma_keeps_open(tmp_path, monkeypatch):
    start = chromadb.api.rust.RustBindingsAPI.start

    def start_small(engine):
        engine.hnsw_cache_size = 2  # a fifth of the files that a process may open
        start(engine)

    monkeypatch.setattr(chromadb.api.rust.RustBindingsAPI, "start", start_small)
    vectors = np.float32(embeddings(45, 64))
    with chromadb.PersistentClient(tmp_path) as client:
        stores = [vecpress.ChromaStore(client, f"docs{number}") for number in range(4)]
        for rows in range(40), range(40, 45):
            for store in stores:
                store.upsert(rows, vectors[rows])
        for store in stores:
            assert np.array_equal([record.vector for record in store.get(range(45))], vectors)
            assert store.search(vectors[44])[0].id == 44


def test_the_unsearched_graphs_have_only_equal_distances(client):
    """Otherwise Chroma crashes now and then when it adds to them after deletions."""
    with vecpress.ChromaStore(client, "docs") as store:
        store.upsert(range(30), 1000 * embeddings(30, 256))
    filled = [each for each in client.list_collections() if each.count()]
    assert len(filled) == 2
    for collection in filled:
        distances = collection.query(collection.get(include=["embeddings"])["embeddings"])["distances"]
        assert len({distance for own in distances for distance in own}) == 1


def test_graph_settings_are_passed_through(client):
    vecpress.ChromaStore(client, "docs", dim=4, hnsw={"max_neighbors": 24})
    assert client.get_collection("docs").configuration_json["hnsw"]["max_neighbors"] == 24


def test_bad_options_are_named_before_anything_is_created(tmp_path):
    for name, options, cause in [
        ("a", {}, "3 to 512"),
        ("a b c", {}, "3 to 512"),
        ("docs", {"codes": "vector"}, "codes"),
        ("docs", {"timeout": 5}, "for a server"),
        ("docs", {"hnsw": {"space": "cosine"}}, "space"),
        ("docs", {"hnsw": {"neighbours": 3}}, "neighbours"),
        ("docs", {"plain": True}, "float32"),
        ("docs", {"create": False}, "no store"),
    ]:
        with pytest.raises(InputError, match=cause):
            vecpress.open(f"chroma:{tmp_path}/db#{name}", dim=4, **options)
    assert not list(tmp_path.iterdir())
    with pytest.raises(InputError, match="chromadb client"):
        vecpress.ChromaStore(str(tmp_path), "docs")
