"""A store in PostgreSQL beside pgvector's `vector`, `halfvec` and binary index: size, load, queries and warm-up."""

import struct
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import psycopg
from psycopg.adapt import Dumper
from psycopg.types import TypeInfo

import vecpress
from benchmarks import harness, synthetic
from integration.postgres.server import Database, any_server
from vecpress.arrays import unit_rows

RECALL, QUERIES, FILTERED_QUERIES, WRITES, ROUNDS = 0.96, 500, 100, 200, 3
EF_SEARCH = (10, 15, 20, 25, 30, 40, 50, 60, 80, 100, 150, 200, 300, 500, 1000)
STORE_RECALLS = (None, 0.96, 0.97, 0.98, 0.99)
SHARES = {"tenth": 10, "hundredth": 100}  # a field, and how many values it has
SERVER = {"fsync": "on", "shared_buffers": "6GB", "maintenance_work_mem": "4GB", "max_wal_size": "16GB", "jit": "off"}
NEW_CLIENT = """
import sys, time, numpy, vecpress
start = time.perf_counter()
store = vecpress.open(sys.stdin.read(), cache=sys.argv[1] or None, read_only=True)
assert store.search(numpy.ones(store.dim))
print(time.perf_counter() - start)
"""
Search = Callable[[int, np.ndarray], list[int]]  # a query's number and its vector


class Way(NamedTuple):
    """One way to search, at the cheapest setting that reaches the recall, or else at its best."""

    name: str
    recall: float
    run: Callable[[], object]  # all the queries


class Baseline:
    """A pgvector table, loaded by binary COPY before its index is built. The rows are unit vectors, so <#> serves."""

    def __init__(self, url: str, name: str, documents: np.ndarray) -> None:
        self.url, self.name, self.dim = url, name, documents.shape[1]
        self.type, self.table = "halfvec" if name == "halfvec" else "vector", f"plain_{name}"
        indexed = f"(binary_quantize(embedding)::bit({self.dim})) bit_hamming_ops"
        indexed = indexed if name == "binary" else f"embedding {self.type}_ip_ops"
        self.connection = connection = self.connect()
        start = time.perf_counter()
        columns = f"id int PRIMARY KEY, tenth int2, hundredth int2, embedding {self.type}({self.dim})"
        connection.execute(f"CREATE TABLE {self.table} ({columns})")
        with connection.cursor().copy(f"COPY {self.table} FROM STDIN (FORMAT BINARY)") as copy:
            copy.set_types(["int4", "int2", "int2", self.type])
            for id, vector in enumerate(documents):
                copy.write_row((id, id % 10, id % 100, vector))
        connection.execute(f"CREATE INDEX ON {self.table} USING hnsw ({indexed})")
        self.seconds = time.perf_counter() - start
        connection.execute(f"VACUUM ANALYZE {self.table}")
        [self.bytes] = connection.execute("SELECT pg_total_relation_size(%s)", (self.table,)).fetchone()
        for field in SHARES:
            connection.execute(f"CREATE INDEX ON {self.table} ({field})")

    def connect(self) -> psycopg.Connection:
        connection = psycopg.connect(self.url, autocommit=True)
        kind, number = TypeInfo.fetch(connection, self.type), ">f2" if self.type == "halfvec" else ">f4"
        kind.register(connection)

        class VectorDumper(Dumper):
            format, oid = psycopg.pq.Format.BINARY, kind.oid

            def dump(self, vector: np.ndarray) -> bytes:
                return struct.pack(">HH", len(vector), 0) + vector.astype(number).tobytes()

        connection.adapters.register_dumper(np.ndarray, VectorDumper)
        return connection

    def searches(self, field: str | None = None, exact: bool = False) -> Iterable[tuple[str, Search]]:
        """Ever dearer settings, on a connection of their own."""
        connection, where = self.connect(), f"WHERE {field} = %(value)s::int2" if field else ""
        connection.execute("SET hnsw.iterative_scan = relaxed_order" if field else "RESET hnsw.iterative_scan")
        connection.execute("SET enable_indexscan = off" if exact else "SET enable_bitmapscan = off")
        connection.execute("SET enable_seqscan = off; SET plan_cache_mode = force_generic_plan")
        if field and not exact:  # the B-tree is kept from the planner, so that each way is timed as itself
            where = f"WHERE {field} + 0 = %(value)s"
        for ef_search in (0,) if exact else EF_SEARCH:
            rows = f"{self.table} {where}"
            if self.name == "binary":
                distance = f"binary_quantize(embedding)::bit({self.dim}) <~> binary_quantize(%(query)b::vector)"
                rows = f"(SELECT * FROM {rows} ORDER BY {distance} LIMIT {ef_search}) candidates"
            connection.execute(f"SET hnsw.ef_search = {ef_search or 40}")
            statement = f"SELECT id FROM {rows} ORDER BY embedding <#> %(query)b LIMIT 10"
            setting = "exact, by a B-tree" if exact else f"ef_search={ef_search}{', iterative' * bool(field)}"
            yield f"{self.name}, {setting}", partial(self.search, connection.cursor(binary=True), statement, field)

    def search(self, cursor: Any, statement: str, field: str | None, number: int, query: np.ndarray) -> list[int]:
        values = {"query": query, "value": number % SHARES.get(field, 1)}
        return [id for (id,) in cursor.execute(statement, values, prepare=True).fetchall()]

    def write(self, id: int, vector: np.ndarray) -> None:
        self.connection.execute(f"INSERT INTO {self.table} VALUES (%s, 0, 0, %b)", (id, vector), prepare=True)


def store_searches(
    location: str, opened: list[vecpress.Store], field: str | None = None
) -> Iterable[tuple[str, Search]]:
    for recall in STORE_RECALLS:
        opened.append(store := vecpress.open(location, recall=recall))

        def search(number: int, query: np.ndarray, store: vecpress.Store = store) -> list[int]:
            return [hit.id for hit in store.search(query, where=field and {field: number % SHARES[field]})]

        yield f"vecpress{f', recall={recall}' if recall else ''}", search


def tuned(searches: Iterable[tuple[str, Search]], queries: np.ndarray, truth: np.ndarray) -> tuple[Way, Search]:
    for name, search in searches:

        def run(search: Search = search) -> np.ndarray:
            return np.array([(search(*each) + [-1] * 10)[:10] for each in enumerate(queries)])

        way = Way(name, harness.recall(run(), truth), run)
        if way.recall >= RECALL:
            break
    return way, search


def milliseconds(ways: list[Way], count: int) -> list[float]:
    times = harness.best_times({way.name: way.run for way in ways}, ROUNDS)
    return [1000 * times[way.name] / count for way in ways]


def after_writes(writers: list[tuple[Callable, Search]], queries: np.ndarray, first_id: int) -> np.ndarray:
    """The mean milliseconds [n, 2] of a one-row write, and of the query that follows it. The contestants take turns."""
    times = np.zeros((len(writers), 2))
    for block in np.array_split(np.arange(WRITES), ROUNDS * 2):
        for spent, (write, search) in zip(times, writers, strict=True):
            for number in block.tolist():
                start = time.perf_counter()
                write(first_id + number, queries[-1 - number])
                middle = time.perf_counter()
                search(number, queries[number])
                spent += middle - start, time.perf_counter() - middle
    return 1000 * times / WRITES


def under_policy(url: str, data: harness.Dataset) -> list[str]:
    """A row of the filters' table: row-level security shows a tenth of the records."""
    with psycopg.connect(url) as connection:
        connection.execute("""CREATE POLICY tenth ON filtered USING (metadata->>'tenth' = '0');
            ALTER TABLE filtered ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY""")
    visible = harness.Dataset(data.documents[::10], data.queries[: FILTERED_QUERIES // 5])
    with vecpress.open(f"{url}#filtered") as store:
        searches = [("vecpress, by a policy", lambda _, query: [hit.id for hit in store.search(query)])]
        way, _ = tuned(searches, visible.queries, 10 * harness.true_neighbours(visible))
        return ["10%", way.name, f"{way.recall:.3f}", f"{milliseconds([way], len(visible.queries))[0]:.2f}", ""]


def first_answer(location: str, cache: Path | str) -> float:
    run = subprocess.run(
        [sys.executable, "-c", NEW_CLIENT, str(cache)], input=location, text=True, stdout=subprocess.PIPE, check=True
    )
    return float(run.stdout)


def measure(url: str, data: harness.Dataset, names: list[str], report: Callable[..., None]) -> None:
    documents, count, queries = data.documents, len(data.documents), data.queries[:QUERIES]
    with vecpress.open(f"{url}#warm") as store:  # loads or compiles the kernels
        store.load(range(min(count, 20_000)), documents[:20_000])
        store.search(queries[0])
    start, stores = time.perf_counter(), list[vecpress.Store]()
    with vecpress.open(f"{url}#bare") as store:
        store.load(range(count), documents)
        store.search(queries[0])
        seconds, info = time.perf_counter() - start, store.info()
    with tempfile.TemporaryDirectory() as folder:
        with vecpress.open(f"{url}#bare", cache=(cache := Path(folder, "index"))) as store:
            store.optimize()
        firsts = [min(first_answer(f"{url}#bare", each) for _ in range(2)) for each in ("", cache)]
    with vecpress.open(f"{url}#filtered") as store:
        fields = [{field: id % values for field, values in SHARES.items()} for id in range(count)]
        store.load(range(count), documents, metadata=fields)
    baselines = [Baseline(url, name, documents) for name in names]
    base = baselines[0]

    rows = []
    for field, values in SHARES.items():
        scores = queries[:FILTERED_QUERIES] @ documents.T
        scores[np.arange(count) % values != np.arange(FILTERED_QUERIES)[:, None] % values] = -np.inf
        options = [
            each.searches(field, exact) for each in baselines if each.name != "binary" for exact in (False, True)
        ]
        options.append(store_searches(f"{url}#filtered", stores, field))
        truth = np.argpartition(scores, -10)[:, -10:]
        ways = [tuned(each, queries[:FILTERED_QUERIES], truth)[0] for each in options]
        times = milliseconds(ways, FILTERED_QUERIES)
        best = min(ms for way, ms in zip(ways[:-1], times, strict=False) if way.recall >= RECALL)
        for way, ms in zip(ways, times, strict=True):
            rows.append([f"{1 / values:.0%}", way.name, f"{way.recall:.3f}", f"{ms:.2f}", f"{best / ms:.1f}x"])

    rows.append(under_policy(url, data))

    truth = harness.true_neighbours(data._replace(queries=queries))
    options = [*(each.searches() for each in baselines), store_searches(f"{url}#bare", stores)]
    ways, searches = map(list, zip(*(tuned(each, queries, truth) for each in options), strict=True))
    times = milliseconds(ways, len(queries))
    writes = [*(each.write for each in baselines), lambda id, vector: stores[-1].upsert([id], vector[None])]
    mixed = after_writes(list(zip(writes, searches, strict=True)), data.queries, count)
    loads = [*((each.bytes, each.seconds) for each in baselines), (info["disk_bytes"], seconds)]
    header = ["", "Bytes a row", "Load and build, s", "Recall@10", "Query, ms", "Query after a write, ms", "Both, ms"]
    report(
        "overview",
        header,
        [
            [
                way.name,
                f"{size / count:,.0f} ({base.bytes / size:.1f}x)",
                f"{load:.1f} ({base.seconds / load:.1f}x)",
                f"{way.recall:.3f}",
                f"{ms:.2f} ({times[0] / ms:.1f}x)",
                f"{pair[1]:.2f} ({mixed[0, 1] / pair[1]:.1f}x)",
                f"{pair.sum():.2f} ({mixed[0].sum() / pair.sum():.1f}x)",
            ]
            for way, (size, load), ms, pair in zip(ways, loads, times, mixed, strict=True)
        ],
    )
    report("filters", ["Rows that pass", "", "Recall@10", "Query, ms", "Against pgvector's best"], rows)
    report(
        "warm-up",
        [
            "A new process",
            "First answer, s",
            f"Share of `{base.name}`'s load",
            "Share of the store's load",
            "Index, MB",
        ],
        [
            [
                name,
                f"{first:.2f}",
                f"{first / base.seconds:.3f}",
                f"{first / seconds:.2f}",
                f"{info['ram_bytes'] / 1e6:.0f}",
            ]
            for name, first in zip(("reads the codes", "with `cache=`"), firsts, strict=True)
        ],
    )
    for store in stores:
        store.close()


def dataset(folder: Path, name: str, rows: int | None) -> harness.Dataset:
    if name == "384":
        return harness.load(folder, "minilm", rows)
    if name == "million":
        return synthetic.like(harness.load(folder, "minilm").documents, rows or 1_000_000)
    real = np.vstack(harness.load(folder, "bge"))
    return synthetic.like(unit_rows(real @ np.linalg.eigh(real.T @ real).eigenvectors[:, -768:]), rows or 100_000)


def main() -> None:
    parser = harness.command_line(__doc__)
    parser.add_argument("--set", default="384", choices=["384", "768", "million"])
    parser.add_argument("--rows", type=int, help="fewer rows than the set has")
    baselines = ["vector", "halfvec", "binary"]
    parser.add_argument("--only", nargs="+", default=baselines, choices=baselines, help="ratios are to the first")
    arguments = parser.parse_args()

    def report(name: str, header: list[str], rows: list[list[str]]) -> None:
        harness.report("postgres", f"{arguments.set} {name}", header, rows, arguments.publish)

    data = dataset(arguments.data, arguments.set, arguments.rows)
    with any_server(**SERVER) as server, Database(server, pgvector=True) as database:
        measure(database.url, data, arguments.only, report)


if __name__ == "__main__":
    main()
