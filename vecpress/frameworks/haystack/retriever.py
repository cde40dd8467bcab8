"""The pipeline component that searches a `VecpressDocumentStore`."""

from asyncio import to_thread
from typing import Any, Self

from haystack import Document, component, default_from_dict, default_to_dict
from haystack.document_stores.types import FilterPolicy, apply_filter_policy

from vecpress.errors import InputError
from vecpress.frameworks.haystack.document_store import VecpressDocumentStore


@component
class VecpressEmbeddingRetriever:
    """Finds the documents nearest to a query's embedding. It takes what `InMemoryEmbeddingRetriever` takes.

    Args:
        document_store: The store to search.
        filters: A filter in Haystack's syntax.
        top_k: How many documents to find.
        scale_score: Whether to give (cosine + 1) / 2 in place of the store's score.
        return_embedding: Whether to decode the documents' embeddings.
        filter_policy: Whether a filter that is passed to `run` replaces this one or is merged with it.
    """

    def __init__(
        self,
        document_store: VecpressDocumentStore,
        filters: dict[str, Any] | None = None,
        top_k: int = 10,
        scale_score: bool = False,
        return_embedding: bool = False,
        filter_policy: FilterPolicy | str = FilterPolicy.REPLACE,
    ) -> None:
        if not isinstance(document_store, VecpressDocumentStore):
            raise InputError(f"document_store must be a VecpressDocumentStore, not {type(document_store).__name__}")
        self.document_store = document_store
        self.filters = filters
        self.top_k = top_k
        self.scale_score = scale_score
        self.return_embedding = return_embedding
        self.filter_policy = FilterPolicy(filter_policy)

    def to_dict(self) -> dict[str, Any]:
        """Serialise the settings, with those of the document store."""
        return default_to_dict(
            self,
            document_store=self.document_store,
            filters=self.filters,
            top_k=self.top_k,
            scale_score=self.scale_score,
            return_embedding=self.return_embedding,
            filter_policy=self.filter_policy.value,
        )

    @classmethod
    def from_dict(cls, data: dict[str, Any]) -> Self:
        """Make the retriever that `to_dict` described.

        Args:
            data: What `to_dict` gave.

        Returns:
            The retriever.
        """
        return default_from_dict(cls, data)

    @component.output_types(documents=list[Document])
    def run(
        self,
        query_embedding: list[float],
        filters: dict[str, Any] | None = None,
        top_k: int | None = None,
        scale_score: bool | None = None,
        return_embedding: bool | None = None,
    ) -> dict[str, list[Document]]:
        """Search. An argument left at None takes the value that the retriever was made with.

        Args:
            query_embedding: The query's vector.
            filters: A filter in Haystack's syntax.
            top_k: How many documents to find.
            scale_score: Whether to give (cosine + 1) / 2 in place of the store's score.
            return_embedding: Whether to decode the documents' embeddings.

        Returns:
            The documents with their scores, best first, under the key "documents".
        """
        documents = self.document_store.embedding_retrieval(
            query_embedding,
            apply_filter_policy(self.filter_policy, self.filters, filters),
            self.top_k if top_k is None else top_k,
            self.scale_score if scale_score is None else scale_score,
            self.return_embedding if return_embedding is None else return_embedding,
        )
        return {"documents": documents}

    @component.output_types(documents=list[Document])
    async def run_async(
        self,
        query_embedding: list[float],
        filters: dict[str, Any] | None = None,
        top_k: int | None = None,
        scale_score: bool | None = None,
        return_embedding: bool | None = None,
    ) -> dict[str, list[Document]]:
        """The async form of `run`, with the same arguments."""
        return await to_thread(self.run, query_embedding, filters, top_k, scale_score, return_embedding)
