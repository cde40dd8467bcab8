import datetime
import os
import random
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest
from haystack import Document, Pipeline
from haystack.components.retrievers import InMemoryEmbeddingRetriever
from haystack.components.writers import DocumentWriter
from haystack.core.errors import SerializationError
from haystack.dataclasses import ByteStream, SparseEmbedding
from haystack.document_stores.in_memory import InMemoryDocumentStore
from haystack.document_stores.types import DuplicatePolicy
from haystack.errors import FilterError

import vecpress
from integration.frameworks.corpus import QUESTIONS, TEXTS, metadata, off_the_loop, vector
from vecpress.frameworks.haystack import VecpressDocumentStore, VecpressEmbeddingRetriever

TESTS = [
    {"field": field, "operator": operator, "value": value}
    for field, operator, value in [
        ("meta.colour", "==", "red"),
        ("colour", "!=", "red"),
        ("meta.colour", "==", None),
        ("meta.even", "==", True),
        ("meta.colour", "in", ["Blue", None]),
        ("meta.colour", "not in", ["Blue", "red"]),
        ("meta.year", ">=", 2012),
        ("meta.seen.at", "<", "2024-01-09T02:00:00+02:00"),
        ("meta.seen.at", "==", "2024-01-03T01:00:00+01:00"),
        ("meta.seen.at", ">", datetime.datetime(2024, 1, 20, tzinfo=datetime.UTC)),
        ("id", "in", ["d1", "d40"]),
        ("content", "==", TEXTS[2]),
    ]
]


def documents(count):
    return [
        Document(f"d{row}", text, meta=metadata(row) | seen(row), embedding=vector(text))
        for row, text in enumerate(TEXTS[:count])
    ]


def seen(row):
    return {"seen": {"at": f"2024-01-{row % 28 + 1:02}T00:00:00Z"}}


def ids(found):
    return [document.id for document in found]


def pipeline_over(store):
    pipeline = Pipeline()
    pipeline.add_component("retriever", VecpressEmbeddingRetriever(store, TESTS[3], top_k=3, filter_policy="merge"))
    return pipeline


def test_each_database_retrieves_what_the_in_memory_store_does(location):
    stores = (
        VecpressDocumentStore(location, codec="float32"),
        InMemoryDocumentStore(embedding_similarity_function="cosine"),
    )
    for store in stores:
        store.write_documents(documents(60))
    retrievers = VecpressEmbeddingRetriever(stores[0]), InMemoryEmbeddingRetriever(stores[1])
    seeded = random.Random(0)
    mixed = [{"operator": operator, "conditions": seeded.sample(TESTS, 2)} for operator in ("AND", "OR", "NOT") * 6]
    for number, filters in enumerate([None, *TESTS, *mixed]):
        ours, theirs = (
            r.run(vector(QUESTIONS[0]), filters, scale_score=number % 2 == 1)["documents"] for r in retrievers
        )
        assert [replace(d, score=None) for d in ours] == [replace(d, score=None) for d in theirs], filters
        assert [d.score for d in ours] == pytest.approx([d.score for d in theirs], abs=1e-3)
        assert stores[0].count_documents_by_filter(filters) == len(stores[1].filter_documents(filters))


def test_a_saved_pipeline_runs_in_another_process(tmp_path):
    store = VecpressDocumentStore.from_documents(documents(1000), location=f"faiss:{tmp_path}/store", codec="int4")
    pipeline = pipeline_over(store)
    expected = ids(pipeline.run({"query_embedding": vector(TEXTS[4])})["retriever"]["documents"])
    assert expected[0] == "d4"
    store.store.close()
    script = f"""
import haystack, vecpress.frameworks.haystack
found = haystack.Pipeline.loads({pipeline.dumps()!r}).run({{"query_embedding": {vector(TEXTS[4])}}})
print(*(document.id for document in found["retriever"]["documents"]))"""
    environment = os.environ | {"PYTHONPATH": str(Path(vecpress.__file__).parents[1])}
    assert subprocess.check_output([sys.executable, "-"], input=script, text=True, env=environment).split() == expected


@pytest.mark.parametrize("codec", [None, "clark", vecpress.codec("float16", dim=384)])
def test_the_components_of_a_loaded_pipeline_share_their_store_in_memory(codec):
    store = VecpressDocumentStore(codec=codec)
    pipeline = pipeline_over(store)
    pipeline.add_component("writer", DocumentWriter(store))
    loaded = Pipeline.loads(pipeline.dumps())
    assert loaded.to_dict() == pipeline.to_dict()
    loaded.get_component("writer").run(documents(9))
    found = loaded.get_component("retriever").run(vector(TEXTS[0]), TESTS[0])
    assert ids(found["documents"]) == ["d0"]  # both filters hold
    assert VecpressDocumentStore().count_documents() == 0


def test_a_store_that_could_not_be_found_again_is_not_saved():
    with pytest.raises(SerializationError, match="location"):
        VecpressDocumentStore(vecpress.open()).to_dict()


def test_from_documents_fits_on_those_that_have_an_embedding():
    store = VecpressDocumentStore.from_documents([Document("bare", "no embedding"), *documents(1200)])
    assert store.store.codec.is_fitted
    assert store.count_documents() == 1201
    found = store.embedding_retrieval(vector(TEXTS[7]), top_k=2000, return_embedding=True)
    assert len(found) == 1200
    assert found[0].embedding == pytest.approx(vector(TEXTS[7]), abs=0.02)


def test_blobs_and_sparse_embeddings_come_back():
    blob = ByteStream(bytes(range(256)), {"name": "x"}, "image/png")
    given = [Document(blob=blob, meta={"content": "mine"}), Document(sparse_embedding=SparseEmbedding([3], [0.5]))]
    if hasattr(given[0], "multivector_embedding"):  # which the oldest Haystack lacks
        given.append(Document(multivector_embedding=[[0.5, 1.0]]))
    store = VecpressDocumentStore()
    store.write_documents(given)
    assert store.filter_documents() == given


def test_updating_metadata_leaves_the_embeddings_as_they_were(location):
    store = VecpressDocumentStore(location, codec="clark")
    store.write_documents(documents(6))
    before = {document.id: document for document in store.filter_documents()}
    assert store.update_by_filter(TESTS[3], {"year": 1}) == 3
    assert store.count_documents_by_filter({"field": "meta.year", "operator": "==", "value": 1}) == 3
    for document in store.filter_documents():
        old = before[document.id]
        assert document.embedding == pytest.approx(old.embedding, abs=1e-6)
        assert document.content == old.content
        assert document.meta == (old.meta | {"year": 1} if old.meta["even"] else old.meta)


def test_duplicates_within_one_write():
    store, twice = VecpressDocumentStore(), [Document("a", "first"), Document("a", "second")]
    with pytest.raises(vecpress.VecpressError, match="'a'"):
        store.write_documents(twice)
    assert store.write_documents(twice, DuplicatePolicy.SKIP) == 1
    assert store.filter_documents() == twice[:1]


@pytest.mark.parametrize("filters", [{}, None, {"field": "embedding", "operator": "==", "value": None}])
def test_a_filter_that_is_empty_or_cannot_be_evaluated_deletes_nothing(filters):
    store = VecpressDocumentStore.from_documents(documents(3))
    with pytest.raises(FilterError):
        store.delete_by_filter(filters)
    assert store.count_documents() == 3


async def test_async_calls_leave_the_loop_free():
    shell = VecpressDocumentStore()
    assert await off_the_loop(shell.store, "upsert", shell.write_documents_async(documents(6))) == 6
    found = await off_the_loop(shell.store, "search", VecpressEmbeddingRetriever(shell).run_async(vector(TEXTS[2])))
    assert found["documents"][0].id == "d2"
    await off_the_loop(shell.store, "delete", shell.delete_documents_async(["d2"]))
    assert ids(await off_the_loop(shell.store, "iterate", shell.filter_documents_async(TESTS[3]))) == ["d0", "d4"]
    await off_the_loop(shell.store, "clear", shell.delete_all_documents_async())
    assert await shell.count_documents_async() == 0


def test_with_a_location_index_is_the_option_of_the_store(tmp_path):
    store = VecpressDocumentStore(f"faiss:{tmp_path}/store", index="memory")
    assert store.to_dict()["init_parameters"]["index"] == "memory"
    with pytest.raises(ValueError, match="name a collection"):
        VecpressDocumentStore(f"faiss:{tmp_path}/store", index="docs")
