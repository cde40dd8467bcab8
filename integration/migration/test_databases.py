"""Migrations out of and into real Qdrant, Chroma and PostgreSQL."""

import shlex
import tarfile
import uuid
from contextlib import closing
from pathlib import Path

import chromadb
import numpy as np
import pytest
from qdrant_client import QdrantClient, models

import vecpress
from integration.chroma.servers import ChromaServer
from integration.postgres.server import Database
from tests.migration.samples import (
    AWKWARD_IDS,
    WORDNET,
    Stop,
    by_id,
    contents_of,
    make_rows,
    read,
    snapshot,
    stored_codes,
    unit_vectors,
    write_jsonl,
)
from vecpress.adapters.common.folders import allocated_bytes
from vecpress.cli import main
from vecpress.errors import FormatError, InputError, MismatchError, StorageError
from vecpress.migration import reading

SETTINGS = chromadb.Settings(anonymized_telemetry=False)


@pytest.fixture(params=["qdrant", "chroma", "chroma server", "postgres"])
def place(request, tmp_path):
    """Makes locations in one database."""
    unique = uuid.uuid4().hex[:8]
    if request.param == "postgres":
        with Database(request.getfixturevalue("postgres_server"), pgvector=True) as database:
            yield lambda name: f"{database.url}#{name}"
    else:
        where = request.getfixturevalue("chroma_server") if "server" in request.param else tmp_path / "db"
        yield lambda name: f"{request.param.split()[0]}:{where}#{name}-{unique}"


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


def test_backup_and_restore_keep_the_codes_and_the_backup_follows(place, tmp_path):
    vecpress.migrate(write_jsonl(tmp_path / "rows.jsonl", make_rows(300)), place("live"), "int8")
    backup = f"faiss:{tmp_path}/backup"
    assert vecpress.migrate(place("live"), backup).codes_copied
    with vecpress.open(place("live")) as store:
        store.upsert(["doc-3", "waits", "bare"], [unit_vectors(1)[0], np.eye(16)[0], None], ["edited", None, "bare"])
        store.delete(["doc-4"])
        codes = stored_codes(store)
    assert vecpress.migrate(place("live"), backup, sync=True).behind == 4
    assert vecpress.migrate(backup, place("restored")).problems == []
    with vecpress.open(place("restored")) as store:
        assert stored_codes(store) == codes


def test_sync_refuses_a_target_with_a_vector_of_its_own(place, tmp_path):
    source = write_jsonl(tmp_path / "rows.jsonl", rows := make_rows(300))
    vecpress.migrate(source, place("small"), "int8")
    assert vecpress.migrate(source, place("small"), sync=True).behind == 0
    with vecpress.open(place("small")) as store:
        store.upsert(["doc-3"], [rows[4]["embedding"]], [rows[3]["text"]], [rows[3]["metadata"]])
    for now in (rows, rows[1:]):
        with pytest.raises(MismatchError, match="writes of its own"):
            vecpress.migrate(write_jsonl(source, now), place("small"), sync=True)


def test_list_check_and_drop(place, tmp_path):
    source = write_jsonl(tmp_path / "rows.jsonl", make_rows(300))
    (database, _, plain), small = place("plain").rpartition("#"), place("small").rpartition("#")[2]
    vecpress.migrate(source, place("plain"), "none")
    before = vecpress.collections(database)
    vecpress.migrate(source, place("small"), "int8")
    assert (plain in before, vecpress.collections(database)) == (True, sorted([*before, small]))
    assert [vecpress.check(place(name)).problems for name in ("plain", "small")] == [[], []]
    with pytest.raises(MismatchError, match="plain collection"):
        vecpress.drop(place("plain"))
    vecpress.drop(place("small"))
    assert vecpress.collections(database) == before
    with pytest.raises(InputError, match="no store"):
        vecpress.drop(place("small"))


@pytest.mark.parametrize("kind", ["qdrant", "chroma"])
def test_routes_are_added_without_coding_again(kind, tmp_path):
    first, second = f"{kind}:{tmp_path}/db#docs", f"{kind}:{tmp_path}/routed"
    vecpress.migrate(write_jsonl(tmp_path / "rows.jsonl", make_rows(300)), first, "int8")
    report = vecpress.migrate(first, second, index="database")
    assert (report.problems, report.index, report.target) == ([], "database", f"{second}#docs")
    with vecpress.open(first) as old, vecpress.open(report.target) as new:
        assert stored_codes(new) == stored_codes(old)


@pytest.mark.parametrize("name", ["chroma", "qdrant-payload", "qdrant-vector", "qdrant-client"])
def test_a_store_of_format_1_is_copied_with_its_codes(name, tmp_path):
    scheme = name.partition("-")[0]
    with tarfile.open(Path(__file__).parents[1] / scheme / "format_1" / f"{name}.tar.xz") as archive:
        archive.extractall(tmp_path / "old", filter="data")
    source = f"{scheme}:{tmp_path}/old#docs"
    before = snapshot(tmp_path / "old")
    report = vecpress.migrate(source, f"faiss:{tmp_path}/new")
    assert (report.problems, report.codes_copied, report.codec) == ([], True, "int8")
    assert snapshot(tmp_path / "old") == before
    with vecpress.open(source) as old, vecpress.open(report.target) as new:
        assert stored_codes(new) == stored_codes(old)


def test_the_advice_for_a_chroma_folder_runs_as_printed_and_takes_every_collection(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    contents, vectors = read(WORDNET, 4096)
    with closing(chromadb.PersistentClient("db", SETTINGS)) as client:
        docs = client.create_collection("docs", embedding_function=None, metadata={"owner": "me"})
        docs.add([str(id) for id, _, _ in contents[:1500]], vectors[:1500], documents=[it[1] for it in contents[:1500]])
        client.create_collection("narrow", embedding_function=None).add(
            list(map(str, range(300))), unit_vectors(300, 64)
        )
        client.create_collection("empty", embedding_function=None)
    before, advice = snapshot(tmp_path / "db"), vecpress.advise("chroma:db#docs")
    assert (advice.source, advice.target, advice.count) == ("chroma:db", "chroma:db-small", 1800)
    assert advice.present.disk_bytes == allocated_bytes(tmp_path / "db")
    assert (advice.alternative.target, "LocalClient('db-local')" in advice.alternative.usage) == (
        "faiss:db-local",
        True,
    )
    for command, folder in (advice.command, "db-small"), (advice.alternative.command, "db-local"):
        with pytest.raises(SystemExit, match="0"):
            main(shlex.split(command)[1:])
        assert vecpress.collections(shlex.split(command)[3]) == ["docs", "empty", "narrow"]
        option = advice.choice if folder == "db-small" else advice.alternative.option
        assert option.disk_bytes == pytest.approx(allocated_bytes(tmp_path / folder), rel=0.1)
    with vecpress.open("faiss:db-local/docs") as store:
        assert store.carried["chroma"]["metadata"] == {"owner": "me"}
    assert snapshot(tmp_path / "db") == before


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
        vecpress.migrate(source, f"faiss:{tmp_path}/store", vector="body")
    report = vecpress.migrate(source, f"faiss:{tmp_path}/store", vector="body", leave_behind=["title"])
    assert (report.problems, report.metric, report.left_behind) == ([], "dot", ["title"])
    whole = vecpress.migrate(source, target, vector="body")
    assert (whole.problems, whole.left_behind) == ([], [])
    assert vecpress.verify(source, target, vector="body").problems == []
    assert vecpress.migrate(source, target, vector="body").was_finished
    assert snapshot(tmp_path / "db") == before
    with closing(QdrantClient(path=str(tmp_path / "db"))) as client:
        client.update_vectors("docs", [models.PointVectors(id=3, vector={"title": points[4].vector["title"]})])
    assert vecpress.verify(source, target, vector="body").fault_ids == {"extras": [3]}
    assert [vecpress.migrate(source, target, sync=True).behind for _ in range(2)] == [1, 0]


@pytest.mark.parametrize("kind", ["qdrant", "chroma"])
def test_advice_predicts_what_the_migration_measures(kind, tmp_path):
    advice = vecpress.advise(WORDNET, target=f"{kind}:{tmp_path}#docs")
    report = vecpress.migrate(WORDNET, advice.target, advice.codec)
    assert advice.choice.recall == pytest.approx(report.recall, abs=0.02)
    assert advice.choice.disk_bytes == pytest.approx(allocated_bytes(tmp_path), rel=0.1)


def test_what_a_graph_loses_is_predicted_and_not_blamed_on_the_codec(tmp_path, chroma_server):
    np.save(source := tmp_path / "v.npy", unit_vectors(5000, 128))  # random directions are hard for a graph
    advice = vecpress.advise(source, 0.8, target=f"chroma:{chroma_server}#graph")
    report = vecpress.migrate(source, advice.target, "int8", min_recall=0.97)
    predicted = {option.codec: option.recall for option in advice.options}
    assert predicted["int8"] == pytest.approx(report.recall, abs=0.02)
    assert "graph is predicted to miss" in advice.notes[-1]
    assert "no codec is predicted to reach it" in report.problems[0]


def test_only_the_same_migration_replaces_an_unfinished_target_that_is_damaged(tmp_path):
    def stop(step, *_):
        if step == "Searching":
            raise Stop

    source, target = write_jsonl(tmp_path / "rows.jsonl", make_rows(1100)), f"chroma:{tmp_path}/db#docs"
    with pytest.raises(Stop):
        vecpress.migrate(source, target, "int8", progress=stop)
    (id_map,) = tmp_path.glob("db/*/index_metadata.pickle")
    id_map.write_bytes(id_map.read_bytes()[:100])
    before = snapshot(tmp_path / "db")
    assert not vecpress.check(target).ok
    with pytest.raises((FormatError, StorageError)):
        vecpress.verify(source, target)
    assert snapshot(tmp_path / "db") == before
    with pytest.raises(MismatchError, match="--restart"):
        vecpress.migrate(write_jsonl(tmp_path / "other.jsonl", make_rows(5)), target, "int8")
    assert id_map.exists()
    assert vecpress.migrate(source, target, "int8").problems == []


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
