"""A BEIR folder with embeddings: corpus.npy and queries.npy, whose rows follow corpus.jsonl and queries.jsonl."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from vecpress.arrays import Floats, as_vectors
from vecpress.errors import InputError
from vecpress.sources.files.base import reading
from vecpress.sources.files.cells import NUMBER
from vecpress.sources.files.dialect import possible_headers
from vecpress.sources.files.text import json_rows

LABEL_COLUMNS = ("query-id", "corpus-id", "score")


@dataclass(frozen=True)
class BeirSet:
    documents: Floats  # [n, dim]
    queries: Floats  # [q, dim]: those that the split labels, in file order
    qrels: dict[int, dict[int, int]]  # {row of `queries`: {row of `documents`: gain}}


def read_beir(folder: str | Path, split: str = "test") -> BeirSet:
    """The documents of `folder`, with the queries and labels of qrels/`split`.tsv."""
    folder = Path(folder)
    labels = folder / "qrels" / f"{split}.tsv"
    documents, document_rows = _read_part(folder, "corpus")
    queries, query_rows = _read_part(folder, "queries")
    gains: dict[int, dict[int, int]] = {}
    for query, document, gain in _read_labels(labels):
        for id, rows, part in (query, query_rows, "queries"), (document, document_rows, "corpus"):
            if id not in rows:
                raise InputError(f"{labels} names the id {id!r}, which {part}.jsonl lacks")
        gains.setdefault(query_rows[query], {})[document_rows[document]] = gain
    if not gains:
        raise InputError(f"{labels} holds no labels")
    labelled = sorted(gains)
    queries = as_vectors(queries[labelled], dim=documents.shape[1])
    return BeirSet(documents, queries, {new: gains[old] for new, old in enumerate(labelled)})


def _read_part(folder: Path, name: str) -> tuple[Floats, dict[str, int]]:
    """The vectors of the corpus or of the queries, and the row of each id."""
    with reading(path := folder / f"{name}.npy", "a NumPy array"):
        vectors = as_vectors(np.load(path, mmap_mode="r"), name=f"vectors in {path}")
    with reading(path := folder / f"{name}.jsonl", "JSON Lines"):
        ids = [str(row["_id"]) for row in json_rows(path)]
    if len(ids) != len(vectors):
        raise InputError(f"{name}.npy has {len(vectors):,} rows and {name}.jsonl has {len(ids):,}")
    return vectors, {id_: row for row, id_ in enumerate(ids)}


def _read_labels(path: Path) -> Iterator[tuple[str, str, int]]:
    """Each label's query, document and gain."""
    with reading(path, "CSV or TSV"):
        for layout, _ in possible_headers(path):
            names = [re.sub("[ _]", "-", name.lower()) for name in layout.names]
            if set(LABEL_COLUMNS) <= set(names):
                break
        else:
            raise InputError(f"{path} has no header with the columns {', '.join(LABEL_COLUMNS)}")
        for cells in layout.rows(path):
            query, document, score = (cells[names.index(name)].strip() for name in LABEL_COLUMNS)
            if not NUMBER.fullmatch(score) or (gain := float(score.replace(",", "."))) % 1:
                raise InputError(f"the score of query {query!r} in {path} is {score!r}, not a whole number")
            yield query, document, int(gain)
