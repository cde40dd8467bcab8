"""Each framework's own pgvector class writes a table, ours reads the migrated store, and the stock class the export."""

import asyncio

import pytest
from psycopg.conninfo import conninfo_to_dict

import vecpress
from integration.postgres.server import Database

TEXTS = [f"text number {number} é" for number in range(60)]
METADATA = [{"n": number, "topic": "ab"[number % 2]} for number in range(60)]


@pytest.fixture
def embeddings():
    from langchain_core.embeddings import DeterministicFakeEmbedding

    return DeterministicFakeEmbedding(size=32)


def there_and_back(url, name, back):
    assert vecpress.migrate(f"{url}#{name}", f"{url}#small").intact
    assert vecpress.migrate(f"{url}#small", back, codec="none").intact
    return f"{url}#small"


def with_driver(url, driver="psycopg"):
    return url.replace("postgresql:", f"postgresql+{driver}:")


def langchain_answers(store):
    hits = [store.similarity_search(TEXTS[number], 1, filter={"topic": {"$eq": "b"}})[0] for number in (3, 41)]
    return [(hit.id, hit.page_content, hit.metadata) for hit in hits]


def test_langchains_shared_table(database, postgres_server, embeddings, closing):
    from langchain_postgres import PGEngine, PGVector, PGVectorStore

    from vecpress.frameworks.langchain import VecpressVectorStore

    def stock(url, name):
        return PGVector(embeddings, connection=with_driver(url), collection_name=name, create_extension=False)

    stock(database.url, "others").add_texts(["not this one"])
    original = stock(database.url, "my docs")
    original.add_texts(TEXTS, METADATA)
    assert vecpress.collections(database.url) == ["my docs", "others"]
    with pytest.raises(vecpress.VecpressError, match="'my docs', 'others'"):
        vecpress.migrate(f"{database.url}#langchain_pg_embedding", f"{database.url}#small")
    with Database(postgres_server, pgvector=True) as other:
        ours = VecpressVectorStore(embeddings, there_and_back(database.url, "my docs", f"{other.url}#back"))
        assert len(closing(ours.store)) == len(TEXTS)
        assert langchain_answers(ours) == langchain_answers(stock(other.url, "back")) == langchain_answers(original)

    # Beside the original, whose ids are the shared table's key, it must become a table of its own.
    assert vecpress.migrate(f"{database.url}#small", f"{database.url}#back", codec="none").intact
    engine = PGEngine.from_connection_string(with_driver(database.url))
    [hit] = PGVectorStore.create_sync(engine, embeddings, "back").similarity_search(TEXTS[3], 1)
    assert (hit.id, hit.page_content, hit.metadata) == langchain_answers(original)[0]
    asyncio.run(engine.close())


def test_langchains_own_table(database, embeddings, closing):
    from langchain_postgres import Column, PGEngine, PGVectorStore

    from vecpress.frameworks.langchain import VecpressVectorStore

    engine = PGEngine.from_connection_string(with_driver(database.url))
    engine.init_vectorstore_table("docs", 32, metadata_columns=[Column("topic", "TEXT"), Column("unset", "INTEGER")])

    def stock(table):
        return PGVectorStore.create_sync(engine, embeddings, table, metadata_columns=["topic", "unset"])

    stock("docs").add_texts(TEXTS, METADATA)
    ours = VecpressVectorStore(embeddings, there_and_back(database.url, "docs", f"{database.url}#back"))
    closing(ours.store)
    assert langchain_answers(ours) == langchain_answers(stock("back")) == langchain_answers(stock("docs"))
    stock("back").add_texts(["written afterwards"])
    asyncio.run(engine.close())


@pytest.mark.parametrize("options", [{}, {"use_halfvec": True, "use_jsonb": True, "hybrid_search": True}])
def test_llama_index(database, embeddings, closing, options):
    from llama_index.core.schema import NodeRelationship, RelatedNodeInfo, TextNode
    from llama_index.core.vector_stores import MetadataFilter, MetadataFilters, VectorStoreQuery
    from llama_index.vector_stores.postgres import PGVectorStore

    from vecpress.frameworks.llama_index import VecpressVectorStore

    def stock(table, **more):
        server = conninfo_to_dict(database.url)
        return PGVectorStore.from_params(
            database=server.pop("dbname"), table_name=table, embed_dim=32, **server, **more
        )

    def node(text, metadata):
        source = {NodeRelationship.SOURCE: RelatedNodeInfo(node_id=f"doc{metadata['n']}")}
        return TextNode(text=text, metadata=metadata, embedding=embeddings.embed_query(text), relationships=source)

    def answer(store, number=3):
        filters = MetadataFilters(filters=[MetadataFilter(key="topic", value="b")])
        [hit] = store.query(VectorStoreQuery(embeddings.embed_query(TEXTS[number]), 1, filters=filters)).nodes
        return hit.node_id, hit.text, hit.metadata, hit.ref_doc_id

    original = stock("docs", **options)
    original.add(list(map(node, TEXTS[:-1], METADATA)))
    assert vecpress.migrate(f"{database.url}#data_docs", f"{database.url}#small").intact
    ours = VecpressVectorStore(f"{database.url}#small")
    closing(ours.client)
    ours.add([node(TEXTS[-1], METADATA[-1])])
    assert vecpress.migrate(f"{database.url}#small", f"{database.url}#data_back", codec="none").intact
    back = stock("back", **options)
    assert answer(ours) == answer(back) == answer(original)
    assert answer(ours, -1) == answer(back, -1)
    back.add([node("written afterwards", METADATA[0])])
    back.delete("doc3")
    assert answer(back) != answer(original)


def test_haystack(database, embeddings, closing):
    from haystack.dataclasses import ByteStream, Document
    from haystack.utils import Secret
    from haystack_integrations.document_stores.pgvector import PgvectorDocumentStore

    from vecpress.frameworks.haystack import VecpressDocumentStore

    def stock(table):
        secret, options = Secret.from_token(database.url), {"create_extension": False, "embedding_dimension": 32}
        return PgvectorDocumentStore(
            connection_string=secret, table_name=table, keyword_index_name=f"{table}_k", **options
        )

    def answers(store):
        documents = store.filter_documents({"field": "meta.n", "operator": "<", "value": 5})
        return {each.id: (each.content, each.meta, each.blob, each.embedding is None) for each in documents}

    documents = [
        Document(content=text, meta=meta, embedding=embeddings.embed_query(text))
        for text, meta in zip(TEXTS, METADATA, strict=True)
    ]
    documents.append(Document(blob=ByteStream(b"\0\xff", {"name": "a"}, "image/png"), meta={"n": 0}))
    stock("docs").write_documents(documents)
    ours = VecpressDocumentStore(there_and_back(database.url, "docs", f"{database.url}#back"))
    closing(ours.store)
    assert answers(ours) == answers(stock("back")) == answers(stock("docs"))
    assert len(answers(ours)) == 6
    assert stock("back")._embedding_retrieval(embeddings.embed_query(TEXTS[7]), top_k=1)[0].id == documents[7].id
