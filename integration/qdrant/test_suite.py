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


@pytest.mark.parametrize(
    "scenario",
    [
        StoreSuite.test_rows_wait_as_floats_and_are_coded_with_their_records_intact,
        StoreSuite.test_rows_of_another_kind_keep_their_recall,
        StoreSuite.test_records_without_a_vector_are_never_hits,
        StoreSuite.test_update_keeps_the_code_and_the_text,
        StoreSuite.test_the_location_is_enough_to_reopen,
    ],
)
def test_codes_in_a_vector(scenario, tmp_path):
    scenario(StoreSuite(), lambda **options: vecpress.open(f"qdrant:{tmp_path}#docs", codes="vector", **options))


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
