"""The suites that LangChain and Haystack publish for stores."""

from dataclasses import replace

import numpy as np
import pytest
from haystack import Document
from haystack.document_stores.errors import DuplicateDocumentError
from haystack.testing import document_store as haystack_suites
from langchain_tests import integration_tests as langchain_suites

from vecpress.frameworks.haystack import VecpressDocumentStore
from vecpress.frameworks.langchain import VecpressVectorStore


class TestLangChain(langchain_suites.VectorStoreIntegrationTests):
    @pytest.fixture
    def vectorstore(self, location):
        vectorstore = VecpressVectorStore(self.get_embeddings(), location=location)
        with vectorstore.store:
            yield vectorstore


class TestHaystack(
    haystack_suites.DocumentStoreBaseTests,
    haystack_suites.DeleteByFilterTest,
    haystack_suites.UpdateByFilterTest,
    haystack_suites.CountDocumentsByFilterTest,
):
    @pytest.fixture
    def document_store(self, tmp_path):
        document_store = VecpressDocumentStore(f"faiss:{tmp_path / 'store'}")
        with document_store.store:
            yield document_store

    @staticmethod
    def assert_documents_are_equal(received, expected):
        """The override that the suite documents: all is equal, in order, but that embeddings are only close."""
        assert [replace(d, embedding=None) for d in received] == [replace(d, embedding=None) for d in expected]
        for ours, theirs in zip(received, expected, strict=True):
            assert (ours.embedding is None) == (theirs.embedding is None)
            if theirs.embedding:
                cosine = np.dot(ours.embedding, theirs.embedding) / np.linalg.norm(theirs.embedding)
                assert cosine / np.linalg.norm(ours.embedding) > 0.999

    def test_write_documents(self, document_store):
        """The suite leaves this one to each store: what a write with no policy does."""
        documents = [Document(id="1", content="first")]
        assert document_store.write_documents(documents) == 1
        with pytest.raises(DuplicateDocumentError):
            document_store.write_documents([Document(id="2", content="second"), *documents])
        self.assert_documents_are_equal(document_store.filter_documents(), documents)
