"""The frameworks' published suites on PostgreSQL. test_stock.py has LlamaIndex's class, which has no such suite."""

import pytest
from psycopg.conninfo import conninfo_to_dict

from integration.frameworks import test_outside_suites as suites
from vecpress.frameworks import haystack, llama_index


class TestLangChain(suites.TestLangChain):
    pass


class TestHaystack(suites.TestHaystack):
    @pytest.fixture
    def document_store(self, location):
        document_store = haystack.VecpressDocumentStore(location)
        with document_store.store:
            yield document_store

    @staticmethod
    def assert_documents_are_equal(received, expected):
        """A table's rows have no order."""
        by_id = (sorted(documents, key=lambda document: document.id) for documents in (received, expected))
        suites.TestHaystack.assert_documents_are_equal(*by_id)


def test_no_password_is_serialised(shared_database, location, closing, monkeypatch):
    password = conninfo_to_dict(shared_database.url)["password"]
    documents, nodes = haystack.VecpressDocumentStore(location), llama_index.VecpressVectorStore(location)
    closing(documents.store)
    closing(nodes.client)
    assert password not in f"{documents.to_dict()} {nodes.to_dict()} {nodes!r}"
    monkeypatch.setenv("PGPASSWORD", password)
    assert closing(haystack.VecpressDocumentStore.from_dict(documents.to_dict()).store).count() == 0
