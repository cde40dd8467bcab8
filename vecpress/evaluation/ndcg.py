"""nDCG@k against relevance labels, computed by trec_eval."""

from collections.abc import Mapping

import numpy as np

from vecpress.arrays import Ints
from vecpress.errors import InputError
from vecpress.extras import requires_extra

Qrels = Mapping[int, Mapping[int, int]]  # {query row: {document row: gain}}


def ndcg_by_query(found: Ints, qrels: Qrels, k: int = 10) -> dict[int, float]:
    """nDCG@k of each labelled query. `found` [q, at least k] holds document rows, best first."""
    with requires_extra("eval"):
        import pytrec_eval

    labels = {str(query): {str(row): int(gain) for row, gain in gains.items()} for query, gains in qrels.items()}
    run = {str(query): {str(row): -float(rank) for rank, row in enumerate(found[query][:k])} for query in qrels}
    measured = pytrec_eval.RelevanceEvaluator(labels, {f"ndcg_cut.{k}"}).evaluate(run)
    return {int(query): measures[f"ndcg_cut_{k}"] for query, measures in measured.items()}


def ndcg(found: Ints, qrels: Qrels, k: int = 10) -> float:
    """Mean nDCG@k over the labelled queries."""
    values = ndcg_by_query(found, qrels, k)
    if not values:
        raise InputError("nDCG needs at least one query with a relevance label")
    return float(np.mean(list(values.values())))
