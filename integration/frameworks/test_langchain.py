import datetime
import uuid
from pathlib import Path

import numpy as np
import pytest
from langchain_community.vectorstores import FAISS
from langchain_core.documents import Document
from langchain_core.indexing import InMemoryRecordManager, index
from langchain_core.vectorstores import InMemoryVectorStore

import vecpress
from integration.frameworks.corpus import QUESTIONS, TEXTS, LangChainLookup, metadata, off_the_loop, overlap, vector
from vecpress.errors import InputError
from vecpress.frameworks.langchain import VecpressVectorStore

MODEL = LangChainLookup()


def documents(count):
    return [Document(text, id=f"d{row}", metadata=metadata(row)) for row, text in enumerate(TEXTS[:count])]


def filled(count=60, **options):
    return VecpressVectorStore.from_documents(documents(count), MODEL, **options)


def ids(found):
    return [document.id for document in found]


def test_the_default_works_one_document_at_a_time():
    ours = VecpressVectorStore(MODEL)
    for document in documents(200):
        ours.add_documents([document])
    theirs = InMemoryVectorStore.from_documents(documents(200), MODEL)
    answers = [[ids(store.similarity_search(question, 10)) for question in QUESTIONS] for store in (ours, theirs)]
    assert overlap(*answers) >= 0.98


@pytest.mark.parametrize("codec", [None, "int4"])
def test_a_store_fits_itself_however_it_is_filled(codec):
    loaded, added = filled(1500, codec=codec), VecpressVectorStore(MODEL, codec=codec)
    for start in range(0, 3000, 500):
        added.add_documents(documents(3000)[start : start + 500])
    assert (loaded.store.codec.is_fitted, added.store.codec.is_fitted) == (True, True)
    added.delete(ids(documents(3000)[1500:]))
    answers = [[ids(store.similarity_search(question, 10)) for question in QUESTIONS] for store in (loaded, added)]
    assert overlap(*answers) >= 0.93


@pytest.mark.parametrize("metric", ["cosine", "dot", "l2"])
@pytest.mark.parametrize(("codec", "error"), [("float16", 0.001), ("trellis", 0.03), ("binary", 0.2), ("clark", 0.45)])
def test_relevance_is_the_cosine_under_every_codec_and_metric(codec, error, metric):
    """Each codec is allowed about four standard deviations of its error; Clark Hash's is 1 / sqrt(96)."""
    store = filled(300, codec=codec, metric=metric)
    for question in (TEXTS[0], "opposite"):
        scored = store.similarity_search_with_relevance_scores(question, 300)
        expected = [max(0, np.dot(vector(question), vector(document.page_content))) for document, _ in scored]
        assert [relevance for _, relevance in scored] == pytest.approx(expected, abs=error)
        assert all(0 <= relevance <= 1 for _, relevance in scored)


@pytest.mark.parametrize("metric", ["dot", "l2"])
def test_relevance_does_not_depend_on_the_length_of_a_models_vectors(metric):
    class Longer(LangChainLookup):
        def embed_query(self, text):
            return [20 * value for value in vector(text)]

    pairs = [(text, Longer().embed_query(text)) for text in TEXTS[:60]]
    long = VecpressVectorStore.from_embeddings(pairs, Longer(), codec="float32", metric=metric)
    scored = [store.similarity_search_with_relevance_scores(QUESTIONS[0]) for store in (long, filled(codec="float32"))]
    assert [score for _, score in scored[0]] == pytest.approx([score for _, score in scored[1]], abs=1e-3)


FILTERS = [
    {"colour": "red"},
    {"colour": ["red", "green"], "even": True},
    {"colour": {"$neq": "red"}},
    {"year": {"$gte": 2005, "$lt": 2010}},
    {"colour": {"$nin": ["red", "Blue"]}},
    {"$or": [{"row": {"$in": [1, 2]}}, {"$and": [{"even": False}, {"colour": {"$neq": "green"}}]}]},
    {"$not": {"year": [2001, 2002]}},
    {"colour": "none such"},
    lambda metadata: metadata["row"] % 7 == 0,
]


def test_each_database_answers_as_langchains_faiss_does(location):
    theirs = FAISS.from_documents(documents(60), MODEL)
    ours = filled(location=location, codec="float32")
    for filter in FILTERS:
        arguments = {"query": QUESTIONS[0], "k": 8, "filter": filter, "fetch_k": 60}
        assert ours.similarity_search(**arguments) == theirs.similarity_search(**arguments), filter
        assert ours.max_marginal_relevance_search(**arguments) == theirs.max_marginal_relevance_search(**arguments)
    retriever = ours.as_retriever(search_type="similarity_score_threshold", search_kwargs={"score_threshold": 0.9})
    assert ids(retriever.invoke(TEXTS[3])) == ["d3"]
    assert ids(ours.similarity_search(TEXTS[3], score_threshold=0.9)) == ["d3"]

    # Nobody closes a LangChain store.
    assert VecpressVectorStore(MODEL, location).get_by_ids(["d5", "absent", "d1"]) == theirs.get_by_ids(["d5", "d1"])


def test_a_filter_function_may_take_a_document():
    found = filled().similarity_search(QUESTIONS[0], filter=lambda d: d.metadata["row"] == 7 or d.id == "d9")
    assert sorted(ids(found)) == ["d7", "d9"]


def test_deleting_takes_only_what_was_named():
    store = filled()
    for refused in (store.delete, lambda: store.delete(filter={}), lambda: store.delete(["d1"], where={"row": 2})):
        with pytest.raises(InputError):
            refused()
    store.delete([])
    store.delete([], filter={"even": True})
    assert len(store.store) == 60
    store.delete(["d0", "d1"], filter={"even": True})
    store.delete(filter={"row": {"$gte": 3}})
    assert [record.id for record in store.store.iterate()] == ["d1", "d2"]


def test_another_stores_filter_argument_is_refused():
    with pytest.raises(InputError, match="where_document"):
        filled().similarity_search(QUESTIONS[0], where_document={"$contains": "bird"})


@pytest.mark.parametrize("arguments", [{"ids": ["a"]}, {"metadatas": [{}]}, {"ids": "ab"}, {"texts": "ab"}])
def test_columns_that_do_not_match_write_nothing(arguments):
    store = VecpressVectorStore(MODEL)
    with pytest.raises(InputError):
        store.add_texts(**{"texts": TEXTS[:2], **arguments})
    assert len(store.store) == 0


def test_metadata_as_loaders_make_it():
    made = {"when": datetime.date(2024, 5, 1), "file": Path("a.pdf"), "key": uuid.UUID(int=1), "gap": float("nan")}
    store = VecpressVectorStore.from_texts(TEXTS[:1], MODEL, [made | {"page": np.int64(3), "box": {"xy": (1, 2)}}])
    (found,) = store.similarity_search(TEXTS[0], filter={"when": {"$gt": datetime.date(2024, 1, 1)}})
    text = {"when": "2024-05-01", "file": "a.pdf", "key": str(uuid.UUID(int=1))}
    assert found.metadata == text | {"gap": None, "page": 3, "box": {"xy": [1, 2]}}
    with pytest.raises(InputError, match="bytes"):
        store.add_texts(TEXTS[:1], [{"image": b"\xff"}])


def test_a_store_with_integer_ids_answers_to_their_text():
    store = vecpress.open()
    store.upsert([7, "007"], [vector(text) for text in TEXTS[:2]], TEXTS[:2])
    shell = VecpressVectorStore(MODEL, store)
    assert shell.add_texts(TEXTS[2:3], ids=["7"]) == ["7"]
    assert [(d.id, d.page_content) for d in shell.get_by_ids(["7", "007"])] == [("7", TEXTS[2]), ("007", TEXTS[1])]
    shell.delete(["7"])
    assert [record.id for record in store.iterate()] == ["007"]


@pytest.mark.filterwarnings("ignore:Using SHA-1")
def test_the_indexing_api_keeps_the_store_in_step():
    store, manager = VecpressVectorStore(MODEL), InMemoryRecordManager("test")
    index(documents(5), manager, store, cleanup="full")
    result = index(documents(7)[3:], manager, store, cleanup="full")
    assert (result["num_added"], result["num_deleted"]) == (2, 3)
    assert [record.document for record in store.store.iterate()] == TEXTS[3:7]


async def test_async_calls_use_the_async_model_and_leave_the_loop_free():
    class OnlyAsync(LangChainLookup):
        embed_query = embed_documents = None

        async def aembed_query(self, text):
            return vector(text)

        async def aembed_documents(self, texts):
            return list(map(vector, texts))

    shell = await VecpressVectorStore.afrom_documents(documents(5), OnlyAsync())
    await off_the_loop(shell.store, "upsert", shell.aadd_documents(documents(9)))
    for kind in ("similarity", "mmr", "similarity_score_threshold"):
        assert (await off_the_loop(shell.store, "search", shell.asearch(TEXTS[8], kind)))[0].id == "d8"
    (_, score), *_ = await off_the_loop(shell.store, "search", shell.asimilarity_search_with_score(TEXTS[8]))
    assert score == pytest.approx(1, abs=0.01)
    await off_the_loop(shell.store, "delete", shell.adelete(["d8"]))
    assert ids(await off_the_loop(shell.store, "get", shell.aget_by_ids(["d8", "d7"]))) == ["d7"]
