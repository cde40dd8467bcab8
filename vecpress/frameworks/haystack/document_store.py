"""Haystack's `DocumentStore` protocol over a store."""

import threading
import uuid
from asyncio import to_thread
from collections.abc import Callable, Coroutine, Iterable
from functools import wraps
from typing import Any, ParamSpec, Self, TypeVar, cast, get_args
from weakref import WeakValueDictionary

from haystack import Document, default_from_dict, default_to_dict
from haystack.core.errors import SerializationError
from haystack.document_stores.errors import DuplicateDocumentError
from haystack.document_stores.types import DuplicatePolicy

from vecpress.adapters.manifest import IndexKind
from vecpress.adapters.registry import parse_location
from vecpress.arrays import Metric
from vecpress.codecs import Codec
from vecpress.errors import InputError
from vecpress.frameworks.haystack.documents import document_metadata, to_document
from vecpress.frameworks.haystack.filters import InvalidFilterError, to_where
from vecpress.frameworks.shell import Location, as_json, cosines, open_store, stored_ids
from vecpress.records import Content, Id, Metadata, Where, matches, parse_filter
from vecpress.store import Options, Store

P = ParamSpec("P")
T = TypeVar("T")
Filters = dict[str, Any] | None

# A pipeline saves its store once for each component. Loading it must give them one store again, in memory too.
_IN_MEMORY: WeakValueDictionary[str, Store] = WeakValueDictionary()


class DuplicateIdError(InputError, DuplicateDocumentError):
    """Both the error that Haystack's callers catch and ours."""


def in_thread(method: Callable[P, T]) -> Callable[P, Coroutine[Any, Any, T]]:
    """The async form of a method, which leaves the event loop free."""

    @wraps(method)
    async def run(*args: P.args, **kwargs: P.kwargs) -> T:
        return await to_thread(method, *args, **kwargs)

    return run


class VecpressDocumentStore:
    """A Haystack document store over a vecpress store, which is `self.store`.

    Each method that reads or writes has an async form, whose name ends in `_async`.

    Args:
        location: Where the store is, such as "faiss:./folder", or an open `Store`. By default it is in memory.
        index: Without a location, a name: in-memory stores of one process that have the same one share their documents.
            With a location, "memory" or "database", as for `vecpress.open`.
        return_embedding: Whether `filter_documents` gives the decoded embeddings.
        codec: A spec or a fitted codec. By default the store chooses.
        metric: "cosine", which is the default, "dot" or "l2".
        recall: The share of the true top ten that the store aims to keep.
        **options: The other keywords of `vecpress.open`.
    """

    def __init__(
        self,
        location: Location = None,
        *,
        index: str | None = None,
        return_embedding: bool = True,
        codec: Codec | str | None = None,
        metric: Metric | None = None,
        recall: float | None = None,
        **options: Any,
    ) -> None:
        if location is not None and index not in (None, *get_args(IndexKind)):
            raise InputError('with a location, index is "memory" or "database"; name a collection after a #')
        named = {"codec": codec, "metric": metric, "recall": recall, "index": None if location is None else index}
        options |= {name: value for name, value in named.items() if value is not None}
        self.location, self.return_embedding = location, return_embedding
        self._options = {name: value for name, value in options.items() if name != "sample"}
        self._writing = threading.Lock()
        self.index, self.store = None, open_store(location, cast(Options, options))
        if location is None:
            self.index = index or str(uuid.uuid4())
            self.store = _IN_MEMORY.setdefault(self.index, self.store)

    @classmethod
    def from_documents(cls, documents: Iterable[Document], **kwargs: Any) -> Self:
        """Open a store, and load embedded documents at once. Equal ids overwrite.

        Args:
            documents: The documents.
            **kwargs: `location` and the constructor's other keywords.

        Returns:
            The document store.
        """
        self = cls(**kwargs)
        self._write(self.store.load, _checked(documents))
        return self

    def to_dict(self) -> dict[str, Any]:
        """Serialise the settings. The documents and the fitted codecs stay in the store, and a password is left out.

        Returns:
            What `from_dict` takes.

        Raises:
            SerializationError: It was made from an open `Store`.
        """
        if isinstance(self.location, Store):
            raise SerializationError("a document store made from an open Store cannot be saved; give it a location")
        options = {name: value.spec if isinstance(value, Codec) else value for name, value in self._options.items()}
        place = {"index": self.index}
        if self.location is not None:
            parsed = parse_location(self.location)
            place = {"location": str(parsed if parsed.secret else self.location)}
        return default_to_dict(self, **place, return_embedding=self.return_embedding, **options)

    @classmethod
    def from_dict(cls, data: dict[str, Any]) -> Self:
        """Open the store that `to_dict` described.

        Args:
            data: What `to_dict` gave.

        Returns:
            The document store.
        """
        return default_from_dict(cls, data)

    def count_documents(self) -> int:
        """How many documents there are."""
        return len(self.store)

    def count_documents_by_filter(self, filters: Filters) -> int:
        """Count documents.

        Args:
            filters: A filter in Haystack's syntax.

        Returns:
            How many pass it.
        """
        return self.store.count(to_where(filters))

    def filter_documents(self, filters: Filters = None) -> list[Document]:
        """Read documents.

        Args:
            filters: A filter in Haystack's syntax; by default all pass.

        Returns:
            Those that pass it.
        """
        return list(map(to_document, self.store.iterate(to_where(filters), vectors=self.return_embedding)))

    def write_documents(self, documents: list[Document], policy: DuplicatePolicy = DuplicatePolicy.NONE) -> int:
        """Add documents, with or without embeddings.

        Args:
            documents: The documents.
            policy: What to do about a known id. With none it is an error, as in Haystack's own store.

        Returns:
            How many were written.

        Raises:
            DuplicateDocumentError: An id is known, and the policy neither skips nor overwrites. Nothing was written.
        """
        documents, policy = _checked(documents), DuplicatePolicy(policy)
        with self._writing:
            if policy != DuplicatePolicy.OVERWRITE:
                documents = self._new(documents, skip=policy == DuplicatePolicy.SKIP)
            self._write(self.store.upsert, documents)
        return len(documents)

    def update_by_filter(self, filters: Filters, meta: dict[str, Any]) -> int:
        """Merge keys into the metadata of documents.

        Args:
            filters: A filter in Haystack's syntax, which must not be empty.
            meta: The keys and their new values.

        Returns:
            How many documents passed the filter.
        """
        tree, fields = parse_filter(_required(filters)), as_json(meta)

        def merged(_: Id, old: Content | None) -> tuple[str | None, Metadata] | None:
            return (old[1], old[2] | fields) if old and tree and matches(tree, old) else None

        return self.store.edit([record.id for record in self.store.iterate(tree, vectors=False)], merged)

    def delete_documents(self, document_ids: list[str]) -> None:
        """Delete documents by id.

        Args:
            document_ids: The ids. Unknown ones are left out.
        """
        self.store.delete(stored_ids(self.store, document_ids))

    def delete_by_filter(self, filters: Filters) -> int:
        """Delete the documents that pass a filter.

        Args:
            filters: A filter in Haystack's syntax, which must not be empty.

        Returns:
            How many were deleted.
        """
        return self.store.delete(where=_required(filters))

    def delete_all_documents(self) -> None:
        """Delete every document."""
        self.store.clear()

    def embedding_retrieval(
        self,
        query_embedding: list[float],
        filters: Filters = None,
        top_k: int = 10,
        scale_score: bool = False,
        return_embedding: bool = False,
    ) -> list[Document]:
        """Find the nearest documents.

        Args:
            query_embedding: The query's vector.
            filters: A filter in Haystack's syntax.
            top_k: How many documents to find.
            scale_score: Whether to give (cosine + 1) / 2, as Haystack does, in place of the store's score.
            return_embedding: Whether to decode the documents' embeddings.

        Returns:
            The documents with their scores, best first.
        """
        hits = self.store.search(query_embedding, top_k, to_where(filters), vectors=return_embedding) if top_k else []
        if not scale_score:
            return [to_document(hit, hit.score) for hit in hits]
        scored = zip(hits, cosines(self.store, query_embedding, hits), strict=True)
        return [to_document(hit, (cosine + 1) / 2) for hit, cosine in scored]

    count_documents_async = in_thread(count_documents)
    count_documents_by_filter_async = in_thread(count_documents_by_filter)
    filter_documents_async = in_thread(filter_documents)
    write_documents_async = in_thread(write_documents)
    update_by_filter_async = in_thread(update_by_filter)
    delete_documents_async = in_thread(delete_documents)
    delete_by_filter_async = in_thread(delete_by_filter)
    delete_all_documents_async = in_thread(delete_all_documents)
    embedding_retrieval_async = in_thread(embedding_retrieval)

    def _new(self, documents: list[Document], skip: bool) -> list[Document]:
        ids = stored_ids(self.store, [document.id for document in documents])
        known = {str(record.id) for record in self.store.get(ids, vectors=False)}
        new = []
        for document in documents:
            if document.id not in known:
                known.add(document.id)
                new.append(document)
            elif not skip:
                raise DuplicateIdError(f"the id {document.id!r} exists already; nothing was written")
        return new

    def _write(self, write: Callable[..., object], documents: list[Document]) -> None:
        if documents:
            write(
                stored_ids(self.store, [document.id for document in documents]),
                [document.embedding for document in documents],
                [document.content for document in documents],
                list(map(document_metadata, documents)),
            )


def _checked(documents: Any) -> list[Document]:
    listed: list[Any] = list(documents) if isinstance(documents, Iterable) else [None]
    if not all(isinstance(document, Document) for document in listed):
        raise InputError("documents must be a list of Haystack Documents")
    return listed


def _required(filters: Filters) -> Where:
    if (where := to_where(filters)) is None:
        raise InvalidFilterError("the filter is empty, and would pass every document")
    return where
