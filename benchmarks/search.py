"""Search speed at equal recall@10, beside the fastest indexes at any memory, all in one process."""

import argparse
import os
from bisect import bisect_left
from collections.abc import Callable, Iterable, Sequence
from functools import cache, partial
from itertools import product
from pathlib import Path
from typing import NamedTuple

import faiss
import numpy as np
from threadpoolctl import threadpool_limits

import vecpress
from benchmarks import charts, synthetic
from benchmarks.harness import Dataset, best_times, command_line, load, recall, report, true_neighbours
from benchmarks.peers import Builder, Index, Setting
from vecpress.kernels.processors import LEVEL

SETS = ("minilm", "e5", "mixed", "wide", "million")
GOALS = (0.95, 0.99)
QUERIES = 1000
RECALLS = [round(1 - 0.25 * 0.85**power, 3) for power in range(28)]
DEFAULT, TUNED = "**vecpress, default**", "vecpress, tuned"
TIMED_SECONDS = 0.06  # for each index and round; slow ones answer fewer queries
ROUNDS = 6
KINDS = {"single": "One query at a time", "batch": "Batches"}


class Choice(NamedTuple):
    """A build and a setting of it, with the recall that they reach."""

    index: Index
    setting: Setting
    recall: float


def dataset(folder: Path, name: str, rows: int | None) -> Dataset:
    if name == "mixed":
        scifact, wordnet = load(folder, "scifact"), load(folder, "minilm")
        documents = np.vstack([wordnet.documents, scifact.documents])
        data = Dataset(np.random.default_rng(0).permutation(documents), scifact.queries)
    elif name == "wide":
        data = synthetic.wide(load(folder, "minilm").documents, 11_000, 3072)
    elif name == "million":
        data = synthetic.like(load(folder, "minilm").documents, rows or 10**6)
    else:
        data = load(folder, name)
    return Dataset(data.documents[:rows], data.queries[:QUERIES])


def libraries(make: Builder) -> dict[str, list[Callable[[], Index]]]:
    """Each library's builds, of which the fastest counts."""
    count, dim = make.rows.shape

    def near(share: float) -> int:
        """The power of two nearest to a share of the root of the row count."""
        return int(2 ** round(np.log2(share * count**0.5)))

    builds = {
        DEFAULT: [make.default],
        TUNED: [partial(make.tuned, f"trellis:bits={bits}", RECALLS) for bits in (5, 6.5)],
        "SymphonyQG": [partial(make.symphony, *shape) for shape in ((32, 32), (8, 32), (32, 64))],
        "LoRANN": [
            partial(make.lorann, near(share), *shape)
            for share, shape in product((1.5, 3), ((128, 4), (192, 4), (256, 4), (256, 8)))
        ],
        "ScaNN": [partial(make.scann, near(share), block) for share, block in ((1.5, 4), (3, 4), (3, 2))],
        "DEG": [partial(make.deg, edges) for edges in (30, 48)],
        "FAISS HNSW, SQ8": [partial(make.faiss, "HNSW32,SQ8")],
        "FAISS IVF, FastScan, SQ8": [partial(make.faiss, f"IVF{near(2.5)},PQ{dim // 4}x4fs,Refine(SQ8)")],
        "rabitqlib IVF": [partial(make.rabitq, bits, near(2.5)) for bits in (5, 8)],
        "turbovec": [partial(make.turbovec, 4)],
    }
    if LEVEL == "avx2":  # the others cannot be held to AVX2
        return {name: makers for name, makers in builds.items() if "vecpress" in name or "FAISS" in name}
    return builds


def timings(settings: dict[object, Setting], queries: np.ndarray, rounds: int) -> dict[tuple[object, str], float]:
    """Each setting's seconds a query, by its key and each of `KINDS`."""
    jobs, counts = {}, {}
    for key, setting in settings.items():
        seconds = best_times({"": lambda setting=setting: setting.apply()(queries[:16])}, 2)[""] / 16
        some = queries[: int(np.clip(TIMED_SECONDS / seconds, 32, len(queries)))]
        counts[key] = len(some)
        jobs[key, "single"] = lambda setting=setting, ones=list(some[:, None]): list(map(setting.apply(), ones))
        jobs[key, "batch"] = lambda setting=setting, some=some: setting.apply()(some)
    return {key: seconds / counts[key[0]] for key, seconds in best_times(jobs, rounds).items()}


def choose(indexes: Iterable[Index], goals: Sequence[float], data: Dataset, truth: np.ndarray) -> list[Choice]:
    """For each goal, the fastest setting of any of a library's `indexes` that reaches it, or else the most exact."""
    found = cache(lambda setting: recall(setting.apply()(data.queries), truth))
    ladders = [(index, ladder) for index in indexes for ladder in index.ladders]
    choices = []
    for goal in goals:
        firsts = [(index, _first_to_reach(goal, ladder, found)) for index, ladder in ladders]
        tried = [Choice(index, setting, found(setting)) for index, setting in firsts]
        reaching = [choice for choice in tried if choice.recall >= goal] or [max(tried, key=lambda c: c.recall)]
        times = timings({place: choice.setting for place, choice in enumerate(reaching)}, data.queries[:300], 2)
        choices.append(reaching[np.argmin([times[p, "single"] * times[p, "batch"] for p in range(len(reaching))])])
    return choices


def _first_to_reach(goal: float, ladder: Sequence[Setting], found: Callable[[Setting], float]) -> Setting:
    """The first setting that reaches `goal`, or else the one at which recall stops rising."""
    start, leap = 0, max(len(ladder) // 6, 1)
    for stop in [*range(leap, len(ladder) - 1, leap), len(ladder) - 1]:
        if found(ladder[stop]) >= goal:
            return ladder[bisect_left(ladder, goal, start, stop, key=found)]
        before, now = found(ladder[start]), found(ladder[stop])
        if start and before > 0.8 and now - before < (goal - now) / 4:
            break
        start = stop
    return ladder[stop]


def compare(builds: dict[str, list[Callable[[], Index]]], data: Dataset, table: str, publish: bool) -> None:
    truth, count = true_neighbours(data), len(data.documents)
    (default,) = choose([builds.pop(DEFAULT)[0]()], [0], data, truth)
    goals = [default.recall, *GOALS]
    chosen = {(DEFAULT, goals[0]): default}
    for name, makers in builds.items():
        own = GOALS if name == TUNED else goals
        choices = choose([make() for make in makers], own, data, truth)
        chosen |= {(name, goal): choice for goal, choice in zip(own, choices, strict=True)}
    times = timings({key: choice.setting for key, choice in chosen.items()}, data.queries, ROUNDS)

    def cell(name: str, goal: float, kind: str) -> str:
        if (name, goal) not in chosen:
            return ""
        ours, seconds = (TUNED if goal in GOALS else DEFAULT, goal), times[(name, goal), kind]
        if chosen[name, goal].recall < goal:
            return f"*{seconds * 1e6:,.0f} at {chosen[name, goal].recall:.3f}*"
        comparable = name != ours[0] and ours in chosen and chosen[ours].recall >= goal
        return f"{seconds * 1e6:,.0f}" + (f" ({seconds / times[ours, kind]:.1f}x)" if comparable else "")

    rows = []
    for name in [DEFAULT, *builds]:
        sizes = sorted({round(choice.index.nbytes / count) for key, choice in chosen.items() if key[0] == name})
        size = " to ".join(f"{size:,}" for size in sorted({sizes[0], sizes[-1]}))
        rows.append([name, size, *(cell(name, goal, kind) for goal in goals for kind in KINDS)])
    header = [title for goal in goals for title in (f"Recall {goal:.3g}: one query", "Batch")]
    report("search", table, ["Index", "Bytes a row", *header], rows, publish)
    rows = [
        [name, f"{found:.3f}", setting.label, f"{index.nbytes / count:,.0f}", f"{index.seconds:.1f}"]
        for (name, _), (index, setting, found) in chosen.items()
    ]
    header, is_main = ["Index", "Recall@10", "Setting", "Bytes a row", "Build, s"], table == "minilm-1"
    report("search", f"{table}-settings", header, rows, publish and is_main)
    if publish and is_main:
        panels = {title: {} for title in KINDS.values()}
        for (key, choice), (kind, title) in product(chosen.items(), KINDS.items()):
            panels[title].setdefault(key[0].strip("*"), []).append((choice.recall, 1 / times[key, kind]))
        charts.draw("search", panels, "recall@10", "queries a second, one thread", "y", 2)


def arguments() -> argparse.Namespace:
    parser = command_line(__doc__)
    parser.add_argument("--cache", type=Path, required=True, help="a folder in which the peers' indexes are kept")
    parser.add_argument("--set", choices=SETS, default="minilm")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--rows", type=int, help="use only so many rows of the set")
    parser.add_argument("--only", nargs="+", default=[""], help="the peers whose names hold any of these words")
    parser.add_argument("--build", action="store_true", help="only fill the cache")
    return parser.parse_args()


def main() -> None:
    options = arguments()
    os.environ["RAYON_NUM_THREADS"] = str(options.threads)  # read when turbovec first runs
    threadpool_limits(options.threads)
    faiss.omp_set_num_threads(options.threads)
    vecpress.set_threads(options.threads)
    data = dataset(options.data, options.set, options.rows)
    builds = libraries(Builder(data.documents, options.cache, options.threads))
    peers = {name: builds.pop(name) for name in list(builds) if name not in (DEFAULT, TUNED)}
    peers = {name: makers for name, makers in peers.items() if any(word in name for word in options.only)}
    if options.build:
        for name, makers in peers.items():
            print(name, *(f"{make().seconds:.1f} s" for make in makers), flush=True)
        return
    Builder(data.documents[:10_000], options.cache).default()  # compiles the kernels
    table = f"{options.set}-{options.threads}" + "-avx2" * (LEVEL == "avx2")
    compare(builds | peers, data, table, options.publish)


if __name__ == "__main__":
    main()
