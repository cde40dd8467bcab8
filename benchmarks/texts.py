"""Texts and their embeddings, for the benchmarks that take a model's name."""

import argparse
import csv
import hashlib
import json
from functools import cache
from pathlib import Path

import numpy as np


def add_text_options(parser: argparse.ArgumentParser, default_set: str, description: str) -> None:
    parser.add_argument("--set", default=default_set, help=f"{description}, inside the data folder or absolute")
    parser.add_argument("--cache", type=Path, help="a folder that keeps embeddings between runs")


def read_texts(folder: Path, split: str) -> tuple[list[str], list[str], dict[int, dict[int, int]]]:
    """A BEIR folder's documents, the queries that `split` labels, and the labels by row."""
    documents, queries = (_texts_by_id(folder / f"{name}.jsonl") for name in ("corpus", "queries"))
    document_rows = {id_: row for row, id_ in enumerate(documents)}
    gains: dict[str, dict[int, int]] = {}
    with (folder / "qrels" / f"{split}.tsv").open(encoding="utf-8-sig", newline="") as lines:
        for label in csv.DictReader(lines, delimiter="\t"):
            gains.setdefault(label["query-id"], {})[document_rows[label["corpus-id"]]] = int(label["score"])
    return list(documents.values()), [queries[id_] for id_ in gains], dict(enumerate(gains.values()))


def chunks(folder: Path, count: int, length: int = 1000) -> list[str]:
    """Real texts of `length` characters: the WordNet definition of each row, and then a random stretch of SciFact."""
    definitions = (folder / "wordnet.txt").read_text(encoding="utf-8").splitlines()[:count]
    prose = " ".join(_texts_by_id(folder / "scifact" / "corpus.jsonl").values())
    starts = np.random.default_rng(0).integers(len(prose) - length, size=count).tolist()
    return [f"{text}. {prose[at : at + length]}"[:length] for text, at in zip(definitions, starts, strict=True)]


def embed(model: str, texts: list[str], folder: Path | None, task: str = "") -> np.ndarray:
    """Unit vectors [len(texts), dim], kept in `folder` for the next run. `task` is "query", "document" or ""."""
    name = hashlib.sha256((task + "\n".join([model, *texts])).encode()).hexdigest()[:16]
    if folder and (folder / f"{name}.npy").exists():
        return np.load(folder / f"{name}.npy")
    vectors = _encode(model, tuple(texts), task)
    if folder:
        folder.mkdir(parents=True, exist_ok=True)
        np.save(folder / f"{name}.npy", vectors)
    return vectors


@cache
def _encode(model: str, texts: tuple[str, ...], task: str) -> np.ndarray:
    from sentence_transformers import SentenceTransformer

    encode = getattr(SentenceTransformer(model), f"encode_{task}" if task else "encode")
    return encode(list(texts), normalize_embeddings=True)


def _texts_by_id(path: Path) -> dict[str, str]:
    with path.open(encoding="utf-8-sig") as lines:
        records = [json.loads(line) for line in lines if line.strip()]
    return {str(record["_id"]): f"{record.get('title') or ''} {record['text']}".strip() for record in records}
