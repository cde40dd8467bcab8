"""What is learned, and how it is validated: the labels' ranking, or else the float ranking."""

from abc import ABC, abstractmethod
from typing import ClassVar, NamedTuple

import numpy as np

from vecpress.arrays import Floats, Ints, Metric, sample_rows
from vecpress.codecs import Codec
from vecpress.errors import InputError
from vecpress.evaluation import exact_scores, exact_top_k, recall_with_ties, top_k
from vecpress.training.labels import K, Labels
from vecpress.training.through import torch

MIN_DOCUMENTS = 100  # without labels
MAX_DOCUMENTS = 32_768  # neighbours are looked for among this many
NEIGHBOURS = 48


class BatchSize(NamedTuple):
    """How much one step looks at.

    Attributes:
        queries: Training queries.
        neighbours: Documents for each query that are drawn from its nearest: the hard negatives.
        random: Documents drawn from all.
        more_queries: With labels, the most queries that are added because the batch has their document anyway.
    """

    queries: int
    neighbours: int
    random: int
    more_queries: int = 0


class Task(ABC):
    """Draws training batches and scores validation results, all by row number.

    Args:
        documents: The vectors before training, float32 [n, dim].
        queries: The queries before training, float32 [n_queries, dim].
        metric: How they are compared.
        seed: Decides which documents are searched for neighbours.

    Attributes:
        measure: The name of what `validate` returns.
        training_documents: The rows of `documents` that batches are drawn from.
        training_queries: The rows of `queries` that batches are drawn from.
        validation_documents: The rows of `documents` that validation ranks.
        validation_queries: The rows of `queries` that validation asks, none of which is trained on.
    """

    measure: ClassVar[str]
    training_documents: Ints
    training_queries: Ints
    validation_documents: Ints
    validation_queries: Ints

    def __init__(self, documents: Floats, queries: Floats, metric: Metric, seed: int = 0) -> None:
        self.documents, self.queries, self.metric = documents, queries, metric
        self._searched_rows = sample_rows(self.training_documents, MAX_DOCUMENTS, seed)
        self._searched = documents[self._searched_rows]
        self._nearest = np.full((len(queries), min(NEIGHBOURS, len(self._searched))), -1)  # filled in as needed

    @abstractmethod
    def batch(self, size: BatchSize, random: np.random.Generator) -> tuple[Ints, Ints]:
        """Draw a batch.

        Args:
            size: How many queries and documents to draw.
            random: The source of randomness.

        Returns:
            The rows of the queries [q] and of the documents [n].
        """

    @abstractmethod
    def targets(self, queries: Ints, documents: Ints, temperature: float) -> torch.Tensor:
        """Say how a batch should be ranked.

        Args:
            queries: The batch's query rows [q].
            documents: The batch's document rows [n].
            temperature: What float scores are divided by before their softmax.

        Returns:
            Each query's probabilities over the documents, float32 [q, n].
        """

    def validate(self, codec: Codec, queries: Floats | None = None, documents: Floats | None = None) -> Floats:
        """Measure a codec on the validation queries.

        Args:
            codec: The codec.
            queries: New vectors for `validation_queries`, float32 [q, dim]. By default, those before training.
            documents: New vectors for `validation_documents`, float32 [n, dim]. By default, those before training.

        Returns:
            The measure for each query, float32 [q].
        """
        queries = self.queries[self.validation_queries] if queries is None else queries
        documents = self.documents[self.validation_documents] if documents is None else documents
        return self._measured(codec.score(queries, codec.encode(documents)))

    @abstractmethod
    def _measured(self, scores: Floats) -> Floats:
        """The measure [q] of `scores` [validation queries, validation documents]."""

    def _draw_queries(self, size: BatchSize, random: np.random.Generator) -> Ints:
        return random.choice(self.training_queries, min(size.queries, len(self.training_queries)), replace=False)

    def _draw_documents(self, queries: Ints, size: BatchSize, random: np.random.Generator) -> Ints:
        if len(new := queries[self._nearest[queries, 0] < 0]):
            self._nearest[new] = exact_top_k(self._searched, self.queries[new], NEIGHBOURS, self.metric)[1]
        ranks = random.integers(0, self._nearest.shape[1], (len(queries), size.neighbours))
        others = self.training_documents[random.integers(0, len(self.training_documents), size.random)]
        return np.union1d(self._searched_rows[self._nearest[queries[:, None], ranks]], others)


class LabelledTask(Task):
    """Rank by relevance labels.

    Args:
        documents: The vectors before training, float32 [n, dim].
        queries: The queries before training, float32 [n_queries, dim].
        labels: The labels, and their split.
        metric: How vectors are compared.
        seed: Decides which documents are searched for neighbours.
    """

    measure = "nDCG@10"

    def __init__(self, documents: Floats, queries: Floats, labels: Labels, metric: Metric, seed: int) -> None:
        self._labels = labels
        self.training_documents, self.validation_documents = np.arange(len(documents)), labels.validation_documents
        self.training_queries, self.validation_queries = labels.training_queries, labels.validation_queries
        super().__init__(documents, queries, metric, seed)

    def batch(self, size: BatchSize, random: np.random.Generator) -> tuple[Ints, Ints]:
        """See `Task.batch`. Each query also brings one relevant document."""
        queries = self._draw_queries(size, random)
        relevant = self._labels.draw_relevant(queries, random)
        documents = np.union1d(relevant, self._draw_documents(queries, size, random))
        if size.more_queries:
            others = np.setdiff1d(self._labels.training_queries_of(documents), queries)
            queries = np.append(queries, random.permutation(others)[: size.more_queries])
        return queries, documents

    def targets(self, queries: Ints, documents: Ints, temperature: float) -> torch.Tensor:
        """See `Task.targets`. The probabilities are the shares of each query's gains."""
        return torch.tensor(self._labels.targets(queries, documents))

    def _measured(self, scores: Floats) -> Floats:
        return self._labels.ndcg(scores)


class UnlabelledTask(Task):
    """Rank as the float vectors do. Validation searches a quarter of the documents, which are not trained on.

    Args:
        documents: The vectors before training, float32 [n, dim].
        queries: The queries before training, float32 [n_queries, dim].
        rows: The rows of `documents` to use, in random order.
        split: The rows of `queries` to train on and to validate on.
        held_out: The most documents that validation searches.
        metric: How vectors are compared.
    """

    measure = "recall@10"

    def __init__(
        self, documents: Floats, queries: Floats, rows: Ints, split: tuple[Ints, Ints], held_out: int, metric: Metric
    ) -> None:
        self.validation_documents, rows = np.split(rows, [min(len(rows) // 4, held_out)])
        self.training_documents = rows[:MAX_DOCUMENTS]
        self.training_queries, self.validation_queries = split
        super().__init__(documents, queries, metric)
        self._exact = exact_scores(queries[self.validation_queries], documents[self.validation_documents], metric)
        self._best = top_k(self._exact, K)[0]

    def batch(self, size: BatchSize, random: np.random.Generator) -> tuple[Ints, Ints]:
        """See `Task.batch`."""
        queries = self._draw_queries(size, random)
        return queries, self._draw_documents(queries, size, random)

    def targets(self, queries: Ints, documents: Ints, temperature: float) -> torch.Tensor:
        """See `Task.targets`. The probabilities are the softmax of the float scores."""
        scores = exact_scores(self.queries[queries], self.documents[documents], self.metric)
        return torch.tensor(scores / temperature).softmax(1)

    def _measured(self, scores: Floats) -> Floats:
        found = np.take_along_axis(self._exact, top_k(scores, K)[1], axis=1)
        return np.array(list(map(recall_with_ties, found[:, None], self._best[:, None])), np.float32)


def shuffled_rows(count: int, seed: int) -> Ints:
    """Put the documents of a run without labels in random order.

    Args:
        count: How many documents there are.
        seed: Decides the order.

    Returns:
        Their rows, int64 [count].

    Raises:
        InputError: If there are too few to validate on.
    """
    if count < MIN_DOCUMENTS:
        raise InputError(
            f"too few documents to validate on: training needs at least {MIN_DOCUMENTS}, and there are {count}"
        )
    return np.random.default_rng(seed).permutation(count)
