"""Links: for each row, a few other lists that hold its neighbours. A query's first hits vote with them."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from vecpress.arrays import Ints
from vecpress.kernels.lists import Lists
from vecpress.kernels.plan import LinkedLists

NEIGHBOURS = 10
FEWEST, MOST = 3, 8  # links a row
CODE_BYTES_PER_LINK = 32
SPARE_SHARE = 0.14  # of the codes and ids, for all else that an index keeps
ROW_BYTES = 4.2  # of row terms and bits, beyond 8-byte ids
MAX_LISTS = 2**16  # a link has two bytes
ROWS_AT_ONCE = 2048


def link_count(rows: int, code_size: int, lists: Lists) -> int:
    """How many links each row can afford; 0 if too few to help."""
    room = SPARE_SHARE * (code_size + 8) - ROW_BYTES - (lists.tiles.nbytes + lists.terms.nbytes) / rows
    count = min(int(room / 2), code_size // CODE_BYTES_PER_LINK, MOST)
    return count if count >= FEWEST else 0


def unlinked(lists: Lists, count: int) -> LinkedLists:
    """Links [rows, count] that lead nowhere: each names its row's own list."""
    homes = np.arange(len(lists.starts) - 1, dtype=np.uint16).repeat(np.diff(lists.starts))
    return homes[:, None].repeat(count, axis=1)


def add_links(links: LinkedLists, lists: Lists, slots: Ints, neighbours: Callable[[Ints], Ints]) -> None:
    """Link the rows in `slots` to the lists of their neighbours, and those neighbours to their lists.

    The second direction matters most: it leads to the rows that lie far from their own centroid.

    Args:
        links: [rows, links a row], changed in place. Where a row has too many, those to nearer neighbours stay.
        lists: The lists of the rows.
        slots: The rows to link, in order.
        neighbours: From slots [n] to the slots [n, NEIGHBOURS + 1] of their nearest rows, best first, or -1.
    """
    homes = unlinked(lists, 1)[:, 0]
    ranks = np.where(links == homes[:, None], np.uint8(255), np.uint8(NEIGHBOURS // 2))
    for start in range(0, len(slots), ROWS_AT_ONCE):
        own = slots[start : start + ROWS_AT_ONCE]
        for rank, found in enumerate(neighbours(own).T):
            apart = (found >= 0) & (homes[found] != homes[own])
            for rows, others in ((own[apart], found[apart]), (found[apart], own[apart])):
                _offer(links, ranks, rows, homes[others], rank)


def _offer(links: LinkedLists, ranks: NDArray[np.uint8], rows: Ints, targets: LinkedLists, rank: int) -> None:
    """Put each target in the place of its row's link to the same list, or else of its worst, if it ranks better."""
    places = np.where(links[rows] == targets[:, None], 256, ranks[rows].astype(np.int16)).argmax(axis=1)
    better = rank < ranks[rows, places]
    links[rows[better], places[better]], ranks[rows[better], places[better]] = targets[better], rank
