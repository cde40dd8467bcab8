"""Embedded Chroma, stopped at each stage of saving its graph. These tests also pin the layout of its files."""

import shutil

import chromadb
import numpy as np
import pytest

import vecpress
from vecpress.adapters.chroma.graph_files import HEADER, ID_MAP, NODES, UPPER_LINKS
from vecpress.errors import StorageError
from vecpress.testing.model import embeddings, exact_scores, recall

FILES = [HEADER, NODES, UPPER_LINKS, ID_MAP]  # in the order that Chroma writes them
VECTORS = embeddings(3200, 24)
STOPS = [(HEADER, 0), (NODES, 0.2), (UPPER_LINKS, 0.2), (ID_MAP, None), (ID_MAP, 0), (ID_MAP, 1)]


def stopped_write(store, folder, ids, rows):
    """A write whose save fails at its last step, so that the log is as a kill leaves it.

    Returns the graph's folder and its files from before.
    """
    [graph] = folder.glob("*/")
    before, add = {path.name: path.read_bytes() for path in graph.iterdir()}, chromadb.Collection.add

    def blocked(*arguments):
        (graph / ID_MAP).unlink(missing_ok=True)
        (graph / ID_MAP).mkdir()
        try:
            add(*arguments)
        finally:
            (graph / ID_MAP).rmdir()

    with pytest.MonkeyPatch.context() as patch, pytest.raises(StorageError, match="cannot write"):  # noqa: PT012
        patch.setattr(chromadb.Collection, "add", blocked)
        store.upsert(ids, VECTORS[rows], list(map(str, rows)))
    return graph, before


def assert_holds(store, rows):
    """`rows` is the row of VECTORS, and the text, that each id must have."""
    assert {record.id: int(record.document) for record in store} == rows
    stored = VECTORS[list(rows.values())]
    assert np.array_equal([record.vector for record in store.get(list(rows))], stored)
    scores = np.full((1000, max(rows) + 1), -np.inf)
    scores[:, list(rows)] = exact_scores(stored[:1000], stored)
    results = store.search(stored[:1000])  # of the oldest records, whose links a repair cuts
    assert [hits[0].id for hits in results] == list(rows)[:1000]
    assert recall(results, scores) > 0.99


@pytest.fixture(scope="module")
def stopped(tmp_path_factory):
    """A store with a saved graph, then deletions, replacements and additions, whose save was stopped."""
    folder, rows = tmp_path_factory.mktemp("stopped"), {}

    def put(ids, first_row):
        rows.update(new := {id: first_row + n for n, id in enumerate(ids)})
        return list(new), list(new.values())

    with vecpress.open(f"chroma:{folder}#docs", codec="float32", dim=24, index="database") as store:
        for ids, first_row, deleted in (range(900), 0, [5]), (range(900, 1000), 900, []), ([], 0, range(6, 50)):
            ids, new = put(ids, first_row)
            store.upsert(ids, VECTORS[new], list(map(str, new)))
            store.delete(deleted)
            for id in deleted:
                del rows[id]
        ids, new = put([7, *range(100, 150), 5000], 1000)
        store.upsert(ids, VECTORS[new], list(map(str, new)))
        store.delete([5000])
        del rows[5000]
        graph, before = stopped_write(store, folder, *put(range(1000, 3000), 1100))
    whole = tmp_path_factory.mktemp("whole") / "copy"
    shutil.copytree(folder, whole)
    with vecpress.open(f"chroma:{whole}#docs") as store:
        assert len(store) == len(rows)
    after = {name: (graph / name).read_bytes() for name in FILES[:-1]}
    return folder, graph.name, before, after | {ID_MAP: (whole / graph.name / ID_MAP).read_bytes()}, rows


def torn_copy(stopped, target, last, share):
    """The store as it is when that `share` of the `last` file was written. None is before that file is opened."""
    folder, graph, before, after, rows = stopped
    shutil.copytree(folder, target, dirs_exist_ok=True)
    for name in FILES:
        data = after[name] if FILES.index(name) < FILES.index(last) else before[name]
        if name == last and share is not None:
            cut = len(after[name]) if share == 1 else int(len(after[name]) * share) // 4 * 4
            data = after[name][:cut] + (b"" if name == ID_MAP else data[cut:])
        (target / graph / name).write_bytes(data)
    return rows


@pytest.mark.parametrize(("last", "share"), STOPS)
def test_nothing_is_lost_wherever_a_save_stops(stopped, tmp_path, last, share):
    rows = torn_copy(stopped, tmp_path, last, share)
    with vecpress.open(f"chroma:{tmp_path}#docs") as store:
        assert_holds(store, rows)
    assert not [path for path in tmp_path.iterdir() if path.suffix in (".writing", ".kept", ".draft")]
    with chromadb.PersistentClient(tmp_path) as client:  # the repair is on disk
        assert len(client.get_collection("docs").get(include=["embeddings"])["embeddings"]) == len(rows)


def test_the_users_own_client_recovers_too_and_chroma_alone_would_not(stopped, tmp_path):
    rows = torn_copy(stopped, tmp_path, ID_MAP, 0.5)
    with chromadb.PersistentClient(tmp_path) as client:
        with pytest.raises(chromadb.errors.InternalError, match="hnsw segment"):
            client.get_collection("docs").count()
        assert_holds(vecpress.ChromaStore(client, "docs"), rows)


def test_the_very_first_save(tmp_path):
    with vecpress.open(f"chroma:{tmp_path}#docs", codec="float32", dim=24, index="database") as store:
        store.upsert([0], VECTORS[0], ["0"])
        graph, _ = stopped_write(store, tmp_path, range(1, 1100), list(range(1, 1100)))
    (graph / ID_MAP).touch()
    with vecpress.open(f"chroma:{tmp_path}#docs") as store:
        assert_holds(store, {row: row for row in range(1100)})
