"""The stock Qdrant classes of other projects, unchanged, on our client: in new collections and in migrated ones."""

import uuid
import zlib
from contextlib import closing

import pytest
import qdrant_client
from haystack import Document
from haystack_integrations.components.retrievers.qdrant import QdrantEmbeddingRetriever
from haystack_integrations.document_stores.qdrant import QdrantDocumentStore
from langchain_qdrant import QdrantVectorStore, RetrievalMode, SparseEmbeddings, SparseVector
from langchain_tests.integration_tests import VectorStoreIntegrationTests
from llama_index.core import StorageContext, VectorStoreIndex
from llama_index.core.schema import NodeRelationship, RelatedNodeInfo, TextNode
from llama_index.core.vector_stores import MetadataFilter, MetadataFilters
from llama_index.vector_stores import qdrant as llama_qdrant
from qdrant_client import models

import vecpress
from integration.frameworks import corpus
from integration.frameworks.corpus import QUESTIONS, LangChainLookup, LlamaLookup, metadata, vector
from integration.qdrant.stand_in import CLOUD
from vecpress.clients.qdrant import AsyncQdrantClient, QdrantClient
from vecpress.frameworks import llama_index

pytestmark = pytest.mark.filterwarnings("ignore:Local mode performs exact", "ignore:Payload indexes have no effect")
TEXTS = corpus.TEXTS[:30]
IDS = [str(uuid.UUID(int=row + 1)) for row in range(30)]


def words(text):
    indices = sorted({zlib.crc32(word.encode()) % 50 for word in text.split()})
    return indices, [1 + zlib.crc32(f"{text}{index}".encode()) / 2**32 for index in indices]


class Words(SparseEmbeddings):
    def embed_documents(self, texts):
        return list(map(self.embed_query, texts))

    def embed_query(self, text):
        return SparseVector(**dict(zip(("indices", "values"), words(text), strict=True)))


class WithAnyIds(QdrantVectorStore):
    """The stock class fails LangChain's suite on any client: it takes only UUIDs, and gives no `Document.id` back."""

    def add_texts(self, texts, metadatas=None, ids=None, **options):
        ids = [id or uuid.uuid4().hex for id in ids or [None] * len(texts)]
        metadatas = [fields | {"given": id} for fields, id in zip(metadatas, ids, strict=True)]
        super().add_texts(texts, metadatas, self.uuids(ids), **options)
        return ids

    def delete(self, ids=None, **options):
        return super().delete(self.uuids(ids), **options)

    def get_by_ids(self, ids, /):
        return list(map(self.as_given, super().get_by_ids(self.uuids(ids))))

    def similarity_search(self, *arguments, **options):
        return list(map(self.as_given, super().similarity_search(*arguments, **options)))

    @staticmethod
    def uuids(ids):
        return [str(uuid.uuid5(uuid.NAMESPACE_URL, id)) for id in ids]

    @staticmethod
    def as_given(document):
        fields = {key: value for key, value in document.metadata.items() if key not in ("_id", "_collection_name")}
        return document.model_copy(update={"id": fields.pop("given"), "metadata": fields})


class TestLangChain(VectorStoreIntegrationTests):
    @pytest.fixture
    def vectorstore(self):
        client = QdrantClient(":memory:")
        client.create_collection("docs", models.VectorParams(size=6, distance="Cosine"))
        return WithAnyIds(client, "docs", self.get_embeddings())


def langchain(client, fill):
    if fill:
        dense = {"dense": models.VectorParams(size=384, distance="Cosine")}
        client.create_collection("docs", dense, {"langchain-sparse": models.SparseVectorParams(modifier="idf")})
    modes = RetrievalMode.DENSE, RetrievalMode.HYBRID
    dense, hybrid = (
        QdrantVectorStore(client, "docs", LangChainLookup(), mode, "dense", sparse_embedding=Words()) for mode in modes
    )
    if fill:
        hybrid.add_texts(TEXTS, list(map(metadata, range(30))), IDS)
        hybrid.delete(IDS[:2])
    where = models.Filter(must=[{"key": "metadata.year", "range": {"gte": 2005}}])
    scored = [store.similarity_search_with_score(QUESTIONS[0], 5, where) for store in (dense, hybrid)]
    rounded = [
        sorted((round(score, 3), document.metadata["_id"], document.page_content) for document, score in own)
        for own in scored
    ]
    return rounded, dense.max_marginal_relevance_search(QUESTIONS[1]), dense.get_by_ids(IDS[1:4])


def nodes():
    return [
        TextNode(
            id_=id,
            text=text,
            metadata={"year": 2000 + row},
            relationships={NodeRelationship.SOURCE: RelatedNodeInfo(node_id=f"file-{row % 5}")},
        )
        for row, (id, text) in enumerate(zip(IDS, TEXTS, strict=True))
    ]


def llama(client, fill):
    def encode(texts):
        return tuple(map(list, zip(*map(words, texts), strict=True)))

    store = llama_qdrant.QdrantVectorStore(
        "docs", client, enable_hybrid=True, sparse_doc_fn=encode, sparse_query_fn=encode
    )
    if fill:
        VectorStoreIndex(
            nodes(), storage_context=StorageContext.from_defaults(vector_store=store), embed_model=LlamaLookup()
        )
        store.delete("file-1")
    index = VectorStoreIndex.from_vector_store(store, LlamaLookup())
    where = MetadataFilters(filters=[MetadataFilter(key="year", value=2004, operator=">")])
    retrievers = (index.as_retriever(filters=where, vector_store_query_mode=mode) for mode in ("default", "hybrid"))
    return [[(it.node_id, it.text, round(it.score, 3)) for it in each.retrieve(QUESTIONS[0])] for each in retrievers]


def haystack(client, fill):
    """Its store takes no client, so here the changed import is inside its module."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(qdrant_client, "QdrantClient", lambda **_: client)
        store = QdrantDocumentStore(index="docs", embedding_dim=384, progress_bar=False)
        if fill:
            store.write_documents(
                [Document(f"d{n}", text, meta=metadata(n), embedding=vector(text)) for n, text in enumerate(TEXTS)]
            )
            store.delete_documents(["d3"])
        where = {"field": "meta.even", "operator": "==", "value": False}
        found = QdrantEmbeddingRetriever(store).run(vector(QUESTIONS[0]), where)["documents"]
        return [(it.id, it.content, it.meta, round(it.score, 3)) for it in found], store.count_documents()


@pytest.mark.parametrize("application", [langchain, llama, haystack])
def test_an_application_gets_the_same_answers_after_one_changed_import(application, tmp_path):
    with closing(qdrant_client.QdrantClient(path=str(tmp_path / "old"))) as stock:
        expected = application(stock, fill=True)
    assert all(expected)
    client = QdrantClient(":memory:")
    assert application(client, fill=True) == expected
    assert client.uncompressed.get_collection("docs").config.params.vectors == {}
    assert vecpress.QdrantStore(client, "docs").search(vector(TEXTS[4]))[0].document == TEXTS[4]

    assert vecpress.migrate(f"qdrant:{tmp_path}/old", f"qdrant:{tmp_path}/small").ok
    with closing(QdrantClient(path=str(tmp_path / "small"))) as client:
        assert application(client, fill=False) == expected
    assert vecpress.migrate(f"qdrant:{tmp_path}/small", f"qdrant:{tmp_path}/back", codec="none").ok
    with closing(qdrant_client.QdrantClient(path=str(tmp_path / "back"))) as stock:
        assert application(stock, fill=False) == expected


async def test_llama_index_on_the_asynchronous_client():
    store = llama_qdrant.QdrantVectorStore("docs", aclient=AsyncQdrantClient(":memory:"))
    await store.async_add([node.model_copy(update={"embedding": vector(node.text)}) for node in nodes()])
    await store.adelete("file-0")
    retriever = VectorStoreIndex.from_vector_store(store, LlamaLookup()).as_retriever(similarity_top_k=30)
    found = await retriever.aretrieve(TEXTS[7])
    assert (found[0].text, len(found)) == (TEXTS[7], 24)


def test_our_llama_index_class_deletes_in_strict_mode_and_the_stock_one_reads_its_export(server):
    location, options = f"qdrant:{server.url}#docs", {"payload_indexes": {"ref_doc_id": "keyword"}}
    vecpress.open(location, dim=384, strict_mode_config=CLOUD, **options).close()
    ours = llama_index.VecpressVectorStore(location)
    ours.add([node.model_copy(update={"embedding": vector(node.text)}) for node in nodes()])
    ours.delete("file-0")
    assert vecpress.migrate(location, f"qdrant:{server.url}#back", codec="none").ok
    stock = llama_qdrant.QdrantVectorStore("back", server.connect())
    found = (
        VectorStoreIndex.from_vector_store(stock, LlamaLookup()).as_retriever(similarity_top_k=30).retrieve(TEXTS[7])
    )
    assert (found[0].text, found[0].metadata, len(found)) == (TEXTS[7], {"year": 2007}, 24)


def test_mem0(tmp_path, monkeypatch):
    monkeypatch.setenv("MEM0_DIR", str(tmp_path))  # read when it is imported
    from mem0 import Memory

    class Lookup:
        def embed(self, text, memory_action=None):
            return vector(text)

    def answers(client):
        store = {"client": client, "embedding_model_dims": 384, "path": str(tmp_path / "unused")}
        memory = Memory.from_config(
            {
                "vector_store": {"provider": "qdrant", "config": store},
                "embedder": {"provider": "openai", "config": {"api_key": "never used, as the embedder is replaced"}},
                "llm": {"provider": "openai", "config": {"api_key": "never used, as nothing is inferred"}},
                "history_db_path": ":memory:",
            }
        )
        memory.embedding_model = Lookup()
        ids = [
            memory.add(text, user_id="ab"[n % 2], infer=False)["results"][0]["id"] for n, text in enumerate(TEXTS[:8])
        ]
        memory.update(ids[0], TEXTS[9])
        memory.delete(ids[2])
        memory.delete_all(user_id="b")
        assert memory.get_all(filters={"user_id": "b"})["results"] == []
        found = memory.search(TEXTS[9], filters={"user_id": "a"})["results"]
        return [(each["memory"], round(each["score"], 3)) for each in found]

    found = answers(QdrantClient(":memory:"))
    assert found == answers(qdrant_client.QdrantClient(":memory:"))
    assert found[0][0] == TEXTS[9]
