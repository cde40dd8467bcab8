"""Ordinary float collections: those that users bring, and those that `plain=True` writes."""

import json
import uuid
from contextlib import closing

import chromadb
import numpy as np
import pytest
import qdrant_edge as edge
from qdrant_client import QdrantClient, models

import vecpress
from tests.store import suite
from tests.store.model import embeddings, exact_scores
from vecpress.adapters import chroma, qdrant
from vecpress.adapters.locations import parse_location
from vecpress.errors import InputError, MismatchError, StorageError, UnsupportedError

VECTORS = embeddings(5, 8)
KINDS = {"qdrant": qdrant, "chroma": chroma}


def open_source(location, vector=None):
    place = parse_location(location)
    return KINDS[place.kind].open_source(place, vector)


def records_of(source):
    return [record for batch in source.batches(2) for record in batch]


def local_folder(folder, vectors, points, **config):
    with closing(QdrantClient(path=str(folder))) as client:
        client.create_collection("docs", vectors, **config)
        client.upsert(
            "docs", [models.PointStruct(id=id, vector=vector, payload=payload) for id, vector, payload in points]
        )
    return f"qdrant:{folder}#docs"


def dense(distance="Dot", **more):
    return models.VectorParams(size=8, distance=distance, **more)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("metric", ["cosine", "dot", "l2"])
def test_an_export_is_an_ordinary_collection_that_reads_back(kind, metric, tmp_path):
    location, metadata = f"{kind}:{tmp_path}#docs", [{"n": {"deep": [n]}} for n in range(5)]
    with vecpress.open(location, plain=True, codec="float32", metric=metric, dim=8, migration={"n": 1}) as store:
        store.upsert(range(5), VECTORS, list("abcde"), metadata)
        with open_source(location) as source:
            assert source.migration == {"n": 1}
        store.save_migration(None)
        assert [hit.id for hit in store.search(VECTORS[0], where={"n.deep": [3]})] == [3]
    with pytest.raises(MismatchError, match="vecpress migrate"):
        vecpress.open(location)
    with open_source(location) as source:
        assert (len(source), source.dim, source.metric, source.migration, source.extras) == (5, 8, metric, None, [])
        assert source.disk_bytes() > 0
        records = records_of(source)
    assert [(each.id, each.document, each.metadata) for each in records] == list(
        zip(range(5), "abcde", metadata, strict=True)
    )
    scores = exact_scores(VECTORS[:1], VECTORS, metric)
    assert exact_scores(VECTORS[:1], [each.vector for each in records], metric) == pytest.approx(scores, abs=1e-5)
    if kind == "chroma":
        with chromadb.PersistentClient(tmp_path) as client:
            found = list(map(int, client.get_collection("docs").query(VECTORS[:1])["ids"][0]))
    else:
        with closing(edge.EdgeShard.load(str(tmp_path / "docs"))) as shard:
            found = [hit.id for hit in shard.search(edge.SearchRequest(edge.Query.Nearest(VECTORS[0].tolist()), 5))]
    assert found == np.argsort(-scores[0]).tolist()


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("scenario", ["ids_come_back_as_given", "text_and_metadata_come_back_as_given"])
def test_an_export_loses_nothing(kind, scenario, tmp_path):
    with vecpress.open(f"{kind}:{tmp_path}#docs", plain=True, codec="float32") as store:
        getattr(suite.StoreSuite(), f"test_{scenario}")(lambda **_: store)


@pytest.mark.parametrize("kind", KINDS)
def test_what_is_no_plain_collection_is_refused(kind, tmp_path):
    location = f"{kind}:{tmp_path}/db#docs"
    with pytest.raises(InputError, match="no collection"):
        open_source(location)
    with pytest.raises(InputError, match="float32"):
        vecpress.open(location, plain=True, dim=8)
    assert not list(tmp_path.iterdir())
    vecpress.open(location, dim=8).close()
    with pytest.raises(MismatchError, match="vecpress store"):
        open_source(location)


def test_a_shard_is_read_without_a_change(tmp_path):
    folder = tmp_path / "docs"
    folder.mkdir()
    config = edge.EdgeConfig({"text": edge.EdgeVectorParams(8, edge.Distance.Euclid)})
    with closing(edge.EdgeShard.create(str(folder), config)) as shard:
        points = [edge.Point(1, {"text": VECTORS[0].tolist()}, {"year": 1}), edge.Point(2, {})]
        shard.update(edge.UpdateOperation.upsert_points(points))
        shard.update(edge.UpdateOperation.create_field_index("year", edge.PayloadSchemaType.Integer))

    def contents():
        """Of every file but the journals, which the engine removes whenever it loads a shard."""
        files = (path for path in folder.rglob("*") if path.is_file() and "journal" not in path.name)
        return {path: hash(path.read_bytes()) for path in files}

    before = contents()
    for location in f"qdrant:{tmp_path}#docs", f"qdrant:{folder}#any":
        with open_source(location) as source:
            first, second = records_of(source)
        assert (source.metric, source.settings) == ("l2", {"payload_indexes": {"year": "integer"}})
        assert (first.id, first.metadata, first.vector.tolist(), second.vector) == (
            1,
            {"year": 1},
            VECTORS[0].tolist(),
            None,
        )
    with vecpress.open(location, plain=True) as store, pytest.raises(UnsupportedError, match="only reads"):
        store.delete([1])
    assert contents() == before


def test_named_vectors_must_be_chosen_and_the_others_are_named(tmp_path):
    several = dense(multivector_config={"comparator": "max_sim"})
    vectors = {"text": dense(), "image": dense("Cosine"), "unused": dense("Manhattan"), "tokens": several}
    point = {"text": VECTORS[0].tolist(), "image": VECTORS[1].tolist(), "bm25": {"indices": [1], "values": [1.0]}}
    location = local_folder(
        tmp_path, vectors, [(1, point, {})], sparse_vectors_config={"bm25": models.SparseVectorParams()}
    )
    for vector, error, cause in [
        (None, InputError, "'image', 'text'.*--vector"),
        ("other", InputError, "'other' is not one"),
        ("unused", UnsupportedError, "Manhattan"),
        ("tokens", UnsupportedError, "multivector"),
    ]:
        with pytest.raises(error, match=cause):
            open_source(location, vector)
    with open_source(location, "text") as source:
        assert (source.metric, source.extras) == ("dot", ["bm25", "image"])
        assert records_of(source)[0].vector == pytest.approx(VECTORS[0])


def test_the_frameworks_text_is_found_in_qdrants_payloads(tmp_path):
    node = {"_node_content": json.dumps({"text": "node"}), "_node_type": "TextNode", "year": 1}
    clash = {"page_content": "text", "metadata": {"year": 1}, "year": 2}
    cases = [
        ({"page_content": "text", "metadata": {"year": 1}}, "text", {"year": 1}),
        ({"page_content": "", "metadata": None, "group": 2}, "", {"group": 2}),
        (clash, None, clash),
        (node, "node", node),
        ({"_node_content": "{"}, None, {"_node_content": "{"}),
        ({"document": "text", "year": 1}, "text", {"year": 1}),
        ({"document": {"id": 1}}, None, {"document": {"id": 1}}),
    ]
    ids = [str(uuid.UUID(int=number)) for number in range(len(cases))]
    points = [(id, VECTORS[0].tolist(), payload) for id, (payload, _, _) in zip(ids, cases, strict=True)]
    with open_source(local_folder(tmp_path, dense(), points)) as source:
        records = records_of(source)
    assert [(each.document, each.metadata) for each in records] == [case[1:] for case in cases]
    assert [each.id for each in records] == ids


def test_a_local_mode_folder_that_is_in_use_is_refused(tmp_path):
    location = local_folder(tmp_path, dense(), [(1, VECTORS[0].tolist(), {})])
    with closing(QdrantClient(path=str(tmp_path))), pytest.raises(StorageError, match="already accessed"):
        open_source(location)


@pytest.mark.parametrize(
    ("settings", "metric"),
    [
        ({}, "l2"),
        ({"metadata": {"hnsw:space": "cosine"}}, "cosine"),
        ({"configuration": {"hnsw": {"space": "ip"}}}, "dot"),
    ],
)
def test_a_chroma_collection_is_read_as_it_was_written(tmp_path, settings, metric):
    ids, metadata = ["7", "#7", "a", "b", "c"], [{"a.b": 1}, {"tags": ["x"]}, None, None, {"_node_content": "{}"}]
    with chromadb.PersistentClient(tmp_path) as client:
        collection = client.create_collection("langchain", embedding_function=None, **settings)
        with pytest.raises(InputError, match="empty"):
            open_source(f"chroma:{tmp_path}#langchain")
        with pytest.raises(MismatchError, match="vecpress migrate"):
            vecpress.ChromaStore(client, "langchain")
        collection.add(ids, VECTORS, metadata, list("vwxyz"), uris=list("12345") if settings else None)
    with open_source(f"chroma:{tmp_path}#langchain") as source:
        assert (source.dim, source.metric, source.extras) == (8, metric, ["uris"] if settings else [])
        records = records_of(source)
    assert [(each.id, each.document, each.metadata or None) for each in records] == list(
        zip(ids, "vwxyz", metadata, strict=True)
    )
    assert np.array([each.vector for each in records]) == pytest.approx(VECTORS, abs=1e-5)


def test_plain_chroma_refuses_a_record_without_a_vector(tmp_path):
    with vecpress.open(f"chroma:{tmp_path}#docs", plain=True, codec="float32") as store:
        with pytest.raises(UnsupportedError, match="id 'b'"):
            store.upsert(["a", "b"], [VECTORS[0], None])
        assert len(store) == 0
