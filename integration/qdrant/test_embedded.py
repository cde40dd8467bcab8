"""Collections in a folder or in the client's local mode: old formats, saved indexes, damage, and Qdrant's own edits."""

import gc
import json
import multiprocessing
import os
import pickle
import shutil
import sqlite3
import subprocess
import sys
import tarfile
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
import qdrant_edge as edge
from qdrant_client import QdrantClient, models

import vecpress
from vecpress.adapters.common.folders import allocated_bytes
from vecpress.adapters.qdrant.adapter import QdrantAdapter
from vecpress.adapters.qdrant.shard_files import rebuilding
from vecpress.clients import qdrant as drop_in
from vecpress.errors import FormatError, InputError, MismatchError, StorageError, UnsupportedError, VecpressError
from vecpress.testing.model import canonical, embeddings, fitted, ids_of

FIXTURES = Path(__file__).parent
VECTORS = embeddings(2500, 16)


def unpacked(fixture, folder):
    with tarfile.open(FIXTURES / f"{fixture}.tar.xz") as archive:
        archive.extractall(folder, filter="data")
    return f"qdrant:{folder}#docs"


def contents_of(folder):
    """Of every file but the journals, which the engine removes whenever it loads a shard."""
    files = (path for path in folder.rglob("*") if path.is_file() and "journal" not in path.name)
    return {path: hash(path.read_bytes()) for path in files if path.stat().st_size < 2**21}


def filled(folder):
    with vecpress.open(f"qdrant:{folder}#docs", codec=fitted("int8", VECTORS)) as store:
        store.upsert(range(2500), VECTORS, metadata=[{"n": n % 2} for n in range(2500)])
    return store.location


@pytest.mark.parametrize(
    "fixture",
    [
        "format_1/qdrant-payload",
        "format_1/qdrant-vector",
        "format_1/qdrant-client",
        "format_2/engine",
        "format_2/client",
    ],
)
def test_a_committed_store_gives_its_answers_before_and_after_a_write(fixture, tmp_path):
    location = unpacked(fixture, tmp_path)
    expected = json.loads((FIXTURES / "format_1/answers.json").read_text(encoding="utf-8"))
    ours = {
        path: digest for path, digest in contents_of(tmp_path).items() if path.name.startswith(("vecpress", "meta"))
    }
    for has_written in False, True:
        with vecpress.open(location, create=False) as store:
            assert (len(store), store.codec.spec, store.model) == (100 + has_written, "int8", "example")
            records = store.get([id for id, _, _ in expected["records"]])
            assert canonical([[it.id, it.document, it.metadata] for it in records]) == canonical(expected["records"])
            for where, answers in expected["searches"]:
                hits = store.search(expected["query"], k=3, where=where)
                assert ids_of(hits) == [id for id, _ in answers]
                assert [hit.score for hit in hits] == pytest.approx([score for _, score in answers], abs=1e-5)
            assert has_written or contents_of(tmp_path).items() >= ours.items()
            store.upsert(["new"], -100 * np.array(expected["query"]), ["text"])
            assert store.update([records[0].id], [records[0].metadata]) == 1
            assert store.search(-np.array(expected["query"]))[0].document == "text"


def test_the_drop_in_client_takes_over_a_collection_of_format_1(tmp_path):
    location = unpacked("format_1/qdrant-client", tmp_path)
    with closing(drop_in.QdrantClient(path=str(tmp_path))) as client:
        query = [1.0] * client.get_collection("docs").config.params.vectors.size
        client.upsert("docs", [models.PointStruct(id=10**6, vector=query, payload={"document": "new"})])
        assert client.query_points("docs", query).points[0].id == 10**6
        assert len(json.dumps(client.uncompressed.get_collection("docs").config.metadata)) < 3000
    with vecpress.open(location) as store:
        assert (len(store), store.search(query)[0].document) == (101, "new")


def test_a_saved_index_is_used_only_while_it_is_up_to_date(tmp_path, monkeypatch):
    location, scans, scan_codes = filled(tmp_path), [], QdrantAdapter.scan_codes
    monkeypatch.setattr(QdrantAdapter, "scan_codes", lambda *given: scans.append(1) or scan_codes(*given))
    with vecpress.open(location) as store:
        assert (store.search(VECTORS[0])[0].id, scans) == (0, [])
    with closing(edge.EdgeShard.load(str(tmp_path / "docs"))) as shard:
        [point] = shard.retrieve([0], True, False)
        shard.update(edge.UpdateOperation.delete_points([0]))
        shard.update(edge.UpdateOperation.upsert_points([edge.Point(9000, {}, point.payload)]))
        shard.update(edge.UpdateOperation.set_payload([2], {"n": 1}))
    for _ in range(2):
        with vecpress.open(location) as store:
            assert (store.search(VECTORS[0])[0].id, scans) == (9000, [1])
            assert 2 not in ids_of(store.search(VECTORS[2], where={"n": 0}))


def test_edits_through_the_users_own_client_never_give_a_wrong_hit():
    client, where = QdrantClient(":memory:"), {"owner": "a"}
    store = vecpress.QdrantStore(client, "docs")
    store.upsert(range(30), VECTORS[:30], metadata=[where] * 30)
    for row, edit in enumerate(
        [
            lambda: client.delete("docs", [0]),
            lambda: client.set_payload("docs", {"owner": "b"}, [1]),
            lambda: client.overwrite_payload("docs", where, [2]),
            lambda: (client.delete("docs", [3]), client.upsert("docs", [models.PointStruct(id=99, vector={})])),
        ]
    ):
        assert store.search(VECTORS[row], where=where)[0].id == row
        edit()
        hits = store.search(VECTORS[row], where=where)
        assert (len(hits), row in ids_of(hits)) == (10, False)
        assert (row in ids_of(store.search(VECTORS[row]))) == (row == 1)
    store.update([5], [{"x": 0.1 + 0.2}])  # which needs an exact copy
    client.set_payload("docs", {"x": 7}, [5])
    assert (len(store), store.get(5)[0].metadata) == (29, {"x": 7})
    client.delete_collection("docs")
    vecpress.QdrantStore(client, "docs", dim=16)
    with pytest.raises(MismatchError, match="replaced"):
        store.upsert([0], VECTORS[0])


@pytest.mark.parametrize(
    ("pattern", "damage"),
    [
        ("segments/*/version.info", os.remove),
        ("segments/*/segment.json", os.remove),
        ("segments/*/mutable_id_tracker.mappings", lambda path: os.truncate(path, path.stat().st_size // 2)),
        ("segments/*/payload_storage/page_0.dat", lambda path: os.truncate(path, 1000)),
        ("segments/*", shutil.rmtree),
        ("edge_config.json", os.remove),
        ("vecpress.note", os.remove),
        ("vecpress-*.state", os.remove),
    ],
)
def test_a_damaged_shard_is_refused_and_left_as_it_is(tmp_path, pattern, damage):
    with vecpress.open(f"qdrant:{tmp_path}#docs", codec=fitted("int8", VECTORS)) as store:
        store.upsert(range(50), VECTORS[:50])
    damage(next((tmp_path / "docs").glob(pattern)))
    before = contents_of(tmp_path)
    with pytest.raises(FormatError, match="damaged"):
        vecpress.open(store.location)
    assert contents_of(tmp_path).keys() == before.keys()


def test_an_unsealed_shard_is_not_loaded_without_a_segments_last_file(tmp_path):
    location = unpacked("format_1/qdrant-payload", tmp_path)
    for path in tmp_path.glob("docs/segments/*/version.info"):
        path.unlink()
    before = contents_of(tmp_path)
    with pytest.raises(FormatError, match=r"version\.info is missing"):
        vecpress.open(location)
    assert contents_of(tmp_path) == before


def test_a_pickle_in_a_client_folder_runs_no_code(tmp_path):
    class Trap:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    with closing(QdrantClient(path=str(tmp_path / "db"))) as client:
        client.create_collection("docs", models.VectorParams(size=2, distance="Dot"))
    with closing(sqlite3.connect(tmp_path / "db/collection/docs/storage.sqlite")) as points, points:
        points.execute("INSERT INTO points VALUES ('a', ?)", [pickle.dumps(Trap())])
    for call in vecpress.open, lambda source: vecpress.migrate(source, f"faiss:{tmp_path}/small"):
        with pytest.raises(VecpressError, match="mkdir"):
            call(f"qdrant:{tmp_path}/db#docs")
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("index", ["memory", "database"])
def test_optimize_bounds_a_folder_under_churn(tmp_path, index):
    sizes = []
    with vecpress.open(f"qdrant:{tmp_path}#docs", codec=fitted("int8", VECTORS), index=index) as store:
        store.upsert(range(2500), VECTORS, ["text " * 20] * 2500)
        for turn in range(8):
            store.delete(range(turn * 1250, turn * 1250 + 1250))
            store.upsert(range(turn * 1250 + 2500, turn * 1250 + 3750), VECTORS[:1250], ["text " * 20] * 1250)
            store.optimize()
            sizes.append(store.info()["disk_bytes"])
    assert max(sizes) < 1.2 * sizes[0]
    assert allocated_bytes(tmp_path) < max(sizes) + 2**26  # the write-ahead log has two files of 32 MB


def test_collections_are_listed_and_dropped_in_both_kinds_of_folder(tmp_path):
    QdrantClient(path=str(tmp_path / "client")).close()
    for folder in tmp_path / "engine", tmp_path / "client":
        for name in "b", "a":
            vecpress.open(f"qdrant:{folder}#{name}", sample=VECTORS[:300]).close()
        assert vecpress.collections(f"qdrant:{folder}") == ["a", "b"]
        with vecpress.open(f"qdrant:{folder}#a") as still_open:
            vecpress.drop(f"qdrant:{folder}#a")
            with pytest.raises(StorageError):
                still_open.upsert([1], VECTORS[0])
        vecpress.drop(f"qdrant:{folder}#b")
        assert {path.name for path in folder.rglob("*")} <= {"meta.json", ".lock", "collection"}


@pytest.mark.parametrize("index", ["memory", "database"])
def test_searches_from_many_threads_during_writes(index, tmp_path):
    with vecpress.open(f"qdrant:{tmp_path}#docs", codec="float32", index=index) as store, ThreadPoolExecutor(4) as pool:
        store.upsert(range(200), VECTORS[:200], list(map(str, range(200))))

        def work(row):
            store.upsert([200 + row], VECTORS[200 + row], [str(200 + row)])
            hits = store.search(VECTORS[row])
            store.delete([200 + row])
            return hits[0].id == row and all(hit.document == str(hit.id) for hit in hits)

        assert all(pool.map(work, range(40)))


def test_a_second_process_is_refused_an_open_shard(tmp_path):
    with vecpress.open(f"qdrant:{tmp_path}#docs", dim=4) as store:
        command = [sys.executable, "-c", "import sys, vecpress; vecpress.open(sys.argv[1])", store.location]
        other = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert "serves one process at a time" in other.stderr


def test_a_shard_that_was_never_closed_can_be_dropped_or_deleted(tmp_path):
    location = f"qdrant:{tmp_path}#docs"
    forgotten = vecpress.open(location, codec="float32")
    forgotten.upsert([0], [1, 0])
    shutil.rmtree(tmp_path / "docs")
    vecpress.open(location, codec="float32").upsert([1], [0, 1])
    gc.collect()
    with closing(edge.EdgeShard.load(str(tmp_path / "docs"))) as shard:
        assert [point.id for point in shard.retrieve([0, 1], False, False)] == [1]


if "fork" in multiprocessing.get_all_start_methods():

    def test_the_engine_is_refused_after_a_fork(tmp_path):
        def child():
            for call in store.count, lambda: vecpress.open(store.location):
                with pytest.raises(StorageError, match="forked"):
                    call()

        with vecpress.open(f"qdrant:{tmp_path}#docs", dim=4) as store:
            process = multiprocessing.get_context("fork").Process(target=child, daemon=True)
            process.start()
            process.join(60)
            assert (process.exitcode, len(store)) == (0, 0)


def test_the_engine_is_kept_from_filling_the_disk(tmp_path, monkeypatch):
    with vecpress.open(f"qdrant:{tmp_path}#docs", codec="float32") as store:
        store.upsert([0], [1, 0])
        with monkeypatch.context() as patch:
            patch.setattr("vecpress.adapters.common.folders.SPARE_DISK_BYTES", 2 * shutil.disk_usage(tmp_path).total)
            with pytest.raises(StorageError, match="nearly full"):
                store.upsert([1], [0, 1])
        assert len(store) == 1


def test_a_folder_that_cannot_be_made(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(StorageError, match="cannot create"):
        vecpress.open(f"qdrant:{tmp_path}/file/db#docs", dim=4)


def test_a_store_in_a_local_mode_folder_opens_by_its_location(tmp_path):
    client, vectors = QdrantClient(path=str(tmp_path)), embeddings(3, 8)
    with vecpress.QdrantStore(client, "docs") as store:
        store.upsert(["a", "b", "c"], vectors)
    assert client.count("docs").count == 3
    client.close()
    with vecpress.open(store.location) as reopened:
        assert reopened.search(vectors[1])[0].id == "b"


def test_qdrants_own_tools_see_text_and_metadata():
    client = QdrantClient(":memory:")
    vecpress.QdrantStore(client, "docs").upsert(
        ["a", 7], embeddings(2, 8), ["x", "y"], [{"by": {"n": 1}}, {"by": {"n": 2}}]
    )
    [point], _ = client.scroll("docs", models.Filter(must=[{"key": "by.n", "match": {"value": 2}}]))
    assert (point.id, point.payload["document"]) == (7, "y")
    with pytest.raises(ValueError, match=r"not found|Not existing"):
        client.query_points("docs", [0.5] * 8)


def test_bad_options_are_named_before_anything_is_created(tmp_path):
    for name, options, error, cause in [
        ("docs", {"codes": "both"}, InputError, "payload"),
        ("docs", {"shards": 2}, InputError, "'shards'"),
        ("docs", {"payload_indexes": ["a"]}, InputError, "maps fields"),
        ("docs", {"payload_indexes": {"a": "string"}}, InputError, "keyword"),
        ("docs", {"shard_number": 2}, UnsupportedError, "needs a Qdrant server"),
        ("docs", {"hnsw_config": {"em": 2}}, VecpressError, "em"),
        ("docs", {"layout": "other"}, InputError, "langchain"),
        ("docs", {"timeout": 5}, InputError, "for a server"),
        ("../docs", {}, InputError, "name"),
    ]:
        with pytest.raises(error, match=cause):
            vecpress.open(f"qdrant:{tmp_path}#{name}", dim=4, **options)
    assert not list(tmp_path.iterdir())
    with pytest.raises(InputError, match="QdrantClient"):
        vecpress.QdrantStore("http://127.0.0.1", "docs")
    vecpress.open(f"qdrant:{tmp_path}#docs", dim=4).close()
    with pytest.raises(MismatchError, match='codes="payload"'):
        vecpress.open(f"qdrant:{tmp_path}#docs", codes="vector")


def test_a_segment_that_a_killed_rebuild_left_unfinished_is_no_damage(tmp_path):
    with vecpress.open(f"qdrant:{tmp_path}/live#docs", codec="float32") as store:
        store.upsert(range(3), embeddings(3, 8))
        store.optimize()
        with rebuilding(tmp_path / "live" / "docs"):
            folder = shutil.copytree(tmp_path / "live" / "docs", tmp_path / "killed" / "docs")
    unfinished = shutil.copytree(next((folder / "segments").iterdir()), folder / "segments" / str(uuid.uuid4()))
    (unfinished / "version.info").unlink()
    with vecpress.open(f"qdrant:{tmp_path}/killed#docs") as store:
        assert sorted(record.id for record in store) == [0, 1, 2]
    assert not unfinished.exists()
