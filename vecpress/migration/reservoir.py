"""Sampling vectors as they stream past."""

import numpy as np

from vecpress.arrays import Floats
from vecpress.records import Batch, Id


class Reservoir:
    """An even sample of a stream whose length is not known (Vitter's algorithm R)."""

    def __init__(self, size: int, dim: int) -> None:
        self.vectors: Floats = np.empty((size, dim), np.float32)
        self.ids: list[Id] = []
        self._random, self._seen = np.random.default_rng(0), 0

    def offer(self, batch: Batch) -> None:
        size, places = len(self.vectors), np.arange(self._seen, self._seen + len(batch))
        slots = np.where(places < size, places, (self._random.random(len(batch)) * (places + 1)).astype(np.int64))
        self._seen += len(batch)
        self.ids += [0] * (min(self._seen, size) - len(self.ids))
        rows = np.flatnonzero(slots < size)
        winners = dict(zip(slots[rows].tolist(), rows.tolist(), strict=True))
        self.vectors[list(winners)] = batch.vectors[list(winners.values())]
        for slot, row in winners.items():
            self.ids[slot] = batch.ids[row]
