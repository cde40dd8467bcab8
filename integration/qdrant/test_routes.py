"""A collection changes its route in place, beside other clients, and survives a stop at any step."""

from dataclasses import replace
from itertools import count

import pytest

import vecpress
from vecpress.errors import StorageError
from vecpress.routing.choice import choose_route
from vecpress.store.fitter import route_spec
from vecpress.testing.model import embeddings, ids_of

VECTORS = embeddings(400, 256)


@pytest.fixture(scope="module")
def route():
    """A fitted route, its entry in a manifest, and its states."""
    fitted = choose_route(vecpress.codec("float32", 256), VECTORS, 1000, 96)
    return fitted, *route_spec(fitted)


def reroute(store, route):
    fitted, spec, states = route
    manifest = replace(store.manifest, route=spec)
    store.adapter.routes.reroute(manifest, states, lambda rows: store.codebook.routes_under(fitted, rows.codes))


def finds_all(store, rows):
    """With few candidates, so that no short answer makes the store read everything."""
    return [hits[0].id for hits in store.search(VECTORS[rows], k=1, candidates=3)] == list(rows)


def widths(server):
    return sorted(each.size for each in server.client.get_collection("docs").config.params.vectors.values())


def test_other_clients_get_right_answers_at_every_step(server, route):
    location = f"qdrant:{server.url}#docs"
    store, rows = vecpress.open(location, codec="float32"), list(range(12))
    store.upsert(rows, VECTORS[rows])
    writer, reader, faults = vecpress.open(location), vecpress.open(location), []

    def others_work(request, _):
        if request.startswith(("PUT", "PATCH", "DELETE")):
            server.before = lambda *_: None
            rows.append(len(rows))
            writer.upsert(rows[-1:], VECTORS[rows[-1]])
            faults.extend(request for each in (reader, writer) if not finds_all(each, rows[-3:]))
            server.before = others_work

    server.before = others_work
    reroute(store, route)
    server.before = lambda *_: None
    assert (faults, widths(server), len(rows) > 18) == ([], [96], True)
    assert all(point.vector for point in server.client.scroll("docs", limit=99, with_vectors=True)[0])
    assert all(finds_all(each, rows) for each in (store, writer, reader))


def test_a_stop_at_any_step_loses_nothing_and_optimize_finishes(server, route, monkeypatch):
    monkeypatch.setattr("vecpress.adapters.qdrant.client.POLL_SECONDS", 0)
    for steps in count():
        location, allowed = f"qdrant:{server.url}#docs", iter(range(steps))
        store = vecpress.open(location, codec="float32")
        store.upsert(range(8), VECTORS[:8])
        server.before = lambda request, _, left=allowed: (
            request[:3] in ("PUT", "PAT", "DEL") and next(left, None) is None and (500, {})
        )
        try:
            reroute(store, route)
            break
        except StorageError:
            server.before = lambda *_: None
        with vecpress.open(location) as later:
            later.upsert([8], VECTORS[8])
            assert finds_all(later, range(9))
            later.optimize()
            assert finds_all(later, range(9))
            assert widths(server) == [later.manifest.route.width]
        vecpress.drop(location)
    assert steps >= 7


def test_a_collection_that_started_empty_shrinks_by_itself(tmp_path):
    vectors = embeddings(2200, 256)
    with vecpress.open(f"qdrant:{tmp_path}#docs", index="database") as store:
        for start in range(0, 2200, 550):
            store.upsert(range(start, start + 550), vectors[start : start + 550])
        info = store.info()
        assert (info["route_width"] < 256, info["waiting"] < 100) == (True, True)
        assert len(store.adapter.transport.describe().vectors) == 1
        assert ids_of(hits[0] for hits in store.search(vectors[::100])) == list(range(0, 2200, 100))
