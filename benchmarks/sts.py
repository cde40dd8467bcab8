"""Clark Hash's STS17 table, with every other codec at the same 48 bytes."""

import csv
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy.stats import pearsonr, spearmanr

import vecpress
from benchmarks.harness import command_line, report
from benchmarks.texts import add_text_options, embed

BYTES = 48
# Spearman of the dense vectors, Spearman of the sketch, Pearson of sketch to dense (arXiv 2605.28034).
PUBLISHED = {
    "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2": (0.8144, 0.7460, 0.9099),
    "sentence-transformers/all-MiniLM-L6-v2": (0.3644, 0.2719, 0.7242),
}
# These codecs spend a fixed number of bits on a dimension: how many dimensions fit in BYTES.
WIDTHS = {"binary": 8 * BYTES, "ternary": 5 * BYTES, "int4": 2 * BYTES, "int8": BYTES}
WIDTHS |= {"float16": BYTES // 2, "float32": BYTES // 4}


class Pairs(NamedTuple):
    sentences: list[str]  # each once
    rows: np.ndarray  # [pairs, 2], into `sentences`
    gold: np.ndarray  # [pairs]
    subset: np.ndarray  # [pairs], the number of the pair's file


def read_pairs(folder: Path) -> Pairs:
    row_of: dict[str, int] = {}
    pairs = []
    for subset, path in enumerate(sorted(folder.glob("*.tsv"))):
        with path.open(encoding="utf-8-sig", newline="") as lines:
            for pair in csv.DictReader(lines, delimiter="\t", quoting=csv.QUOTE_NONE):
                rows = [row_of.setdefault(pair[side], len(row_of)) for side in ("sentence1", "sentence2")]
                pairs.append((rows, float(pair["score"]), subset))
    if not pairs:
        raise SystemExit(f"{folder} holds no .tsv file of sentence1, sentence2 and score")
    return Pairs(list(row_of), *map(np.array, zip(*pairs, strict=True)))


def contestants(vectors: np.ndarray) -> dict[str, tuple[vecpress.Codec, np.ndarray]]:
    """Each codec with the vectors that it is given. Fitting sees the sentences' vectors, never their scores."""
    dim = vectors.shape[1]
    trellis = vecpress.codec(f"trellis:bytes={BYTES}", dim)
    found = {"`clark`": (vecpress.codec("clark", dim), vectors), "`trellis`, unfitted": (trellis, vectors)}
    if dim <= WIDTHS["binary"]:
        found["`binary`, unfitted"] = vecpress.codec("binary", dim), vectors
        found["`binary:query=quantized`, unfitted"] = vecpress.codec("binary:query=quantized", dim), vectors
    found["`trellis`, fitted"] = trellis.fit(vectors), vectors
    principal = vectors @ np.linalg.eigh(vectors.T @ vectors).eigenvectors[:, ::-1]
    for name, width in WIDTHS.items():
        label, given = ("fitted", vectors) if dim <= width else (f"{width} principal axes", principal[:, :width])
        found[f"`{name}`, {label}"] = vecpress.codec(name, given.shape[1]).fit(given), given
    return found


def pair_scores(codec: vecpress.Codec, vectors: np.ndarray, pairs: Pairs) -> np.ndarray:
    """The first sentence is the query, and the second is stored."""
    return codec.score_candidates(vectors[pairs.rows[:, 0]], codec.encode(vectors)[pairs.rows[:, 1:]])[:, 0]


def macro(correlation: Callable, first: np.ndarray, second: np.ndarray, subset: np.ndarray) -> float:
    return float(np.mean([correlation(first[subset == s], second[subset == s]).statistic for s in np.unique(subset)]))


def main() -> None:
    parser = command_line(__doc__)
    add_text_options(parser, "sts17", "a folder of .tsv subsets")
    parser.add_argument("--model", action="append", help="a sentence-transformers name or folder; may be repeated")
    arguments = parser.parse_args()
    pairs = read_pairs(arguments.data / arguments.set)

    paper, codecs = [], []
    for model in arguments.model or PUBLISHED:
        vectors, short_name = embed(model, pairs.sentences, arguments.cache), model.rpartition("/")[2]
        dense = np.vecdot(vectors[pairs.rows[:, 0]], vectors[pairs.rows[:, 1]])
        results = {}
        for label, (codec, given) in contestants(vectors).items():
            scores = pair_scores(codec, given, pairs)
            results[label] = (
                macro(spearmanr, scores, pairs.gold, pairs.subset),
                macro(pearsonr, scores, dense, pairs.subset),
            )
            codecs.append([short_name, label, codec.code_size, *(f"{value:.4f}" for value in results[label])])

        measured = macro(spearmanr, dense, pairs.gold, pairs.subset), *results["`clark`"]
        published = PUBLISHED.get(model) if arguments.set == "sts17" else None
        for column, measure in enumerate(["Spearman, dense", "Spearman, sketch", "Pearson, sketch to dense"]):
            theirs = (
                [f"{published[column]:.4f}", f"{measured[column] - published[column]:+.4f}"] if published else ["", ""]
            )
            paper.append([short_name, measure, f"{measured[column]:.4f}", *theirs])

    report("sts", "clark", ["Model", "Measure", "Here", "Published", "Difference"], paper, arguments.publish)
    report("sts", "codecs", ["Model", "Codec", "Bytes", "Spearman", "Pearson to dense"], codecs, arguments.publish)


if __name__ == "__main__":
    main()
