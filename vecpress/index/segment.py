"""Segments: rows in slots, with their ids and a bit that says which are alive."""

from collections.abc import Callable, Iterator
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from vecpress.arrays import Bytes, Floats, Ints, Mask
from vecpress.kernels.blocks import BLOCK, LINE, SPAN, TILE_BYTES, Bits, Order, Rows, read_rows, write_rows
from vecpress.kernels.matrix import aligned_zeros

SORT_COST = 100  # of a row, in comparisons
CHUNK_BYTES = 1 << 20


def packed(mask: Mask, blocks: int) -> Bits:
    bits = np.zeros(blocks, "<u2")
    bits.view(np.uint8)[: -(-len(mask) // 8)] = np.packbits(mask, bitorder="little")
    return bits


class Segment:
    """Rows of `columns` bytes. Slots are filled in order and never reused, so a search can read during a write.

    With an `order` the rows are planes, laid out in blocks beside their terms. Without one they are kept as they come.
    """

    def __init__(self, columns: int, order: Order | None, count: int, arrays: dict[str, NDArray[Any]]) -> None:
        self.columns, self.order, self.count, self.arrays = columns, order, count, arrays
        self.ids, self.alive = arrays["ids"], arrays["alive"]
        self.rows = Rows(arrays["data"], arrays["terms"], self.ids.view(np.uint32), self.alive, columns)
        self.live = int(np.bitwise_count(self.alive).sum())
        self._by_id = np.empty(0, np.int64)  # the first slots, sorted by id
        self._compared = 0

    @staticmethod
    def layout(columns: int, blocked: bool, blocks: int, wide_ids: bool) -> dict[str, tuple[type, tuple[int, ...]]]:
        """The type and shape of each array."""
        return {
            "data": (np.uint8, (blocks * BLOCK * columns + TILE_BYTES,)),
            "terms": (np.float32, (blocks * blocked, 2, BLOCK)),
            "ids": (np.int64 if wide_ids else np.uint32, (blocks * BLOCK,)),
            "alive": (np.uint16, (blocks,)),
        }

    @classmethod
    def empty(cls, columns: int, order: Order | None, capacity: int = 0, wide_ids: bool = False) -> Self:
        layout = cls.layout(columns, order is not None, -(-capacity // BLOCK), wide_ids)
        return cls(columns, order, 0, {name: aligned_zeros(shape, dtype) for name, (dtype, shape) in layout.items()})

    @property
    def wide_ids(self) -> bool:
        return bool(self.ids.dtype == np.int64)

    @property
    def nbytes(self) -> int:
        untouched = (len(self.ids) - self.count) * self.columns * (self.order is None)  # such pages take no memory
        return sum(array.nbytes for array in self.arrays.values()) + self._by_id.nbytes - untouched

    def chunks(self, count: int) -> Iterator[slice]:
        """Slices of `count` rows that are small enough to copy."""
        size = max(CHUNK_BYTES // self.columns, 1)
        return (slice(start, start + size) for start in range(0, count, size))

    def write(self, slots: Ints, ids: NDArray[Any], rows: Bytes, terms: Floats | None) -> None:
        """Fill unused `slots` [n] with `rows` [n, columns] and `terms` [n, 2]. `publish` makes them visible."""
        self.ids[slots] = ids
        if self.order is None:
            self.plain[slots] = rows
        else:
            write_rows(*self.rows, self.order, slots, rows)
            self.rows.terms[slots >> 4, :, slots & 15] = terms

    def publish(self, count: int) -> None:
        """Bring the next `count` slots to life."""
        first, skipped = divmod(self.count, BLOCK)
        blocks = -(-(skipped + count) // BLOCK)
        self.alive[first : first + blocks] |= packed(np.arange(skipped + count) >= skipped, blocks)
        self.count += count
        self.live += count

    def set_head(self, columns: int) -> None:
        """From now on, rows are written and read with the spans past a head of so many `columns` transposed."""
        self.rows = self.rows._replace(first_transposed=-(-columns // SPAN))

    def copy(self, slots: Ints, capacity: int = 0, wide_ids: bool = False) -> "Segment":
        """A new segment of the rows in `slots`, with room for at least `capacity`."""
        copy = Segment.empty(self.columns, self.order, max(capacity, len(slots)), wide_ids or self.wide_ids)
        copy.copy_from(self, slots, np.arange(len(slots)))
        copy.publish(len(slots))
        return copy

    def numbered(self) -> "Segment":
        """The same rows with their slots as ids, and their own bits for which are alive. Before any transposing."""
        own = {"ids": np.arange(len(self.ids), dtype=np.uint32), "alive": self.alive.copy()}
        return Segment(self.columns, self.order, self.count, self.arrays | own)

    def copy_from(self, source: "Segment", slots: Ints, targets: NDArray[Any]) -> None:
        for chunk in self.chunks(len(slots)):
            some = slots[chunk]
            terms = None if self.order is None else source.rows.terms[some >> 4, :, some & 15]
            self.write(targets[chunk].astype(np.int64), source.ids[some], source.read(some), terms)

    def read(self, slots: Ints) -> Bytes:
        if self.order is None:
            whole_run = len(slots) > 1 and slots[-1] - slots[0] == len(slots) - 1 and (np.diff(slots) == 1).all()
            return self.plain[slice(slots[0], slots[-1] + 1) if whole_run else slots]
        rows = np.empty((len(slots), self.columns), np.uint8)
        read_rows(*self.rows, self.order, slots, np.empty(self.columns + LINE, np.uint8), rows)
        return rows

    def live_slots(self, chosen: Bits | None = None) -> Ints:
        bits = self.alive if chosen is None else self.alive & chosen
        return np.flatnonzero(np.unpackbits(bits.view(np.uint8), bitorder="little").view(np.bool_))

    def find(self, ids: Ints) -> Ints:
        """The live slots that hold any of the distinct `ids`."""
        wanted = ids if self.wide_ids else ids[ids >> 32 == 0].astype(np.uint32)
        if not len(wanted) or not self.count:
            return np.empty(0, np.int64)
        # Unsorted rows are compared one by one, until that has cost as much as sorting all.
        self._compared += (self.count - len(self._by_id)) * (1 if len(wanted) == 1 else SORT_COST // 4)
        if self._compared > SORT_COST * self.count:
            self._by_id, self._compared = np.argsort(self.ids[: self.count]), 0
        by_id = self._by_id
        newer = self.ids[len(by_id) : self.count]
        slots = len(by_id) + (newer == wanted[0] if len(wanted) == 1 else np.isin(newer, wanted)).nonzero()[0]
        if len(by_id):
            firsts, ends = (self.ids[: len(by_id)].searchsorted(wanted, side, by_id) for side in ("left", "right"))
            counts = ends - firsts
            slots = np.concatenate([by_id[(ends - counts.cumsum()).repeat(counts) + np.arange(counts.sum())], slots])
        return np.asarray(slots[self.alive[slots >> 4] >> (slots & 15) & 1 == 1])

    def find_one(self, id: int) -> int | None:
        """A live slot with this id, if the sorted rows show one at first glance. Otherwise ask `find`."""
        by_id = self._by_id
        if not len(by_id) or (id >> 32 and not self.wide_ids):
            return None
        slot = by_id.item(self.ids[: len(by_id)].searchsorted(self.ids.dtype.type(id), "right", by_id) - 1)
        return slot if self.ids.item(slot) == id and self.alive.item(slot >> 4) >> (slot & 15) & 1 else None

    def relabel(self, change: Callable[[Ints], Ints]) -> None:
        self.ids[: self.count] = change(self.ids[: self.count].astype(np.int64))
        self._by_id = self._by_id[:0]

    def kill(self, slots: Ints) -> None:
        np.bitwise_and.at(self.alive, slots >> 4, ~(1 << (slots & 15)).astype(np.uint16))
        self.live -= len(slots)

    @property
    def plain(self) -> Bytes:
        """The slots [capacity, columns] of a segment without an `order`."""
        return self.rows.data[:-TILE_BYTES].reshape(-1, self.columns)
