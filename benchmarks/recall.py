"""Recall@10 from the codes alone, against bytes: trellis beside FAISS's quantizers, turbovec and rabitqlib."""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import faiss
import numpy as np

import vecpress
from benchmarks import charts
from benchmarks.harness import Dataset, command_line, load, recall, report, true_neighbours
from benchmarks.peers import Builder, Index, K
from vecpress.adapters.faiss.native import to_native

ROWS = 30_000
BITS = (1, 2, 4)
Result = tuple[int, np.ndarray]  # the bytes a row, and the rows found


def ours(spec: str, data: Dataset, sample: np.ndarray | None) -> Result:
    codec = vecpress.codec(spec, data.documents.shape[1])
    codec = codec if sample is None else codec.fit(sample)
    return codec.code_size, np.argpartition(codec.score(data.queries, codec.encode(data.documents)), -K)[:, -K:]


def exported(spec: str, data: Dataset) -> Result:
    codec = vecpress.codec(spec, data.documents.shape[1]).fit(data.documents)
    return codec.code_size, to_native(codec, codec.encode(data.documents)).search(data.queries, K)[1]


def stock(factory: str, data: Dataset, make: Builder, trained: bool) -> Iterator[Result]:
    """With each metric. If it may learn, it gets its default training on all the rows, with the mean taken off."""
    mean = data.documents.mean(axis=0) * trained

    def train(path: str) -> None:
        index = faiss.index_factory(make.dim, factory)
        index.train(data.documents - mean if trained else np.zeros((1, index.d), np.float32))
        faiss.write_index(index, path)

    index = faiss.read_index(make.saved(f"trained {factory}", train).path)
    decoded = index.sa_decode(index.sa_encode(data.documents - mean)) + mean
    products, squares = data.queries @ decoded.T, np.vecdot(decoded, decoded)
    for scores in (products, 2 * products - squares, products / np.sqrt(squares)):
        yield index.sa_code_size(), np.argpartition(scores, -K)[:, -K:]


def estimating(factory: str, data: Dataset, trained: bool) -> Iterator[Result]:
    """For the quantizers whose own search uses side data. Float queries."""
    for metric in (faiss.METRIC_INNER_PRODUCT, faiss.METRIC_L2):
        index = faiss.index_factory(data.documents.shape[1], factory, metric)
        if "RaBitQ" in factory:
            faiss.downcast_index(index.index).qb = 0 if "fs" not in factory else 8
        index.train(data.documents if trained else np.zeros((1, index.d), np.float32))
        index.add(data.documents)
        yield index.sa_code_size(), index.search(data.queries, K)[1]


def outside(build: Callable[[Builder], Index], data: Dataset, cache: Path) -> Iterator[Result]:
    """A row's bytes are what a second half of the rows adds to the saved index."""
    half = len(data.documents) // 64 * 32
    whole, part = (build(Builder(rows, cache)) for rows in (data.documents, data.documents[:half]))
    size = (whole.nbytes - part.nbytes) / (len(data.documents) - half)
    yield round(size), whole.ladders[0][-1].apply()(data.queries)


def entries(data: Dataset, bits: int, cache: Path) -> dict[str, Iterator[Result]]:
    """Lazily, so that only the results in hand take memory."""
    dim, make = data.documents.shape[1], Builder(data.documents, cache)
    parts, some = dim * bits // 8, bits > 1
    return {
        "trellis": iter([ours(f"trellis:bits={bits}", data, data.documents)]),
        "FAISS RaBitQ": estimating(f"RR,RaBitQ{bits if some else ''}", data, True),
        "FAISS EDEN": estimating(f"RR,EDEN{bits}", data, True),
        "FAISS TurboQuant": stock(f"RR,SQtqmse{bits}", data, make, False),
        "FAISS PQ": stock(f"PQ{parts}np", data, make, True),
        "FAISS OPQ": stock(f"OPQ{parts},PQ{parts}np", data, make, True) if dim < 512 else iter([]),
        "FAISS SQ": stock("SQ4", data, make, True) if bits == 4 else iter([]),
        "turbovec": outside(lambda make: make.turbovec(bits), data, cache) if some else iter([]),
        "rabitqlib": outside(lambda make: make.rabitq(bits, 1), data, cache),
        "*trellis, unfitted*": iter([ours(f"trellis:bits={bits}", data, None)]),
        "*FAISS RaBitQ, untrained*": estimating(f"RR,RaBitQ{bits if some else ''}", data, False),
        "*FAISS EDEN, untrained*": estimating(f"RR,EDEN{bits}", data, False),
        "*turbovec, uncalibrated*": outside(lambda make: make.turbovec(bits, False), data, cache) if some else iter([]),
    }


def compare(data: Dataset, cache: Path, without: list[str]) -> dict[str, dict[int, tuple[int, float]]]:
    truth, table = true_neighbours(data), {}
    for bits in BITS:
        for name, results in entries(data, bits, cache).items():
            if name in without:
                continue
            points = [(size, recall(found, truth)) for size, found in results]
            table.setdefault(name, {}).update({bits: max(points, key=lambda point: point[1])} if points else {})
    return table


def main() -> None:
    parser = command_line(__doc__)
    parser.add_argument("--sets", nargs="*", default=["minilm", "e5", "bge", "scifact"])
    parser.add_argument("--cache", type=Path, required=True, help="a folder in which the peers' indexes are kept")
    parser.add_argument("--rows", type=int, default=ROWS)
    parser.add_argument("--without", nargs="*", default=[], help="rows to leave out: 'FAISS OPQ' takes an hour")
    options, panels = parser.parse_args(), {}
    for name in options.sets:
        table = compare(load(options.data, name, options.rows), options.cache, options.without)
        cells = [
            [codec, *(f"{points[bits][1]:.3f} ({points[bits][0]} B)" if bits in points else "" for bits in BITS)]
            for codec, points in table.items()
            if points
        ]
        report("recall", name, ["Codec", *(f"{bits} bit" for bits in BITS)], cells, options.publish)
        panels[name] = {codec: list(points.values()) for codec, points in table.items() if points and codec[0] != "*"}
    if options.publish and {"minilm", "e5"} <= panels.keys():
        titled = {"all-MiniLM-L6-v2": panels["minilm"], "e5-small-v2": panels["e5"]}
        charts.draw("recall", titled, "bytes a vector", "recall@10", "x")

    sets = {name: load(options.data, name, options.rows) for name in ("minilm", "e5", "scifact")}
    truths = {name: true_neighbours(data) for name, data in sets.items()}
    specs = ["clark", "binary", "ternary", "int4:scale=rolling", "int4:scale=minmax", "int4", "trellis", "int8"]
    trials = {f"`{spec}`": lambda data, spec=spec: ours(spec, data, data.documents) for spec in specs}
    trials["`binary`, unfitted"] = lambda data: ours("binary", data, None)
    trials["`trellis:bits=8`, unfitted"] = lambda data: ours("trellis:bits=8", data, None)
    trials |= {f"`{spec}` in stock FAISS": partial(exported, spec) for spec in ("binary", "int4", "int8")}
    rows = []
    for label, trial in trials.items():
        results = {name: trial(data) for name, data in sets.items()}
        rows.append([label, results["e5"][0], *(f"{recall(results[name][1], truths[name]):.3f}" for name in sets)])
    report("recall", "codecs", ["Codec", "Bytes", "MiniLM", "e5", "SciFact"], rows, options.publish)

    wordnet, scifact = sets["minilm"].documents, sets["scifact"]
    samples = {
        "none": None,
        "100 SciFact rows": scifact.documents[:100],
        "WordNet": wordnet,
        "SciFact": scifact.documents,
    }
    rows = [
        [name, *(f"{recall(ours(f'trellis:bits={bits}', scifact, sample)[1], truths['scifact']):.3f}" for bits in BITS)]
        for name, sample in samples.items()
    ]
    report("recall", "samples", ["Fitted on", *(f"{bits} bit" for bits in BITS)], rows, options.publish)


if __name__ == "__main__":
    main()
