"""Training without labels: recall@10 on rows and queries that training never saw."""

import time

import numpy as np

import vecpress
from benchmarks.harness import best_times, command_line, load, report
from vecpress.evaluation import GroundTruth, top_k

# How many rows are trained on, and how many others are searched.
ROWS = {"minilm": (30_000, 30_000), "e5": (10_000, 10_000)}


def main() -> None:
    parser = command_line(__doc__)
    parser.add_argument("--codec", action="append", help="may be repeated; default: binary, ternary and clark")
    arguments = parser.parse_args()
    rows = []
    for name, (trained_on, searched) in ROWS.items():
        documents, queries = load(arguments.data, name, trained_on + searched)
        sample, documents = np.split(documents, [trained_on])
        truth = GroundTruth(documents, queries)
        for spec in arguments.codec or ["binary", "ternary", "clark"]:
            codecs = {"fitted": vecpress.codec(spec, sample.shape[1]).fit(sample)}
            start = time.process_time()
            codecs["trained"] = vecpress.train(spec, sample)
            seconds = time.process_time() - start
            recalls = [truth.recall(top_k(c.score(queries, c.encode(documents)), 10)[1]) for c in codecs.values()]
            jobs = {key: lambda c=codec, some=documents[:2000]: c.encode(some) for key, codec in codecs.items()}
            encoding = [f"{taken / 2000 * 1e6:.1f}" for taken in best_times(jobs).values()]
            figures = [*(f"{recall:.3f}" for recall in recalls), f"{recalls[1] - recalls[0]:+.3f}", f"{seconds:.0f}"]
            rows.append([name, f"`{spec}`", codecs["fitted"].code_size, *figures, " / ".join(encoding)])
    header = [
        "Set",
        "Codec",
        "Bytes",
        "Fitted",
        "Trained",
        "Gain",
        "CPU seconds to train",
        "Encode, µs: fitted / trained",
    ]
    report("training", "unlabelled", header, rows, arguments.publish)


if __name__ == "__main__":
    main()
