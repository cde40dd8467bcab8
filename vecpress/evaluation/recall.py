"""Recall@k. A result that ties with the k-th true neighbour counts, so duplicate rows cost nothing."""

from collections.abc import Iterable, Sequence

import numpy as np

from vecpress.arrays import Floats, Ints, Mask, Metric
from vecpress.evaluation.exact import exact_scores, exact_top_k

TIE = 1e-6  # float32 rounding of a score, relative to the largest one of its query


def ties_with_best(found: Floats, best: Floats) -> Mask:
    """Which exact scores in `found` [q, n] are as good as the last of the true neighbours' [q, k]."""
    return np.asarray(found >= best[:, -1:] - TIE * np.abs(best).max(axis=1, keepdims=True))


def recall_with_ties(found: Floats, best: Floats) -> float:
    """Mean recall, from the exact scores of the results [q, at most k] and of the true neighbours [q, k].

    A missing result has the score -inf.
    """
    hits = np.minimum(ties_with_best(found, best).sum(axis=1), best.shape[1])
    return float(hits.mean() / best.shape[1])


class GroundTruth:
    """The exact neighbours of `queries` among `documents`, computed once to judge many searches."""

    def __init__(self, documents: Floats, queries: Floats, k: int = 10, metric: Metric = "cosine") -> None:
        self.documents, self.queries, self.k, self.metric = documents, queries, k, metric
        self.scores, self.rows = exact_top_k(documents, queries, k, metric)

    def recall(self, found: Ints | Iterable[Sequence[int]]) -> float:
        """Recall@k of the document rows found for each query, best first. Filler (-1) and repeats are misses."""
        scores = np.full((len(self.queries), self.k), -np.inf, np.float32)
        for query, (results, true_rows) in enumerate(zip(found, self.rows.tolist(), strict=True)):
            rows = {int(row) for row in results[: self.k] if row >= 0}
            others = list(rows.difference(true_rows))
            scores[query, : len(rows)] = np.inf
            if others:
                scores[query, : len(others)] = exact_scores(self.queries[[query]], self.documents[others], self.metric)
        return recall_with_ties(scores, self.scores)
