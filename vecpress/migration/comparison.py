"""Whether a target holds the records of a source."""

import numpy as np

from vecpress.arrays import Floats, unit_rows
from vecpress.migration.batches import canonical
from vecpress.migration.readback import Readback
from vecpress.migration.survey import Survey
from vecpress.records import Batch, Id, Record

USUAL_ERROR_ROWS = 256
USUAL_ERROR_QUANTILE = 0.95
ROUNDING = 1e-4  # of a vector's length; databases normalise and convert what they store
SLACK = 1.05  # another CPU may choose other codes, which are as good


class Comparison:
    """Finds the records that are missing from a target or differ there.

    Encoding every vector again would double a migration's work. So a vector is encoded again only if its stored
    form is further from it than is usual, and has changed if the fresh code then comes closer.
    """

    def __init__(self, survey: Survey, target: Readback) -> None:
        self._target, self._unit = target, survey.metric == "cosine"
        sample = survey.sample[:: max(len(survey.sample) // USUAL_ERROR_ROWS, 1)]
        stored = target.as_stored(sample)
        self._usual = np.inf if stored is None else np.quantile(self._errors(stored, sample), USUAL_ERROR_QUANTILE)

    def differences(self, batch: Batch) -> dict[Id, str]:
        """For each id that differs: "missing", "text", "metadata" or "vector"."""
        found, differing = self._target.get(batch.ids), {}
        rows, vectors = [], []
        for row, record in enumerate(batch):
            if (copy := found.get(record.id)) is None:
                differing[record.id] = "missing"
            elif fault := _fault(record, copy):
                differing[record.id] = fault
            elif copy.vector is not None:
                rows.append(row)
                vectors.append(copy.vector)
        if rows and self._usual < np.inf:
            originals = batch.vectors if len(rows) == len(batch) else batch.vectors[rows]
            differing |= {batch.ids[rows[at]]: "vector" for at in self._changed(np.array(vectors), originals)}
        return differing

    def _changed(self, stored: Floats, originals: Floats) -> list[int]:
        errors = self._errors(stored, originals)
        suspects = np.flatnonzero(~(errors <= max(self._usual, ROUNDING)))
        if not len(suspects) or (fresh := self._target.as_stored(originals[suspects])) is None:
            return []
        allowed = SLACK * self._errors(fresh, originals[suspects]) + ROUNDING
        changed: list[int] = suspects[~(errors[suspects] <= allowed)].tolist()
        return changed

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
