"""Installs vecpress into fresh environments outside the checkout, and runs main_job.py in each.

    python integration/install/check.py [CHECK ...]

Too slow for pytest: it downloads every dependency. The `git` check installs the last commit, the others the files.
"""

import argparse
import os
import shutil
import stat
import subprocess
import sys
import tempfile
import time
import tomllib
import zipfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
EXTRAS = PROJECT["optional-dependencies"]["all"][0].removeprefix("vecpress[").removesuffix("]").split(",")
TRAINING_TESTS = "tests/training", "tests/cli/test_train.py"
UV = [sys.executable, "-m", "uv", "--quiet"]


class Environment:
    """A virtual environment with a working folder and a home of its own."""

    def __init__(self, parent: Path) -> None:
        self.folder = Path(tempfile.mkdtemp(dir=parent))
        self.venv, self.home, self.work = (self.folder / name for name in ("venv", "home", "work"))
        self.python = self.venv / ("Scripts" if os.name == "nt" else "bin") / "python"
        self.home.mkdir()
        self.work.mkdir()
        self.run(sys.executable, "-m", "venv", self.venv)
        shutil.copy(ROOT / "examples" / "wordnet.parquet", self.work)
        shutil.copy(Path(__file__).with_name("main_job.py"), self.work)

    def run(self, *command: object, **variables: str) -> None:
        inherited = {name: value for name, value in os.environ.items() if name not in ("PYTHONPATH", "NUMBA_CACHE_DIR")}
        subprocess.run([str(word) for word in command], cwd=self.work, env=inherited | variables, check=True)

    def pip(self, *requirements: object) -> None:
        self.run(self.python, "-m", "pip", "install", "--quiet", *requirements)

    def uv(self, *requirements: object) -> None:
        self.run(*UV, "pip", "install", "--python", self.venv, *requirements)

    def pytest(self, *arguments: str) -> None:
        """Run the checkout's tests on the installed package."""
        for name in ("tests", "integration", "examples"):
            shutil.copytree(ROOT / name, self.work / name, ignore=shutil.ignore_patterns("__pycache__"))
        for name in ("pyproject.toml", "conftest.py"):
            shutil.copy(ROOT / name, self.work)
        self.run(self.python, "-m", "pytest", "--quiet", "--tb=short", *arguments)

    def main_job(self, *arguments: str, through: tuple[str, ...] = ()) -> None:
        self.run(*through, self.python, "main_job.py", *arguments, HOME=str(self.home), XDG_CACHE_HOME=str(self.home))


def floors(*extras: str) -> list[str]:
    """The oldest versions that pyproject.toml allows, of the required packages and those of `extras`."""
    declared = [*PROJECT["dependencies"], *(r for extra in extras for r in PROJECT["optional-dependencies"][extra])]
    return [requirement.replace(">=", "==") for requirement in declared if not requirement.startswith("vecpress[")]


def check_wheel(wheel: Path) -> None:
    """The wheel is pure Python, holds only the package, and works with no extra."""
    names = zipfile.ZipFile(wheel).namelist()
    assert wheel.name.endswith("py3-none-any.whl"), wheel.name
    assert "vecpress/py.typed" in names
    assert all(name.startswith("vecpress") for name in names), names
    environment = Environment(wheel.parent)
    environment.pip(wheel)
    environment.main_job("core", "bare")


def check_git(wheel: Path) -> None:
    environment = Environment(wheel.parent)
    url = ROOT.as_uri().replace("file:///", "file://localhost/")  # pip 23 wants a host
    environment.pip(f"vecpress[all] @ git+{url}")
    environment.main_job("core", *EXTRAS)


def check_extras(wheel: Path) -> None:
    """Each extra is enough by itself: none leans on what another brings."""
    environment = Environment(wheel.parent)
    for extra in EXTRAS:
        environment.uv("--exact", f"vecpress[{extra}] @ {wheel.as_uri()}")
        environment.main_job(extra)


def check_oldest(wheel: Path) -> None:
    """Every dependency at the floor that pyproject.toml gives it: the main job, and the tests that need no torch."""
    tools = "hypothesis", "langchain-community", "llama-index-vector-stores-faiss", "pandas", "pytest-asyncio"
    environment = Environment(wheel.parent)
    environment.uv(wheel, *floors(*EXTRAS), *tools)
    environment.main_job("core", *EXTRAS)
    frameworks = [f"integration/frameworks/test_{name}.py" for name in ("langchain", "llama_index", "haystack")]
    environment.pytest(
        *("tests", "integration/chroma", "integration/qdrant", *frameworks),
        *(f"--ignore={path}" for path in TRAINING_TESTS),
        "--ignore=integration/qdrant/test_frameworks.py",  # needs the frameworks' own Qdrant packages
        # These compare with the frameworks' own stores, whose old releases filter missing keys and dates otherwise.
        "--deselect=integration/frameworks/test_llama_index.py::test_each_database",
        "--deselect=integration/frameworks/test_haystack.py::test_each_database",
    )


def check_oldest_train(wheel: Path) -> None:
    """The training tests, with the floors of `train`."""
    environment = Environment(wheel.parent)
    environment.uv(wheel, *floors("eval", "train"), "datasets", "httpx", "pytest-asyncio")
    environment.pytest(*TRAINING_TESTS, "integration/training/test_model.py")


def check_read_only(wheel: Path) -> None:
    """Neither site-packages nor the home folder can be written, so there is nowhere to cache the kernels."""
    environment = Environment(wheel.parent)
    environment.uv("--link-mode=copy", wheel)
    for path in [environment.home, *environment.venv.rglob("*")]:
        if not path.is_symlink():
            path.chmod(path.stat().st_mode & ~(stat.S_IWUSR | stat.S_IWGRP | stat.S_IWOTH))
    # Root ignores permissions until it gives up this capability.
    through = ("setpriv", "--bounding-set=-dac_override") if os.geteuid() == 0 else ()
    environment.main_job("core", "read-only", through=through)


CHECKS = {
    "wheel": check_wheel,
    "git": check_git,
    "extras": check_extras,
    "oldest": check_oldest,
    "oldest-train": check_oldest_train,
    "read-only": check_read_only,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("checks", nargs="*", default=list(CHECKS), help=f"of {', '.join(CHECKS)}; default: all")
    chosen = {name: CHECKS[name] for name in parser.parse_args().checks}
    with tempfile.TemporaryDirectory(prefix="vecpress-install-") as folder:
        subprocess.run([*UV, "build", "--out-dir", folder, str(ROOT)], check=True)  # the wheel is built from the sdist
        (wheel,) = Path(folder).glob("*.whl")
        for name, check in chosen.items():
            start = time.monotonic()
            check(wheel)
            print(f"{name}: passed in {time.monotonic() - start:.0f} s", flush=True)


if __name__ == "__main__":
    main()
