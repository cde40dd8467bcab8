"""What goes through qdrant-client: requests on both wire formats, settings, aliases and secrets."""

import traceback

import numpy as np
import pytest
from qdrant_client import QdrantClient, models

import vecpress
from integration.databases.qdrant_wire import WireServer
from integration.databases.servers import free_port
from tests.store import suite
from tests.store.model import embeddings
from vecpress.errors import InputError, MismatchError, StorageError, UnsupportedError, VecpressError

pytestmark = pytest.mark.filterwarnings("ignore:Local mode performs exact")
KEY = "s3cret-" + "k" * 300


@pytest.fixture
def wire():
    with WireServer() as server:
        yield server


def bodies(wire, route):
    return [body for each, body in wire.requests if each == route]


@pytest.mark.parametrize(("grpc", "codes"), [(False, "payload"), (True, "payload"), (True, "vector")])
def test_the_scenarios_survive_the_wire(wire, grpc, codes):
    client = QdrantClient(wire.url, grpc_port=wire.grpc_port, prefer_grpc=grpc, check_compatibility=False)
    scenarios = suite.StoreSuite()
    for scenario in [
        scenarios.test_ids_come_back_as_given,
        scenarios.test_text_and_metadata_come_back_as_given,
        scenarios.test_records_without_a_vector_are_never_hits,
        scenarios.test_filters_follow_the_stated_rules,
        scenarios.test_the_location_is_enough_to_reopen,
        scenarios.test_an_unfinished_migration_never_passes_for_a_finished_one,
    ]:
        scenario(lambda **options: vecpress.QdrantStore(client, "docs", codes=codes, **options))
        wire.client.delete_collection("docs")
    vectors = embeddings(300, 64)
    store = vecpress.QdrantStore(client, "docs", codes=codes, metric="dot", codec="float32", sample=vectors)
    store.upsert(range(300), vectors)
    assert store.search(vectors[0])[0].id == (vectors @ vectors[0]).argmax()
    assert bool(wire.requests) != grpc


def test_cluster_settings_and_indexes_are_passed_through(wire):
    indexes = {"year": "integer", "by.team": models.KeywordIndexParams(type="keyword", is_tenant=True)}
    settings = {"shard_number": 6, "replication_factor": 2, "write_consistency_factor": 2}
    graph = models.HnswConfigDiff(m=8)
    vecpress.open(
        f"qdrant:{wire.url}#docs", sample=embeddings(300, 64), payload_indexes=indexes, hnsw_config=graph, **settings
    ).close()
    [request] = bodies(wire, "PUT ")
    [route] = request["vectors"].values()
    assert request.items() >= {**settings, "on_disk_payload": True}.items()
    assert request["hnsw_config"] == {"m": 8, "full_scan_threshold": 2500}
    assert (route["datatype"], route["distance"], route["on_disk"]) == ("uint8", "Euclid", False)
    tenant = {"type": "keyword", "is_tenant": True}
    schemas = {body["field_name"]: body["field_schema"] for body in bodies(wire, "PUT index")}
    assert schemas == {"year": "integer", "by.team": tenant, '"by.team"': tenant}


def test_a_search_fetches_text_for_the_winners_only(wire):
    vectors = embeddings(300, 64)
    with vecpress.open(f"qdrant:{wire.url}#docs", sample=vectors) as store:
        store.upsert(range(300), vectors, ["text"] * 300)
        assert store.search(vectors[0], k=3)[0].document == "text"
    assert bodies(wire, "POST points/query/batch")[0]["searches"][0]["with_payload"] == ["vecpress_code"]
    assert [len(body["ids"]) for body in bodies(wire, "POST points")] == [3]


def test_large_records_are_split_into_requests_that_a_server_takes(wire):
    with vecpress.open(f"qdrant:{wire.url}#docs") as store:
        store.upsert(range(5), embeddings(5, 4), ["x" * 7_000_000] * 5)
    assert [len(body["points"]) for body in bodies(wire, "PUT points")] == [2, 2, 1]


def test_a_state_in_several_parts_is_finished_by_the_next_attempt(wire, monkeypatch):
    monkeypatch.setattr("vecpress.adapters.qdrant.client.STATE_PART_LENGTH", 5000)
    location, vectors = f"qdrant:{wire.url}#docs", embeddings(600, 64)
    wire.refused.add("PATCH ")
    with pytest.raises(StorageError, match="cannot create"):
        vecpress.open(location, sample=vectors[:300])
    wire.refused.clear()
    with pytest.raises(InputError, match="no store"):
        vecpress.open(location, create=False)
    with pytest.raises(StorageError, match="another codec"):
        vecpress.open(location, sample=vectors[300:])
    with vecpress.open(location, sample=vectors[:300]) as first, vecpress.open(location) as second:
        assert first.codec == second.codec


@pytest.mark.filterwarnings("ignore:Api key is used with an insecure connection")
@pytest.mark.parametrize("own_client", [False, True])
def test_a_refusal_says_what_was_written_but_not_the_key(wire, monkeypatch, own_client):
    if own_client:
        store = vecpress.QdrantStore(QdrantClient(wire.url, api_key=KEY, check_compatibility=False), "docs", dim=4)
    else:
        monkeypatch.setenv("QDRANT_API_KEY", KEY + "\n")
        store = vecpress.open(f"qdrant:{wire.url}#docs", dim=4)
    wire.refused.add("PUT points")
    with pytest.raises(StorageError, match=r"refused for the key \*\*\*.*first 0 are done.*is safe") as caught:
        store.upsert([1], np.ones(4))
    assert "s3cret" not in "".join(traceback.format_exception(caught.value)) + str(store.info()) + str(wire.requests)


def test_a_server_that_is_not_there():
    address = f"127.0.0.1:{free_port()}"
    with pytest.raises(StorageError, match=f"cannot open qdrant:http://{address}#docs"):
        vecpress.open(f"qdrant:http://{address}#docs")
    client = QdrantClient(f"http://user:hunter2@{address}", check_compatibility=False)
    with pytest.raises(StorageError, match=f"cannot open qdrant:http://{address}#docs") as caught:
        vecpress.QdrantStore(client, "docs")
    assert "hunter2" not in str(caught.value)


@pytest.mark.parametrize("codes", ["payload", "vector"])
def test_a_switched_alias_fails_until_it_is_opened_again(codes):
    client, vectors = QdrantClient(":memory:"), embeddings(600, 64)

    def point_alias_at(name):
        client.update_collection_aliases(
            [models.CreateAliasOperation(create_alias={"collection_name": name, "alias_name": "live"})]
        )

    for name, sample in ("old", vectors[:300]), ("new", vectors[300:]):
        vecpress.QdrantStore(client, name, sample=sample, codes=codes).upsert([1], vectors[0], [name])
    point_alias_at("old")
    store = vecpress.QdrantStore(client, "live")
    point_alias_at("new")
    for call in lambda: store.search(vectors[0]), lambda: store.get([1]), lambda: store.upsert([1], vectors[0]):
        with pytest.raises(VecpressError):
            call()
    assert vecpress.QdrantStore(client, "live").search(vectors[0])[0].document == "new"


def test_a_store_in_a_local_mode_folder_opens_by_its_location(tmp_path):
    client, vectors = QdrantClient(path=str(tmp_path)), embeddings(3, 8)
    with vecpress.QdrantStore(client, "docs") as store:
        store.upsert(["a", "b", "c"], vectors)
    assert client.count("docs").count == 3
    client.close()
    with vecpress.open(store.location) as reopened:
        assert reopened.search(vectors[1])[0].id == "b"


def test_qdrants_own_tools_see_text_and_metadata():
    client = QdrantClient(":memory:")
    vecpress.QdrantStore(client, "docs").upsert(
        ["a", 7], embeddings(2, 8), ["x", "y"], [{"by": {"n": 1}}, {"by": {"n": 2}}]
    )
    [point], _ = client.scroll("docs", models.Filter(must=[{"key": "by.n", "match": {"value": 2}}]))
    assert (point.id, point.payload["document"]) == (7, "y")
    with pytest.raises(ValueError, match="not found|Not existing"):  # noqa: RUF043
        client.query_points("docs", [0.5] * 8)


def test_bad_options_are_named_before_anything_is_created(tmp_path):
    for name, options, error, cause in [
        ("docs", {"codes": "both"}, InputError, "payload"),
        ("docs", {"shards": 2}, InputError, "'shards'"),
        ("docs", {"payload_indexes": ["a"]}, InputError, "maps fields"),
        ("docs", {"payload_indexes": {"a": "string"}}, InputError, "keyword"),
        ("docs", {"shard_number": 2}, UnsupportedError, "needs a Qdrant server"),
        ("docs", {"hnsw_config": {"em": 2}}, VecpressError, "em"),
        ("../docs", {}, InputError, "name"),
    ]:
        with pytest.raises(error, match=cause):
            vecpress.open(f"qdrant:{tmp_path}#{name}", dim=4, **options)
    assert not list(tmp_path.iterdir())
    with pytest.raises(InputError, match="QdrantClient"):
        vecpress.QdrantStore("http://127.0.0.1", "docs")
    vecpress.open(f"qdrant:{tmp_path}#docs", dim=4).close()
    with pytest.raises(MismatchError, match='codes="payload"'):
        vecpress.open(f"qdrant:{tmp_path}#docs", codes="vector")
