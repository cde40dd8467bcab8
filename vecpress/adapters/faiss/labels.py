"""FAISS's two kinds of row label: ids that the caller gave, or positions, which close up when rows are removed."""

from dataclasses import dataclass, field

import numpy as np

from vecpress.arrays import Ints


@dataclass(frozen=True)
class Labels:
    """Maps labels to the ids of the underlying index, which never change. With no gaps they are the same."""

    positional: bool = True
    gaps: Ints = field(default_factory=lambda: np.empty(0, np.int64))  # the sorted ids of removed positions

    def of(self, ids: Ints) -> Ints:
        """The labels of `ids`, of any shape."""
        return ids - self.gaps.searchsorted(ids) if len(self.gaps) else ids

    def ids(self, labels: Ints) -> Ints:
        """The ids of `labels`, of any shape."""
        if not len(self.gaps):
            return labels
        return labels + (self.gaps - np.arange(len(self.gaps))).searchsorted(labels, "right")

    def without(self, ids: Ints) -> "Labels":
        """The labels once the rows with `ids` [n] are removed."""
        return Labels(True, np.union1d(self.gaps, ids)) if self.positional else self
