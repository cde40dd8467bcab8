"""Every operation of a store, at several sizes, against the same kind of store holding floats."""

import json
import sqlite3
import tempfile
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import count, cycle
from operator import call
from pathlib import Path
from typing import Any

import faiss
import numpy as np

import vecpress
from benchmarks import harness
from vecpress.arrays import unit_rows
from vecpress.index import VectorIndex

K = 10
BATCH = 100
SAMPLE = 5000
ROUNDS, ROUND_SECONDS = 8, 0.015
OPERATIONS = ["load", "upsert", "delete", "get", "search", "1% filter", "50% filter", "open"]


class FloatStore:
    """What one would write by hand: a flat FAISS index, and a SQLite table that makes each write durable."""

    def __init__(self, folder: Path, dim: int) -> None:
        folder.mkdir(exist_ok=True)
        self.file, self.changed = folder / "index.faiss", False
        self.index = (
            faiss.read_index(str(self.file)) if self.file.exists() else faiss.index_factory(dim, "IDMap,Flat", 0)
        )
        self.table = sqlite3.connect(folder / "records.sqlite")
        self.table.executescript(
            "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; CREATE TABLE IF NOT EXISTS records "
            "(row INTEGER PRIMARY KEY, id TEXT UNIQUE, document TEXT, metadata TEXT, vector BLOB)"
        )
        self.selectors: dict[str, Any] = {}

    def upsert(
        self, ids: Sequence[str], vectors: np.ndarray, documents: Sequence[str], metadata: Sequence[dict]
    ) -> None:
        first = self.table.execute("SELECT coalesce(max(row) + 1, 0) FROM records").fetchone()[0]
        with self.table:
            rows = zip(count(first), ids, documents, map(json.dumps, metadata), map(bytes, vectors))
            self.table.executemany("INSERT INTO records VALUES (?, ?, ?, ?, ?)", rows)
        self.index.add_with_ids(vectors, np.arange(first, first + len(ids)))
        self.changed = True

    def delete(self, ids: Sequence[str]) -> None:
        with self.table:
            rows = self.table.execute("DELETE FROM records WHERE id = ? RETURNING row", ids).fetchall()
        self.index.remove_ids(np.array(rows).ravel())

    def get(self, ids: Sequence[str]) -> list[tuple]:
        found = self.table.execute("SELECT id, vector, document, metadata FROM records WHERE id = ?", ids)
        return [(id, np.frombuffer(vector, np.float32), text, json.loads(fields)) for id, vector, text, fields in found]

    def search(self, query: np.ndarray, k: int, where: dict | None = None) -> list[tuple]:
        if where and (key := str(where)) not in self.selectors:
            rows = self.table.execute("SELECT row FROM records WHERE metadata ->> 'group' < ?", [where["group"]["$lt"]])
            self.selectors[key] = faiss.IDSelectorBatch(np.array([row for (row,) in rows], np.int64))
        options = faiss.SearchParameters(sel=self.selectors[key]) if where else None
        scores, rows = self.index.search(query[None], k, params=options)
        score_of = dict(zip(rows[0].tolist(), scores[0].tolist(), strict=True))
        query_text = f"SELECT row, id, document, metadata FROM records WHERE row IN ({','.join('?' * len(score_of))})"
        found = self.table.execute(query_text, list(score_of))
        return sorted(((score_of[row], id, text, json.loads(fields)) for row, id, text, fields in found), reverse=True)

    def optimize(self) -> None:
        faiss.write_index(self.index, str(self.file))
        self.changed = False

    def close(self) -> None:
        if self.changed:
            self.optimize()
        self.table.close()


def embeddings(data: Path, dim: int) -> tuple[np.ndarray, np.ndarray]:
    """100,000 documents and 2,000 queries: MiniLM's own, or those projected at random into another dimension."""
    documents, queries = harness.load(data, "minilm")
    documents = np.vstack([documents, harness.load(data, "scifact", len(queries)).documents])
    projection = np.random.default_rng(0).standard_normal((documents.shape[1], dim), np.float32)
    if dim == documents.shape[1]:
        return documents, queries
    return unit_rows(documents @ projection), unit_rows(queries @ projection)


def records(rows: range, vectors: np.ndarray) -> tuple[list[str], np.ndarray, list[str], list[dict]]:
    texts = [f"The text of record {row}, which is about as long as a definition in a dictionary." for row in rows]
    return (
        [f"record-{row}" for row in rows],
        vectors,
        texts,
        [{"group": row % 100, "source": "wordnet"} for row in rows],
    )


def seconds(job: Callable[[], object]) -> float:
    start = time.perf_counter()
    job()
    return time.perf_counter() - start


def seconds_a_call(jobs: dict[Any, Callable[[], object]]) -> dict[Any, float]:
    """Each job's median time. A job is repeated for a moment, and then the next takes its turn."""
    times: dict[Any, list[float]] = {name: [] for name in jobs}
    for job in jobs.values():
        job()
    for _ in range(ROUNDS):
        for name, job in jobs.items():
            stop = time.perf_counter() + ROUND_SECONDS
            while time.perf_counter() < stop:
                times[name].append(seconds(job))
    return {name: float(np.median(each)) for name, each in times.items()}


def searching(store: Any, queries: np.ndarray, where: dict | None = None) -> Callable[[], object]:
    stream = cycle(queries)
    return lambda: store.search(next(stream), K, where)


def search_each(store: vecpress.Store, queries: np.ndarray) -> None:
    for query in queries:
        store.search(query)


def measure(openers: list[Callable[[], Any]], vectors: np.ndarray, queries: np.ndarray) -> dict[tuple[str, int], float]:
    """The seconds of each operation, for each of the stores."""
    stores, rows, times = [opener() for opener in openers], len(vectors), {}
    everything = records(range(rows), vectors)
    for side, store in enumerate(stores):
        times["load", side] = seconds(lambda store=store: (store.upsert(*everything), store.optimize()))
    wanted = cycle([[everything[0][row]] for row in np.random.default_rng(0).integers(rows, size=1000)])
    reads: dict[tuple[str, int], Callable[[], object]] = {}
    for side, store in enumerate(stores):
        reads["get", side] = lambda store=store: store.get(next(wanted))
        reads["search", side] = searching(store, queries)
        for share in 1, 50:
            reads[f"{share}% filter", side] = searching(store, queries, {"group": {"$lt": share}})
    times |= seconds_a_call(reads)
    writes: dict[tuple[str, int], list[float]] = {}
    for row in range(15):
        new = records(range(rows + row, rows + row + 1), queries[row : row + 1])
        for side, store in enumerate(stores):
            writes.setdefault(("upsert", side), []).append(seconds(partial(store.upsert, *new)))
            writes.setdefault(("delete", side), []).append(seconds(partial(store.delete, new[0])))
    for store in stores:
        store.close()

    def reopen(opener: Callable[[], Any]) -> None:
        store = opener()
        store.search(queries[0], K)
        store.close()

    times |= harness.best_times({("open", side): partial(reopen, opener) for side, opener in enumerate(openers)}, 2)
    return times | {name: float(np.median(each)) for name, each in writes.items()}


def compare(kind: str, folder: Path, sample: np.ndarray, codec: vecpress.Codec) -> list[Callable[[], Any]]:
    """How to open our store, and its yardstick."""
    if kind == "faiss":
        ours = partial(vecpress.open, f"faiss:{folder / 'ours'}", codec=codec)
        return [ours, partial(FloatStore, folder / "floats", codec.dim)]
    ours, floats = (f"{kind}:{folder / name}#docs" for name in ("ours", "floats"))
    vecpress.open(ours, codec=codec, sample=sample).close()
    vecpress.open(floats, codec="float32", dim=codec.dim, plain=True).close()
    return [partial(vecpress.open, ours), partial(vecpress.open, floats, plain=True)]


def shown(duration: float) -> str:
    unit, scale = ("s", 1) if duration >= 1 else ("ms", 1e3) if duration >= 1e-3 else ("µs", 1e6)
    return f"{duration * scale:.0f} {unit}" if duration * scale >= 10 else f"{duration * scale:.1f} {unit}"


def overhead(vectors: np.ndarray, queries: np.ndarray) -> list[list[str]]:
    """What `Store.search` adds to the index's own search, and what filters cost."""
    with tempfile.TemporaryDirectory() as folder, vecpress.open(f"faiss:{folder}") as store, vecpress.open() as memory:
        for each in store, memory:
            each.load(*records(range(len(vectors)), vectors))
        index = VectorIndex(store.codec)
        index.add(np.arange(len(vectors)), store.codec.encode(vectors))
        index.optimize()
        first = seconds(searching(store, queries, {"group": 0}))
        store.search(queries[-BATCH:], K)
        stream, bounds = cycle(queries), count()
        ids = cycle([f"record-{row}" for row in np.random.default_rng(0).permutation(len(vectors))])
        times = seconds_a_call(
            {
                "the index alone": lambda: index.search(next(stream)[None], K),
                "`faiss:DIR`": searching(store, queries),
                "the same, for hits that were seen lately": searching(store, queries[-BATCH:]),
                "in memory": searching(memory, queries),
                "a repeated filter that passes 1%": searching(store, queries, {"group": {"$lt": 1}}),
                "a repeated filter that passes 50%": searching(store, queries, {"group": {"$lt": 50}}),
                "a new filter each time, 1%": lambda: store.search(
                    next(stream), K, {"group": {"$lt": 1 - next(bounds) / 1e9}}
                ),
                "a batch, for each query": lambda: store.search(queries[-BATCH:], K),
                "`get` one record": lambda: store.get(next(ids)),
                "the same, without its vector": lambda: store.get(next(ids), vectors=False),
            }
        )
        with ThreadPoolExecutor(2) as pool:
            halves = [partial(search_each, store, half) for half in np.array_split(queries, 2)]
            jobs = {
                "a stream of queries, for each": partial(search_each, store, queries),
                "the same from two Python threads": lambda: list(pool.map(call, halves)),
            }
            times |= {name: each / len(queries) for name, each in harness.best_times(jobs, 5).items()}
    times["a batch, for each query"] /= BATCH
    times["the first filter on a field"] = first
    return [[name, shown(each), f"{each / times['`faiss:DIR`']:,.2f}"] for name, each in times.items()]


def main() -> None:
    parser = harness.command_line(__doc__)
    parser.add_argument("--store", choices=["faiss", "qdrant", "chroma", "overhead"], default="faiss")
    parser.add_argument("--rows", type=int, nargs="+", default=[1, 1000, 100_000])
    parser.add_argument("--dims", type=int, nargs="+", default=[100, 384, 1536])
    options = parser.parse_args()
    vecpress.set_threads(1)
    faiss.omp_set_num_threads(1)
    if options.store == "overhead":
        table = overhead(*embeddings(options.data, 384))
        harness.report("store", "overhead", ["Call", "Time", "Against `faiss:DIR`"], table, options.publish)
        return
    for dim in options.dims:
        table = []
        vectors, queries = embeddings(options.data, dim)
        codec = vecpress.codec("trellis", dim).fit(vectors[:SAMPLE])
        for warming, rows in [(True, 1), (True, 200), *((False, rows) for rows in options.rows)]:
            with tempfile.TemporaryDirectory() as folder:
                times = measure(compare(options.store, Path(folder), vectors[:SAMPLE], codec), vectors[:rows], queries)
            if not warming:
                cells = [f"{shown(times[name, 0])} ({times[name, 0] / times[name, 1]:.2g})" for name in OPERATIONS]
                table.append([f"{dim:,}", f"{rows:,}", *cells])
        harness.report("store", f"{options.store}-{dim}", ["Dim", "Rows", *OPERATIONS], table, options.publish)


if __name__ == "__main__":
    main()
