"""Each codec beside the FAISS index of its code size: search, encoding, memory, filters, and every codec operation."""

import os
from functools import partial

import faiss
import numpy as np
import turbovec
from threadpoolctl import threadpool_limits

import vecpress
from benchmarks.harness import Dataset, best_times, command_line, load, recall, report
from benchmarks.peers import K
from vecpress.adapters.faiss import CodecIndex
from vecpress.arrays import unit_rows

# FAISS has no index of ternary's 77 bytes, so it meets the next smaller one.
RIVALS = {
    "binary": "PQ96x4fs",
    "clark": "PQ96x4fs",
    "ternary": "PQ128x4fs",
    "int4": "SQ4fs",
    "trellis": "SQ4fs",
    "int8": "SQ8",
    "float16": "SQfp16",
    "float32": "Flat",
}


def filled(spec: str, rows: np.ndarray) -> CodecIndex:
    index = CodecIndex(spec, rows.shape[1])
    index.train(rows)
    index.add(rows)
    return index


def search_rows(spec: str, data: Dataset) -> tuple[list[list[str]], list[str]]:
    """A row of times for each thread count, and a row of quality."""
    ours, rival = filled(spec, data.documents), faiss.index_factory(384, RIVALS[spec], faiss.METRIC_INNER_PRODUCT)
    rival.train(data.documents[:5000])
    rival.add(data.documents)
    queries = data.queries[: 64 if "float" in spec or spec == "int8" else 256]
    searches = {
        "FAISS": lambda some: rival.search(some, K),
        "default": lambda some: ours.search(some, K),
        "exact": lambda some: ours.search(some, K, exact=True),
    }
    singles, rows = list(queries[: len(queries) // 4, None]), []
    for threads in (1, 2):
        use_threads(threads)
        one = best_times({name: lambda s=search: [s(query) for query in singles] for name, search in searches.items()})
        many = best_times({name: lambda s=search: s(queries) for name, search in searches.items()})
        cells = []
        for times, count in ((one, len(singles)), (many, len(queries))):
            cells += [
                f"{times['FAISS'] / count * 1e6:,.0f}",
                *(f"{times['FAISS'] / times[n]:.1f}x" for n in ("default", "exact")),
            ]
        rows.append([f"`{spec}`", f"`{RIVALS[spec]}`", threads, *cells])
    some = data.queries[:1000]
    scores = ours.codec.score(some, ours.sa_encode(data.documents))
    full = ours.search(some, K, exact=True)[1]
    kept = np.take_along_axis(scores, full, 1) >= np.partition(scores, -K)[:, -K, None] - 1e-6
    memory = ours.nbytes / (ours.ntotal * (ours.code_size + 8))
    return rows, [f"`{spec}`", f"{kept.mean():.4f}", f"{recall(ours.search(some, K)[1], full):.3f}", f"{memory:.3f}x"]


def filter_rows(data: Dataset) -> list[list[str]]:
    index, singles, jobs, recalls = filled("trellis", data.documents), list(data.queries[:, None]), {}, {}
    for share in (1, 0.5, 0.1, 0.01):
        chosen = np.flatnonzero(np.random.default_rng(0).random(index.ntotal) < share)
        params = faiss.SearchParameters(sel=faiss.IDSelectorBatch(chosen)) if share < 1 else None
        found, full = (index.search(data.queries, K, params=params, exact=exact)[1] for exact in (False, True))
        recalls[share] = recall(found, full)
        jobs[share, 1] = lambda params=params: [index.search(query, K, params=params) for query in singles]
        jobs[share, 2] = lambda params=params: index.search(data.queries, K, params=params)
    times = best_times(jobs)
    return [
        [f"{share:.0%}", f"{found:.3f}", *(f"{times[share, kind] / times[1, kind]:.2f}x" for kind in (1, 2))]
        for share, found in recalls.items()
    ]


def encoding_rows(rows: np.ndarray) -> list[list[str]]:
    quantizers = {name: faiss.index_factory(384, name) for name in ("SQ4", "SQ8")}
    for quantizer in quantizers.values():
        quantizer.train(rows)
    sample, codecs = (
        rows[:20_000],
        {spec: vecpress.codec(spec, 384).fit(rows) for spec in ("int4", "int8", "clark", "trellis")},
    )
    times = best_times(
        {spec: lambda codec=codec: codec.encode(rows) for spec, codec in codecs.items()}
        | {name: lambda quantizer=quantizer: quantizer.sa_encode(rows) for name, quantizer in quantizers.items()}
        | {"turbovec 4-bit": lambda: turbovec.TurboQuantIndex(384, 4).add(rows)}
    )
    fits = best_times(
        {"fit": lambda: vecpress.codec("trellis", 384).fit(sample), "eigh": lambda: np.linalg.eigh(np.cov(sample.T))}
    )
    pairs = [("int4", "SQ4"), ("int8", "SQ8"), ("clark", "SQ4"), ("trellis", "turbovec 4-bit")]
    table = [
        [f"`{spec}` encode", f"{times[spec] / len(rows) * 1e6:.2f} µs a row", peer, f"{times[spec] / times[peer]:.2f}x"]
        for spec, peer in pairs
    ]
    return [
        *table,
        ["`trellis` fit, 20,000 rows", f"{fits['fit']:.2f} s", "`eigh(cov(x))`", f"{fits['fit'] / fits['eigh']:.2f}x"],
    ]


def operation_cells(unfitted: vecpress.Codec, rows: np.ndarray) -> list[str]:
    fits = best_times({count: partial(unfitted.fit, rows[:count]) for count in (1000, len(rows))}, 1)
    codec = unfitted.fit(rows[:1000])
    codes = codec.encode(rows)
    cells = [" / ".join(f"{seconds * 1e3:,.0f}" for seconds in fits.values())]
    for call, source in ((codec.encode, rows), (codec.decode, codes), (partial(codec.score, rows[:1]), codes)):
        sizes = ((1, 30), (1000, 3), (len(rows), 1))
        times = [best_times({"": partial(call, source[:size])}, rounds)[""] / size * 1e6 for size, rounds in sizes]
        cells.append(" / ".join(f"{time:.2g}" if time < 10 else f"{time:.0f}" for time in times))
    return cells


def operation_rows(real: np.ndarray) -> list[list[str]]:
    table = []
    for dim in (100, 384, 1536):
        mixing = np.random.default_rng(0).standard_normal((384, dim), np.float32)
        rows = real if dim == 384 else unit_rows(real @ mixing)
        for spec in RIVALS:
            table.append([dim, f"`{spec}`", *operation_cells(vecpress.codec(spec, dim), rows)])
    return table


def use_threads(count: int) -> None:
    threadpool_limits(count)
    faiss.omp_set_num_threads(count)
    vecpress.set_threads(count)


def main() -> None:
    parser = command_line(__doc__)
    parser.add_argument("--parts", nargs="*", default=["search", "filters", "encoding", "operations"])
    options = parser.parse_args()
    os.environ["RAYON_NUM_THREADS"] = "1"
    data = load(options.data, "minilm")
    if "search" in options.parts:
        results = [search_rows(spec, data) for spec in RIVALS]
        kinds = [f"{kind}: {who}" for kind in ("One query", "Batch") for who in ("FAISS, µs", "default", "exact")]
        report(
            "codecs",
            "search",
            ["Codec", "FAISS", "Threads", *kinds],
            [r for rows, _ in results for r in rows],
            options.publish,
        )
        header = [
            "Codec",
            "`exact=True` against `codec.score`",
            "Default against `exact=True`",
            "Memory against codes and ids",
        ]
        report("codecs", "quality", header, [row for _, row in results], options.publish)
    use_threads(1)
    if "filters" in options.parts:
        header = ["Rows that pass", "Recall@10 against `exact=True`", "Time for one query", "Time in a batch"]
        report("codecs", "filters", header, filter_rows(data), options.publish)
    if "encoding" in options.parts:
        header = ["Work", "Time", "Yardstick", "Our time over the yardstick's"]
        report("codecs", "encoding", header, encoding_rows(data.documents), options.publish)
    if "operations" in options.parts:
        header = ["Dim", "Codec", "fit, ms", "encode, µs a row", "decode, µs a row", "score, µs a row"]
        report("codecs", "operations", header, operation_rows(np.vstack(data)), options.publish)


if __name__ == "__main__":
    main()
