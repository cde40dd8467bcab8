"""Getting the vectors back out of a file that `CodecIndex.save` wrote."""

from pathlib import Path

import numpy as np

from vecpress import blobs
from vecpress.arrays import Floats, Ints, Metric
from vecpress.index import VectorIndex
from vecpress.sources.files.base import unreadable_rows
from vecpress.sources.files.labelled import NO_LABEL, LabelledIndex


class SavedIndex(LabelledIndex):
    """The file, mapped into memory."""

    def __init__(self, path: Path) -> None:
        header, arrays = blobs.read(path, "index")
        self._index = VectorIndex.from_parts(header, arrays)
        self.codec = codec = self._index.codec
        self.dim, self.metric = codec.dim, codec.metric
        self.lossy = None if codec.name == "float32" else codec.spec
        self._ids = np.sort(self._index.ids())
        self.labels = np.arange(len(self._ids)) if header.get("positional") else self._ids

    def read(self, labels: Ints) -> Floats:
        vectors = unreadable_rows(len(labels), self.dim)
        rows = self.labels.searchsorted(labels)
        known = rows < self.labels.searchsorted(labels, "right")
        vectors[known] = self._index.codec.decode(self._index.codes(self._ids[rows[known]]))
        return vectors

    def search(self, queries: Floats, k: int, metric: Metric) -> tuple[Floats, Ints]:
        scores, ids = self._index.search(queries, k)
        return scores, self._labels_of(ids)

    def nearest(self, queries: Floats, k: int) -> Ints:
        return self._labels_of(self._index.search(queries, k, exact=True)[1])

    def _labels_of(self, ids: Ints) -> Ints:
        return ids if self.labels is self._ids else np.where(ids == NO_LABEL, NO_LABEL, self._ids.searchsorted(ids))
