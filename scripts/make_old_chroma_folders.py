"""Writes integration/chroma/old_folders/: one small folder from each old Chroma release, with what it answers itself.

Usage: python scripts/make_old_chroma_folders.py PYTHON [PYTHON ...]

Each PYTHON is the interpreter of an environment with one release, such as one made by
`pip install chromadb==0.4.24 numpy==1.26.4 posthog==5.4.0`. The committed folders are from 0.4.24, 0.5.23 and 0.6.3.
"""

import json
import os
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

FIXTURES = Path(__file__).parent.parent / "integration" / "chroma" / "old_folders"


def write(folder: str) -> None:
    """Run by the old release. Part of each collection ends up in its saved graph, and part only in the log."""
    import chromadb
    import numpy as np

    random, client, answers = np.random.default_rng(0), chromadb.PersistentClient(folder), {}
    vectors = (random.normal(size=(90, 8)) * random.uniform(0.5, 5, (90, 1))).astype("f").tolist()
    for space in ("cosine", "ip", "l2"):
        settings = {"hnsw:space": space, "hnsw:sync_threshold": 20, "hnsw:batch_size": 10, "hnsw:search_ef": 80}
        collection = client.create_collection(f"docs-{space}", metadata={**settings, "owner": "search"})
        for start in range(0, 50, 10):
            rows = range(start, start + 10)
            metadata = [{"n": n, "half": n / 2, "even": n % 2 == 0, "name": f"é{n}"} for n in rows]
            collection.add([str(n) for n in rows], vectors[start : start + 10], metadata, [f"note {n}" for n in rows])
        collection.delete(["1", "45"])
        collection.update(["2"], embeddings=[vectors[60]])
        collection.update(["3"], metadatas=[{"n": -3}])
        collection.upsert(["4", "new"], embeddings=vectors[61:63])
        collection.add(["5"], [vectors[63]])  # which exists, so that Chroma ignores it
        if space == "cosine":
            collection.modify(metadata={"owner": "ads"})  # which drops the space from the collection's metadata
        records = collection.get(include=["embeddings", "documents", "metadatas"])
        answers[space] = {
            **{column: records[column] for column in ("ids", "documents", "metadatas")},
            "embeddings": np.array(records["embeddings"]).tolist(),
            "queries": vectors[80:],
            "top": collection.query(vectors[80:], n_results=5)["ids"],
        }
    Path(folder, "answers.json").write_text(json.dumps({"version": chromadb.__version__, **answers}), encoding="utf-8")


def main(pythons: list[str]) -> None:
    FIXTURES.mkdir(exist_ok=True)
    for python in pythons:
        with tempfile.TemporaryDirectory() as folder:
            environment = {**os.environ, "ANONYMIZED_TELEMETRY": "False"}
            subprocess.run([python, __file__, "--write", folder], check=True, env=environment)
            version = json.loads(Path(folder, "answers.json").read_text(encoding="utf-8"))["version"]
            for nodes in Path(folder).glob("*/data_level0.bin"):
                blank_unused(nodes.parent)
            with tarfile.open(FIXTURES / f"{version}.tar.xz", "w:xz") as archive:
                archive.add(folder, ".")


def blank_unused(graph: Path) -> None:
    """Chroma saves the room beyond its nodes too, with whatever its process had in that memory."""
    header = (graph / "header.bin").read_bytes()
    count, node_bytes = (int.from_bytes(header[start : start + 8], "little") for start in (20, 28))
    for name, used in ("data_level0.bin", count * node_bytes), ("length.bin", count * 4):
        data = (graph / name).read_bytes()
        (graph / name).write_bytes(data[:used].ljust(len(data), b"\0"))


if __name__ == "__main__":
    write(sys.argv[2]) if sys.argv[1] == "--write" else main(sys.argv[1:])
