"""The stock Chroma classes of other projects, unchanged, on our clients."""

import chromadb
import numpy as np
import pytest
from haystack import Document
from haystack.document_stores.types import DuplicatePolicy
from haystack_integrations.components.retrievers.chroma import ChromaEmbeddingRetriever
from haystack_integrations.document_stores.chroma import ChromaDocumentStore, document_store
from langchain_chroma import Chroma
from langchain_core.embeddings import Embeddings
from langchain_tests.integration_tests import VectorStoreIntegrationTests
from llama_index.core import StorageContext, VectorStoreIndex
from llama_index.core.embeddings import MockEmbedding
from llama_index.core.schema import NodeRelationship, QueryBundle, RelatedNodeInfo, TextNode
from llama_index.core.vector_stores import MetadataFilter, MetadataFilters
from llama_index.vector_stores.chroma import ChromaVectorStore

import vecpress
from integration.clients.chroma.words import word_vectors
from vecpress.clients import chroma as ours

TEXTS = [f"{colour} {animal} {row}" for row, colour in enumerate(["red", "green", "blue"]) for animal in ("cat", "dog")]


def vector(text):
    return word_vectors([text], 1536)[0].tolist()


class LangChainWords(Embeddings):
    def embed_documents(self, texts):
        return list(map(vector, texts))

    def embed_query(self, text):
        return vector(text)


class Mem0Words:
    def embed(self, text, memory_action=None):
        return vector(text)


class TestLangChain(VectorStoreIntegrationTests):
    @pytest.fixture
    def vectorstore(self, client):
        return Chroma(client=client, embedding_function=self.get_embeddings())


def langchain_answers(client, fill=True):
    store = Chroma("docs", LangChainWords(), client=client)
    if fill:
        store.add_texts(TEXTS, [{"row": row} for row in range(6)], ids=list("abcdef"))
    scored = store.similarity_search_with_score("red cat", 3, {"row": {"$lt": 4}}, {"$contains": "cat"})
    diverse = store.max_marginal_relevance_search("red cat", 3)
    return [(document, round(score, 3)) for document, score in scored], diverse, store.get(limit=2, offset=1)


def llama_index_answers(client, fill=True):
    store, model = ChromaVectorStore(client.get_or_create_collection("docs")), MockEmbedding(1536)
    if fill:
        nodes = [TextNode(id_=text, text=text, embedding=vector(text), metadata={"n": len(text)}) for text in TEXTS]
        for node in nodes:
            node.relationships[NodeRelationship.SOURCE] = RelatedNodeInfo(node_id=node.text.split()[0])
        context = StorageContext.from_defaults(vector_store=store)
        VectorStoreIndex(nodes, storage_context=context, embed_model=model).delete_ref_doc("blue")
    filters = MetadataFilters(filters=[MetadataFilter(key="n", value=5, operator=">")])
    retriever = VectorStoreIndex.from_vector_store(store, model).as_retriever(similarity_top_k=9, filters=filters)
    found = retriever.retrieve(QueryBundle("", embedding=vector("green dog")))
    assert len(found) == 4
    return [(hit.node.to_dict(), round(hit.score, 3)) for hit in found]


def haystack_answers(client, fill=True):
    """Haystack takes no client, so it gets one as it would from a changed import."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(document_store, "chromadb", type("Module", (), {"Client": lambda: client}))
        store = ChromaDocumentStore("docs")
        if fill:
            documents = [Document(content=text, embedding=vector(text), meta={"n": len(text)}) for text in TEXTS]
            store.write_documents(documents, DuplicatePolicy.OVERWRITE)
            store.delete_documents([documents[0].id])
        filters = {"field": "meta.n", "operator": "<", "value": 11}
        found = ChromaEmbeddingRetriever(store).run(vector("blue cat"), filters)["documents"]
    assert len(found) == 3
    return [(each.id, each.content, each.meta, round(each.score, 3)) for each in found], store.count_documents()


ANSWERS = [langchain_answers, llama_index_answers, haystack_answers]


@pytest.mark.parametrize("answers", ANSWERS)
def test_answers_are_those_of_chroma(connect, answers):
    assert answers(connect()) == answers(connect(chromadb))


@pytest.mark.parametrize("answers", ANSWERS)
@pytest.mark.parametrize(
    ("make", "target"), [(ours.PersistentClient, "chroma:{}#docs"), (ours.LocalClient, "faiss:{}/docs")]
)
def test_answers_survive_a_migration(tmp_path, answers, make, target):
    with chromadb.PersistentClient(tmp_path / "db") as plain:
        expected = answers(plain)
    vecpress.migrate(f"chroma:{tmp_path / 'db'}#docs", target.format(tmp_path / "small"), codec="float32")
    with make(tmp_path / "small") as client:
        assert answers(client, fill=False) == expected


async def test_haystack_with_the_async_client(server, monkeypatch):
    monkeypatch.setattr(document_store, "chromadb", ours)
    address = server()
    store = ChromaDocumentStore("haystack-async", host=address["host"], port=address["port"])
    await store.write_documents_async([Document(content=text, embedding=vector(text)) for text in TEXTS])
    [found] = await store.search_embeddings_async([vector(TEXTS[2])], top_k=1)
    assert found[0].content == TEXTS[2]
    np.testing.assert_allclose(found[0].embedding, vector(TEXTS[2]), atol=1e-6)
    await store.delete_all_documents_async(recreate_index=True)
    assert await store.count_documents_async() == 0


def test_mem0(connect, tmp_path, monkeypatch):
    monkeypatch.setenv("MEM0_DIR", str(tmp_path))  # read when it is imported
    from mem0 import Memory

    def answers(client):
        memory = Memory.from_config(
            {
                "vector_store": {"provider": "chroma", "config": {"client": client, "path": "unused"}},
                "embedder": {"provider": "openai", "config": {"api_key": "never used, as the embedder is replaced"}},
                "llm": {"provider": "openai", "config": {"api_key": "never used, as nothing is inferred"}},
                "history_db_path": ":memory:",
            }
        )
        memory.embedding_model = Mem0Words()
        ids = [memory.add(text, user_id=text[-5:-2], infer=False)["results"][0]["id"] for text in TEXTS]
        memory.update(ids[0], "black cat")
        memory.delete(ids[2])
        found = memory.search("black cat", filters={"user_id": "cat"})["results"]
        memory.delete_all(user_id="dog")
        assert memory.get_all(filters={"user_id": "dog"})["results"] == []
        return [(each["memory"], round(each["score"], 3)) for each in found]

    found = answers(connect())
    assert found == answers(connect(chromadb))
    assert found[0][0] == "black cat"
