"""Stock FAISS files, and the folders of LangChain and LlamaIndex."""

import collections
import datetime
import io
import json
import os
import pickle
import re
import sys
import uuid
import zoneinfo
from pathlib import Path

import faiss
import numpy as np
import pandas as pd
import pytest
from langchain_community.docstore.in_memory import InMemoryDocstore
from langchain_core.documents import Document
from llama_index.core.vector_stores.utils import metadata_dict_to_node

import vecpress
from tests.migration.samples import contents_of, make_rows, read, unit_vectors, write_jsonl
from vecpress.adapters.faiss import CodecIndex
from vecpress.errors import FormatError, InputError, UnsupportedError
from vecpress.migration import open_source
from vecpress.sources.files.pickles import load_inert, plain_value

VECTORS = unit_vectors(700) + np.float32(0.3)
LABELS = np.random.default_rng(0).permutation(700) * 3 + 10**12


def save(path, factory, labels=None, metric=faiss.METRIC_L2, vectors=VECTORS):
    index = faiss.index_factory(vectors.shape[1], factory, metric)
    index.train(vectors)
    index.add(vectors) if labels is None else index.add_with_ids(vectors, labels)
    faiss.write_index(index, str(path))
    return index


@pytest.mark.parametrize(
    ("factory", "error"),
    {
        "Flat": 0,
        "HNSW8": 0,
        "IDMap,Flat": 0,
        "IDMap2,HNSW8": 0,
        "IVF4,Flat": 0,
        "IDMap,IVF4,Flat": 0,
        "IVF4,PQ4x4np,RFlat": 0,
        "PCA16,Flat": 1e-5,
        "Pad20,RR20,IVF4,Flat": 1e-5,
        "SQ8": 0.01,
        "HNSW8,SQ8": 0.01,
        "IVF4,SQ8": 0.01,
        "PQ16x4np": 0.03,
        "PQ16x4fs": 0.03,
        "IVF4,PQ16x4np": 0.03,
        "IVF4,PQ16x4fs": 0.03,
        "IDMap,RR16,SQ8": 0.01,
        "PCA12,IVF4,Flat": 0.12,
    }.items(),
)
def test_each_label_gets_its_own_vector(tmp_path, factory, error):
    labels = LABELS if ("IDMap" in factory or "IVF" in factory) and "RFlat" not in factory else None
    save(tmp_path / "stock", factory, labels)
    contents, vectors = read(f"faiss:{tmp_path / 'stock'}", batch_size=300)
    row_of = {label: row for row, label in enumerate(range(700) if labels is None else labels.tolist())}
    assert sorted(id for id, _, _ in contents) == sorted(row_of)
    assert np.abs(vectors - VECTORS[[row_of[id] for id, _, _ in contents]]).mean() <= error
    with open_source(f"faiss:{tmp_path / 'stock'}") as source:
        assert bool(source.lossy) == (error > 1e-5)


@pytest.mark.parametrize(
    ("factory", "faiss_metric", "metric"),
    [("Flat", faiss.METRIC_L2, "l2"), ("Flat", 0, "dot"), ("L2norm,Flat", faiss.METRIC_INNER_PRODUCT, "cosine")],
)
def test_the_metric_comes_from_the_file(tmp_path, factory, faiss_metric, metric):
    save(tmp_path / "a.index", factory, metric=faiss_metric)
    with open_source(tmp_path / "a.index") as source:
        assert source.metric == metric


@pytest.mark.parametrize(
    ("factory", "metric", "cause"),
    [("LSH", 1, "IndexLSH"), ("PCAW8,Flat", 1, "PCAMatrix"), ("Flat", faiss.METRIC_L1, "metric")],
)
def test_what_cannot_be_recovered_is_refused_by_name(tmp_path, factory, metric, cause):
    save(tmp_path / "a.faiss", factory, metric=metric)
    with pytest.raises(UnsupportedError, match=cause):
        read(tmp_path / "a.faiss")


@pytest.mark.parametrize("factory", ["Flat", "IVF4,Flat", "IDMap,SQ8"])
def test_a_cut_file_or_a_wrong_count_is_refused(tmp_path, factory):
    path = tmp_path / "a.faiss"
    save(path, factory, LABELS if "IDMap" in factory else None)
    whole = path.read_bytes()
    for damaged in (b"", whole[:30], whole[:-100], whole[:8] + (2**40).to_bytes(8, "little") + whole[16:]):
        path.write_bytes(damaged)
        with pytest.raises(FormatError):
            read(path)


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_what_was_read_does_not_stay_resident(tmp_path):
    save(tmp_path / "a.faiss", "Flat", vectors=unit_vectors(20_000, 64))
    with open_source(tmp_path / "a.faiss") as source:
        assert sum(map(len, source.batches(4096))) == 20_000
        (resident,) = re.findall(
            rf"{re.escape(source.location)}\n(?:.*\n)*?Rss: +(\d+) kB", Path("/proc/self/smaps").read_text()
        )
    assert int(resident) < 1000


def save_langchain(folder, documents, vectors):
    save(folder / "index.faiss", "Flat", vectors=vectors)
    (folder / "index.pkl").write_bytes(pickle.dumps((InMemoryDocstore(documents), dict(enumerate(documents)))))


def test_langchain_folder(tmp_path):
    odd = {"day": datetime.date(2024, 5, 3), "key": uuid.UUID(int=5), "n": np.int64(3), "file": Path("a")}
    save_langchain(tmp_path, {"007": Document("one", metadata=odd), "b": Document("two")}, VECTORS[:2])
    plain = {"day": "2024-05-03", "key": str(uuid.UUID(int=5)), "n": 3, "file": "a"}
    for place in (tmp_path, f"faiss:{tmp_path}", tmp_path / "index.faiss"):
        contents, vectors = read(place)
        assert contents == [("007", "one", plain), ("b", "two", {})]
        assert np.array_equal(vectors, VECTORS[:2])
    with open_source(tmp_path) as source:
        assert source.own_top(VECTORS[:2], 3) == [["007", "b"], ["b", "007"]]


def test_langchain_vectors_without_ids_stop_a_migration(tmp_path):
    (folder := tmp_path / "saved").mkdir()
    save_langchain(folder, {"a": Document("one"), "b": Document("two")}, VECTORS[:3])
    with pytest.raises(InputError, match=r"row 2 \(no id\)"):
        vecpress.migrate(folder, tmp_path / "out.parquet")


class MakesAFolder:
    def __init__(self, path):
        self.path = str(path)

    def __reduce__(self):
        return os.mkdir, (self.path,)


def test_a_foreign_class_in_the_pickle_is_not_run_and_can_be_left_behind(tmp_path):
    (folder := tmp_path / "saved").mkdir()
    metadata = {"x": MakesAFolder(tmp_path / "ran"), "y": 1}
    save_langchain(folder, {"a": Document("one", metadata=metadata)}, VECTORS[:1])
    with pytest.raises(InputError, match=r"\.mkdir.*--leave-behind x"):
        vecpress.migrate(folder, tmp_path / "out.parquet")
    assert vecpress.migrate(folder, tmp_path / "out.parquet", leave_behind=["x"]).ok
    assert read(tmp_path / "out.parquet")[0] == [("a", "one", {"y": 1})]
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("protocol", [3, 4, 5])
def test_pickled_values_become_json(protocol):
    paris = zoneinfo.ZoneInfo("Europe/Paris")
    pairs = [
        (pd.Timestamp("2024-01-02"), "2024-01-02T00:00:00"),
        (pd.Timestamp("2024-07-02 03:04:05.5", tz=paris).as_unit("ns"), "2024-07-02T03:04:05.500000+02:00"),
        (datetime.datetime(2024, 1, 2, tzinfo=paris), "2024-01-02T00:00:00+01:00"),
        (datetime.datetime(2024, 1, 2, tzinfo=datetime.UTC), "2024-01-02T00:00:00+00:00"),
        ([pd.NaT, pd.NA, np.float32("nan")], [None] * 3),
        (np.asfortranarray([[1, 2], [3, 4]], ">i2"), [[1, 2], [3, 4]]),
        (np.array(["a", None], object), ["a", None]),
        (np.str_("é"), "é"),
        ({"b", "a"}, ["a", "b"]),
        (collections.defaultdict(list, a=(1,)), {"a": [1]}),
    ]
    values, expected = zip(*pairs, strict=True)
    assert plain_value(load_inert(io.BytesIO(pickle.dumps(values, protocol)))) == list(expected)


def test_half_a_surrogate_pair_in_a_pickle_is_replaced(tmp_path):
    save_langchain(tmp_path, {"a": Document("x \ud835", metadata={"title": ["\udc65"]})}, VECTORS[:1])
    assert read(tmp_path)[0] == [("a", "x \ufffd", {"title": ["\ufffd"]})]


def test_another_pickle_beside_an_index_is_named_and_not_read(tmp_path):
    save(tmp_path / "docs.index", "Flat")
    (tmp_path / "docs.pkl").write_bytes(pickle.dumps(["a text"] * 700))
    with open_source(tmp_path / "docs.index") as source:
        assert (len(source), source.extras) == (700, ["docs.pkl"])


@pytest.mark.parametrize("option", ["vector", "id_column", "text_column", "bytes_as"])
def test_an_index_refuses_the_options_of_tables(tmp_path, option):
    save(tmp_path / "a.index", "Flat")
    save_langchain(tmp_path, {"a": Document("one")}, VECTORS[:1])
    for place in (tmp_path / "a.index", tmp_path):
        with pytest.raises(InputError, match=f"--{option.replace('_', '-')}"):
            read(place, **{option: "bits"})


@pytest.mark.parametrize("factory", ["IVF16,Flat", "IDMap,HNSW8", "IDMap,RR16,IVF16,Flat"])
def test_an_index_gives_its_own_top_by_a_thorough_search(tmp_path, factory):
    save(tmp_path / "a.faiss", factory, LABELS)
    nearest = np.linalg.norm(VECTORS[:20, None] - VECTORS, axis=2).argsort(axis=1)[:, :10]
    with open_source(tmp_path / "a.faiss") as source:
        assert source.own_top(VECTORS[:20], 10) == LABELS[nearest].tolist()


@pytest.mark.parametrize("labels", [None, LABELS])
def test_a_saved_codec_index(tmp_path, labels):
    index = CodecIndex("float32", 16, "l2")
    index.add(VECTORS) if labels is None else index.add_with_ids(VECTORS, labels)
    index.remove_ids([0 if labels is None else labels[0]])
    index.save(tmp_path / "a.vecpress")
    contents, vectors = read(tmp_path / "a.vecpress", batch_size=300)
    assert len(contents) == 699
    assert np.array_equal(vectors, index.reconstruct_batch([id for id, _, _ in contents]))
    with open_source(tmp_path / "a.vecpress") as source:
        assert source.own_top(VECTORS[:5], 3) == index.search(VECTORS[:5], 3)[1].tolist()


@pytest.mark.parametrize("ids", [list(range(300)), LABELS[:300].tolist(), [f"d{row}" for row in range(300)]])
def test_migrating_into_a_file_that_codec_index_loads(tmp_path, ids):
    rows, target = make_rows(300, 64, ids), tmp_path / "small.vecpress"
    source = write_jsonl(tmp_path / "rows.jsonl", rows)
    assert vecpress.migrate(source, target).ok
    assert vecpress.migrate(source, target).was_finished
    index = CodecIndex.load(target)
    found = index.search([row["embedding"] for row in rows], 1)[1].ravel().tolist()
    assert (index.codec.name, found) == ("trellis", list(range(300)) if isinstance(ids[0], str) else ids)
    assert read(target)[0] == contents_of(rows)


def node(id, text):
    data = {"id_": id, "text": text, "metadata": {"page": 1}, "relationships": {"1": {"node_id": "book"}}}
    return {"__data__": data | {"class_name": "TextNode"}, "__type__": "1"}


@pytest.mark.parametrize("with_faiss", [False, True])
def test_llama_index_folder(tmp_path, with_faiss):
    labels = json.dumps({"nodes_dict": {"0": "a", "1": "b"}})
    files = {
        "docstore.json": {"docstore/data": {id: node(id, f"text {id}") for id in ("b", "a", "parent")}},
        "index_store.json": {"index_store/data": {"x": {"__type__": "vector_store", "__data__": labels}}},
        "default__vector_store.json": {"embedding_dict": dict(zip("ab", VECTORS.tolist(), strict=False))},
        "image__vector_store.json": {"embedding_dict": {}, "text_id_to_ref_doc_id": {}, "metadata_dict": {}},
    }
    for name, value in files.items():
        (tmp_path / name).write_text(json.dumps(value))
    if with_faiss:
        save(tmp_path / "default__vector_store.json", "Flat", vectors=VECTORS[:2])
    contents, vectors = read(tmp_path)
    assert [(id, text, more["page"], more["ref_doc_id"]) for id, text, more in contents] == [
        ("a", "text a", 1, "book"),
        ("b", "text b", 1, "book"),
    ]
    assert json.loads(contents[0][2]["_node_content"])["id_"] == "a"
    assert np.array_equal(vectors, VECTORS[:2])
    with open_source(tmp_path) as source:
        assert (source.metric, source.extras) == ("l2" if with_faiss else "cosine", ["unembedded-nodes"])


@pytest.mark.parametrize(
    ("docstore", "key", "fields"),
    [
        ("docstore.json", "embedding_dict", {"doc_id": "a", "extra_info": {"page": 1}, "relationships": {"1": "book"}}),
        ("doc_store.json", "embeddingDict", {"metadata": {"page": 1}, "relationships": {"SOURCE": {"nodeId": "book"}}}),
    ],
    ids=["0.6", "TypeScript"],
)
def test_nodes_of_other_llama_index_releases_open_in_this_one(tmp_path, docstore, key, fields):
    entry = {"__type__": "1", "__data__": fields | {"text": "half \ud835"}}
    (tmp_path / docstore).write_text(json.dumps({"docstore/data": {"a": entry}}))
    (tmp_path / "vector_store.json").write_text(json.dumps({key: {"a": VECTORS[0].tolist()}}))
    ((_, text, metadata),), _ = read(tmp_path)
    found = metadata_dict_to_node(metadata, text)
    assert (found.id_, found.text, found.metadata, found.ref_doc_id) == ("a", "half \ufffd", {"page": 1}, "book")
    with pytest.raises(InputError, match="name the folder"):
        read(tmp_path / "vector_store.json")
