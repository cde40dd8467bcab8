"""The in-process index."""

import os
import threading
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from vecpress import blobs
from vecpress.arrays import Bytes, Floats, Ints, as_matrix, checked_k, checked_lengths, contiguous
from vecpress.codecs import Codec, load_codec
from vecpress.codecs.base import chunk_rows
from vecpress.errors import InputError
from vecpress.index import files, upkeep
from vecpress.index.segment import Segment
from vecpress.index.selection import Selection
from vecpress.index.state import State
from vecpress.threads import run_split

DEFAULT_RECALL = 0.98
BULK_ROWS = 20_000  # so many rows in one call are organised at once; smaller calls leave that to the next search
TAIL_GROWTH, SPARE_BYTES = 1.0625, 16_384


class VectorIndex:
    """Codes under ids of the caller's choice, searched with float queries. Searches may run during writes.

    From a few thousand rows it takes shortcuts, which it tunes to keep `recall` of a full scan's top ten.
    """

    def __init__(self, codec: Codec, recall: float = DEFAULT_RECALL) -> None:
        codec.check_ready()
        self.codec, self.recall = codec, checked_recall(recall)
        self._state = State.empty(codec)
        self._locks: dict[int, threading.RLock] = {}
        self._is_due = False

    def __len__(self) -> int:
        return sum(segment.live for segment in self._state.segments)

    @property
    def _writing(self) -> "threading.RLock":
        """One for each process: a forked child may inherit the parent's while another thread holds it."""
        return self._locks.setdefault(os.getpid(), threading.RLock())

    @property
    def nbytes(self) -> int:
        """The memory of the rows, ids and partitions, without the codec's."""
        segments, lists = self._state.segments, self._state.lists
        arrays = (lists.starts, lists.tiles, lists.terms, lists.centre) if lists else ()
        return sum(part.nbytes for part in (*segments, *arrays, self._state.links) if part is not None)

    def add(self, ids: ArrayLike, codes: ArrayLike) -> None:
        """Add `codes` [n, code_size] under `ids` [n], of which none is -1. An id may be used more than once."""
        new_ids, new_codes = as_ids(ids), self.codec.checked_codes(codes)
        if len(new_ids) != len(new_codes):
            raise InputError(f"there are {len(new_ids):,} ids for {len(new_codes):,} rows")
        if not len(new_ids):
            return
        if (new_ids == -1).any():
            raise InputError("-1 cannot be an id: it stands for no result")
        form = self.codec.linear_form
        with self._writing:
            tail = self._tail_with_room(len(new_ids), bool((new_ids >> 32).any()))

            def write(start: int, stop: int) -> None:
                rows = form.to_planes(new_codes[start:stop]) if form else new_codes[start:stop]
                terms = np.array(form.read(rows)[1]).T if form else None
                tail.write(np.arange(tail.count + start, tail.count + stop), new_ids[start:stop], rows, terms)

            run_split(write, len(new_ids), 2 * chunk_rows(self.codec.dim))
            tail.publish(len(new_ids))
            self._is_due = upkeep.is_due(self._state)
            if len(new_ids) >= BULK_ROWS:
                self.optimize()

    def remove(self, ids: ArrayLike) -> int:
        """Remove the rows with these ids, and count them. Other ids are ignored."""
        wanted = np.unique(as_ids(ids))
        with self._writing:
            before = len(self)
            for segment in self._state.segments:
                segment.kill(segment.find(wanted))
            self._is_due = upkeep.is_due(self._state)
            return before - len(self)

    def relabel(self, change: Callable[[Ints], Ints]) -> None:
        """Replace all ids by what `change` makes of them, which must be no larger. Not while searches run."""
        with self._writing:
            for segment in self._state.segments:
                segment.relabel(change)

    def codes(self, ids: ArrayLike) -> Bytes:
        """The codes [n, code_size] of `ids` [n], in their order."""
        wanted = as_ids(ids)
        if len(wanted) == 1:
            for segment in self._state.segments:
                if (slot := segment.find_one(int(wanted[0]))) is not None:
                    return self._codes_at(segment, np.array([slot]))
        wanted, places = np.unique(wanted, return_inverse=True)
        codes, found = np.empty((len(wanted), self.codec.code_size), np.uint8), np.zeros(len(wanted), np.bool_)
        for segment in self._state.segments:
            if segment.count:
                slots = segment.find(wanted)
                at = wanted.searchsorted(segment.ids[slots])
                codes[at], found[at] = self._codes_at(segment, slots), True
        if not found.all():
            raise InputError(f"the index has no id {wanted[found.argmin()]}")
        return np.asarray(codes[places])

    def ids(self) -> Ints:
        """All ids, in no particular order."""
        return np.concatenate([segment.ids[segment.live_slots()] for segment in self._state.segments], dtype=np.int64)

    def items(self) -> Iterator[tuple[Ints, Bytes]]:
        """All rows as batches of ids [n] and codes [n, code_size], in no particular order."""
        for segment in self._state.segments:
            slots = segment.live_slots()
            for chunk in segment.chunks(len(slots)):
                yield segment.ids[slots[chunk]].astype(np.int64), self._codes_at(segment, slots[chunk])

    def select(self, ids: ArrayLike) -> Selection:
        return Selection(as_ids(ids).copy())

    def search(
        self,
        queries: ArrayLike,
        k: int,
        *,
        selection: Selection | None = None,
        exact: bool = False,
        resume: tuple[Floats, Ints] | None = None,
    ) -> tuple[Floats, Ints]:
        """The codec's scores and the ids [n_queries, k] of the best rows, best first. -inf and -1 fill up.

        `resume` is another index's result for the same queries, which is improved on in place.
        """
        rows = contiguous(as_matrix(queries, self.codec.dim, name="queries"), np.float32)
        if self._is_due and self._writing.acquire(blocking=False):  # a search never waits for a writer
            try:
                self.optimize()
            finally:
                self._writing.release()
        if len(rows) > 1 and resume is None:
            checked_lengths(rows, self.codec.metric, "queries")
        return self._state.search(rows, checked_k(k), selection, exact, resume)

    def optimize(self) -> None:
        """Do now any upkeep that is due, which the next search or save would otherwise do."""
        with self._writing:
            if self._is_due:
                self._state, self._is_due = upkeep.organised(self._state, self.recall), False

    def to_parts(self) -> tuple[blobs.Header, blobs.Arrays]:
        """The index as `blobs` stores it. The arrays are its own: use them before the next write."""
        self.optimize()
        header, arrays = files.to_parts(self._state)
        return {**header, "recall": self.recall}, arrays

    @classmethod
    def from_parts(cls, header: blobs.Header, arrays: blobs.Arrays, codec: Codec | None = None) -> Self:
        """The index that `to_parts` gave. With its `codec` at hand, the array "codec" may be left out."""
        with blobs.malformed("index"):
            state = files.from_parts(header, arrays, codec or load_codec(arrays["codec"].tobytes()))
            index = cls(state.codec, header["recall"])
        index._state = state
        return index

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write one file, which replaces any old one in one step."""
        with self._writing:
            blobs.write(path, "index", *self.to_parts())

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        """Map a saved index into memory. Changes to it do not reach the file."""
        return cls.from_parts(*blobs.read(path, "index"))

    def __reduce__(self) -> tuple[Any, ...]:
        with self._writing:
            return _unpickled, (blobs.pack("index", *self.to_parts()),)

    def _codes_at(self, segment: Segment, slots: Ints) -> Bytes:
        form = self.codec.linear_form
        return form.from_planes(segment.read(slots)) if form else segment.read(slots).copy()

    def _tail_with_room(self, rows: int, wide_ids: bool) -> Segment:
        tail = self._state.tail
        if tail.count + rows <= len(tail.ids) and wide_ids <= tail.wide_ids:
            return tail
        if len(self) + rows > files.MAX_ROWS:
            raise InputError(f"an index holds at most {files.MAX_ROWS:,} rows")
        room = int(TAIL_GROWTH * tail.live) + SPARE_BYTES // tail.columns
        larger = tail.copy(tail.live_slots(), max(tail.live + rows, room), wide_ids)
        self._state = replace(self._state, tail=larger)
        return larger


def checked_recall(recall: float) -> float:
    if not isinstance(recall, int | float) or not 0.5 <= recall <= 1:
        raise InputError(f"recall must be a number from 0.5 to 1, not {recall!r}")
    return float(recall)


def as_ids(ids: ArrayLike) -> Ints:
    array = np.asarray(ids).reshape(-1)
    if array.size and (array.dtype.kind not in "iu" or (array.dtype == np.uint64 and array.max() >> 63)):
        raise InputError(f"ids must be whole numbers that fit int64, not {array.dtype.name}")
    return contiguous(array, np.int64)


def _unpickled(data: bytes) -> VectorIndex:
    return VectorIndex.from_parts(*blobs.unpack("index", data))
