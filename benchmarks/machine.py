"""How near the scan comes to the machine's limits, and how long a new process takes to start."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

import vecpress
from benchmarks.harness import best_times, command_line, load, report
from vecpress.adapters.faiss import CodecIndex
from vecpress.kernels.jit import kernel
from vecpress.kernels.simd import load_words, splat, total
from vecpress.kernels.targets import REGISTER_BYTES, dot

WORDS = REGISTER_BYTES // 4
SUMS = 8 * WORDS  # eight registers of sums hide the instruction's latency


@kernel
def read_all(words: np.ndarray) -> int:
    sums = splat(np.int32(0), 64)
    for start in range(0, len(words) - 63, 64):
        sums += load_words(words, start, 64)
    return total(sums)


@kernel
def multiply_often(values: np.ndarray, rounds: int) -> int:
    sums = splat(np.int32(0), SUMS)
    for round_ in range(rounds):
        sums = dot(sums, load_words(values, round_ & 64, SUMS), splat(np.int32(round_), SUMS))
    return total(sums)


def limit_rows(rows: np.ndarray, queries: np.ndarray) -> list[list[str]]:
    index = CodecIndex("int4", 384, recall=1)
    index.train(rows)
    index.add_sa_codes(np.tile(index.sa_encode(rows), (10, 1)))
    size = index.ntotal * (index.code_size + 8)
    memory, values, rounds = np.ones(size // 4, np.int32), np.ones(4096, np.int8), 10**7
    times = best_times(
        {
            "read": lambda: read_all(memory),
            "one": lambda: index.search(queries[0], 10, exact=True),
            "peak": lambda: multiply_often(values, rounds),
            "batch": lambda: index.search(queries[:64], 10, exact=True),
        },
        5,
    )
    rates = {
        ("One query", "GB/s"): (size / times["one"], size / times["read"]),
        ("A batch", "G multiply-adds/s"): (64 * index.ntotal * 384 / times["batch"], rounds * SUMS * 4 / times["peak"]),
    }
    return [
        [work, f"{a / 1e9:.0f} {unit}", f"{b / 1e9:.0f} {unit}", f"{a / b:.0%}"]
        for (work, unit), (a, b) in rates.items()
    ]


def start_rows(rows: np.ndarray) -> list[list[str]]:
    def run(code: str, **environment: str):
        return lambda: subprocess.run([sys.executable, "-c", code], check=True, env=os.environ | environment)

    with tempfile.TemporaryDirectory() as folder:
        index, path = CodecIndex("trellis", 384), str(Path(folder) / "index")
        index.train(rows)
        index.add(rows)
        index.save(path)
        search = f"from vecpress.adapters.faiss import CodecIndex; CodecIndex.load({path!r}).search([1.0] * 384, 10)"
        programs = {"numpy": "import numpy", "ours": "import vecpress", "both": "import numba, faiss", "warm": search}
        times = best_times({name: run(code) for name, code in programs.items()}, 5)
        times |= best_times({"cold": run(search, NUMBA_CACHE_DIR=folder)}, 1)
    pairs = [
        ("`import vecpress`", "ours", "`import numpy`", "numpy"),
        ("Load 98,000 rows and search once", "warm", "`import numba, faiss`", "both"),
        ("The same, compiling the kernels", "cold", "`import numba, faiss`", "both"),
    ]
    return [[work, f"{times[a]:.2f} s", yardstick, f"{times[a] / times[b]:.1f}x"] for work, a, yardstick, b in pairs]


def main() -> None:
    options = command_line(__doc__).parse_args()
    vecpress.set_threads(1)
    data = load(options.data, "minilm")
    report("search", "limits", ["Work", "The scan", "The machine", "Share"], limit_rows(*data), options.publish)
    report(
        "search", "start", ["A new process", "Time", "Yardstick", "Ratio"], start_rows(data.documents), options.publish
    )


if __name__ == "__main__":
    main()
