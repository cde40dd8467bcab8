"""Estimating a store's recall, although its original vectors are gone.

What each codec loses was measured on true vectors when it was fitted, or as they were written. What the index loses
is measured now, with decoded rows as queries.
"""

import numpy as np

from vecpress.adapters.rows import FLOAT_TAG
from vecpress.arrays import Floats
from vecpress.store.coder import Coder
from vecpress.store.finder import Finder, Request
from vecpress.store.fitting import HELD_ROWS, TOP, Trial, loss_among

QUERIES = 100
WIDER = 8  # times the usual candidates stand for a full scan of a database, where that would read more
OVERLAP = 0.5  # of the smaller loss: the rows that the codes misplace and those that the index misses lie at the edge


def estimate_recall(finder: Finder, rows_by_tag: dict[bytes, int], can_scan: bool) -> float | None:
    """Recall@10 for queries that are like the stored rows; None if there is no vector."""
    rows = sum(rows_by_tag.values())
    if rows <= TOP:
        return 1.0 if rows else None
    coded = [(coder, rows_by_tag[coder.tag]) for coder in finder.codebook.loaded if coder.tag in rows_by_tag]
    by_codes = sum(count * loss_among(rows, _loss(finder, coder)) for coder, count in coded) / rows
    by_index = 0.0 if can_scan and rows_by_tag.keys() == {FLOAT_TAG} else _index_loss(finder, rows, can_scan)
    return round(max(1 - by_codes - by_index + OVERLAP * min(by_codes, by_index), 0), 3)


def _loss(finder: Finder, coder: Coder) -> float:
    spec = finder.codebook.manifest.codecs.get(coder.tag.hex())
    if coder.tag == FLOAT_TAG or (spec and spec.loss is not None):
        return spec.loss or 0.0 if spec else 0.0
    # Nothing was measured, as in a store of format 1. A decoded row would be coded without error, but not a blend.
    rows = _decoded(finder, HELD_ROWS)
    return Trial(0.7 * rows + 0.3 * np.roll(rows, 1, axis=0), coder.codec.metric).run(coder).loss or 0.0


def _index_loss(finder: Finder, rows: int, can_scan: bool) -> float:
    queries, k = _decoded(finder, QUERIES), TOP + 1  # the first hit is the query's own row
    wide = WIDER * finder.candidates(k)
    full = finder.hits(queries, Request(k, exact=can_scan or rows <= wide * len(queries), candidates=wide))
    missed = [
        hit.score < best[-1].score - 1e-5 * abs(best[-1].score)
        for best, usual in zip(full, finder.hits(queries, Request(k)), strict=True)
        for hit in usual[1:]
    ]
    return float(np.mean(missed)) if missed else 0.0


def _decoded(finder: Finder, count: int) -> Floats:
    rows = finder.codebook.decode(finder.sample(count))
    return np.asarray(rows[np.vecdot(rows, rows) > 1e-20])
