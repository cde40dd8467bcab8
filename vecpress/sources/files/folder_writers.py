"""The way back to a framework's own folder: plain floats, in the files that its FAISS or simple store loads.

Like the frameworks, these writers hold the whole collection in memory.
"""

import base64
import json
import pickle
from abc import abstractmethod
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import faiss
import numpy as np

from vecpress import blobs
from vecpress.arrays import Metric, unit_rows
from vecpress.errors import MissingExtraError
from vecpress.records import Batch, Content
from vecpress.sources.files import llama_index
from vecpress.sources.files.base import ATTACHMENTS, FileWriter, make_durable


class FolderWriter(FileWriter):
    """Writes the folder `path` as `origin` describes it, which is what that folder's reader put in `carried`."""

    def __init__(self, path: Path, origin: Mapping[str, Any], dim: int, metric: Metric) -> None:
        path.mkdir(exist_ok=True)
        self._path, self._origin, self._normalizes = path, origin, metric == "cosine"
        by_distance = (origin["metric"] if self._normalizes else metric) == "l2"
        self._flat = faiss.IndexFlatL2(dim) if by_distance else faiss.IndexFlatIP(dim)
        self._embedded: list[Content] = []  # in the order of the index's rows
        self._vectorless: list[Content] = []

    @abstractmethod
    def _write_files(self) -> None: ...

    def write(self, batch: Batch) -> None:
        for record in batch:
            contents = self._vectorless if record.vector is None else self._embedded
            contents.append((record.id, record.document, record.metadata))
        vectors = batch.vectors if batch.has_vector is None else batch.vectors[batch.has_vector]
        self._flat.add(unit_rows(vectors) if self._normalizes else vectors)

    def finish(self) -> None:
        self._write_files()
        blobs.sync_folder(self._path)

    def close(self) -> None:
        self._flat.reset()

    @property
    def _ids(self) -> dict[int, Any]:
        """The id of each label."""
        return {label: content[0] for label, content in enumerate(self._embedded)}

    def _save(self, name: str, data: Any) -> None:
        with (self._path / name).open("wb") as file:
            file.write(data)
            make_durable(file)

    def _save_json(self, name: str, value: Any) -> None:
        self._save(name, json.dumps(value).encode())

    def _save_index(self, name: str, id_map: Any = None) -> None:
        """`id_map` is the FAISS class, if any, that the framework wraps round its index."""
        index = self._flat
        if id_map:
            index = id_map(faiss.IndexFlat(index.d, index.metric_type))
            index.add_with_ids(self._flat.reconstruct_n(), np.arange(self._flat.ntotal))
        self._save(name, faiss.serialize_index(index))


class _LangChainWriter(FolderWriter):
    def _write_files(self) -> None:
        try:
            from langchain_community.docstore.in_memory import InMemoryDocstore
            from langchain_core.documents import Document
        except ModuleNotFoundError as error:
            raise MissingExtraError("a LangChain folder needs its classes: pip install langchain-community") from error
        documents = {str(id): Document(text or "", id=id, metadata=metadata) for id, text, metadata in self._embedded}
        self._save_index(f"{self._origin['name']}.faiss")
        self._save(f"{self._origin['name']}.pkl", pickle.dumps((InMemoryDocstore(documents), self._ids)))


class _HaystackWriter(FolderWriter):
    def _write_files(self) -> None:
        ids = self._ids
        vectors = [*self._flat.reconstruct_n().tolist(), *[None] * len(self._vectorless)]
        documents = list(map(self._document, [*self._embedded, *self._vectorless], vectors))
        labels = {"id_map": ids, "inverse_id_map": {id: label for label, id in ids.items()}, "next_id": len(ids)}
        self._save_index(f"{self._origin['name']}.faiss", faiss.IndexIDMap)
        self._save_json(f"{self._origin['name']}.json", {"documents": documents} | labels)

    @staticmethod
    def _document(content: Content, vector: list[float] | None) -> dict[str, Any]:
        id, text, metadata = content
        attachments = dict(metadata.get(ATTACHMENTS, {}))
        if blob := attachments.get("blob"):
            attachments["blob"] = blob | {"data": list(base64.b64decode(blob["data"]))}
        meta = {key: value for key, value in metadata.items() if key != ATTACHMENTS}
        return {"id": id, "content": text, "meta": meta, "embedding": vector} | attachments


class _LlamaIndexWriter(FolderWriter):
    def _write_files(self) -> None:
        ids, kind, index_id = self._ids, self._origin["store"], self._origin["index_id"]
        entries = {id: llama_index.docstore_entry(id, text, metadata) for id, text, metadata in self._embedded}
        nodes = {id: entry["__data__"] for id, entry in entries.items()}
        sources = {id: source for id, node in nodes.items() if (source := llama_index.source_of(node))}
        hashes: dict[Any, Any] = {id: {"ref_doc_id": source["node_id"]} for id, source in sources.items()}
        documents: dict[str, Any] = {}
        for id, source in sources.items():
            hashes[source["node_id"]] = {"doc_hash": source.get("hash")}
            info = documents.setdefault(source["node_id"], {"node_ids": [], "metadata": source.get("metadata", {})})
            info["node_ids"].append(id)
        docstore = {"docstore/data": entries, "docstore/metadata": hashes, "docstore/ref_doc_info": documents}
        self._save_json("docstore.json", docstore)
        keys = ids if kind == "faiss" else {id: id for id in nodes}  # what the vector store's searches return
        index = {"__type__": "vector_store", "__data__": json.dumps({"index_id": index_id, "nodes_dict": keys})}
        self._save_json("index_store.json", {"index_store/data": {index_id: index}})
        self._save_json("graph_store.json", {"graph_dict": {}})
        name = f"default__{llama_index.SUFFIX}"
        if kind == "simple":
            self._save_json(name, self._simple_store())
        else:
            self._save_index(name, faiss.IndexIDMap2 if kind == "faiss-map" else None)
        if kind == "faiss-map":
            labels = {id: label for label, id in ids.items()}
            self._save_json("id_map.json", {"node_id_to_faiss_id_map": labels, "faiss_id_to_node_id_map": ids})

    def _simple_store(self) -> dict[str, Any]:
        fields = {id: {key: it[key] for key in it if key != "_node_content"} for id, _, it in self._embedded}
        return {
            "embedding_dict": dict(zip(fields, self._flat.reconstruct_n().tolist(), strict=True)),
            "text_id_to_ref_doc_id": {id: it.get("ref_doc_id", "None") for id, it in fields.items()},
            "metadata_dict": fields,
        }


WRITERS: dict[str, type[FolderWriter]] = {
    "langchain": _LangChainWriter,
    "haystack": _HaystackWriter,
    "llama_index": _LlamaIndexWriter,
}
