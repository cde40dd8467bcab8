"""Quantization-aware training; see docs/training.md. Importing this package does not import torch: its modules do."""

from collections.abc import Mapping
from typing import Any

from numpy.typing import ArrayLike

from vecpress.codecs import Codec


def train(
    codec: Codec | str,
    documents: ArrayLike,
    queries: ArrayLike | None = None,
    qrels: Mapping[int, Mapping[int, float]] | None = None,
    **options: Any,
) -> Codec:
    """A codec trained on `documents` [n, dim], or the untrained one if validation shows nothing better.

    With `qrels`, {row of `queries`: {row of `documents`: gain}}, it learns to rank by them; without, to keep the
    float ranking. `options` are those of `vecpress.training.adapter.train_adapter`, which also gives the history.
    """
    from vecpress.training.adapter import train_adapter

    return train_adapter(codec, documents, queries, qrels, **options).codec
