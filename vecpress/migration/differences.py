"""Whether a target holds the records of a source."""

from collections import defaultdict

import numpy as np

from vecpress.adapters.backend import NO_EXTRAS, Extras
from vecpress.arrays import Floats, Ints, Metric, unit_rows
from vecpress.migration.hashing import canonical
from vecpress.migration.readback import Readback
from vecpress.records import Batch, Id, Record

USUAL_ERROR_ROWS = 256
USUAL_ERROR_QUANTILE = 0.95
ROUNDING = 1e-4  # of a vector's length; databases normalize and convert what they store
SLACK = 1.05  # another CPU may choose other codes, which are as good


class DifferenceFinder:
    """Finds the records that are missing from a target or differ there.

    Encoding every vector again would double a migration's work. So unless it is `thorough`, a vector is encoded again
    only if its stored form is further from it than is usual for its codec. It has changed if the fresh code comes
    closer.
    """

    def __init__(self, target: Readback, metric: Metric, extras: Extras = NO_EXTRAS, *, thorough: bool = False) -> None:
        self._target, self._extras, self._thorough = target, extras, thorough
        self._unit = "cosine" in (metric, target.source.metric)
        self._usual: dict[bytes, float] = {}  # by the codec's tag

    def find(self, batch: Batch) -> dict[Id, str]:
        """For each id that differs, a key of `reports.FAULTS`."""
        (found, tags), differing = self._target.get(batch.ids), {}
        by_tag: defaultdict[bytes, list[int]] = defaultdict(list)
        for row, record in enumerate(batch):
            if (copy := found.get(record.id)) is None:
                differing[record.id] = "missing"
            elif fault := _fault(record, copy):
                differing[record.id] = fault
            elif copy.vector is not None:
                by_tag[tags.get(record.id, b"")].append(row)
        for tag, rows in by_tag.items():
            stored = np.array([found[batch.ids[row]].vector for row in rows])
            differing |= {batch.ids[rows[at]]: "vector" for at in self._changed(stored, batch.vectors[rows], tag)}
        if self._extras.names and (store := self._target.store):
            same = [id for id in batch.ids if id not in differing]
            differing |= dict.fromkeys(self._extras.differing(store.adapter, same), "extras")
        return differing

    def _changed(self, stored: Floats, originals: Floats, tag: bytes) -> Ints:
        errors = self._errors(stored, originals)
        if (damaged := np.isnan(errors)).all() or not (errors > ROUNDING).any():
            return np.flatnonzero(damaged)
        if tag not in self._usual:
            spread = originals[:: max(len(originals) // USUAL_ERROR_ROWS, 1)]
            usual = 0 if self._thorough else np.quantile(self._fresh_errors(spread, tag), USUAL_ERROR_QUANTILE)
            self._usual[tag] = max(float(usual), ROUNDING)
        if len(suspects := np.flatnonzero(~(errors <= self._usual[tag]))):
            suspects = suspects[~(errors[suspects] <= SLACK * self._fresh_errors(originals[suspects], tag) + ROUNDING)]
        return suspects

    def _fresh_errors(self, originals: Floats, tag: bytes) -> Floats:
        """Codes that are not ours to make may have any error."""
        fresh = self._target.as_stored(originals, tag)
        return np.full(len(originals), 1e30, np.float32) if fresh is None else self._errors(fresh, originals)

    def _errors(self, stored: Floats, originals: Floats) -> Floats:
        """The distances [n] between the two, relative to the originals' lengths."""
        if self._unit:
            stored, originals = unit_rows(stored), unit_rows(originals)
        gaps = stored - originals
        errors: Floats = np.sqrt(np.vecdot(gaps, gaps) / np.maximum(np.vecdot(originals, originals), 1e-30))
        return errors


def _fault(record: Record, copy: Record) -> str | None:
    if record.document != copy.document:
        return "text"
    if (record.metadata or copy.metadata) and canonical(record.metadata) != canonical(copy.metadata):
        return "metadata"
    return "vector" if (record.vector is None) != (copy.vector is None) else None
