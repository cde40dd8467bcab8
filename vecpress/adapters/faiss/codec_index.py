"""An index with the methods and conventions of `faiss.Index`, for any codec."""

import os
import threading
from collections.abc import Hashable
from typing import TYPE_CHECKING, Any, Self, TypeVar

import numpy as np
from cachetools import LRUCache
from numpy.typing import ArrayLike, NDArray

from vecpress import blobs, codecs
from vecpress.adapters.faiss.labels import Labels
from vecpress.arrays import MAX_K, Bytes, Floats, Ints, Metric, as_vectors, checked_int, sample_rows
from vecpress.codecs.base import MAX_SAMPLE, chunk_rows
from vecpress.errors import InputError, MismatchError, UnsupportedError
from vecpress.index import Selection, VectorIndex
from vecpress.index.vector_index import DEFAULT_RECALL, as_ids, checked_recall

if TYPE_CHECKING:  # FAISS itself is imported only for selectors, import and export
    import faiss

    from vecpress.adapters.faiss.native import Layout

Array = TypeVar("Array", bound=NDArray[Any])

METRIC_INNER_PRODUCT, METRIC_L2 = 0, 1
FARTHEST = np.finfo(np.float32).max  # FAISS's distance beside the label -1
LEAST = np.array(-FARTHEST)
KEPT_SELECTIONS = 16
LEAST_FITTED_ROWS = 256  # a codec that is fitted to fewer would code later rows worse than an unfitted one


class UnknownSettingError(InputError, AttributeError):
    """Both the error that FAISS raises for an attribute that an index lacks, and ours."""


class CodecIndex:
    """A compressed index to use in place of a FAISS index.

    Under cosine and dot `D` holds similarities, and under L2 squared distances. After `add` a row's label is its
    position, as in a flat FAISS index. After `add_with_ids` labels stay as they are. Like a FAISS index it may be
    searched from many threads, but not while it is changed.

    Args:
        codec: A codec, or a spec such as "trellis" or "int4".
        dim: The number of dimensions. A spec needs it.
        metric: "cosine", "dot" or "l2". A spec defaults to cosine.
        recall: The share of a full scan's top ten that the search's shortcuts aim to keep, from 0.5 to 1.

    Raises:
        InputError: The spec, the dimension or `recall` is not valid.
        MismatchError: The codec is for another dimension or metric.

    Examples:
        >>> vectors = np.random.default_rng(0).standard_normal((1000, 64), np.float32)
        >>> index = CodecIndex("int8", dim=64, metric="l2")
        >>> index.train(vectors)
        >>> index.add(vectors)
        >>> index.search(vectors[:2], 1)[1].tolist()
        [[0], [1]]
    """

    codec: codecs.Codec
    recall: float
    _labels: Labels
    _was_trained = False

    def __init__(
        self,
        codec: codecs.Codec | str,
        dim: int | None = None,
        metric: Metric | None = None,
        *,
        recall: float = DEFAULT_RECALL,
    ) -> None:
        vars(self).update(codec=codecs.codec(codec, dim, metric), recall=checked_recall(recall))
        self.reset()

    @classmethod
    def from_faiss(
        cls,
        index: "faiss.Index",
        codec: codecs.Codec | str = "trellis",
        *,
        metric: Metric | None = None,
        recall: float = DEFAULT_RECALL,
    ) -> Self:
        """Compress the vectors of a stock index, under the same labels.

        Args:
            index: A FAISS index that can give its vectors back. It is not changed, and is copied once in memory.
            codec: A codec or a spec. One that is not fitted yet is fitted to the vectors.
            metric: By default the index's own, so that `D` means what it did.
            recall: As for the constructor.

        Returns:
            The new index. Its labels are positions if those of `index` are, and ids if that is an IVF or an id map.

        Raises:
            UnsupportedError: The index cannot give its vectors back, or has a metric that vecpress lacks.
            InputError: It is no FAISS index, or it normalises under L2 and `metric` is not given.
        """
        import faiss

        from vecpress.sources.files.faiss_index import StockIndex

        if not isinstance(index, faiss.Index):
            raise InputError(f"from_faiss takes a faiss.Index of float vectors, not {type(index).__name__}")
        stock = StockIndex("the index", faiss.serialize_index(index))
        if metric is None and stock.metric == "cosine" and index.metric_type == METRIC_L2:
            raise InputError('the index normalises under L2. Pass metric="cosine": D then holds 1 - distance / 2')
        self, places = cls(codec, stock.dim, metric or stock.metric, recall=recall), np.arange(len(stock.labels))
        if not self.is_trained and len(places) >= (LEAST_FITTED_ROWS if self.codec.is_ready else 1):
            self.train(stock.rows(sample_rows(places, MAX_SAMPLE)))
        size = 64 * chunk_rows(stock.dim)
        for start in range(0, len(places), size):
            part = places[start : start + size]
            self.add_sa_codes(self.codec.encode(stock.rows(part)), stock.labels[part] if stock.keeps_labels else None)
        self._labels = Labels(positional=not stock.keeps_labels)
        return self

    def __setattr__(self, name: str, value: object) -> None:
        if not name.startswith("_"):
            raise UnknownSettingError(
                f"a CodecIndex has no setting {name!r} to change. It tunes its own search: pass recall= when you "
                "make it, or exact=True to search"
            )
        super().__setattr__(name, value)

    @property
    def d(self) -> int:
        """The number of dimensions."""
        return self.codec.dim

    @property
    def ntotal(self) -> int:
        """The number of rows."""
        return len(self._index) if self._index else 0

    @property
    def is_trained(self) -> bool:
        """False while `train` would still fit the codec, even one that also works unfitted."""
        can_learn = self.codec.can_fit and not (self.codec.is_fitted or self._was_trained or self.ntotal)
        return self.codec.is_ready and not can_learn

    @property
    def metric_type(self) -> int:
        """FAISS's constant for the metric. Cosine counts as inner product."""
        return METRIC_L2 if self.codec.metric == "l2" else METRIC_INNER_PRODUCT

    @property
    def code_size(self) -> int:
        """The bytes of one row's code."""
        return self.codec.code_size

    @property
    def nbytes(self) -> int:
        """The memory of the codes, ids and partitions."""
        return (self._index.nbytes if self._index else 0) + self._labels.gaps.nbytes

    def train(self, x: ArrayLike, *, xq_train: ArrayLike | None = None) -> None:
        """Fit the codec, unless it is fitted already.

        Args:
            x: A sample of the vectors, float32 [n, d].
            xq_train: Typical queries, float32 [n_queries, d], if they are unlike the vectors.

        Raises:
            InputError: The sample cannot be fitted to.
            UnsupportedError: Rows were added while the codec was unfitted.
        """
        if self.codec.is_fitted or not self.codec.learns:
            as_vectors(x, self.d, self.codec.metric)
            return
        if self.ntotal:
            raise UnsupportedError("training would change what the stored codes mean: train before adding, or reset")
        vars(self).update(codec=self.codec.fit(x, xq_train), _was_trained=True)
        self.reset()

    def add(self, x: ArrayLike) -> None:
        """Append rows, labelled by their positions.

        Args:
            x: The vectors, float32 [n, d].

        Raises:
            InputError: A vector has another dimension, is not finite, or is zero under cosine.
            NotFittedError: The codec needs `train` first.
        """
        self.add_sa_codes(self.codec.encode(x))

    def add_with_ids(self, x: ArrayLike, ids: ArrayLike) -> None:
        """Append rows under labels that stay as they are.

        Args:
            x: The vectors, float32 [n, d].
            ids: Their labels, int64 [n], of which none is -1.

        Raises:
            InputError: As for `add`, or the ids do not match the vectors.
            NotFittedError: The codec needs `train` first.
        """
        self.add_sa_codes(self.codec.encode(x), ids)

    def add_sa_codes(self, codes: ArrayLike, ids: ArrayLike | None = None) -> None:
        """Append rows that are encoded already.

        Args:
            codes: What `sa_encode` gave, uint8 [n, code_size].
            ids: Their labels, int64 [n]. By default, their positions.

        Raises:
            InputError: The codes have another size, or the ids do not match them.
        """
        checked = self.codec.checked_codes(codes)
        if ids is None:
            first = self.ntotal + len(self._labels.gaps)
            self._rows().add(np.arange(first, first + len(checked)), checked)
        elif len(checked) or len(as_ids(ids)):
            self._close_gaps()
            self._rows().add(ids, checked)
            self._labels = Labels(positional=False)
        self._selections.clear()

    def search(
        self,
        x: ArrayLike,
        k: int,
        *,
        params: "faiss.SearchParameters | None" = None,
        exact: bool = False,
        D: Floats | None = None,
        I: Ints | None = None,  # noqa: E741
    ) -> tuple[Floats, Ints]:
        """Find the nearest rows.

        Args:
            x: The queries, float32 [n, d].
            k: How many rows to find for each.
            params: A `faiss.SearchParameters` whose `sel` chooses the rows that may be found.
            exact: Whether to score every row, and take no shortcuts.
            D: An array to fill with the distances, float32 [n, k].
            I: An array to fill with the labels, int64 [n, k].

        Returns:
            `D` and `I`, best first. The label -1 pads.

        Raises:
            InputError: A query or `k` is not valid, or `params` is for an IVF index or a graph.
        """
        selection = None if params is None else self._selection(params)
        scores, ids = self._rows().search(x, k, selection=selection, exact=exact)
        if self.codec.metric == "l2":
            distances = np.minimum(np.maximum(-scores, 0), FARTHEST)
        else:
            distances = np.maximum(scores, LEAST, out=scores)
        return _into(D, distances), _into(I, self._labels.of(ids))

    def assign(self, x: ArrayLike, k: int, labels: Ints | None = None) -> Ints:
        """Search, and keep only the labels.

        Args:
            x: The queries, float32 [n, d].
            k: How many rows to find for each.
            labels: An array to fill, int64 [n, k].

        Returns:
            The labels, int64 [n, k].
        """
        return self.search(x, k, I=labels)[1]

    def search_and_reconstruct(
        self,
        x: ArrayLike,
        k: int,
        *,
        params: "faiss.SearchParameters | None" = None,
        D: Floats | None = None,
        I: Ints | None = None,  # noqa: E741
        R: Floats | None = None,
    ) -> tuple[Floats, Ints, Floats]:
        """Search, and decode what is found.

        Args:
            x: The queries, float32 [n, d].
            k: How many rows to find for each.
            params: As for `search`.
            D: An array to fill with the distances, float32 [n, k].
            I: An array to fill with the labels, int64 [n, k].
            R: An array to fill with the vectors, float32 [n, k, d].

        Returns:
            `D`, `I` and `R`. Beside the label -1, the vector is NaN.
        """
        distances, labels = self.search(x, k, params=params, D=D, I=I)
        vectors = np.full((*labels.shape, self.d), np.nan, np.float32)
        vectors[labels != -1] = self.reconstruct_batch(labels[labels != -1])
        return distances, labels, _into(R, vectors)

    def range_search(
        self, x: ArrayLike, thresh: float, *, params: "faiss.SearchParameters | None" = None
    ) -> tuple[NDArray[np.uint64], Floats, Ints]:
        """Find all rows within a radius, by a full scan.

        Args:
            x: The queries, float32 [n, d].
            thresh: The squared distance to stay under, or the similarity to exceed.
            params: As for `search`.

        Returns:
            `lims` [n + 1], `D` and `I`. Query i has the results from `lims[i]` to `lims[i + 1]`.

        Raises:
            InputError: A query has more than 1,000,000 results.
        """
        queries = as_vectors(x, self.d, self.codec.metric, name="queries")
        selection = None if params is None else self._selection(params)
        sign = -1 if self.codec.metric == "l2" else 1
        found: list[tuple[Floats, Ints]] = [(np.empty(0, np.float32), np.empty(0, np.int64))] * (len(queries) + 1)
        waiting, k = np.arange(len(queries)), 16
        while len(waiting):  # ever more of the best, until one lies outside
            full = []
            for rows in np.array_split(waiting, -(-len(waiting) * k // MAX_K)):
                scores, ids = self._rows().search(queries[rows], k, selection=selection, exact=True)
                inside = scores > sign * thresh
                for row, its_scores, its_ids, its_inside in zip(rows, scores, ids, inside, strict=True):
                    found[row + 1] = its_scores[its_inside], its_ids[its_inside]
                full.append(rows[inside[:, -1] & (k < self.ntotal)])
            waiting = np.concatenate(full)
            if len(waiting) and k == MAX_K:
                raise InputError(f"a query has more than {MAX_K:,} rows within {thresh}")
            k = min(16 * k, self.ntotal, MAX_K)
        scores, ids = (np.concatenate(parts) for parts in zip(*found, strict=True))
        limits = np.cumsum([len(its_ids) for _, its_ids in found], dtype=np.uint64)
        return limits, scores if sign > 0 else np.maximum(-scores, 0), self._labels.of(ids)

    def reconstruct(self, key: int, x: Floats | None = None) -> Floats:
        """Decode one row. Under cosine, its length is not kept.

        Args:
            key: Its label.
            x: An array to fill, float32 [d].

        Returns:
            The vector, float32 [d].

        Raises:
            InputError: No row has that label.
        """
        vector: Floats = self.reconstruct_batch([key])[0]
        return _into(x, vector)

    def reconstruct_n(self, n0: int = 0, ni: int = -1, x: Floats | None = None) -> Floats:
        """Decode rows with consecutive labels.

        Args:
            n0: The first label.
            ni: How many, or -1 for all from there on.
            x: An array to fill, float32 [ni, d].

        Returns:
            The vectors, float32 [ni, d].

        Raises:
            InputError: No row has one of those labels.
        """
        first = checked_int("n0", n0, 0, 2**62)
        count = max(self.ntotal - first, 0) if ni == -1 else checked_int("ni", ni, 0, self.ntotal)
        return self.reconstruct_batch(np.arange(first, first + count), x)

    def reconstruct_batch(self, key: ArrayLike, x: Floats | None = None) -> Floats:
        """Decode several rows.

        Args:
            key: Their labels, int64 [n].
            x: An array to fill, float32 [n, d].

        Returns:
            The vectors, float32 [n, d].

        Raises:
            InputError: No row has one of those labels.
        """
        labels = as_ids(key)
        if self._labels.positional and len(outside := labels[(labels < 0) | (labels >= self.ntotal)]):
            raise InputError(f"the index has no row {outside[0]}: it holds {self.ntotal:,}")
        return self.sa_decode(self._rows().codes(self._labels.ids(labels)), x)

    def compute_residual(self, x: Floats, residual: Floats | None, key: int) -> Floats:
        """Subtract a stored row from a vector.

        Args:
            x: The vector, float32 [d]. As in FAISS, it may be a `faiss.swig_ptr`.
            residual: An array or a `faiss.swig_ptr` to fill, float32 [d], or None for a new array.
            key: The row's label.

        Returns:
            The difference, float32 [d].

        Raises:
            InputError: No row has that label.
        """
        difference: Floats = as_vectors(_pointed_at(x, self.d), self.d)[0] - self.reconstruct(key)
        return _into(_pointed_at(residual, self.d), difference)

    def compute_residual_n(self, n: int, xs: Floats, residuals: Floats | None, keys: Ints) -> Floats:
        """Subtract a stored row from each of several vectors. Each array may be a `faiss.swig_ptr`.

        Args:
            n: How many.
            xs: The vectors, float32 [n, d].
            residuals: An array to fill, float32 [n, d], or None for a new array.
            keys: The rows' labels, int64 [n].

        Returns:
            The differences, float32 [n, d].

        Raises:
            InputError: No row has one of those labels, or an array has not `n` rows.
        """
        vectors, labels = as_vectors(_pointed_at(xs, n, self.d), self.d), as_ids(_pointed_at(keys, n))
        if not n == len(vectors) == len(labels):
            raise InputError(f"n is {n}, but there are {len(vectors):,} vectors and {len(labels):,} keys")
        return _into(_pointed_at(residuals, n, self.d), vectors - self.reconstruct_batch(labels))

    def remove_ids(self, x: "ArrayLike | faiss.IDSelector") -> int:
        """Remove rows. Positions close up, and ids stay.

        Args:
            x: Their labels, int64 [n], or any `faiss.IDSelector`. Labels that no row has are ignored.

        Returns:
            How many were removed.
        """
        if not self._index:
            return 0
        labels = self._selected(x) if hasattr(x, "is_member") else as_ids(x)
        if self._labels.positional:
            labels = labels[(labels >= 0) & (labels < self.ntotal)]
        ids = self._labels.ids(labels)
        removed = self._index.remove(ids)
        self._labels = self._labels.without(ids)
        if len(self._labels.gaps) > self.ntotal // 64 + 1024:
            self._close_gaps()
        self._selections.clear()
        return removed

    def reset(self) -> None:
        """Remove all rows, and keep the fitted codec."""
        self._index: VectorIndex | None = None
        self._labels = Labels()
        self._forget_selections()

    def check_compatible_for_merge(self, other: "CodecIndex") -> None:
        """Check that `merge_from` would work.

        Args:
            other: The index to merge in.

        Raises:
            InputError: It is not another `CodecIndex`.
            MismatchError: Its codec, or that codec's fit, differs.
        """
        if not isinstance(other, CodecIndex) or other is self:
            raise InputError("only another CodecIndex can be merged in")
        if other.codec != self.codec:
            raise MismatchError(f"cannot merge codes of {other.codec} into those of {self.codec}: codec or fit differs")

    def merge_from(self, other: "CodecIndex", add_id: int = 0) -> None:
        """Move all rows of another index here.

        Args:
            other: The index to empty. Its positions follow ours, and its ids are kept.
            add_id: A number to add to each of its labels.

        Raises:
            InputError: It is not another `CodecIndex`.
            MismatchError: Its codec, or that codec's fit, differs.
        """
        self.check_compatible_for_merge(other)
        if other.ntotal:
            labels, codes = other._contents()
            appends = other._labels.positional and self._labels.positional and not add_id
            self.add_sa_codes(codes, None if appends else labels + add_id)
            other.reset()

    def sa_code_size(self) -> int:
        """The bytes of one row's code."""
        return self.code_size

    def sa_encode(self, x: ArrayLike, codes: Bytes | None = None) -> Bytes:
        """Encode vectors without adding them.

        Args:
            x: The vectors, float32 [n, d].
            codes: An array to fill, uint8 [n, code_size].

        Returns:
            The codes, uint8 [n, code_size].
        """
        return _into(codes, self.codec.encode(x))

    def sa_decode(self, codes: ArrayLike, x: Floats | None = None) -> Floats:
        """Decode what `sa_encode` gave.

        Args:
            codes: The codes, uint8 [n, code_size].
            x: An array to fill, float32 [n, d].

        Returns:
            The vectors, float32 [n, d].
        """
        return _into(x, self.codec.decode(codes))

    def to_native(self, layout: "Layout" = "flat") -> "faiss.Index":
        """Copy the codes and labels into a stock FAISS index, which opens where vecpress is not installed.

        Args:
            layout: "flat", "ivf" or "hnsw".

        Returns:
            The stock index.

        Raises:
            UnsupportedError: FAISS cannot read this codec's codes, or not in that layout.
        """
        from vecpress.adapters.faiss import native

        native.check_native(self.codec, layout)
        labels, codes = self._contents()
        return native.to_native(self.codec, codes, None if self._labels.positional else labels, layout)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the index to one file.

        Args:
            path: The file. One that exists is replaced in one step, even if this index was loaded from it.

        Raises:
            StorageError: The file cannot be written.
        """
        header, arrays = self._rows().to_parts()
        labelled = {**header, "positional": self._labels.positional}
        blobs.write(path, "index", labelled, {**arrays, "gaps": self._labels.gaps})

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        """Open a file that `save` or `vecpress migrate` wrote.

        Args:
            path: The file, which is mapped into memory, or on Windows read.

        Returns:
            The index. Changes to it do not reach the file.

        Raises:
            FormatError: The file is damaged, or of another kind.
            StorageError: It cannot be read.
        """
        header, arrays = blobs.read(path, "index")
        rows = VectorIndex.from_parts(header, arrays)
        index = cls(rows.codec, recall=rows.recall)
        with blobs.malformed("index"):
            gaps = blobs.checked_array(arrays, "gaps", np.int64, arrays["gaps"].size)
            index._index, index._labels = rows, Labels(bool(header["positional"]), gaps)
        return index

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_selections": None, "_selecting": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._forget_selections()

    def _forget_selections(self) -> None:
        self._selections = LRUCache[Hashable, Selection](KEPT_SELECTIONS)
        self._selecting = threading.Lock()

    def _rows(self) -> VectorIndex:
        if self._index is None:
            self._index = VectorIndex(self.codec, self.recall)
        return self._index

    def _selected(self, selector: Any) -> Ints:
        from vecpress.adapters.faiss.selectors import selected

        return selected(selector, self._labels.of(self._rows().ids()))

    def _contents(self) -> tuple[Ints, Bytes]:
        """All labels [n], sorted, and their codes [n, code_size]."""
        batches = [(np.empty(0, np.int64), np.empty((0, self.code_size), np.uint8)), *self._rows().items()]
        ids, codes = (np.concatenate(parts) for parts in zip(*batches, strict=True))
        order = np.argsort(ids, kind="stable")
        return self._labels.of(ids[order]), codes[order]

    def _close_gaps(self) -> None:
        if len(self._labels.gaps):
            self._rows().relabel(self._labels.of)
            self._labels = Labels()

    def _selection(self, params: Any) -> Selection | None:
        from vecpress.adapters.faiss import selectors

        if (selector := selectors.selector_of(params)) is None:
            return None
        key = selectors.fingerprint(selector)
        with self._selecting:
            selection = self._selections.get(key)
        if selection is None:
            selection = self._rows().select(self._labels.ids(self._selected(selector)))
            if key is not None:
                with self._selecting:
                    self._selections[key] = selection
        return selection


def _into(out: Array | None, values: Array) -> Array:
    """`values`, in the caller's array if there is one."""
    if out is None:
        return values
    if not isinstance(out, np.ndarray) or (out.shape, out.dtype) != (values.shape, values.dtype):
        raise InputError(f"the array to fill must be {values.dtype} of shape {list(values.shape)}")
    out[...] = values
    return out


def _pointed_at(values: Any, *shape: int) -> Any:
    """The array behind a `faiss.swig_ptr`. Anything else stays as it is."""
    if type(values).__name__ != "SwigPyObject":
        return values
    import faiss

    return faiss.rev_swig_ptr(values, int(np.prod(shape))).reshape(shape)
