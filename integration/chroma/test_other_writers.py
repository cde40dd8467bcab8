"""A store in a folder, beside Chroma's own client and other processes."""

import logging
import multiprocessing
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import chromadb
import pytest

import vecpress
from integration.chroma.servers import ChromaServer
from vecpress.errors import StorageError, UnsupportedError
from vecpress.testing.model import embeddings, ids_of

VECTORS = embeddings(2200, 16)
IDS = [f"id{row}" for row in range(2200)]


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    """The folder of a store with a saved index."""
    folder = tmp_path_factory.mktemp("saved")
    with vecpress.open(f"chroma:{folder}#docs", codec="float16") as store:
        store.upsert(IDS, VECTORS, metadata=[{"owner": "ann", "at": 0.1 + 0.2}] * 2200)
    assert list(folder.glob("*.index"))
    return folder


@pytest.fixture
def location(saved, tmp_path, caplog):
    caplog.set_level(logging.INFO, "vecpress")
    shutil.copytree(saved, tmp_path, dirs_exist_ok=True)
    return f"chroma:{tmp_path}#docs"


def edit(folder, many):
    """`many` edits make Chroma drop its log."""
    with chromadb.PersistentClient(folder) as client:
        collection = client.get_collection("docs")
        collection.delete(["id0"])
        collection.update(["id1"], metadatas=[{"owner": "bob", "at": 5}])
        if many:
            collection.update(IDS[1000:], metadatas=[{"seen": True}] * 1200)


def assert_edited(store):
    assert "id0" not in ids_of(store.search(VECTORS[0]))
    assert [(hit.id, hit.metadata["at"]) for hit in store.search(VECTORS[7], where={"owner": "bob"})] == [("id1", 5)]
    assert store.count({"owner": "ann"}) == 2198


@pytest.mark.parametrize("many", [False, True])
def test_edits_through_chromas_client_are_seen_at_once(location, tmp_path, caplog, many):
    with vecpress.open(location) as store:
        assert (store.search(VECTORS[0])[0].id, store.search(VECTORS[0], where={"owner": "bob"})) == ("id0", [])
        edit(tmp_path, many)
        assert_edited(store)
    assert ("built the index" in caplog.text) == many


@pytest.mark.parametrize("many", [False, True])
def test_edits_between_two_openings_outdate_the_saved_index(location, tmp_path, many):
    edit(tmp_path, many)
    with vecpress.open(location) as store:
        assert_edited(store)


def test_an_edit_in_the_middle_of_a_write_is_seen(location, tmp_path, monkeypatch):
    add = chromadb.Collection.add
    monkeypatch.setattr(chromadb.Collection, "add", lambda *given: (edit(tmp_path, False), add(*given)))
    with vecpress.open(location) as store:
        store.upsert(["new"], -VECTORS[0])
        assert_edited(store)
        assert store.search(-VECTORS[0])[0].id == "new"


def test_writes_to_other_collections_force_no_rebuild(location, tmp_path, caplog, monkeypatch):
    add = chromadb.Collection.add
    with chromadb.PersistentClient(tmp_path) as client, vecpress.open(location) as store:
        other = client.create_collection("other")
        other.add(IDS, VECTORS)
        monkeypatch.setattr(chromadb.Collection, "add", lambda *given: (other.delete(["id1"]), add(*given)))
        store.upsert(range(1100), -VECTORS[:1100])
        assert store.search(-VECTORS[5])[0].id == 5
    with vecpress.open(location) as store:
        assert store.search(VECTORS[5])[0].id == "id5"
    assert "built the index" not in caplog.text


def test_reading_changes_no_byte(location, tmp_path, files_of):
    before = files_of(tmp_path)
    with vecpress.open(location, read_only=True) as store:
        assert (store.info()["count"], store.search(VECTORS[5])[0].id) == (2200, "id5")
    assert vecpress.collections(f"chroma:{tmp_path}") == ["docs"]
    assert files_of(tmp_path) == before


def test_behind_a_server_it_is_refused_and_the_printed_command_adds_routes(location, tmp_path):
    with vecpress.open(location) as store:
        codes = store.adapter.read(["id3"]).codes
    with ChromaServer(tmp_path) as server:
        served = f"chroma:{server.url}#docs"
        with pytest.raises(UnsupportedError, match="vecpress migrate .* --index database"):  # noqa: RUF043
            vecpress.open(served)
        assert vecpress.migrate(served, f"{served}-small", index="database").ok
        with vecpress.open(f"{served}-small") as store:
            assert (store.search(VECTORS[3])[0].id, store.adapter.read(["id3"]).codes) == ("id3", codes)


@pytest.mark.parametrize("index", ["memory", "database"])
def test_searches_from_many_threads_during_writes(tmp_path, index):
    with vecpress.open(f"chroma:{tmp_path}#docs", index=index) as store, ThreadPoolExecutor(4) as pool:
        owners = [{"owner": "bob"} if row % 2 else {} for row in range(100)]
        store.upsert(range(100), VECTORS[:100], list(map(str, range(100))), owners)

        def work(row):
            store.delete([row])
            store.upsert([row], VECTORS[row], [str(row)], [owners[row]])
            hits = store.search(VECTORS[row], 5, {"owner": None})
            return len(hits) == 5 and all(hit.document == str(hit.id) and hit.id % 2 == 0 for hit in hits)

        assert all(pool.map(work, range(24)))


def test_another_process_is_noticed_by_location_and_through_the_users_client(location, tmp_path):
    code = "import sys, vecpress; vecpress.open(sys.argv[1]).upsert([1], [1] * 16)"
    with chromadb.PersistentClient(tmp_path) as client:
        with vecpress.open(location) as store, vecpress.ChromaStore(client, "docs") as mine:
            assert len(mine.search(VECTORS[0])) == 10
            subprocess.run([sys.executable, "-c", code, location], check=True)
            for each in store, mine:
                with pytest.raises(StorageError, match="another process"):
                    each.search(VECTORS[0])
                with pytest.raises(StorageError, match="another process"):
                    each.upsert([2], VECTORS[0])
        with pytest.raises(StorageError, match="another process"), vecpress.ChromaStore(client, "docs") as mine:
            len(mine)  # the client's engine is still the stale one
    with vecpress.open(location) as store:
        assert store.search([1] * 16)[0].id == 1


if "fork" in multiprocessing.get_all_start_methods():

    def test_a_forked_child_is_refused(location):
        def child():
            for call in store.count, lambda: vecpress.open(location):
                with pytest.raises(StorageError, match="forked"):
                    call()

        with vecpress.open(location) as store:
            process = multiprocessing.get_context("fork").Process(target=child, daemon=True)
            process.start()
            process.join(60)
            assert (process.exitcode, len(store)) == (0, 2200)
