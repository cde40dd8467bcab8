"""What a framework's own class wrote opens in ours once migrated, and in its own again once exported."""

import uuid
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import chromadb
import faiss
import haystack
import numpy as np
import orjson
import pytest
from haystack_integrations.document_stores.chroma import ChromaDocumentStore
from haystack_integrations.document_stores.qdrant import QdrantDocumentStore
from langchain_chroma import Chroma
from langchain_community.vectorstores import FAISS
from langchain_core.documents import Document
from langchain_qdrant import QdrantVectorStore
from llama_index.core import StorageContext, VectorStoreIndex, load_index_from_storage
from llama_index.core.schema import NodeRelationship, RelatedNodeInfo, TextNode
from llama_index.core.vector_stores import MetadataFilter, MetadataFilters
from llama_index.vector_stores import chroma as llama_chroma
from llama_index.vector_stores import faiss as llama_faiss
from llama_index.vector_stores import qdrant as llama_qdrant
from qdrant_client import QdrantClient, models

import vecpress
from integration.frameworks.corpus import (
    QUESTIONS,
    TEXTS,
    VECTORS,
    LangChainLookup,
    LlamaLookup,
    metadata,
    overlap,
    vector,
)
from vecpress.frameworks import langchain, llama_index
from vecpress.frameworks.haystack import VecpressDocumentStore

ROWS = 90
IDS = [str(uuid.UUID(int=row + 1)) for row in range(ROWS)]  # Qdrant takes no other text
DATABASES = ("chroma", "qdrant")


def place(kind, folder, name):
    """A collection of a database, or a folder of files."""
    return f"{kind}:{folder / 'db'}#{name}" if kind in DATABASES else str(folder / name)


def migrated(kind, target, folder):
    """The location of a store that holds what the stock class wrote to "docs"."""
    location = f"{target}:{folder / 'small'}" + "#docs" * (target in DATABASES)
    assert vecpress.migrate(place(kind, folder, "docs"), location, codec="trellis").ok
    return location


def export(store, kind, folder):
    store.close()
    assert vecpress.migrate(store.location, place(kind, folder, "back"), codec="none").ok


@contextmanager
def stock_langchain(kind, folder, name, documents=None, distance="Cosine"):
    """LangChain's own class on a collection, which `documents` create."""
    model, path = LangChainLookup(), str(folder / "db")
    if kind == "chroma":
        store = Chroma(name, model, path)
        if documents:
            store.add_documents(documents)
        yield store
    elif kind == "qdrant":
        options = {"path": path, "collection_name": name, "distance": models.Distance(distance)}
        if documents:
            store = QdrantVectorStore.from_documents(documents, model, **options)
        else:
            store = QdrantVectorStore.from_existing_collection(embedding=model, **options)
        yield store
        store.client.close()
    elif documents:
        yield (store := FAISS.from_documents(documents, model))
        store.save_local(folder / name)
    else:
        yield FAISS.load_local(folder / name, model, allow_dangerous_deserialization=True)


def langchain_documents():
    return [Document(TEXTS[row], id=id, metadata=metadata(row)) for row, id in enumerate(IDS)]


@pytest.mark.parametrize(
    ("kind", "target"),
    [("faiss", "faiss"), ("chroma", "chroma"), ("chroma", "faiss"), ("qdrant", "qdrant"), ("qdrant", "faiss")],
)
def test_langchain(kind, target, tmp_path):
    def answers(store):
        return [[document.page_content for document in store.similarity_search(it, 10)] for it in QUESTIONS]

    documents = langchain_documents()
    with stock_langchain(kind, tmp_path, "docs", documents[:-1]) as theirs:
        theirs.delete([documents.pop(5).id])
        expected = answers(theirs)

    ours = langchain.VecpressVectorStore(LangChainLookup(), migrated(kind, target, tmp_path))
    assert ours.get_by_ids(IDS) == documents[:-1]
    assert overlap(answers(ours), expected) >= 0.9
    assert ours.similarity_search(QUESTIONS[0], filter={"row": 9}) == [documents[8]]
    ours.add_documents(documents[-1:])

    export(ours.store, kind, tmp_path)
    with stock_langchain(kind, tmp_path, "back") as theirs:
        found = {document.id or document.metadata["_id"]: document for document in theirs.get_by_ids(IDS)}
        for id, document in found.items():  # langchain-qdrant adds these two to what it reads
            document.id = id
            document.metadata = {k: v for k, v in document.metadata.items() if k not in ("_id", "_collection_name")}
        assert found == {document.id: document for document in documents}
        assert overlap(answers(theirs), expected) >= 0.9


@pytest.mark.filterwarnings("ignore:Relevance scores must be between")
@pytest.mark.parametrize(
    ("kind", "distance"), [("faiss", None), ("chroma", None), ("qdrant", "Cosine"), ("qdrant", "Euclid")]
)
def test_a_langchain_threshold_keeps_its_documents(kind, distance, tmp_path):
    def scores(store, **options):
        found = store.similarity_search_with_relevance_scores(TEXTS[0], 20, **options)
        return {document.page_content: score for document, score in found}

    with stock_langchain(kind, tmp_path, "docs", langchain_documents()[:60], distance) as theirs:
        expected = scores(theirs)
    threshold = np.mean(sorted(expected.values())[-5:-3])
    vecpress.migrate(place(kind, tmp_path, "docs"), target := f"faiss:{tmp_path / 'small'}", codec="float32")
    ours = langchain.VecpressVectorStore(LangChainLookup(), target)
    assert scores(ours) == pytest.approx(expected, abs=2e-3)
    assert list(scores(ours, score_threshold=threshold)) == list(expected)[:4]
    cosines = scores(langchain.VecpressVectorStore(LangChainLookup(), ours.store, relevance="cosine"))
    assert cosines == pytest.approx({text: max(VECTORS[text] @ VECTORS[TEXTS[0]], 0) for text in expected}, abs=1e-3)


def test_langchain_faiss_that_normalises_still_finds_later_documents(tmp_path):
    class Long(LangChainLookup):
        def embed_documents(self, texts):
            return [(7 * VECTORS[text]).tolist() for text in texts]

    FAISS.from_texts(TEXTS[:50], Long(), normalize_L2=True).save_local(tmp_path / "docs")
    ours = langchain.VecpressVectorStore(Long(), migrated("faiss", "faiss", tmp_path))
    ours.add_texts(TEXTS[50:52])
    assert ours.similarity_search(TEXTS[51], 1)[0].page_content == TEXTS[51]


@contextmanager
def stock_llama_index(kind, folder, name, nodes=None):
    """An index over LlamaIndex's own store, which `nodes` create."""
    if kind == "chroma":
        store = llama_chroma.ChromaVectorStore(chromadb.PersistentClient(folder / "db").get_or_create_collection(name))
    elif kind == "qdrant":
        store = llama_qdrant.QdrantVectorStore(name, QdrantClient(path=str(folder / "db")))
    elif kind == "simple":
        store = None
    else:
        mapped = kind == "faiss-map"
        store_class = llama_faiss.FaissMapVectorStore if mapped else llama_faiss.FaissVectorStore
        empty = faiss.IndexIDMap2(faiss.IndexFlatIP(384)) if mapped else faiss.IndexFlatL2(384)
        store = store_class(empty) if nodes else store_class.from_persist_dir(str(folder / name))
    if nodes:
        context = StorageContext.from_defaults(vector_store=store)
        yield VectorStoreIndex(nodes, storage_context=context, embed_model=LlamaLookup())
        context.persist(folder / name)
    elif kind in DATABASES:
        yield VectorStoreIndex.from_vector_store(store, LlamaLookup())
    else:
        context = StorageContext.from_defaults(vector_store=store, persist_dir=str(folder / name))
        yield load_index_from_storage(context, embed_model=LlamaLookup())
    if kind == "qdrant":
        store.client.close()


@pytest.mark.parametrize(
    ("kind", "target"),
    [("simple", "faiss"), ("faiss", "faiss"), ("faiss-map", "faiss"), ("chroma", "chroma"), ("qdrant", "qdrant")],
)
def test_llama_index(kind, target, tmp_path):
    def answers(index):
        retriever = index.as_retriever(similarity_top_k=10)
        return [[found.node_id for found in retriever.retrieve(question)] for question in QUESTIONS]

    sources = [{NodeRelationship.SOURCE: RelatedNodeInfo(node_id=f"doc{row // 3}")} for row in range(ROWS)]
    nodes = [
        TextNode(id_=id, text=TEXTS[row], metadata=metadata(row), relationships=sources[row], start_char_idx=row)
        for row, id in enumerate(IDS)
    ]
    with stock_llama_index(kind, tmp_path, "docs", nodes[:-1]) as theirs:
        expected = answers(theirs)

    store = llama_index.VecpressVectorStore(migrated(kind, target, tmp_path))
    ours = store.as_index(LlamaLookup())
    assert store.get_nodes(IDS) == nodes[:-1]
    assert overlap(answers(ours), expected) >= 0.9
    only_row_9 = MetadataFilters(filters=[MetadataFilter(key="row", value=9)])
    assert [found.node for found in ours.as_retriever(filters=only_row_9).retrieve(QUESTIONS[0])] == [nodes[9]]
    ours.delete_ref_doc("doc1")
    ours.insert_nodes(nodes[-1:])

    export(store.store, kind, tmp_path)
    with stock_llama_index(kind, tmp_path, "back") as theirs:
        found = {it.node_id: it.node for it in theirs.as_retriever(similarity_top_k=ROWS).retrieve(QUESTIONS[0])}
        for node in found.values():
            node.embedding = None
        assert found == {node.node_id: node for node in nodes[:3] + nodes[6:]}
        assert overlap(answers(theirs), expected) >= 0.9


@contextmanager
def stock_haystack(kind, folder, name):
    """Haystack's own store, and its search."""
    if kind == "chroma":
        store = ChromaDocumentStore(name, persist_path=str(folder / "db"))
        yield store, lambda query: store.search_embeddings([query], 10)[0]
    else:
        store = QdrantDocumentStore(path=str(folder / "db"), index=name, embedding_dim=384, progress_bar=False)
        yield store, lambda query: store._query_by_embedding(query, top_k=10)
        store._client.close()


def by_id(documents):
    return {document.id: replace(document, embedding=None, score=None) for document in documents}


@pytest.mark.parametrize(
    ("kind", "target"), [("chroma", "chroma"), ("chroma", "faiss"), ("qdrant", "qdrant"), ("qdrant", "faiss")]
)
def test_haystack(kind, target, tmp_path):
    def answers(search):
        return [[document.id for document in search(vector(question))] for question in QUESTIONS]

    documents = [
        haystack.Document(content=text, embedding=vector(text), meta=metadata(row))
        for row, text in enumerate(TEXTS[:ROWS])
    ]
    with stock_haystack(kind, tmp_path, "docs") as (theirs, search):
        theirs.write_documents(documents[:-1])
        expected = answers(search)

    ours = VecpressDocumentStore(migrated(kind, target, tmp_path))
    assert by_id(ours.filter_documents()) == by_id(documents[:-1])
    assert overlap(answers(ours.embedding_retrieval), expected) >= 0.9
    assert by_id(ours.filter_documents({"field": "meta.row", "operator": "==", "value": 9})) == by_id(documents[9:10])
    ours.write_documents(documents[-1:])

    export(ours.store, kind, tmp_path)
    with stock_haystack(kind, tmp_path, "back") as (theirs, search):
        assert by_id(theirs.filter_documents()) == by_id(documents)
        assert overlap(answers(search), expected) >= 0.9


def test_haystack_faiss(tmp_path):
    """faiss-haystack cannot be installed beside NumPy 2, so these are files that its release 3.0.0 saved."""

    def saved(folder):
        files = orjson.loads((folder / "docs.json").read_bytes())
        documents = [haystack.Document.from_dict(document) for document in files["documents"]]
        embedded = [document for document in documents if document.embedding]
        index = faiss.read_index(str(folder / "docs.faiss"))
        labels = index.search(np.float32([document.embedding for document in embedded]), 1)[1].ravel().tolist()
        assert labels == [files["inverse_id_map"][document.id] for document in embedded]
        assert [files["id_map"][str(label)] for label in labels] == [document.id for document in embedded]
        assert files["next_id"] > max(labels)
        return by_id(documents)

    source = Path(__file__).parent / "faiss_haystack"
    vecpress.migrate(source / "docs.faiss", target := f"faiss:{tmp_path / 'small'}")
    ours = VecpressDocumentStore(target)
    assert by_id(ours.filter_documents()) == saved(source)
    export(ours.store, "faiss", tmp_path)
    assert saved(tmp_path / "back") == saved(source)


def test_only_what_came_from_a_folder_goes_back_to_one(tmp_path):
    np.save(tmp_path / "v.npy", np.eye(4))
    with pytest.raises(vecpress.VecpressError, match="did not come from a framework's folder"):
        vecpress.migrate(tmp_path / "v.npy", tmp_path / "back", codec="none")
