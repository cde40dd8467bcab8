"""The local store under kills, full and read-only disks, threads, processes and forks.

VECPRESS_TEST_KILLS sets how many times the writer is killed.
"""

import multiprocessing
import os
import random
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import count
from pathlib import Path

import numpy as np
import pytest

import vecpress
from vecpress.adapters.local import changes
from vecpress.errors import StorageError
from vecpress.store import fitting, memory
from vecpress.testing.model import embeddings

pytestmark = pytest.mark.skipif(not hasattr(os, "fork"), reason="these tests fork; the store itself does not")

KILLS = int(os.environ.get("VECPRESS_TEST_KILLS", "30"))
DIM = 16
POOL = embeddings(1000, DIM)
NOBODY = 65534


@pytest.fixture
def location(tmp_path):
    warm = vecpress.open(codec="float32")  # so that no child has to load the kernels
    warm.load(range(1000), POOL)
    warm.search(POOL[0])
    return f"faiss:{tmp_path / 'store'}"


@pytest.fixture
def frequent_snapshots(monkeypatch):
    monkeypatch.setattr(memory, "MIN_SAVED_ROWS", 40)


def start(job, *arguments):
    process = multiprocessing.get_context("fork").Process(target=job, args=arguments, daemon=True)
    process.start()
    return process


def finish(*processes):
    for process in processes:
        process.join(120)
        assert process.exitcode == 0


def write(store, ids, step):
    """Each record's vector, text and metadata all tell the step that wrote it."""
    store.upsert(ids, POOL[[step % 1000] * len(ids)], [f"step {step}"] * len(ids), [{"step": step}] * len(ids))


def steps_in(store):
    records = list(store)
    for record in records:
        assert record.document == f"step {record.metadata['step']}"
        assert np.array_equal(record.vector, POOL[record.metadata["step"] % 1000])
    assert len(store) == len(records)
    assert {hit.id for hit in store.search(POOL[0], k=10_000, exact=True)} == {record.id for record in records}
    return {record.id: record.metadata["step"] for record in records}


def planned(step):
    draw = random.Random(step)
    return draw.random() < 0.25, draw.sample(range(300), draw.choice([1, 5, 60]))


def after(steps, step):
    deletes, ids = planned(step)
    return {id: at for id, at in steps.items() if id not in ids} | ({} if deletes else dict.fromkeys(ids, step))


@pytest.mark.usefixtures("frequent_snapshots")
def test_a_killed_writer_loses_nothing_and_half_applies_nothing(location, tmp_path):
    acknowledged = multiprocessing.RawValue("q", 0)

    def writer():
        for _ in count():
            with vecpress.open(location, codec="float32", refine="float32", metric="l2") as store:
                for _ in range(20):
                    deletes, ids = planned(acknowledged.value)
                    store.delete(ids) if deletes else write(store, ids, acknowledged.value)
                    acknowledged.value += 1

    draw, expected, done = random.Random(0), {}, 0
    for kill in range(KILLS):
        process = start(writer)
        while kill > 5 and acknowledged.value == done and process.is_alive():
            time.sleep(0.002)
        time.sleep(draw.uniform(0, 0.04))
        assert process.is_alive()
        process.kill()
        process.join()
        for step in range(done, acknowledged.value):
            expected = after(expected, step)
        done = acknowledged.value
        with vecpress.open(location) as store:
            assert steps_in(store) in (expected, after(expected, done))
    assert done >= KILLS - 6
    with vecpress.open(location) as store:
        store.optimize()
    assert len(list((tmp_path / "store").glob("index*"))) == 1


def test_a_writer_that_is_killed_while_it_fits_loses_nothing(location, monkeypatch, tmp_path):
    monkeypatch.setattr(fitting, "MIN_WAITING", 300)
    vectors, draw = embeddings(1000, 64), random.Random(0)
    vecpress.open(sample=vectors).load(range(1000), vectors)  # so that no child has to load the kernels

    def writer(place):
        with vecpress.open(place) as store:
            store.upsert(range(290), vectors[:290])
            began.set()
            store.upsert(range(290, 400), vectors[290:400])

    for kill in range(KILLS // 3):
        began, place = multiprocessing.Event(), f"{location}{kill}"
        process = start(writer, place)
        assert began.wait(60)
        time.sleep(draw.uniform(0, 0.06))
        process.kill()
        process.join()
        with vecpress.open(place) as store:
            assert len(store) in (290, 400)
            assert [hits[0].id for hits in store.search(vectors[: len(store)], k=1)] == list(range(len(store)))


@pytest.mark.parametrize(
    ("rows", "room"), [(500, 50_000), (5000, 50_000), (1, 0), (1, 5000)], ids=["small", "large", "none", "little"]
)
def test_a_store_on_a_full_disk_opens_changes_nothing_and_recovers(location, rows, room):
    import resource

    def fill():
        _, usual = resource.getrlimit(resource.RLIMIT_FSIZE)
        resource.setrlimit(resource.RLIMIT_FSIZE, (room, usual))
        with vecpress.open(location) as store:
            with pytest.raises(StorageError):
                write(store, range(rows), 1)
            assert steps_in(store) == dict.fromkeys(range(10), 0)
            resource.setrlimit(resource.RLIMIT_FSIZE, (usual, usual))
            write(store, [0], 2)

    with vecpress.open(location, codec="float32", metric="l2") as store:
        write(store, range(10), 0)
    finish(start(fill))
    with vecpress.open(location) as store:
        assert steps_in(store) == dict.fromkeys(range(10), 0) | {0: 2}


def test_a_read_only_folder_can_be_searched_and_refuses_writes(location):
    def reader():
        if os.getuid() == 0:  # root may write anywhere
            os.setuid(NOBODY)
        with vecpress.open(location) as store:
            for call in lambda: write(store, [0], 1), store.clear, lambda: vecpress.open(f"{location}/new"):
                with pytest.raises(StorageError):
                    call()
            assert steps_in(store) == dict.fromkeys(range(300), 0)
            assert store.count({"step": 0}) == 300

    with tempfile.TemporaryDirectory() as folder:
        location = f"faiss:{folder}"
        with vecpress.open(location, codec="float32", metric="l2") as store:
            write(store, range(300), 0)
            steps_in(store)
        for path in [*Path(folder).iterdir(), Path(folder)]:
            path.chmod(0o555)
        finish(start(reader))


READS = {
    "get": lambda store: store.get([0])[0].metadata["step"],
    "get without vectors": lambda store: store.get([0], vectors=False)[0].metadata["step"],
    "search": lambda store: store.search(POOL[0])[0].metadata["step"],
    "iterate": lambda store: next(iter(store)).metadata["step"],
    "count": lambda store: store.count({"step": 1}),
}


@pytest.mark.parametrize("read", READS.values(), ids=READS)
def test_a_reader_that_may_not_write_follows_a_writer(location, monkeypatch, read):
    with vecpress.open(location, codec="float32", metric="l2") as store:
        write(store, [0], 0)
    monkeypatch.setattr(os, "access", lambda *_: False)
    with vecpress.open(location) as reader:
        assert read(reader) == 0
        monkeypatch.undo()
        with vecpress.open(location) as writer:
            write(writer, [0], 1)
            assert read(reader) == 1


@pytest.mark.parametrize("in_memory", [False, True])
def test_an_interrupted_write_changes_nothing(location, in_memory, monkeypatch):
    store = vecpress.open(None if in_memory else location, codec="float32", metric="l2")
    write(store, range(5), 0)

    def interrupt(*_):
        monkeypatch.undo()
        raise KeyboardInterrupt

    monkeypatch.setattr(changes, "append", interrupt)
    with pytest.raises(KeyboardInterrupt):
        write(store, range(3, 8), 1)
    write(store, [9], 2)
    assert steps_in(store) == dict.fromkeys(range(5), 0) | {9: 2}


def check_search(store, where):
    """All 50 records are always rewritten together, so any answer shows one step."""
    hits = store.search(POOL[0], k=50, where=where)
    (step,) = {hit.metadata["step"] for hit in hits}
    assert sorted(hit.id for hit in hits) == list(range(50))
    assert hits[0].score == pytest.approx(-np.sum((POOL[0] - POOL[step % 1000]) ** 2), abs=1e-3)
    for record in store.get(range(50)):
        assert np.array_equal(record.vector, POOL[record.metadata["step"] % 1000])
    assert len({record.document for record in store.get(range(1000), vectors=False)}) == 1


@pytest.mark.usefixtures("frequent_snapshots")
@pytest.mark.parametrize("in_memory", [False, True])
def test_threads_search_during_writes(location, in_memory):
    store, stop = vecpress.open(None if in_memory else location, codec="float32", metric="l2"), threading.Event()
    write(store, range(50), 0)

    def search(where):
        while not stop.wait(0.0005):
            check_search(store, where)

    with ThreadPoolExecutor(4) as pool:
        searches = [pool.submit(search, where) for where in [None, {"step": {"$gte": 0}}] * 2]
        try:
            for step in range(100):
                write(store, range(50), step)
        finally:
            stop.set()
    assert [each.result() for each in searches] == [None] * 4


@pytest.mark.usefixtures("frequent_snapshots")
def test_a_process_searches_while_another_writes(location):
    store = vecpress.open(location, codec="float32", metric="l2")
    write(store, range(50), 0)
    writer = start(lambda: [write(store, range(50), step) for step in range(100)])
    while writer.is_alive():
        check_search(store, {"step": {"$gte": 0}})
        time.sleep(0.0005)
    finish(writer)
    assert steps_in(store) == dict.fromkeys(range(50), 99)


@pytest.mark.usefixtures("frequent_snapshots")
def test_processes_create_and_fill_one_store_at_once(location):
    def worker(number):
        with vecpress.open(location, codec="float32", metric="l2") as store:
            for first in range(number * 200, number * 200 + 200, 10):
                write(store, range(first, first + 10), number)

    finish(*(start(worker, number) for number in range(4)))
    with vecpress.open(location) as store:
        assert steps_in(store) == {id: id // 200 for id in range(800)}


def test_a_forked_child_writes_on_after_its_parent_closes(location):
    store, wrote, closed = (
        vecpress.open(location, codec="float32", metric="l2"),
        *(multiprocessing.Event() for _ in "ab"),
    )
    write(store, [0], 0)

    def child():
        write(store, [1], 1)
        wrote.set()
        closed.wait(60)
        write(store, [2], 2)

    process = start(child)
    assert wrote.wait(60)
    assert steps_in(store) == {0: 0, 1: 1}
    store.close()
    closed.set()
    finish(process)
    with vecpress.open(location) as store:
        assert steps_in(store) == {0: 0, 1: 1, 2: 2}


def test_a_forked_child_has_its_own_store_in_memory(location):
    store = vecpress.open(codec="float32", metric="l2")
    write(store, [0], 0)

    def child():
        write(store, [1], 1)
        assert steps_in(store) == {0: 0, 1: 1}

    finish(start(child))
    assert steps_in(store) == {0: 0}
