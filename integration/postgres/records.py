"""Records for the tests, and a look at what a store's index holds."""

import numpy as np

DIM = 16


def vectors(count, seed=0, dim=DIM):
    rows = np.random.default_rng(seed).standard_normal((count, dim)).astype(np.float32)
    return rows / np.linalg.norm(rows, axis=1, keepdims=True)


def found(store, where=None):
    """The ids that a search can reach."""
    return {hit.id for hit in store.search(np.ones(store.dim or DIM), 5000, where)}
