"""An index with the methods and conventions of `faiss.Index`, for any codec."""

import os
from collections.abc import Hashable
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from vecpress import blobs, codecs
from vecpress.adapters.faiss.labels import Labels
from vecpress.arrays import MAX_K, Bytes, Floats, Ints, Metric, as_vectors, checked_int
from vecpress.errors import InputError, MismatchError, UnsupportedError
from vecpress.index import Selection, VectorIndex
from vecpress.index.vector_index import DEFAULT_RECALL, as_ids, checked_recall

if TYPE_CHECKING:  # FAISS itself is imported only for selectors and export
    from vecpress.adapters.faiss.native import Layout

METRIC_INNER_PRODUCT, METRIC_L2 = 0, 1
FARTHEST = np.finfo(np.float32).max  # FAISS's distance beside the label -1
LEAST = np.array(-FARTHEST)
KEPT_SELECTIONS = 16


class CodecIndex:
    """Under cosine and dot `D` holds similarities, and under L2 squared distances.

    After `add` a row's label is its position, as in a flat FAISS index. After `add_with_ids` labels stay as they are.
    Like a FAISS index it may be searched from many threads, but not while it is changed.
    """

    _labels: Labels

    def __init__(
        self,
        codec: codecs.Codec | str,
        dim: int | None = None,
        metric: Metric | None = None,
        *,
        recall: float = DEFAULT_RECALL,
    ) -> None:
        self.codec, self.recall = codecs.codec(codec, dim, metric), checked_recall(recall)
        self.reset()

    @property
    def d(self) -> int:
        return self.codec.dim

    @property
    def ntotal(self) -> int:
        return len(self._index) if self._index else 0

    @property
    def is_trained(self) -> bool:
        return self.codec.is_ready

    @property
    def metric_type(self) -> int:
        return METRIC_L2 if self.codec.metric == "l2" else METRIC_INNER_PRODUCT

    @property
    def code_size(self) -> int:
        return self.codec.code_size

    @property
    def nbytes(self) -> int:
        """The memory of the codes, ids and partitions."""
        return (self._index.nbytes if self._index else 0) + self._labels.gaps.nbytes

    def train(self, x: ArrayLike) -> None:
        """Fit the codec to `x` [n, d], unless it is fitted already."""
        if self.codec.is_fitted or not self.codec.learns:
            as_vectors(x, self.d, self.codec.metric)
            return
        if self.ntotal:
            raise UnsupportedError("training would change what the stored codes mean: train before adding, or reset")
        self.codec = self.codec.fit(x)
        self.reset()

    def add(self, x: ArrayLike) -> None:
        self.add_sa_codes(self.codec.encode(x))

    def add_with_ids(self, x: ArrayLike, ids: ArrayLike) -> None:
        self.add_sa_codes(self.codec.encode(x), ids)

    def add_sa_codes(self, codes: ArrayLike, ids: ArrayLike | None = None) -> None:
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
        params: Any = None,
        exact: bool = False,
        D: Floats | None = None,
        I: Ints | None = None,  # noqa: E741
    ) -> tuple[Floats, Ints]:
        """`D` and `I` [n, k] of the nearest rows. `params` may carry an id selector; `exact` takes no shortcuts."""
        selection = None if params is None else self._selection(params)
        scores, ids = self._rows().search(x, k, selection=selection, exact=exact)
        if self.codec.metric == "l2":
            distances = np.minimum(np.maximum(-scores, 0), FARTHEST, out=D)
        else:
            distances = np.maximum(scores, LEAST, out=scores if D is None else D)
        if I is None:
            return distances, self._labels.of(ids)
        I[:] = self._labels.of(ids)
        return distances, I

    def assign(self, x: ArrayLike, k: int) -> Ints:
        return self.search(x, k)[1]

    def search_and_reconstruct(self, x: ArrayLike, k: int, *, params: Any = None) -> tuple[Floats, Ints, Floats]:
        distances, labels = self.search(x, k, params=params)
        vectors = np.full((*labels.shape, self.d), np.nan, np.float32)
        vectors[labels != -1] = self.reconstruct_batch(labels[labels != -1])
        return distances, labels, vectors

    def range_search(
        self, x: ArrayLike, thresh: float, *, params: Any = None
    ) -> tuple[NDArray[np.uint64], Floats, Ints]:
        """All rows nearer than `thresh`, by a full scan. Query i has `D` and `I` from `lims[i]` to `lims[i + 1]`."""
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

    def reconstruct(self, key: int) -> Floats:
        vector: Floats = self.reconstruct_batch([key])[0]
        return vector

    def reconstruct_n(self, n0: int = 0, ni: int = -1) -> Floats:
        first = checked_int("n0", n0, 0, 2**62)
        count = max(self.ntotal - first, 0) if ni == -1 else checked_int("ni", ni, 0, self.ntotal)
        return self.reconstruct_batch(np.arange(first, first + count))

    def reconstruct_batch(self, key: ArrayLike) -> Floats:
        labels = as_ids(key)
        if self._labels.positional and len(outside := labels[(labels < 0) | (labels >= self.ntotal)]):
            raise InputError(f"the index has no row {outside[0]}: it holds {self.ntotal:,}")
        return self.codec.decode(self._rows().codes(self._labels.ids(labels)))

    def remove_ids(self, x: Any) -> int:
        """Remove the rows that an array of labels or an id selector names, and count them."""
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
        self._index: VectorIndex | None = None
        self._labels = Labels()
        self._selections: dict[Hashable, Selection] = {}

    def check_compatible_for_merge(self, other: "CodecIndex") -> None:
        if not isinstance(other, CodecIndex) or other is self:
            raise InputError("only another CodecIndex can be merged in")
        if other.codec != self.codec:
            raise MismatchError(f"cannot merge codes of {other.codec} into those of {self.codec}: codec or fit differs")

    def merge_from(self, other: "CodecIndex", add_id: int = 0) -> None:
        """Move all rows of `other` here. Its positions follow ours; its ids are kept, plus `add_id`."""
        self.check_compatible_for_merge(other)
        if other.ntotal:
            labels, codes = other._contents()
            appends = other._labels.positional and self._labels.positional and not add_id
            self.add_sa_codes(codes, None if appends else labels + add_id)
            other.reset()

    def sa_code_size(self) -> int:
        return self.code_size

    def sa_encode(self, x: ArrayLike) -> Bytes:
        return self.codec.encode(x)

    def sa_decode(self, codes: ArrayLike) -> Floats:
        return self.codec.decode(codes)

    def to_native(self, layout: "Layout" = "flat") -> Any:
        """A stock FAISS index with the same codes and labels."""
        from vecpress.adapters.faiss import native

        native.check_native(self.codec, layout)
        labels, codes = self._contents()
        return native.to_native(self.codec, codes, None if self._labels.positional else labels, layout)

    def save(self, path: str | os.PathLike[str]) -> None:
        header, arrays = self._rows().to_parts()
        labelled = {**header, "positional": self._labels.positional}
        blobs.write(path, "index", labelled, {**arrays, "gaps": self._labels.gaps})

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        """Map a saved index into memory. Changes to it do not reach the file."""
        header, arrays = blobs.read(path, "index")
        rows = VectorIndex.from_parts(header, arrays)
        index = cls(rows.codec, recall=rows.recall)
        with blobs.malformed("index"):
            gaps = blobs.checked_array(arrays, "gaps", np.int64, arrays["gaps"].size)
            index._index, index._labels = rows, Labels(bool(header["positional"]), gaps)
        return index

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_selections": {}}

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
        selection = self._selections.get(key)
        if selection is None:
            selection = self._rows().select(self._labels.ids(self._selected(selector)))
            if key is not None:
                self._selections = dict([*self._selections.items(), (key, selection)][-KEPT_SELECTIONS:])
        return selection
