"""The drop-in clients against qdrant-client itself: the same calls must give the same answers and errors."""

import asyncio
import inspect
import os
import random
import threading
import uuid

import numpy as np
import pytest
import qdrant_client
from pydantic import BaseModel
from qdrant_client import models

import vecpress
from integration.qdrant.stand_in import CLOUD, StandIn
from vecpress.clients.qdrant import AsyncQdrantClient, QdrantClient
from vecpress.errors import InputError, MismatchError, UnsupportedError
from vecpress.testing.model import embeddings, exact_scores

pytestmark = pytest.mark.filterwarnings("ignore:Local mode performs exact", "ignore:Payload indexes have no effect")
SEEDS = int(os.environ.get("VECPRESS_TEST_SEEDS", 2))
DENSE = {"text": "Cosine", "Image!": "Dot", "place": "Euclid", "blocks": "Manhattan"}  # the last stays Qdrant's
IDS = [*range(25), *(str(uuid.UUID(int=n * 2**100 + 0x8C0D << 64 & 2**128 - 1)) for n in range(5))]
DIM = 6


class Calls:
    """Draws calls, most of them valid."""

    def __init__(self, seed, names):
        self.draw, self.names = random.Random(seed), names

    def sometimes(self, make, share=0.3):
        return make() if self.draw.random() < share else None

    def dense(self):
        return [self.draw.gauss(0, 1) for _ in range(DIM + (self.draw.random() < 0.002))]

    def value(self, name):
        if name != "words":
            return self.dense()
        return models.SparseVector(
            indices=sorted(self.draw.sample(range(5), 3)), values=[self.draw.random() for _ in "abc"]
        )

    def vectors(self):
        if self.names == [""]:
            return self.dense()
        return {name: self.value(name) for name in self.names if self.draw.random() < 0.85}

    def ids(self, most=4):
        return self.draw.sample(IDS, self.draw.randint(1, most))

    def payload(self):
        fields = {"n": self.draw.randrange(5), "tag": self.draw.choice(["a", "b", ["a", "c"], None]), "document": "x"}
        fields |= {"by": {"team": self.draw.choice("xy"), "size": self.draw.randrange(3)}}
        return {key: value for key, value in fields.items() if self.draw.random() < 0.8}

    def filter(self):
        tests = [
            {"key": "n", "range": {"gte": self.draw.randrange(4)}},
            {"key": "tag", "match": {"except": ["b"]}},
            {"key": "by.team", "match": {"value": "x"}},
            {"is_empty": {"key": "tag"}},
            {"has_id": self.ids(15)},
            {"has_vector": self.draw.choice(self.names)},
        ]
        return models.Filter(**{self.draw.choice(["must", "should", "must_not"]): self.draw.sample(tests, 2)})

    def selector(self):
        return self.draw.choice([self.ids(2), models.PointIdsList(points=self.ids(2)), self.filter()])

    def shown(self):
        payload = [True, True, False, ["n", "by.team"], models.PayloadSelectorExclude(exclude=["tag", "by.size"])]
        return {
            "with_payload": self.draw.choice(payload),
            "with_vectors": self.draw.choice([False, True, self.names[-1:]]),
        }

    def points(self, most=8):
        return [models.PointStruct(id=id, vector=self.vectors(), payload=self.payload()) for id in self.ids(most)]

    def search(self, name):
        def given():
            return self.draw.choice(IDS) if self.draw.random() < 0.2 else self.value(name)

        strategy = self.draw.choice([None, *models.RecommendStrategy])
        examples = {"positive": [given(), given()], "negative": self.sometimes(lambda: [given()]), "strategy": strategy}
        recommend = models.RecommendQuery(recommend=examples)
        return self.draw.choice([given(), given(), recommend] if name != "words" else [given()])

    def stage(self, depth=0):
        name = self.draw.choice(self.names)
        stage = {"query": self.search(name), "using": name or None, "limit": self.draw.randint(1, 8)}
        if depth < 2 and self.draw.random() < 0.35:
            stage["prefetch"] = [
                models.Prefetch(**self.stage(depth + 1), filter=self.sometimes(self.filter)) for _ in "ab"
            ]
            if self.draw.random() < 0.6:  # with weights, no two points tie
                weights = {"weights": [1.0, 0.73]}
                formula = {"formula": {"sum": ["$score[0]", {"mult": [0.7, "$score[1]"]}, "n"]}, "defaults": {"n": 0}}
                merges = [models.RrfQuery(rrf=weights), models.DbsfQuery(dbsf=weights), models.FormulaQuery(**formula)]
                stage |= {"query": self.draw.choice(merges), "using": None}
        elif name != "words" and not depth and self.draw.random() < 0.15:
            stage["query"] = models.NearestQuery(nearest=self.dense(), mmr={"diversity": 0.4, "candidates_limit": 12})
        return stage | {"score_threshold": self.sometimes(lambda: 0.1 + self.draw.random(), 0.15)}

    def operation(self):
        return self.draw.choice(
            [
                models.UpsertOperation(upsert={"points": self.points()}),
                models.DeletePayloadOperation(delete_payload={"keys": ["n"], "filter": self.filter()}),
                models.ClearPayloadOperation(clear_payload={"filter": {"must": {"has_id": self.ids(2)}}}),
                models.DeleteOperation(delete={"points": self.ids(1)}),
                models.OverwritePayloadOperation(
                    overwrite_payload={"payload": self.payload(), "filter": self.filter()}
                ),
                models.SetPayloadOperation(set_payload={"payload": {"n": 1}, "filter": self.filter()}),
                models.DeleteVectorsOperation(
                    delete_vectors={"vector": self.names[:1], "filter": {"must": {"has_id": self.ids()}}}
                ),
            ]
        )

    def __call__(self):
        draw, where, alike = self.draw, self.sometimes(self.filter, 0.5), self.stage() | {"prefetch": None}
        batch = [models.QueryRequest(**self.stage(), filter=where, with_payload=True) for _ in "ab"]
        batch += [models.QueryRequest(**alike | {"query": self.value(alike["using"])}, offset=1) for _ in "ab"]
        grouped = {"query": self.dense(), "using": self.names[0] or None, "limit": draw.randint(1, 4), "group_size": 2}
        columns = {"ids": [30, 31], "vectors": {self.names[0]: [self.dense(), self.dense()]}}
        updates = [models.PointVectors(id=id, vector=self.vectors()) for id in self.ids(2)]
        mode = self.sometimes(lambda: draw.choice(list(models.UpdateMode)))
        writes = [
            *[("upsert", {"points": self.points(), "update_filter": self.sometimes(self.filter), "update_mode": mode})]
            * 4,
            ("upsert", {"points": models.Batch(**columns)}),
            ("upload_points", {"points": self.points(), "wait": True}),
            (
                "delete",
                {"points_selector": draw.choice([self.ids(2), models.Filter(must=[self.filter(), self.filter()])])},
            ),
            ("set_payload", {"payload": {"n": 4}, "points": self.selector(), "key": self.sometimes(lambda: "by")}),
            ("overwrite_payload", {"payload": self.payload(), "points": self.selector()}),
            ("delete_payload", {"keys": ["tag", "by.size"], "points": self.selector()}),
            ("clear_payload", {"points_selector": self.ids(1)}),
            ("update_vectors", {"points": updates, "update_filter": self.sometimes(self.filter)}),
            ("delete_vectors", {"vectors": [draw.choice(self.names)], "points": self.ids(2)}),
            ("batch_update_points", {"update_operations": [self.operation(), self.operation()]}),
        ]
        reads = [
            *[("query_points", {**self.stage(), **self.shown(), "query_filter": where, "offset": draw.choice([0, 2])})]
            * 6,
            ("query_batch_points", {"requests": batch}),
            ("query_points_groups", {**grouped, **self.shown(), "group_by": draw.choice(["n", "tag", "by.team"])}),
            ("retrieve", {"ids": self.ids(), **self.shown()}),
            ("scroll", {"scroll_filter": where, "limit": 5, "offset": self.sometimes(lambda: 7), **self.shown()}),
            ("count", {"count_filter": where}),
            ("get_collection", {}),
        ]
        return draw.choice(draw.choice([writes, reads]))


def outcome(client, method, arguments):
    try:
        return getattr(client, method)("docs", **arguments)
    except Exception as error:
        return type(error), getattr(error, "status_code", None)


def assert_same(ours, theirs, context):
    assert type(ours) is type(theirs) or {type(ours), type(theirs)} <= {int, np.int64}, (context, ours, theirs)
    if isinstance(ours, BaseModel):
        assert_same(dict(ours), dict(theirs), context)
    elif isinstance(ours, dict):
        assert ours.keys() == theirs.keys(), context
        for key in ours:
            assert_same(ours[key], theirs[key], context)
    elif isinstance(ours, list | tuple):
        assert len(ours) == len(theirs), (context, ours, theirs)
        for one, other in zip(ours, theirs, strict=True):
            assert_same(one, other, context)
    else:
        assert ours == (pytest.approx(theirs, rel=1e-3, abs=2e-3) if isinstance(ours, float) else theirs), context


def compare(ours, theirs, seed, steps):
    """Fewer rows than a codec needs stay floats, so even order and vectors must agree."""
    calls = Calls(seed, [""] if seed % 2 else [*DENSE, "words"])
    config = {name: models.VectorParams(size=DIM, distance=distance) for name, distance in DENSE.items()}
    creation = {"vectors_config": config, "sparse_vectors_config": {"words": models.SparseVectorParams()}}
    if calls.names == [""]:
        creation = {"vectors_config": config[list(DENSE)[seed // 2 % 3]], "metadata": {"team": "search"}}
    first = [("count", {}), *[("create_collection", creation)] * 2, ("upsert", {"points": calls.points(30)})]
    everything = ("scroll", {"limit": 99, "with_vectors": True})
    for step, (method, arguments) in enumerate([*first, *(calls() for _ in range(steps)), everything]):
        assert_same(outcome(ours, method, arguments), outcome(theirs, method, arguments), (step, method, arguments))
    assert ours.get_collections() == theirs.get_collections()
    assert (
        ours.uncompressed.get_collection("docs").config.params.vectors
        != theirs.get_collection("docs").config.params.vectors
    )


@pytest.mark.parametrize("seed", range(SEEDS))
@pytest.mark.parametrize("index", ["memory", "database"])
def test_random_calls_in_the_local_mode(index, seed):
    compare(QdrantClient(":memory:", index=index), qdrant_client.QdrantClient(":memory:"), seed, 200)


@pytest.mark.parametrize("seed", range(100, 100 + SEEDS))
def test_random_calls_to_a_server(server, seed):
    with StandIn() as other:
        compare(server.connect(QdrantClient), other.connect(), seed, 80)


if url := os.environ.get("QDRANT_URL"):

    def test_a_real_server_shrinks_and_answers():
        client, name = QdrantClient(url, api_key=os.environ.get("QDRANT_API_KEY")), f"test-{uuid.uuid4().hex}"
        try:
            fill(client, name, strict_mode_config=CLOUD)
            client.overwrite_payload(name, {"text": "new"}, [3])
            assert client.query_points(name, VECTORS[3]).points[0].payload == {"text": "new"}
            [route] = client.uncompressed.get_collection(name).config.params.vectors.values()
            assert route.size < 256
        finally:
            client.delete_collection(name)


VECTORS = embeddings(2100, 256)
COSINE = models.VectorParams(size=256, distance="Cosine")


def fill(client, name="docs", rows=2100, **settings):
    client.create_collection(name, COSINE, **settings)
    payloads = [{"text": f"note {n}", "n": n % 10} for n in range(rows)]
    client.upload_collection(name, VECTORS[:rows], payloads, range(rows))


def recall_of(client, queries, passing=True, **options):
    best = np.argsort(-np.where(passing, exact_scores(queries, VECTORS), -np.inf))[:, :10]
    found = ({point.id for point in client.query_points("docs", query, **options).points} for query in queries)
    return np.mean([len(ids.intersection(own)) for ids, own in zip(found, best.tolist(), strict=True)]) / 10


def test_a_collection_fits_itself_and_opens_as_a_store():
    client, queries = QdrantClient(":memory:"), embeddings(20, 256, seed=1)
    fill(client)
    client.overwrite_payload("docs", {"text": "new"}, [0])
    assert recall_of(client, queries) >= 0.93
    with vecpress.QdrantStore(client, "docs") as store:
        info = store.info()
        assert (info["waiting"], info["codecs"][0]["rows"]) == (0, 2100)
        assert info["codecs"][0]["code_size"] < 256
        assert [(hits[0].id, hits[0].document) for hits in store.search(VECTORS[:2], k=1)] == [
            (0, "new"),
            (1, "note 1"),
        ]
        store.upsert([1], -VECTORS[1], ["through the store"])
        assert client.query_points("docs", -VECTORS[1]).points[0].payload == {"text": "through the store"}
        client.delete("docs", [1])
        assert store.search(-VECTORS[1])[0].id != 1
    assert client.delete_collection("docs")
    assert client.uncompressed.get_collections().collections == []


def test_a_folder_is_shared_with_locations_and_released_with_its_client(tmp_path):
    client = QdrantClient(path=str(tmp_path))
    fill(client, rows=6)
    with vecpress.open(f"qdrant:{tmp_path}#docs") as store:
        assert store.delete([4]) == 1
    del client
    assert {point.id for point in QdrantClient(path=str(tmp_path)).query_points("docs", 5).points} == {0, 1, 2, 3}


def test_a_servers_collection_shrinks_beside_another_client_and_a_snapshot_is_whole(server):
    client, other = server.connect(QdrantClient), server.connect(QdrantClient)
    fill(client, rows=10, strict_mode_config=CLOUD, hnsw_config={"m": 8})
    client.create_payload_index("docs", "n", "integer")
    declared = other.get_collection("docs")
    assert other.query_points("docs", VECTORS[3]).points[0].id == 3
    payloads = [{"n": n % 10} for n in range(10, 2099)]
    client.upload_collection("docs", VECTORS[10:-1], payloads, range(10, 2099), shard_key_selector="one")
    assert not any("shard_key" in body for body in server.bodies("POST points/scroll"))  # the fit reads all shards
    other.upsert("docs", [models.PointStruct(id=2099, vector=VECTORS[-1].tolist(), payload={"n": 9})])
    [route] = server.client.get_collection("docs").config.params.vectors.values()
    assert route.size < 256
    assert (other.get_collection("docs").config, list(declared.payload_schema)) == (declared.config, ["n"])
    assert (declared.config.params.vectors, declared.config.hnsw_config.full_scan_threshold) == (COSINE, 10_000)
    where = models.Filter(must=[{"key": "n", "range": {"gte": 5}}, {"has_vector": ""}])
    assert recall_of(other, VECTORS[-8:], np.arange(2100) % 10 >= 5, query_filter=where) >= 0.9
    server.requests.clear()
    client.query_points("docs", VECTORS[3], with_vectors=True, consistency="all")
    assert [route for route, _, _ in server.requests if "count" not in route] == [
        "POST points/query/batch",
        "POST points",
    ]

    before = server.client.get_collection("docs").config.metadata
    client.create_snapshot("docs")
    assert server.client.get_collection("docs").config.metadata == before
    assert vecpress.QdrantStore(server.snapshots["docs"], "docs").search(VECTORS[3])[0].id == 3


def test_an_alias_may_move_between_a_plain_collection_and_a_compressed_one(server):
    client, admin = server.connect(QdrantClient), server.connect()
    fill(admin, "plain", 5)
    fill(client, "small", 3)
    for name, rows in ("plain", 5), ("small", 3), ("plain", 5):
        alias = {"collection_name": name, "alias_name": "live"}
        admin.update_collection_aliases([models.CreateAliasOperation(create_alias=alias)])
        client.overwrite_payload("live", {"in": name}, [0]) if name == "small" else None
        assert len(client.query_points("live", VECTORS[0]).points) == rows
    assert client.query_points("small", VECTORS[0]).points[0].payload == {"in": "small"}
    assert admin.get_collection("plain").config.metadata is None


def test_named_vectors_come_and_go():
    ours, theirs = QdrantClient(":memory:"), qdrant_client.QdrantClient(":memory:")
    extra = models.DenseVectorNameConfig(dense={"size": 2, "distance": "Dot"})
    adding = ("create_vector_name", {"vector_name": "b", "vector_name_config": extra})
    looking = [
        ("scroll", {"with_vectors": True}),
        ("get_collection", {}),
        ("query_points", {"query": [1, 1], "using": "b"}),
    ]
    for method, arguments in [
        ("create_collection", {"vectors_config": {"a": models.VectorParams(size=2, distance="Cosine")}}),
        ("upsert", {"points": [models.PointStruct(id=1, vector={"a": [0, 0]})]}),
        *[adding] * 2,
        ("update_vectors", {"points": [models.PointVectors(id=1, vector={"b": [3, 4]})]}),
        ("update_collection", {"metadata": {"team": "a"}}),
        *looking,
        ("delete_vector_name", {"vector_name": "b"}),
        *looking,
        adding,
        *looking,
    ]:
        assert_same(outcome(ours, method, arguments), outcome(theirs, method, arguments), method)


def test_what_codes_cannot_do_is_refused_by_name():
    client, pair = QdrantClient(":memory:"), models.ContextPair(positive=1, negative=2)
    fill(client, rows=9)
    for query, name in [
        (models.ContextQuery(context=[pair]), "ContextQuery"),
        (models.DiscoverQuery(discover={"target": 0, "context": [pair]}), "DiscoverQuery"),
        (models.RecommendQuery(recommend={"negative": [1], "strategy": "best_score"}), "best_score"),
    ]:
        with pytest.raises(UnsupportedError, match=name):
            client.query_points("docs", query)
        assert client.query_points("docs", query, prefetch=models.Prefetch(query=VECTORS[0].tolist())).points
    with pytest.raises(UnsupportedError, match="search_matrix_pairs"):
        client.search_matrix_pairs("docs")
    with pytest.raises(ValueError, match="vecpress's own"):
        client.set_payload("docs", {"vecpress_code": "x"}, [0])
    with pytest.raises(InputError, match="int5"):
        QdrantClient(":memory:", codec="int5")
    vecpress.QdrantStore(client, "half", dim=4, migration={})
    with pytest.raises(MismatchError, match="unfinished migration"):
        client.count("half")


def test_a_document_is_embedded_by_the_clients_own_models(monkeypatch):
    def embed(_, queries, is_query):
        return (models.NearestQuery(nearest=VECTORS[int(query.nearest.text)].tolist()) for query in queries)

    assert list(inspect.signature(qdrant_client.QdrantClient._embed_models).parameters)[2] == "is_query"
    monkeypatch.setattr(qdrant_client.QdrantClient, "_embed_models", embed)
    client = QdrantClient(":memory:")
    fill(client, rows=3)
    client.upsert("docs", [models.PointStruct(id=7, vector=models.Document(text="7", model="any"))])
    assert client.query_points("docs", models.Document(text="7", model="any")).points[0].id == 7


@pytest.mark.parametrize("ours", [QdrantClient, AsyncQdrantClient])
def test_the_classes_look_like_qdrants(ours):
    theirs = getattr(qdrant_client, ours.__name__)
    assert issubclass(ours, theirs)
    for name in "upsert", "query_points", "upload_points", "get_aliases":
        facts = (inspect.signature, inspect.getdoc, inspect.iscoroutinefunction)
        assert [fact(getattr(ours, name)) for fact in facts] == [fact(getattr(theirs, name)) for fact in facts]


async def test_the_event_loop_runs_while_a_call_waits(server):
    async def token():
        return "token"

    with pytest.warns(UserWarning, match="insecure"):
        client = server.connect(AsyncQdrantClient, auth_token_provider=token)
    await client.create_collection("docs", COSINE)
    await asyncio.gather(
        *(client.upsert("docs", [models.PointStruct(id=n, vector=VECTORS[n].tolist())]) for n in range(4))
    )
    loop, loop_ran = asyncio.get_running_loop(), threading.Event()

    def wait_for_the_loop(*_):
        loop.call_soon_threadsafe(loop_ran.set)
        return None if loop_ran.wait(20) else (500, {})

    server.before = wait_for_the_loop
    assert (await client.query_points("docs", VECTORS[2])).points[0].id == 2
    await client.close()


async def test_the_asynchronous_client_holds_a_folder(tmp_path):
    client = AsyncQdrantClient(path=str(tmp_path), codec="int8")
    await client.create_collection("docs", COSINE)
    await asyncio.gather(
        *(client.upsert("docs", [models.PointStruct(id=n, vector=VECTORS[n].tolist())]) for n in range(9))
    )
    assert (await client.query_points("docs", 2, limit=20)).points[0].id != 2
    assert client.init_options["path"] == str(tmp_path)
    await client.close()
    with vecpress.open(f"qdrant:{tmp_path}#docs") as store:
        assert (len(store), store.manifest.codec) == (9, "int8")
