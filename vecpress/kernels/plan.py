"""What the search kernel is given beside the rows: a plan, and working memory."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from vecpress.arrays import Bytes, Floats, Ints
from vecpress.kernels.blocks import BLOCK, LINE, SPAN, TILE_BYTES
from vecpress.kernels.decode import RUN_WIDTH, Decoder
from vecpress.kernels.lists import Lists, list_scratch
from vecpress.kernels.matrix import aligned_zeros
from vecpress.kernels.planes import GROUP
from vecpress.kernels.projection import Projection
from vecpress.kernels.scan import Head

BATCH = 64  # queries that visit the lists together: one bit each
PENDING = 64  # blocks with candidates that a query can hold before it rescores some
QUEUE = 4  # rows that are fetched for rescoring at a time
VOTERS = 64  # at most so many of a query's first hits vote for lists
# The columns of `Scratch.numbers`. FLOOR is the bound that a row needs, and BAR the bound that a list needs.
PULL, CONSTANT, MEAN, LENGTH, SLACK, FLOOR, BAR, RATIO = range(8)
# The columns of `Scratch.counts`: of blocks, blocks, rows, and rows that have been among the best k.
HELD, SCANNED, RESCORED, HITS = range(4)
# The columns of `Scratch.visits`: a run of slots, a bit for each query that wants it, and its list, or -1
# if it is scanned whatever its bound.
START, STOP, QUERIES, LIST = range(4)

LinkedLists = NDArray[np.uint16]  # [rows, links a row], the lists that each row links to


class Links(NamedTuple):
    """A query's first hits raise the bounds of the lists that they link to. Other lists can then be held to more."""

    lists: LinkedLists
    ratio: float  # takes the place of the plan's, as far as the hits can be trusted
    near: float  # hits are trusted less where the kth score, as list bounds count it, is below this


class Plan(NamedTuple):
    columns: int
    decoder: Decoder
    head: Head
    margin: float  # in standard deviations of the head's error
    lists: Lists
    seeds: int  # the number of lists that every query scans. With none, there are no lists and all rows are scanned
    ratio: float  # a list is scanned if its score bound reaches this share of the query's kth score
    links: Links


class Scratch(NamedTuple):
    """One thread's working memory."""

    tables: Bytes  # [queries, spans, tables * TILE_BYTES]
    scales: Floats  # [queries, spans + 2], see `make_tables`
    weights: Floats  # [queries, width + RUN_WIDTH]
    numbers: Floats  # [queries, 8]
    counts: Ints  # [queries, 4]
    blocks: NDArray[np.uint32]  # [queries, PENDING], those that are held
    bounds: Floats  # [queries, PENDING * BLOCK], of their candidates; -inf for other rows
    peaks: Floats  # [queries, PENDING], the highest bound in each
    queue: Ints  # [QUEUE + VOTERS], the slots that are being fetched, then those of the hits
    words: NDArray[np.int32]  # [queries, width / 4]
    sums: NDArray[np.int32]  # [queries, padded lists]
    list_bounds: Floats  # [queries, padded lists]
    list_peaks: Floats  # [padded lists / 16, padded again], the highest bound of each 16
    wanted: Ints  # [lists, padded], a bit for each query; all zero between searches
    visits: Ints  # [more than the lists, 4]
    planes: Bytes  # [columns]
    floats: Floats  # for `make_tables`, then the seeds' bounds, then the queue's bounds
    projection: Projection


def new_scratch(plan: Plan, queries: int, projection: Projection) -> Scratch:
    spans, lists = -(-len(plan.head.groups) // SPAN), len(plan.lists.starts)
    return Scratch(
        aligned_zeros((queries, spans, len(plan.head.patterns) * TILE_BYTES), np.uint8),
        np.zeros((queries, spans + 2), np.float32),
        aligned_zeros((queries, len(plan.head.stretch) + RUN_WIDTH), np.float32),
        np.zeros((queries, 8), np.float32),
        np.zeros((queries, 4), np.int64),
        np.zeros((queries, PENDING), np.uint32),
        aligned_zeros((queries, PENDING * BLOCK), np.float32),
        aligned_zeros((queries, PENDING), np.float32),
        np.zeros(QUEUE + VOTERS, np.int64),
        *list_scratch(queries, plan.lists),
        np.full(lists // 16 + 32, -np.inf, np.float32),
        np.zeros(lists + GROUP, np.int64),
        np.zeros((lists + 256, 4), np.int64),
        aligned_zeros((plan.columns + LINE,), np.uint8),
        aligned_zeros((max(3 * TILE_BYTES, plan.seeds),), np.float32),
        projection,
    )
