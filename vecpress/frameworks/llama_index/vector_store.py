"""LlamaIndex's `BasePydanticVectorStore` over a store."""

import os
from asyncio import to_thread
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Self

from llama_index.core import Settings
from llama_index.core.base.embeddings.base import BaseEmbedding
from llama_index.core.bridge.pydantic import PrivateAttr
from llama_index.core.indices.query.embedding_utils import get_top_k_mmr_embeddings
from llama_index.core.indices.utils import embed_nodes
from llama_index.core.ingestion import run_transformations
from llama_index.core.schema import BaseNode, Document, TransformComponent
from llama_index.core.vector_stores.types import (
    DEFAULT_PERSIST_DIR,
    BasePydanticVectorStore,
    MetadataFilters,
    VectorStoreQuery,
    VectorStoreQueryMode,
    VectorStoreQueryResult,
)

from vecpress.adapters.protocol import IN_MEMORY
from vecpress.errors import InputError, UnsupportedError
from vecpress.frameworks.llama_index.filters import to_where
from vecpress.frameworks.llama_index.nodes import KIND, LISTED_KINDS, SOURCE, node_metadata, node_text, to_node
from vecpress.frameworks.shell import Location, open_store, refuse_unknown, relevances, stored_ids
from vecpress.records import Hit, Where
from vecpress.store import Store

MMR_OPTIONS = "mmr_threshold", "mmr_prefetch_factor", "mmr_prefetch_k"
MMR_PREFETCH_FACTOR, MMR_LEAST_PREFETCH = 4, 100
COPY_SUFFIX = ".vecpress"


class VecpressVectorStore(BasePydanticVectorStore):
    """A LlamaIndex vector store that keeps its nodes, text included, in the vecpress store `self.store`.

    `location` and `options` are those of `vecpress.open`; an open `Store` will do as the location.
    """

    stores_text: bool = True
    _store: Store = PrivateAttr()

    def __init__(self, location: Location = None, **options: Any) -> None:
        super().__init__(stores_text=True)
        self._store = open_store(location, options)

    @classmethod
    def class_name(cls) -> str:
        return "VecpressVectorStore"

    @property
    def store(self) -> Store:
        return self._store

    @property
    def client(self) -> Store:
        return self._store

    def __getstate__(self) -> dict[str, Any]:
        # The base class would drop the store from the copy, and from this object too.
        raise UnsupportedError("a vector store cannot be pickled; open its location in the other process")

    # Bulk loads, which fit the codec of a new store

    @classmethod
    def from_nodes(cls, nodes: Sequence[BaseNode], embed_model: BaseEmbedding | None = None, **kwargs: Any) -> Self:
        """Nodes that have no embedding get one from `embed_model`, or from `Settings`."""
        self = cls(**kwargs)
        bare = [node for node in nodes if node.embedding is None]
        made = embed_nodes(bare, embed_model or Settings.embed_model) if bare else {}
        self._write(self.store.load, nodes, [node.embedding or made[node.node_id] for node in nodes])
        return self

    @classmethod
    def from_documents(
        cls,
        documents: Sequence[Document],
        embed_model: BaseEmbedding | None = None,
        transformations: Sequence[TransformComponent] | None = None,
        **kwargs: Any,
    ) -> Self:
        """Split the documents as `VectorStoreIndex.from_documents` does, then load the nodes."""
        nodes = run_transformations(documents, transformations or Settings.transformations)
        return cls.from_nodes(nodes, embed_model, **kwargs)

    # Saving a store that is in memory

    def persist(self, persist_path: str, fs: Any = None) -> None:
        """Copy the store beside the index's other files, unless it has a location of its own."""
        if self.store.location != IN_MEMORY and not self.store.location.endswith(COPY_SUFFIX):
            return
        if fs is not None and "file" not in fs.protocol:
            raise UnsupportedError("an in-memory store can be persisted only to a local folder")
        self.store.save(f"faiss:{Path(persist_path).with_suffix(COPY_SUFFIX)}", replace=True)

    @classmethod
    def from_persist_dir(
        cls, persist_dir: str | os.PathLike[str] = DEFAULT_PERSIST_DIR, namespace: str = "default"
    ) -> Self:
        """Open the copy that `persist` made. Later writes go straight to it."""
        return cls(f"faiss:{Path(persist_dir, f'{namespace}__vector_store{COPY_SUFFIX}')}", create=False)

    # Writes and reads

    def add(self, nodes: Sequence[BaseNode], **kwargs: Any) -> list[str]:
        for node in nodes:
            if node.embedding is None:
                raise InputError(f"the node {node.node_id!r} has no embedding")
        return self._write(self.store.upsert, nodes, [node.embedding for node in nodes])

    def delete(self, ref_doc_id: str, **delete_kwargs: Any) -> None:
        self.store.delete(where={SOURCE: ref_doc_id})

    def delete_nodes(
        self, node_ids: list[str] | None = None, filters: MetadataFilters | None = None, **delete_kwargs: Any
    ) -> None:
        self.store.delete(None if node_ids is None else stored_ids(self.store, node_ids), where=to_where(filters))

    def clear(self) -> None:
        self.store.clear()

    def get_nodes(self, node_ids: list[str] | None = None, filters: MetadataFilters | None = None) -> list[BaseNode]:
        where = to_where(filters)
        if node_ids is None:
            return list(map(to_node, self.store.iterate(where, vectors=False)))
        ids = stored_ids(self.store, node_ids)
        if where:
            return list(map(to_node, self.store.iterate({**where, "$id": {"$in": ids}}, vectors=False)))
        return list(map(to_node, self.store.get(ids, vectors=False)))

    def get(self, text_id: str) -> list[float]:
        """A node's embedding, decoded from its code."""
        for record in self.store.get(stored_ids(self.store, [text_id])):
            if record.vector is not None:
                return list(record.vector.tolist())
        raise KeyError(text_id)

    def query(self, query: VectorStoreQuery, **kwargs: Any) -> VectorStoreQueryResult:
        """`kwargs`, a retriever's `vector_store_kwargs`, go to `Store.search`, or tune MMR."""
        if query.mode not in (VectorStoreQueryMode.DEFAULT, VectorStoreQueryMode.MMR):
            raise UnsupportedError(
                f"the query mode {VectorStoreQueryMode(query.mode).value!r} is not supported; use default or mmr"
            )
        if query.query_embedding is None:
            raise InputError("the query has no embedding")
        store, embedding, where = self.store, query.query_embedding, self._where(query)
        mmr = {name: kwargs.pop(name) for name in MMR_OPTIONS if name in kwargs}
        refuse_unknown(kwargs, "exact", "candidates")
        if query.mode == VectorStoreQueryMode.MMR:
            mmr.setdefault("mmr_threshold", query.mmr_threshold)
            hits = self._diverse(embedding, query.similarity_top_k, where, **mmr, **kwargs)
        else:
            hits = store.search(embedding, query.similarity_top_k, where, **kwargs)
        nodes = list(map(to_node, hits))
        return VectorStoreQueryResult(nodes, relevances(store, embedding, hits), [node.id_ for node in nodes])

    # The base class would run these on the event loop.

    async def async_add(self, nodes: Sequence[BaseNode], **kwargs: Any) -> list[str]:
        return await to_thread(self.add, nodes, **kwargs)

    async def adelete(self, ref_doc_id: str, **delete_kwargs: Any) -> None:
        await to_thread(self.delete, ref_doc_id, **delete_kwargs)

    async def adelete_nodes(
        self, node_ids: list[str] | None = None, filters: MetadataFilters | None = None, **delete_kwargs: Any
    ) -> None:
        await to_thread(self.delete_nodes, node_ids, filters, **delete_kwargs)

    async def aclear(self) -> None:
        await to_thread(self.clear)

    async def aget_nodes(
        self, node_ids: list[str] | None = None, filters: MetadataFilters | None = None
    ) -> list[BaseNode]:
        return await to_thread(self.get_nodes, node_ids, filters)

    async def aquery(self, query: VectorStoreQuery, **kwargs: Any) -> VectorStoreQueryResult:
        return await to_thread(self.query, query, **kwargs)

    def _write(self, write: Callable[..., object], nodes: Sequence[BaseNode], vectors: list[Any]) -> list[str]:
        ids = [node.node_id for node in nodes]
        if ids:
            write(stored_ids(self.store, ids), vectors, list(map(node_text, nodes)), list(map(node_metadata, nodes)))
        return ids

    def _where(self, query: VectorStoreQuery) -> Where:
        where = dict(to_where(query.filters))  # its one key is $and, $or or $not
        if query.doc_ids:
            where[SOURCE] = {"$in": query.doc_ids}
        if query.node_ids and self._restricts(query.node_ids):
            where["$id"] = {"$in": stored_ids(self.store, query.node_ids)}
        return where

    def _restricts(self, node_ids: list[str]) -> bool:
        """`as_retriever` passes the ids of all the index and image nodes, not meaning to hide the text nodes."""
        if not any(first.metadata.get(KIND) in LISTED_KINDS for first in self.store.get(node_ids[:1], vectors=False)):
            return True
        return len(node_ids) != self.store.count({KIND: {"$in": LISTED_KINDS}})

    def _diverse(
        self,
        embedding: list[float],
        k: int,
        where: Where | None,
        mmr_threshold: float | None,
        mmr_prefetch_factor: float | None = None,
        mmr_prefetch_k: int | None = None,
        **options: Any,
    ) -> list[Hit]:
        usual = (
            int(k * mmr_prefetch_factor) if mmr_prefetch_factor else max(k * MMR_PREFETCH_FACTOR, MMR_LEAST_PREFETCH)
        )
        hits = self.store.search(embedding, max(k, mmr_prefetch_k or usual), where, vectors=True, **options)
        vectors: Any = [hit.vector for hit in hits]
        _, rows = get_top_k_mmr_embeddings(embedding, vectors, similarity_top_k=k, mmr_threshold=mmr_threshold)
        return [hits[row] for row in rows[:k]]
