"""Getting the vectors back out of a stock FAISS index."""

import mmap
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

import faiss
import numpy as np

from vecpress.arrays import Bytes, Floats, Ints, Metric, unit_rows
from vecpress.errors import FormatError, UnsupportedError
from vecpress.sources.files.base import unreadable_rows
from vecpress.sources.files.labelled import LabelledIndex

# Other kinds cannot reconstruct their vectors, return noise, or crash the process when they try.
EXACT = {"IndexFlat", "IndexFlatL2", "IndexFlatIP", "IndexIVFFlat"}
LOSSY = {
    *("IndexScalarQuantizer", "IndexSQFastScan", "IndexIVFScalarQuantizer"),
    *("IndexPQ", "IndexPQFastScan", "IndexIVFPQ", "IndexIVFPQR", "IndexIVFPQFastScan"),
    *("IndexRaBitQ", "IndexRaBitQFastScan", "IndexIVFRaBitQ"),
    *("IndexResidualQuantizer", "IndexLocalSearchQuantizer", "IndexIVFResidualQuantizer"),
}
THOROUGH = {"nprobe": 1 << 20, "efSearch": 512, "k_factor_rf": 16}  # what an index misses would pass for a misreading
METRICS: dict[int, Metric] = {faiss.METRIC_L2: "l2", faiss.METRIC_INNER_PRODUCT: "dot"}


class StockIndex(LabelledIndex):
    """The FAISS file at `path`, mapped into memory; or `data`, from `faiss.serialize_index`, which `path` names."""

    def __init__(self, path: Path | str, data: Bytes | None = None) -> None:
        self.path = path
        self._map = _mapped(Path(path)) if data is None else data
        self.index = _read(path, self._map)
        self.dim = self.index.d
        if self.index.metric_type not in METRICS:
            raise UnsupportedError(f"{path} uses FAISS metric {self.index.metric_type}, not L2 or inner product")
        self.metric = METRICS[self.index.metric_type]
        self._undo: list[Callable[[Floats], Floats]] = []  # the transforms' inverses, innermost first
        self.keeps_labels = False  # whether they stay as they are when rows are removed, unlike positions
        self.labels = self._unwrap(self.index)
        if len(self.labels) != self.index.ntotal:
            raise FormatError(
                f"{path} is damaged: it counts {self.index.ntotal:,} vectors and has {len(self.labels):,}"
            )
        is_sorted = (self.labels[:-1] <= self.labels[1:]).all()
        self._order = None if is_sorted else np.argsort(self.labels, kind="stable")

    def read(self, labels: Ints) -> Floats:
        vectors = unreadable_rows(len(labels), self.dim)
        if len(self.labels):
            places = np.searchsorted(self.labels, labels, sorter=self._order).clip(max=len(self.labels) - 1)
            rows = places if self._order is None else self._order[places]
            known = self.labels[rows] == labels
            vectors[known] = self.rows(rows[known])
        return vectors

    def rows(self, places: Ints) -> Floats:
        """The vectors [n, dim] at these `places` [n] in `labels`."""
        vectors: Floats = self._holder.reconstruct_batch(places)
        for undo in self._undo:
            vectors = undo(vectors)
        if isinstance(self._map, mmap.mmap) and hasattr(mmap, "MADV_DONTNEED"):
            self._map.madvise(mmap.MADV_DONTNEED)  # or every page that was read would stay resident
        return vectors

    def search(self, queries: Floats, k: int, metric: Metric) -> tuple[Floats, Ints]:
        distances, labels = self.index.search(unit_rows(queries) if metric == "cosine" else queries, k)
        if self.index.metric_type != faiss.METRIC_L2:
            return distances, labels
        return 1 - distances / 2 if metric == "cosine" else -distances, labels

    def nearest(self, queries: Floats, k: int) -> Ints:
        index = _read(self.path, self._map)  # afresh, since reading vectors changes an index's maps
        for name, value in THOROUGH.items():
            with suppress(RuntimeError):  # this kind of index has no such setting
                faiss.ParameterSpace().set_index_parameter(index, name, value)
        labels: Ints = index.search(queries, k)[1]
        return labels

    def _unwrap(self, index: Any) -> Ints:
        """Find the index that holds the vectors, and give the labels that its rows have outside `index`."""
        index = faiss.downcast_index(index)
        self.keeps_labels |= isinstance(index, faiss.IndexIDMap | faiss.IndexIVF)
        if isinstance(index, faiss.IndexIDMap):
            labels: Ints = faiss.vector_to_array(index.id_map)[self._unwrap(index.index)]
            return labels
        if isinstance(index, faiss.IndexRefine):
            return self._unwrap(index.refine_index)
        if isinstance(index, faiss.IndexHNSW | faiss.IndexNSG):
            return self._unwrap(index.storage)
        if isinstance(index, faiss.IndexPreTransform):
            labels = self._unwrap(index.index)
            for step in reversed(range(index.chain.size())):
                self._undo.append(self._inverse(faiss.downcast_VectorTransform(index.chain.at(step))))
            return labels
        kind = type(index).__name__
        if kind not in EXACT | LOSSY:
            raise UnsupportedError(f"{self.path} holds a FAISS {kind}, which cannot give its vectors back")
        self.lossy = f"FAISS {kind}" if kind in LOSSY else None
        self._holder = index
        return _number_rows(index) if isinstance(index, faiss.IndexIVF) else np.arange(index.ntotal)

    def _inverse(self, transform: Any) -> Callable[[Floats], Floats]:
        kind = type(transform).__name__
        if transform.d_out < transform.d_in:
            self.lossy = f"{self.lossy or 'FAISS floats'} of {transform.d_out} dimensions"
        if isinstance(transform, faiss.NormalizationTransform):
            self.metric = "cosine"
        elif isinstance(transform, faiss.LinearTransform) and not getattr(transform, "eigen_power", 0):
            matrix = faiss.vector_to_array(transform.A).reshape(transform.d_out, transform.d_in)
            bias = faiss.vector_to_array(transform.b) if transform.have_bias else np.float32(0)
            inverse = np.linalg.pinv(matrix).T
            # PCA subtracts the mean first, and the part of it outside the kept axes is not in the bias.
            mean = faiss.vector_to_array(transform.mean) if kind == "PCAMatrix" else np.zeros(transform.d_in, "f")
            offset = mean - (matrix @ mean + bias) @ inverse
            return lambda vectors: vectors @ inverse + offset
        elif not isinstance(transform, faiss.RemapDimensionsTransform | faiss.CenteringTransform):
            raise UnsupportedError(f"{self.path} ranks in a space that its {kind} warps; a copy would rank otherwise")
        undo: Callable[[Floats], Floats] = transform.reverse_transform
        return undo


def _mapped(path: Path) -> mmap.mmap:
    with path.open("rb") as file:
        return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)


def _read(path: Path | str, mapped: mmap.mmap | Bytes) -> Any:
    """No array in a file can be larger than the file, whatever a damaged header claims."""
    usual_limit = faiss.get_deserialization_vector_byte_limit()
    faiss.set_deserialization_vector_byte_limit(max(len(mapped), 1 << 28))
    try:
        reader = faiss.ZeroCopyIOReader(faiss.swig_ptr(np.frombuffer(mapped, np.uint8)), len(mapped))
        return faiss.read_index(reader, faiss.IO_FLAG_READ_ONLY)
    except RuntimeError as error:
        cause = str(error).rpartition("failed: ")[2]
        raise FormatError(f"{path} is not a FAISS index of float vectors, or it is damaged: {cause}") from error
    finally:
        faiss.set_deserialization_vector_byte_limit(usual_limit)


def _number_rows(index: Any) -> Ints:
    """The labels in the inverted lists, sorted. From now on, `index` reconstructs rows by their place among those."""
    if isinstance(index, faiss.IndexIVFPQFastScan):
        index.fine_quantizer = index.pq  # FAISS leaves it unset on loading, and then crashes
    lists = index.invlists
    sizes = {number: size for number in range(index.nlist) if (size := lists.list_size(number))}
    labels = _joined(faiss.rev_swig_ptr(lists.get_ids(number), size) for number, size in sizes.items())
    places = _joined((number << 32) + np.arange(size) for number, size in sizes.items())
    index.direct_map.type = faiss.DirectMap.Array
    faiss.copy_array_to_vector(places[np.argsort(labels, kind="stable")], index.direct_map.array)
    labels.sort()
    return labels


def _joined(parts: Iterable[Ints]) -> Ints:
    return np.concatenate([np.empty(0, np.int64), *parts])
