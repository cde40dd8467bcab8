"""Committed stores of format 2 must always open whole. `python -m integration.chroma.test_format_2` wrote them."""

import shutil
import tarfile
import tempfile
from pathlib import Path

import numpy as np
import pytest

import vecpress

FIXTURE = Path(__file__).parent / "format_2.tar.xz"
CODED = np.float32(np.sin(np.arange(300 * 32).reshape(300, 32) ** 2 % 1009))
WAITING = np.float32(np.arange(32) ** 4)  # unlike the others, and longer than an embedding's room
METADATA = {"tags": ["a", 1], "by": {"team": "x"}, "at": "2020-01-01"}


@pytest.mark.parametrize("index", ["memory", "database"])
def test_a_committed_store_opens_whole(tmp_path, index):
    with tarfile.open(FIXTURE) as archive:
        archive.extractall(tmp_path, filter="data")
    with vecpress.open(f"chroma:{tmp_path}#{index}", create=False) as store:
        coded, waiting, bare = store.get([7, "waiting", "bare"])
        assert (len(store), store.manifest.index, bare.vector) == (22, index, None)
        assert coded.vector == pytest.approx(CODED[7], abs=0.02)
        assert np.array_equal(waiting.vector, WAITING)
        assert (waiting.document, waiting.metadata) == ("text", METADATA)
        assert [hit.id for hit in store.search(CODED[7], where={"tags": 1, "at": {"$gt": "2019-01-01"}})] == ["waiting"]
        assert store.search(CODED[7], 1)[0].id == 7


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, tarfile.open(FIXTURE, "x:xz") as archive:
        for index in "memory", "database":
            with vecpress.open(
                f"chroma:{folder}#{index}", index=index, codec="int8", metric="l2", sample=CODED
            ) as store:
                store.upsert(range(20), CODED[:20])
                store.upsert(["waiting", "bare"], [WAITING, None], ["text", None], [METADATA, None])
        for graph in Path(folder).glob("*/"):  # none was saved, and its files hold whatever was in memory
            shutil.rmtree(graph)
        archive.add(folder, ".")
