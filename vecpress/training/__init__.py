"""Quantization-aware training; see docs/training.md. Importing this package does not import torch: its modules do."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import NamedTuple, TypedDict, Unpack

from numpy.typing import ArrayLike

from vecpress.arrays import Metric
from vecpress.codecs import Codec


class Checkpoint(NamedTuple):
    """A point at which a run was validated.

    Attributes:
        step: How many gradient steps had been taken.
        score: The mean over the validation queries: nDCG@10 with labels, and recall@10 without.
    """

    step: int
    score: float


class TrainOptions(TypedDict, total=False):
    """The keyword arguments of `vecpress.train`.

    Attributes:
        metric: The metric of a codec that is given as a spec. By default `cosine`.
        steps: Gradient steps, each on 128 queries. By default 300.
        checkpoints: How often to validate, evenly spaced, after once at step 0. By default 6.
        learning_rate: AdamW's peak rate. By default 0.04 / sqrt(dim) with labels and 0.03 / sqrt(dim) without.
        seed: Decides the validation split and the batches. By default 0.
        resume_file: Where each checkpoint is saved until the run ends. Repeat the call to resume from it.
        on_checkpoint: Called with each checkpoint.
    """

    metric: Metric | None
    steps: int
    checkpoints: int
    learning_rate: float | None
    seed: int
    resume_file: str | Path | None
    on_checkpoint: Callable[[Checkpoint], object] | None


def train(
    codec: Codec | str,
    documents: ArrayLike,
    queries: ArrayLike | None = None,
    qrels: Mapping[int, Mapping[int, float]] | None = None,
    **options: Unpack[TrainOptions],
) -> Codec:
    """Train a codec on vectors. Its codes keep their size, and using it needs no torch.

    Args:
        codec: The codec to train or its spec: `binary`, `ternary`, `int4`, `int8`, `clark` or `float32`.
        documents: The vectors to be searched, or a sample of them, floats [n, dim].
        queries: Real queries, floats [n_queries, dim]. Without them, some of the documents stand in.
        qrels: Relevance labels, as {row of `queries`: {row of `documents`: gain}}. Without them, the codec learns to
            keep the float ranking.
        **options: See `TrainOptions`.

    Returns:
        The trained codec, or the untrained one if validation shows nothing clearly better.

    Raises:
        InputError: If an argument is invalid, or there is too little to validate on.
        MismatchError: If `resume_file` is from a run with other data or settings.

    Example:
        >>> import numpy as np, vecpress
        >>> documents = np.random.default_rng(0).normal(size=(500, 32))
        >>> vecpress.train("binary", documents, steps=10).encode(documents).shape
        (500, 4)
    """
    from vecpress.training.adapter import train_adapter

    return train_adapter(codec, documents, queries, qrels, **options).codec
