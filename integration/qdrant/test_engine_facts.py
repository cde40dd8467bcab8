"""What Qdrant and Chroma do, though no document promises it, and the adapters rely on or work around."""

from contextlib import closing

import chromadb
import numpy as np
import pytest
import qdrant_edge as edge

from tests.store.model import embeddings

ULP_CHANGES = 0.9999999999999999  # a float that both databases give back as another


@pytest.fixture
def byte_shard(tmp_path):
    params = edge.EdgeVectorParams(3, edge.Distance.Euclid, datatype=edge.VectorStorageDatatype.Uint8)
    with closing(edge.EdgeShard.create(str(tmp_path), edge.EdgeConfig(params))) as shard:
        yield shard


def put(shard, *points):
    shard.update(edge.UpdateOperation.upsert_points([edge.Point(*point) for point in points]))


def test_qdrant_casts_bytes_and_respells_uuids_and_floats(byte_shard):
    id = "550E8400E29B41D4A716446655440000"
    put(byte_shard, (id, [-5, 1.9, 300], {"x": ULP_CHANGES}))
    [point] = byte_shard.retrieve([id], True, True)
    assert (str(point.id), point.vector) == ("550e8400-e29b-41d4-a716-446655440000", [0, 1, 255])
    assert point.payload["x"] != ULP_CHANGES


def test_qdrants_binding_tells_true_from_one_for_numpys_bool(byte_shard):
    put(byte_shard, (0, [0, 0, 0], {"x": 1}), (1, [0, 0, 0], {"x": True}))
    passing = edge.Filter([edge.FieldCondition("x", edge.MatchValue(np.True_))])
    assert [point.id for point in byte_shard.scroll(edge.ScrollRequest(filter=passing))[0]] == [1]


@pytest.fixture(params=["embedded", "http"])
def chroma(request, tmp_path):
    embedded = request.param == "embedded"
    with (
        chromadb.PersistentClient(tmp_path)
        if embedded
        else chromadb.HttpClient(request.getfixturevalue("chroma_server")) as client
    ):
        yield lambda space="l2": client.create_collection(
            f"{tmp_path.name}-{space}", configuration={"hnsw": {"space": space}}, embedding_function=None
        )


def test_chroma_keeps_embeddings_bit_for_bit_except_under_cosine(chroma):
    vectors, ids = embeddings(50, 16), list(map(str, range(50)))
    for space in "l2", "ip", "cosine":
        collection = chroma(space)
        collection.add(ids, vectors)
        stored = np.float32(collection.get(include=["embeddings"])["embeddings"])
        assert np.array_equal(stored, vectors) == (space != "cosine")


def test_chroma_merges_on_upsert_and_cuts_the_fraction_off_a_bound(chroma):
    collection = chroma()
    collection.upsert(["a"], [[1.0]], [{"kept": 1, "cleared": [2], "x": ULP_CHANGES}], ["old"])
    collection.upsert(["a"], [[1.0]], [{"cleared": None}], [None])
    record = collection.get(where={"kept": 1.5})
    assert (record["documents"], record["metadatas"]) == (["old"], [{"kept": 1, "x": 1.0}])


def test_chroma_gives_records_in_the_order_they_were_first_written(chroma):
    collection = chroma()
    collection.upsert(["b", "c", "a"], embeddings(3, 2))
    collection.upsert(["b"], embeddings(1, 2))
    assert collection.get(offset=1, include=[])["ids"] == ["c", "a"]
