"""Ordinary collections: how they are read, that they migrate whole, and the way back."""

import json
import uuid
from contextlib import closing
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest
import qdrant_edge as edge
from qdrant_client import QdrantClient, models

import vecpress
from integration.qdrant.test_embedded import contents_of
from vecpress import testing
from vecpress.adapters.common.folders import allocated_bytes
from vecpress.adapters.qdrant import QdrantBackend
from vecpress.adapters.qdrant.quantizers import own_options
from vecpress.adapters.registry import parse_location
from vecpress.clients import qdrant as drop_in
from vecpress.errors import InputError, MismatchError, UnsupportedError, VecpressError
from vecpress.evaluation.recall import GroundTruth
from vecpress.sources.base import Picks
from vecpress.testing.model import embeddings, exact_scores, fitted, recall

pytestmark = pytest.mark.filterwarnings("ignore:Local mode performs exact")
VECTORS = embeddings(40, 8)
GRAPH = QdrantBackend.trial_options


def open_source(location, **picks):
    return QdrantBackend().open_source(parse_location(location), Picks(**picks))


def records_of(source):
    return [record for batch in source.batches(2) for record in batch]


def dense(distance="Dot", **more):
    return models.VectorParams(size=8, distance=distance, **more)


def local_folder(folder, vectors, points, **config):
    with closing(QdrantClient(path=str(folder))) as client:
        client.create_collection("docs", vectors, **config)
        client.upsert(
            "docs", [models.PointStruct(id=id, vector=vector, payload=fields) for id, vector, fields in points]
        )
    return f"qdrant:{folder}#docs"


def with_payloads(folder, payloads):
    return local_folder(folder, dense(), [(n, VECTORS[n].tolist(), payload) for n, payload in enumerate(payloads)])


@pytest.mark.parametrize("metric", ["cosine", "dot", "l2"])
def test_an_export_is_an_ordinary_collection_that_reads_back(metric, tmp_path):
    location, metadata = f"qdrant:{tmp_path}#docs", [{"n": {"deep": [n]}} for n in range(5)]
    with vecpress.open(location, plain=True, codec="float32", metric=metric, dim=8, migration={"n": 1}) as store:
        store.upsert(range(5), VECTORS[:5], list("abcde"), metadata)
        with open_source(location) as source:
            assert source.migration == {"n": 1}
        store.save_migration(None)
        assert [hit.id for hit in store.search(VECTORS[0], where={"n.deep": [3]})] == [3]
    with pytest.raises(MismatchError, match="vecpress migrate"):
        vecpress.open(location)
    order = np.argsort(-exact_scores(VECTORS[:1], VECTORS[:5], metric)[0]).tolist()
    with open_source(location) as source:
        assert (len(source), source.dim, source.metric, source.migration, source.extras) == (5, 8, metric, None, [])
        assert source.own_top(VECTORS[:1], 5) == [order]
        assert [(it.id, it.document, it.metadata) for it in records_of(source)] == list(
            zip(range(5), "abcde", metadata, strict=True)
        )
    with closing(edge.EdgeShard.load(str(tmp_path / "docs"))) as shard:
        assert [hit.id for hit in shard.search(edge.SearchRequest(edge.Query.Nearest(VECTORS[0].tolist()), 5))] == order


@pytest.mark.parametrize(
    "options", [{"plain": True}, {"layout": "langchain"}, {"layout": "haystack", "plain": True}], ids=str
)
@pytest.mark.parametrize("scenario", ["ids_come_back_as_given", "text_and_metadata_come_back_as_given"])
def test_no_layout_loses_anything(options, scenario, tmp_path):
    with vecpress.open(f"qdrant:{tmp_path}#docs", codec="float32", **options) as store:
        getattr(testing.StoreSuite(), f"test_{scenario}")(lambda **_: store)


def test_what_is_no_plain_collection_is_refused(tmp_path):
    location = f"qdrant:{tmp_path}/db#docs"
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
    before = contents_of(folder)
    for location in f"qdrant:{tmp_path}#docs", f"qdrant:{folder}#any":
        with open_source(location) as source:
            first, second = records_of(source)
        assert (source.metric, source.carried["qdrant"]["payload_indexes"]) == ("l2", {"year": {"type": "integer"}})
        assert (first.id, first.metadata, first.vector.tolist()) == (1, {"year": 1}, VECTORS[0].tolist())
        assert second.vector is None
    with vecpress.open(location, plain=True) as store, pytest.raises(UnsupportedError, match="only reads"):
        store.delete([1])
    assert contents_of(folder) == before


def test_a_client_folder_is_read_unchanged_while_its_application_holds_it(tmp_path):
    location = with_payloads(tmp_path, [{}])
    with closing(QdrantClient(path=str(tmp_path))) as client:
        before, versions = contents_of(tmp_path), []
        for rows in 1, 1, 2:
            with open_source(location) as source:
                assert len(source) == rows
                versions.append(source.version())
            if len(versions) == 2:
                assert contents_of(tmp_path) == before
                client.upsert("docs", [models.PointStruct(id=1, vector=VECTORS[1].tolist())])
    assert versions[0] == versions[1] != versions[2]


NODE = {"_node_content": json.dumps({"text": "node"}), "_node_type": "TextNode", "text": "a field"}


@pytest.mark.parametrize(
    ("picks", "cases"),
    [
        (
            {},
            [
                ({"page_content": "text", "metadata": {"year": 1}}, "text", {"year": 1}),
                ({"page_content": "", "metadata": None, "group": 2}, "", {"group": 2}),
                (
                    {"page_content": "a", "metadata": {"group": 1}, "group": 2},
                    "a",
                    {"group": 2, "vecpress_payload": {"metadata": {"group": 1}}},
                ),
                (
                    {"page_content": 5, "metadata": "b"},
                    None,
                    {"vecpress_payload": {"page_content": 5, "metadata": "b"}},
                ),
            ],
        ),
        ({}, [(NODE, "node", NODE), ({"_node_content": "{"}, None, {"_node_content": "{"})]),
        (
            {},
            [
                ({"document": "text", "text": "b"}, "text", {"text": "b"}),
                ({"document": {"id": 1}}, None, {"document": {"id": 1}}),
            ],
        ),
        (
            {},
            [
                (
                    {"Content": "text", "big": 2**64 - 1, "x": 0.1 + 0.2, "none": []},
                    "text",
                    {"big": 2**64 - 1, "x": 0.1 + 0.2, "none": []},
                )
            ],
        ),
        ({"text_column": "data"}, [({"data": "text", "text": "b"}, "text", {"text": "b"}), ({}, None, {})]),
        ({"text_column": "body"}, [({"body": "text", "metadata": {"year": 1}}, "text", {"year": 1})]),
    ],
)
def test_text_is_found_and_the_payload_stays_as_it_was_written(tmp_path, picks, cases):
    payloads, target = [payload for payload, _, _ in cases], f"qdrant:{tmp_path}/small#docs"
    assert vecpress.migrate(with_payloads(tmp_path / "old", payloads), target, **picks).ok
    with vecpress.open(target) as store:
        assert [(it.document, it.metadata) for it in store.get(range(len(cases)))] == [case[1:] for case in cases]
    assert vecpress.migrate(target, f"qdrant:{tmp_path}/back#docs", codec="none").ok
    for folder in "small", "back":
        with closing(drop_in.QdrantClient(path=str(tmp_path / folder))) as client:
            stored = [point.payload for point in client.scroll("docs")[0]]
        assert [{key: each[key] for key in each.keys() - {"vecpress_exact"}} for each in stored] == payloads


def test_a_target_that_was_made_beforehand_takes_the_sources_layout(tmp_path):
    payload, target = {"page_content": "a", "metadata": {"year": 1}}, f"qdrant:{tmp_path}/small#docs"
    vecpress.open(target, metric="dot").close()
    assert vecpress.migrate(with_payloads(tmp_path / "old", [payload]), target).ok
    with closing(edge.EdgeShard.load(str(tmp_path / "small/docs"))) as shard:
        assert shard.retrieve([0], True, False)[0].payload.items() >= payload.items()


def test_a_column_that_is_named_must_be_there(tmp_path):
    location = with_payloads(tmp_path, [{"page_content": "a", "metadata": {"sku": "x1"}}])
    for name in "sku", "metadata.sku":
        with open_source(location, id_column=name) as source:
            assert [record.id for record in records_of(source)] == source.own_top(VECTORS[:1], 1)[0] == ["x1"]
    for picks in {"id_column": "absent"}, {"text_column": "absent"}, {"vector": "absent"}:
        with pytest.raises(InputError, match="absent"):
            open_source(location, **picks)


HYBRID = {"text": dense("Cosine"), "image": dense("Euclid"), "unused": dense(), "blocks": dense("Manhattan")}
HYBRID |= {"tokens": dense(multivector_config={"comparator": "max_sim"})}
SPARSE = {"bm25": models.SparseVectorParams(modifier="idf")}


def hybrid_point(n, shift=0):
    vectors = dict.fromkeys(["text", "blocks"], VECTORS[n].tolist()) | {"image": VECTORS[n + shift + 1].tolist()}
    vectors |= {"tokens": VECTORS[n : n + 2].tolist(), "bm25": {"indices": [n % 3, 7], "values": [1.0 + shift, 0.5]}}
    id = str(uuid.UUID(int=n << 100 | 0x8C0D << 64))  # such as vecpress makes for other ids
    held = {name: vector for at, (name, vector) in enumerate(vectors.items()) if at != n}
    return models.PointStruct(id=id, vector=held, payload={"text": f"note {n}", "n": n})


def seen_by(client):
    points, config = client.scroll("docs", limit=99, with_vectors=True)[0], client.get_collection("docs").config
    for point in points:
        point.vector |= {name: np.round(each, 4).tolist() for name, each in point.vector.items() if name != "bm25"}
    return points, config.params.vectors, config.params.sparse_vectors, config.metadata


def test_a_hybrid_collection_migrates_whole_follows_its_source_and_comes_back(server, tmp_path):
    source, target, plain = f"qdrant:{server.url}#docs", f"qdrant:{server.url}#small", server.connect()
    plain.create_collection("docs", HYBRID, SPARSE, shard_number=3, hnsw_config={"m": 8}, metadata={"team": "a"})
    plain.create_payload_index("docs", "n", "integer")
    plain.upsert("docs", [hybrid_point(n) for n in range(12)])
    with pytest.raises(VecpressError, match=r"(?s)bm25.*--vector"):
        vecpress.migrate(source, f"faiss:{tmp_path}/one")
    for vector, cause in ("blocks", "Manhattan"), ("tokens", "multivector"):
        with pytest.raises(UnsupportedError, match=cause):
            open_source(source, vector=vector)
    assert vecpress.migrate(source, target).ok
    assert (server.settings["small"]["shard_number"], server.indexes["small"]["n"]) == (3, {"type": "integer"})

    plain.upsert("docs", [hybrid_point(5, shift=1), hybrid_point(20)])
    plain.delete_vectors("docs", ["bm25", "text"], [hybrid_point(7).id])
    assert not vecpress.verify(source, target).ok
    plain.update_collection("docs", metadata={"team": "b"})
    assert vecpress.migrate(source, target, sync=True).ok
    assert vecpress.verify(source, target).ok
    with vecpress.open(target, vector="text") as store:
        assert store.update([hybrid_point(9).id], [{"n": 9}]) == 1
        assert store.search(VECTORS[9])[0].document == "note 9"

    # Through the engine, which has no shards but remembers them.
    assert vecpress.migrate(target, f"qdrant:{tmp_path}#docs").ok
    assert vecpress.migrate(f"qdrant:{tmp_path}#docs", f"qdrant:{server.url}#back", codec="none").ok
    expected, ours = seen_by(plain), server.connect(drop_in.QdrantClient)
    plain.delete_collection("docs")
    for name in "small", "back":
        plain.update_collection_aliases(
            [models.CreateAliasOperation(create_alias={"collection_name": name, "alias_name": "docs"})]
        )
        assert seen_by(server.connect(drop_in.QdrantClient)) == expected
        assert ours.get_collection(name).config.hnsw_config == models.HnswConfig(
            m=8, ef_construct=100, full_scan_threshold=10_000
        )
    assert seen_by(plain)[:3] == expected[:3]
    assert (server.settings["back"]["shard_number"], server.indexes["back"]) == (3, {"n": {"type": "integer"}})


def test_further_vectors_are_coded_and_their_codes_are_copied(tmp_path):
    vectors = embeddings(2100, 16)
    (tmp_path / "old/docs").mkdir(parents=True)
    config = edge.EdgeConfig(dict.fromkeys("ab", edge.EdgeVectorParams(16, edge.Distance.Cosine)))
    with closing(edge.EdgeShard.create(str(tmp_path / "old/docs"), config)) as shard:
        points = [edge.Point(n, {"a": row, "b": row[::-1]}) for n, row in enumerate(vectors.tolist())]
        shard.update(edge.UpdateOperation.upsert_points(points))
    codes = []
    for source, target, options in ("old", "small", {"codec": "int8"}), ("small", "copy", {}):
        assert vecpress.migrate(f"qdrant:{tmp_path}/{source}#docs", f"qdrant:{tmp_path}/{target}#docs", **options).ok
        with vecpress.open(f"qdrant:{tmp_path}/{target}#docs", vector="b") as store:
            codes.append([code for rows in store.stored() for code in rows.codes])
            assert store.search(vectors[7, ::-1])[0].id == 7
    assert codes[0] == codes[1]
    assert np.median(list(map(len, codes[0]))) < 32


@pytest.fixture(scope="module")
def wordnet():
    table = pq.read_table(Path(__file__).parents[2] / "examples" / "wordnet.parquet")
    rows, queries = np.split(np.stack(table["embedding"].to_numpy()).astype(np.float32), [3900])
    return rows, queries, [(id, text, {"n": id}) for id, text in enumerate(table["text"].to_pylist()[:3900])]


@pytest.mark.parametrize("options", [{"plain": True}, {"index": "memory"}, {"index": "database"}], ids=str)
@pytest.mark.parametrize(("kind", "count"), [("engine", 3900), ("client", 400)])
def test_a_folder_takes_what_is_predicted(kind, count, options, wordnet, tmp_path):
    rows, contents, place = wordnet[0][:count], wordnet[2][:count], parse_location(f"qdrant:{tmp_path}#docs")
    ids, documents, metadata = zip(*contents, strict=True)
    rows = rows * np.float32(1.001)  # these are float16 values, which the engine would log in fewer bytes
    if kind == "client":
        QdrantClient(path=str(tmp_path)).close()
    coding = {"codec": "float32"} if "plain" in options else {"codec": fitted("int4", rows), "sample": rows}
    with vecpress.open(place, **coding, **options) as store:
        store.load(ids, rows, documents, metadata)
        predicted = QdrantBackend().at(place, "").footprint(store.manifest, count, contents, "plain" in options)
    apart = sum(
        path.stat().st_size for pattern in ("docs/vecpress*", "*/*-states/*") for path in tmp_path.glob(pattern)
    )
    assert predicted.disk == pytest.approx(allocated_bytes(tmp_path) - apart, rel=0.1)


@pytest.mark.parametrize(
    ("options", "vectors"),
    [
        ({"index": "database", "metric": "dot"}, 1),
        ({"codes": "vector", "metric": "l2"}, 2),
        ({"codes": "vector", "codec": "routed", "metric": "l2"}, 1),
        ({"codes": "vector", "codec": "routed", "refine": "int8"}, 2),
    ],
    ids=str,
)
def test_qdrants_graph_keeps_the_answers_with_and_without_a_filter(options, vectors, wordnet, tmp_path):
    rows, queries = wordnet[0][:1500], wordnet[1][:40]
    scores = exact_scores(queries, rows, options.get("metric", "cosine"))
    with vecpress.open(f"qdrant:{tmp_path}#docs", sample=rows, **options, **GRAPH) as store:
        store.load(range(1500), rows, metadata=[{"n": n % 5} for n in range(1500)])
        assert list(tmp_path.glob("docs/segments/*/vector_index-route-*/links*"))
        assert len(store.adapter.transport.describe().vectors) == vectors
        assert ("vecpress_code" in store.adapter.transport.read([7])[0].payload) == ("codes" not in options)
        assert recall(store.search(queries), scores) > 0.95
        assert recall(store.search(queries, where={"n": 3}), np.where(np.arange(1500) % 5 == 3, scores, -np.inf)) > 0.95


def test_qdrants_own_quantizers_really_run(wordnet):
    rows, queries, _ = wordnet
    truth, options = GroundTruth(rows[:1000], queries), own_options(rows[:1000], queries, "cosine", 10)
    turbo, scalar, _, binary = options
    assert 0.9 < truth.recall(turbo.found) < 0.99 < truth.recall(scalar.found)
    assert 0.5 < truth.recall(binary.found) < 0.99
    assert binary.ram_per_row < turbo.ram_per_row == turbo.disk_per_row < 300 < 4 * 384 < binary.disk_per_row
