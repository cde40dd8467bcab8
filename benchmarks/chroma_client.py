"""One application's code on Chroma's own client and on the drop-in ones, with real chunks."""

import re
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from itertools import count
from pathlib import Path

import chromadb
import numpy as np
from chromadb.api import ClientAPI

import vecpress
from benchmarks import harness, texts
from vecpress.adapters.common.folders import allocated_bytes
from vecpress.clients import chroma

CLIENTS: dict[str, Callable[[Path], ClientAPI]] = {
    "Chroma": chromadb.PersistentClient,
    "PersistentClient": chroma.PersistentClient,
    "LocalClient": chroma.LocalClient,
}
BATCH, ROUNDS, FAST_CALLS, SLOW_CALLS = 5000, 3, 200, 5
RECALL_QUERIES = 200
QUERIES = RECALL_QUERIES + 2 * ROUNDS * (FAST_CALLS + SLOW_CALLS)
PAGE = "chroma-client"
SEARCHING_MEMORY = """
import importlib, sys, numpy
from benchmarks.harness import resident
docs = getattr(importlib.import_module(sys.argv[1]), sys.argv[2])(sys.argv[3]).get_collection("docs")
for query in numpy.load(sys.argv[4]):
    docs.query(query)
print(resident())
"""


def load(client: ClientAPI, vectors: np.ndarray, chunks: list[str]) -> None:
    docs = client.create_collection("docs", metadata={"hnsw:space": "cosine"}, embedding_function=None)
    for start in range(0, len(chunks), BATCH):
        rows = range(start, min(start + BATCH, len(chunks)))
        metadatas = [{"source": f"file-{row // 20}.pdf", "page": row % 20, "team": row % 10} for row in rows]
        docs.add([f"chunk-{row}" for row in rows], vectors[rows], metadatas, chunks[start : rows.stop])


def rare_words(chunks: list[str], wanted: int) -> list[str]:
    """Words that occur once in a sample of the chunks."""
    counts = Counter(word for chunk in chunks[::20] for word in re.findall(r"\b[a-z]{6,}\b", chunk[:-20]))
    return (
        np.random.default_rng(0)
        .choice([word for word, times in counts.items() if times == 1], wanted, replace=False)
        .tolist()
    )


def calls(client: ClientAPI, queries: np.ndarray, words: list[str]) -> dict[str, tuple[int, Callable[[], object]]]:
    """Each kind of call, with how many make a round. No query, word or id comes twice, so no answer is remembered."""
    docs, query, word, row = client.get_collection("docs"), iter(queries), iter(words), count()
    return {
        "`query`": (FAST_CALLS, lambda: docs.query(next(query))),
        "`get_collection`, then `query`": (FAST_CALLS, lambda: client.get_collection("docs").query(next(query))),
        "`query`, `where` passes a tenth": (SLOW_CALLS, lambda: docs.query(next(query), where={"team": 3})),
        "`query`, a rare word in `where_document`": (
            SLOW_CALLS,
            lambda: docs.query(next(query), where_document={"$contains": next(word)}),
        ),
        "`get`, a rare word in `where_document`": (
            SLOW_CALLS,
            lambda: docs.get(where_document={"$contains": next(word)}),
        ),
        "`get` of one id": (FAST_CALLS, lambda: docs.get(f"chunk-{next(row)}")),
    }


def process_bytes(name: str, root: Path) -> int:
    """The memory of a new process that has imported only this client, and answered the queries."""
    client = CLIENTS[name]
    arguments = client.__module__, client.__name__, root / name, root / "queries.npy"
    return int(subprocess.check_output([sys.executable, "-c", SEARCHING_MEMORY, *arguments]))


def repeat(times: int, call: Callable[[], object]) -> None:
    for _ in range(times):
        call()


def compared(values: dict[str, float], unit: str) -> list[str]:
    plain = values.get("Chroma")
    return [
        f"{value:,.{0 if value >= 100 else 2}f} {unit}"
        + (f" ({value / plain:.2f}x)" if plain and name != "Chroma" else "")
        for name, value in values.items()
    ]


def main() -> None:
    parser = harness.command_line(__doc__)
    parser.add_argument("--rows", type=int, default=100_000)
    parser.add_argument("--only", nargs="+", choices=CLIENTS, default=list(CLIENTS), help="the clients to run")
    arguments = parser.parse_args()
    # The last definitions are the queries. Abstracts make up the number of rows.
    wordnet, abstracts = (np.load(arguments.data / harness.FILES[name][0]) for name in ("minilm", "scifact"))
    vectors = np.vstack([wordnet[:-QUERIES], abstracts[:QUERIES]])[: arguments.rows].astype(np.float32)
    queries = wordnet[-QUERIES:].astype(np.float32)
    data = harness.Dataset(vectors, queries[:RECALL_QUERIES])
    chunks = texts.chunks(arguments.data, len(vectors))
    words, truth = rare_words(chunks, 2 * SLOW_CALLS * ROUNDS), harness.true_neighbours(data)
    vecpress.warmup()

    with ExitStack() as stack:
        root = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        loading, sizes, first, recalls, timed = {}, {}, {}, [], {}
        for name in arguments.only:
            start = time.perf_counter()
            with CLIENTS[name](root / name) as client:
                load(client, vectors, chunks)
            loading[name], sizes[name] = time.perf_counter() - start, allocated_bytes(root / name) / 1e6
        np.save(root / "queries.npy", data.queries)
        memory = {name: process_bytes(name, root) / 1e6 for name in arguments.only}
        for name in arguments.only:
            start = time.perf_counter()
            client = stack.enter_context(CLIENTS[name](root / name))
            client.get_collection("docs").query(data.queries[0])
            first[name] = 1000 * (time.perf_counter() - start)
            found = client.get_collection("docs").query(data.queries, include=[])["ids"]
            recalls.append(harness.recall(np.array([[int(id[6:]) for id in ids] for ids in found]), truth))
            timed[name] = calls(client, queries[RECALL_QUERIES:], words)
        rows = [
            ["Folder", *compared(sizes, "MB")],
            ["The whole process", *compared(memory, "MB")],
            ["Recall@10", *(f"{recall:.3f}" for recall in recalls)],
            [f"`add` of all, {BATCH:,} at a time", *compared(loading, "s")],
            ["Opening and a first `query`", *compared(first, "ms")],
        ]
        for call, (times, _) in timed[name].items():
            seconds = harness.best_times({name: partial(repeat, *each[call]) for name, each in timed.items()}, ROUNDS)
            rows.append([call, *compared({name: 1000 * each / times for name, each in seconds.items()}, "ms")])
    harness.report(PAGE, "clients", [f"{len(vectors):,} chunks", *arguments.only], rows, arguments.publish)


if __name__ == "__main__":
    main()
