"""LlamaIndex publishes no suite for stores, so ours is compared with its `SimpleVectorStore`."""

import pickle
import random

import pytest
from llama_index.core import Document, MockEmbedding, StorageContext, VectorStoreIndex, load_index_from_storage
from llama_index.core.ingestion import IngestionPipeline
from llama_index.core.node_parser import TokenTextSplitter
from llama_index.core.schema import (
    ImageNode,
    IndexNode,
    MediaResource,
    Node,
    NodeRelationship,
    RelatedNodeInfo,
    TextNode,
)
from llama_index.core.storage.docstore import SimpleDocumentStore
from llama_index.core.vector_stores import MetadataFilter, MetadataFilters, SimpleVectorStore, VectorStoreQuery
from llama_index.core.vector_stores.utils import metadata_dict_to_node

import vecpress
from integration.frameworks.corpus import QUESTIONS, TEXTS, LlamaLookup, metadata, off_the_loop, overlap, vector
from vecpress.errors import InputError, UnsupportedError
from vecpress.frameworks.llama_index import VecpressVectorStore

MODEL = LlamaLookup()
TESTS = [
    ("colour", "==", "red"),
    ("colour", "!=", "red"),
    ("even", "==", 1),
    ("year", ">", 2010),
    ("year", ">=", 2010.0),
    ("year", "<", 2003),
    ("year", "<=", 2003),
    ("colour", ">", "green"),
    ("colour", "in", ["red", "Blue"]),
    ("colour", "nin", ["red", "Blue"]),
    ("tags", "contains", "a"),
    ("colour", "contains", "red"),
    ("tags", "any", ["b", "c"]),
    ("tags", "all", ["a", "b"]),
    ("colour", "text_match", "re"),
    ("colour", "text_match_insensitive", "BLUE"),
    ("tags", "is_empty", None),
    ("colour", "is_empty", None),
    ("doc_id", "==", "doc3"),
]


def nodes(count):
    return [
        TextNode(
            id_=f"n{row}",
            text=text,
            embedding=vector(text),
            metadata=metadata(row) | {"tags": ["a", "b", "c"][: row % 4]},
            relationships={NodeRelationship.SOURCE: RelatedNodeInfo(node_id=f"doc{row // 3}")},
        )
        for row, text in enumerate(TEXTS[:count])
    ]


def filters(*tests, condition="and"):
    parts = [MetadataFilter(key=key, operator=operator, value=value) for key, operator, value in tests]
    return MetadataFilters(filters=parts, condition=condition)


def both(count=60, **options):
    stores = VecpressVectorStore(**options), SimpleVectorStore()
    for store in stores:
        store.add(nodes(count))
    return stores


def ask(store, question=QUESTIONS[0], k=60, **fields):
    return store.query(VectorStoreQuery(vector(question), k, **fields))


def index_over(store, content):
    return VectorStoreIndex(
        content, storage_context=StorageContext.from_defaults(vector_store=store), embed_model=MODEL
    )


def retrieved(index, question, **options):
    return [found.node_id for found in index.as_retriever(**options).retrieve(question)]


def test_each_database_filters_and_deletes_as_the_simple_store_does(location):
    ours, theirs = both(location=location, codec="float32")
    seeded = random.Random(0)
    mixed = [filters(*seeded.sample(TESTS, 3), condition=condition) for condition in ("and", "or", "not") * 8]
    for chosen in [*map(filters, TESTS), *mixed, filters()]:
        assert ask(ours, filters=chosen).ids == ask(theirs, filters=chosen).ids, chosen
    restricted = {"node_ids": ["n5", "n6", "n10", "absent"], "filters": filters(TESTS[0])}
    assert ask(ours, **restricted).ids == ask(theirs, **restricted).ids
    assert sorted(ask(ours, doc_ids=["doc1"]).ids) == ["n3", "n4", "n5"]

    for store in (ours, theirs):
        store.delete("doc2")
        store.delete("absent")
        store.delete_nodes([])
        store.delete_nodes(["n0", "absent"])
        store.delete_nodes(["n10", "n11"], filters(TESTS[0]))
        store.delete_nodes(filters=filters(TESTS[3]))
    assert ask(ours).ids == ask(theirs).ids
    assert ask(ours).similarities == pytest.approx([max(0, s) for s in ask(theirs).similarities], abs=1e-3)
    ours.clear()
    assert ask(ours).nodes == []


def test_nested_filters():
    nested = MetadataFilters(filters=[filters(("row", "<", 2), ("row", ">", 57), condition="or"), filters(TESTS[2])])
    assert [node.node_id for node in both()[0].get_nodes(filters=nested)] == ["n0", "n58"]


@pytest.mark.parametrize("threshold", [None, 0.2, 0.9])
def test_mmr_picks_what_the_simple_store_picks(threshold):
    options = {"vector_store_query_mode": "mmr", "vector_store_kwargs": {"mmr_threshold": threshold}}
    stores = VecpressVectorStore(codec="float32"), SimpleVectorStore()
    ours, theirs = (retrieved(index_over(s, nodes(60)), QUESTIONS[1], similarity_top_k=5, **options) for s in stores)
    assert ours == theirs


def test_every_kind_of_node_comes_back_whole():
    given = [
        nodes(1)[0].model_copy(update={"excluded_llm_metadata_keys": ["row"], "start_char_idx": 0, "embedding": None}),
        TextNode(text="", metadata={"doc_id": "mine", "nested": {"a": None}}, text_template="{content}"),
        IndexNode(text="index", index_id="other"),
        ImageNode(text="image", image_url="file.png"),
        Node(text_resource=MediaResource(text="node")),
    ]
    store = VecpressVectorStore()
    ids = store.add([node.model_copy(update={"embedding": vector(TEXTS[0])}) for node in given])
    assert store.get_nodes(ids) == given
    assert store.get(ids[0]) == pytest.approx(vector(TEXTS[0]), abs=0.005)
    # LlamaIndex's own stores could read these records too.
    assert [metadata_dict_to_node(record.metadata, record.document) for record in store.store.get(ids)] == given


def test_an_index_node_does_not_hide_the_text_nodes():
    index = index_over(VecpressVectorStore(), [*nodes(5), IndexNode(id_="i", text=TEXTS[9], index_id="other")])
    assert retrieved(index, TEXTS[2], similarity_top_k=1) == ["n2"]
    assert ask(index.vector_store, node_ids=["n3"]).ids == ["n3"]


def test_from_documents_fits_and_keeps_the_answers():
    documents = [Document(id_=f"doc{row}", text=text) for row, text in enumerate(TEXTS[:1200])]
    splitting = {"embed_model": MODEL, "transformations": [TokenTextSplitter()]}
    store = VecpressVectorStore.from_documents(documents, **splitting)
    assert store.store.codec.is_fitted
    ours = VectorStoreIndex.from_vector_store(store, MODEL)
    theirs = VectorStoreIndex.from_documents(documents, **splitting)
    retrievers = [index.as_retriever(similarity_top_k=10) for index in (ours, theirs)]
    answers = [[[found.text for found in r.retrieve(question)] for question in QUESTIONS[:10]] for r in retrievers]
    assert overlap(*answers) >= 0.95
    ours.delete_ref_doc("doc7")
    assert len(store.store) == 1199


def test_an_index_in_memory_survives_persist(tmp_path):
    index = index_over(VecpressVectorStore(), nodes(5))
    index.storage_context.persist(tmp_path)
    index.delete_ref_doc("doc0")
    index.insert_nodes(nodes(8)[5:])
    index.storage_context.persist(tmp_path)
    store = VecpressVectorStore.from_persist_dir(tmp_path)
    context = StorageContext.from_defaults(vector_store=store, persist_dir=str(tmp_path))
    loaded = load_index_from_storage(context, embed_model=MODEL)
    assert retrieved(loaded, QUESTIONS[0], similarity_top_k=9) == retrieved(index, QUESTIONS[0], similarity_top_k=9)
    assert len(store.store) == 5


def test_an_ingestion_pipeline_replaces_a_changed_document():
    store = VecpressVectorStore()
    steps = [TokenTextSplitter(), MODEL]
    pipeline = IngestionPipeline(transformations=steps, vector_store=store, docstore=SimpleDocumentStore())
    for texts in (TEXTS[:2], [TEXTS[0], TEXTS[2]]):
        pipeline.run(documents=[Document(id_=f"doc{row}", text=text) for row, text in enumerate(texts)])
    assert [(node.ref_doc_id, node.text) for node in store.get_nodes()] == [("doc0", TEXTS[0]), ("doc1", TEXTS[2])]


def test_refusals_name_their_cause():
    store, _ = both(3)
    with pytest.raises(UnsupportedError, match="hybrid"):
        ask(store, mode="hybrid")
    with pytest.raises(InputError, match="qdrant_filters"):
        store.query(VectorStoreQuery(vector(TEXTS[0])), qdrant_filters={}, mmr_threshold=0.5)
    with pytest.raises(InputError, match="clear"):
        store.delete_nodes(filters=filters())
    with pytest.raises(InputError, match="n9"):
        store.add([TextNode(id_="n9", text="no embedding")])
    with pytest.raises(UnsupportedError, match="location"):
        pickle.dumps(store)
    assert len(store.store) == 3


async def test_async_calls_leave_the_loop_free():
    shell = VecpressVectorStore()
    await off_the_loop(shell.store, "upsert", shell.async_add(nodes(6)))
    assert (await off_the_loop(shell.store, "search", shell.aquery(VectorStoreQuery(vector(TEXTS[4]))))).ids == ["n4"]
    await off_the_loop(shell.store, "delete", shell.adelete("doc0"))
    await off_the_loop(shell.store, "delete", shell.adelete_nodes(["n3"]))
    assert len(await off_the_loop(shell.store, "get", shell.aget_nodes(["n0", "n3", "n4"]))) == 1
    await off_the_loop(shell.store, "clear", shell.aclear())
    assert shell.get_nodes() == []


def test_refreshing_a_migrated_index_adds_no_copies(tmp_path):
    model, documents = MockEmbedding(8), [Document(text=text, id_=f"doc{n}") for n, text in enumerate(TEXTS[:5])]
    VectorStoreIndex.from_documents(documents, embed_model=model).storage_context.persist(tmp_path / "old")
    vecpress.migrate(tmp_path / "old", f"faiss:{tmp_path / 'new'}")
    store = VecpressVectorStore(f"faiss:{tmp_path / 'new'}")
    VectorStoreIndex.from_vector_store(store, model).refresh_ref_docs(documents)
    assert len(store.store) == 5
    documents[2] = Document(text="changed", id_="doc2")
    assert store.as_index(model).refresh_ref_docs(documents) == [False, False, True, False, False]
    assert sorted(node.text for node in store.get_nodes()) == sorted(document.text for document in documents)


def test_other_chunks_of_a_document_are_not_taken_for_copies():
    store, source = VecpressVectorStore(), {NodeRelationship.SOURCE: RelatedNodeInfo(node_id="doc")}
    chunks = [("a", 0, {}), ("a", 9, {}), ("b", 0, {}), ("a", 0, {"page": 2}), ("a", None, {}), ("a", None, {})]
    for text, start, more in chunks:
        store.add([TextNode(text=text, start_char_idx=start, metadata=more, relationships=source, embedding=[1.0])])
    assert len(store.store) == len(chunks)
