import json
import tarfile

import pytest

import vecpress
from tests.store.make_fixtures import FOLDER, STORES, answers
from vecpress.testing.model import canonical


@pytest.mark.parametrize("name", STORES)
def test_a_store_of_format_version_1_gives_its_answers(name, tmp_path):
    with tarfile.open(FOLDER / f"{name}.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    queries, expected = json.loads((FOLDER / f"{name}.json").read_text(encoding="utf-8")).values()
    with vecpress.open(f"faiss:{tmp_path}", create=False) as store:
        found = answers(store, queries)
        with_shortcuts = {hit.id for hit in store.search(queries[0])}
        assert len(with_shortcuts.intersection(expected["exact"]["hits"][0])) >= 4
        store.upsert(["new"], queries[0])
        assert "new" in store
    assert canonical(found["exact"]) == canonical(expected["exact"])
    assert found["close"] == pytest.approx(expected["close"], rel=1e-4, abs=1e-4)
