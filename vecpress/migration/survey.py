"""The first pass over a source. It checks every record and draws the sample, before anything is written."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from itertools import compress
from typing import Any, get_args

import numpy as np
import xxhash

from vecpress.arrays import MAX_DIM, MAX_LENGTH, MIN_LENGTH, Floats, Mask, Metric, checked_int
from vecpress.errors import InputError, MismatchError
from vecpress.migration.batches import canonical, prefetched, take, with_vectors
from vecpress.migration.ids import MAX_NAMED, IdKinds, IdSet, named
from vecpress.migration.reservoir import Reservoir
from vecpress.migration.sources import SourceOptions, left_behind
from vecpress.migration.stash import Stash
from vecpress.records import Batch, Content, Id, checked_contents, checked_ids, checked_value
from vecpress.sources.base import Source

Progress = Callable[[str, int, int | None], None]  # the step, the records done, the records in all

UNREADABLE = "unreadable"  # the name under which rows without a usable vector are left behind
VECTORLESS = "vectorless"  # the same for records that were stored without one
BATCH_ROWS, BATCH_FLOATS = 4096, 1 << 21
SAMPLE_ROWS, SAMPLE_FLOATS = 16_384, 1 << 26
SAMPLE_CONTENTS = 1000
SAME_LENGTH = 1.01  # vectors that were normalised and then rounded, even to bfloat16, differ by less than this


class Survey:
    """What a source holds. `batches` then gives its records again, without what was to be left behind.

    `implied_metric` serves if neither the options nor the source name one. `leave_also` adds to their `leave_behind`.
    """

    def __init__(
        self,
        source: Source,
        options: SourceOptions | None = None,
        progress: Progress | None = None,
        *,
        implied_metric: Metric | None = None,
        leave_also: Iterable[str] = (),
        stash: Stash | None = None,
    ) -> None:
        metric = (options or {}).get("metric") or source.metric or implied_metric
        if metric not in (None, *get_args(Metric)):
            raise InputError(f"the metric must be one of {', '.join(get_args(Metric))}; got {metric!r}")
        self.source, self.dim = source, checked_int(f"the dimension of {source.location}", source.dim, 1, MAX_DIM)
        self.metric: Metric = metric or "cosine"
        self.leave_behind = frozenset([*left_behind(options or {}), *leave_also])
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
        self.ids = IdKinds()
        self.has_contents = False  # any text or metadata
        self.contents: list[Content] = []  # spread evenly over the source, to judge sizes by
        self._total = len(source)
        self._lengths = (np.inf, 0.0)  # the shortest and the longest vector
        self._stash = stash or Stash()
        self._reservoir = Reservoir(min(SAMPLE_ROWS, SAMPLE_FLOATS // self.dim, max(self._total, 1)), self.dim)
        ids = IdSet(self._first_pass())
        self._refuse_what_is_wrong(metric_is_known=bool(metric))
        if repeated := ids.repeated(lambda: self.batches("Checking ids")):
            raise InputError(f"ids must be unique, but {source.location} repeats {named(repeated)}")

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
        for batch in map(self._carried, self._read(step)):
            count += len(batch)
            if count > self.count:
                break
            _update(digest, batch)
            if len(batch):
                yield batch
        if count != self.count or digest.hexdigest() != self.digest:
            raise MismatchError(f"{self.source.location} changed while it was being read; pause its writers first")

    def batches_to_copy(self) -> Iterator[Batch]:
        """The same records, from the stash if that holds them. Only `batches` notices a change of the source."""
        stashed = self._stash.batches()
        with closing(self._stash):
            yield from self.batches("Copying") if stashed is None else self._reported("Copying", stashed, self.count)

    def all_vectors(self) -> Floats:
        """The vectors [n, dim] to carry, in memory."""
        return np.concatenate([with_vectors(batch).vectors for batch in self.batches("Reading")])

    def _read(self, step: str) -> Iterator[Batch]:
        """Only a server is read ahead. Any other reader and the writer would just contend for Python's lock."""
        batches = self.source.batches(min(BATCH_ROWS, max(BATCH_FLOATS // self.dim, 1)))
        return self._reported(step, prefetched(batches) if "://" in self.source.location else batches, self._total)

    def _reported(self, step: str, batches: Iterator[Batch], total: int) -> Iterator[Batch]:
        self.progress(step, done := 0, total)
        for batch in batches:
            done += len(batch)
            yield batch
            self.progress(step, done, total)

    def _first_pass(self) -> Iterator[Batch]:
        digest = xxhash.xxh3_128()
        for whole in self._read("Checking"):
            if lost := list(compress(whole.ids, ~self._usable(whole))):
                self.unreadable += lost[: MAX_NAMED - len(self.unreadable)]
                self.unreadable_count += len(lost)
            if len(batch := self._carried(whole)):
                self._note(batch)
                _update(digest, batch)
                self._stash.keep(batch)
                yield batch
        self.digest = digest.hexdigest()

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
        self.ids.note(ids)
        present = with_vectors(batch)
        self.count += len(batch)
        self.without_vector += len(batch) - len(present)
        lengths = _lengths(present.vectors)
        self._lengths = lengths.min(initial=self._lengths[0]), lengths.max(initial=self._lengths[1])
        self._reservoir.offer(present)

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


def _update(digest: Any, batch: Batch) -> None:
    vectors = batch.vectors if batch.has_vector is None else batch.vectors[batch.has_vector]
    digest.update(np.ascontiguousarray(vectors).data)
    digest.update(canonical([list(batch.ids), batch.documents, batch.metadata]))
