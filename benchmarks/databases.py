"""Compressed collections in Qdrant and Chroma against the same databases holding float32."""

import sqlite3
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import chromadb
import numpy as np
import qdrant_edge as edge

import vecpress
from benchmarks import harness
from integration.chroma.servers import ChromaServer
from vecpress.adapters.common.folders import allocated_bytes
from vecpress.evaluation.recall import GroundTruth

K, QUERIES, BATCH = 10, 1000, 2000
TURN, PASSES = 25, 2  # the queries that a store answers before the next one's turn, and the passes over all
PERCENTS, FILTERED_QUERIES = (50, 10, 1), 100  # of the records, that the filters pass
SETS = {"minilm": "MiniLM", "e5": "e5", "1024": "synthetic"}
SYNTHETIC_ROWS = 20_000
LEAST_DISK = {  # the settings with which codes="vector" takes no more disk than turbo4
    "minilm": {"codec": "routed:bytes=190", "candidates": 36},
    "e5": {"codec": "routed:bytes=168", "candidates": 36},
    "1024": {"codec": "routed:bytes=384"},
}


class Contestant(NamedTuple):
    name: str
    search: Callable[..., list[int]]  # from a query, and in Chroma a filter, to ids; text and metadata are fetched too
    load_seconds: float
    ram: int
    disk: int
    shape: str = ""
    state: int = 0  # the bytes of the fitted codec and route


def qdrant_bytes(shard: Path) -> tuple[int, int]:
    """In RAM are the searched vectors, their graph and the ids. Payloads and unsearched vectors stay on disk."""
    cold = [*shard.glob("segments/*/payload_storage"), *shard.glob("segments/*/vector_storage-code-*")]
    disk = allocated_bytes(shard) - allocated_bytes(shard / "wal")
    return disk - sum(map(allocated_bytes, cold)), disk


def chroma_bytes(folder: Path) -> tuple[int, int]:
    """In RAM are the graph's files. The write-ahead log is a table in SQLite, and the pages that it has freed."""
    with closing(sqlite3.connect(folder / "chroma.sqlite3")) as database:
        [(log,)] = database.execute(
            "SELECT (SELECT sum(pgsize) FROM dbstat WHERE name = 'embeddings_queue') + freelist_count * page_size "
            "FROM pragma_freelist_count, pragma_page_size"
        )
    return sum(allocated_bytes(path) for path in folder.iterdir() if path.is_dir()), allocated_bytes(folder) - log


def batches(count: int) -> Iterator[range]:
    return (range(start, min(start + BATCH, count)) for start in range(0, count, BATCH))


def contents(rows: range, texts: list[str] | None) -> tuple[Any, Any]:
    """A text and two metadata values for each row, or nothing."""
    if texts is None:
        return None, None
    metadata = [{"percentile": row % 100, "source": f"file-{row // 50}.txt"} for row in rows]
    return texts[rows.start : rows.stop], metadata


def plain_qdrant(stack: ExitStack, folder: Path, documents: np.ndarray, datatype: str = "Float32") -> Contestant:
    """The engine called directly, with its defaults."""
    folder.mkdir()
    start = time.perf_counter()
    stored = getattr(edge.VectorStorageDatatype, datatype)
    vectors = edge.EdgeVectorParams(documents.shape[1], edge.Distance.Cosine, datatype=stored)
    small = edge.EdgeOptimizersConfig(indexing_threshold=1000)  # or 20,000 turbo4 vectors would get no graph
    config = edge.EdgeConfig(vectors, optimizers=small)
    shard = stack.enter_context(closing(edge.EdgeShard.create(str(folder), config)))
    for rows in batches(len(documents)):
        shard.update(edge.UpdateOperation.upsert_points([edge.Point(row, documents[row].tolist()) for row in rows]))
    shard.optimize()
    shard.flush()
    seconds = time.perf_counter() - start

    def search(query: np.ndarray) -> list[int]:
        request = edge.QueryRequest(K, query=edge.Query.Nearest(query.tolist()), with_payload=True)
        return [(point.id, point.score, point.payload)[0] for point in shard.query(request)]

    return Contestant(f"Qdrant, {datatype.lower()}", search, seconds, *qdrant_bytes(folder))


def plain_chroma(
    stack: ExitStack, folder: Path, documents: np.ndarray, http: bool = False, texts: list[str] | None = None
) -> Contestant:
    url = stack.enter_context(ChromaServer(folder)).url if http else None
    start = time.perf_counter()
    client = stack.enter_context(chromadb.HttpClient(url) if url else chromadb.PersistentClient(folder))
    collection = client.create_collection("docs", configuration={"hnsw": {"space": "cosine"}}, embedding_function=None)
    for rows in batches(len(documents)):
        text, metadata = contents(rows, texts)
        collection.upsert(list(map(str, rows)), documents[rows.start : rows.stop], metadata, text)
    seconds = time.perf_counter() - start

    def search(query: np.ndarray, where: Any = None) -> list[int]:
        return list(map(int, collection.query(query[None], n_results=K, where=where)["ids"][0]))

    return Contestant("Chroma, float32", search, seconds, *chroma_bytes(folder))


def compressed(
    stack: ExitStack,
    folder: Path,
    documents: np.ndarray,
    kind: str,
    http: bool = False,
    texts: list[str] | None = None,
    **options: Any,
) -> Contestant:
    """The load time includes the fit."""
    place = stack.enter_context(ChromaServer(folder)).url if http else folder
    start = time.perf_counter()
    store = stack.enter_context(vecpress.open(f"{kind}:{place}#docs", **{"sample": documents, **options}))
    for rows in batches(len(documents)):
        store.upsert(rows, documents[rows.start : rows.stop], *contents(rows, texts))
    store.optimize()
    seconds, info = time.perf_counter() - start, store.info()
    return Contestant(
        f"{kind.title()}, vecpress"
        + (f", {info['codes']}" if kind == "qdrant" else "")
        + (", routed" if store.codec.name == "routed" else ""),
        lambda query, where=None: [hit.id for hit in store.search(query, K, where)],
        seconds,
        *(qdrant_bytes(folder / "docs") if kind == "qdrant" else chroma_bytes(folder)),
        f"{info['code_size']} / {info['route_width']} / {info['candidates']}",
        len(store.description.to_bytes()),
    )


def query_seconds(searches: list[Callable[[np.ndarray], object]], queries: np.ndarray) -> list[float]:
    """Each one's median time for one query. They take short turns, so that a noisy machine hits them alike."""
    times: list[list[float]] = [[] for _ in searches]
    for start in range(0, len(queries), TURN):
        for search, taken in zip(searches, times, strict=True):
            for query in queries[start : start + TURN]:
                began = time.perf_counter()
                search(query)
                taken.append(time.perf_counter() - began)
    return list(map(statistics.median, times))


def compare(makers: list[Callable[..., Contestant]], truth: GroundTruth) -> list[list[str]]:
    """A row of the table for each. The first is the plain store, and the others' figures are also given against it."""
    with tempfile.TemporaryDirectory() as scratch, ExitStack() as stack:
        contestants = [make(stack, Path(scratch, str(n)), truth.documents) for n, make in enumerate(makers)]
        recalls = [truth.recall(list(map(each.search, truth.queries))) for each in contestants]
        times = query_seconds([each.search for each in contestants], np.tile(truth.queries, (PASSES, 1)))
    plain, count = contestants[0], len(truth.documents)
    return [
        [
            each.name,
            each.shape,
            f"{each.state / count:.0f}" if each.state else "",
            f"{each.disk / count:,.0f} ({each.disk / plain.disk:.1%})",
            f"{each.ram / count:,.0f} ({each.ram / plain.ram:.1%})",
            f"{recall:.3f}",
            f"{seconds * 1000:.2f} ({seconds / times[0]:.2f}x)",
            f"{each.load_seconds:.1f} ({each.load_seconds / plain.load_seconds:.2f}x)",
        ]
        for each, recall, seconds in zip(contestants, recalls, times, strict=True)
    ]


def truth_of(data: Path, name: str) -> GroundTruth:
    if name == "1024":  # Gaussian, with the mean and covariance of a real set that is too small to show sizes
        real = np.vstack(harness.load(data, "bge"))
        mixing = np.random.default_rng(0).standard_normal((SYNTHETIC_ROWS + QUERIES, len(real)), np.float32)
        rows = real.mean(axis=0) + mixing @ (real - real.mean(axis=0)) / len(real) ** 0.5
        return GroundTruth(rows[QUERIES:], rows[:QUERIES], K)
    documents, queries = harness.load(data, name)
    if name == "minilm":  # all 100,000 rows but the queries
        documents = np.vstack([documents, queries[QUERIES:]])
    return GroundTruth(documents, queries[:QUERIES], K)


def against_plain(data: Path, kind: str, name: str, publish: bool, timed: bool) -> None:
    http = kind == "http"
    makers = [partial(plain_chroma, http=http), partial(compressed, kind="chroma", http=http)]
    if name == "e5":  # whose wide route makes each candidate dear
        makers.append(partial(compressed, kind="chroma", http=http, candidates=40))
    if kind == "qdrant":
        makers = [
            plain_qdrant,
            partial(compressed, kind="qdrant"),
            partial(compressed, kind="qdrant", codes="vector"),
            partial(plain_qdrant, datatype="Turbo4"),
            partial(compressed, kind="qdrant", codes="vector", **LEAST_DISK[name]),
        ]
    header = ["Store", "Code bytes / route / candidates", "State", "Disk", "RAM", "Recall@10", "Query, ms", "Load, s"]
    table = [row if timed else row[:-2] for row in [header, *compare(makers, truth_of(data, name))]]
    harness.report("databases", f"{kind}-{name}", table[0], table[1:], publish)


def with_text(data: Path, kind: str, publish: bool) -> None:
    """Chroma records that have text and metadata, searched with and without a filter."""
    http = kind == "http"
    truth, texts = truth_of(data, "e5" if http else "minilm"), (data / "wordnet.txt").read_text("utf-8").splitlines()
    rows, percentiles = [], np.arange(len(truth.documents)) % 100
    with tempfile.TemporaryDirectory() as scratch, ExitStack() as stack:
        plain = plain_chroma(stack, Path(scratch, "plain"), truth.documents, http, texts)
        ours = compressed(stack, Path(scratch, "ours"), truth.documents, "chroma", http, texts)
        for percent in 100, *PERCENTS:
            where = {"percentile": {"$lt": percent}} if percent < 100 else None
            queries, passing = (
                truth.queries[: FILTERED_QUERIES if where else None],
                np.flatnonzero(percentiles < percent),
            )
            found: list[list[Any]] = [[], []]
            searches = [
                partial(keep_answer, each, where, kept) for each, kept in zip((plain, ours), found, strict=True)
            ]
            before, after = query_seconds(searches, queries)
            best = GroundTruth(truth.documents[passing], queries, K)
            recalls = (f"{best.recall(np.searchsorted(passing, answers)):.3f}" for answers in found)
            times = f"{before * 1000:.2f}", f"{after * 1000:.2f} ({after / before:.2f}x)"
            rows.append([f"passes {percent}%" if where else "none", *recalls, *times])
    header = ["Filter", "Recall@10, float32", "Recall@10, vecpress", "Query, float32, ms", "Query, vecpress, ms"]
    harness.report("databases", f"{kind}-text", header, rows, publish)


def keep_answer(contestant: Contestant, where: Any, answers: list[list[int]], query: np.ndarray) -> None:
    answers.append(contestant.search(query, where))


def little_known(data: Path, kind: str, publish: bool) -> None:
    """Stores that were made from a fiftieth of their rows, or from none."""
    rows = []
    for name, sampled in ("minilm", True), ("e5", True), ("e5", False):
        truth = truth_of(data, name)
        sample = truth.documents[: len(truth.documents) // 50] if sampled else None
        with tempfile.TemporaryDirectory() as scratch, ExitStack() as stack:
            store = compressed(stack, Path(scratch), truth.documents, kind, sample=sample)
            recall = truth.recall(list(map(store.search, truth.queries)))
        count, seen = len(truth.documents), "none" if sample is None else f"{len(sample):,}"
        rows.append([SETS[name], f"{count:,}", seen, store.shape, f"{store.disk / count:,.0f}", f"{recall:.3f}"])
    header = ["Set", "Rows", "Sample", "Code bytes / route / candidates", "Disk", "Recall@10"]
    harness.report("databases", f"{kind}-growth", header, rows, publish)


def main() -> None:
    tables = [f"{kind}-{part}" for kind in ("qdrant", "chroma") for part in (*SETS, "growth")]
    tables += ["http-e5", "chroma-text", "http-text"]
    parser = harness.command_line(__doc__)
    parser.add_argument("--only", nargs="+", choices=tables, default=tables, help="the tables to measure")
    parser.add_argument("--untimed", action="store_true", help="leave the times out, as on a busy machine")
    arguments = parser.parse_args()
    warm = vecpress.codec("routed", 64).fit(np.random.default_rng(0).standard_normal((300, 64)))
    warm.score_candidates(np.ones(64), warm.encode(np.ones(64))[None])  # so that no store is timed loading kernels
    for kind, part in (table.split("-") for table in arguments.only):
        if part == "growth":
            little_known(arguments.data, kind, arguments.publish)
        elif part == "text":
            with_text(arguments.data, kind, arguments.publish)
        else:
            against_plain(arguments.data, kind, part, arguments.publish, not arguments.untimed)


if __name__ == "__main__":
    main()
