"""Compressed collections in Chroma and Qdrant's engine against the same databases holding float32."""

import json
import pickle
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from itertools import pairwise
from pathlib import Path

import numpy as np

from benchmarks import harness
from benchmarks.contestants import Collection, Compressed, K, PlainChroma, PlainQdrant, Records, Window
from benchmarks.texts import chunks
from integration.chroma.servers import ChromaServer
from vecpress.evaluation.recall import GroundTruth

QUERIES, FILTERED_QUERIES, BATCH_QUERIES = 1000, 25, 100
TURN = 25  # the calls that a store answers before the next one's turn
PERCENTS = (50, 10, 1)  # of the records, that the filters pass
SMALLER = (2000, 10_000)  # row counts at which sizes are also taken, to find where a gain begins
PLAIN = {"chroma": PlainChroma, "qdrant": PlainQdrant}
CASES = ["384-bare", "384-chunks", "768-bare", "768-chunks"]
Call = tuple[np.ndarray, Window]


def vectors_of(data: Path, dim: int, rows: int) -> tuple[np.ndarray, np.ndarray]:
    """Documents and queries. At 768 dimensions each is two MiniLM vectors side by side, turned at random."""
    documents, queries = harness.load(data, "minilm")
    vectors, random = np.vstack([documents, queries]), np.random.default_rng(0)
    if dim == 768:
        rotation = np.linalg.qr(random.standard_normal((dim, dim)))[0].astype(np.float32)
        vectors = np.hstack([0.8 * vectors, 0.6 * vectors[random.permutation(len(vectors))]]) @ rotation
    return vectors[:-QUERIES][:rows], vectors[-QUERIES:]


def in_turns(collections: Sequence[Collection], calls: list[Call]) -> list[tuple[float, list[list[int]]]]:
    """Each one's median time for a call, and its answers. They take short turns, so that noise hits them alike."""
    times, answers = [[] for _ in collections], [[] for _ in collections]
    for start in range(0, len(calls), TURN):
        for collection, taken, found in zip(collections, times, answers, strict=True):
            for call in calls[start : start + TURN]:
                began = time.perf_counter()
                found += collection.search(*call)
                taken.append(time.perf_counter() - began)
    return list(zip(map(statistics.median, times), answers, strict=True))


def seconds_of(job: Callable[..., object], *arguments: object) -> float:
    start = time.perf_counter()
    job(*arguments)
    return time.perf_counter() - start


def weighed(collection: Collection, queries: np.ndarray) -> dict[str, float]:
    """Close it, and take its sizes, its opening times, and the memory of a process that has only it open."""
    sizes = collection.sizes()._asdict()
    collection.close()
    command, given = [sys.executable, "-m", "benchmarks.contestants"], pickle.dumps((collection, queries[:200]))
    return sizes | json.loads(subprocess.run(command, input=given, stdout=subprocess.PIPE, check=True).stdout)


def pair(scheme: str, folder: Path) -> list[Collection]:
    return [PLAIN[scheme]("plain", folder / "plain"), Compressed("vecpress", folder / "ours", scheme=scheme)]


def first_gain(sizes: dict[int, list[dict[str, float]]], measure: str) -> str:
    """The row count from which vecpress takes less, with straight lines between the measured counts."""
    gains = [(rows, plain[measure] - ours[measure]) for rows, (plain, ours) in sorted(sizes.items())]
    if gains[-1][1] <= 0:
        return "not yet"
    for (few, loss), (many, gain) in reversed(list(pairwise(gains))):
        if loss <= 0:
            return f"{round(few + (many - few) * loss / (loss - gain), -2):,.0f}"
    return f"{gains[0][0]:,} or fewer"


def against_plain(data: Path, scheme: str, case: str, rows: int, publish: bool) -> None:
    dim, has_text = int(case.partition("-")[0]), case.endswith("chunks")
    documents, queries = vectors_of(data, dim, rows)
    records, table = Records(documents, chunks(data, len(documents)) if has_text else None), []

    def add(label: str, values: Sequence[float], form: str, scale: float = 1, *more: str) -> None:
        table.append([label, *(f"{value * scale:{form}}" for value in values), f"{values[1] / values[0]:.2f}x", *more])

    with tempfile.TemporaryDirectory() as scratch:
        both, truth = pair(scheme, Path(scratch)), GroundTruth(documents, queries, K)
        add("Load, s", [seconds_of(each.load, records) for each in both], ".1f")
        times, answers = zip(*in_turns(both, [(query[None], None) for query in queries]), strict=True)
        add("One query, ms", times, ".3f", 1e3)
        batches = [(batch, None) for batch in np.split(queries, QUERIES // BATCH_QUERIES)]
        add(f"A batch of {BATCH_QUERIES}, ms", [seconds for seconds, _ in in_turns(both, batches)], ".1f", 1e3)
        for percent in PERCENTS if has_text else ():
            width = len(documents) * percent // 100
            starts = np.random.default_rng(0).integers(len(documents) - width, size=FILTERED_QUERIES).tolist()
            calls = [(query[None], (start, start + width)) for query, start in zip(queries, starts, strict=False)]
            for kind, asked in ("A new", calls), ("A repeated", [(query, calls[0][1]) for query, _ in calls]):
                times = [seconds for seconds, _ in in_turns(both, asked)]
                add(f"{kind} filter that passes {percent}%, ms", times, ".2f", 1e3)
        table.append(["Recall@10", *(f"{truth.recall(found):.3f}" for found in answers)])
        if not has_text:
            local = Compressed("local", Path(scratch, "local"), scheme="faiss")
            local.load(records)
            table.append(["Recall@10 of the local store", "", f"{truth.recall(local.search(queries)):.3f}"])
            local.close()
        sizes = {len(documents): [weighed(each, queries) for each in both]}
        for count in () if has_text else (count for count in SMALLER if count < len(documents)):
            for each in (small := pair(scheme, Path(scratch, str(count)))):
                each.load(Records(documents[:count]))
            sizes[count] = [weighed(each, queries) for each in small]
    labels = {} if has_text else {"ram": "RAM for the vectors", "disk": "Disk for the vectors"}
    for measure, label in (labels | {"process": "The whole process", "folder": "The whole folder"}).items():
        gain = "" if has_text else first_gain(sizes, measure)
        add(f"{label}, MB", [each[measure] for each in sizes[len(documents)]], ",.1f", 1e-6, gain)
    for measure, label in ("first", "First answer in a new process, s"), ("again", "First answer on reopening, s"):
        add(label, [each[measure] for each in sizes[len(documents)]], ".3f")
    header = [f"{len(documents):,} rows", "Plain", "vecpress", "Ratio", "A gain from so many rows"][: 5 - has_text]
    harness.report("databases", f"{scheme}-{case}", header, [[*row, "", ""][: len(header)] for row in table], publish)


def with_routes(data: Path, rows: int, publish: bool) -> None:
    """index="database", which servers get, on e5 with its real queries."""
    documents, queries = harness.load(data, "e5", rows)
    truth, table = GroundTruth(documents, queries, K), []
    with tempfile.TemporaryDirectory() as scratch, ExitStack() as stack:
        folders = (Path(scratch, str(number)) for number in range(99))
        served = [stack.enter_context(ChromaServer(next(folders))) for _ in range(2)]
        qdrant = {"scheme": "qdrant", "index": "database"}
        chroma = [
            PlainChroma("Chroma server, float32", served[0].folder, served[0].url),
            Compressed("Chroma server, vecpress", served[1].folder, served[1].url, scheme="chroma"),
        ]
        engine = [
            PlainQdrant("Qdrant, float32", next(folders)),
            Compressed("Qdrant, vecpress", next(folders), **qdrant),
            Compressed('Qdrant, vecpress, `codes="vector"`', next(folders), codes="vector", **qdrant),
            PlainQdrant("Qdrant, turbo4", next(folders), datatype="Turbo4"),
            Compressed(
                "Qdrant, vecpress, `routed:bytes=168`",
                next(folders),
                codes="vector",
                codec="routed:bytes=168",
                **qdrant,
            ),
        ]
        for group in chroma, engine:
            loads = [seconds_of(each.load, Records(documents)) for each in group]
            timed = in_turns(group, [(query[None], None) for query in queries])
            for each, load, (seconds, found) in zip(group, loads, timed, strict=True):
                per_row = (f"{size / len(documents):,.0f}" for size in each.sizes()[:2])
                query = f"{seconds * 1e3:.2f} ({seconds / timed[0][0]:.2f}x)"
                table.append([each.name, *per_row, f"{truth.recall(found):.3f}", query, f"{load:.1f}"])
                each.close()
    header = [f"{len(documents):,} rows", "RAM, B a row", "Disk, B a row", "Recall@10", "Query, ms", "Load, s"]
    harness.report("databases", "routes", header, table, publish)


def main() -> None:
    tables = [*(f"{scheme}-{case}" for case in CASES for scheme in PLAIN), "routes"]
    parser = harness.command_line(__doc__)
    parser.add_argument("--only", nargs="+", choices=tables, default=tables, help="the tables to measure")
    parser.add_argument("--rows", type=int, default=100_000, help="at most so many documents")
    arguments = parser.parse_args()
    documents, queries = vectors_of(arguments.data, 384, 3000)
    with tempfile.TemporaryDirectory() as scratch:  # so that no store is timed loading its libraries and kernels
        for each in (*pair("chroma", Path(scratch, "chroma")), *pair("qdrant", Path(scratch, "qdrant"))):
            each.load(Records(documents, ["text"] * len(documents)))
            each.search(queries[:100], (0, 1000))
            each.close()
    for table in arguments.only:
        if table == "routes":
            with_routes(arguments.data, arguments.rows, arguments.publish)
        else:
            against_plain(arguments.data, *table.split("-", 1), arguments.rows, arguments.publish)


if __name__ == "__main__":
    main()
