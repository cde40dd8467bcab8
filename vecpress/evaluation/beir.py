"""A BEIR folder with embeddings: corpus.npy and queries.npy, whose rows follow corpus.jsonl and queries.jsonl."""

import csv
import json
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from vecpress.arrays import Floats, as_vectors
from vecpress.errors import InputError


@dataclass(frozen=True)
class BeirSet:
    documents: Floats  # [n, dim]
    queries: Floats  # [q, dim]: those that the split labels, in file order
    qrels: dict[int, dict[int, int]]  # {row of `queries`: {row of `documents`: gain}}


def read_beir(folder: str | Path, split: str = "test") -> BeirSet:
    """The documents of `folder`, with the queries and labels of qrels/`split`.tsv."""
    folder = Path(folder)
    labels = folder / "qrels" / f"{split}.tsv"
    try:
        documents, document_rows = _read_part(folder, "corpus")
        queries, query_rows = _read_part(folder, "queries")
        gains: dict[int, dict[int, int]] = {}
        with labels.open(encoding="utf-8-sig", newline="") as lines:
            for label in csv.DictReader(lines, delimiter="\t"):
                row = document_rows[label["corpus-id"]]
                gains.setdefault(query_rows[label["query-id"]], {})[row] = int(label["score"])
    except KeyError as error:
        raise InputError(f"{folder} is not a complete BEIR folder: no column or id {error}") from error
    except (OSError, ValueError, TypeError, EOFError) as error:
        raise InputError(f"cannot read the BEIR folder {folder}: {error}") from error
    if not gains:
        raise InputError(f"{labels} holds no labels")
    labelled = sorted(gains)
    queries = as_vectors(queries[labelled], dim=documents.shape[1])
    return BeirSet(documents, queries, {new: gains[old] for new, old in enumerate(labelled)})


def _read_part(folder: Path, name: str) -> tuple[Floats, dict[str, int]]:
    """The vectors of the corpus or of the queries, and the row of each id."""
    vectors = as_vectors(np.load(folder / f"{name}.npy", mmap_mode="r"))
    with (folder / f"{name}.jsonl").open(encoding="utf-8-sig") as lines:
        ids = [str(json.loads(line)["_id"]) for line in lines if line.strip()]
    if len(ids) != len(vectors):
        raise InputError(f"{name}.npy has {len(vectors):,} rows and {name}.jsonl has {len(ids):,}")
    return vectors, {id_: row for row, id_ in enumerate(ids)}
