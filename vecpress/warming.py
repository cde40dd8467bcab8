"""Compiling every kernel ahead of time."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np

from vecpress import codecs
from vecpress.errors import InputError, StorageError, VecpressError
from vecpress.index import VectorIndex
from vecpress.index.upkeep import MIN_PARTITIONED
from vecpress.kernels.cache import folders
from vecpress.kernels.processors import BASELINES, LEVEL, LEVELS

DIM = 64


def warmup(level: str | None = None) -> Path:
    """Compile every kernel that a store or an index needs, so that no later process has to.

    Run it while building a container image. The cache then serves every processor of the same instruction level,
    also from a folder that has become read-only. What is cached already is not compiled again.

    Args:
        level: "avx512-vnni", "avx2", "neon-dot", "neon" or "portable". By default this processor's; give a lower
            one if the image will run on older machines. Each level is cached beside the others.

    Returns:
        The cache's folder. It is inside `NUMBA_CACHE_DIR` if that is set, and otherwise beside the package.

    Raises:
        InputError: This processor cannot run code of that level.
        StorageError: No cache folder can be written to.
    """
    if level not in (None, *LEVELS):
        raise InputError(f"this processor can compile for the levels {', '.join(LEVELS)}; got {level!r}")
    if (folder := folders()[1]) is None:
        raise StorageError("no folder for the kernel cache can be written to; set NUMBA_CACHE_DIR to one that can")
    # Numba fixes its target when it is imported, so the common code of a level takes a process of its own.
    environment = os.environ | BASELINES[level or LEVEL].environment | {"PYTHONPATH": os.pathsep.join(sys.path)}
    child = subprocess.run([sys.executable, "-P", "-m", __name__], env=environment, capture_output=True, text=True)
    if child.returncode:
        raise VecpressError(f"compiling the kernels failed with status {child.returncode}:\n{child.stderr}")
    return folder


def _run_every_kernel() -> None:
    """Numba compiles a kernel for the types of its arguments, which do not depend on the dimension or the metric."""
    vectors = np.random.default_rng(0).standard_normal((MIN_PARTITIONED, DIM), np.float32)
    sample = vectors[:512]
    fitted = [codecs.codec(spec, DIM).fit(sample) for spec in ("int4", "ternary", "clark", "float16", "trellis")]
    for codec in (codecs.codec("trellis", DIM), *fitted):
        index = VectorIndex(codec)
        rows = vectors if codec is fitted[-1] else sample  # one is large enough to be partitioned
        index.add(np.arange(len(rows)), codec.encode(rows))
        codes = index.codes(np.arange(4))
        codec.decode(codes)
        for queries in (sample[:1], sample[:16]):
            codec.score(queries, codes)
            index.search(queries, 10)
        index.search(sample[:1], 10, selection=index.select(np.arange(4)))


if __name__ == "__main__":
    _run_every_kernel()
