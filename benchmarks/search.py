"""Search at recall@10 of 0.95 or more, beside turbovec, rabitqlib and FAISS, all in one process."""

import os
import time
from collections.abc import Callable
from typing import NamedTuple

import faiss
import numpy as np
from threadpoolctl import threadpool_limits

import vecpress
from benchmarks import charts, peers, synthetic
from benchmarks.harness import Dataset, best_times, command_line, load, recall, report, true_neighbours
from benchmarks.peers import Contestant, Search
from vecpress.kernels.targets import LEVEL

TARGET = 0.95
QUERIES = 1000
TIMED_SECONDS = 0.4  # for each contestant and round; slow ones answer fewer queries


class Point(NamedTuple):
    setting: str
    recall: float
    batch: float  # seconds a query
    single: float


def dataset(options) -> Dataset:
    real = load(options.data, "bge" if options.set == "wide" else "minilm")
    data = real if options.set == "real" else synthetic.like(real.documents, 10**5 if options.set == "wide" else 10**6)
    return Dataset(data.documents, data.queries[:QUERIES])


def our_spec(count: int, dim: int) -> str:
    """No more memory than the smallest peer, turbovec, after ids, row terms, centroids and axes."""
    overhead = 12.5 + (2 * dim * dim + 20 * dim + 3.3 * count**0.5 * (dim + 28)) / count
    return f"trellis:bytes={int(dim / 2 + 4 - overhead)}"


def builders(rows: np.ndarray, threads: int, every: bool) -> dict[str, Callable[[], Contestant]]:
    """`every` adds the peers that are far behind on the real set and slow to build."""
    count, dim = rows.shape
    lists = 2 ** round(np.log2(2.5 * count**0.5))
    makers = {
        "vecpress": lambda: peers.ours(our_spec(count, dim), rows, (0.93, 0.95, 0.965, 0.98)),
        "vecpress, default": lambda: peers.ours(our_spec(count, dim), rows),
        "turbovec 4-bit": lambda: peers.turbo(4, rows),
        "rabitqlib IVF 4-bit": lambda: peers.rabitq(4, lists, rows, threads),
        "rabitqlib IVF 5-bit": lambda: peers.rabitq(5, lists, rows, threads),
    }
    factories = [
        f"IVF{lists},PQ{dim // 4}x4fs,Refine(SQ8)",
        f"RR,IVF{lists},RaBitQfs4",
        "RR,RaBitQfs4",
        "SQ4fs",
        "HNSW32,SQ8",
    ]
    if every:
        makers["rabitqlib flat 4-bit"] = lambda: peers.rabitq(4, 1, rows, threads)
        makers |= {f"FAISS {factory}": lambda factory=factory: peers.stock(factory, rows) for factory in factories}
    if LEVEL == "avx2":  # the others cannot be held to AVX2
        return {name: make for name, make in makers.items() if name.startswith(("vecpress", "FAISS"))}
    return makers


def jobs(search: Search, queries: np.ndarray) -> tuple[int, Callable[[], object], Callable[[], object]]:
    """A number of queries that takes a moment, and their search as a batch and one by one."""
    seconds = best_times({"": lambda: search(queries[:16])}, 2)[""] / 16
    some = queries[: int(np.clip(TIMED_SECONDS / seconds, 32, len(queries)))]
    singles = list(some[:, None])
    return len(some), lambda: search(some), lambda: [search(query) for query in singles]


def measure(setting: str, search: Search, data: Dataset, truth: np.ndarray, timed: bool) -> Point:
    found = recall(search(data.queries), truth)
    if not timed or found < 0.85:
        return Point(setting, found, 0, 0)
    count, batch, single = jobs(search, data.queries[:300])
    return Point(setting, found, *(time / count for time in best_times({"many": batch, "one": single}, 2).values()))


def sweep(contestant: Contestant, data: Dataset, truth: np.ndarray, timed: bool) -> tuple[Search, list[Point]]:
    """The settings up to the first that reaches the target, or gains no more; and the search with that one."""
    points = []
    for setting, search in contestant.settings():
        points.append(measure(setting, search, data, truth, timed))
        found = points[-1].recall
        if found >= TARGET or (len(points) > 3 and found > 0.9 and found - points[-3].recall < 0.001):
            break
    return search, points


def main() -> None:
    parser = command_line(__doc__)
    parser.add_argument("--set", choices=["real", "million", "wide"], default="real")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--every-peer", action="store_true", help="always so on the real set")
    options = parser.parse_args()
    os.environ["RAYON_NUM_THREADS"] = str(options.threads)  # read when turbovec first runs
    data = dataset(options)
    truth = true_neighbours(data)
    threadpool_limits(options.threads)
    faiss.omp_set_num_threads(options.threads)
    vecpress.set_threads(options.threads)
    peers.ours("trellis", data.documents[:20_000])  # loads the kernels
    drawn = options.publish and (options.set, options.threads, LEVEL != "avx2") == ("real", 1, True)

    facts, curves, timed, counts = {}, {}, {}, {}
    for name, build in builders(data.documents, options.threads, options.set == "real" or options.every_peer).items():
        start = time.perf_counter()
        contestant = build()
        seconds = time.perf_counter() - start
        search, curves[name] = sweep(contestant, data, truth, drawn)
        facts[name] = f"{contestant.nbytes / len(data.documents):.0f}", f"{seconds:.1f}"
        counts[name], timed[name, "batch"], timed[name, "single"] = jobs(search, data.queries)
    times = {key: seconds / counts[key[0]] for key, seconds in best_times(timed, 4).items()}

    def cell(name: str, kind: str) -> str:
        return f"{times[name, kind] * 1e6:,.0f} ({times[name, kind] / times['vecpress', kind]:.1f}x)"

    header = ["Index", "Setting", "Recall@10", "Bytes a row", "Build, s", "One query, µs", "Batch, µs a query"]
    rows = [
        [name, curve[-1].setting, f"{curve[-1].recall:.3f}", *facts[name], cell(name, "single"), cell(name, "batch")]
        for name, curve in curves.items()
    ]
    table = f"{options.set}-{options.threads}" + "-avx2" * (LEVEL == "avx2")
    report("search", table, header, rows, options.publish)
    if drawn:
        levels = peers.ours(our_spec(*data.documents.shape), data.documents, (0.8, 0.9, 0.95, 0.98, 0.995))
        curves["vecpress"] = [measure(*setting, data, truth, True) for setting in levels.settings()]
        del curves["vecpress, default"]
        panels = {
            title: {
                name: [(p.recall, 1 / getattr(p, kind)) for p in curve if p.batch] for name, curve in curves.items()
            }
            for title, kind in (("One query at a time", "single"), ("Batches", "batch"))
        }
        charts.draw("search", panels, "recall@10", "queries a second, one thread", "y")


if __name__ == "__main__":
    main()
