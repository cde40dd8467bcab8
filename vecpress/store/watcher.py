"""Measures how well new rows suit a codec that is used alone, so that `Store.info` can say when they no longer do."""

import threading
from dataclasses import replace

import numpy as np

from vecpress.adapters.manifest import Manifest
from vecpress.adapters.protocol import Adapter
from vecpress.arrays import Floats
from vecpress.store.codebook import Codebook
from vecpress.store.fitting import Trial

KEPT_ROWS = 1024  # an even sample of those written since the last measurement, and at least half as many
MIN_ROWS, SAVED_EVERY = 100, 50_000


class Watcher:
    def __init__(self, adapter: Adapter, codebook: Codebook) -> None:
        self._adapter, self._codebook, self._lock = adapter, codebook, threading.Lock()
        self._kept: list[Floats] = []
        self._seen, self._step = 0, 1

    def note(self, vectors: Floats) -> None:
        """Call it with all `vectors` [n, dim] that are written."""
        with self._lock:
            while (self._seen + len(vectors)) // self._step > KEPT_ROWS:
                self._kept, self._step = self._kept[::2], 2 * self._step
            self._kept += [row.copy() for row in vectors[-self._seen % self._step :: self._step]]
            self._seen += len(vectors)
        if self._seen >= SAVED_EVERY:
            self.save()

    def save(self) -> None:
        """Put the recent rows' error, and the loss of recall over all rows so far, into the manifest."""
        if len(self._kept) < MIN_ROWS or self._adapter.is_busy():
            return
        with self._lock:
            rows, seen = np.array(self._kept), self._seen
            self._kept, self._seen, self._step = [], 0, 1
        if len(rows) < MIN_ROWS:  # another thread came first
            return
        coder = self._codebook.coders[0]
        found = Trial(rows, coder.codec.metric).run(coder)

        def change(manifest: Manifest) -> Manifest:
            name, before = coder.tag.hex(), manifest.measures.get("watched_rows", 0)
            spec = manifest.codecs[name]
            loss = ((spec.loss or found.loss) * before + found.loss * seen) / (before + seen)
            # Without a sample, the first rows set the standard.
            spec = replace(spec, usual_error=spec.usual_error or found.usual_error, loss=loss)
            measures = {"recent_error": found.usual_error or 0, "watched_rows": before + seen}
            return replace(manifest, codecs=manifest.codecs | {name: spec}, measures=manifest.measures | measures)

        self._codebook.update(change)
