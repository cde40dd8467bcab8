"""Training on vectors alone: a linear adapter in front of the quantizer."""

import math
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from vecpress import codecs
from vecpress.arrays import Floats, Metric, as_matrix, as_vectors, sample_rows
from vecpress.codecs import Codec
from vecpress.codecs.adapted import Adapter, TrainedCodec, as_compared
from vecpress.errors import InputError
from vecpress.training import Checkpoint
from vecpress.training.labels import Labels, Qrels, split_queries
from vecpress.training.loop import Schedule, Training, optimize
from vecpress.training.regression import adapted_codec, best_quantizer
from vecpress.training.tasks import MAX_DOCUMENTS, BatchSize, LabelledTask, Task, UnlabelledTask, shuffled_rows
from vecpress.training.through import TEMPERATURE, as_array, quantized_scores, torch, with_values

MAX_DIM = 8192  # the learned maps are square
FIT_ROWS = 16_384
MAX_HELD_OUT = 8192  # documents that validation searches, without labels
MAX_STAND_INS = 8192  # documents that stand in for queries
BATCH = BatchSize(queries=128, neighbours=4, random=256)
# With labels and without. The rate is for one dimension, and falls with the root of their number.
LEARNING_RATES = {True: 0.04, False: 0.03}
DECAYS = {True: 0.01, False: 0.001}


def train_adapter(
    codec: Codec | str,
    documents: ArrayLike,
    queries: ArrayLike | None = None,
    qrels: Qrels | None = None,
    *,
    metric: Metric | None = None,
    steps: int = 300,
    checkpoints: int = 6,
    learning_rate: float | None = None,
    seed: int = 0,
    resume_file: str | Path | None = None,
    on_checkpoint: Callable[[Checkpoint], object] | None = None,
) -> Training:
    """Do what `vecpress.train` does, and return the validation figures too.

    Args:
        codec: The codec to train or its spec: `binary`, `ternary`, `int4`, `int8`, `clark` or `float32`.
        documents: The vectors to be searched, or a sample of them, floats [n, dim].
        queries: Real queries, floats [n_queries, dim]. Without them, some of the documents stand in.
        qrels: Relevance labels, as {row of `queries`: {row of `documents`: gain}}. Without them, the codec learns to
            keep the float ranking.
        metric: The metric of a codec that is given as a spec. By default `cosine`.
        steps: Gradient steps, each on 128 queries.
        checkpoints: How often to validate, evenly spaced, after once at step 0.
        learning_rate: AdamW's peak rate. By default 0.04 / sqrt(dim) with labels and 0.03 / sqrt(dim) without.
        seed: Decides the validation split and the batches.
        resume_file: Where each checkpoint is saved until the run ends. Repeat the call to resume from it.
        on_checkpoint: Called with each checkpoint.

    Returns:
        The chosen codec, and the figures that it was chosen on.

    Raises:
        InputError: If an argument is invalid, or there is too little to validate on.
        MismatchError: If `resume_file` is from a run with other data or settings.
    """
    documents = as_matrix(documents, name="documents")
    if not len(documents):
        raise InputError("cannot train on no documents")
    codec = codecs.codec(codec, documents.shape[1], metric)
    if isinstance(codec, TrainedCodec):
        raise InputError(f"the codec is trained already: start from {codec.base.spec!r}")
    if codec.dim > MAX_DIM:
        raise InputError(f"training takes up to {MAX_DIM:,} dimensions, not {codec.dim:,}")
    labelled = qrels is not None
    if learning_rate is None:
        learning_rate = LEARNING_RATES[labelled] / math.sqrt(codec.dim)
    schedule = Schedule(steps, checkpoints, learning_rate, DECAYS[labelled], seed)

    documents = as_compared(as_vectors(documents, codec.dim, codec.metric, name="documents"), codec.metric)
    inputs: list[bytes | memoryview] = [codec.to_bytes(), documents.data]
    if queries is not None:
        queries = as_compared(as_vectors(queries, codec.dim, codec.metric, name="queries"), codec.metric)
        inputs.append(queries.data)
    task: Task
    if qrels is None:
        rows = shuffled_rows(len(documents), seed)
        if queries is None:
            stand_ins, rows = np.split(rows, [min(len(rows) // 4, MAX_STAND_INS)])
            queries = documents[stand_ins]
        split = split_queries(len(queries), seed, "queries")
        task = UnlabelledTask(documents, queries, rows, split, MAX_HELD_OUT, codec.metric)
    elif queries is None:
        raise InputError("qrels name rows of the queries, but no queries were given")
    else:
        labels = Labels(qrels, len(queries), len(documents), MAX_DOCUMENTS, seed)
        task = LabelledTask(documents, queries, labels, codec.metric, seed)
        inputs.append(labels.to_bytes())

    training = optimize(AdapterLearner(codec, task), schedule, inputs, resume_file, on_checkpoint)
    if resume_file is not None:
        Path(resume_file).unlink()
    return training


class AdapterLearner:
    """One adapter serves documents and queries. The quantizer is fitted to its output again at each checkpoint.

    Args:
        codec: The codec to put the adapter in front of.
        task: What to learn.

    Raises:
        InputError: If the documents are all alike.
    """

    def __init__(self, codec: Codec, task: Task) -> None:
        self.codec, self.task, self.measure = codec, task, task.measure
        self.quantizer = codec
        self._sample = task.documents[sample_rows(task.training_documents, FIT_ROWS)]
        self._centre = self._sample.mean(axis=0, dtype=np.float64).astype(np.float32)
        # Scores differ by about the variance, whatever the vectors' scale and however far off centre they lie.
        variance = float(self._sample.var(axis=0, dtype=np.float64).sum())
        if not variance:
            raise InputError("cannot train on documents that are all alike")
        self._temperature = TEMPERATURE * variance * (2 if codec.metric == "l2" else 1)
        self._bias_unit = math.sqrt(variance)
        self._matrix = torch.zeros(codec.dim, codec.dim, requires_grad=True)
        self._bias = torch.zeros(codec.dim, requires_grad=True)
        self.parameters: Sequence[torch.Tensor] = [self._matrix, self._bias]

    def untrained(self) -> tuple[Codec, Floats]:
        """See `Learner.untrained`. It is the better of the codec as it was given and fitted."""
        fitted = self.codec.fit(self.task.documents[self.task.training_documents])
        candidates = dict.fromkeys(codec for codec in (self.codec, fitted) if codec.is_ready)
        return max(((codec, self.task.validate(codec)) for codec in candidates), key=lambda pair: pair[1].mean())

    def forward(self, vectors: Floats) -> torch.Tensor:
        """Apply the adapter.

        Args:
            vectors: Float32 [n, dim], of length 1 under cosine.

        Returns:
            Exactly what the stored adapter would give, but with a gradient, float32 [n, dim].
        """
        smooth = (
            torch.tensor(vectors) + torch.tensor(vectors - self._centre) @ self._matrix + self._bias * self._bias_unit
        )
        if self.codec.metric == "cosine":
            smooth = torch.nn.functional.normalize(smooth)
        return with_values(self._adapter()(vectors), smooth)

    def loss(self, random: np.random.Generator) -> torch.Tensor:
        """See `Learner.loss`."""
        queries, documents = self.task.batch(BATCH, random)
        targets = self.task.targets(queries, documents, self._temperature)
        adapted = self.forward(np.vstack([self.task.queries[queries], self.task.documents[documents]]))
        scores = quantized_scores(self.quantizer, adapted[: len(queries)], adapted[len(queries) :])
        return torch.nn.functional.cross_entropy(scores / self._temperature, targets)

    def checkpoint(self) -> tuple[Codec, Floats]:
        """See `Learner.checkpoint`."""
        if not self._matrix.any():  # before the first step, a learned decoder may be a gain by itself
            codec = self.quantizer = best_quantizer(self.codec, self._sample)
        else:
            adapter = self._adapter()
            self.quantizer = best_quantizer(self.codec, adapter(self._sample))
            codec = adapted_codec(adapter, self.quantizer, self._sample)
        return codec, self.task.validate(codec)

    def _adapter(self) -> Adapter:
        weights = np.vstack([as_array(self._matrix), as_array(self._bias) * self._bias_unit])
        return Adapter(self.codec.metric, self._centre, weights)
