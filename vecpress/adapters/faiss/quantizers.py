"""Trials of FAISS's own quantizers, for comparison with vecpress's codecs."""

import time
from collections.abc import Iterator
from typing import Any

import faiss

from vecpress.adapters.backend import OwnOption
from vecpress.arrays import Floats, Metric, unit_rows

# Those that train in moments. Product quantizers take many times as long as all the other trials together.
FACTORIES = ("RR,RaBitQ", "RR,RaBitQ2", "SQ4", "RR,RaBitQ4", "SQ8")
TIMED_QUERIES = 10
LABEL_BYTES = 8


def stock_options(documents: Floats, queries: Floats, metric: Metric, k: int) -> Iterator[OwnOption]:
    """Each quantizer's answers to `queries` [n_queries, dim] from a full scan of `documents` [n, dim]."""
    if metric == "cosine":  # on unit vectors FAISS's L2 ranks better than its inner product
        documents, queries = unit_rows(documents), unit_rows(queries)
    for factory in FACTORIES:
        index = faiss.index_factory(
            documents.shape[1], factory, faiss.METRIC_INNER_PRODUCT if metric == "dot" else faiss.METRIC_L2
        )
        index.train(documents)
        index.add(documents)
        seconds = _seconds_a_query(index, queries[:TIMED_QUERIES], k)
        size, setting = index.sa_code_size(), f'faiss.index_factory({documents.shape[1]}, "{factory}")'
        yield OwnOption(f"FAISS {factory}", index.search(queries, k)[1], seconds, size + LABEL_BYTES, size, setting)


def _seconds_a_query(index: Any, queries: Floats, k: int) -> float:
    """On one thread: one query has no use for more, and on a busy machine their waiting would be all that is timed."""
    threads = faiss.omp_get_max_threads()
    faiss.omp_set_num_threads(1)
    try:
        start = time.perf_counter()
        for query in queries:
            index.search(query[None], k)
        return (time.perf_counter() - start) / len(queries)
    finally:
        faiss.omp_set_num_threads(threads)
