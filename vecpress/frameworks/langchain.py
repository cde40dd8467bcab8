"""A LangChain vector store."""

import uuid
from asyncio import to_thread
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Self, TypeVar

import numpy as np

from vecpress.extras import requires_extra
from vecpress.frameworks.shell import Location, as_json, listed, open_store, refuse_unknown, relevances, stored_ids
from vecpress.records import Hit, Record, Where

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


class VecpressVectorStore(VectorStore):
    """LangChain's `VectorStore` over a vecpress store, which is `self.store`.

    `location` and `options` are those of `vecpress.open`; an open `Store` will do as the location.
    Every search takes `filter`, and `score_threshold` as the lowest score to return.
    """

    def __init__(self, embedding: Embeddings, location: Location = None, **options: Any) -> None:
        self.embedding = embedding
        self.store = open_store(location, options)

    @property
    def embeddings(self) -> Embeddings:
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
        return cls(embedding, **kwargs)._load(*_unzipped(text_embeddings), metadatas, ids)

    @classmethod
    def from_texts(
        cls, texts: list[str], embedding: Embeddings, metadatas: Metadatas = None, *, ids: Ids = None, **kwargs: Any
    ) -> Self:
        self = cls(embedding, **kwargs)  # first, so that a bad location costs no embedding calls
        return self._load(texts, embedding.embed_documents(texts) if texts else [], metadatas, ids)

    @classmethod
    async def afrom_texts(
        cls, texts: list[str], embedding: Embeddings, metadatas: Metadatas = None, *, ids: Ids = None, **kwargs: Any
    ) -> Self:
        self = await to_thread(cls, embedding, **kwargs)
        vectors = await embedding.aembed_documents(texts) if texts else []
        return await to_thread(self._load, texts, vectors, metadatas, ids)

    # Writes and reads

    def add_embeddings(
        self, text_embeddings: Iterable[tuple[str, Sequence[float]]], metadatas: Metadatas = None, ids: Ids = None
    ) -> list[str]:
        return self._write(self.store.upsert, *_unzipped(text_embeddings), metadatas, ids)

    def add_texts(self, texts: Iterable[str], metadatas: Metadatas = None, ids: Ids = None, **kwargs: Any) -> list[str]:
        texts = listed(texts, "texts")
        vectors = self.embedding.embed_documents(texts) if texts else []
        return self._write(self.store.upsert, texts, vectors, metadatas, ids)

    async def aadd_texts(
        self, texts: Iterable[str], metadatas: Metadatas = None, ids: Ids = None, **kwargs: Any
    ) -> list[str]:
        texts = listed(texts, "texts")
        vectors = await self.embedding.aembed_documents(texts) if texts else []
        return await to_thread(self._write, self.store.upsert, texts, vectors, metadatas, ids)

    def delete(self, ids: list[str] | None = None, filter: Filter = None, **kwargs: Any) -> bool:
        """Delete the documents that have one of `ids` and pass `filter`."""
        refuse_unknown(kwargs)
        self.store.delete(None if ids is None else stored_ids(self.store, ids), where=self._where(filter))
        return True

    def get_by_ids(self, ids: Sequence[str], /) -> list[Document]:
        return list(map(_document, self.store.get(stored_ids(self.store, ids), vectors=False)))

    # Searches

    def similarity_search_by_vector(
        self, embedding: list[float], k: int = 4, *args: Any, **kwargs: Any
    ) -> list[Document]:
        return list(map(_document, self._search(embedding, k, *args, **kwargs)))

    def similarity_search(self, query: str, k: int = 4, *args: Any, **kwargs: Any) -> list[Document]:
        return self.similarity_search_by_vector(self.embedding.embed_query(query), k, *args, **kwargs)

    async def asimilarity_search(self, query: str, k: int = 4, *args: Any, **kwargs: Any) -> list[Document]:
        return await self._embed_and(self.similarity_search_by_vector, query, k, *args, **kwargs)

    def similarity_search_with_score_by_vector(
        self, embedding: list[float], k: int = 4, *args: Any, **kwargs: Any
    ) -> Scored:
        """The scores are the store's: higher is closer, under every metric."""
        return [(_document(hit), hit.score) for hit in self._search(embedding, k, *args, **kwargs)]

    def similarity_search_with_score(self, query: str, k: int = 4, *args: Any, **kwargs: Any) -> Scored:
        return self.similarity_search_with_score_by_vector(self.embedding.embed_query(query), k, *args, **kwargs)

    async def asimilarity_search_with_score(self, query: str, k: int = 4, *args: Any, **kwargs: Any) -> Scored:
        return await self._embed_and(self.similarity_search_with_score_by_vector, query, k, *args, **kwargs)

    def _similarity_search_with_relevance_scores(self, query: str, k: int = 4, **kwargs: Any) -> Scored:
        return self._relevant(self.embedding.embed_query(query), k, **kwargs)

    async def _asimilarity_search_with_relevance_scores(self, query: str, k: int = 4, **kwargs: Any) -> Scored:
        return await self._embed_and(self._relevant, query, k, **kwargs)

    def max_marginal_relevance_search_by_vector(
        self, embedding: list[float], k: int = 4, fetch_k: int = 20, lambda_mult: float = 0.5, **kwargs: Any
    ) -> list[Document]:
        hits = self._search(embedding, max(k, fetch_k), vectors=True, **kwargs)
        vectors: Any = np.array([hit.vector for hit in hits])
        return [
            _document(hits[row]) for row in maximal_marginal_relevance(np.array(embedding), vectors, lambda_mult, k)
        ]

    def max_marginal_relevance_search(
        self, query: str, k: int = 4, fetch_k: int = 20, lambda_mult: float = 0.5, **kwargs: Any
    ) -> list[Document]:
        embedding = self.embedding.embed_query(query)
        return self.max_marginal_relevance_search_by_vector(embedding, k, fetch_k, lambda_mult, **kwargs)

    async def amax_marginal_relevance_search(
        self, query: str, k: int = 4, fetch_k: int = 20, lambda_mult: float = 0.5, **kwargs: Any
    ) -> list[Document]:
        search = self.max_marginal_relevance_search_by_vector
        return await self._embed_and(search, query, k, fetch_k, lambda_mult, **kwargs)

    async def _embed_and(self, search: Callable[..., list[T]], query: str, *args: Any, **kwargs: Any) -> list[T]:
        return await to_thread(search, await self.embedding.aembed_query(query), *args, **kwargs)

    def _relevant(self, embedding: list[float], k: int, **kwargs: Any) -> Scored:
        hits = self._search(embedding, k, **kwargs)
        return list(zip(map(_document, hits), relevances(self.store, embedding, hits), strict=True))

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
