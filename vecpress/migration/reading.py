"""Passes over a source, which may be written to meanwhile."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from itertools import pairwise
from typing import get_args

import numpy as np

from vecpress.arrays import MAX_DIM, Metric, checked_int
from vecpress.errors import InputError
from vecpress.migration.batches import prefetched, take
from vecpress.migration.cleaning import Cleaner
from vecpress.migration.hashing import MODULUS, Hashes, id_hashes, record_hashes
from vecpress.migration.ids import IdSet
from vecpress.records import Batch
from vecpress.sources.base import Source

Progress = Callable[[str, int, int | None], None]  # the step, the records done, the records in all

BATCH_ROWS, BATCH_FLOATS = 4096, 1 << 21
MIN_CHUNK_ROWS, MAX_CHUNKS = 128, 512
MAX_HELD_BATCHES = 8  # a chunk that spans more counts as changed, so that it need not be held in memory


class Reader:
    """A source, and how it is to be read.

    Args:
        source: It stays the caller's to close.
        metric: Decides whether a zero vector can be read.
        leave_behind: The names of what the user goes on without.
        progress: Told of every batch.
        carried_extras: Those of `source.extras` that reach the target in another way.

    Raises:
        InputError: The source holds something that is neither carried nor left behind.
    """

    def __init__(
        self,
        source: Source,
        metric: Metric,
        leave_behind: Iterable[str] = (),
        progress: Progress | None = None,
        carried_extras: Iterable[str] = (),
    ) -> None:
        if metric not in get_args(Metric):
            raise InputError(f"the metric must be one of {', '.join(get_args(Metric))}; got {metric!r}")
        self.source, self.dim = source, checked_int(f"the dimension of {source.location}", source.dim, 0, MAX_DIM)
        self.metric, self.leave_behind = metric, frozenset(leave_behind)
        self.progress: Progress = progress or (lambda *_: None)
        self.left_extras = set(source.extras).difference(carried_extras)
        if blocking := sorted(self.left_extras - self.leave_behind):
            raise InputError(
                f"{source.location} also holds {', '.join(map(repr, blocking))}, which cannot be carried. "
                f"To go on without, pass {' '.join(f'--leave-behind {name}' for name in blocking)}"
                + "".join(f". {note.rstrip('.')}" for note in source.notes)
            )
        self.total = len(source)

    def batches(self, step: str) -> Iterator[Batch]:
        """The records to carry, as they are now."""
        return filter(None, map(Cleaner(self.metric, self.leave_behind).clean, self.raw_batches(step)))

    def raw_batches(self, step: str) -> Iterator[Batch]:
        """Only a server is read ahead. Any other reader and the writer would just contend for Python's lock."""
        batches = self.source.batches(min(BATCH_ROWS, max(BATCH_FLOATS // max(self.dim, 1), 1)))
        return self.reported(step, prefetched(batches) if "://" in self.source.location else batches)

    def reported(self, step: str, batches: Iterable[Batch]) -> Iterator[Batch]:
        """The same batches, with `progress` told of each."""
        self.progress(step, done := 0, self.total)
        for batch in filter(None, batches):
            done += len(batch)
            yield batch
            self.progress(step, done, max(done, self.total))


@dataclass
class Chunks:
    """Hashes of runs of records. Each ends at an id whose hash is a multiple of `stride`, so a write changes one."""

    stride: int
    hashes: list[int] = field(default_factory=list)


class Pass:
    """One reading of a source. Iterate it once for the records to carry; its attributes then say what it saw.

    Args:
        reader: The source.
        step: The name that `progress` gets.
        known: The `chunks` of an earlier pass. The records of those that are unchanged are skipped.
        batches: A copy of the source's records, to read in its place.
    """

    def __init__(
        self, reader: Reader, step: str, known: Chunks | None = None, batches: Iterable[Batch] | None = None
    ) -> None:
        self._reader = reader
        self._batches = reader.raw_batches(step) if batches is None else reader.reported(step, batches)
        self.cleaner = Cleaner(reader.metric, reader.leave_behind)
        self.ids = IdSet()  # of all records to carry, skipped or not
        self.digest = 0  # of all records
        self.version = reader.source.version()
        self.chunks = Chunks(max(MIN_CHUNK_ROWS, 1 << (reader.total // MAX_CHUNKS).bit_length()))
        self._known = set(known.hashes if known and known.stride == self.chunks.stride else ())
        self._open_hash, self._lost_some = 0, False  # of the chunk that has not ended yet

    def __iter__(self) -> Iterator[Batch]:
        held: list[tuple[Batch, Hashes]] = []  # the open chunk, until it is known whether it has changed
        for batch in self._batches:
            keys, hashes = id_hashes(batch.ids), record_hashes(batch)
            self.digest = (self.digest + int(hashes.sum())) % MODULUS
            ends = (np.flatnonzero(keys % self.chunks.stride == 0) + 1).tolist()
            whole = None if self._known else self._carried(batch)
            for start, end in pairwise([0, *ends, None]):
                self._open_hash = (self._open_hash + int(hashes[start:end].sum())) % MODULUS
                if whole is None:
                    held.append((take(batch, slice(start, end)), keys[start:end]))
                else:
                    self._lost_some |= len(whole) < len(batch)
                if end or len(held) > MAX_HELD_BATCHES:
                    yield from self._release(held, chunk_ends=bool(end))
            if whole:
                yield whole
        yield from self._release(held, chunk_ends=True)
        self.cleaner.refuse_losses(self._reader.source.location, self._reader.dim)

    def _release(self, held: list[tuple[Batch, Hashes]], chunk_ends: bool) -> Iterator[Batch]:
        """A chunk with records that are left behind is never noted, so that each pass reports those."""
        for part, keys in held:
            if chunk_ends and self._open_hash in self._known:
                self.ids.add(keys)
                continue
            carried = self._carried(part)
            self._lost_some |= len(carried) < len(part)
            if carried:
                yield carried
        held.clear()
        if chunk_ends:
            if not self._lost_some:
                self.chunks.hashes.append(self._open_hash)
            self._open_hash, self._lost_some = 0, False

    def _carried(self, batch: Batch) -> Batch:
        carried = self.cleaner.clean(batch)
        self.ids.add(id_hashes(carried.ids))
        return carried
