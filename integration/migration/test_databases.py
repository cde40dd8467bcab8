"""Migrations out of and into real Qdrant and Chroma."""

import uuid
from contextlib import closing

import chromadb
import numpy as np
import pytest
from qdrant_client import QdrantClient, models

import vecpress
from integration.databases.servers import ChromaServer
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
from vecpress.migration import survey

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
        with pytest.raises(MismatchError, match="not empty"):
            vecpress.migrate(tmp_path / "rows.jsonl", target, codec)
        source = target
    assert by_id(read(source)[0]) == by_id(contents_of(rows))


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


def test_a_chroma_server_that_stops_mid_run(tmp_path, monkeypatch):
    monkeypatch.setattr(survey, "BATCH_ROWS", 100)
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
