"""The other libraries behind one interface, each set up as its docs advise."""

import tempfile
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

import faiss
import numpy as np
import rabitqlib
import turbovec

import vecpress
from vecpress.adapters.faiss import CodecIndex
from vecpress.arrays import sample_rows
from vecpress.index.vector_index import DEFAULT_RECALL

K = 10
Search = Callable[[np.ndarray], np.ndarray]  # from queries [n, dim] to the rows [n, K] that they find


Ladder = Callable[[], Iterator[tuple[str, Search]]]  # settings, from the fastest to the most thorough


class Contestant(NamedTuple):
    nbytes: int  # all that a search needs, side data and fitted state too
    settings: Ladder
    other_ladders: Sequence[Ladder] = ()  # where a second parameter matters too


def saved_size(save: Callable[[str], object]) -> int:
    with tempfile.TemporaryDirectory() as folder:
        save(str(Path(folder) / "index"))
        return sum(path.stat().st_size for path in Path(folder).iterdir())


def probes(lists: int) -> list[int]:
    return sorted({max(round(lists * 0.8**power), 1) for power in range(26)})


def ours(spec: str, rows: np.ndarray, recalls: Sequence[float] = (DEFAULT_RECALL,)) -> Contestant:
    """An index is tuned for one recall, so each later setting builds another from the same codes."""
    codec = vecpress.codec(spec, rows.shape[1]).fit(rows)
    codes = codec.encode(rows)

    def built(recall: float) -> CodecIndex:
        index = CodecIndex(codec, recall=recall)
        index.add_sa_codes(codes)
        return index

    first = built(recalls[0])

    def settings() -> Iterator[tuple[str, Search]]:
        for recall in recalls:
            index = first if recall == first.recall else built(recall)
            yield f"recall={recall}", lambda queries, index=index: index.search(queries, K)[1]

    return Contestant(first.nbytes + len(codec.to_bytes()), settings)


def stock(factory: str, rows: np.ndarray, metric: int = faiss.METRIC_INNER_PRODUCT) -> Contestant:
    index = faiss.index_factory(rows.shape[1], factory, metric)
    lists = faiss.try_extract_index_ivf(index)
    if lists:
        lists.cp.min_points_per_centroid = 1
    index.train(sample_rows(rows, max(20_000, 40 * lists.nlist if lists else 0)))
    index.add(rows)

    def search(queries: np.ndarray) -> np.ndarray:
        return index.search(queries, K)[1]

    def settings(refined: int = 8) -> Iterator[tuple[str, Search]]:
        breadths = [f"efSearch={round(16 * 1.25**power)}" for power in range(18)] if "HNSW" in factory else [""]
        for setting in [f"nprobe={count}" for count in probes(lists.nlist)] if lists else breadths:
            whole = setting + f",k_factor_rf={refined}" * ("Refine" in factory)
            faiss.ParameterSpace().set_index_parameters(index, whole)
            yield whole, search

    others = [partial(settings, refined) for refined in (4, 6, 12, 20, 32, 64) if "Refine" in factory]
    return Contestant(len(faiss.serialize_index(index)), settings, others)


def turbo(bits: int, rows: np.ndarray, calibrated: bool = True) -> Contestant:
    index = turbovec.TurboQuantIndex(rows.shape[1], bits)
    if calibrated:
        index.calibrate(sample_rows(rows, 20_000))
    index.add(rows)
    index.prepare()
    return Contestant(saved_size(index.write), lambda: iter([("", lambda queries: index.search(queries, K)[1])]))


def rabitq(bits: int, lists: int, rows: np.ndarray, threads: int = 1) -> Contestant:
    index = rabitqlib.IvfIndex(rows.shape[1], lists, nbits=bits, metric="ip")
    index.train(sample_rows(rows, max(20_000, 40 * lists)), num_threads=threads)
    index.add(rows, num_threads=threads)

    def settings() -> Iterator[tuple[str, Search]]:
        for count in probes(lists):
            yield (
                f"nprobe={count}",
                lambda queries, count=count: index.search(queries, K, count, num_threads=threads)[0],
            )

    return Contestant(saved_size(index.save), settings)
