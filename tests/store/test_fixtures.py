import json
import tarfile

import numpy as np
import pytest

import vecpress
from tests.store.make_fixtures import DIM, FOLDER, STORES, answers
from vecpress.testing.model import canonical, embeddings


def files_in(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.mark.parametrize("name", STORES)
@pytest.mark.parametrize("version", [1, 2])
def test_a_stored_store_gives_its_answers_before_and_after_a_write(version, name, tmp_path):
    folder = FOLDER.with_name(f"version-{version}")
    with tarfile.open(folder / f"{name}.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    queries, expected = json.loads((folder / f"{name}.json").read_text(encoding="utf-8")).values()

    def check(store):
        found = answers(store, queries)
        assert canonical(found["exact"]) == canonical(expected["exact"])
        assert found["close"] == pytest.approx(expected["close"], rel=1e-4, abs=1e-4)
        assert len({hit.id for hit in store.search(queries[0])}.intersection(expected["exact"]["hits"][0])) >= 4

    before = files_in(tmp_path)
    with vecpress.open(f"faiss:{tmp_path}") as store:
        check(store)
    assert files_in(tmp_path) == before
    with vecpress.open(f"faiss:{tmp_path}") as reader, vecpress.open(f"faiss:{tmp_path}") as store:
        check(reader)
        store.upsert(["new"], queries[0])
        assert "new" in reader
        assert "new" in [hit.id for hit in reader.search(queries[0], k=len(reader))]
        store.delete(["new"])
    with vecpress.open(f"faiss:{tmp_path}") as store:
        check(store)
    assert not list(tmp_path.glob("index-*"))


def test_new_rows_of_a_format_1_store_get_a_codec_and_old_ones_keep_theirs(tmp_path):
    with tarfile.open(FOLDER.with_name("version-1") / "int4-partitioned.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    strangers = 30 * embeddings(2100, DIM)[:, ::-1]
    with vecpress.open(f"faiss:{tmp_path}") as store:
        before = store.get([5])[0].vector
        store.upsert(range(10_000, 12_100), strangers)
        assert [each["codec"] for each in store.info()["codecs"]] == ["int4", "int4"]
        assert np.array_equal(store.get([5])[0].vector, before)
        assert np.linalg.norm(store.get([10_000])[0].vector - strangers[0]) < 0.2 * np.linalg.norm(strangers[0])
