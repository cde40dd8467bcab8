"""What every benchmark shares: its command line, the data sets, timing and the published tables."""

import argparse
import re
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

PAGES = Path(__file__).parent.parent / "docs" / "benchmarks"
HELD_OUT = 2000
# name: (documents, queries). A set without a query file gives up its last rows as queries.
FILES = {
    "minilm": ("minilm_wordnet.npy", None),
    "e5": ("e5_wordnet.npy", "e5_queries.npy"),
    "bge": ("bge_large_passages.npy", None),
    "scifact": ("scifact/corpus.npy", "scifact/queries.npy"),
}


class Dataset(NamedTuple):
    documents: np.ndarray  # float32 [n, dim]
    queries: np.ndarray  # float32 [n_queries, dim], none of them a document


def command_line(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("data", type=Path, help="the data folder described in docs/benchmarks.md")
    parser.add_argument("--publish", action="store_true", help="rewrite this benchmark's tables in the docs")
    return parser


def load(folder: Path, name: str, rows: int | None = None) -> Dataset:
    """The named set, cut to its first `rows` documents."""
    document_file, query_file = FILES[name]
    documents = np.load(folder / document_file).astype(np.float32)
    if query_file:
        return Dataset(documents[:rows], np.load(folder / query_file).astype(np.float32))
    documents = documents[np.random.default_rng(0).permutation(len(documents))]
    held_out = min(HELD_OUT, len(documents) // 3)
    return Dataset(documents[:-held_out][:rows], documents[-held_out:])


def best_times(jobs: Mapping[str, Callable[[], object]], rounds: int = 3) -> dict[str, float]:
    """Each job's best time in seconds. The jobs take turns, so that drift hits them alike."""
    best = dict.fromkeys(jobs, float("inf"))
    for _ in range(rounds):
        for name, job in jobs.items():
            start = time.perf_counter()
            job()
            best[name] = min(best[name], time.perf_counter() - start)
    return best


def report(page: str, name: str, header: Sequence[str], rows: Iterable[Sequence[object]], publish: bool) -> None:
    """Print a table. With `publish`, also put it between `<!-- name -->` and `<!-- end -->` in the docs page."""
    table = "\n".join("| " + " | ".join(map(str, row)) + " |" for row in [header, ["---"] * len(header), *rows])
    print(f"\n{name}\n{table}", flush=True)
    if publish:
        path = PAGES / f"{page}.md"
        slot = re.compile(rf"(?<=<!-- {name} -->\n).*?(?=<!-- end -->)", re.DOTALL)
        text, found = slot.subn(lambda _: table + "\n", path.read_text(encoding="utf-8"), count=1)
        if found:
            path.write_text(text, encoding="utf-8")
        else:
            print(f"Not published: {path.name} has no <!-- {name} --> marker", flush=True)


def resident(field: str = "VmRSS") -> int:
    """This process's memory in bytes, on Linux. "VmHWM" is its peak."""
    return 1024 * int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text(encoding="utf-8"))[0])


def true_neighbours(data: Dataset, k: int = 10) -> np.ndarray:
    """The rows [n_queries, k] with the highest dot product, which for these unit vectors is the cosine."""
    batches = np.array_split(data.queries, -(-len(data.queries) * len(data.documents) // 10**8))
    return np.vstack([np.argpartition(batch @ data.documents.T, -k)[:, -k:].copy() for batch in batches])


def recall(found: np.ndarray, truth: np.ndarray) -> float:
    return float((found[:, :, None] == truth[: len(found), None, :]).any(axis=1).mean())
