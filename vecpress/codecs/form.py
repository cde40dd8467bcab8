"""The linear form: how an integer codec tells the scan kernel what its score is."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from vecpress.arrays import Bytes, Floats
from vecpress.kernels.planes import Grid, coordinates


class QueryTerms(NamedTuple):
    weights: Floats  # [n_queries, width]
    pulls: Floats  # [n_queries]
    constants: Floats  # [n_queries]


class RowTerms(NamedTuple):
    scales: Floats  # [n], never negative
    offsets: Floats  # [n]


def _unchanged(codes: Bytes) -> Bytes:
    return codes


@dataclass(frozen=True)
class LinearForm:
    """score = scale * (weights . coordinates) + pull * offset + constant, with the coordinates read from planes.

    The offset carries what must not pass through the scan's coarse tables: the component along the data's mean, in
    which queries are long, or under L2 the squared length.
    """

    grid: Grid
    spreads: Floats  # [groups], the standard deviation of the levels on typical data, in levels
    query_terms: Callable[[Floats], QueryTerms]  # from contiguous queries [n_queries, dim], which it checks
    row_terms: Callable[[Bytes, Floats], RowTerms]  # from planes [n, columns] and their coordinates [n, width]
    to_planes: Callable[[Bytes], Bytes] = _unchanged
    from_planes: Callable[[Bytes], Bytes] = _unchanged

    def read(self, planes: Bytes) -> tuple[Floats, RowTerms]:
        """The coordinates [n, width] and terms of `planes` [n, columns]."""
        found = coordinates(planes, self.grid)
        return found, self.row_terms(planes, found)

    def scorer(self, queries: Floats) -> Callable[[Bytes], Floats]:
        weights, pulls, constants = self.query_terms(queries)

        def score(codes: Bytes) -> Floats:
            found, (scales, offsets) = self.read(self.to_planes(codes))
            scores = weights @ found.T
            scores *= scales
            scores += pulls[:, None] * offsets
            scores += constants[:, None]
            return scores

        return score


def anchored_terms(weights: Floats, along: Floats, energy: Floats, metric: str) -> QueryTerms:
    """The terms of queries that an `Anchor` has split."""
    if metric == "l2":
        return QueryTerms(weights + weights, along, -energy)
    return QueryTerms(weights, along, np.zeros(len(along), np.float32))
