"""Kills a writer of each embedded store at random moments, and checks the store after each kill.

Usage: python -m integration.kills [--kills 200] [faiss chroma qdrant]

The writer starts from an empty store, and adds, replaces, deletes and optimizes. So kills also hit the fitting of the
codec, the coding of waiting rows, and the saving of the index.
"""

import argparse
import itertools
import multiprocessing
import random
import tempfile
import time

import numpy as np

import vecpress

LOCATIONS = {"faiss": "faiss:{}/docs", "chroma": "chroma:{}#docs", "qdrant": "qdrant:{}#docs"}
DIM, ROWS, KEPT_TURNS, KILLS_PER_STORE = 64, 300, 9, 10


def vectors_of(turn):
    """Of the record -1, which every turn replaces, and then of the turn's own."""
    return np.random.default_rng(turn).standard_normal((ROWS + 1, DIM), np.float32)


def ids_of(turn):
    return range(turn * ROWS, (turn + 1) * ROWS)


def write(location, first_turn, acknowledge):
    store = vecpress.open(location)
    for turn in itertools.count(first_turn):
        count = ROWS + 1
        store.upsert([-1, *ids_of(turn)], vectors_of(turn), [str(turn)] * count, [{f"key{turn % 3}": [turn]}] * count)
        store.delete(ids_of(turn - KEPT_TURNS) if turn >= KEPT_TURNS else [])
        acknowledge.send(turn)
        if turn % 4 == 0:
            store.optimize()


def check(location, done):
    """Every turn up to `done` is there, and of the next one only whole records."""
    with vecpress.open(location) as store:
        records = {record.id: record for record in store}
        first = max(done + 1 - KEPT_TURNS, 0)
        sure = range((first + (done + 1 >= KEPT_TURNS)) * ROWS, (done + 1) * ROWS)
        assert {-1, *sure} <= records.keys() <= {-1, *range(first * ROWS, (done + 2) * ROWS)}
        assert int(records[-1].document) >= done
        assert len(store) == len(records)
        written = {turn: vectors_of(turn) for turn in range(first, done + 2)}
        for id, record in records.items():
            turn = int(record.document)
            vector = written[turn][0 if id < 0 else id % ROWS + 1]
            assert record.metadata == {f"key{turn % 3}": [turn]}
            assert vector @ record.vector > 0.95 * np.linalg.norm(vector) * np.linalg.norm(record.vector)
        assert [hits[0].id for hits in store.search(written[done][1:], 1)] == list(ids_of(done))


def kill_repeatedly(location, kills, draw, longest_wait=1.0):
    context = multiprocessing.get_context(
        "forkserver" if "forkserver" in multiprocessing.get_all_start_methods() else "spawn"
    )
    done = -1
    for _ in range(kills):
        turns, acknowledge = context.Pipe(duplex=False)
        writer = context.Process(target=write, args=(location, done + 1, acknowledge))
        writer.start()
        acknowledge.close()
        done = turns.recv()
        time.sleep(draw.uniform(0, longest_wait))
        assert writer.is_alive()
        writer.kill()
        writer.join()
        try:
            while True:
                done = turns.recv()
        except EOFError:
            check(location, done)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("stores", nargs="*", default=list(LOCATIONS), help=f"some of {', '.join(LOCATIONS)}")
    parser.add_argument("--kills", type=int, default=200)
    arguments, draw = parser.parse_args(), random.Random(0)
    multiprocessing.set_forkserver_preload(["vecpress.store", "chromadb", "qdrant_client"])
    for store in arguments.stores:
        for start in range(0, arguments.kills, KILLS_PER_STORE):
            with tempfile.TemporaryDirectory() as folder:
                kill_repeatedly(LOCATIONS[store].format(folder), min(KILLS_PER_STORE, arguments.kills - start), draw)
        print(f"{store}: nothing was lost or torn in {arguments.kills} kills", flush=True)


if __name__ == "__main__":
    main()
