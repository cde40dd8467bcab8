"""The linear form: how an integer codec tells the scan kernel what its score is."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from vecpress.arrays import Bytes, Floats
from vecpress.kernels.decode import Coordinates
from vecpress.kernels.matrix import Matrix
from vecpress.kernels.planes import Grid
from vecpress.kernels.rows import Anchor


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

    @cached_property
    def coordinates(self) -> Coordinates:
        return Coordinates(self.grid)

    def read(self, planes: Bytes) -> tuple[Floats, RowTerms]:
        """The coordinates [n, width] and terms of `planes` [n, columns]."""
        found = self.coordinates(planes)
        return found, self.row_terms(planes, found)

    def scorer(self, queries: Floats) -> Callable[[Bytes], Floats]:
        """From codes [n, code_size] to the scores [n_queries, n] of every query."""
        return partial(self._scores, self.query_terms(queries), 1)

    def own_scorer(self, queries: Floats) -> Callable[[Bytes], Floats]:
        """From codes [n_queries * c, code_size] to the scores [n_queries, c] of each query with its own."""
        return partial(self._scores, self.query_terms(queries), len(queries))

    def _scores(self, terms: QueryTerms, sets: int, codes: Bytes) -> Floats:
        """Queries and codes are cut into so many `sets`, and scored within each."""
        weights, pulls, constants = terms
        found, (scales, offsets) = self.read(self.to_planes(codes))
        width, count = found.shape[1], len(found) // sets
        scores = (weights.reshape(sets, -1, width) @ found.reshape(sets, count, width).mT).reshape(len(weights), count)
        scores *= scales.reshape(sets, count)
        scores += pulls[:, None] * offsets.reshape(sets, count)
        scores += constants[:, None]
        return scores


def anchored_terms(weights: Floats, along: Floats, energy: Floats, metric: str) -> QueryTerms:
    """The terms of queries that an `Anchor` has split."""
    if metric == "l2":
        return QueryTerms(weights + weights, along, -energy)
    return QueryTerms(weights, along, np.zeros(len(along), np.float32))


@dataclass(frozen=True)
class ProjectedTerms:
    """A form's `query_terms` that only split and multiply, which the search kernel can then do itself."""

    anchor: Anchor
    matrix: Matrix

    def __call__(self, queries: Floats) -> QueryTerms:
        rest, along, energy = self.anchor.split(queries)
        return anchored_terms(self.matrix.apply(rest), along, energy, self.anchor.metric)
