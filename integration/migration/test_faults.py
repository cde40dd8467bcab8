"""Migrations under kills and full disks, and their memory.

VECPRESS_TEST_KILLS sets how many times a migration into each target is killed.
"""

import multiprocessing
import os
import random
import shutil
import sys
import time
import tracemalloc
from contextlib import contextmanager
from importlib import import_module

import numpy as np
import pytest

import vecpress
from integration.migration.applications import KINDS, application
from tests.migration.samples import make_rows, unit_vectors, write_jsonl
from vecpress.errors import StorageError
from vecpress.migration import scan

KILLS = int(os.environ.get("VECPRESS_TEST_KILLS", "3"))
ROWS = 1100  # Chroma first saves its graph at 1,000
CHILDREN = "integration.migration.children"
TARGETS = {
    "local": ("faiss:{}/store", "int8"),
    "qdrant": ("qdrant:{}/db#docs", "int8"),
    "chroma": ("chroma:{}/db#docs", "int8"),
    "plain-qdrant": ("qdrant:{}/db#docs", "none"),
    "plain-chroma": ("chroma:{}/db#docs", "none"),
    "stock": ("faiss:{}/v.faiss", "int8"),
    "parquet": ("{}/out.parquet", None),
}
PROCESSES = multiprocessing.get_context("spawn" if sys.platform == "win32" else "forkserver")
PROCESSES.set_forkserver_preload([CHILDREN])


@contextmanager
def child(function, *arguments):
    """Yields the pipe from a process that is killed at the end."""
    ours, theirs = PROCESSES.Pipe(duplex=False)
    code = f"import {CHILDREN} as children; children.{function}(*arguments)"
    process = PROCESSES.Process(target=exec, args=(code, {"arguments": (theirs, *arguments)}))
    process.start()
    theirs.close()
    try:
        yield ours
    finally:
        process.kill()
        process.join()
        ours.close()


def migrate(*arguments):
    """The outcome, and the seconds that it took."""
    with child("migrate", *arguments) as pipe:
        pipe.recv()
        start = time.monotonic()
        return pipe.recv(), time.monotonic() - start


def finished_records(target):
    with child("read_if_finished", target) as pipe:
        return pipe.recv()


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    return write_jsonl(tmp_path_factory.mktemp("source") / "rows.jsonl", make_rows(ROWS))


@pytest.mark.parametrize("kind", TARGETS)
def test_after_any_kill_the_same_command_ends_with_the_same_store(source, tmp_path, kind):
    """Kills come in runs of up to three, so that some hit a run that is itself resuming."""
    target, codec = TARGETS[kind][0].format(tmp_path), TARGETS[kind][1]
    problems, seconds = migrate(source, target, codec)
    expected = finished_records(target)
    assert (problems, len(expected)) == ([], ROWS)
    chance, kills = random.Random(0), 0
    while kills < KILLS:
        shutil.rmtree(tmp_path)
        tmp_path.mkdir()
        for _ in range(chance.randint(1, 3)):
            with child("migrate", source, target, codec) as pipe:
                pipe.recv()
                start = time.monotonic()
                if pipe.poll(chance.uniform(0, seconds)):  # too late: the machine has become faster
                    seconds = (seconds + time.monotonic() - start) / 2
                else:
                    kills += 1
            assert finished_records(target) in (None, expected)
        assert migrate(source, target, codec)[0] == []
        assert finished_records(target) == expected


@pytest.mark.parametrize("kind", [name for name, kind in KINDS.items() if not kind.excludes_other_processes])
def test_under_a_steady_writer_and_kills_the_last_pass_leaves_no_difference(request, tmp_path, kind):
    """The application runs in this process, and each migration in another."""
    url = request.getfixturevalue(kind.replace(" ", "_")) if "server" in kind else None
    vectors, chance = unit_vectors(300 if kind == "qdrant-client" else ROWS), random.Random(0)  # it syncs each point
    with application(kind, tmp_path, 16, url) as app:
        app.load(vectors, [f"text {row}" for row in range(len(vectors))])
        with app.writing(vectors, pause=0.05) as rounds:
            problems, seconds = migrate(app.source, f"faiss:{tmp_path}/local", "int8")
            assert problems == []
            for sync in (False, True):
                for _ in range(max(KILLS // 2, 1)):
                    with child("migrate", app.source, app.target, "int8", None, True) as pipe:
                        pipe.recv()
                        if pipe.poll(chance.uniform(0, seconds / (1 + sync))):
                            assert pipe.recv() == []
                assert migrate(app.source, app.target, "int8", None, True)[0] == []
        assert rounds
        for target in (app.target, f"faiss:{tmp_path}/local"):
            assert migrate(app.source, target, None, None, True)[0] == []
            with child("verify", app.source, target) as pipe:
                assert pipe.recv() == []


def test_qdrants_engine_is_migrated_beside_a_writer_in_the_same_process(tmp_path):
    with application("qdrant engine", tmp_path, 16) as app:
        app.load(vectors := unit_vectors(ROWS), ["text"] * ROWS)
        with app.writing(vectors, pause=0.01) as rounds:
            assert [vecpress.migrate(app.source, app.target, "int8", sync=True).problems for _ in range(2)] == [[], []]
        assert rounds
        assert vecpress.migrate(app.source, app.target, sync=True).problems == []
        assert vecpress.verify(app.source, app.target).problems == []


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no limit on the size of a process's files")
@pytest.mark.parametrize("kind", ["local", "qdrant", "chroma", "stock", "parquet"])
def test_a_full_disk_is_a_clear_error_and_the_run_resumes(tmp_path, kind):
    np.save(tmp_path / "v.npy", unit_vectors(2000, 256))
    arguments = tmp_path / "v.npy", TARGETS[kind][0].format(tmp_path), TARGETS[kind][1]
    error, _ = migrate(*arguments, 400_000)
    assert isinstance(error, StorageError)
    assert tmp_path.name in str(error)
    assert finished_records(arguments[1]) is None
    assert migrate(*arguments)[0] == []


def test_memory_grows_by_little_more_than_a_hash_a_row(tmp_path, monkeypatch):
    """Parquet, as a target, holds nothing in memory. benchmarks/migration.py measures whole processes."""
    monkeypatch.setattr(scan, "SAMPLE_ROWS", 1000)
    import_module("vecpress.sources.files.parquet")
    peaks = {}
    for rows in (100, 12_000, 48_000):
        np.save(tmp_path / "v.npy", unit_vectors(rows, 32))
        tracemalloc.start()
        assert vecpress.migrate(tmp_path / "v.npy", tmp_path / f"{rows}.parquet", queries=unit_vectors(5, 32)).ok
        peaks[rows] = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert peaks[48_000] - peaks[12_000] < 36_000 * 48
