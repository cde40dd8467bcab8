"""Runs the `python` blocks of the README and of every docs page, and follows their links."""

import os
import re
import shutil
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
PAGES = {
    page.relative_to(ROOT).as_posix(): page.read_text(encoding="utf-8")
    for page in [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
}
FENCE = re.compile(r"^(?P<indent> *)```(?P<language>\w*)\n(?P<code>.*?)^ *```$", re.MULTILINE | re.DOTALL)
FOLDER = re.compile(r"(?:faiss|qdrant|chroma):\./([\w#-]+)")
LINK = re.compile(r"\]\((?!\w+:)([^)#]*)(?:#([^)]*))?\)")


def script_of(text):
    """The page's Python blocks with all other lines blank, so that a traceback gives the page's line numbers."""
    script = ""
    for block in FENCE.finditer(text):
        if block["language"] == "python":
            script += "\n" * (text.count("\n", 0, block.start("code")) - script.count("\n"))
            script += re.sub(rf"(?m)^{block['indent']}", "", block["code"])
    return script


def anchors_of(path):
    headings = re.findall(r"(?m)^#+ (.*)", FENCE.sub("", path.read_text(encoding="utf-8")))
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def test_only_python_blocks_are_taken_and_keep_their_lines():
    page = "Text\n```python\na = 1\n```\n```sh\nls\n```\n- item\n  ```python\n  if a:\n      b = 2\n  ```\n"
    assert script_of(page) == "\n\na = 1\n\n\n\n\n\n\nif a:\n    b = 2\n"


@pytest.mark.parametrize("page", [page for page, text in PAGES.items() if script_of(text)])
def test_python_blocks_run(page, tmp_path, request):
    for folder in "docs", "examples":  # a reader runs them in the checkout
        shutil.copytree(ROOT / folder, tmp_path / folder)
    (tmp_path / "page.py").write_text(script_of(PAGES[page]), encoding="utf-8")
    environment = os.environ | {"PYTHONPATH": str(ROOT), "PYTHONUTF8": "1", "HAYSTACK_TELEMETRY_ENABLED": "False"}
    if "DATABASE_URL" in script_of(PAGES[page]):
        environment["DATABASE_URL"] = request.getfixturevalue("postgres_url")
    run = subprocess.run(
        [sys.executable, "page.py"], cwd=tmp_path, env=environment, capture_output=True, encoding="utf-8", timeout=600
    )
    assert run.returncode == 0, f"page.py has the line numbers of {page}\n{run.stderr}"


def test_no_page_opens_a_store_that_another_has_filled():
    scripts = [PAGES["README.md"], *(script_of(text) for page, text in PAGES.items() if page != "README.md")]
    folders = Counter(folder for script in scripts for folder in set(FOLDER.findall(script)))
    assert folders.most_common(1)[0][1] == 1, folders


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_somewhere(page):
    broken = []
    for name, anchor in LINK.findall(FENCE.sub("", PAGES[page])):
        target = (ROOT / page).parent / name if name else ROOT / page
        if not target.exists() or (anchor and anchor not in anchors_of(target)):
            broken.append(f"{name}#{anchor}".rstrip("#"))
    assert not broken
