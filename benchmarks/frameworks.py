"""Time a query through each framework, against its own FAISS flat store and `Store.search`; and loads, by size."""

import time
from collections import deque
from collections.abc import Callable
from functools import partial
from typing import Any

import faiss
import haystack
import numpy as np
from haystack_integrations.components.retrievers.faiss import FAISSEmbeddingRetriever
from haystack_integrations.document_stores.faiss import FAISSDocumentStore
from langchain_community.vectorstores import FAISS
from langchain_core.embeddings import Embeddings
from llama_index.core import MockEmbedding, QueryBundle, StorageContext, VectorStoreIndex
from llama_index.core.schema import NodeRelationship, RelatedNodeInfo, TextNode
from llama_index.core.vector_stores import VectorStoreQuery
from llama_index.vector_stores.faiss import FaissVectorStore

import vecpress
from benchmarks.harness import FILES, best_times, command_line, report
from vecpress.arrays import unit_rows
from vecpress.frameworks import langchain, llama_index
from vecpress.frameworks.haystack import VecpressDocumentStore, VecpressEmbeddingRetriever

K, QUERIES, FLAT_QUERIES = 10, 200, 20
Vector = list[float]
Row = tuple[str, str, Vector, dict[str, Any]]  # id, text, embedding, metadata
Calls = dict[str, Callable[[Vector], Any]]


class Ready(Embeddings):
    """Embedding is no part of what is timed, so a query's "text" is its vector."""

    def embed_documents(self, texts: list[Any]) -> list[Vector]:
        return texts

    def embed_query(self, text: Any) -> Vector:
        return text


class LangChain:
    def __init__(self, rows: list[Row]) -> None:
        ids, texts, vectors, metadata = map(list, zip(*rows, strict=True))
        self.arguments = list(zip(texts, vectors, strict=True)), Ready(), metadata, ids

    def ours(self) -> Any:
        return langchain.VecpressVectorStore.from_embeddings(*self.arguments)

    def flat(self) -> Any:
        return FAISS.from_embeddings(*self.arguments)

    def add_one(self, store: Any) -> None:
        store.add_embeddings(self.arguments[0][:1], self.arguments[2][:1], self.arguments[3][:1])

    def calls(self, store: Any) -> Calls:
        return {
            "`similarity_search`": partial(store.similarity_search, k=K),
            "retriever": store.as_retriever(search_kwargs={"k": K}).invoke,
        }


class LlamaIndex:
    def __init__(self, rows: list[Row]) -> None:
        self.model = MockEmbedding(len(rows[0][2]))
        self.nodes = [
            TextNode(
                id_=id,
                text=text,
                embedding=vector,
                metadata=metadata,
                relationships={NodeRelationship.SOURCE: RelatedNodeInfo(node_id=f"source of {id}")},
            )
            for id, text, vector, metadata in rows
        ]

    def ours(self) -> Any:
        return llama_index.VecpressVectorStore.from_nodes(self.nodes)

    def flat(self) -> Any:
        context = StorageContext.from_defaults(vector_store=FaissVectorStore(faiss.IndexFlatL2(self.model.embed_dim)))
        return VectorStoreIndex(self.nodes, storage_context=context, embed_model=self.model)

    def add_one(self, store: Any) -> None:
        store.add(self.nodes[:1])

    def calls(self, store: Any) -> Calls:
        index = store if isinstance(store, VectorStoreIndex) else VectorStoreIndex.from_vector_store(store, self.model)
        vector_store, retriever = index.vector_store, index.as_retriever(similarity_top_k=K)
        return {
            "`query`": lambda query: vector_store.query(VectorStoreQuery(query, K)),
            "retriever": lambda query: retriever.retrieve(QueryBundle("", embedding=query)),
        }


class Haystack:
    def __init__(self, rows: list[Row]) -> None:
        self.documents = [haystack.Document(id, text, meta=meta, embedding=vector) for id, text, vector, meta in rows]

    def ours(self) -> Any:
        return VecpressDocumentStore.from_documents(self.documents)

    def flat(self) -> Any:
        store = FAISSDocumentStore(embedding_dim=len(self.documents[0].embedding))
        store.write_documents(self.documents)
        return store

    def add_one(self, store: Any) -> None:
        store.write_documents(self.documents[:1], haystack.document_stores.types.DuplicatePolicy.OVERWRITE)

    def calls(self, store: Any) -> Calls:
        kind = FAISSEmbeddingRetriever if isinstance(store, FAISSDocumentStore) else VecpressEmbeddingRetriever
        return {"retriever": kind(document_store=store, top_k=K).run}


FRAMEWORKS = LangChain, LlamaIndex, Haystack


def as_rows(texts: list[str], vectors: np.ndarray) -> list[Row]:
    pairs = enumerate(zip(texts, vectors.tolist(), strict=False))
    return [(f"doc-{row}", text, vector, {"source": "wordnet", "line": row}) for row, (text, vector) in pairs]


def queries_near(vectors: np.ndarray) -> list[Vector]:
    """Each lies between two documents, so that all the rows can be stored and no query is one of them."""
    pairs = np.random.default_rng(0).integers(len(vectors), size=(QUERIES, 2))
    return list(unit_rows(vectors[pairs].sum(axis=1)).tolist())


def milliseconds(jobs: dict[str, tuple[Callable[[Vector], Any], list[Vector]]]) -> dict[str, float]:
    """Each job's time for one query. Answers are dropped as they come, as in a server."""
    loops = {name: partial(lambda ask, queries: deque(map(ask, queries), 0), *job) for name, job in jobs.items()}
    return {name: 1000 * best / len(jobs[name][1]) for name, best in best_times(loops, rounds=7).items()}


def against_flat(texts: list[str], vectors: np.ndarray) -> list[list[object]]:
    rows, queries, table = as_rows(texts, vectors), queries_near(vectors), []
    nearest = np.argpartition(-np.float32(queries) @ vectors.T, K, axis=1)[:, :K]
    for kind in FRAMEWORKS:
        framework = kind(rows)
        ours, flat = framework.ours(), framework.calls(framework.flat())
        found = zip(ours.store.search(queries, K), nearest, strict=True)
        recall = np.mean([hit.metadata["line"] in true for hits, true in found for hit in hits])
        for name, ask in framework.calls(ours).items():
            search = partial(ours.store.search, k=K)
            jobs = {"flat": (flat[name], queries[:FLAT_QUERIES]), "ours": (ask, queries), "store": (search, queries)}
            ms = milliseconds(jobs)
            ratios = f"{ms['ours'] / ms['flat']:.3f}", f"{ms['ours'] / ms['store']:.2f}"
            table.append([kind.__name__, name, *(f"{t:.3f}" for t in ms.values()), *ratios, f"{recall:.3f}"])
    return table


def by_size(texts: list[str], vectors: np.ndarray, count: int) -> list[list[object]]:
    vectors = vectors[:count]
    rows, queries, table = as_rows(texts, vectors), queries_near(vectors), []
    ids, texts, _, metadata = map(list, zip(*rows, strict=True))

    def bare() -> Any:
        store = vecpress.open()
        store.load(ids, vectors, texts, metadata)
        return store

    def timed(load: Callable[[], Any]) -> tuple[Any, float]:
        best = float("inf")
        for _ in range(1 if count > 1000 else 3):
            start = time.perf_counter()
            loaded = load()
            best = min(best, time.perf_counter() - start)
        return loaded, 1000 * best

    _, bare_ms = timed(bare)
    for kind in FRAMEWORKS:
        framework = kind(rows)
        ours, load_ms = timed(framework.ours)
        ask = next(iter(framework.calls(ours).values()))
        ms = milliseconds({"ours": (ask, queries), "store": (partial(ours.store.search, k=K), queries)})
        add_ms = 1000 * best_times({"add": partial(framework.add_one, ours)}, rounds=20)["add"]
        figures = f"{load_ms:,.1f}", f"{load_ms / bare_ms:.2f}", f"{add_ms:.3f}", f"{ms['ours']:.3f}"
        table.append([f"{count:,}", kind.__name__, *figures, f"{ms['ours'] / ms['store']:.2f}"])
    return table


def main() -> None:
    parser = command_line(__doc__)
    parser.add_argument("--only", choices=["queries", "sizes"], help="one table; default: both")
    parser.add_argument("--rows", type=int, default=100_000)
    args = parser.parse_args()
    vecpress.set_threads(1)
    faiss.omp_set_num_threads(1)
    texts = (args.data / "wordnet.txt").read_text(encoding="utf-8").splitlines()[: args.rows]
    vectors = np.load(args.data / FILES["minilm"][0], mmap_mode="r")[: args.rows].astype(np.float32)
    by_size(texts, vectors, 1000)  # loads the kernels

    if args.only != "sizes":
        header = ["Framework", "Call", "FAISS flat", "vecpress", "`Store.search`", "÷ flat", "÷ `Store.search`"]
        report("frameworks", "queries", [*header, "Recall@10"], against_flat(texts, vectors), args.publish)
    if args.only != "queries":
        header = ["Rows", "Framework", "Load", "÷ `Store.load`", "Write one", "Query", "÷ `Store.search`"]
        table = [row for count in (1, 1000, args.rows) for row in by_size(texts, vectors, count)]
        report("frameworks", "sizes", header, table, args.publish)


if __name__ == "__main__":
    main()
