"""Folders that are damaged, full or cannot be made, and writers that are killed."""

import random
import shutil

import pytest

import vecpress
from integration.kills import kill_repeatedly
from vecpress.errors import FormatError, StorageError
from vecpress.testing.model import embeddings


@pytest.fixture(scope="module")
def unfinished(tmp_path_factory):
    folder = tmp_path_factory.mktemp("unfinished")
    with vecpress.open(f"chroma:{folder}#docs", codec="float32", migration={}) as store:
        store.upsert(range(1100), embeddings(1100, 4))
    return folder


@pytest.mark.parametrize(
    "name", ["header.bin", "data_level0.bin", "link_lists.bin", "length.bin", "index_metadata.pickle"]
)
@pytest.mark.parametrize("is_missing", [False, True])
def test_a_damaged_graph_is_refused_and_nothing_is_deleted(unfinished, tmp_path, files_of, name, is_missing):
    shutil.copytree(unfinished, tmp_path, dirs_exist_ok=True)
    [path] = tmp_path.glob(f"*/{name}")
    path.unlink() if is_missing else path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    before = files_of(path.parent)
    for read_only in True, False:
        store = vecpress.open(f"chroma:{tmp_path}#docs", migration={}, read_only=read_only)
        with store, pytest.raises(FormatError, match="damaged"):
            store.info()
    assert files_of(path.parent) == before
    vecpress.drop(f"chroma:{tmp_path}#docs")
    assert vecpress.collections(f"chroma:{tmp_path}") == []


def test_a_killed_writer_loses_no_acknowledged_record_and_tears_none(tmp_path):
    kill_repeatedly(f"chroma:{tmp_path}#docs", 2, random.Random(0))


def test_the_engine_is_kept_from_filling_the_disk(tmp_path, monkeypatch):
    location = f"chroma:{tmp_path}#docs"
    with vecpress.open(location, codec="float32") as store:
        store.upsert([0], [1, 0])
        with monkeypatch.context() as patch:
            patch.setattr("vecpress.adapters.common.folders.SPARE_DISK_BYTES", 2 * shutil.disk_usage(tmp_path).total)
            with pytest.raises(StorageError, match="nearly full"):
                store.upsert([1], [0, 1])
        assert len(store) == 1
    monkeypatch.setattr("vecpress.adapters.chroma.copies.SPARE_DISK_BYTES", 2**60)
    with pytest.raises(StorageError, match="TMPDIR"):
        vecpress.open(location, read_only=True)


def test_a_folder_that_cannot_be_made(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(StorageError, match="cannot write"):
        vecpress.open(f"chroma:{tmp_path}/file/db#docs", dim=4)


def test_a_folder_opens_again_once_a_fault_is_gone(tmp_path):
    location, database = f"chroma:{tmp_path}#docs", tmp_path / "chroma.sqlite3"
    vecpress.open(location, dim=4).close()
    whole = database.read_bytes()
    database.write_bytes(b"no database" * 100)
    with pytest.raises(FormatError, match="not a database"):
        vecpress.open(location)
    database.write_bytes(whole)
    with vecpress.open(location) as store:
        assert store.dim == 4


def test_a_folder_that_was_deleted_under_a_forgotten_store_can_be_made_again(tmp_path):
    location = f"chroma:{tmp_path}/db#docs"
    forgotten = vecpress.open(location)
    forgotten.upsert([0], [1, 0])
    shutil.rmtree(tmp_path / "db")
    with vecpress.open(location) as store:
        store.upsert([1], [0, 1])
        assert [record.id for record in store] == [1]
