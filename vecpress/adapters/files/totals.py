"""The rows of totals that spreadsheets add to a table. "total" is also a word that has an embedding."""

import re

import numpy as np

from vecpress.adapters.files.table import Row
from vecpress.arrays import Floats

_LABEL = re.compile(r"\s*((grand |sub-?)?totals?|sum|summe|gesamt|average|mean)[\s:]*", re.IGNORECASE)
ROUNDING = 0.02  # of a total's length; a spreadsheet saves the digits that it shows
MIN_UNLABELLED = 3  # rows and dimensions; with fewer, one row is easily the sum of the others


class Totals:
    """Follows a table's rows. One with such a label is no record if it is the sum or the mean of those above it."""

    def __init__(self) -> None:
        self.ends_in_doubt = False  # whether the last row so far has only the label, or only the sum
        self._whole = self._section = np.zeros(1)  # a count and then the sums: of all rows, and since a subtotal

    def records(self, vectors: Floats, rows: list[Row]) -> tuple[Floats, list[Row]]:
        """The next `rows` and their `vectors` [n, dim], without the totals."""
        terms = np.column_stack([np.ones(len(rows)), np.nan_to_num(vectors, posinf=0, neginf=0)])
        labelled = {at for at, row in enumerate(rows) if any(map(_LABEL.fullmatch, row.values()))}
        kept, start = np.ones(len(rows), bool), 0
        for at in sorted({*labelled, len(rows) - 1}):
            self._add(terms[start:at].sum(axis=0))
            vector, whole = terms[at, 1:], self._whole
            if at in labelled:
                kept[at] = not any(_sums_up(vector, above) for above in (whole, self._section))
                self.ends_in_doubt = bool(kept[at])
            else:
                telling = min(whole[0], np.count_nonzero(vector % 1)) >= MIN_UNLABELLED
                self.ends_in_doubt = bool(telling) and _near(vector, whole[1:], ROUNDING / 10)
            if not kept[at]:
                self._section = np.zeros_like(whole)
            start = at + (not kept[at])
        self._add(terms[start:].sum(axis=0))
        return vectors[kept], [row for row, is_record in zip(rows, kept, strict=True) if is_record]

    def _add(self, terms: np.ndarray) -> None:
        self._whole, self._section = self._whole + terms, self._section + terms


def _sums_up(vector: np.ndarray, above: np.ndarray) -> bool:
    count, sums = above[0], above[1:]
    return count > 1 and (_near(vector, sums, ROUNDING) or _near(vector, sums / count, ROUNDING))


def _near(vector: np.ndarray, expected: np.ndarray, share: float) -> bool:
    return bool(np.linalg.norm(vector - expected) < share * np.linalg.norm(expected))
