"""Writes the committed local stores of format version 2 and their answers: python -m tests.store.make_fixtures

Once a version is released its fixtures are never made again: they stand for the stores that users have.
"""

import json
import shutil
import tempfile
from pathlib import Path

import vecpress
from vecpress.testing.model import embeddings

FOLDER = Path(__file__).parent / "fixtures" / "version-2"
DIM = 24
STORES = {
    "trellis": {"codec": "trellis", "refine": "int8"},
    "int4-partitioned": {"codec": "int4", "metric": "dot"},
    "float16": {"codec": "float16", "metric": "l2"},
}
ODD_RECORDS = (
    ["7", 2**63, "é/#"],
    [*embeddings(2, DIM, seed=1), None],
    ["text", None, "no vector"],
    [{"nested": {"list": [1, None]}, "day": "2020-01-02"}, {}, {"n": 0.5}],
)
FILTERS = [None, {"n": {"$lt": 20}}, {"day": {"$gt": "2020-01-01"}}]


def answers(store, queries):
    """What is compared exactly, and the numbers that may move in their last digits."""
    results = [hits for where in FILTERS for hits in store.search(queries, k=5, where=where, exact=True)]
    records = store.get([*ODD_RECORDS[0], 0, 7])
    return {
        "exact": {
            "info": [store.info()[key] for key in ("count", "dim", "metric", "model", "codec", "refine")],
            "hits": [[hit.id for hit in hits] for hits in results],
            "records": [[each.id, each.document, each.metadata, each.vector is None] for each in records],
        },
        "close": [hit.score for hits in results for hit in hits] + records[0].vector.tolist(),
    }


def main():
    FOLDER.mkdir(parents=True, exist_ok=True)
    vectors, queries = embeddings(9000, DIM), embeddings(2, DIM, seed=2).tolist()
    for name, options in STORES.items():
        with tempfile.TemporaryDirectory() as folder:
            with vecpress.open(f"faiss:{folder}", sample=vectors, model="example", **options) as store:
                rows = len(vectors) if "partitioned" in name else 150
                store.upsert(range(rows), vectors[:rows], metadata=[{"n": n} if n < 150 else {} for n in range(rows)])
            with vecpress.open(f"faiss:{folder}") as store:  # these come after the saved index
                store.upsert(*ODD_RECORDS)
                store.delete([0])
                expected = {"queries": queries, "answers": answers(store, queries)}
            shutil.make_archive(str(FOLDER / name), "xztar", folder)
        (FOLDER / f"{name}.json").write_text(json.dumps(expected) + "\n", encoding="utf-8")


if __name__ == "__main__":
    main()
