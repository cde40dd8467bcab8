"""Chroma's calls on the records of one collection, made on a store."""

import math
import operator
import re
from collections.abc import Sequence
from functools import partialmethod
from itertools import zip_longest
from typing import Any, Literal, cast

import numpy as np
from chromadb.api.types import (
    DeleteResult,
    Documents,
    Embeddings,
    GetResult,
    IDs,
    Include,
    Metadatas,
    QueryResult,
    ReadLevel,
    URIs,
    Where,
    WhereDocument,
)
from chromadb.errors import InternalError, InvalidArgumentError

from vecpress.arrays import MAX_K, Floats, Mask
from vecpress.clients.chroma.filters import INT64, all_of, one_of, translate
from vecpress.clients.chroma.settings import CollectionSettings, is_metadata_key
from vecpress.records import Content, Filter, Hit, Id, Metadata, Record
from vecpress.records.filters import ID
from vecpress.records.validation import INTEGERS
from vecpress.store import Store

HIDDEN = "chroma:"  # Chroma never shows metadata whose key starts so
URI = f"{HIDDEN}uri"
# A store refuses a vector of zeros under cosine, and Chroma does not. Such a record has this key and a stand-in vector.
ZERO = f"{HIDDEN}zero-embedding"
_NUMERAL = re.compile(r"0|-?[1-9][0-9]{0,19}")


class Records:
    """The record calls of Chroma's server API, with its arguments and results.

    Args:
        store: The collection.
        candidates: How many records a query reranks, or None for the store's own choice.
    """

    def __init__(self, store: Store, candidates: int | None) -> None:
        self._store, self._candidates = store, candidates

    def write(
        self,
        mode: Literal["add", "upsert", "update"],
        ids: IDs,
        embeddings: Embeddings | None = None,
        metadatas: Metadatas | None = None,
        documents: Documents | None = None,
        uris: URIs | None = None,
    ) -> bool:
        """`add` skips the ids that exist and `update` those that don't. What is not given stays as it is."""
        changes = _metadata_changes(len(ids), metadatas, uris, may_remove=mode != "add")
        if "" in ids:
            raise InvalidArgumentError("Empty ID, ID must have at least one character")
        vectors = None
        if embeddings is not None:
            vectors, is_zero = self._vectors(embeddings)
            for change, zero in zip(changes, is_zero.tolist(), strict=True):
                change[ZERO] = zero or None
        stored_ids = self._stored_ids(ids)
        given = dict(zip(stored_ids, zip_longest(documents or (), changes), strict=True))

        def merge(id: Id, old: Content | None) -> tuple[str | None, Metadata] | None:
            if mode == ("update" if old is None else "add"):
                return None
            document, change = given[id]
            _, old_document, old_metadata = old or (id, None, {})
            metadata = {key: value for key, value in old_metadata.items() if key not in change}
            metadata |= {key: value for key, value in change.items() if value is not None}
            return old_document if document is None else document, metadata

        self._store.edit(stored_ids, merge, vectors)
        return True

    add, upsert, update = partialmethod(write, "add"), partialmethod(write, "upsert"), partialmethod(write, "update")

    def count(self, read_level: ReadLevel | None = None) -> int:
        """How many records there are. Every `read_level` sees every write."""
        return self._store.count()

    def get(
        self,
        include: Include,
        ids: IDs | None = None,
        where: Where | None = None,
        where_document: WhereDocument | None = None,
        limit: int | None = None,
        offset: int | None = None,
    ) -> GetResult:
        """The records that meet all conditions, in the order in which they were first written."""
        tree = self._filter(ids, where, where_document)
        limit, offset = None if limit is None else unsigned(limit), unsigned(offset or 0)
        records = self._store.page(tree, offset, limit, vectors="embeddings" in include) if limit != 0 else []
        return cast(GetResult, self._columns(records, include) | {"data": None, "included": include})

    def peek(self, n: int = 10) -> GetResult:
        """The first `n` records."""
        return self.get(["metadatas", "documents", "embeddings"], limit=n)

    def query(
        self,
        query_embeddings: Embeddings,
        include: Include,
        n_results: int = 10,
        ids: IDs | None = None,
        where: Where | None = None,
        where_document: WhereDocument | None = None,
    ) -> QueryResult:
        """The nearest records to each query, with their distances in the collection's space."""
        tree = self._filter(ids, where, where_document)
        queries, is_zero = self._vectors(query_embeddings)
        k = unsigned(n_results) if n_results <= MAX_K else min(unsigned(n_results), max(self.count(), 1))
        if ids and not (where or where_document) and self._store.dim and self._store.count(tree) < len(set(ids)):
            raise InternalError("Error executing plan: Internal error: Error finding id")
        found = self._store.search(queries, k, tree, vectors="embeddings" in include, candidates=self._candidates)
        answers = []
        for hits, zero in zip(found, is_zero.tolist(), strict=True):
            for hit in hits:
                if zero or ZERO in hit.metadata:
                    hit.score = 0.0
            hits.sort(key=operator.attrgetter("score"), reverse=True)
            answers.append(self._columns(hits, include) | {"distances": self._distances(hits, include)})
        result = {
            name: None if first is None else [each[name] for each in answers] for name, first in answers[0].items()
        }
        return cast(QueryResult, result | {"data": None, "included": include})

    def delete(
        self,
        ids: IDs | None = None,
        where: Where | None = None,
        where_document: WhereDocument | None = None,
        limit: int | None = None,
    ) -> DeleteResult:
        """Delete the first `limit` records that meet all conditions. Given only ids, Chroma counts unknown ones too."""
        tree = self._filter(ids, where, where_document)
        if limit is not None:
            first = self._store.page(tree, 0, unsigned(limit), vectors=False) if limit else []
            tree = all_of([one_of(ID, (record.id for record in first)), tree])
        deleted = 0 if tree is None else self._store.delete(where=tree)
        return DeleteResult(deleted=deleted if where or where_document else len(ids or ()))

    def _filter(self, ids: IDs | None, where: Where | None, where_document: WhereDocument | None) -> Filter | None:
        named = None if ids is None else one_of(ID, [*map(_text, ids), *_integers(ids).values()])
        if not (where or where_document):
            return named
        return all_of([named, translate(where, where_document, CollectionSettings.of(self._store).schema)])

    def _stored_ids(self, ids: IDs) -> list[Id]:
        """A store that came from elsewhere may hold the integer 7, which Chroma's API can only call "7"."""
        integers = _integers(ids)
        held = {record.id for record in self._store.get(list(integers.values()), vectors=False)} if integers else ()
        return [integers[id] if integers.get(id) in held else _text(id) for id in ids]

    def _vectors(self, embeddings: Embeddings) -> tuple[Floats, Mask]:
        """The embeddings as an array [n, dim] that the store takes, and which of them [n] are stand-ins for zeros."""
        if len({embedding.shape for embedding in embeddings}) > 1:
            raise InvalidArgumentError("Inconsistent dimensions in provided embeddings")
        vectors = np.array(embeddings, np.float32)
        if vectors.ndim != 2:
            raise TypeError("argument 'embeddings': each embedding must have one dimension")
        if self._store.dim not in (None, dim := vectors.shape[1]):
            raise InvalidArgumentError(f"Collection expecting embedding with dimension of {self._store.dim}, got {dim}")
        if not np.isfinite(vectors).all():
            raise InvalidArgumentError(
                "Validation error: embeddings: Embeddings must not contain NaN or Infinity values"
            )
        is_zero: Mask = np.zeros(len(vectors), bool)
        if self._store.metric == "cosine":
            is_zero[:] = ~vectors.any(axis=1)
        if is_zero.any():  # a random direction is at nearly a right angle to all others, which is how zeros score
            vectors[is_zero] = np.random.default_rng(0).standard_normal((is_zero.sum(), dim))
        return vectors, is_zero

    def _columns(self, records: Sequence[Record | Hit], include: Include) -> dict[str, Any]:
        columns: dict[str, Any] = dict.fromkeys(("ids", "embeddings", "documents", "uris", "metadatas"))
        columns["ids"] = [str(record.id) for record in records]
        if "embeddings" in include:
            columns["embeddings"] = vectors = np.zeros((len(records), self._store.dim or 0) if records else 0)
            for row, record in enumerate(records):
                if record.vector is not None and ZERO not in record.metadata:
                    vectors[row] = record.vector
        if "documents" in include:
            columns["documents"] = [record.document for record in records]
        if "uris" in include:
            columns["uris"] = [record.metadata.get(URI) for record in records]
        if "metadatas" in include:
            columns["metadatas"] = [_shown(record.metadata) for record in records]
        return columns

    def _distances(self, hits: list[Hit], include: Include) -> list[float] | None:
        if "distances" not in include:
            return None
        if self._store.metric == "l2":
            return [max(0.0, -hit.score) for hit in hits]
        if self._store.metric == "cosine":  # a code's score can stray past 1
            return [min(max(1 - hit.score, 0.0), 2.0) for hit in hits]
        return [1 - hit.score for hit in hits]


def _metadata_changes(count: int, metadatas: Metadatas | None, uris: URIs | None, may_remove: bool) -> list[Metadata]:
    """The keys to set in each record. None removes one."""
    changes: list[Metadata] = []
    for row, metadata, uri in zip_longest(range(count), metadatas or (), uris or ()):
        given: Metadata = dict(metadata or {})
        if not may_remove and None in given.values():
            raise TypeError("argument 'metadatas': Cannot convert Python object to MetadataValue")
        if not all(map(is_metadata_key, given)):
            raise InvalidArgumentError(f"Validation error: metadatas: Invalid metadata at index {row}")
        if uri is not None:
            given[URI] = _text(uri)
        changes.append({key: value if type(value) is str else _stored_value(value) for key, value in given.items()})
    return changes


def _stored_value(value: Any) -> Any:
    """Chroma drops a number that is not finite, and makes floats of integers that need more than 64 bits."""
    if isinstance(value, list):
        return list(map(float, value)) if type(value[0]) is int and not all(each in INT64 for each in value) else value
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if isinstance(value, int):
        return value if int(value) in INT64 else float(value)
    if value is None or isinstance(value, str):
        return value
    raise TypeError("argument 'metadatas': Cannot convert Python object to MetadataValue")


def _shown(metadata: Metadata) -> Metadata | None:
    if HIDDEN not in "".join(metadata):
        return metadata or None
    if metadata.keys() == {ZERO}:
        return None
    return {key: value for key, value in metadata.items() if not key.startswith(HIDDEN)}


def _text(value: object) -> str:
    if not isinstance(value, str):
        raise TypeError(f"expected an id or a URI as a str, got {type(value).__name__}")
    return str.__str__(value)


def _integers(ids: IDs) -> dict[str, int]:
    return {id: int(id) for id in ids if _NUMERAL.fullmatch(id) and int(id) in INTEGERS}


def unsigned(number: int) -> int:
    """A limit or an offset, which Chroma holds in 32 bits."""
    if not 0 <= operator.index(number) < 2**32:
        raise OverflowError("out of range integral type conversion attempted")
    return int(number)
