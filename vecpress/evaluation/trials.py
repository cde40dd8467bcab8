"""Predicting a codec's recall on a whole collection while encoding only a small part of it."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from vecpress.arrays import Bytes, Floats, Ints, Mask, Metric
from vecpress.codecs import Codec
from vecpress.errors import InputError
from vecpress.evaluation.exact import top_k
from vecpress.evaluation.recall import ties_with_best
from vecpress.store.fitting import fit

SEARCH_LOSS = 0.01  # of recall, that a store's shortcuts usually cost on top of the codec's
COARSE_RECALL = 0.8  # below it, a codec loses neighbours to rows that are too far away to be in the pool
TRELLIS_BITS = (1, 1.5, 2, 3, 4, 6)
SMALLEST_TRELLIS = 16  # bytes


def ladder(dim: int | None, stock: bool = False) -> list[str]:
    """Specs from small to exact, each the best of its size.

    Without `dim`, they serve any dimension. With `stock`, they are those that a FAISS file can hold.
    """
    if stock:
        small = ["int4"]
    elif dim is None:
        small = [f"trellis:bits={bits}" for bits in TRELLIS_BITS]
    else:
        sizes = sorted({max(round(dim * bits / 8), SMALLEST_TRELLIS) for bits in TRELLIS_BITS})
        small = [f"trellis:bytes={size}" for size in sizes if size < dim]
    return [*small, "int8", "float16", "float32"]


def each_fitted(specs: Iterable[str], sample: Floats, metric: Metric) -> Iterator[tuple[str, Codec]]:
    """Each spec with its codec. Those that refuse the sample, as int8 does a single row, are no candidates."""
    for spec in specs:
        try:
            codec = fit(sample, spec, metric=metric).codec
        except InputError:
            continue
        yield spec, codec


@dataclass(frozen=True)
class Neighbourhoods:
    """Queries with their nearest rows in a collection, pooled.

    A codec loses a true neighbour mostly to a row that is nearly as close, and all those are in the pool. For each
    query, the pool's other rows stand in for the rest of the collection.
    """

    queries: Floats  # [q, dim]
    pool: Floats  # [p, dim]; the whole collection, if that is small
    exact: Floats  # [q, p] scores; -inf where a query may not find a row
    near: Ints  # [q, depth]: each query's nearest rows in the pool, best first
    rows: int  # in the whole collection
    k: int

    def ranking(self, codec: Codec, codes: Bytes | None = None) -> Ints:
        """The rows of the pool [q, at most 2k] that the codec puts first. `codes` are the pool's, if at hand."""
        scores = codec.score(self.queries, codec.encode(self.pool) if codes is None else codes)
        return top_k(np.where(self.exact > -np.inf, scores, -np.inf), max(2 * self.k, 1))[1]

    def recall(self, found: Ints, loss: float = 0) -> float:
        """The recall@k in the whole collection of a ranking of the pool [q, over k], in which -1 is filler."""
        if not self.k:
            return 1.0
        exact = np.where(found >= 0, np.take_along_axis(self.exact, found, axis=1), -np.inf)
        is_hit = ties_with_best(exact, np.take_along_axis(self.exact, self.near[:, : self.k], axis=1))
        is_near = is_hit | (found[:, :, None] == self.near[:, None, :]).any(axis=2)
        depth = self.near.shape[1]
        stands_for = (self.rows - depth) / (len(self.pool) - depth) if self.rows > len(self.pool) else 1
        places_taken = np.where(exact > -np.inf, np.where(is_near, 1, stands_for), 0).cumsum(axis=1)
        return recall_after_loss(is_hit, places_taken, self.k, loss)


def recall_after_loss(is_hit: Mask, places: NDArray[Any], k: int, loss: float) -> float:
    """Recall@k of a ranking [q, n] whose rows stand at `places`, from 1, if an index overlooks a share of all rows.

    That costs less than the share itself, since the rows below move up.
    """
    reached = (k / (1 - loss) + 1 - places).clip(0, 1)
    return float((1 - loss) * np.minimum((is_hit * reached).sum(axis=1), k).mean() / k)
