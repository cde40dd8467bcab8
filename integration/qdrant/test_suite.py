"""What every store must do, on each way of reaching Qdrant and with both kinds of index."""

import os
import uuid

import pytest
from qdrant_client import QdrantClient

import vecpress
from vecpress.testing import StoreSuite


class TestEngine(StoreSuite):
    @pytest.fixture
    def location(self, tmp_path):
        return f"qdrant:{tmp_path}#docs"


class TestEngineWithRoutes(TestEngine):
    @pytest.fixture
    def adapter_options(self):
        return {"index": "database"}


class TestEngineWithCodesInAVector(TestEngine):
    @pytest.fixture
    def adapter_options(self):
        return {"codes": "vector"}


class TestLocalMode(StoreSuite):
    @pytest.fixture
    def location(self):
        return "qdrant::memory:#docs"

    @pytest.fixture
    def open_store(self, adapter_options):
        client = QdrantClient(":memory:")
        return lambda **options: vecpress.QdrantStore(client, "docs", **adapter_options, **options)


class TestLocalModeWithRoutes(TestLocalMode):
    """The client's calls are the server's, but this imitation of it ignores datatypes and builds no graph."""

    @pytest.fixture
    def adapter_options(self):
        return {"index": "database"}


if url := os.environ.get("QDRANT_URL"):

    class TestServer(StoreSuite):
        @pytest.fixture
        def location(self):
            location = f"qdrant:{url}#test-{uuid.uuid4().hex}"
            yield location
            if location.rpartition("#")[2] in vecpress.collections(f"qdrant:{url}"):
                vecpress.drop(location)

        @pytest.fixture(
            params=[
                {},
                {"prefer_grpc": True},
                {"codes": "vector", "shard_number": 2},
                {
                    "strict_mode_config": {
                        "enabled": True,
                        "unindexed_filtering_retrieve": False,
                        "unindexed_filtering_update": False,
                    }
                },
            ],
            ids=["http", "grpc", "shards", "strict"],
        )
        def adapter_options(self, request):
            return request.param
