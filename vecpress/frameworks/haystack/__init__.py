"""A Haystack document store and its embedding retriever."""

from vecpress.extras import requires_extra

with requires_extra("haystack"):
    from haystack.core.serialization import allow_deserialization_module

    from vecpress.frameworks.haystack.document_store import VecpressDocumentStore
    from vecpress.frameworks.haystack.retriever import VecpressEmbeddingRetriever

# Haystack loads a saved pipeline's classes only from modules that it has been told to trust.
allow_deserialization_module(__name__)

__all__ = ["VecpressDocumentStore", "VecpressEmbeddingRetriever"]
