"""What every store must do, on each way of reaching Chroma."""

import uuid

import chromadb
import pytest

import vecpress
from vecpress.adapters.chroma.bookkeeping import drop_collection
from vecpress.testing import StoreSuite


class TestInAFolder(StoreSuite):
    @pytest.fixture
    def location(self, tmp_path):
        return f"chroma:{tmp_path / 'a db?%20é'}#docs"


class TestInAFolderWithRoutes(TestInAFolder):
    @pytest.fixture
    def adapter_options(self):
        return {"index": "database"}


class TestOnAServer(StoreSuite):
    @pytest.fixture
    def location(self, chroma_server):
        return f"chroma:{chroma_server}#test-{uuid.uuid4().hex}"


def test_in_memory_chromas_own_edits_and_deletes_give_no_wrong_hit():
    with chromadb.EphemeralClient() as client, vecpress.ChromaStore(client, "docs") as store:
        store.upsert(list("abc"), [[1, 0], [1, 1], [0, 1]], metadata=[{"owner": "ann"}] * 3)
        assert store.search([1, 0], 1, {"owner": "ann"})[0].id == "a"
        client.get_collection("docs").update(["a"], metadatas=[{"owner": "bob"}])
        client.get_collection("docs").delete(["b"])
        assert [hit.id for hit in store.search([1, 0], where={"owner": "ann"})] == ["c"]
        assert [hit.id for hit in store.search([1, 0], where={"owner": "bob"})] == ["a"]
        assert [hit.id for hit in store.search([1, 0], 2)] == ["a", "c"]
        drop_collection(client, "docs")
        assert client.list_collections() == []
