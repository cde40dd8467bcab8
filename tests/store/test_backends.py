import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

import vecpress
from tests.store.dict_adapter import DictAdapter
from vecpress.testing import RecordSuite, StoreSuite

ROOT = Path(__file__).parents[2]


class TestInMemory(RecordSuite):
    @pytest.fixture
    def location(self):
        return None


class TestLocal(StoreSuite):
    @pytest.fixture
    def location(self, tmp_path):
        return f"faiss:{tmp_path / 'a store?#%20é'}"


class TestRoutesWithoutFilters(StoreSuite):
    @pytest.fixture
    def location(self):
        return "dict:"

    @pytest.fixture
    def open_store(self):
        adapter = DictAdapter()
        return lambda **options: vecpress.Store(adapter, index="database", **options)


def test_the_manuals_adapter_passes_the_suite_from_a_package_of_its_own(tmp_path):
    page = (ROOT / "docs" / "extending.md").read_text(encoding="utf-8")
    blocks = re.findall(r"```\w+\n(.*?)```", page, re.DOTALL)
    adapter, tests, points = (
        next(block for block in blocks if mark in block)
        for mark in ("class DictAdapter", "(StoreSuite)", "vecpress.backends")
    )
    (tmp_path / "your_package.py").write_text(adapter, encoding="utf-8")
    (tmp_path / "test_it.py").write_text(tests, encoding="utf-8")
    (installed := tmp_path / "your_package-1.dist-info").mkdir()
    (installed / "METADATA").write_text("Name: your-package\nVersion: 1\n")
    (installed / "entry_points.txt").write_text(points.replace("project.entry-points.", "").replace('"', ""))
    environment = os.environ | {"PYTHONPATH": f"{tmp_path}{os.pathsep}{ROOT}", "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    run = subprocess.run(
        [sys.executable, "-m", "pytest", "-q"], cwd=tmp_path, env=environment, capture_output=True, text=True
    )
    assert run.returncode == 0, run.stdout
    assert int(re.search(r"(\d+) passed", run.stdout)[1]) > 100
