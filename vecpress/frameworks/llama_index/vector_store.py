"""LlamaIndex's `BasePydanticVectorStore` over a store."""

import os
from asyncio import to_thread
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Self, Unpack

from llama_index.core import Settings, VectorStoreIndex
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

from vecpress.adapters.backend import IN_MEMORY
from vecpress.errors import InputError, UnsupportedError
from vecpress.frameworks.llama_index.filters import to_where
from vecpress.frameworks.llama_index.nodes import (
    KIND,
    LISTED_KINDS,
    SOURCE,
    chunk_key,
    node_metadata,
    node_text,
    to_node,
)
from vecpress.frameworks.shell import Location, open_store, refuse_unknown, relevances, stored_ids
from vecpress.records import Hit, Id, Where
from vecpress.sources.files.base import FOLDER_KEY
from vecpress.store import Options, Store

MMR_OPTIONS = "mmr_threshold", "mmr_prefetch_factor", "mmr_prefetch_k"
MMR_PREFETCH_FACTOR, MMR_LEAST_PREFETCH = 4, 100
COPY_SUFFIX = ".vecpress"


class VecpressVectorStore(BasePydanticVectorStore):
    """A LlamaIndex vector store that keeps its nodes, text included, in the vecpress store `self.store`.

    Args:
        location: Where the store is, such as "faiss:./folder", or an open `Store`. By default it is in memory.
        **options: The keywords of `vecpress.open`, such as `codec`.
    """

    stores_text: bool = True
    _store: Store = PrivateAttr()

    def __init__(self, location: Location = None, **options: Unpack[Options]) -> None:
        super().__init__(stores_text=True)
        self._store = open_store(location, options)

    @classmethod
    def class_name(cls) -> str:
        """The name under which LlamaIndex serialises it."""
        return "VecpressVectorStore"

    @property
    def store(self) -> Store:
        """The store underneath."""
        return self._store

    @property
    def client(self) -> Store:
        """The store underneath, by LlamaIndex's name for it."""
        return self._store

    def __getstate__(self) -> dict[str, Any]:
        # The base class would drop the store from the copy, and from this object too.
        raise UnsupportedError("a vector store cannot be pickled; open its location in the other process")

    # Bulk loads, which fit the codec of a new store

    @classmethod
    def from_nodes(cls, nodes: Sequence[BaseNode], embed_model: BaseEmbedding | None = None, **kwargs: Any) -> Self:
        """Open a store, and load nodes at once.

        Args:
            nodes: The nodes.
            embed_model: Embeds those that have no embedding. By default that of `Settings`.
            **kwargs: `location` and the constructor's other keywords.

        Returns:
            The vector store.
        """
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
        """Open a store, split documents as `VectorStoreIndex.from_documents` does, and load the nodes.

        Args:
            documents: The documents.
            embed_model: Embeds the nodes. By default that of `Settings`.
            transformations: What splits them. By default those of `Settings`.
            **kwargs: `location` and the constructor's other keywords.

        Returns:
            The vector store.
        """
        nodes = run_transformations(documents, transformations or Settings.transformations)
        return cls.from_nodes(nodes, embed_model, **kwargs)

    def as_index(self, embed_model: BaseEmbedding | None = None, **kwargs: Any) -> VectorStoreIndex:
        """Make an index that knows which documents the store holds, so that `refresh_ref_docs` works.

        It reads every node once. `VectorStoreIndex.from_vector_store` reads none, and takes each document for new.

        Args:
            embed_model: Embeds queries and new nodes. By default that of `Settings`.
            **kwargs: The other keywords of `VectorStoreIndex`.

        Returns:
            The index.
        """
        index = VectorStoreIndex.from_vector_store(self, embed_model, **kwargs)
        sources = (to_node(record).source_node for record in self.store.iterate(vectors=False))
        index.docstore.set_document_hashes({it.node_id: it.hash or "unknown" for it in sources if it})
        return index

    # Saving a store that is in memory

    def persist(self, persist_path: str, fs: Any = None) -> None:
        """Copy the store beside the index's other files, unless it has a location of its own.

        Args:
            persist_path: The file that LlamaIndex names. The copy is a folder of that name, ending in `.vecpress`.
            fs: LlamaIndex's file system, which must be the local one.

        Raises:
            UnsupportedError: `fs` is not local.
        """
        if self.store.location != IN_MEMORY and not self.store.location.endswith(COPY_SUFFIX):
            return
        if fs is not None and "file" not in fs.protocol:
            raise UnsupportedError("an in-memory store can be persisted only to a local folder")
        self.store.save(f"faiss:{Path(persist_path).with_suffix(COPY_SUFFIX)}", replace=True)

    @classmethod
    def from_persist_dir(
        cls, persist_dir: str | os.PathLike[str] = DEFAULT_PERSIST_DIR, namespace: str = "default"
    ) -> Self:
        """Open the copy that `persist` made. Later writes go straight to it.

        Args:
            persist_dir: The folder that the storage context was persisted to.
            namespace: The vector store's name in that context.

        Returns:
            The vector store.

        Raises:
            InputError: There is no copy there.
        """
        return cls(f"faiss:{Path(persist_dir, f'{namespace}__vector_store{COPY_SUFFIX}')}", create=False)

    # Writes and reads

    def add(self, nodes: Sequence[BaseNode], **kwargs: Any) -> list[str]:
        """Add nodes. Each replaces a node of the same id.

        It also replaces an earlier copy of the same chunk of its document, if the store has `index="memory"` or was
        migrated from a folder.

        Args:
            nodes: Nodes with embeddings.
            **kwargs: Hints that LlamaIndex passes to every store. None is needed here.

        Returns:
            Their ids.

        Raises:
            InputError: A node has no embedding.
        """
        for node in nodes:
            if node.embedding is None:
                raise InputError(f"the node {node.node_id!r} has no embedding")
        return self._write(self.store.upsert, nodes, [node.embedding for node in nodes])

    def delete(self, ref_doc_id: str, **delete_kwargs: Any) -> None:
        """Delete a document's nodes.

        Args:
            ref_doc_id: The document's id.
            **delete_kwargs: Hints that LlamaIndex passes to every store. None is needed here.
        """
        self.store.delete(where={SOURCE: ref_doc_id})

    def delete_nodes(
        self, node_ids: list[str] | None = None, filters: MetadataFilters | None = None, **delete_kwargs: Any
    ) -> None:
        """Delete the nodes that have one of `node_ids` and pass `filters`.

        Args:
            node_ids: The nodes' ids.
            filters: Conditions on their metadata.
            **delete_kwargs: Hints that LlamaIndex passes to every store. None is needed here.

        Raises:
            InputError: Neither `node_ids` nor `filters` is given.
        """
        self.store.delete(None if node_ids is None else stored_ids(self.store, node_ids), where=to_where(filters))

    def clear(self) -> None:
        """Delete every node."""
        self.store.clear()

    def get_nodes(self, node_ids: list[str] | None = None, filters: MetadataFilters | None = None) -> list[BaseNode]:
        """Read the nodes that have one of `node_ids` and pass `filters`; with neither, all of them.

        Args:
            node_ids: The nodes' ids.
            filters: Conditions on their metadata.

        Returns:
            The nodes, without their embeddings.
        """
        where = to_where(filters)
        if node_ids is None:
            return list(map(to_node, self.store.iterate(where, vectors=False)))
        ids = stored_ids(self.store, node_ids)
        if where:
            return list(map(to_node, self.store.iterate({**where, "$id": {"$in": ids}}, vectors=False)))
        return list(map(to_node, self.store.get(ids, vectors=False)))

    def get(self, text_id: str) -> list[float]:
        """Decode a node's embedding.

        Args:
            text_id: The node's id.

        Returns:
            The embedding.

        Raises:
            KeyError: There is no such node.
        """
        for record in self.store.get(stored_ids(self.store, [text_id])):
            if record.vector is not None:
                return list(record.vector.tolist())
        raise KeyError(text_id)

    def query(self, query: VectorStoreQuery, **kwargs: Any) -> VectorStoreQueryResult:
        """Find the nearest nodes.

        Args:
            query: The embedding, the number of nodes, the filters and the mode, which is default or mmr.
            **kwargs: A retriever's `vector_store_kwargs`: `exact` and `candidates` as for `Store.search`, and for MMR
                `mmr_threshold`, and `mmr_prefetch_k` or `mmr_prefetch_factor`.

        Returns:
            The nodes, with their cosines from 0 to 1.

        Raises:
            UnsupportedError: The mode is another.
            InputError: The query has no embedding, or a keyword is unknown.
        """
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
        """The async form of `add`, with the same arguments."""
        return await to_thread(self.add, nodes, **kwargs)

    async def adelete(self, ref_doc_id: str, **delete_kwargs: Any) -> None:
        """The async form of `delete`, with the same arguments."""
        await to_thread(self.delete, ref_doc_id, **delete_kwargs)

    async def adelete_nodes(
        self, node_ids: list[str] | None = None, filters: MetadataFilters | None = None, **delete_kwargs: Any
    ) -> None:
        """The async form of `delete_nodes`, with the same arguments."""
        await to_thread(self.delete_nodes, node_ids, filters, **delete_kwargs)

    async def aclear(self) -> None:
        """The async form of `clear`, with the same arguments."""
        await to_thread(self.clear)

    async def aget_nodes(
        self, node_ids: list[str] | None = None, filters: MetadataFilters | None = None
    ) -> list[BaseNode]:
        """The async form of `get_nodes`, with the same arguments."""
        return await to_thread(self.get_nodes, node_ids, filters)

    async def aquery(self, query: VectorStoreQuery, **kwargs: Any) -> VectorStoreQueryResult:
        """The async form of `query`, with the same arguments."""
        return await to_thread(self.query, query, **kwargs)

    def _write(self, write: Callable[..., object], nodes: Sequence[BaseNode], vectors: list[Any]) -> list[str]:
        ids = [node.node_id for node in nodes]
        if ids:
            repeated = self._earlier_copies(nodes)
            write(stored_ids(self.store, ids), vectors, list(map(node_text, nodes)), list(map(node_metadata, nodes)))
            self.store.delete(repeated)
        return ids

    def _earlier_copies(self, nodes: Sequence[BaseNode]) -> list[Id]:
        """An index without its docstore splits an unchanged document again, and gives the same chunks new ids.

        A database's own index may have to scan for them, which is worth it only if our migration dropped the docstore.
        """
        manifest = self.store.manifest
        if manifest is None or (manifest.index == "database" and FOLDER_KEY not in manifest.carried):
            return []
        keys, ids = set(filter(None, map(chunk_key, nodes))), {node.node_id for node in nodes}
        stored = self.store.iterate({SOURCE: {"$in": list({key[0] for key in keys})}}, vectors=False) if keys else ()
        return [record.id for record in stored if str(record.id) not in ids and chunk_key(to_node(record)) in keys]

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
