"""What goes to a server: requests on both wire formats, strict mode, limits, conditional edits and secrets."""

import json
import socket
import traceback

import numpy as np
import pytest
from qdrant_client import QdrantClient, models

import vecpress
from integration.qdrant.stand_in import CLOUD, READS
from vecpress import testing
from vecpress.errors import InputError, MismatchError, StorageError, UnsupportedError
from vecpress.records import matches, parse_filter
from vecpress.testing.model import embeddings, exact_scores, ids_of, recall

pytestmark = pytest.mark.filterwarnings("ignore:Local mode performs exact")
KEY = "s3cret-" + "k" * 300
VECTORS = embeddings(600, 64)


def docs(server, **options):
    return vecpress.open(f"qdrant:{server.url}#docs", **options)


def before_first(server, route, action):
    """Let another client in just before a request arrives."""

    def before(arriving, _):
        if arriving == route:
            server.before = lambda *_: None
            action()

    server.before = before


@pytest.mark.parametrize(("grpc", "codes"), [(False, "payload"), (True, "vector")])
def test_the_scenarios_survive_the_wire(server, grpc, codes):
    client, scenarios = server.connect(prefer_grpc=grpc), testing.StoreSuite()
    for scenario in [
        scenarios.test_ids_come_back_as_given,
        scenarios.test_text_and_metadata_come_back_as_given,
        scenarios.test_records_without_a_vector_are_never_hits,
        scenarios.test_filters_follow_the_stated_rules,
        scenarios.test_edit_merges_adds_and_keeps_codes,
        scenarios.test_deleting,
        scenarios.test_the_location_is_enough_to_reopen,
        scenarios.test_an_unfinished_migration_never_passes_for_a_finished_one,
    ]:
        scenario(lambda **options: vecpress.QdrantStore(client, "docs", codes=codes, **options))
        server.client.delete_collection("docs")
    store = vecpress.QdrantStore(client, "docs", codes=codes, metric="dot", codec="float32", sample=VECTORS)
    store.upsert(range(100), VECTORS[:100])
    assert store.search(VECTORS[0])[0].id == (VECTORS[:100] @ VECTORS[0]).argmax()
    assert bool(server.requests) != grpc


def test_cluster_settings_and_indexes_are_passed_through(server):
    indexes = {"year": "integer", "by.team": models.KeywordIndexParams(type="keyword", is_tenant=True)}
    settings = {"shard_number": 6, "replication_factor": 2, "write_consistency_factor": 2}
    docs(server, sample=VECTORS, payload_indexes=indexes, hnsw_config=models.HnswConfigDiff(m=8), **settings).close()
    [request] = server.bodies("PUT")
    [route] = request["vectors"].values()
    assert request.items() >= {**settings, "on_disk_payload": True}.items()
    assert request["hnsw_config"] == {"m": 8, "full_scan_threshold": 2500}
    assert (route["datatype"], route["distance"], route["on_disk"]) == ("uint8", "Euclid", False)
    tenant = {"type": "keyword", "is_tenant": True}
    schemas = {body["field_name"]: body["field_schema"] for body in server.bodies("PUT index")}
    assert schemas.pop("vecpress__mark")
    assert schemas == {"year": "integer", "by.team": tenant, '"by.team"': tenant}
    assert server.bodies("PUT", "docs.vecpress-states")[0]["replication_factor"] == 2


def test_a_search_fetches_text_for_the_winners_only(server):
    with docs(server, sample=VECTORS) as store:
        store.upsert(range(300), VECTORS[:300], ["text"] * 300)
        server.requests.clear()
        assert store.search(VECTORS[0], k=3)[0].document == "text"
    assert "document" not in server.bodies("POST points/query/batch")[0]["searches"][0]["with_payload"]
    assert [len(body["ids"]) for body in server.bodies("POST points")] == [3]


def test_requests_are_split_by_their_bytes(server, monkeypatch):
    server.max_body = 400_000
    monkeypatch.setattr("vecpress.adapters.common.batches.MAX_REQUEST_BYTES", server.max_body // 2)
    wide, names = embeddings(100, 512), [f"{n:0100}" for n in range(300)]
    with docs(server) as store:
        store.upsert(range(30), wide[:30], ["x" * 30_000] * 30, [{"name": name} for name in names[:30]])
        assert [hits[0].id for hits in store.search(wide, k=1)][:30] == list(range(30))
        assert [hits[0].id for hits in store.search(wide[:20], 1, {"name": {"$in": names}})] == list(range(20))


def test_states_are_points_and_leave_with_their_collection(server, monkeypatch):
    monkeypatch.setattr("vecpress.adapters.qdrant.client.STATE_PART_BYTES", 3000)
    with docs(server, sample=VECTORS) as first:
        first.upsert(range(20), VECTORS[:20])
        assert len(json.dumps(server.client.get_collection("docs").config.metadata)) < 3000
        assert server.client.count("docs").count == 20
        stale = models.Filter(must_not=[models.HasIdCondition(has_id=[3])])
        server.client.delete("docs", stale)
        with docs(server) as second:
            assert (second.codec, ids_of(second.search(VECTORS[0]))) == (first.codec, [3])
    assert vecpress.collections(f"qdrant:{server.url}") == ["docs"]
    vecpress.drop(f"qdrant:{server.url}#docs")
    assert server.client.get_collections().collections == []


def test_a_creation_that_failed_halfway_leaves_no_collection(server):
    server.before = lambda route, _: route == "PUT points" and (403, {})
    with pytest.raises(StorageError, match="cannot create"):
        docs(server, sample=VECTORS[:300])
    server.before = lambda *_: None
    assert vecpress.collections(f"qdrant:{server.url}") == []
    assert docs(server, sample=VECTORS[300:]).codec == docs(server).codec


LIMITS = {"max_query_limit": 20, "upsert_max_batchsize": 16, "search_max_batchsize": 3, "search_max_hnsw_ef": 50}
LIMITS |= {"search_allow_exact": False, "filter_max_conditions": 6, "condition_max_size": 5}


@pytest.mark.parametrize("limits", [{}, LIMITS])
def test_everything_works_in_strict_mode(server, limits):
    indexes = {"tag": "keyword", "n": "integer", "day": "datetime"}
    metadata = [{"tag": "abc"[n % 3], "n": n, "day": f"2020-01-{n % 28 + 1:02}", "free": n % 2} for n in range(60)]
    store = docs(server, codec="float32", payload_indexes=indexes, strict_mode_config=CLOUD | limits)
    store.upsert(range(60), VECTORS[:60], metadata=metadata)
    scores = exact_scores(VECTORS[:4], VECTORS[:60])
    everyday = [{"tag": {"$ne": "a"}}, {"tag": {"$nin": ["a", "b"]}}, {"n": {"$gte": 7}}, {"n": {"$ne": 4}}]
    for where in [
        *everyday,
        {"day": {"$lt": "2020-01-09"}},
        {"tag": None},
        {"tag": {"$in": ["a", 1, True]}},
        {"free": 1},
        {"n": {"$in": list(range(30))}},
        {"$or": [{"n": n} for n in range(9)]},
    ]:
        passing = np.array([matches(parse_filter(where), (0, None, each)) for each in metadata])
        assert store.count(where) == len(list(store.iterate(where))) == passing.sum(), where
        server.requests.clear()
        results = store.search(VECTORS[:4], k=5, where=where)
        assert recall(results, np.where(passing, scores, -np.inf)) == 1 if passing.any() else not any(results)
        if where in everyday:
            assert all(each["filter"] for body in server.bodies("POST points/query/batch") for each in body["searches"])
    assert ids_of(store.search(VECTORS[0], k=45)) == np.argsort(-scores[0])[:45].tolist()
    assert store.update(range(40), [{"tag": "z"}] * 40) == 40
    assert (store.delete(where={"tag": "z"}), store.delete(where={"free": 1}), len(store)) == (40, 10, 10)


def test_rules_that_change_under_an_open_store_are_taken_up(server):
    store = docs(server, codec="float32")
    store.upsert(range(30), VECTORS[:30], metadata=[{"n": n} for n in range(30)])
    server.settings["docs"]["strict_mode_config"] = CLOUD | LIMITS
    assert ids_of(store.search(VECTORS[0], where={"n": 7})) == [7]
    server.settings["docs"]["strict_mode_config"] = CLOUD | {"upsert_max_batchsize": 2}
    store.upsert(range(30, 40), VECTORS[30:40])
    assert len(store) == 40


@pytest.mark.parametrize("headers", [{"Retry-After": "0"}, {}])
def test_a_busy_server_is_asked_again(server, headers):
    store, refusals = docs(server, dim=64), iter([(429, headers)])
    server.before = lambda route, _: route == "PUT points" and next(refusals, None)
    store.upsert([1], VECTORS[:1])
    assert (len(store), len(server.bodies("PUT points"))) == (1, 2)


def test_a_read_only_key_opens_a_store_whose_indexes_exist(server):
    options = {"payload_indexes": {"a.b": "keyword"}, "sample": VECTORS}
    docs(server, **options).upsert([1], VECTORS[:1])
    server.before = lambda route, _: route not in READS and route != "GET exists" and (403, {})
    with docs(server, **options) as store:
        assert (ids_of(store.search(VECTORS[0])), store.info()["count"]) == ([1], 1)


def test_a_server_that_never_answers_is_not_waited_for():
    with socket.create_server(("127.0.0.1", 0)) as silent, pytest.raises(StorageError, match="timed out"):
        vecpress.open(f"qdrant:http://127.0.0.1:{silent.getsockname()[1]}#docs", timeout=1)


def test_optimize_waits_for_the_servers_graph(server, monkeypatch):
    monkeypatch.setattr("vecpress.adapters.qdrant.client.POLL_SECONDS", 0)
    store = docs(server, dim=64)
    server.statuses = ["green", "grey", "yellow", "yellow", "green", "green"]
    store.adapter.optimize()
    assert (server.statuses, len(server.bodies("PATCH"))) == ([], 1)
    server.statuses = ["red"]
    with pytest.raises(StorageError, match="optimizer"):
        store.adapter.optimize()


@pytest.mark.parametrize("rules", [None, CLOUD])
def test_an_edit_never_undoes_what_another_client_wrote_after_it_read(server, rules):
    one, other = docs(server, dim=64, strict_mode_config=rules), docs(server)

    def count_up(id, old):
        return None, {"n": old[2].get("n", 0) + 1 if old else 1}

    for theirs, ours, expected in [
        (lambda: other.delete([1]), lambda: one.update([1], [{"n": 5}]), []),
        (lambda: other.upsert([1], VECTORS[1], ["new"]), lambda: one.update([1], [{"n": 5}]), [("new", {"n": 5})]),
        (lambda: other.edit([1], count_up), lambda: one.edit([1], count_up), [(None, {"n": 2})]),
        (lambda: other.update([1], [{"n": 1}]), lambda: one.delete(where={"n": 0}), [("old", {"n": 1})]),
    ]:
        one.upsert([1], VECTORS[0], ["old"], [{"n": 0}])
        before_first(server, "PUT points", theirs)
        ours()
        assert [(record.document, record.metadata) for record in one.get([1])] == expected
    before_first(server, "PUT points", lambda: other.edit([2], count_up))
    one.edit([2], count_up)
    # The other's edit comes between ours and the read that confirms ours.
    before_first(server, "PUT points", lambda: before_first(server, "POST points", lambda: other.edit([2], count_up)))
    one.edit([2], count_up)
    assert one.get([2])[0].metadata == {"n": 4}


def test_one_overwritten_code_costs_only_its_own_hit(server):
    store = docs(server, sample=VECTORS)
    store.upsert(range(50), VECTORS[:50])
    server.client.set_payload("docs", {"vecpress_code": 5}, [0])
    server.client.set_payload("docs", {"vecpress_code": "AAAA"}, [1])
    server.client.clear_payload("docs", [2])
    assert set(ids_of(store.search(VECTORS[0], k=47, candidates=50))) == set(range(3, 50))
    assert sorted(store.info()["damaged"]) == [0, 1, 2]


def test_a_server_has_no_index_in_memory(server):
    with pytest.raises(UnsupportedError, match="memory"):
        docs(server, dim=4, index="memory")


@pytest.mark.parametrize("codes", ["payload", "vector"])
def test_a_switched_alias_fails_until_it_is_opened_again(server, codes):
    client = server.connect()

    def point_alias_at(name):
        alias = {"collection_name": name, "alias_name": "live"}
        client.update_collection_aliases([models.CreateAliasOperation(create_alias=alias)])

    for name, sample in ("old", VECTORS[:300]), ("new", VECTORS[300:]):
        vecpress.QdrantStore(client, name, sample=sample, codes=codes).upsert([1], VECTORS[0], [name])
    point_alias_at("old")
    store = vecpress.QdrantStore(client, "live")
    point_alias_at("new")
    for call in [lambda: store.search(VECTORS[0]), lambda: store.get([1]), lambda: store.upsert([1], VECTORS[0])] * 2:
        with pytest.raises(MismatchError, match="open it again"):
            call()
    assert vecpress.QdrantStore(client, "live").search(VECTORS[0])[0].document == "new"
    with pytest.raises(InputError, match="alias"):
        vecpress.drop(f"qdrant:{server.url}#live")


@pytest.mark.filterwarnings("ignore:Api key is used with an insecure connection")
@pytest.mark.parametrize("own_client", [False, True])
def test_a_refusal_says_what_was_written_but_not_the_key(server, monkeypatch, own_client):
    if own_client:
        store = vecpress.QdrantStore(QdrantClient(server.url, api_key=KEY, check_compatibility=False), "docs", dim=4)
    else:
        monkeypatch.setenv("QDRANT_API_KEY", KEY + "\n")
        store = vecpress.open(f"qdrant:{server.url}#docs", dim=4)
    server.before = lambda route, _: route == "PUT points" and (403, {})
    with pytest.raises(StorageError, match=r"refused for the key \*\*\*.*first 0 are done.*is safe") as caught:
        store.upsert([1], np.ones(4))
    assert "s3cret" not in "".join(traceback.format_exception(caught.value)) + str(store.info()) + str(server.requests)


def test_a_server_that_is_not_there():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        address = f"127.0.0.1:{listener.getsockname()[1]}"
    with pytest.raises(StorageError, match=f"cannot open qdrant:http://{address}#docs"):
        vecpress.open(f"qdrant:http://{address}#docs")
    client = QdrantClient(f"http://user:hunter2@{address}", check_compatibility=False)
    with pytest.raises(StorageError, match=f"cannot open qdrant:http://{address}#docs") as caught:
        vecpress.QdrantStore(client, "docs")
    assert "hunter2" not in str(caught.value)
