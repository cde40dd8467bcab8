import uuid

from vecpress.adapters.qdrant.payloads import point_id, to_point


def test_ids_that_qdrant_keeps_are_used_as_they_are():
    for id in 0, 2**64 - 1, str(uuid.uuid4()), str(uuid.uuid5(uuid.NAMESPACE_URL, "a")):
        assert to_point((id, None, {})) == (id, {})


def test_no_id_takes_the_point_of_another():
    ids = ["a", -1, "-1"]
    ids += [point_id(id) for id in ids]
    points = list(map(point_id, ids))
    assert len(set(points)) == len(ids)
    assert all(str(uuid.UUID(point)) == point for point in points)
