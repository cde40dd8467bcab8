"""The main job, through the installed package: shrink an index, verify it and search it; then each named extra.

check.py copies this file to an empty folder, with wordnet.parquet.
"""

import json
import os
import subprocess
import sys
import sysconfig
from pathlib import Path

import faiss
import numpy as np

import vecpress

RANDOM = np.random.default_rng(0)
VECTORS = (RANDOM.standard_normal((2000, 96)) / np.sqrt(np.arange(1, 97))).astype(np.float32)
faiss.normalize_L2(VECTORS)
QUERY = VECTORS[7].tolist()


def command(*arguments, status=0):
    program = Path(sysconfig.get_path("scripts"), "vecpress")
    run = subprocess.run([program, *arguments], capture_output=True, encoding="utf-8")
    assert run.returncode == status, run.stdout + run.stderr
    return run.stdout + run.stderr if status else run.stdout


def migrate_and_search(source, target):
    command("migrate", source, target)
    command("verify", source, target)
    assert json.loads(command("info", target, "--json"))["count"] == len(VECTORS)
    with vecpress.open(target) as store:
        assert store.codec.code_size <= VECTORS[0].nbytes / 4
        assert store.search(QUERY, k=3)[0].id == 7


def database(target):
    migrate_and_search("plain.faiss", target)
    with vecpress.open(target) as store:
        store.upsert(["new"], -VECTORS[7:8], ["text"], [{"year": 2024}])
        assert [hit.document for hit in store.search(QUERY, where={"year": {"$gte": 2020}})] == ["text"]


def postgres():
    """No server runs here. The driver loads, and looks for a socket in the working folder."""
    assert ".s.PGSQL" in command("info", f"postgresql:///db?host={Path.cwd()}#docs", status=2)


def parquet():
    assert vecpress.migrate("wordnet.parquet", "faiss:wordnet")
    command("verify", "wordnet.parquet", "faiss:wordnet")


def evaluate():
    Path("beir/qrels").mkdir(parents=True)
    for part, vectors in (("corpus", VECTORS), ("queries", VECTORS[:20])):
        np.save(f"beir/{part}.npy", vectors)
        Path(f"beir/{part}.jsonl").write_text("".join(f'{{"_id": "{row}"}}\n' for row in range(len(vectors))))
    labels = "".join(f"{row}\t{row}\t1\n" for row in range(20))
    Path("beir/qrels/test.tsv").write_text(f"query-id\tcorpus-id\tscore\n{labels}")
    assert json.loads(command("eval", "beir", "--codec", "trellis", "--json"))["codecs"][0]["ndcg"] == 1


def plot():
    command("advise", "plain.faiss", "--report", "advice.html")
    assert "<svg" in Path("advice.html").read_text(encoding="utf-8")


def langchain():
    from langchain_core.embeddings import DeterministicFakeEmbedding

    from vecpress.frameworks.langchain import VecpressVectorStore

    store = VecpressVectorStore.from_texts(["a", "b"], DeterministicFakeEmbedding(size=32), [{"n": 1}, {"n": 2}])
    assert store.as_retriever(search_type="mmr").invoke("b")[0].metadata == {"n": 2}


def llama_index():
    from llama_index.core import MockEmbedding, QueryBundle, VectorStoreIndex
    from llama_index.core.schema import TextNode

    from vecpress.frameworks.llama_index import VecpressVectorStore

    nodes = [TextNode(text=str(row), embedding=vector) for row, vector in enumerate(VECTORS[:50].tolist())]
    index = VectorStoreIndex.from_vector_store(VecpressVectorStore.from_nodes(nodes), MockEmbedding(len(QUERY)))
    for mode in ("default", "mmr"):
        assert (
            index.as_retriever(vector_store_query_mode=mode).retrieve(QueryBundle("", embedding=QUERY))[0].text == "7"
        )


def haystack():
    os.environ["HAYSTACK_TELEMETRY_ENABLED"] = "False"
    from haystack import Document, Pipeline

    from vecpress.frameworks.haystack import VecpressDocumentStore, VecpressEmbeddingRetriever

    store = VecpressDocumentStore.from_documents([Document(str(row), embedding=VECTORS[row]) for row in range(50)])
    pipeline = Pipeline()
    pipeline.add_component("retriever", VecpressEmbeddingRetriever(store))
    assert Pipeline.loads(pipeline.dumps()).run({"query_embedding": QUERY})["retriever"]["documents"][0].id == "7"


def bare():
    """With no extra installed, each feature that needs one names it."""
    assert '".[qdrant]"' in command("migrate", "plain.faiss", "qdrant:db#docs", status=2)
    assert '".[chroma]"' in command("migrate", "plain.faiss", "chroma:db#docs", status=2)
    assert '".[parquet]"' in command("migrate", "wordnet.parquet", "faiss:wordnet", status=2)
    for extra in ("langchain", "llama-index", "haystack"):
        importing = [sys.executable, "-c", f"import vecpress.frameworks.{extra.replace('-', '_')}"]
        assert f'".[{extra}]"' in subprocess.run(importing, capture_output=True, text=True).stderr


def read_only():
    """The folders really were closed to this process, and stayed as they were."""
    package = Path(vecpress.__file__).parent
    assert not os.access(package, os.W_OK)
    assert not list(package.rglob("*.nbi"))
    assert not list(Path.home().iterdir())


JOBS = {
    "core": lambda: database("faiss:small"),
    "qdrant": lambda: database("qdrant:qdrant-db#docs"),
    "chroma": lambda: database("chroma:chroma-db#docs"),
    "postgres": postgres,
    "parquet": parquet,
    "eval": evaluate,
    "plot": plot,
    "langchain": langchain,
    "llama-index": llama_index,
    "haystack": haystack,
    "bare": bare,
    "read-only": read_only,
}

if __name__ == "__main__":
    assert Path(vecpress.__file__).is_relative_to(sys.prefix), vecpress.__file__
    plain = faiss.IndexFlatIP(VECTORS.shape[1])
    plain.add(VECTORS)
    faiss.write_index(plain, "plain.faiss")
    for job in sys.argv[1:]:
        print(f"  {job}", flush=True)
        JOBS[job]()
