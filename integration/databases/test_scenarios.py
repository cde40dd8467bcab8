"""The scenarios that every store must pass, on each way of reaching Qdrant and Chroma."""

import os
import uuid

import pytest
from qdrant_client import QdrantClient

import vecpress
from tests.store.suite import StoreSuite


def unique_name():
    return f"test-{uuid.uuid4().hex}"


class TestQdrantEngine(StoreSuite):
    @pytest.fixture
    def location(self, tmp_path):
        return f"qdrant:{tmp_path}#docs"


class TestQdrantEngineWithCodesInAVector(TestQdrantEngine):
    @pytest.fixture
    def adapter_options(self):
        return {"codes": "vector"}


class TestQdrantClientInLocalMode(StoreSuite):
    """The client's calls are the server's, but this imitation of it ignores datatypes and builds no graph."""

    @pytest.fixture
    def location(self):
        return "qdrant::memory:#docs"

    @pytest.fixture
    def open_store(self, adapter_options):
        client = QdrantClient(":memory:")
        return lambda **options: vecpress.QdrantStore(client, "docs", **adapter_options, **options)


if url := os.environ.get("QDRANT_URL"):

    class TestQdrantServer(StoreSuite):
        @pytest.fixture
        def location(self):
            name = unique_name()
            yield f"qdrant:{url}#{name}"
            QdrantClient(url=url, api_key=os.environ.get("QDRANT_API_KEY")).delete_collection(name)

        @pytest.fixture(params=[{}, {"prefer_grpc": True}, {"codes": "vector", "shard_number": 2}], ids=str)
        def adapter_options(self, request):
            return request.param


class TestChromaEmbedded(StoreSuite):
    @pytest.fixture
    def location(self, tmp_path):
        return f"chroma:{tmp_path}#docs"


class TestChromaServer(StoreSuite):
    @pytest.fixture
    def location(self, chroma_server):
        return f"chroma:{chroma_server}#{unique_name()}"
