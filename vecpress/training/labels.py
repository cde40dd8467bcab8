"""Relevance labels: checked, split into training and validation, and drawn in batches."""

import json
import math
from collections.abc import Mapping
from numbers import Integral, Real
from pathlib import Path

import numpy as np

from vecpress.arrays import Floats, Ints, sample_rows
from vecpress.errors import InputError
from vecpress.evaluation import ndcg_by_query, top_k

Qrels = Mapping[int, Mapping[int, float]]  # {query row: {document row: gain}}

K = 10  # validation measures the top ten
MIN_VALIDATION, MAX_VALIDATION = 10, 1000  # queries
VALIDATION_SHARE = 0.2
GAIN_LEVELS = 100  # trec_eval takes whole gains, so they are counted in hundredths of the largest


def read_qrels(path: Path) -> Qrels:
    """Read labels from a file.

    Args:
        path: JSON of the form {"query row": {"document row": gain}}.

    Returns:
        The labels, with whole numbers as keys.

    Raises:
        InputError: If the file has another form.
    """
    try:
        found = json.loads(path.read_bytes())
        return {int(query): {int(row): gain for row, gain in gains.items()} for query, gains in found.items()}
    except (ValueError, AttributeError, RecursionError) as error:
        raise InputError(
            f'{path} is not JSON of the form {{"query row": {{"document row": gain}}}}: {error}'
        ) from error


def split_queries(count: int, seed: int, name: str) -> tuple[Ints, Ints]:
    """Hold out a fifth of the queries for validation, at least 10 and at most 1,000.

    Args:
        count: How many queries there are.
        seed: Decides the split.
        name: What an error calls the queries.

    Returns:
        The positions to train on, and those to validate on.

    Raises:
        InputError: If there are too few queries.
    """
    if count < 2 * MIN_VALIDATION:
        raise InputError(
            f"too few {name} to validate on: training needs at least {2 * MIN_VALIDATION}, and there are {count}"
        )
    held_out = min(max(round(count * VALIDATION_SHARE), MIN_VALIDATION), MAX_VALIDATION)
    order = np.random.default_rng(seed).permutation(count)
    return order[held_out:], order[:held_out]


class Labels:
    """The queries that have a relevant document. No query is both trained and validated on.

    Args:
        qrels: The labels, as {query row: {document row: gain}}.
        n_queries: How many queries there are.
        n_documents: How many documents there are.
        distractors: How many random documents validation ranks, beside the relevant ones.
        seed: Decides the split and the distractors.

    Raises:
        InputError: If the labels are invalid, or cover too few queries.
    """

    def __init__(self, qrels: Qrels, n_queries: int, n_documents: int, distractors: int, seed: int) -> None:
        self._gains = _whole_gains(positive_gains(qrels, n_queries, n_documents))
        rows = np.array(sorted(self._gains), np.int64)
        parts = split_queries(len(rows), seed, "queries with a relevant document")
        self.training_queries, self.validation_queries = (rows[part] for part in parts)
        relevant = [row for query in self.validation_queries for row in self._gains[query]]
        self.validation_documents = np.union1d(relevant, sample_rows(np.arange(n_documents), distractors, seed))
        pairs = [(query, row) for query in self.training_queries for row in self._gains[query]]
        self._training_pairs = np.array(pairs, np.int64).T

    def to_bytes(self) -> bytes:
        """Identify the labels.

        Returns:
            Bytes that are equal for equal labels.
        """
        return json.dumps(self._gains, sort_keys=True).encode()

    def draw_relevant(self, queries: Ints, random: np.random.Generator) -> Ints:
        """Draw one relevant document for each query.

        Args:
            queries: Query rows [q].
            random: The source of randomness.

        Returns:
            Document rows [q].
        """
        return np.array([random.choice(list(self._gains[query])) for query in queries])

    def training_queries_of(self, documents: Ints) -> Ints:
        """Find the training queries that some documents are relevant to.

        Args:
            documents: Document rows [n].

        Returns:
            The queries' rows, in order.
        """
        queries, rows = self._training_pairs
        return np.unique(queries[np.isin(rows, documents)])

    def targets(self, queries: Ints, documents: Ints) -> Floats:
        """Give each query's gains as shares of their sum.

        Args:
            queries: Query rows [q].
            documents: Document rows [n], with at least one relevant document for each query.

        Returns:
            The shares, float32 [q, n].
        """
        columns = {row: column for column, row in enumerate(documents.tolist())}
        gains = np.zeros((len(queries), len(documents)), np.float32)
        for position, query in enumerate(queries):
            for row in self._gains[query].keys() & columns.keys():
                gains[position, columns[row]] = self._gains[query][row]
        return np.asarray(gains / gains.sum(axis=1, keepdims=True))

    def ndcg(self, scores: Floats) -> Floats:
        """Measure a ranking of the validation documents.

        Args:
            scores: Float32 [validation queries, validation documents].

        Returns:
            Each query's nDCG@10, float32 [validation queries].
        """
        qrels = {position: self._gains[query] for position, query in enumerate(self.validation_queries)}
        measured = ndcg_by_query(self.validation_documents[top_k(scores, K)[1]], qrels, K)
        return np.array([measured[position] for position in qrels], np.float32)


def positive_gains(qrels: Qrels, n_queries: int, n_documents: int) -> dict[int, dict[int, float]]:
    """Check labels, and keep those that say a document is relevant.

    Args:
        qrels: The labels, as {query row: {document row: gain}}.
        n_queries: How many queries there are.
        n_documents: How many documents there are.

    Returns:
        The labels whose gain is above 0, in the same form.

    Raises:
        InputError: If the labels have another form, name an unknown row or have a gain that is not a number.
    """
    if not isinstance(qrels, Mapping) or not all(isinstance(gains, Mapping) for gains in qrels.values()):
        raise InputError("qrels must have the form {query row: {document row: gain}}")
    found: dict[int, dict[int, float]] = {}
    for query, gains in qrels.items():
        _check_row(query, n_queries, "query")
        for row, gain in gains.items():
            _check_row(row, n_documents, "document")
            if not isinstance(gain, Real) or not math.isfinite(gain):
                raise InputError(f"the gain of document {row} for query {query} must be a number, not {gain!r}")
            if gain > 0:
                found.setdefault(int(query), {})[int(row)] = float(gain)
    return found


def _whole_gains(found: Qrels) -> dict[int, dict[int, int]]:
    largest = max((max(gains.values()) for gains in found.values()), default=1)
    return {
        query: {row: math.ceil(gains[row] / largest * GAIN_LEVELS) for row in sorted(gains)}
        for query, gains in found.items()
    }


def _check_row(row: object, count: int, kind: str) -> None:
    if not isinstance(row, Integral) or not 0 <= int(row) < count:
        raise InputError(f"qrels name the unknown {kind} row {row!r}: rows are whole numbers from 0 to {count - 1}")
