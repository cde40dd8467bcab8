"""What a type checker makes of a user's program."""

import re
import subprocess
import sys
from pathlib import Path

PROGRAM = """
from typing import assert_type

import vecpress

with vecpress.open("faiss:./store", codec="int4", recall=0.9, adapter_options={}) as store:
    store.upsert(["a"], [[1.0, 2.0]], ["text"], [{"year": 2020}])
    assert_type(store.search([1.0, 2.0]), list[vecpress.Hit])
    assert_type(store.search([[1.0, 2.0]], k=3, where={"year": 2020}), list[list[vecpress.Hit]])
    assert_type(store.get(["a"])[0].document, str | None)
    store.search([1.0, 2.0], wehre={})  # wrong
vecpress.open(codecc="int4")  # wrong
vecpress.open(metric="euclid")  # wrong
vecpress.migrate("a.npy", "faiss:./store", leave_behnd=["x"])  # wrong
vecpress.opne()  # wrong
"""


def test_mistakes_are_caught_and_nothing_else_is(tmp_path):
    (tmp_path / "program.py").write_text(PROGRAM)
    # Only vecpress's own types matter here, and reading those of every database's client takes a minute.
    (tmp_path / "mypy.ini").write_text(
        f"[mypy]\nmypy_path = {Path(__file__).parents[1]}\nno_site_packages = True\nignore_missing_imports = True\n"
        "follow_imports = silent\n"
    )
    run = subprocess.run([sys.executable, "-m", "mypy", "program.py"], cwd=tmp_path, capture_output=True, text=True)
    wrong = {number for number, line in enumerate(PROGRAM.splitlines(), 1) if line.endswith("# wrong")}
    assert {int(number) for number in re.findall(r"program\.py:(\d+): error", run.stdout)} == wrong, run.stdout
