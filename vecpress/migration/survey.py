"""The first pass over a source. It checks every record and draws the sample, before anything is written."""

import reprlib
from collections.abc import Callable, Collection, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from itertools import compress
from typing import Any, get_args

import numpy as np
import orjson
import xxhash

from vecpress.adapters.plain import Source
from vecpress.arrays import MAX_DIM, MAX_LENGTH, MIN_LENGTH, Floats, Ints, Mask, Metric, checked_int
from vecpress.errors import InputError, MismatchError
from vecpress.migration.reservoir import Reservoir
from vecpress.records import Batch, Content, Id, checked_contents, checked_ids, checked_value

Progress = Callable[[str, int, int | None], None]  # the step, the records done, the records in all

UNREADABLE = "unreadable"  # the name under which rows without a usable vector are left behind
VECTORLESS = "vectorless"  # the same for records that were stored without one
BATCH_ROWS, BATCH_FLOATS = 4096, 1 << 21
SAMPLE_ROWS, SAMPLE_FLOATS = 16_384, 1 << 26
SAMPLE_CONTENTS = 1000
MAX_NAMED = 1000  # ids kept for a report
SAME_LENGTH = 1.01  # vectors that were normalised and then rounded, even to bfloat16, differ by less than this


class Survey:
    """What a source holds. `batches` then gives its records again, without what was to be left behind.

    Memory stays flat, but for eight bytes an id.
    """

    def __init__(
        self,
        source: Source,
        metric: Metric | None = None,
        leave_behind: Collection[str] | str = (),
        progress: Progress | None = None,
    ) -> None:
        if metric not in (None, *get_args(Metric)):
            raise InputError(f"the metric must be one of {', '.join(get_args(Metric))}; got {metric!r}")
        self.source, self.dim = source, checked_int(f"the dimension of {source.location}", source.dim, 1, MAX_DIM)
        self.metric: Metric = metric or source.metric or "cosine"
        self.leave_behind = frozenset([leave_behind] if isinstance(leave_behind, str) else leave_behind)
        self.progress: Progress = progress or (lambda *_: None)
        if extras := [name for name in source.extras if name not in self.leave_behind]:
            raise InputError(
                f"{source.location} also holds {', '.join(map(repr, extras))}, which cannot be carried. "
                f"To go on without, pass {' '.join(f'--leave-behind {name}' for name in extras)}"
            )
        self.count = 0  # records to carry
        self.without_vector = 0  # those of them that were stored without a vector
        self.unreadable: list[Id] = []  # the first MAX_NAMED
        self.unreadable_count = 0
        self.dropped = set(source.extras)  # the names in `leave_behind` that the source turned out to have
        self.id_types: set[type] = set()
        self.ids_fit_int64 = self.ids_are_labels = self.ids_ascend = True  # a label, for FAISS, is not negative
        self.has_contents = False  # any text or metadata
        self.contents: list[Content] = []  # spread evenly over the source, to judge sizes by
        self._total = len(source)
        self._lengths = (np.inf, 0.0)  # the shortest and the longest vector
        self._last_id = -1
        self._reservoir = Reservoir(min(SAMPLE_ROWS, SAMPLE_FLOATS // self.dim, max(self._total, 1)), self.dim)
        self._read()
        self._refuse_what_is_wrong(metric_is_known=bool(metric or source.metric))

    @property
    def sample(self) -> Floats:
        """Vectors [n, dim] drawn evenly from the whole source; always the same ones for the same source."""
        return self._reservoir.vectors[: len(self._reservoir.ids)]

    @property
    def sample_ids(self) -> list[Id]:
        return self._reservoir.ids

    @property
    def vector_count(self) -> int:
        return self.count - self.without_vector

    def batches(self, step: str) -> Iterator[Batch]:
        """The records to carry. Fails, at the latest after the last of them, if they are not those surveyed."""
        digest, count = xxhash.xxh3_128(), 0
        for batch in map(self._carried, self._prefetched(step)):
            count += len(batch)
            if count > self.count:
                break
            _update(digest, batch)
            if len(batch):
                yield batch
        if count != self.count or digest.hexdigest() != self.digest:
            raise MismatchError(f"{self.source.location} changed while it was being read; pause its writers first")

    def knows(self, ids: Sequence[Id]) -> Mask:
        """Which of `ids` are among the records to carry."""
        hashes = _hashes(ids)
        places = np.searchsorted(self._id_hashes, hashes).clip(max=self.count - 1)
        known: Mask = self._id_hashes[places] == hashes
        return known

    def _prefetched(self, step: str) -> Iterator[Batch]:
        """The next batch is read while the caller works on this one."""
        batches, done = iter(self.source.batches(min(BATCH_ROWS, max(BATCH_FLOATS // self.dim, 1)))), 0
        with ThreadPoolExecutor(1) as reader:
            coming = reader.submit(next, batches, None)
            self.progress(step, done, self._total)
            while (batch := coming.result()) is not None:
                coming = reader.submit(next, batches, None)
                done += len(batch)
                yield batch
                self.progress(step, done, self._total)

    def _read(self) -> None:
        digest, hashes = xxhash.xxh3_128(), [np.empty(0, np.int64)]
        with closing(self._prefetched("Checking")) as batches:  # type: ignore[type-var]
            for whole in batches:
                if lost := list(compress(whole.ids, ~self._usable(whole))):
                    self.unreadable += lost[: MAX_NAMED - len(self.unreadable)]
                    self.unreadable_count += len(lost)
                if len(batch := self._carried(whole)):
                    self._note(batch)
                    _update(digest, batch)
                    hashes.append(_hashes(batch.ids))
        self.digest = digest.hexdigest()
        self._id_hashes = np.concatenate(hashes)
        self._id_hashes.sort()

    def _usable(self, batch: Batch) -> Mask:
        """The records that have a vector which can be compared, or that never had one."""
        lengths = _lengths(batch.vectors)
        usable: Mask = (lengths <= MAX_LENGTH) & (lengths >= (MIN_LENGTH if self.metric == "cosine" else 0))
        return usable if batch.has_vector is None else usable | ~batch.has_vector

    def _carried(self, batch: Batch) -> Batch:
        if not (usable := self._usable(batch)).all():
            batch = take(batch, usable)
        if VECTORLESS in self.leave_behind and batch.has_vector is not None and not batch.has_vector.all():
            self.dropped.add(VECTORLESS)
            batch = take(batch, batch.has_vector)
        if self.leave_behind and batch.metadata:
            self.dropped.update(*(self.leave_behind.intersection(each) for each in batch.metadata))
            batch.metadata = [{key: it[key] for key in it if key not in self.leave_behind} for it in batch.metadata]
        return batch

    def _note(self, batch: Batch) -> None:
        ids = checked_ids(batch.ids)
        contents = _checked_contents(ids, batch)
        stride = max(self._total // SAMPLE_CONTENTS, 1)
        self.contents += contents[-self.count % stride :: stride]
        self.has_contents = self.has_contents or any(text is not None or more for _, text, more in contents)
        self.id_types.update(map(type, ids))
        numbers: Any = ids
        self.ids_fit_int64 = self.ids_fit_int64 and str not in self.id_types and max(numbers) < 2**63
        self.ids_are_labels = self.ids_are_labels and self.ids_fit_int64 and min(numbers) >= 0
        self.ids_ascend = self.ids_ascend and self.ids_are_labels and self._last_id < numbers[0] and ids == sorted(ids)
        self._last_id = numbers[-1]
        self.count += len(batch)
        if batch.has_vector is not None:
            self.without_vector += int((~batch.has_vector).sum())
            batch = take(batch, batch.has_vector)
        lengths = _lengths(batch.vectors)
        self._lengths = lengths.min(initial=self._lengths[0]), lengths.max(initial=self._lengths[1])
        self._reservoir.offer(batch)

    def _refuse_what_is_wrong(self, metric_is_known: bool) -> None:
        location, (shortest, longest) = self.source.location, self._lengths
        if self.unreadable_count and UNREADABLE not in self.leave_behind:
            raise InputError(
                f"{self.unreadable_count:,} of the rows of {location} cannot be read: {named(self.unreadable)}. Each "
                f"needs an id and {self.dim} numbers, without NaN or infinity"
                f"{', and not a zero vector under cosine' if self.metric == 'cosine' else ''}. "
                f"To go on without them, pass --leave-behind {UNREADABLE}"
            )
        if not self.vector_count:
            raise InputError(f"{location} holds no vectors")
        if not metric_is_known and longest > shortest * SAME_LENGTH:
            raise InputError(
                f"{location} does not say how its vectors are compared, and as their lengths run from {shortest:.3g} "
                f"to {longest:.3g}, the choice changes the ranking. Pass --metric cosine, dot or l2"
            )
        if repeated := self._repeated_ids():
            raise InputError(f"ids must be unique, but {location} repeats {named(repeated)}")

    def _repeated_ids(self) -> list[Id]:
        """Equal hashes only raise the suspicion; a second pass looks at the ids themselves."""
        suspects = self._id_hashes[1:][self._id_hashes[1:] == self._id_hashes[:-1]][:MAX_NAMED]
        seen: dict[Id, int] = {}
        for batch in self.batches("Checking ids") if len(suspects) else ():
            for id in compress(batch.ids, np.isin(_hashes(batch.ids), suspects)):
                seen[id] = seen.get(id, 0) + 1
        return [id for id, times in seen.items() if times > 1]


def take(batch: Batch, kept: Mask) -> Batch:
    """The records of `batch` where `kept` is true."""
    ids, documents, metadata = (it and list(compress(it, kept)) for it in (batch.ids, batch.documents, batch.metadata))
    has_vector = None if batch.has_vector is None else batch.has_vector[kept]
    return Batch(ids, batch.vectors[kept], documents, metadata, has_vector)  # type: ignore[arg-type]


def named(ids: Sequence[Id], most: int = 10) -> str:
    """Such as "ids 7, 'a', ...", for a message."""
    short = reprlib.Repr()
    short.maxstring = 120
    return f"id{'s' * (len(ids) > 1)} " + ", ".join(map(short.repr, ids[:most])) + (", ..." if len(ids) > most else "")


def _checked_contents(ids: list[Id], batch: Batch) -> list[Content]:
    try:
        return checked_contents(ids, batch.documents, batch.metadata)
    except InputError:
        for id, metadata in zip(ids, batch.metadata or (), strict=False):
            for key, value in metadata.items():
                try:
                    checked_value(value)
                except InputError as error:
                    raise InputError(
                        f"{key!r} of id {id!r}: {error}. To go on without it, pass --leave-behind {key}"
                    ) from None
        raise


def _lengths(vectors: Floats) -> Floats:
    with np.errstate(over="ignore", invalid="ignore"):
        lengths: Floats = np.sqrt(np.vecdot(vectors, vectors))
    return lengths


def _hashes(ids: Sequence[Id]) -> Ints:
    """Python's own hashes, which differ between processes. They are never stored."""
    return np.fromiter(map(hash, map(repr, ids)), np.int64, len(ids))


def _update(digest: Any, batch: Batch) -> None:
    vectors = batch.vectors if batch.has_vector is None else batch.vectors[batch.has_vector]
    digest.update(np.ascontiguousarray(vectors).data)
    digest.update(canonical([list(batch.ids), batch.documents, batch.metadata]))


def canonical(value: Any) -> bytes:
    """JSON in which the order of keys does not count, while 1, 1.0 and true all differ."""
    return orjson.dumps(value, option=orjson.OPT_SORT_KEYS | orjson.OPT_SERIALIZE_NUMPY, default=repr)
