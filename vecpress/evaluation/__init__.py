"""How good a ranking is: recall against exact search, and nDCG against relevance labels."""

from vecpress.evaluation.beir import BeirSet, read_beir
from vecpress.evaluation.exact import RunningTopK, exact_scores, exact_top_k, top_k
from vecpress.evaluation.ndcg import Qrels, ndcg, ndcg_by_query
from vecpress.evaluation.recall import GroundTruth, recall_with_ties

__all__ = [
    "BeirSet",
    "GroundTruth",
    "Qrels",
    "RunningTopK",
    "exact_scores",
    "exact_top_k",
    "ndcg",
    "ndcg_by_query",
    "read_beir",
    "recall_with_ties",
    "top_k",
]
