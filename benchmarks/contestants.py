"""Plain and compressed collections in Chroma and Qdrant's engine, behind one interface.

Each imports only its own library, so that `python -m benchmarks.contestants` can weigh a process that opens one.
"""

import json
import pickle
import sys
import time
from abc import ABC, abstractmethod
from collections.abc import Iterator
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from benchmarks.harness import resident

K, BATCH = 10, 5000
Window = tuple[int, int] | None  # a filter: the metadata's "n" is at least the first number, and below the second


class Records(NamedTuple):
    vectors: np.ndarray  # [n, dim]; a record's id is its row
    texts: list[str] | None = None  # with these come two metadata values

    def metadata(self, rows: range) -> list[dict[str, Any]] | None:
        return [{"n": row, "source": f"file-{row // 50}.txt"} for row in rows] if self.texts else None

    def batches(self, size: int) -> Iterator[tuple[range, np.ndarray, Any, Any]]:
        for start in range(0, len(self.vectors), size):
            rows, part = range(start, min(start + size, len(self.vectors))), slice(start, start + size)
            yield rows, self.vectors[part], self.texts and self.texts[part], self.metadata(rows)


class Sizes(NamedTuple):
    ram: int  # what a search needs in memory for the vectors
    disk: int  # the files of the vectors
    folder: int


def disk_bytes(*paths: Path) -> int:
    files = (file for path in paths for file in (path, *path.rglob("*")) if file.is_file())
    return sum(file.stat().st_blocks * 512 for file in files)


def chroma_sizes(folder: Path) -> Sizes:
    """Each graph has a folder, and is held in memory whole."""
    graphs = disk_bytes(*folder.glob("*/"))
    return Sizes(graphs, graphs, disk_bytes(folder))


def qdrant_sizes(folder: Path) -> Sizes:
    """In memory are the searched vectors, their graph and the ids."""
    cold = ("payload_storage", "payload_index", "vector_storage-code-*")
    segments = disk_bytes(*folder.glob("docs/segments"))
    on_disk = disk_bytes(*(path for name in cold for path in folder.glob(f"docs/segments/*/{name}")))
    return Sizes(segments - on_disk, segments, disk_bytes(folder))


class Collection(ABC):
    """In `folder`, or on the server at `url` that runs on it."""

    libraries: tuple[str, ...]

    def __init__(self, name: str, folder: Path, url: str | None = None, **options: Any) -> None:
        self.name, self.folder, self.url, self.options = name, folder, url, options

    @abstractmethod
    def load(self, records: Records) -> None:
        """Create it, and return once it is ready to be searched."""

    @abstractmethod
    def open(self) -> None: ...

    @abstractmethod
    def search(self, queries: np.ndarray, window: Window = None) -> list[list[int]]:
        """The ids for `queries` [n, dim]. Scores, text and metadata are fetched too."""

    @abstractmethod
    def sizes(self) -> Sizes: ...

    @abstractmethod
    def close(self) -> None: ...


class PlainChroma(Collection):
    libraries = ("chromadb",)

    def load(self, records: Records) -> None:
        self.open()
        for rows, vectors, texts, metadata in records.batches(BATCH):
            self._collection.add(list(map(str, rows)), vectors, metadata, texts)

    def open(self) -> None:
        import chromadb

        self._client = chromadb.HttpClient(self.url) if self.url else chromadb.PersistentClient(self.folder)
        graph = {"hnsw": {"space": "cosine"}}
        self._collection = self._client.get_or_create_collection("docs", configuration=graph, embedding_function=None)

    def search(self, queries: np.ndarray, window: Window = None) -> list[list[int]]:
        found = self._collection.query(queries, n_results=K, where=where_of(window))
        return [list(map(int, ids)) for ids in found["ids"]]

    def sizes(self) -> Sizes:
        return chroma_sizes(self.folder)

    def close(self) -> None:
        self._client.close()
        del self._client, self._collection


class PlainQdrant(Collection):
    """With one search thread, as vecpress runs the engine: that spares each query a hand-over."""

    libraries = ("qdrant_edge",)

    def load(self, records: Records) -> None:
        import qdrant_edge as edge

        (self.folder / "docs").mkdir(parents=True)
        stored = getattr(edge.VectorStorageDatatype, self.options.get("datatype", "Float32"))
        vectors = edge.EdgeVectorParams(records.vectors.shape[1], edge.Distance.Cosine, datatype=stored)
        small = edge.EdgeOptimizersConfig(indexing_threshold=1000)  # or 20,000 turbo4 vectors would get no graph
        config = edge.EdgeConfig(vectors, optimizers=small, on_disk_payload=True, max_search_threads=1)
        self._shard = shard = edge.EdgeShard.create(str(self.folder / "docs"), config)
        if records.texts:
            shard.update(edge.UpdateOperation.create_field_index("n", edge.PayloadSchemaType.Integer))
        for rows, batch, texts, metadata in records.batches(1024):
            payloads = [{"document": text, **own} for text, own in zip(texts, metadata, strict=True)] if texts else []
            points = map(edge.Point, rows, batch.tolist(), payloads or [None] * len(rows))
            shard.update(edge.UpdateOperation.upsert_points(list(points)))
        shard.optimize()
        shard.flush()

    def open(self) -> None:
        import qdrant_edge as edge

        self._shard = edge.EdgeShard.load(str(self.folder / "docs"))

    def search(self, queries: np.ndarray, window: Window = None) -> list[list[int]]:
        import qdrant_edge as edge

        passing = window and edge.Filter([edge.FieldCondition("n", range=edge.RangeFloat(gte=window[0], lt=window[1]))])
        nearest = map(edge.Query.Nearest, queries.tolist())
        found = (self._shard.search(edge.SearchRequest(each, K, filter=passing, with_payload=True)) for each in nearest)
        return [[(point.id, point.score, point.payload)[0] for point in points] for points in found]

    def sizes(self) -> Sizes:
        return qdrant_sizes(self.folder)

    def close(self) -> None:
        self._shard.close()
        del self._shard


class Compressed(Collection):
    """`options` are those of `vecpress.open`, and the `scheme`."""

    @property
    def libraries(self) -> tuple[str, ...]:
        return "vecpress.store", {"chroma": "chromadb", "qdrant": "qdrant_edge"}.get(self.options["scheme"], "faiss")

    def load(self, records: Records) -> None:
        self.open(**{name: value for name, value in self.options.items() if name != "scheme"})
        rows = range(len(records.vectors))
        self.store.load(
            list(map(str, rows)) if self.options["scheme"] == "chroma" else rows, *records, records.metadata(rows)
        )

    def open(self, **options: Any) -> None:
        import vecpress

        scheme = self.options["scheme"]
        self.store = vecpress.open(f"{scheme}:{self.url or self.folder}{'#docs' * (scheme != 'faiss')}", **options)

    def search(self, queries: np.ndarray, window: Window = None) -> list[list[int]]:
        return [[int(hit.id) for hit in hits] for hits in self.store.search(queries, K, where_of(window))]

    def sizes(self) -> Sizes:
        """Beside the database's own: the index and the codecs in memory, and the saved index and the codecs on disk."""
        info, coders = self.store.info(), self.store.codebook.coders
        ram, disk, folder = (chroma_sizes if self.options["scheme"] == "chroma" else qdrant_sizes)(self.folder)
        saved = disk_bytes(*self.folder.rglob("*.index")) + sum(len(coder.to_state()) for coder in coders)
        return Sizes(ram + info["ram_bytes"], disk + saved, folder)

    def close(self) -> None:
        self.store.close()
        del self.store


def where_of(window: Window) -> Any:
    return window and {"$and": [{"n": {"$gte": window[0]}}, {"n": {"$lt": window[1]}}]}


def weigh(collection: Collection, queries: np.ndarray) -> dict[str, float]:
    """The seconds to the first answer, on the first opening and on a second; and the process's bytes in between."""
    for library in collection.libraries:
        import_module(library)
    measured = {}
    for opening in "first", "again":
        start = time.perf_counter()
        collection.open()
        collection.search(queries[:1])
        measured[opening] = time.perf_counter() - start
        if opening == "first":
            for query in queries:
                collection.search(query[None])
            measured["process"] = resident()
        collection.close()
    return measured


if __name__ == "__main__":
    print(json.dumps(weigh(*pickle.load(sys.stdin.buffer))))
