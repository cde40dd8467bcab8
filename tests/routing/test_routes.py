from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest

import vecpress
from vecpress import blobs
from vecpress.errors import FormatError, InputError
from vecpress.routing.choice import choose_route
from vecpress.routing.routes import load_route, on_byte_grid
from vecpress.testing.model import embeddings, exact_scores

METRICS = ["cosine", "dot", "l2"]


@pytest.fixture(scope="module")
def wordnet():
    table = pq.read_table(Path(__file__).parents[2] / "examples" / "wordnet.parquet")
    return np.stack(table["embedding"].to_numpy()).astype(np.float32)


def floats(dim, metric="cosine"):
    return vecpress.codec("float32", dim, metric)


def coverage(route, rows, queries):
    """The share of the true top ten among the route's candidates, as a database would find them."""
    stored, asked = route.of_rows(rows), route.of_queries(queries)
    if route.bounded:
        stored, asked = on_byte_grid(stored), on_byte_grid(asked) if route.space == "l2" else asked
    scores = exact_scores(asked, stored, "l2" if route.space == "l2" else "dot")
    found = np.argsort(-scores, axis=1)[:, : route.candidates(10, len(rows))]
    best = np.argsort(-exact_scores(queries, rows, route.codec.metric), axis=1)[:, :10]
    return np.mean([np.isin(top, candidates) for top, candidates in zip(best, found, strict=True)])


@pytest.mark.parametrize("metric", METRICS)
def test_a_route_is_short_and_loses_under_a_hundredth(wordnet, metric):
    lengths = np.random.default_rng(0).uniform(0.8, 1.2, (len(wordnet), 1)).astype(np.float32)
    rows, queries = np.split(wordnet * lengths, [3800])
    route = choose_route(floats(384, metric), rows[:3000])
    assert route.width <= 176
    assert coverage(route, rows, queries) >= 0.99


@pytest.mark.parametrize("scale", [1e-6, 1, 1e6])
def test_distances_far_from_the_origin_at_any_scale(scale):
    rows, queries = np.split((embeddings(2100, 200) + 50) * np.float32(scale), [2000])
    route = choose_route(floats(200, "l2"), rows)
    assert route.bounded
    assert coverage(route, rows, queries) >= 0.99


def test_data_without_leading_axes_keep_their_width():
    rows, queries = np.split(np.random.default_rng(0).standard_normal((2100, 128), np.float32), [2000])
    route = choose_route(floats(128), rows)
    assert route.width >= 112
    assert coverage(route, rows, queries) >= 0.99


def test_more_rows_get_a_wider_route_and_more_candidates(wordnet):
    usual, huge = (choose_route(floats(384), wordnet, rows) for rows in (None, 10**9))
    assert huge.width > usual.width == choose_route(floats(384), wordnet, 500).width
    assert usual.candidates(10, 10**7) > usual.candidates(10, 10**5) > 10
    assert usual.candidates(1000, 10**5) > 1000


def test_clark_hash_is_routed_by_its_sketch(wordnet):
    codec = vecpress.codec("clark", 384)
    route = choose_route(codec, wordnet)
    assert route.of_rows(wordnet[:5]) == pytest.approx(codec.sketch(wordnet[:5]) / np.sqrt(96), abs=1e-5)


def test_too_small_a_sample_keeps_the_full_width(wordnet):
    assert choose_route(floats(384)).width == choose_route(floats(384), wordnet[:255]).width == 384
    with pytest.raises(InputError, match="at least 256"):
        choose_route(floats(384), wordnet[:255], width=96)
    with pytest.raises(InputError, match="from 2 to the dimension"):
        choose_route(floats(384), wordnet, width=385)


def test_equal_rows_give_finite_routes():
    route = choose_route(floats(100), np.ones((300, 100), np.float32))
    assert np.isfinite(route.of_rows(embeddings(5, 100))).all()


def test_the_byte_grid_clips():
    assert on_byte_grid(np.float32([[-5, -1, 0, 0.999, 5]])).tolist() == [[0, 0, 128, 255, 255]]


@pytest.mark.parametrize(("spec", "width"), [("float32", None), ("float32", 20), ("clark", None)])
def test_a_saved_route_is_the_same(spec, width):
    rows, codec = embeddings(300, 32), vecpress.codec(spec, 32)
    route = choose_route(codec, rows, width=width)
    loaded = load_route(route.to_bytes(), codec)
    assert np.array_equal(loaded.of_queries(rows), route.of_queries(rows))
    assert loaded.candidates(10, 10**9) == route.candidates(10, 10**9)


def test_a_route_that_does_not_fit_its_codec_is_refused():
    principal = choose_route(floats(32), embeddings(300, 32), width=20).to_bytes()
    headers = [{}, {"route": "sketch", "growth": 0.1}, {"route": "full", "growth": 9}, {"route": "other", "growth": 0}]
    for data in [principal, *(blobs.pack("route", header, {}) for header in headers)]:
        with pytest.raises(FormatError):
            load_route(data, floats(33))
