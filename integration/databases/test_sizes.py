"""On real embeddings the collections are smaller, keep their answers, and take what `sizes` predicts."""

from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest

import vecpress
from tests.store.model import embeddings, exact_scores, recall
from vecpress.adapters.chroma import sizes as chroma_sizes
from vecpress.adapters.qdrant import sizes as qdrant_sizes
from vecpress.adapters.qdrant.quantizers import own_options
from vecpress.evaluation.recall import GroundTruth

SIZES = {"qdrant": qdrant_sizes, "chroma": chroma_sizes}
ROUTED = {"codes": "vector", "codec": "routed"}
GRAPH = {"optimizers_config": {"indexing_threshold": 10}, "hnsw_config": {"full_scan_threshold": 10}}


@pytest.fixture(scope="module")
def wordnet():
    table = pq.read_table(Path(__file__).parents[2] / "examples" / "wordnet.parquet")
    rows, queries = np.split(np.stack(table["embedding"].to_numpy()).astype(np.float32), [3900])
    return rows, queries, [(id, text, {"n": id}) for id, text in enumerate(table["text"].to_pylist()[:3900])]


@pytest.mark.parametrize(("kind", "layouts"), [("chroma", [{}]), ("qdrant", [{}, {"codes": "vector"}, ROUTED])])
def test_sizes_are_as_predicted(kind, layouts, wordnet, tmp_path):
    rows, queries, contents = wordnet
    ids, documents, metadata = zip(*contents, strict=True)
    with vecpress.open(f"{kind}:{tmp_path}/plain#docs", plain=True, codec="float32") as store:
        store.load(ids, rows, documents, metadata)
        plain = store.info()["disk_bytes"]
    assert SIZES[kind].estimate_plain(384, len(rows), contents).disk == pytest.approx(plain, rel=0.15)
    for number, options in enumerate(layouts):
        with vecpress.open(f"{kind}:{tmp_path}/{number}#docs", **options) as store:
            store.load(ids, rows, documents, metadata)
            disk = store.info()["disk_bytes"]
            layout = [options["codes"]] if options else []
            expected = SIZES[kind].estimate(store.description, len(rows), contents, *layout)
            assert expected.disk == pytest.approx(disk, rel=0.15)
            assert disk < 0.65 * plain
            assert recall(store.search(queries), exact_scores(queries, rows)) > 0.96


@pytest.mark.parametrize("codes", ["payload", "vector"])
@pytest.mark.parametrize("metric", ["dot", "l2"])
def test_qdrants_graph_keeps_the_answers_with_and_without_a_filter(codes, metric, wordnet, tmp_path):
    rows, queries, _ = wordnet
    rows = rows[:2500] * np.random.default_rng(0).uniform(0.8, 1.2, (2500, 1))
    scores = exact_scores(queries, rows, metric)
    with vecpress.open(f"qdrant:{tmp_path}#docs", codes=codes, metric=metric, **GRAPH) as store:
        store.load(range(2500), rows, metadata=[{"n": n % 20} for n in range(2500)])
        assert list(tmp_path.glob("docs/segments/*/vector_index-route-*/links*"))
        assert recall(store.search(queries), scores) > 0.95
        assert (
            recall(store.search(queries, where={"n": 3}), np.where(np.arange(2500) % 20 == 3, scores, -np.inf)) > 0.95
        )


@pytest.mark.parametrize("place", ["qdrant:{folder}", "chroma:{folder}", "chroma:{server}"])
def test_a_state_of_several_megabytes_fits(place, chroma_server, tmp_path):
    location, vectors = place.format(folder=tmp_path, server=chroma_server) + "#large-state", embeddings(20, 8)
    with vecpress.open(location, model="m" * 5_000_000) as store:
        store.upsert(range(20), vectors)
    with vecpress.open(location) as store:
        assert len(store.description.to_bytes()) > 5_000_000
        assert store.search(vectors[3])[0].id == 3


def test_qdrants_own_quantizers_really_run(wordnet):
    rows, queries, _ = wordnet
    truth, options = GroundTruth(rows[:1000], queries), own_options(rows[:1000], queries, "cosine", 10)
    turbo, scalar, _, binary = options
    assert 0.9 < truth.recall(turbo.found) < 0.99 < truth.recall(scalar.found)
    assert 0.5 < truth.recall(binary.found) < 0.99
    assert binary.ram_per_row < turbo.ram_per_row == turbo.disk_per_row < 300 < 4 * 384 < binary.disk_per_row


@pytest.mark.parametrize(("metric", "refine", "vectors"), [("l2", None, 1), ("dot", None, 2), ("cosine", "int8", 2)])
def test_qdrant_searches_routed_codes_themselves_where_it_can(metric, refine, vectors, wordnet, tmp_path):
    rows, queries, _ = wordnet
    options = {"refine": refine, "metric": metric, **ROUTED, **GRAPH}
    with vecpress.open(f"qdrant:{tmp_path}#docs", **options) as store:
        store.load(range(1500), rows[:1500])
        store.upsert(["none"], None)
    with vecpress.open(f"qdrant:{tmp_path}#docs") as store:
        assert len(store.adapter._transport.describe().vectors) == vectors
        assert recall(store.search(queries), exact_scores(queries, rows[:1500], metric)) > 0.96
        some, none = store.get([7, "none"])
        assert some.vector @ rows[7] > 0.98
        assert none.vector is None
