"""Servers that stop, writers that are killed, and several threads or processes on one collection."""

import gc
import multiprocessing
import os
import random
import shutil
import subprocess
import sys
import time
import traceback
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import chromadb
import numpy as np
import pytest
from qdrant_edge import EdgeShard

import vecpress
from integration.databases.servers import ChromaServer
from tests.store.model import embeddings
from vecpress.errors import StorageError

KINDS = ["qdrant", "chroma"]
KILLS = int(os.environ.get("VECPRESS_TEST_KILLS", 2))
BUSY_GRAPH = {"qdrant": {"optimizers_config": {"indexing_threshold": 10}}, "chroma": {"hnsw": {"sync_threshold": 100}}}
WRITER = """
import itertools, sys, numpy, vecpress
store = vecpress.open(sys.argv[1])
for turn in itertools.count(len(store) // 300 + 1):
    ids = [-1, *range(turn * 300 - 300, turn * 300)]
    vectors = numpy.random.default_rng(turn).standard_normal((301, 8))
    store.upsert(ids, vectors, [str(turn)] * 301, [{f"key{turn % 3}": turn}] * 301)
    print(turn, flush=True)
    if turn % 4 == 0:
        store.optimize()
"""


def run_python(code, *arguments):
    return subprocess.run([sys.executable, "-c", code, *arguments], capture_output=True, text=True, timeout=120)


def test_a_chroma_server_that_stops_in_the_middle_of_a_write(tmp_path, monkeypatch):
    monkeypatch.setenv("CHROMA_API_KEY", "s3cret")
    vectors = embeddings(4500, 4)
    with ChromaServer(tmp_path) as server, vecpress.open(f"chroma:{server.url}#docs", dim=4) as store:
        upsert = chromadb.Collection.upsert
        with monkeypatch.context() as patch:
            patch.setattr(chromadb.Collection, "upsert", lambda *arguments: (upsert(*arguments), server.kill()))
            with pytest.raises(StorageError, match="4,500 records, the first 2,000 are done.*is safe") as caught:  # noqa: RUF043
                store.upsert(range(4500), vectors)
        for call in store.count, lambda: store.search(vectors[0]), lambda: vecpress.open(store.location):
            with pytest.raises(StorageError, match=f"cannot .* chroma:{server.url}#docs"):
                call()
        server.start()
        assert len(store) == 2000
        store.upsert(range(4500), vectors)
        assert len(store) == 4500
    assert "s3cret" not in "".join(traceback.format_exception(caught.value))
    assert not [path for path in tmp_path.rglob("*") if path.is_file() and b"s3cret" in path.read_bytes()]


@pytest.mark.parametrize("migration", [None, {}])
def test_a_half_saved_graph_without_a_journal_is_dropped_only_if_a_migration_can_redo_it(tmp_path, migration):
    location = f"chroma:{tmp_path}#docs"
    with vecpress.open(location, codec="float32", migration=migration) as store:
        store.upsert(range(1100), embeddings(1100, 4))
    [saved] = tmp_path.glob("*/index_metadata.pickle")
    saved.write_bytes(saved.read_bytes()[:5000])
    with vecpress.open(location, codec="float32", dim=4, migration=migration) as store:
        if migration is None:
            with pytest.raises(StorageError, match="hnsw segment"):
                store.get([0])
        else:
            store.upsert([0], np.ones(4))
            assert len(store) == 1


@pytest.mark.parametrize("kind", KINDS)
def test_a_killed_writer_loses_no_acknowledged_record_and_tears_none(kind, tmp_path):
    location, draw = f"{kind}:{tmp_path}#docs", random.Random(0)
    vecpress.open(location, codec="float32", dim=8, **BUSY_GRAPH[kind]).close()
    for _ in range(KILLS):
        with subprocess.Popen([sys.executable, "-c", WRITER, location], stdout=subprocess.PIPE) as writer:
            first = writer.stdout.readline()
            time.sleep(draw.uniform(0, 0.3))
            writer.kill()
            done = int([first, *writer.stdout][-1])
        with vecpress.open(location) as store:
            records = {record.id: record for record in store}
            assert records.keys() >= set(range(-1, done * 300))
            assert int(records[-1].document) >= done
            turns = {turn: np.random.default_rng(turn).standard_normal((301, 8)) for turn in range(done + 2)}
            for id, record in records.items():
                turn = int(record.document)
                assert record.metadata == {f"key{turn % 3}": turn}
                assert np.array_equal(record.vector, np.float32(turns[turn][0 if id < 0 else id % 300 + 1]))
            assert store.search(records[0].vector)[0].id == 0


@pytest.mark.parametrize("kind", KINDS)
def test_searches_from_many_threads_during_writes(kind, tmp_path):
    vectors = embeddings(400, 16)
    with vecpress.open(f"{kind}:{tmp_path}#docs", codec="float32") as store, ThreadPoolExecutor(4) as pool:
        store.upsert(range(200), vectors[:200], list(map(str, range(200))))

        def work(row):
            store.upsert([200 + row], vectors[200 + row], [str(200 + row)])
            hits = store.search(vectors[row])
            store.delete([200 + row])
            return hits[0].id == row and all(hit.document == str(hit.id) for hit in hits)

        assert all(pool.map(work, range(40)))


def test_a_record_that_chroma_deletes_during_a_query_is_not_a_hit_without_its_text(tmp_path, monkeypatch):
    vectors = embeddings(30, 16)
    with vecpress.open(f"chroma:{tmp_path}#docs", codec="float32") as store:
        store.upsert(range(30), vectors, list(map(str, range(30))))
        assert store.search(vectors[0])[0].id == 0
        calls = store.adapter._records._calls
        query = calls.query

        def overtaken(*arguments):
            """Chroma reads the candidates' embeddings first, and their text afterwards."""
            monkeypatch.undo()
            answer = query(*arguments)
            store.delete([0])
            answer["documents"][0][answer["ids"][0].index("#0")] = None
            return answer

        monkeypatch.setattr(calls, "query", overtaken)
        hits = store.search(vectors[0])
        assert [hit.document for hit in hits] == [str(hit.id) for hit in hits]
        assert len(hits) == 10


def test_workers_that_race_to_create_a_collection_agree(chroma_server):
    sample = embeddings(300, 64)

    def work(row):
        with vecpress.open(f"chroma:{chroma_server}#race", sample=sample * (1 + row) + row) as store:
            store.upsert([row], sample[row])
            return store.codec

    with ThreadPoolExecutor(4) as pool:
        assert len(set(pool.map(work, range(4)))) == 1


def test_a_second_process_is_refused_an_open_shard(tmp_path):
    with vecpress.open(f"qdrant:{tmp_path}#docs", dim=4) as store:
        other = run_python("import sys, vecpress; vecpress.open(sys.argv[1])", store.location)
    assert "serves one process at a time" in other.stderr


def test_a_shard_that_was_never_closed_can_be_dropped_or_deleted(tmp_path):
    location = f"qdrant:{tmp_path}#docs"
    forgotten = vecpress.open(location, codec="float32")
    forgotten.upsert([0], [1, 0])
    shutil.rmtree(tmp_path / "docs")
    vecpress.open(location, codec="float32").upsert([1], [0, 1])
    gc.collect()
    with closing(EdgeShard.load(str(tmp_path / "docs"))) as shard:
        assert [point.id for point in shard.retrieve([0, 1], False, False)] == [1]


def test_chroma_in_a_folder_refuses_to_answer_from_stale_data(tmp_path):
    location = f"chroma:{tmp_path}#docs"
    with vecpress.open(location, codec="float32") as store:
        store.upsert([0], [1, 0])
        other = run_python("import sys, vecpress; vecpress.open(sys.argv[1]).upsert([1], [0, 1])", location)
        assert other.returncode == 0, other.stderr
        for call in lambda: store.search([0, 1]), lambda: store.upsert([2], [1, 1]):
            with pytest.raises(StorageError, match="another process"):
                call()
    with vecpress.open(location) as store:
        assert store.search([0, 1])[0].id == 1


if "fork" in multiprocessing.get_all_start_methods():

    @pytest.mark.parametrize("kind", KINDS)
    def test_an_embedded_database_is_refused_after_a_fork(kind, tmp_path):
        def child():
            for call in store.count, lambda: vecpress.open(store.location):
                with pytest.raises(StorageError, match="forked"):
                    call()

        with vecpress.open(f"{kind}:{tmp_path}#docs", dim=4) as store:
            process = multiprocessing.get_context("fork").Process(target=child, daemon=True)
            process.start()
            process.join(60)
            assert (process.exitcode, len(store)) == (0, 0)


@pytest.mark.parametrize("kind", KINDS)
def test_an_engine_is_kept_from_filling_the_disk(kind, tmp_path, monkeypatch):
    with vecpress.open(f"{kind}:{tmp_path}#docs", codec="float32") as store:
        store.upsert([0], [1, 0])
        with monkeypatch.context() as patch:
            patch.setattr("vecpress.adapters.common.folders.SPARE_DISK_BYTES", 2 * shutil.disk_usage(tmp_path).total)
            with pytest.raises(StorageError, match="nearly full"):
                store.upsert([1], [0, 1])
        assert len(store) == 1


@pytest.mark.parametrize("kind", KINDS)
def test_a_folder_that_cannot_be_made(kind, tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(StorageError, match="cannot create"):
        vecpress.open(f"{kind}:{tmp_path}/file/db#docs", dim=4)


def test_chroma_opens_again_once_a_fault_is_gone(tmp_path):
    location, database = f"chroma:{tmp_path}#docs", tmp_path / "chroma.sqlite3"
    vecpress.open(location, dim=4).close()
    whole = database.read_bytes()
    database.write_bytes(b"no database" * 100)
    with pytest.raises(StorageError, match="cannot open"):
        vecpress.open(location)
    database.write_bytes(whole)
    with vecpress.open(location) as store:
        assert store.dim == 4
