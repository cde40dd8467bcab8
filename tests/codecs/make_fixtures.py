"""Writes the committed codecs and indexes of format version 1, and their answers: python -m tests.codecs.make_fixtures

Once a version is released its fixtures are never made again: they stand for the files that users have.
"""

from pathlib import Path

import numpy as np

import vecpress
from tests.codecs.test_trained import build
from tests.training.data import DIM
from tests.vectors import clustered, ready
from vecpress.adapters.faiss import CodecIndex

FOLDER = Path(__file__).parent / "fixtures" / "version-1"
FITTED = {
    "binary": ("binary", "cosine"),
    "ternary": ("ternary:scale=rolling,query=quantized", "cosine"),
    "int4": ("int4", "l2"),
    "int8": ("int8:scale=minmax", "dot"),
    "clark": ("clark:m=20,b=5", "l2"),
    "float16": ("float16", "cosine"),
    "float32": ("float32", "dot"),
    "trellis-cosine": ("trellis", "cosine"),
    "trellis-dot": ("trellis:bytes=19", "dot"),
    "trellis-l2": ("trellis", "l2"),
}
CODECS = [*FITTED, "trellis-unfitted", "shaped", "adapted"]
# The first two have partitions, and the second turned tiles.
INDEXES = {"trellis-cosine": 8200, "int8": 8200, "ternary": 40, "int4": 40, "float16": 40}


def main():
    FOLDER.mkdir(parents=True, exist_ok=True)
    rows, queries = clustered(8200, DIM), clustered(3, DIM, seed=1)
    codecs = {name: ready(spec, rows, metric) for name, (spec, metric) in FITTED.items()}
    codecs["trellis-unfitted"] = vecpress.codec("trellis:bits=8", DIM, "dot")
    codecs |= {"shaped": build("binary", "cosine", False), "adapted": build("int8", "cosine", True)}
    answers = {"rows": rows[:20], "queries": queries}
    for name, codec in codecs.items():
        (FOLDER / f"{name}.codec").write_bytes(codec.to_bytes())
        codes = answers[f"{name} codes"] = codec.encode(rows[:20])
        answers[f"{name} scores"], answers[f"{name} decoded"] = codec.score(queries, codes), codec.decode(codes)
    for name, count in INDEXES.items():
        index = CodecIndex(codecs[name])
        index.add(rows[:count])
        index.search(queries, 1)
        index.remove_ids(np.array([1, 5]))
        index.add(queries)
        index.save(FOLDER / f"{name}.index")
        answers[f"{name} D"], answers[f"{name} I"] = index.search(queries, 5)
    np.savez_compressed(FOLDER / "answers.npz", **answers)


if __name__ == "__main__":
    main()
