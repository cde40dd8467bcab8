"""Stores that fit themselves: recall and bytes as rows arrive 100 at a time, against a store fitted beforehand."""

import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import faiss
import numpy as np

import vecpress
from benchmarks import harness
from benchmarks.store import search_each
from vecpress.arrays import unit_rows
from vecpress.codecs.base import compare

BATCH, QUERIES, TIMED = 100, 300, 200
CHECKPOINTS = (300, 1000, 1900, 3000, 6000, 10_000, 20_000, 40_000, 70_000)
STORES = {
    "local": ("faiss:{}", "memory"),
    "Chroma": ("chroma:{}#docs", "memory"),
    "Qdrant": ("qdrant:{}#docs", "memory"),
    "Chroma, routes": ("chroma:{}#docs", "database"),
    "Qdrant, routes": ("qdrant:{}#docs", "database"),
}


class Case(NamedTuple):
    rows: np.ndarray  # in their order of arrival
    queries: Callable[[int], np.ndarray]  # for a store that has so many of them
    metric: str = "cosine"
    loaded: int = 0  # the first rows, which come in one `load`
    sample: bool = False  # whether the store gets the first 5,000 rows as its sample


def cases(data: Path, most: int) -> dict[str, Callable[[], Case]]:
    random = np.random.default_rng(0)
    wordnet, others = harness.load(data, "minilm")
    wordnet, others = wordnet[:most], others[:QUERIES]

    def scifact_first() -> Case:
        papers, claims = harness.load(data, "scifact")
        return Case(
            np.vstack([papers, wordnet[:20_000]]), lambda n: others if n > 6000 else claims[:QUERIES], loaded=5183
        )

    def near_copies() -> Case:
        noise = random.standard_normal((2000 + QUERIES, 384), np.float32)
        copies = unit_rows(wordnet[np.arange(len(noise)) % 10] + 0.01 * noise)
        rows = np.vstack([copies[:2000], wordnet[10:30_010]])
        return Case(rows, lambda n: others if n > 2000 else copies[2000:], loaded=2000)

    def drawn(rows: np.ndarray, **options: Any) -> Case:
        rows = rows.astype(np.float32)
        return Case(rows[QUERIES:][:most], lambda _: rows[:QUERIES], **options)

    def by_topic() -> Case:
        topics = faiss.Kmeans(384, 20, niter=10, seed=0)
        topics.train(wordnet)
        pool = harness.load(data, "minilm").queries
        rows, queries = topics.assign(wordnet)[1], topics.assign(pool)[1]
        order = np.argsort(rows, kind="stable")
        return Case(wordnet[order], lambda n: pool[queries <= rows[order[n - 1]]][:QUERIES])

    def e5() -> Case:
        passages, queries = harness.load(data, "e5", most)
        return Case(passages, lambda _: queries[:QUERIES])

    narrow = wordnet[:20_300] @ np.linalg.eigh(wordnet.T @ wordnet).eigenvectors[:, -40:]
    return {
        "from empty": lambda: Case(wordnet, lambda _: others),
        "20 topics in turn": by_topic,
        "e5": e5,
        "SciFact, then WordNet": scifact_first,
        "near-copies, then WordNet": near_copies,
        "readings of 1000 ± 5": lambda: drawn(1000 + 5 * random.standard_normal((10_300, 64)), metric="l2"),
        "one city": lambda: drawn([52.5, 13.4] + 0.1 * random.standard_normal((10_300, 2)), metric="l2"),
        "40 dimensions, a sample": lambda: drawn(narrow, sample=True),
    }


def recall_at(store: vecpress.Store, case: Case, rows: int) -> float:
    queries = case.queries(rows)
    scores = compare(queries.astype(float), case.rows[:rows].astype(float), case.metric)
    found = np.array([[hit.id for hit in hits] for hits in store.search(queries)])
    return harness.recall(found, np.argpartition(scores, -10)[:, -10:])


def vector_bytes(info: dict[str, Any]) -> int:
    """The codes, the waiting floats and the codecs' state; for an index in memory, all of that index."""
    stored = sum(each["rows"] * each["code_size"] for each in info["codecs"]) + info["waiting"] * 4 * info["dim"]
    return info["ram_bytes"] + (stored if info["index"] == "database" else 0)


def fill(store: vecpress.Store, case: Case, curve: list[tuple[int, float, float]] | None) -> float:
    """The seconds that the writes take. `curve` gets the rows, recall and bytes a row at each checkpoint."""
    seconds, count = 0.0, len(case.rows)
    stops = sorted({*range(case.loaded or BATCH, count, BATCH), count})
    marks = {next(stop for stop in stops if stop >= mark) for mark in CHECKPOINTS if mark < count} | {count}
    for start, stop in zip([0, *stops], stops, strict=False):
        began = time.perf_counter()
        (store.load if stop == case.loaded else store.upsert)(range(start, stop), case.rows[start:stop])
        seconds += time.perf_counter() - began
        if curve is not None and stop in marks:
            curve.append((stop, recall_at(store, case, stop), vector_bytes(store.info()) / stop))
    return seconds


def measure(case: Case, kind: str, curve: list[tuple[int, float, float]]) -> list[str]:
    location, index = STORES[kind]
    options, count = {"metric": case.metric, "index": index}, len(case.rows)
    with (
        tempfile.TemporaryDirectory() as first,
        tempfile.TemporaryDirectory() as second,
        vecpress.open(location.format(first), sample=case.rows[:5000] if case.sample else None, **options) as grown,
        vecpress.open(location.format(second), sample=case.rows, **options) as fitted,
    ):
        load = fill(grown, case, curve) / fill(fitted, case._replace(loaded=0), None)
        queries, info = case.queries(count)[:TIMED], grown.info()
        times = harness.best_times(
            {"grown": partial(search_each, grown, queries), "fitted": partial(search_each, fitted, queries)}
        )
        return [
            f"{len(info['codecs'])}, {info['waiting']:,}",
            f"{min(point[1] for point in curve):.3f}",
            f"{curve[-1][1]:.3f}",
            f"{info['estimated_recall']:.3f}",
            f"{recall_at(fitted, case, count):.3f}",
            f"{max(point[2] for point in curve) / (4 * case.rows.shape[1]):.2f}",
            f"{vector_bytes(info) / vector_bytes(fitted.info()):.2f}",
            f"{times['grown'] / times['fitted']:.2f}",
            f"{load:.2f}",
        ]


def small_wide_stores(count: int, publish: bool) -> None:
    random, stores, floats = np.random.default_rng(0), [], 0
    pool = random.standard_normal((2000, 3072), np.float32)
    with tempfile.TemporaryDirectory() as folder:
        for number, rows in enumerate(np.geomspace(20, 2000, count).astype(int).tolist()):
            stores.append(store := vecpress.open(f"faiss:{folder}/{number}"))
            store.load(range(rows), pool[:rows])
            store.search(pool[0])
            floats += pool[:rows].nbytes
        infos = [store.info() for store in stores]
        for store in stores:
            store.close()
    ram, disk = (sum(info[key] for info in infos) / floats for key in ("ram_bytes", "disk_bytes"))
    worst = max(info["ram_bytes"] / (4 * 3072 * info["count"]) for info in infos)
    header = ["Stores", "Floats, MB", "RAM / floats", "The worst store's", "Disk / floats"]
    harness.report(
        "fitting",
        "small",
        header,
        [[count, f"{floats / 1e6:,.0f}", f"{ram:.2f}", f"{worst:.2f}", f"{disk:.2f}"]],
        publish,
    )


def main() -> None:
    parser = harness.command_line(__doc__)
    parser.add_argument("--stores", nargs="+", default=list(STORES), choices=[*STORES, "small"])
    parser.add_argument("--cases", nargs="+", help="the beginnings of their names")
    parser.add_argument("--rows", type=int, default=100_000, help="the most rows in a case")
    arguments = parser.parse_args()
    vecpress.set_threads(1)
    header = ["Case", "Rows", "Codecs, waiting", "Least recall", "Last recall", "Its estimate", "Fitted store's"]
    header += ["Most bytes / floats", "Bytes / fitted", "Query / fitted", "Load / fitted"]
    for kind in arguments.stores:
        if kind == "small":
            small_wide_stores(500, arguments.publish)
            continue
        table, curves = [], {}
        for name, make in cases(arguments.data, arguments.rows).items():
            if not arguments.cases or name.startswith(tuple(arguments.cases)):
                case = make()
                table.append([name, f"{len(case.rows):,}", *measure(case, kind, curves.setdefault(name, []))])
        harness.report("fitting", kind, header, table, arguments.publish)
        if arguments.publish and kind == "local":
            draw(curves)


def draw(curves: dict[str, list[tuple[int, float, float]]]) -> None:
    import matplotlib.pyplot as plt

    figure, axes = plt.subplots(1, 2, figsize=(12, 4.2), layout="constrained")
    for part, (axis, label) in enumerate(zip(axes, ("Recall@10", "Bytes a row in memory"), strict=True), 1):
        for name, curve in curves.items():
            axis.plot([point[0] for point in curve], [point[part] for point in curve], "o-", markersize=3, label=name)
        axis.set(xlabel="Rows", ylabel=label, xscale="log")
        axis.grid(alpha=0.3)
    axes[1].set_ylim(bottom=0)
    figure.legend(*axes[0].get_legend_handles_labels(), loc="outside right center", frameon=False)
    figure.savefig(harness.PAGES / "fitting.png", dpi=110)


if __name__ == "__main__":
    main()
