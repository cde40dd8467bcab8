"""`LocalClient`: a folder of stores that processes share."""

import os
import shutil
import subprocess
import sys

import chromadb
import pytest
from chromadb.errors import InternalError, InvalidArgumentError, NotFoundError

import vecpress
from vecpress.clients import chroma as ours
from vecpress.errors import InputError

WORKER = """
import sys
from contextlib import suppress
from chromadb.errors import InternalError, NotFoundError
from vecpress.clients.chroma import LocalClient

client, worker = LocalClient(sys.argv[1]), sys.argv[2]
[moving] = [each for each in client.list_collections() if each.name.startswith("moving")]
print(flush=True)
sys.stdin.readline()
for step in range(15):
    moving.add(f"{worker}-{step}", [1, step])
    moving.upsert("shared", [1, 0], {f"{worker}-{step}": step})
    moving.modify(f"moving-{worker}-{step % 2}")
    assert moving.query([1, step], ids=[f"{worker}-{step}"])["distances"] == [[0]]
    with suppress(NotFoundError):
        brief = client.get_or_create_collection("brief")
        brief.add(worker, [1, 2, 3])
        assert brief.get(worker)["ids"] == [worker]
        client.delete_collection("brief")
"""


def test_processes_write_rename_create_and_delete_at_once(tmp_path):
    client = ours.LocalClient(tmp_path)
    moving = client.create_collection("moving")
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    workers = [subprocess.Popen([sys.executable, "-c", WORKER, tmp_path, name], **pipes) for name in "ab"]
    for worker in workers:
        worker.stdout.readline()
    for worker in workers:
        worker.stdin.close()
    assert [worker.wait() for worker in workers] == [0, 0]
    assert moving.count() == 31
    assert len(moving.get("shared")["metadatas"][0]) == 30
    [left] = client.list_collections()
    assert [path.name for path in tmp_path.glob("[!.]*")] == [left.name]


def test_it_starts_no_engine(tmp_path, monkeypatch):
    monkeypatch.setattr("chromadb_rust_bindings.Bindings", None)
    with ours.LocalClient(tmp_path) as client:
        client.create_collection("docs").add("a", [1, 0], documents="text")
        assert client.get_collection("docs").get(where_document={"$regex": "x."})["ids"] == ["a"]
    assert vecpress.collections(f"faiss:{tmp_path}") == ["docs"]


def test_a_chroma_folder_is_refused_with_the_command_that_copies_it(tmp_path):
    chromadb.PersistentClient(tmp_path).close()
    with pytest.raises(InputError, match=f"vecpress migrate chroma:{tmp_path} faiss:"):
        ours.LocalClient(tmp_path)


def test_a_name_is_never_a_path(tmp_path):
    vecpress.open(f"faiss:{tmp_path / 'outside'}", dim=2).close()
    client = ours.LocalClient(tmp_path / "outside" / "inside")
    for name in "..", "../../outside", str(tmp_path / "outside"), "", "a\0b", "x" * 400:
        for call in client.get_collection, client.delete_collection:
            with pytest.raises(NotFoundError):
                call(name)
        with pytest.raises(InvalidArgumentError):
            client.create_collection(name)


def test_a_copy_of_a_folder_is_a_collection_of_its_own(tmp_path):
    with ours.LocalClient(tmp_path) as client:
        client.create_collection("docs").add("a", [1, 0])
    shutil.copytree(tmp_path / "docs", tmp_path / "copy")
    copy, docs = ours.LocalClient(tmp_path).list_collections()
    copy.add("b", [0, 1])
    assert (copy.count(), docs.count()) == (2, 1)


def test_other_files_survive_and_a_damaged_collection_can_be_deleted(tmp_path):
    with ours.LocalClient(tmp_path) as client:
        client.create_collection("docs")
    (tmp_path / "docs" / "notes.txt").write_text("mine")
    os.truncate(tmp_path / "docs" / "store.sqlite", 5000)
    client = ours.LocalClient(tmp_path)
    with pytest.raises(InternalError, match="damaged"):
        client.get_collection("docs")
    client.delete_collection("docs")
    assert client.list_collections() == []
    assert (tmp_path / "docs" / "notes.txt").read_text() == "mine"


def test_an_index_is_not_saved_where_its_store_was(tmp_path):
    store = vecpress.open(f"faiss:{tmp_path / 'docs'}", codec="float16", metric="l2")
    client = ours.LocalClient(tmp_path)
    store.upsert(range(3000), [[row, 1] for row in range(3000)])
    store.upsert(range(100), [[row, 2] for row in range(100)])
    client.get_collection("docs").modify("moved")
    (tmp_path / "docs").mkdir()
    store.close()
    assert not any((tmp_path / "docs").iterdir())


@pytest.mark.parametrize("wanted", ["after", "a\0after", "*?[", "]", "é" * 70 + "!", "é" * 60_000], ids=range(6))
def test_text_is_found_whatever_it_holds(tmp_path, wanted):
    texts = ["a\0after", "a", "x*?[y]", "xy", "é" * 70, "é" * 60_000 + "!", None]
    docs = ours.LocalClient(tmp_path).create_collection("docs")
    docs.add(list("abcdefg"), [[1, 0]] * 7, documents=texts)
    found = docs.get(where_document={"$contains": wanted})["documents"]
    assert found == [text for text in texts if wanted in (text or "")] != []


def test_more_collections_than_stay_open(tmp_path, monkeypatch):
    monkeypatch.setattr("vecpress.clients.chroma.folder_api.OPEN_STORES", 2)
    client = ours.LocalClient(tmp_path)
    collections = [client.create_collection(f"user-{number}") for number in range(5)]
    for collection in collections:
        collection.add(collection.name, [1, 0])
    assert [each.query([1, 0])["ids"] for each in collections] == [[[each.name]] for each in collections]
    assert len(list(tmp_path.glob("*/store.sqlite-wal"))) == 2
