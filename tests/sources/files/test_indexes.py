"""Stock FAISS files, and the folders of LangChain and LlamaIndex."""

import datetime
import json
import os
import pickle
import re
import sys
import uuid
from pathlib import Path

import faiss
import numpy as np
import pytest
from langchain_community.docstore.in_memory import InMemoryDocstore
from langchain_core.documents import Document

import vecpress
from tests.migration.samples import read, unit_vectors
from vecpress.errors import FormatError, InputError, UnsupportedError
from vecpress.migration import open_source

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


def test_a_foreign_class_in_the_pickle_is_refused_and_not_run(tmp_path):
    save_langchain(tmp_path, {"a": Document("one", metadata={"x": MakesAFolder(tmp_path / "ran")})}, VECTORS[:1])
    with pytest.raises(FormatError, match=r"\.mkdir"):
        read(tmp_path)
    assert not (tmp_path / "ran").exists()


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
