"""Runs the reference checks on each instruction level that this processor has, with bounds checks on."""

import os
import platform
import subprocess
import sys
from pathlib import Path

import pytest

from vecpress.kernels.processors import BASELINES, LEVEL

LOWER = {
    "avx512-vnni": ["avx2", "portable"],
    "avx2": ["portable"],
    "neon-dot": ["neon"] * (platform.system() != "Darwin"),
}


@pytest.mark.parametrize("level", [LEVEL, *LOWER.get(LEVEL, [])])
def test_kernels_match_numpy(level):
    environment = {**os.environ, "NUMBA_BOUNDSCHECK": "1"}
    if level != LEVEL:
        environment |= BASELINES[level].environment
    command = [sys.executable, "-m", "tests.kernels.reference_checks"]
    run = subprocess.run(command, cwd=Path(__file__).parents[2], env=environment, capture_output=True, text=True)
    assert run.stdout.strip() == level, run.stderr
