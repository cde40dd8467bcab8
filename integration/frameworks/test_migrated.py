"""Indexes that the frameworks' own classes wrote open in ours, once migrated, and give the same answers."""

import uuid

import chromadb
import faiss
import pytest
from langchain_chroma import Chroma
from langchain_community.vectorstores import FAISS
from langchain_core.documents import Document
from langchain_qdrant import QdrantVectorStore
from llama_index.core import StorageContext, VectorStoreIndex
from llama_index.core.schema import NodeRelationship, RelatedNodeInfo, TextNode
from llama_index.core.vector_stores import MetadataFilter, MetadataFilters
from llama_index.vector_stores import chroma as llama_chroma
from llama_index.vector_stores import faiss as llama_faiss
from llama_index.vector_stores import qdrant as llama_qdrant
from qdrant_client import QdrantClient

import vecpress
from integration.frameworks.corpus import QUESTIONS, TEXTS, LangChainLookup, LlamaLookup, metadata, overlap
from vecpress.frameworks import langchain, llama_index

ROWS = 300
IDS = [str(uuid.UUID(int=row + 1)) for row in range(ROWS)]  # Qdrant takes no other text


def langchain_source(kind, documents, folder):
    """LangChain's store, its location, and what to call when done with it."""
    if kind == "faiss":
        store = FAISS.from_documents(documents, LangChainLookup())
        return store, str(folder), lambda: store.save_local(folder)
    if kind == "chroma":
        store = Chroma.from_documents(documents, LangChainLookup(), persist_directory=str(folder))
        return store, f"chroma:{folder}#langchain", lambda: None
    store = QdrantVectorStore.from_documents(documents, LangChainLookup(), path=str(folder), collection_name="docs")
    return store, f"qdrant:{folder}#docs", store.client.close


@pytest.mark.parametrize(
    ("kind", "target"),
    [("faiss", "faiss:{}"), ("chroma", "chroma:{}#docs"), ("qdrant", "qdrant:{}#docs"), ("qdrant", "faiss:{}")],
)
def test_langchain(kind, target, tmp_path):
    documents = [Document(TEXTS[row], id=id, metadata=metadata(row)) for row, id in enumerate(IDS)]
    theirs, source, finish = langchain_source(kind, documents, tmp_path / "source")
    theirs.delete([documents.pop(5).id])
    expected = [[d.page_content for d in theirs.similarity_search(question, 10)] for question in QUESTIONS]
    finish()

    target = target.format(tmp_path / "target")
    vecpress.migrate(source, target)
    ours = langchain.VecpressVectorStore(LangChainLookup(), target)

    assert ours.get_by_ids(IDS) == documents
    assert overlap([[d.page_content for d in ours.similarity_search(q, 10)] for q in QUESTIONS], expected) >= 0.95
    assert ours.similarity_search(QUESTIONS[0], filter={"row": 9}) == [documents[8]]
    assert ours.similarity_search_with_relevance_scores(TEXTS[0], 1) == [(documents[0], pytest.approx(1, abs=0.03))]
    ours.add_texts(TEXTS[-1:], ids=IDS[:1])
    assert ours.similarity_search(TEXTS[-1], 1)[0].id == IDS[0]
    assert len(ours.store) == len(documents)


def llama_source(kind, folder):
    """LlamaIndex's storage, its location, and what to call when done with it."""
    if kind == "chroma":
        store = llama_chroma.ChromaVectorStore(chromadb.PersistentClient(folder).create_collection("docs"))
        return StorageContext.from_defaults(vector_store=store), f"chroma:{folder}#docs", lambda: None
    if kind == "qdrant":
        store = llama_qdrant.QdrantVectorStore("docs", QdrantClient(path=str(folder)))
        return StorageContext.from_defaults(vector_store=store), f"qdrant:{folder}#docs", store.client.close
    store = {
        "simple": None,
        "faiss": llama_faiss.FaissVectorStore(faiss.IndexFlatL2(384)),
        "faiss-map": llama_faiss.FaissMapVectorStore(faiss.IndexIDMap2(faiss.IndexFlatIP(384))),
    }[kind]
    context = StorageContext.from_defaults(vector_store=store)
    return context, str(folder), lambda: context.persist(folder)


@pytest.mark.parametrize(
    ("kind", "target"),
    [
        ("simple", "faiss:{}"),
        ("faiss", "faiss:{}"),
        ("faiss-map", "faiss:{}"),
        ("chroma", "chroma:{}#docs"),
        ("qdrant", "qdrant:{}#docs"),
    ],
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
    context, source, finish = llama_source(kind, tmp_path / "source")
    expected = answers(VectorStoreIndex(nodes, storage_context=context, embed_model=LlamaLookup()))
    finish()

    target = target.format(tmp_path / "target")
    vecpress.migrate(source, target)
    store = llama_index.VecpressVectorStore(target)
    ours = VectorStoreIndex.from_vector_store(store, LlamaLookup())

    assert store.get_nodes(IDS) == nodes
    assert overlap(answers(ours), expected) >= 0.95
    only_row_9 = MetadataFilters(filters=[MetadataFilter(key="row", value=9)])
    assert [found.node for found in ours.as_retriever(filters=only_row_9).retrieve(QUESTIONS[0])] == [nodes[9]]
    ours.delete_ref_doc("doc1")
    assert store.get_nodes(IDS[:7]) == [*nodes[:3], nodes[6]]
