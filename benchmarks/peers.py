"""vecpress and the other libraries behind one interface, each set up as its docs advise."""

import re
import shutil
import time
from collections.abc import Callable, Sequence
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

import faiss
import numpy as np
import rabitqlib
import turbovec
import xxhash

import vecpress
from vecpress.adapters.faiss import CodecIndex
from vecpress.arrays import sample_rows

K = 10
BREADTHS = sorted({round(10 * 1.1**power) for power in range(45)})  # of a graph search
Search = Callable[[np.ndarray], np.ndarray]  # from queries [n, dim] to the rows [n, K] that they find


class Setting(NamedTuple):
    label: str
    apply: Callable[[], Search]  # its result is good until another setting of the same index is applied


class Index(NamedTuple):
    """One build of one library."""

    nbytes: int  # all that a search needs, side data and fitted state too
    seconds: float  # of processor time, to build it
    ladders: Sequence[Sequence[Setting]]  # each runs from the fastest setting to the most thorough


class Saved(NamedTuple):
    path: str
    nbytes: int
    seconds: float


class Builder:
    """Builds indexes of `rows` [n, dim]. The peers' are kept under `folder`, where later runs find them."""

    def __init__(self, rows: np.ndarray, folder: Path, threads: int = 1) -> None:
        self.rows, self.dim, self.threads = rows, rows.shape[1], threads
        self._folder = folder / xxhash.xxh3_64_hexdigest(np.ascontiguousarray(rows))

    def saved(self, name: str, build: Callable[[str], object]) -> Saved:
        """The file or folder that `build(path)` writes, built only if none of this `name` is kept."""
        folder = self._folder / re.sub(r"\W+", "-", name)
        path, timing = folder / "index", folder / "seconds"
        if not timing.exists():
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir(parents=True)
            start = time.process_time()
            build(str(path))
            timing.write_text(str(time.process_time() - start))
        size = sum(file.stat().st_size for file in folder.rglob("*") if file.is_file() and file != timing)
        return Saved(str(path.absolute()), size, float(timing.read_text()))

    def default(self) -> Index:
        """vecpress with no setting changed."""
        start, index = time.process_time(), CodecIndex("trellis", self.dim)
        index.train(self.rows)
        index.add(self.rows)
        setting = Setting("`trellis`", lambda: lambda queries: index.search(queries, K)[1])
        return Index(index.nbytes + len(index.codec.to_bytes()), time.process_time() - start, [[setting]])

    def tuned(self, spec: str, recalls: Sequence[float]) -> Index:
        """A vecpress index is tuned for one recall, so each setting builds another from the same codes."""
        start = time.process_time()
        codec = vecpress.codec(spec, self.dim).fit(self.rows)
        codes = codec.encode(self.rows)

        @cache
        def built(recall: float) -> CodecIndex:
            index = CodecIndex(codec, recall=recall)
            index.add_sa_codes(codes)
            return index

        def search(recall: float) -> Search:
            index = built(recall)
            return lambda queries: index.search(queries, K)[1]

        size = built(recalls[len(recalls) // 2]).nbytes + len(codec.to_bytes())
        ladder = [Setting(f"`{spec}`, recall={recall}", partial(search, recall)) for recall in recalls]
        return Index(size, time.process_time() - start, [ladder])

    def faiss(self, factory: str) -> Index:
        def build(path: str) -> None:
            index = faiss.index_factory(self.dim, factory, faiss.METRIC_INNER_PRODUCT)
            if lists := faiss.try_extract_index_ivf(index):
                lists.cp.min_points_per_centroid = 1
            index.train(sample_rows(self.rows, max(20_000, 40 * lists.nlist if lists else 0)))
            index.add(self.rows)
            faiss.write_index(index, path)

        def search(parameters: str) -> Search:
            faiss.ParameterSpace().set_index_parameters(index, parameters)
            return lambda queries: index.search(queries, K)[1]

        saved = self.saved(f"faiss {factory}", build)
        index = faiss.read_index(saved.path)
        lists = faiss.try_extract_index_ivf(index)
        breadths = [f"efSearch={breadth}" for breadth in BREADTHS] if "HNSW" in factory else [""]
        steps = [f"nprobe={count}" for count in _probes(lists.nlist)] if lists else breadths
        refined = [f",k_factor_rf={factor}" for factor in (4, 6, 8, 12, 20, 32, 64)] if "Refine" in factory else [""]
        return _index(saved, [[Setting(s + more, partial(search, s + more)) for s in steps] for more in refined])

    def turbovec(self, bits: int, calibrated: bool = True) -> Index:
        def build(path: str) -> None:
            index = turbovec.TurboQuantIndex(self.dim, bits)
            if calibrated:
                index.calibrate(sample_rows(self.rows, 20_000))
            index.add(self.rows)
            index.write(path)

        saved = self.saved(f"turbovec {bits} {calibrated}", build)
        index = turbovec.TurboQuantIndex.load(saved.path)
        index.prepare()
        return _index(saved, [[_setting(f"{bits} bits", lambda queries: index.search(queries, K)[1])]])

    def rabitq(self, bits: int, lists: int) -> Index:
        def build(path: str) -> None:
            index = rabitqlib.IvfIndex(self.dim, lists, nbits=bits, metric="ip")
            index.train(sample_rows(self.rows, max(20_000, 40 * lists)), num_threads=self.threads)
            index.add(self.rows, num_threads=self.threads)
            index.save(path)

        def search(count: int, queries: np.ndarray) -> np.ndarray:
            return index.search(queries, K, count, num_threads=self.threads)[0]

        saved = self.saved(f"rabitq {bits} {lists}", build)
        index = rabitqlib.IvfIndex.load(saved.path)
        return _index(saved, [[_setting(f"{bits} bits, nprobe={n}", partial(search, n)) for n in _probes(lists)]])

    def symphony(self, bits: int, degree: int) -> Index:
        """SymphonyQG, with rows of 4, 8 or 32 `bits` and `degree` neighbours each."""

        def build(path: str) -> None:
            index = rabitqlib.SymqgIndex(self.dim, nbits=bits, max_degree=degree, metric="ip", seed=0)
            index.add(self.rows, num_threads=self.threads)
            index.save(path)

        def search(breadth: int, queries: np.ndarray) -> np.ndarray:
            return index.search(queries, K, breadth, num_threads=self.threads)[0]

        label = f"{bits} bits, degree {degree}"
        saved = self.saved(f"symphony {label}", build)
        index = rabitqlib.SymqgIndex.load(saved.path)
        return _index(saved, [[_setting(f"{label}, ef={n}", partial(search, n)) for n in BREADTHS]])

    def lorann(self, clusters: int, dim: int, bits: int) -> Index:
        """LoRANN, reduced to `dim` dimensions. It reranks with the float rows."""
        import lorann

        def build(path: str) -> None:
            index = lorann.LorannIndex(self.rows, clusters, dim, quantization_bits=bits, distance=lorann.IP)
            index.build(n_threads=self.threads)
            index.save(path)

        def setting(count: int, reranked: int) -> Setting:
            return _setting(
                f"{label}, {count} searched, {reranked} reranked",
                lambda queries: index.search(queries, K, count, reranked, n_threads=self.threads),
            )

        label = f"{clusters} clusters, {dim} dimensions, {bits} bits"
        saved = self.saved(f"lorann {label}", build)
        index = lorann.LorannIndex.load(saved.path)
        return _index(saved, [[setting(n, more) for n in _probes(clusters)] for more in (40, 80, 160, 320, 640)])

    def scann(self, leaves: int, block: int) -> Index:
        """ScaNN with SOAR, 4-bit codes for each `block` of dimensions, and reordering in bytes."""
        import scann

        def build(path: str) -> None:
            builder = scann.scann_ops_pybind.builder(self.rows, K, "dot_product")
            builder.set_n_training_threads(self.threads)
            builder.tree(leaves, 1, spherical=True, quantize_centroids=True, soar_lambda=1.5, overretrieve_factor=2.0)
            builder.score_ah(block, anisotropic_quantization_threshold=0.2)
            Path(path).mkdir()
            builder.reorder(K, quantize=scann.ReorderType.INT8).build().serialize(path, relative_path=True)

        def setting(count: int, reordered: int) -> Setting:
            def search(queries: np.ndarray) -> np.ndarray:
                if len(queries) == 1:
                    return index.search(queries[0], K, reordered, count)[0]
                return batched(queries, K, reordered, count)[0]

            return _setting(f"{label}, {count} searched, {reordered} reordered", search)

        label = f"{leaves} leaves, blocks of {block}"
        saved = self.saved(f"scann {label}", build)
        index = scann.scann_ops_pybind.load_searcher(saved.path)
        index.set_num_threads(self.threads)
        batched = index.search_batched if self.threads == 1 else index.search_batched_parallel
        return _index(saved, [[setting(n, more) for n in _probes(leaves)] for more in (20, 30, 50, 100, 200)])

    def deg(self, edges: int) -> Index:
        """DEG as its README deploys it: sorted, pruned, searched in bytes and reranked with the float rows."""
        import deglib
        from deglib.optimization import ScalarQuantizerInt8, presort, prune_non_rng_edges
        from deglib.search import create_searcher

        metric = deglib.Metric.FP32_InnerProduct

        def build(path: str) -> None:
            order = presort(self.rows, metric=metric, threads=self.threads)
            graph = deglib.builder.build_from_data(
                self.rows[order], edges_per_vertex=edges, metric=metric, seed=0, thread_count=self.threads
            )
            prune_non_rng_edges(graph, self.threads)
            graph.save_graph(path)
            np.save(f"{path}.npy", order)

        def setting(breadth: int, factor: float) -> Setting:
            return _setting(
                f"{edges} edges, ef={breadth}, rerank={factor}",
                lambda queries: order[searcher.search(queries, K, breadth, factor, self.threads)],
            )

        saved = self.saved(f"deg {edges}", build)
        order, quantizer = np.load(f"{saved.path}.npy"), ScalarQuantizerInt8()
        rows = self.rows[order]
        quantizer.fit(rows)
        space = deglib.FloatSpace.create(self.dim, deglib.Metric.Int8_InnerProduct)
        graph = deglib.load_mutable_graph(saved.path).to_readonly(space, quantizer.quantize(rows))
        searcher = create_searcher(graph, quantizer, deglib.FloatSpace.create(self.dim, metric), rows)
        searcher.optimize()
        searcher.held = graph, quantizer, rows  # it does not own them
        ladders = [[setting(breadth, factor) for breadth in BREADTHS] for factor in (1.0, 1.2, 1.5)]
        return Index(rows.nbytes + len(rows) * (self.dim + 4 * edges + 4), saved.seconds, ladders)


def _index(saved: Saved, ladders: Sequence[Sequence[Setting]]) -> Index:
    return Index(saved.nbytes, saved.seconds, ladders)


def _setting(label: str, search: Search) -> Setting:
    return Setting(label, lambda: search)


def _probes(lists: int) -> list[int]:
    return sorted({max(round(lists * 0.9**power), 1) for power in range(60)})
