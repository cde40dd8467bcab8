"""Exact float search, the reference that every recall figure is measured against."""

import numpy as np

from vecpress.arrays import Floats, Ints, Metric, unit_rows

SCORES_AT_ONCE = 1 << 23  # bounds the score matrix of one step to 32 MB


def exact_scores(queries: Floats, vectors: Floats, metric: Metric) -> Floats:
    """[q, dim] x [n, dim] -> [q, n]: the cosine, the dot product, or minus the squared distance."""
    if metric == "cosine":
        queries, vectors = unit_rows(queries), unit_rows(vectors)
    if metric != "l2":
        return queries @ vectors.T
    center = queries.mean(axis=0)  # far from the origin, the expansion below would cancel its own digits
    queries, vectors = queries - center, vectors - center
    scores: Floats = (2 * queries) @ vectors.T
    scores -= np.square(queries).sum(axis=1)[:, None]
    scores -= np.square(vectors).sum(axis=1)
    return scores


def top_k(scores: Floats, k: int) -> tuple[Floats, Ints]:
    """The `min(k, n)` highest of each row of `scores` [q, n] and their columns, best first."""
    cut = max(scores.shape[1] - k, 0)
    columns = np.argpartition(scores, cut, axis=1)[:, cut:] if cut else np.indices(scores.shape)[1]
    best = np.take_along_axis(scores, columns, axis=1)
    order = np.argsort(-best, axis=1, kind="stable")
    return np.take_along_axis(best, order, axis=1), np.take_along_axis(columns, order, axis=1)


class RunningTopK:
    """The best `k` rows for each query, over scores that arrive block by block."""

    def __init__(self, n_queries: int, k: int) -> None:
        self.k = k
        self.seen = 0
        self.scores: Floats = np.empty((n_queries, 0), np.float32)  # [q, min(k, seen)], best first
        self.rows: Ints = np.empty((n_queries, 0), np.int64)
        self.carried: Floats = self.scores

    def push(self, scores: Floats, carry: Floats | None = None) -> None:
        """Take in the scores [q, n] of the next n rows. Of `carry` [q, n], the best rows' values stay in `carried`."""
        best, columns = self._contenders(scores)
        self.scores, kept = top_k(np.hstack([self.scores, best]), self.k)
        self.rows = np.take_along_axis(np.hstack([self.rows, columns + self.seen]), kept, axis=1)
        if carry is not None:
            values = np.hstack([self.carried, np.take_along_axis(carry, columns, axis=1)])
            self.carried = np.take_along_axis(values, kept, axis=1)
        self.seen += scores.shape[1]

    def _contenders(self, scores: Floats) -> tuple[Floats, Ints]:
        """Once many rows have passed, few beat the k-th best so far, and finding those is cheaper than ranking."""
        if self.scores.shape[1] == self.k:
            better = np.flatnonzero(scores > self.scores[:, -1:])
            if len(better) < scores.size // 16:
                queries, columns = np.divmod(better, scores.shape[1])
                places = np.arange(len(better)) - np.searchsorted(queries, queries)
                best = np.full((len(scores), places.max(initial=-1) + 1), -np.inf, np.float32)
                at = np.zeros(best.shape, np.int64)
                best[queries, places], at[queries, places] = scores[queries, columns], columns
                return best, at
        return top_k(scores, self.k)


def exact_top_k(documents: Floats, queries: Floats, k: int = 10, metric: Metric = "cosine") -> tuple[Floats, Ints]:
    """Scores and rows [q, min(k, n)] of each query's nearest documents, best first."""
    best = RunningTopK(len(queries), k)
    step = max(SCORES_AT_ONCE // max(len(queries), 1), k)
    for start in range(0, len(documents), step):
        best.push(exact_scores(queries, documents[start : start + step], metric))
    return best.scores, best.rows
