"""Ordinary collections: those that users bring, from any release, and those that `--codec none` writes."""

import json
import shutil
import subprocess
import sys
import tarfile
import threading
from pathlib import Path

import chromadb
import numpy as np
import pytest

import vecpress
from integration.chroma.servers import ChromaServer
from vecpress.adapters.chroma.embedded import open_file
from vecpress.adapters.registry import backend_of, parse_location
from vecpress.errors import InputError, MismatchError, UnsupportedError
from vecpress.sources.base import Picks
from vecpress.testing import StoreSuite
from vecpress.testing.model import embeddings

METRICS = {"cosine": "cosine", "ip": "dot", "l2": "l2"}
VECTORS = embeddings(1200, 8)
WRITER = """
import itertools, sys, chromadb, numpy
collection = chromadb.PersistentClient(sys.argv[1]).get_collection("docs")
for turn in itertools.count():
    collection.upsert([f"new{turn}", *map(str, range(10))], numpy.full((11, 8), turn + 1.0), [{"turn": turn + 1}] * 11)
    collection.delete([f"new{turn - 3}", str(10 + turn % 90)])
    print(flush=True)
"""


def open_source(location, **picks):
    place = parse_location(location)
    return backend_of(place).open_source(place, Picks(**picks))


def records_of(source, batch_size=7):
    return [record for batch in source.batches(batch_size) for record in batch]


def old_folder(version, folder):
    with tarfile.open(Path(__file__).parent / "old_folders" / f"{version}.tar.xz") as archive:
        archive.extractall(folder, filter="data")
    return json.loads((folder / "answers.json").read_text(encoding="utf-8"))


def assert_is_old(source, space, said):
    records = {record.id: record for record in records_of(source)}
    assert (source.metric, source.dim, len(source)) == (METRICS[space], 8, len(said["ids"]))
    assert [records[id].document for id in said["ids"]] == said["documents"]
    assert json.dumps([records[id].metadata or None for id in said["ids"]], sort_keys=True) == json.dumps(
        said["metadatas"], sort_keys=True
    )
    assert np.array([records[id].vector for id in said["ids"]]) == pytest.approx(np.array(said["embeddings"]), abs=1e-5)
    assert source.own_top(np.float32(said["queries"]), 5) == said["top"]
    assert source.carried["chroma"]["configuration"]["hnsw"]["space"] == space


@pytest.mark.parametrize("version", ["0.4.24", "0.5.23", "0.6.3"])
def test_an_old_folder_is_read_as_its_release_reads_it_and_never_changed(version, tmp_path, files_of):
    answers, before = old_folder(version, tmp_path), files_of(tmp_path)
    for space in METRICS:
        with open_source(f"chroma:{tmp_path}#docs-{space}") as source:
            assert_is_old(source, space, answers[space])
            assert source.carried["chroma"]["configuration"]["hnsw"]["ef_search"] == 80
    assert vecpress.collections(f"chroma:{tmp_path}") == ["docs-cosine", "docs-ip", "docs-l2"]
    with pytest.raises(MismatchError, match="vecpress migrate"):
        vecpress.open(f"chroma:{tmp_path}#docs-l2")
    with pytest.raises(UnsupportedError, match="older Chroma"):
        vecpress.migrate(f"chroma:{tmp_path}#docs-l2", f"chroma:{tmp_path}#small")
    assert files_of(tmp_path) == before


def test_an_old_folder_keeps_its_metric_behind_a_server_and_once_upgraded(tmp_path):
    answers = old_folder("0.6.3", tmp_path)
    with ChromaServer(tmp_path) as server:
        for place in server.url, tmp_path:
            for space in METRICS:
                with open_source(f"chroma:{place}#docs-{space}") as source:
                    assert_is_old(source, space, answers[space])


def test_a_folder_of_the_installed_release_counts_as_current(client, tmp_path):
    client.create_collection("docs")
    assert open_file(tmp_path, locks=False).is_current()


def test_a_folder_of_chroma_0_3_names_the_file_to_read(tmp_path):
    (tmp_path / "chroma-embeddings.parquet").touch()
    with pytest.raises(InputError, match=r"chroma-embeddings\.parquet"):
        vecpress.migrate(f"chroma:{tmp_path}#docs", f"faiss:{tmp_path}/out")


@pytest.mark.parametrize("on_server", [False, True])
@pytest.mark.parametrize("space", METRICS)
def test_there_and_back_keeps_what_the_application_sees(chroma_server, tmp_path, on_server, space):
    function = {"type": "known", "name": "default", "config": {}}
    ids, draw = ["7", "#7", *(f"id{n}" for n in range(58))], np.random.default_rng(0)
    metadata = [{"a.b": 1, "tags": ["x"], "at": 1.7e9 * draw.random(), "p": draw.random()} for _ in ids]
    place, name, back = chroma_server if on_server else tmp_path, f"docs-{space}", f"back-{space}"
    with chromadb.HttpClient(place) if on_server else chromadb.PersistentClient(place) as client:
        graph = {"space": space, "ef_search": 400, "sync_threshold": 25}
        first = client.create_collection(name, metadata={"owner": "search"}, configuration={"hnsw": graph})
        for part in slice(30), slice(30, 50), slice(50, 60):
            first.add(ids[part], VECTORS[part], metadata[part], ids[part], uris=ids[part] if part.stop == 50 else None)
        assert vecpress.migrate(f"chroma:{place}#{name}", f"faiss:{tmp_path}/store", "float32").ok
        assert vecpress.migrate(f"faiss:{tmp_path}/store", f"chroma:{place}#{back}", "none").ok
        second = client.get_collection(back)
        assert (second.metadata, second.configuration_json) == (first.metadata, first.configuration_json)
        assert second.configuration_json["embedding_function"] == function
        theirs, ours = (each.get(include=["documents", "metadatas", "uris"]) for each in (first, second))
        assert ours == theirs
        assert second.query(VECTORS[60:65])["ids"] == first.query(VECTORS[60:65])["ids"]
        assert not [each for each in client.list_collections() if second.id.hex in each.name]


@pytest.mark.parametrize("scenario", ["ids_come_back_as_given", "text_and_metadata_come_back_as_given"])
def test_an_export_loses_nothing(scenario, tmp_path):
    with vecpress.open(f"chroma:{tmp_path}#docs", plain=True, codec="float32") as store:
        getattr(StoreSuite(), f"test_{scenario}")(lambda **_: store)


def test_an_export_of_numbered_records_says_when_it_is_unfinished(tmp_path):
    location = f"chroma:{tmp_path}#docs"
    with vecpress.open(location, plain=True, codec="float32", migration={"n": 1}) as store:
        with pytest.raises(UnsupportedError, match="id 1"):
            store.upsert([0, 1], [VECTORS[0], None])
        store.upsert(range(5), VECTORS[:5], metadata=[{"n": {"deep": [n]}} for n in range(5)])
        with open_source(location) as source:
            assert source.migration == {"n": 1}
        store.save_migration(None)
        assert [hit.id for hit in store.search(VECTORS[0], where={"n.deep": [3]})] == [3]
        assert store.adapter.collection.get()["ids"] == list("01234")
    with open_source(location) as source:
        assert (source.migration, [each.id for each in records_of(source)]) == (None, list(range(5)))


def test_what_is_no_plain_collection_is_refused_and_an_empty_one_is_not(client, tmp_path):
    for location in f"chroma:{tmp_path}/db#docs", f"chroma:{tmp_path}#docs":
        with pytest.raises(InputError, match="no collection"):
            open_source(location)
    vecpress.ChromaStore(client, "docs", dim=8).close()
    with pytest.raises(MismatchError, match="vecpress store"):
        open_source(f"chroma:{tmp_path}#docs")
    client.create_collection("empty")
    with open_source(f"chroma:{tmp_path}#empty") as source:
        assert (source.dim, len(source), records_of(source)) == (0, 0, [])


def test_columns_are_picked_or_refused(client, tmp_path):
    client.create_collection("docs").add(["a", "b"], VECTORS[:2], [{"data": "one"}, {"title": "two"}], [None, "own"])
    location = f"chroma:{tmp_path}#docs"
    with open_source(location, text_column="data") as source:
        assert [each.document for each in records_of(source)] == ["one", "own"]
    for picks, cause in [
        ({"text_column": "absent"}, "no record"),
        ({"text_column": "title"}, "would replace"),
        ({"id_column": "data"}, "--id-column"),
        ({"vector": "image"}, "--vector"),
    ]:
        with pytest.raises(InputError, match=cause), open_source(location, **picks) as source:
            records_of(source)


def test_lost_vectors_are_marked_and_the_others_read(tmp_path):
    with chromadb.PersistentClient(tmp_path) as client:
        collection = client.create_collection("docs", configuration={"hnsw": {"sync_threshold": 20}})
        for start in range(0, 30, 10):
            collection.add(list(map(str, range(start, start + 10))), VECTORS[start : start + 10])
    shutil.rmtree(next(tmp_path.glob("*/")))
    with ChromaServer(shutil.copytree(tmp_path, tmp_path / "served")) as server:
        for place in tmp_path, server.url:
            with open_source(f"chroma:{place}#docs") as source:
                vectors = np.array([record.vector for record in records_of(source)])
            assert np.isnan(vectors[:19]).all()
            assert np.array_equal(vectors[19:], np.float32(VECTORS[19:30]))


@pytest.mark.parametrize("in_this_process", [False, True])
def test_a_folder_is_read_under_a_steady_writer(tmp_path, in_this_process):
    def write():
        for turn in range(1, 10**6):
            collection.upsert([f"new{turn}", "0"], np.full((2, 8), float(turn)), [{"turn": turn}] * 2)
            if stopped.is_set():
                return

    client, stopped = chromadb.PersistentClient(tmp_path), threading.Event()
    collection = client.create_collection("docs", configuration={"hnsw": {"sync_threshold": 30}})
    collection.add(list(map(str, range(1200))), VECTORS)
    if in_this_process:
        (writer := threading.Thread(target=write)).start()
    else:
        writer = subprocess.Popen([sys.executable, "-c", WRITER, tmp_path], stdout=subprocess.PIPE)
        writer.stdout.readline()
    try:
        with open_source(f"chroma:{tmp_path}#docs") as source:
            versions = set()
            while len(versions) < 6:
                versions.add(source.version())
                records = records_of(source, 200)
                untouched = [each for each in records if each.id.isdigit() and int(each.id) >= 100]
                assert [each.id for each in untouched] == list(map(str, range(100, 1200)))
                assert np.array_equal([each.vector for each in untouched], np.float32(VECTORS[100:]))
                assert all((each.vector == each.metadata["turn"]).all() for each in records if each.metadata)
    finally:
        stopped.set()
        writer.join() if in_this_process else (writer.kill(), writer.communicate())
        client.close()
