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
from benchmarks.peers import Contestant, Ladder, Search
from vecpress.kernels.processors import LEVEL

TARGET = 0.95
QUERIES = 1000
RECALLS = [round(1 - 0.16 * 0.88**power, 3) for power in range(21)]
TUNED = ("vecpress 4-bit", "vecpress 5-bit")
TIMED_SECONDS = 0.2  # for each contestant and round; slow ones answer fewer queries


class Point(NamedTuple):
    setting: str
    recall: float
    batch: float  # seconds a query
    single: float


def dataset(options) -> Dataset:
    real = load(options.data, "bge" if options.set == "wide" else "minilm")
    data = real if options.set == "real" else synthetic.like(real.documents, 10**5 if options.set == "wide" else 10**6)
    return Dataset(data.documents, data.queries[:QUERIES])


def our_spec(count: int, dim: int, size: float) -> str:
    """At most `size` bytes a row, with ids, row terms, centroids and axes."""
    overhead = 12.5 + (2 * dim * dim + 20 * dim + 3.3 * count**0.5 * (dim + 28)) / count
    return f"trellis:bytes={int(size - overhead)}"


def builders(rows: np.ndarray, threads: int, every: bool) -> dict[str, Callable[[], Contestant]]:
    """`every` adds the peers that are far behind on the real set and slow to build."""
    count, dim = rows.shape
    lists = 2 ** round(np.log2(2.5 * count**0.5))
    # No larger than turbovec, and than rabitqlib at five bits.
    small, large = our_spec(count, dim, dim / 2 + 4), our_spec(count, dim, dim * 5 / 8 + 28)
    makers = {
        TUNED[0]: lambda: peers.ours(small, rows, RECALLS),
        TUNED[1]: lambda: peers.ours(large, rows, RECALLS),
        "vecpress 4-bit, untuned": lambda: peers.ours(small, rows),
        "turbovec 4-bit": lambda: peers.turbo(4, rows),
        "rabitqlib IVF 4-bit": lambda: peers.rabitq(4, lists, rows, threads),
        "rabitqlib IVF 5-bit": lambda: peers.rabitq(5, lists, rows, threads),
    }
    factories = [f"IVF{lists},PQ{dim // 4}x4fs,Refine(SQ8)", "HNSW32,SQ8"]
    if every:
        makers["rabitqlib flat 4-bit"] = lambda: peers.rabitq(4, 1, rows, threads)
        factories += [f"RR,IVF{lists},RaBitQfs4", "RR,RaBitQfs4", "SQ4fs"]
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


def sweep(ladder: Ladder, data: Dataset, truth: np.ndarray, timed: bool) -> tuple[Search, list[Point]]:
    """The settings up to the first that reaches the target, or gains no more; and the search with that one."""
    points = []
    for setting, search in ladder():
        points.append(measure(setting, search, data, truth, timed))
        found = points[-1].recall
        if found >= TARGET or (len(points) > 3 and found > 0.6 and found - points[-3].recall < 0.001):
            break
    return search, points


def best_ladder(contestant: Contestant, data: Dataset, truth: np.ndarray) -> Ladder:
    """The one that reaches the target fastest, or else comes nearest."""

    def shortfall(ladder: Ladder) -> tuple[float, float]:
        search, points = sweep(ladder, data, truth, False)
        point = measure("", search, data, truth, True)
        return max(TARGET - points[-1].recall, 0), point.batch * point.single

    ladders = [contestant.settings, *contestant.other_ladders]
    return min(ladders, key=shortfall) if contestant.other_ladders else contestant.settings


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

    facts, sizes, curves, timed, counts = {}, {}, {}, {}, {}
    makers = builders(data.documents, options.threads, options.set == "real" or options.every_peer)
    for name, build in makers.items():
        start = time.perf_counter()
        contestant = build()
        seconds = time.perf_counter() - start
        search, curves[name] = sweep(best_ladder(contestant, data, truth), data, truth, drawn)
        sizes[name] = contestant.nbytes / len(data.documents)
        facts[name] = f"{sizes[name]:.0f}", f"{seconds:.1f}"
        counts[name], timed[name, "batch"], timed[name, "single"] = jobs(search, data.queries)
    times = {key: seconds / counts[key[0]] for key, seconds in best_times(timed, 8).items()}

    def cell(name: str, kind: str) -> str:
        needed = min(curves[name][-1].recall, TARGET)
        rivals = [times[own, kind] for own in TUNED if sizes[own] <= sizes[name] and curves[own][-1].recall >= needed]
        ratio = f" ({times[name, kind] / min(rivals):.1f}x)" if rivals and not name.startswith("vecpress") else ""
        return f"{times[name, kind] * 1e6:,.0f}{ratio}"

    header = ["Index", "Setting", "Recall@10", "Bytes a row", "Build, s", "One query, µs", "Batch, µs a query"]
    rows = [
        [name, curve[-1].setting, f"{curve[-1].recall:.3f}", *facts[name], cell(name, "single"), cell(name, "batch")]
        for name, curve in curves.items()
    ]
    table = f"{options.set}-{options.threads}" + "-avx2" * (LEVEL == "avx2")
    report("search", table, header, rows, options.publish)
    if drawn:
        for name in TUNED:  # their whole ladders
            curves[name] = [measure(*setting, data, truth, True) for setting in makers[name]().settings()]
        del curves["vecpress 4-bit, untuned"]
        panels = {
            title: {
                name: [(p.recall, 1 / getattr(p, kind)) for p in curve if p.batch] for name, curve in curves.items()
            }
            for title, kind in (("One query at a time", "single"), ("Batches", "batch"))
        }
        charts.draw("search", panels, "recall@10", "queries a second, one thread", "y", len(TUNED))


if __name__ == "__main__":
    main()
