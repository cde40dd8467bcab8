"""Getting the vectors back out of a stock FAISS index."""

import mmap
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import faiss
import numpy as np

from vecpress.arrays import Floats, Ints, Metric
from vecpress.errors import FormatError, UnsupportedError
from vecpress.records import Batch, Content
from vecpress.sources.files.base import chunks, unreadable_rows

# Other kinds cannot reconstruct their vectors, return noise, or crash the process when they try.
EXACT = {"IndexFlat", "IndexFlatL2", "IndexFlatIP", "IndexIVFFlat"}
LOSSY = {
    *("IndexScalarQuantizer", "IndexSQFastScan", "IndexIVFScalarQuantizer"),
    *("IndexPQ", "IndexPQFastScan", "IndexIVFPQ", "IndexIVFPQR", "IndexIVFPQFastScan"),
    *("IndexRaBitQ", "IndexRaBitQFastScan", "IndexIVFRaBitQ"),
    *("IndexResidualQuantizer", "IndexLocalSearchQuantizer", "IndexIVFResidualQuantizer"),
}
NO_LABEL = -1  # no index has it, so a record given with it is reported as unreadable
METRICS: dict[int, Metric] = {faiss.METRIC_L2: "l2", faiss.METRIC_INNER_PRODUCT: "dot"}


class StockIndex:
    """A FAISS file, mapped into memory. `labels` [n] are the ids that its searches return."""

    def __init__(self, path: Path) -> None:
        self.path = path
        with path.open("rb") as file:
            self._map = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        self.index = _read(path, self._map)
        self.dim: int = self.index.d
        if self.index.metric_type not in METRICS:
            raise UnsupportedError(f"{path} uses FAISS metric {self.index.metric_type}, not L2 or inner product")
        self.metric = METRICS[self.index.metric_type]
        self.lossy: str | None = None
        self._undo: list[Callable[[Floats], Floats]] = []  # the transforms' inverses, innermost first
        self.labels = self._unwrap(self.index)
        if len(self.labels) != self.index.ntotal:
            raise FormatError(
                f"{path} is damaged: it counts {self.index.ntotal:,} vectors and has {len(self.labels):,}"
            )
        is_sorted = (self.labels[:-1] <= self.labels[1:]).all()
        self._order = None if is_sorted else np.argsort(self.labels, kind="stable")

    def read(self, labels: Ints) -> Floats:
        """The vectors [n, dim] with these labels; NaN for a label that the index lacks."""
        vectors = unreadable_rows(len(labels), self.dim)
        if len(self.labels):
            places = np.searchsorted(self.labels, labels, sorter=self._order).clip(max=len(self.labels) - 1)
            rows = places if self._order is None else self._order[places]
            known = self.labels[rows] == labels
            found = self._holder.reconstruct_batch(rows[known])
            for undo in self._undo:
                found = undo(found)
            vectors[known] = found
        if hasattr(mmap, "MADV_DONTNEED"):  # or every page that was read would stay resident
            self._map.madvise(mmap.MADV_DONTNEED)
        return vectors

    def labelled(self, ids: dict[int, Any], contents: dict[Any, Content]) -> list[tuple[int, Content]]:
        """Each label with its record. A vector without an id, or an id without a record, cannot be read."""
        records = [(label, contents[id]) if id in contents else (NO_LABEL, (id, None, {})) for label, id in ids.items()]
        orphans = np.setdiff1d(self.labels, list(ids)).tolist()
        return records + [(NO_LABEL, (f"row {label} (no id)", None, {})) for label in orphans]

    def with_records(self, records: Iterable[tuple[int, Content]], batch_size: int) -> Iterator[Batch]:
        """Batches of records that are kept elsewhere, each given with the label of its vector."""
        for chunk in chunks(records, batch_size):
            labels, contents = zip(*chunk, strict=True)
            ids, documents, metadata = zip(*contents, strict=True)
            yield Batch(ids, self.read(np.array(labels, np.int64)), documents, metadata)

    def _unwrap(self, index: Any) -> Ints:
        """Find the index that holds the vectors, and give the labels that its rows have outside `index`."""
        index = faiss.downcast_index(index)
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


def _read(path: Path, mapped: mmap.mmap) -> Any:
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
