"""How the local store's time and memory grow with ten times the rows."""

import tempfile
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import numpy as np

import vecpress
from benchmarks import harness, synthetic
from benchmarks.harness import resident
from benchmarks.store import SAMPLE, K, embeddings, records, seconds, shown

DIM = 100
UPSERT_ROWS = 1000
MEMORY = "peak memory, beyond the loaded kernels"


def life_of_a_store(file: Path, rows: int, codec: vecpress.Codec) -> dict[str, float]:
    """The seconds of each step, and the bytes that they took at most."""

    def fill() -> None:
        with file.open("rb") as source:
            for start in range(0, rows, UPSERT_ROWS):
                vectors = np.fromfile(source, np.float32, UPSERT_ROWS * DIM).reshape(-1, DIM)
                store.upsert(*records(range(start, start + UPSERT_ROWS), vectors))
        store.optimize()

    def reopen() -> None:
        with vecpress.open(store.location) as again:
            again.search(queries[0], K)

    queries = np.fromfile(file, np.float32, 1000 * DIM).reshape(-1, DIM)
    before = resident("VmRSS")
    Path("/proc/self/clear_refs").write_text("5")  # the peak counts from here
    with tempfile.TemporaryDirectory() as folder, vecpress.open(f"faiss:{folder}/store", codec=codec) as store:
        steps = {
            f"fill by upserts of {UPSERT_ROWS:,}, and optimize": fill,
            "open, and one query": reopen,
            "1,000 queries": lambda: store.search(queries, K),
            "the first filter on a field": lambda: store.count({"group": 0}),
            "read every record": lambda: sum(map(len, store.batches())),
            "delete half by filter": lambda: store.delete(where={"group": {"$lt": 50}}),
            "save a copy of the rest": lambda: store.save(f"faiss:{folder}/copy"),
        }
        return {name: seconds(step) for name, step in steps.items()} | {MEMORY: resident("VmHWM") - before}


def main() -> None:
    parser = harness.command_line(__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000, help="the larger size, a multiple of 10,000")
    options = parser.parse_args()
    vectors = synthetic.like(embeddings(options.data, DIM)[0], options.rows).documents
    codec, sizes, results = vecpress.codec("trellis", DIM).fit(vectors[:SAMPLE]), (options.rows // 10, options.rows), []
    with tempfile.TemporaryDirectory() as folder:
        vectors.tofile(file := Path(folder, "vectors"))
        for rows in sizes:
            with ProcessPoolExecutor(1, get_context("spawn"), vecpress.set_threads, (1,)) as fresh:
                fresh.submit(life_of_a_store, file, 10_000, codec).result()  # loads the kernels
                results.append(fresh.submit(life_of_a_store, file, rows, codec).result())
    table = []
    for name in results[0]:
        small, large = (result[name] for result in results)
        cells = [f"{value / 1e6:,.0f} MB" if name == MEMORY else shown(value) for value in (small, large)]
        table.append([name, *cells, f"{large / small:.1f}"])
    harness.report("store", "growth", ["", *(f"{rows:,} rows" for rows in sizes), "Ratio"], table, options.publish)


if __name__ == "__main__":
    main()
