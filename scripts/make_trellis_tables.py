"""Write vecpress/codecs/trellis_tables.py: search for the parity check, then for the levels of each depth.

Run `python -m scripts.make_trellis_tables` in the checkout. It is seeded and takes under a minute. The tables are part
of the stored format, so other tables need a new format version.
"""

import itertools
from pathlib import Path

import numpy as np

from vecpress.kernels.decode import Coordinates
from vecpress.kernels.planes import GROUP, Grid
from vecpress.kernels.trellis import Viterbi, parity_tables, subset_labels

TARGET = Path(__file__).parent.parent / "vecpress" / "codecs" / "trellis_tables.py"
WIDTH = 1024
SAMPLE = np.random.default_rng(0).standard_normal((1000, WIDTH)).astype(np.float32)


def distortion(polynomials: tuple[int, int], depth: int, step: float, bend: float, rows: int) -> float:
    """The squared sine between Gaussian rows and their codes."""
    labels, groups, sample = subset_labels(polynomials), WIDTH // GROUP, SAMPLE[:rows]
    stretch = np.full(WIDTH, step, np.float32)
    depths, bends = np.full(groups, depth, np.uint8), np.full(groups, bend, np.float32)
    grid = Grid(depths, bends, stretch, parity=parity_tables(labels))
    codes = np.empty((rows, groups * depth), np.uint8)
    ones = np.ones(WIDTH, np.float32)
    Viterbi(grid, labels, ones, ones * 1.3 / 4**depth, ones).encode(sample, codes)
    decoded, wide = Coordinates(grid)(codes).astype(np.float64), sample.astype(np.float64)
    return float(np.mean(1 - np.vecdot(wide, decoded) ** 2 / np.vecdot(wide, wide) / np.vecdot(decoded, decoded)))


def best_levels(polynomials: tuple[int, int], depth: int) -> tuple[float, float, float]:
    """A pattern search over the step and the bend. Returns them with their distortion."""
    edge = 2**depth - 0.5

    def trial(reach: float, curve: float) -> tuple[float, float, float]:
        step, bend = float(f"{reach / edge:.5g}"), float(f"{curve / edge**2:.5g}")
        return distortion(polynomials, depth, step, bend, len(SAMPLE)), step, bend

    point = (1.5, 0.3)
    for stride in (0.2, 0.1, 0.05, 0.025, 0.0125, 0.00625):
        while True:
            moves = itertools.product(stride * np.array([0, -2, -1, 1, 2]), stride * np.array([0, -1, -0.4, 0.4, 1]))
            nearby = [(point[0] + a, point[1] + b) for a, b in moves if 0 <= point[1] + b < 0.8]
            best = min(nearby, key=lambda candidate: trial(*candidate))
            if best == point:
                break
            point = best
    error, step, bend = trial(*point)
    return step, bend, float(f"{error:.5g}")


def best_polynomials() -> tuple[int, int]:
    """Among checks in Ungerboeck's form, the best at depth 2, by rounds with ever more rows."""
    candidates = [(0x101 | a << 1, b << 1) for a in range(128) for b in range(1, 128)]
    for rows, kept in ((4, 2000), (24, 300), (160, 40), (1000, 1)):
        candidates = sorted(candidates, key=lambda pair: distortion(pair, 2, 0.42, 0.018, rows))[:kept]
    return candidates[0]


def main() -> None:
    polynomials = best_polynomials()
    steps, bends, errors = zip(*(best_levels(polynomials, depth) for depth in range(1, 9)), strict=True)
    TARGET.write_text(
        '"""The trellis and its levels, written by scripts/make_trellis_tables.py. Part of the stored format."""\n\n'
        f"POLYNOMIALS = ({polynomials[0]:#o}, {polynomials[1]:#o})\n"
        "# By depth, from 0 to 8, for a unit Gaussian: the stretch and bend of the levels, and the squared error.\n"
        f"STEPS = {(0.0, *steps)}\nBENDS = {(0.0, *bends)}\nDISTORTIONS = {(1.0, *errors)}\n",
        encoding="utf-8",
    )
    print("dB:", np.round(-10 * np.log10(errors), 2))


if __name__ == "__main__":
    main()
