"""Stores written in format version 1 must always open, and give the answers that they gave then."""

import json
import tarfile
from pathlib import Path

import pytest

import vecpress
from tests.store.model import canonical

FIXTURES = Path(__file__).parent / "format_1"


@pytest.mark.parametrize("name", ["chroma", "qdrant-payload", "qdrant-vector", "qdrant-client"])
def test_a_committed_store_gives_its_answers(name, tmp_path):
    with tarfile.open(FIXTURES / f"{name}.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    expected = json.loads((FIXTURES / "answers.json").read_text(encoding="utf-8"))
    with vecpress.open(f"{name.partition('-')[0]}:{tmp_path}#docs", create=False) as store:
        assert (len(store), store.codec.spec, store.model) == (100, "int8", "example")
        records = store.get([id for id, _, _ in expected["records"]])
        assert canonical([[each.id, each.document, each.metadata] for each in records]) == canonical(
            expected["records"]
        )
        for where, answers in expected["searches"]:
            hits = store.search(expected["query"], k=3, where=where)
            assert [hit.id for hit in hits] == [id for id, _ in answers]
            assert [hit.score for hit in hits] == pytest.approx([score for _, score in answers], abs=1e-5)
