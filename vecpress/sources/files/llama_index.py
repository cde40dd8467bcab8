"""A folder from LlamaIndex's `StorageContext.persist`, with its simple vector store or with FAISS."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import orjson

from vecpress.arrays import Floats
from vecpress.errors import InputError
from vecpress.records import Batch, Content, Id, Metadata
from vecpress.sources.base import Picks
from vecpress.sources.files.base import FOLDER_KEY, FileSource, chunks, listed, reading, unreadable_rows
from vecpress.sources.files.cells import json_value, stack_vectors, usual_length
from vecpress.sources.files.faiss_index import StockIndex

SUFFIX = "vector_store.json"
EMPTY_STORE_BYTES = 100  # LlamaIndex always writes a store for images, which is this small when it is unused
RELATIONSHIPS = {"SOURCE": "1", "PREVIOUS": "2", "NEXT": "3", "PARENT": "4", "CHILD": "5"}
NODE_CLASSES = {"1": "TextNode", "2": "ImageNode", "3": "IndexNode", "5": "Node"}  # by the docstore's numbers for them


class LlamaIndexFolder(FileSource):
    """Records take the layout that LlamaIndex gives them in any vector database, with the node in `_node_content`."""

    kind = "a LlamaIndex folder"

    def __init__(self, path: Path, picks: Picks) -> None:
        super().__init__(path, sorted(path.glob("*.json")))
        self._refuse_picks(picks, "vector")
        stores = {
            file.name.removesuffix(SUFFIX).rstrip("_") or "default": file
            for file in sorted(path.glob(f"*{SUFFIX}"), reverse=True)  # newer releases leave the older name behind
            if file.stat().st_size > EMPTY_STORE_BYTES or not _is_json(file)
        }
        if not stores:
            raise InputError(f"{path} holds LlamaIndex nodes but no vectors. If they are in a database, name that")
        if (chosen := picks.vector or "default") not in stores:
            raise InputError(
                f"{path} has no vector store {chosen!r}; choose one of {listed(list(stores))} with --vector"
            )
        docstore = next(file for name in ("docstore.json", "doc_store.json") if (file := path / name).exists())
        self._note(
            f"Ids, text and metadata are those of the nodes in {docstore.name}; vectors, {stores[chosen].name}'s."
        )
        nodes = self._load(docstore).get("docstore/data", {})
        contents = {id: _content(id, self._data(entry), entry.get("__type__")) for id, entry in nodes.items()}
        self._indexes = self._load(file)["index_store/data"] if (file := path / "index_store.json").exists() else {}
        self._stock = None if _is_json(stores[chosen]) else StockIndex(stores[chosen])
        if self._stock:
            self.dim, self.metric, self.lossy = self._stock.dim, self._stock.metric, self._stock.lossy
            self._ids = self._node_ids(path)
            self._records = self._stock.labelled(self._ids, contents)
        else:
            embeddings = self._embeddings(stores[chosen])
            cells = [vector if id in contents else None for id, vector in embeddings.items()]
            self.dim, self.metric = usual_length(list(embeddings.values())[:64]) or 1, "cosine"
            self._vectors = stack_vectors(cells, self.dim) if cells else unreadable_rows(0, self.dim)
            self._records = [(row, contents.get(id, (id, None, {}))) for row, id in enumerate(embeddings)]
        store = "faiss-map" if (path / "id_map.json").exists() else "faiss" if self._stock else "simple"
        index_id = next((id for id, it in self._indexes.items() if it["__type__"] == "vector_store"), "vector_index")
        origin = {"framework": "llama_index", "store": store, "index_id": index_id, "metric": self.metric}
        self.carried = {FOLDER_KEY: origin}
        self.extras = sorted(stores.keys() - {chosen})
        if contents.keys() - {content[0] for _, content in self._records}:
            self.extras.append("unembedded-nodes")  # such as the parents that a hierarchical retriever looks up

    def __len__(self) -> int:
        return len(self._records)

    def own_top(self, queries: Floats, k: int) -> list[list[Id]] | None:
        return self._stock.top_ids(queries, k, self._ids) if self._stock else None

    def _batches(self, batch_size: int) -> Iterator[Batch]:
        if self._stock:
            yield from self._stock.with_records(self._records, batch_size)
            return
        for chunk in chunks(self._records, batch_size):
            ids, documents, metadata = zip(*(content for _, content in chunk), strict=True)
            yield Batch(ids, self._vectors[[row for row, _ in chunk]], documents, metadata)

    def _load(self, path: Path) -> Any:
        with reading(path, "LlamaIndex's JSON"):
            return self._parse_json(path.read_bytes())

    def _data(self, entry: dict[str, Any]) -> Any:
        data = entry["__data__"]
        return self._parse_json(data.encode()) if isinstance(data, str) else data

    def _embeddings(self, path: Path) -> Any:
        store = _snake_case(self._load(path))
        if "embedding_dict" not in store:
            raise InputError(f"{path} has no embedding_dict, so it is not LlamaIndex's simple vector store")
        return store["embedding_dict"]

    def _node_ids(self, folder: Path) -> dict[int, Any]:
        """The node id of each FAISS label."""
        if (folder / "id_map.json").exists():  # FaissMapVectorStore's
            pairs = self._load(folder / "id_map.json")["faiss_id_to_node_id_map"]
        else:
            indexes = map(self._data, self._indexes.values())
            pairs = {label: id for index in indexes for label, id in index.get("nodes_dict", {}).items()}
        return {int(label): id for label, id in pairs.items() if label.isdecimal()}


def _is_json(path: Path) -> bool:
    """With FAISS, the file of the same name is a binary index."""
    with path.open("rb") as file:
        return file.read(1) == b"{"


def source_of(node: dict[str, Any]) -> dict[str, Any]:
    """What a node says of the document that it came from; empty if it has none."""
    return dict(node.get("relationships", {}).get(RELATIONSHIPS["SOURCE"], {}))


def docstore_entry(id: Id, text: str | None, metadata: Metadata) -> dict[str, Any]:
    """A record as the docstore holds it."""
    node = orjson.loads(metadata["_node_content"]) if "_node_content" in metadata else {"metadata": metadata}
    kind = metadata.get("_node_type", "TextNode")
    node |= {"id_": id} | ({"text_resource": {"text": text}} if kind == "Node" else {"text": text or ""})
    return {"__data__": node, "__type__": {name: number for number, name in NODE_CLASSES.items()}.get(kind, "1")}


def _content(id: str, stored: dict[str, Any], stored_type: Any) -> Content:
    """The inverse of `docstore_entry`."""
    node = _current(id, stored)
    node.pop("embedding", None)
    text = node.pop("text") if "text" in node else (node.pop("text_resource", None) or {}).get("text")
    parent = source_of(node).get("node_id", "None")
    kind = node.get("class_name") or NODE_CLASSES.get(stored_type, "TextNode")
    own = {"_node_content": orjson.dumps(node).decode(), "_node_type": kind}
    parents = dict.fromkeys(("document_id", "doc_id", "ref_doc_id"), parent)
    return id, text, parents | json_value(node.get("metadata") or {}) | own | {"ref_doc_id": parent}


def _current(id: str, stored: dict[str, Any]) -> dict[str, Any]:
    """A node as today's LlamaIndex writes it, also from release 0.6 and from LlamaIndex.TS."""
    node: dict[str, Any] = _snake_case(stored) | {"id_": id}
    place = node.pop("node_info", None) or {}
    node |= {f"{end}_char_idx": place[end] for end in ("start", "end") if end in place}
    if "extra_info" in node:
        node["metadata"] = node.pop("extra_info") or {}
    if "relationships" in node:
        related = (node["relationships"] or {}).items()
        node["relationships"] = {RELATIONSHIPS.get(kind, kind): _related(other) for kind, other in related}
    return node


def _related(other: Any) -> Any:
    if isinstance(other, list):
        return list(map(_related, other))
    if isinstance(other, str):
        return {"node_id": other}
    return {"node_id": other["nodeId"], "metadata": other.get("metadata", {})} if "nodeId" in other else other


def _snake_case(fields: dict[str, Any]) -> dict[str, Any]:
    return {key if key.islower() else re.sub("(?=[A-Z])", "_", key).lower(): value for key, value in fields.items()}
