"""A LangChain vector store."""

import math
import uuid
from asyncio import to_thread
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Literal, Self, TypeVar, Unpack

import numpy as np

from vecpress.errors import InputError
from vecpress.extras import requires_extra
from vecpress.frameworks.shell import (
    Location,
    as_json,
    cosines,
    listed,
    open_store,
    refuse_unknown,
    relevances,
    stored_ids,
)
from vecpress.records import Hit, Record, Where
from vecpress.store import Options

with requires_extra("langchain"):
    from langchain_core.documents import Document
    from langchain_core.embeddings import Embeddings
    from langchain_core.vectorstores import VectorStore
    from langchain_core.vectorstores.utils import maximal_marginal_relevance

T = TypeVar("T")
Filter = Where | Callable[[Any], bool] | None
Metadatas = list[dict[str, Any]] | None
Ids = Sequence[str | None] | None
Scored = list[tuple[Document, float]]


def _from_squared_distance(cosine: float, size: float) -> float:
    return 1 - 2 * size * (1 - cosine) / math.sqrt(2)


def _from_distance(cosine: float, size: float) -> float:
    return 1 - math.sqrt(size * (1 - cosine))


# The relevance that LangChain's own classes give, by the kind of location and the metric that a store was migrated
# from, as a function of a hit's cosine and the query's squared length. The others give the cosine, or rank backwards.
_STOCK_RELEVANCE: dict[tuple[str | None, str | None], Callable[[float, float], float]] = {
    ("file", "l2"): _from_squared_distance,
    ("faiss", "l2"): _from_squared_distance,
    ("chroma", "l2"): _from_squared_distance,
    ("chroma", "dot"): lambda cosine, size: cosine * size,
    ("qdrant", "l2"): _from_distance,
    ("qdrant", "cosine"): lambda cosine, _: (cosine + 1) / 2,
    ("postgresql", "l2"): _from_distance,
    ("postgresql", "dot"): lambda cosine, size: cosine * size,
}


class VecpressVectorStore(VectorStore):
    """LangChain's `VectorStore` over a vecpress store, which is `self.store`.

    Args:
        embedding: The model that embeds texts and queries.
        location: Where the store is, such as "faiss:./folder", or an open `Store`. By default it is in memory.
        relevance: With "source", a migrated store gives the relevance scores of LangChain's class for its source, so
            that a `score_threshold` keeps its meaning. With "cosine", as in any other store, they are cosines.
        **options: The keywords of `vecpress.open`, such as `codec`.
    """

    def __init__(
        self,
        embedding: Embeddings,
        location: Location = None,
        *,
        relevance: Literal["source", "cosine"] = "source",
        **options: Unpack[Options],
    ) -> None:
        if relevance not in ("source", "cosine"):
            raise InputError(f'relevance must be "source" or "cosine"; got {relevance!r}')
        self.embedding, self._relevance = embedding, relevance
        self.store = open_store(location, options)

    @property
    def embeddings(self) -> Embeddings:
        """The model that embeds texts and queries."""
        return self.embedding

    # Bulk loads, which fit the codec of a new store

    @classmethod
    def from_embeddings(
        cls,
        text_embeddings: Iterable[tuple[str, Sequence[float]]],
        embedding: Embeddings,
        metadatas: Metadatas = None,
        ids: Ids = None,
        **kwargs: Any,
    ) -> Self:
        """Open a store, and load texts that are embedded already.

        Args:
            text_embeddings: Each text with its vector.
            embedding: The model that embeds texts and queries.
            metadatas: A dict for each text.
            ids: An id for each text, or None for a new UUID.
            **kwargs: `location` and the constructor's other keywords.

        Returns:
            The vector store.
        """
        return cls(embedding, **kwargs)._load(*_unzipped(text_embeddings), metadatas, ids)

    @classmethod
    def from_texts(
        cls, texts: list[str], embedding: Embeddings, metadatas: Metadatas = None, *, ids: Ids = None, **kwargs: Any
    ) -> Self:
        """Open a store, and embed and load texts.

        Args:
            texts: The documents' texts.
            embedding: The model that embeds texts and queries.
            metadatas: A dict for each text.
            ids: An id for each text, or None for a new UUID.
            **kwargs: `location` and the constructor's other keywords.

        Returns:
            The vector store.
        """
        self = cls(embedding, **kwargs)  # first, so that a bad location costs no embedding calls
        return self._load(texts, embedding.embed_documents(texts) if texts else [], metadatas, ids)

    @classmethod
    async def afrom_texts(
        cls, texts: list[str], embedding: Embeddings, metadatas: Metadatas = None, *, ids: Ids = None, **kwargs: Any
    ) -> Self:
        """The async form of `from_texts`, with the same arguments."""
        self = await to_thread(cls, embedding, **kwargs)
        vectors = await embedding.aembed_documents(texts) if texts else []
        return await to_thread(self._load, texts, vectors, metadatas, ids)

    # Writes and reads

    def add_embeddings(
        self, text_embeddings: Iterable[tuple[str, Sequence[float]]], metadatas: Metadatas = None, ids: Ids = None
    ) -> list[str]:
        """Add texts that are embedded already. A known id's document is replaced.

        Args:
            text_embeddings: Each text with its vector.
            metadatas: A dict for each text.
            ids: An id for each text, or None for a new UUID.

        Returns:
            The ids.
        """
        return self._write(self.store.upsert, *_unzipped(text_embeddings), metadatas, ids)

    def add_texts(self, texts: Iterable[str], metadatas: Metadatas = None, ids: Ids = None, **kwargs: Any) -> list[str]:
        """Embed and add texts. A known id's document is replaced.

        Args:
            texts: The documents' texts.
            metadatas: A dict for each text.
            ids: An id for each text, or None for a new UUID.
            **kwargs: Hints that LangChain passes to every store, such as `batch_size`. None is needed here.

        Returns:
            The ids.
        """
        texts = listed(texts, "texts")
        vectors = self.embedding.embed_documents(texts) if texts else []
        return self._write(self.store.upsert, texts, vectors, metadatas, ids)

    async def aadd_texts(
        self, texts: Iterable[str], metadatas: Metadatas = None, ids: Ids = None, **kwargs: Any
    ) -> list[str]:
        """The async form of `add_texts`, with the same arguments."""
        texts = listed(texts, "texts")
        vectors = await self.embedding.aembed_documents(texts) if texts else []
        return await to_thread(self._write, self.store.upsert, texts, vectors, metadatas, ids)

    def delete(self, ids: list[str] | None = None, filter: Filter = None, **kwargs: Any) -> bool:
        """Delete the documents that have one of `ids` and pass `filter`.

        Args:
            ids: The ids. Unknown ones are left out.
            filter: As for `similarity_search`.
            **kwargs: Refused, since another store's condition must not be ignored.

        Returns:
            True.

        Raises:
            InputError: Neither `ids` nor `filter` is given.
        """
        refuse_unknown(kwargs)
        self.store.delete(None if ids is None else stored_ids(self.store, ids), where=self._where(filter))
        return True

    def get_by_ids(self, ids: Sequence[str], /) -> list[Document]:
        """Read documents by id.

        Args:
            ids: The ids. Unknown ones are left out.

        Returns:
            The documents, in the order asked.
        """
        return list(map(_document, self.store.get(stored_ids(self.store, ids), vectors=False)))

    # Searches

    def similarity_search_by_vector(
        self, embedding: list[float], k: int = 4, filter: Filter = None, fetch_k: int | None = None, **kwargs: Any
    ) -> list[Document]:
        """Find the documents nearest to a vector.

        Args:
            embedding: The query's vector.
            k: How many documents to find.
            filter: A dict in the filter language, or a function of the metadata that says which documents may be found.
            fetch_k: Has no effect, since the filter applies before the best `k` are cut.
            **kwargs: `score_threshold`, the lowest score to return; `exact` and `candidates`, as for `Store.search`.

        Returns:
            The documents, best first.
        """
        return list(map(_document, self._search(embedding, k, filter, fetch_k, **kwargs)))

    def similarity_search(
        self, query: str, k: int = 4, filter: Filter = None, fetch_k: int | None = None, **kwargs: Any
    ) -> list[Document]:
        """Find the documents nearest to a text.

        Args:
            query: The text to embed and search for.
            k: How many documents to find.
            filter: A dict in the filter language, or a function of the metadata that says which documents may be found.
            fetch_k: Has no effect, since the filter applies before the best `k` are cut.
            **kwargs: `score_threshold`, the lowest score to return; `exact` and `candidates`, as for `Store.search`.

        Returns:
            The documents, best first.
        """
        return self.similarity_search_by_vector(self.embedding.embed_query(query), k, filter, fetch_k, **kwargs)

    async def asimilarity_search(
        self, query: str, k: int = 4, filter: Filter = None, fetch_k: int | None = None, **kwargs: Any
    ) -> list[Document]:
        """The async form of `similarity_search`, with the same arguments."""
        return await self._embed_and(self.similarity_search_by_vector, query, k, filter, fetch_k, **kwargs)

    def similarity_search_with_score_by_vector(
        self, embedding: list[float], k: int = 4, filter: Filter = None, fetch_k: int | None = None, **kwargs: Any
    ) -> Scored:
        """Find and score the documents nearest to a vector.

        Args:
            embedding: The query's vector.
            k: How many documents to find.
            filter: A dict in the filter language, or a function of the metadata that says which documents may be found.
            fetch_k: Has no effect, since the filter applies before the best `k` are cut.
            **kwargs: `score_threshold`, the lowest score to return; `exact` and `candidates`, as for `Store.search`.

        Returns:
            Each document with the store's score, best first. Higher is closer, under every metric.
        """
        return [(_document(hit), hit.score) for hit in self._search(embedding, k, filter, fetch_k, **kwargs)]

    def similarity_search_with_score(
        self, query: str, k: int = 4, filter: Filter = None, fetch_k: int | None = None, **kwargs: Any
    ) -> Scored:
        """Find and score the documents nearest to a text.

        Args:
            query: The text to embed and search for.
            k: How many documents to find.
            filter: A dict in the filter language, or a function of the metadata that says which documents may be found.
            fetch_k: Has no effect, since the filter applies before the best `k` are cut.
            **kwargs: `score_threshold`, the lowest score to return; `exact` and `candidates`, as for `Store.search`.

        Returns:
            Each document with the store's score, best first. Higher is closer, under every metric.
        """
        return self.similarity_search_with_score_by_vector(
            self.embedding.embed_query(query), k, filter, fetch_k, **kwargs
        )

    async def asimilarity_search_with_score(
        self, query: str, k: int = 4, filter: Filter = None, fetch_k: int | None = None, **kwargs: Any
    ) -> Scored:
        """The async form of `similarity_search_with_score`, with the same arguments."""
        return await self._embed_and(self.similarity_search_with_score_by_vector, query, k, filter, fetch_k, **kwargs)

    def _similarity_search_with_relevance_scores(self, query: str, k: int = 4, **kwargs: Any) -> Scored:
        return self._relevant(self.embedding.embed_query(query), k, **kwargs)

    async def _asimilarity_search_with_relevance_scores(self, query: str, k: int = 4, **kwargs: Any) -> Scored:
        return await self._embed_and(self._relevant, query, k, **kwargs)

    def max_marginal_relevance_search_by_vector(
        self, embedding: list[float], k: int = 4, fetch_k: int = 20, lambda_mult: float = 0.5, **kwargs: Any
    ) -> list[Document]:
        """Choose documents that are near a vector and unlike each other.

        Args:
            embedding: The query's vector.
            k: How many documents to choose.
            fetch_k: Among how many of the nearest.
            lambda_mult: From 0, for the most diverse, to 1, for the nearest.
            **kwargs: `filter`, and the other keywords of `similarity_search`.

        Returns:
            The documents, in the order chosen.
        """
        hits = self._search(embedding, max(k, fetch_k), vectors=True, **kwargs)
        vectors: Any = np.array([hit.vector for hit in hits])
        return [
            _document(hits[row]) for row in maximal_marginal_relevance(np.array(embedding), vectors, lambda_mult, k)
        ]

    def max_marginal_relevance_search(
        self, query: str, k: int = 4, fetch_k: int = 20, lambda_mult: float = 0.5, **kwargs: Any
    ) -> list[Document]:
        """Choose documents that are near a text and unlike each other.

        Args:
            query: The text to embed and search for.
            k: How many documents to choose.
            fetch_k: Among how many of the nearest.
            lambda_mult: From 0, for the most diverse, to 1, for the nearest.
            **kwargs: `filter`, and the other keywords of `similarity_search`.

        Returns:
            The documents, in the order chosen.
        """
        embedding = self.embedding.embed_query(query)
        return self.max_marginal_relevance_search_by_vector(embedding, k, fetch_k, lambda_mult, **kwargs)

    async def amax_marginal_relevance_search(
        self, query: str, k: int = 4, fetch_k: int = 20, lambda_mult: float = 0.5, **kwargs: Any
    ) -> list[Document]:
        """The async form of `max_marginal_relevance_search`, with the same arguments."""
        search = self.max_marginal_relevance_search_by_vector
        return await self._embed_and(search, query, k, fetch_k, lambda_mult, **kwargs)

    async def _embed_and(self, search: Callable[..., list[T]], query: str, *args: Any, **kwargs: Any) -> list[T]:
        return await to_thread(search, await self.embedding.aembed_query(query), *args, **kwargs)

    def _relevant(self, embedding: list[float], k: int, **kwargs: Any) -> Scored:
        hits = self._search(embedding, k, **kwargs)
        source = self.store.carried.get("source", {}) if self._relevance == "source" else {}
        formula = _STOCK_RELEVANCE.get((source.get("kind"), source.get("metric")))
        if formula is None:
            return list(zip(map(_document, hits), relevances(self.store, embedding, hits), strict=True))
        size = 1.0 if self.store.metric == "cosine" else float(np.dot(embedding, embedding))
        scores = [formula(cosine, size) for cosine in cosines(self.store, embedding, hits, -math.inf)]
        return list(zip(map(_document, hits), scores, strict=True))

    def _search(
        self,
        embedding: list[float],
        k: int,
        filter: Filter = None,
        fetch_k: int | None = None,  # FAISS's class filters that many hits afterwards; a store filters first
        *,
        score_threshold: float | None = None,
        **options: Any,
    ) -> list[Hit]:
        refuse_unknown(options, "vectors", "exact", "candidates")
        hits = self.store.search(embedding, k, self._where(filter), **options)
        return hits if score_threshold is None else [hit for hit in hits if hit.score >= score_threshold]

    def _where(self, filter: Filter) -> Where | None:
        if callable(filter):
            records = self.store.iterate(vectors=False)
            return {"$id": {"$in": [record.id for record in records if filter(_Candidate(record))]}}
        return filter and _translated(filter)

    def _load(self, *columns: Any) -> Self:
        self._write(self.store.load, *columns)
        return self

    def _write(
        self, write: Callable[..., object], texts: list[str], vectors: Any, metadatas: Metadatas, ids: Ids
    ) -> list[str]:
        names = [str(uuid.uuid4()) if id in (None, "") else str(id) for id in listed(ids or [None] * len(texts), "ids")]
        if names:
            write(stored_ids(self.store, names), vectors, texts, as_json(metadatas or None))
        return names


class _Candidate(dict[str, Any]):
    """What a filter function is given: the metadata, as FAISS's class passes, with a Document's attributes too."""

    def __init__(self, record: Record) -> None:
        super().__init__(record.metadata)
        self.id, self.page_content, self.metadata = str(record.id), record.document or "", record.metadata


def _translated(where: Any) -> Any:
    """LangChain's FAISS class spells `$ne` as `$neq`, and reads a bare list as `$in`."""
    if not isinstance(where, Mapping):
        return where
    translated: dict[str, Any] = {}
    for key, test in where.items():
        if key == "$not":
            translated[key] = _translated(test)
        elif isinstance(test, list):
            translated[key] = list(map(_translated, test)) if key in ("$and", "$or") else {"$in": test}
        elif isinstance(test, Mapping):
            translated[key] = {"$ne" if symbol == "$neq" else symbol: value for symbol, value in test.items()}
        else:
            translated[key] = test
    return translated


def _document(record: Hit | Record) -> Document:
    return Document(record.document or "", id=str(record.id), metadata=record.metadata)


def _unzipped(text_embeddings: Iterable[tuple[str, Sequence[float]]]) -> tuple[list[str], list[Sequence[float]]]:
    pairs = list(text_embeddings)
    return [text for text, _ in pairs], [vector for _, vector in pairs]
