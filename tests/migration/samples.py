"""Small sources, and ways to look at what a source or a target holds."""

import json
from pathlib import Path

import numpy as np

from vecpress.migration import open_source

WORDNET = Path(__file__).parents[2] / "examples" / "wordnet.parquet"
AWKWARD_IDS = [7, "7", "007", -1, 2**63, "a/b#1", "naïve 日本", "0E984725-C51C-4BF4-9960-E1C80E27ABA0"]


def unit_vectors(count, dim=16, seed=0):
    vectors = np.random.default_rng(seed).standard_normal((count, dim), np.float32)
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


def make_rows(count, dim=16, ids=None):
    ids = ids or [f"doc-{row}" for row in range(count)]
    return [
        {"id": id, "text": f"text {row}", "metadata": {"n": row, "tags": {"odd": bool(row % 2)}}, "embedding": vector}
        for row, (id, vector) in enumerate(zip(ids, unit_vectors(count, dim).tolist(), strict=True))
    ]


def write_jsonl(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows), encoding="utf-8")
    return path


def read(place, batch_size=7, **picks):
    """The contents [(id, text, metadata)] and the vectors of a source."""
    with open_source(place, picks) as source:
        batches = list(source.batches(batch_size))
        assert all(len(batch) <= batch_size for batch in batches)
        assert sum(map(len, batches)) == len(source)
    contents = [(record.id, record.document, record.metadata) for batch in batches for record in batch]
    return contents, np.concatenate([batch.vectors for batch in batches])


def contents_of(rows):
    return [(row["id"], row["text"], row["metadata"]) for row in rows]


def by_id(contents):
    return {id: rest for id, *rest in contents}


def snapshot(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def stored_codes(store):
    return {id: code for rows in store.stored() for id, code in zip(rows.ids, rows.codes, strict=True)}


class Stop(Exception):
    """Ends a run at a chosen moment."""
