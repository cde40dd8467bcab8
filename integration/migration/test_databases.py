"""Migrations out of and into real Qdrant and Chroma."""

import uuid
from contextlib import closing
from types import SimpleNamespace

import chromadb
import numpy as np
import pytest
from qdrant_client import QdrantClient, models
from vecpress.adapters.common.plain import DatabaseSource

import vecpress
from integration.chroma.servers import ChromaServer
from tests.migration.samples import (
    AWKWARD_IDS,
    WORDNET,
    by_id,
    contents_of,
    make_rows,
    read,
    snapshot,
    unit_vectors,
    write_jsonl,
)
from vecpress.errors import InputError, MismatchError, StorageError
from vecpress.migration import reading, stash

SETTINGS = chromadb.Settings(anonymized_telemetry=False)


@pytest.fixture(params=["qdrant", "chroma", "chroma server"])
def place(request, tmp_path):
    """Makes locations in one database."""
    where = request.getfixturevalue("chroma_server") if "server" in request.param else tmp_path / "db"
    unique = uuid.uuid4().hex[:8]
    return lambda name: f"{request.param.split()[0]}:{where}#{name}-{unique}"


def test_in_and_out_again_loses_nothing(place, tmp_path):
    rows = make_rows(300, ids=[*AWKWARD_IDS, *range(100, 392)])
    source = write_jsonl(tmp_path / "rows.jsonl", rows)
    stops = [
        (place("plain"), "none"),
        (place("small"), "int8"),
        (place("back"), "none"),
        (tmp_path / "o.parquet", None),
    ]
    for target, codec in stops:
        report = vecpress.migrate(source, target, codec)
        assert report.problems == []
        assert vecpress.verify(source, target).problems == []
        assert vecpress.migrate(source, target, codec).was_finished
        with pytest.raises(MismatchError, match="not empty"):
            vecpress.migrate(write_jsonl(tmp_path / "fewer.jsonl", rows[1:]), target, codec)
        if codec:
            with pytest.raises(MismatchError, match="not empty"):
                vecpress.migrate(source, target, "float32" if codec == "none" else "none")
        source = target
    assert by_id(read(source)[0]) == by_id(contents_of(rows))


@pytest.mark.parametrize(("free", "reads"), [(10**9, 2), (30_000, 3)])
def test_a_database_is_read_twice_if_the_disk_can_keep_its_records(place, tmp_path, monkeypatch, free, reads):
    rows, passes, batches = make_rows(300), [], DatabaseSource.batches
    vecpress.migrate(write_jsonl(tmp_path / "rows.jsonl", rows), place("plain"), "none")
    monkeypatch.setattr(reading, "BATCH_ROWS", 100)
    monkeypatch.setattr(stash, "shutil", SimpleNamespace(disk_usage=lambda _: SimpleNamespace(free=free)))
    monkeypatch.setattr(DatabaseSource, "batches", lambda *arguments: passes.append(1) or batches(*arguments))
    assert vecpress.migrate(place("plain"), f"faiss:{tmp_path}/store").ok
    assert len(passes) == reads
    assert by_id(read(f"faiss:{tmp_path}/store")[0]) == by_id(contents_of(rows))


def test_a_database_that_changes_after_the_check_is_noticed(place, tmp_path):
    vecpress.migrate(write_jsonl(tmp_path / "rows.jsonl", make_rows(50)), place("live"), "int8")

    def write_to_the_source(step, done, total):
        if step == "Fitting":
            with vecpress.open(place("live")) as store:
                store.upsert(["doc-3"], unit_vectors(1), ["edited"])

    with pytest.raises(MismatchError, match="changed while"):
        vecpress.migrate(place("live"), f"faiss:{tmp_path}/store", progress=write_to_the_source)
    with pytest.raises(MismatchError, match="unfinished"):
        vecpress.open(f"faiss:{tmp_path}/store")


def test_a_changed_id_is_named(place, tmp_path):
    source = write_jsonl(tmp_path / "rows.jsonl", make_rows(50))
    vecpress.migrate(source, place("small"))
    with vecpress.open(place("small")) as store:
        store.delete(["doc-3"])
        store.upsert(["intruder"], unit_vectors(1))
    assert vecpress.verify(source, place("small")).fault_ids == {"missing": ["doc-3"], "extra": ["intruder"]}


def test_a_chroma_collection_keeps_its_metric_and_stays(tmp_path):
    vectors, ids = unit_vectors(400) * np.arange(1, 401)[:, None], [f"{row:03}" for row in range(400)]
    collection = chromadb.PersistentClient(tmp_path, SETTINGS).create_collection("docs", embedding_function=None)
    collection.add(ids, vectors, [{"n": row} for row in range(400)], ids)
    report = vecpress.migrate(f"chroma:{tmp_path}#docs", f"chroma:{tmp_path}#docs-small", "float16")
    assert (report.problems, report.metric, collection.count()) == ([], "l2", 400)
    with vecpress.open(f"chroma:{tmp_path}#docs-small") as store:
        (hit,) = store.search(vectors[7], k=1)
    assert (hit.id, hit.document, hit.metadata) == ("007", "007", {"n": 7})


def test_plain_floats_serve_chromas_own_client(tmp_path):
    assert vecpress.migrate(write_jsonl(tmp_path / "r.jsonl", make_rows(50)), f"chroma:{tmp_path}/db#docs", "none").ok
    collection = chromadb.PersistentClient(tmp_path / "db", SETTINGS).get_collection("docs", embedding_function=None)
    found = collection.query(unit_vectors(50)[[7]], n_results=1)
    assert (found["ids"], found["documents"]) == ([["doc-7"]], [["text 7"]])


def test_named_vectors_in_a_qdrant_client_folder(tmp_path):
    with closing(QdrantClient(path=str(tmp_path / "db"))) as client:
        params = models.VectorParams(size=16, distance=models.Distance.DOT)
        client.create_collection("docs", {"body": params, "title": params})
        points = [
            models.PointStruct(id=row, vector={"body": vector, "title": vector[::-1]}, payload={"n": row})
            for row, vector in enumerate(unit_vectors(50).tolist())
        ]
        client.upsert("docs", points)
    source, target, before = f"qdrant:{tmp_path}/db#docs", f"qdrant:{tmp_path}/new#docs", snapshot(tmp_path / "db")
    with pytest.raises(InputError, match="title"):
        vecpress.migrate(source, target, vector="body")
    report = vecpress.migrate(source, target, vector="body", leave_behind=["title"])
    assert (report.problems, report.metric, report.left_behind) == ([], "dot", ["title"])
    assert snapshot(tmp_path / "db") == before


@pytest.mark.parametrize("kind", ["qdrant", "chroma"])
def test_advice_predicts_what_the_migration_measures(kind, tmp_path):
    advice = vecpress.advise(WORDNET, target=f"{kind}:{tmp_path}#docs")
    report = vecpress.migrate(WORDNET, advice.target, advice.codec)
    assert advice.choice.recall == pytest.approx(report.recall, abs=0.02)
    assert advice.choice.disk_bytes == pytest.approx(report.bytes_after, rel=0.15)


def test_what_a_graph_loses_is_predicted_and_not_blamed_on_the_codec(tmp_path):
    np.save(source := tmp_path / "v.npy", unit_vectors(5000, 128))  # random directions are hard for a graph
    advice = vecpress.advise(source, 0.8, target=f"chroma:{tmp_path}/db#docs")
    report = vecpress.migrate(source, advice.target, "int8", min_recall=0.97)
    predicted = {option.codec: option.recall for option in advice.options}
    assert predicted["int8"] == pytest.approx(report.recall, abs=0.02)
    assert "graph is predicted to miss" in advice.notes[-1]
    assert "no codec is predicted to reach it" in report.problems[0]


def test_a_chroma_server_that_stops_mid_run(tmp_path, monkeypatch):
    monkeypatch.setattr(reading, "BATCH_ROWS", 100)
    source = write_jsonl(tmp_path / "rows.jsonl", make_rows(400))
    with ChromaServer(tmp_path / "server") as server:
        target = f"chroma:{server.url}#docs"
        with pytest.raises(StorageError, match=r"#docs.*same command"):
            vecpress.migrate(source, target, "int8", progress=lambda *at: at[:2] == ("Copying", 200) and server.kill())
        server.start()
        with pytest.raises(MismatchError, match="unfinished"):
            vecpress.open(target)
        report = vecpress.migrate(source, target, "int8")
    assert (report.problems, report.resumed) == ([], 200)
