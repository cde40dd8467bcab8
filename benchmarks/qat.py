"""The nine conditions of Jina's article on quantization-aware training, as nDCG@10, with a float control."""

from collections import defaultdict
from pathlib import Path

import numpy as np

import vecpress
from benchmarks.harness import command_line, report
from benchmarks.texts import add_text_options, embed, read_texts
from vecpress.evaluation import BeirSet, ndcg, read_beir, top_k

BOTH = "binary:query=quantized"
# The condition, its codec, and the article's figure untrained (PTQ) and trained (QAT).
CONDITIONS = [
    ("Float", "float32", 60.10, None),
    ("Binary, both", BOTH, 58.33, 59.22),
    ("Binary, docs only", "binary", 59.08, 60.81),
    ("Ternary, rolling, both", "ternary:scale=rolling,query=quantized", None, 59.49),
    ("4-bit, rolling, both", "int4:scale=rolling,query=quantized", None, 61.73),
    ("8-bit, rolling, both", "int8:scale=rolling,query=quantized", None, 61.67),
    ("8-bit, min/max, both", "int8:scale=minmax,query=quantized", None, 61.29),
]


def untrained(spec: str, documents: np.ndarray) -> vecpress.Codec:
    """As in the article: plain signs, or a range taken from the documents."""
    codec = vecpress.codec(spec, documents.shape[1])
    return codec if codec.is_ready else codec.fit(documents)


def measure(codec: vecpress.Codec, test: BeirSet) -> float:
    return 100 * ndcg(top_k(codec.score(test.queries, codec.encode(test.documents)), 10)[1], test.qrels)


def spread(values: list[float]) -> str:
    return f"{np.mean(values):.1f} ({min(values):.1f} to {max(values):.1f})"


def read_split(folder: Path, split: str, model: str | None, cache: Path | None) -> BeirSet:
    if model is None:
        return read_beir(folder, split)
    documents, queries, qrels = read_texts(folder, split)
    return BeirSet(embed(model, documents, cache, "document"), embed(model, queries, cache, "query"), qrels)


def main() -> None:
    parser = command_line(__doc__)
    add_text_options(parser, "scifact", "a BEIR folder with train and test labels")
    parser.add_argument("--model", help="a sentence-transformers name or folder; default: the set's own .npy files")
    parser.add_argument("--seeds", type=int, default=3)
    arguments = parser.parse_args()
    folder = arguments.data / arguments.set
    train, test = (read_split(folder, split, arguments.model, arguments.cache) for split in ("train", "test"))

    trained, control = defaultdict(list), defaultdict(list)
    for seed in range(arguments.seeds):
        for _, spec, _, _ in CONDITIONS:
            codec = vecpress.train(
                untrained(spec, train.documents), train.documents, train.queries, train.qrels, seed=seed
            )
            trained[spec].append(measure(codec, test))
            if spec == "float32":
                floats = BeirSet(codec.embed(test.documents), codec.embed(test.queries), test.qrels)
            control[spec].append(measure(untrained(spec, floats.documents), floats))
            print(f"seed {seed}, {spec}: {trained[spec][-1]:.1f}", flush=True)

    rows = []
    for name, spec, *published in CONDITIONS:
        codec = untrained(spec, test.documents)
        ours = [
            f"{measure(codec, test):.1f}",
            spread(control[spec]),
            "" if spec == "float32" else spread(trained[spec]),
        ]
        rows.append([name, codec.code_size, *ours, *(f"{figure:.2f}" if figure else "" for figure in published)])
    header = ["Condition", "Bytes", "Untrained", "Float control", "QAT", "Article, untrained", "Article, QAT"]
    report("training", "conditions", header, rows, arguments.publish)


if __name__ == "__main__":
    main()
