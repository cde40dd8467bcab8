"""What Qdrant's libraries do, though no document promises it, and the adapter relies on or works around."""

from contextlib import closing

import numpy as np
import pytest
import qdrant_edge as edge
from qdrant_client import QdrantClient, models

ULP_CHANGES = 0.9999999999999999  # a float that Qdrant gives back as another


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


def test_both_libraries_give_points_in_the_order_asked(byte_shard):
    client, asked = QdrantClient(":memory:"), [5, 1, 4, 0]
    client.create_collection("docs", {})
    for ids in range(3), range(3, 6):
        client.upsert("docs", [models.PointStruct(id=id, vector={}) for id in ids])
        put(byte_shard, *((id, [0, 0, 0]) for id in ids))
        byte_shard.optimize()
    assert [point.id for point in byte_shard.retrieve(asked, True, False)] == asked
    assert [point.id for point in client.retrieve("docs", asked)] == asked
