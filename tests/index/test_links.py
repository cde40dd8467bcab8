"""Links between rows and lists: they save work, and every promise about recall holds with them."""

import pickle
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from tests.index.test_vector_index import assert_best, filled, shortcut_recall
from tests.vectors import gaussian, overlap
from vecpress import VecpressError
from vecpress.arrays import unit_rows
from vecpress.index import VectorIndex, tuning
from vecpress.kernels.plan import SCANNED

ROWS, DIM = 16_000, 256
FIXTURES = Path(__file__).parent / "fixtures"


def spread(rows, seed=0, world=0):
    """Rows on a curved surface without gaps, so that a row's neighbours lie in several lists, as with real texts."""
    features = np.sin(gaussian(rows, 14, seed) @ gaussian(14, DIM, 100 + world) / 3 + gaussian(1, DIM, 99))
    return unit_rows(features - features.mean(axis=0))


def linked_index(metric="cosine"):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(tuning, "LINKED_ROWS", 0)
        index, codes = filled("trellis:bits=6", spread(ROWS), metric)
        index.optimize()
    assert index._state.links is not None
    return index, codes


@pytest.fixture(scope="module")
def linked():
    return linked_index()


def scanned_blocks(index, queries, **options):
    blocks = 0
    for query in queries:
        index.search(query, 10, **options)
        blocks += index._state._scanners[True, False, True].scratch(1).counts[0, SCANNED]
    return blocks


@pytest.mark.parametrize("metric", ["cosine", "l2"])
def test_links_save_work_and_keep_recall_and_memory(metric):
    index, _ = linked_index(metric)
    queries = spread(300, seed=1)
    assert shortcut_recall(index, queries) >= 0.975
    assert index.nbytes <= 1.15 * ROWS * (index.codec.code_size + 8)
    with_links = scanned_blocks(index, queries)
    index._state = replace(index._state, links=None)
    assert with_links < 0.8 * scanned_blocks(index, queries)


@pytest.mark.parametrize("k", [1, 4, 100])
@pytest.mark.parametrize("noise", [0, 0.05, 0.2])
def test_any_k_and_strange_queries_keep_recall(linked, k, noise):
    count = 100 + 1500 // k
    assert shortcut_recall(linked[0], spread(count, seed=1) + noise * gaussian(count, DIM), k) >= 0.975


@pytest.mark.parametrize("share", [0.5, 0.1])
def test_filters_keep_recall(linked, share):
    chosen = np.flatnonzero(np.random.default_rng(0).random(ROWS) < share)
    assert shortcut_recall(linked[0], spread(300, seed=1), selection=linked[0].select(chosen)) >= 0.975


def test_a_search_resumed_from_another_index_keeps_recall(linked):
    index, queries = linked[0], spread(300, seed=1)
    other = VectorIndex(index.codec)
    other.add(ROWS + np.arange(8000), index.codec.encode(spread(8000, seed=2)))
    found, truth = (
        index.search(queries, 10, exact=exact, resume=other.search(queries, 10))[1] for exact in (False, True)
    )
    assert overlap(found, truth) >= 0.975


def test_a_resumed_search_that_no_list_can_improve_scans_nothing(linked):
    best = np.full((1, 10), 9, np.float32), np.arange(10)[None]
    assert scanned_blocks(linked[0], spread(20, seed=1), resume=best) == 0
    assert (best[1] == np.arange(10)).all()


def test_links_follow_added_and_removed_rows_and_are_saved(linked):
    index = pickle.loads(pickle.dumps(linked[0]))
    queries = spread(200, seed=1)
    for round_, count in enumerate((1100, 1100, 300)):
        index.add(ROWS + round_ * 1100 + np.arange(count), index.codec.encode(spread(count, seed=10 + round_)))
        index.remove(round_ * 500 + np.arange(500 if count > 300 else 5000))
        assert shortcut_recall(index, queries) >= 0.97
        assert len(index._state.links) == index._state.main.count == len(index)
    np.testing.assert_array_equal(
        pickle.loads(pickle.dumps(index)).search(queries, 10)[1], index.search(queries, 10)[1]
    )


def test_recall_holds_for_a_new_topic(linked):
    index = pickle.loads(pickle.dumps(linked[0]))
    index.add(ROWS + np.arange(1100), index.codec.encode(spread(1100, world=1)))
    for world in (0, 1):
        assert shortcut_recall(index, spread(200, seed=1, world=world)) >= 0.97


def test_a_link_to_no_list_is_refused(linked):
    header, arrays = linked[0].to_parts()
    for links in (arrays["links"][:-1], arrays["links"] + np.uint16(60_000)):
        with pytest.raises(VecpressError):
            VectorIndex.from_parts(header, arrays | {"links": links})


def test_a_stored_index_with_links_gives_the_same_answers():
    index, stored = VectorIndex.load(FIXTURES / "linked-version-2.index"), np.load(FIXTURES / "linked-version-2.npz")
    assert index._state.links is not None
    assert index._state.main.rows.first_transposed == 1
    np.testing.assert_array_equal(index.search(stored["queries"], 5)[1], stored["ids"])
    assert_best(index, stored["queries"], stored["codes"], np.arange(len(index)), 5, exact=True)
