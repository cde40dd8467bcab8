"""The first pass over a source. It checks every record and draws the sample, before anything is written."""

from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import compress

import numpy as np

from vecpress.arrays import Floats, Metric
from vecpress.errors import InputError
from vecpress.migration.batches import contents_of, take, with_vectors
from vecpress.migration.cleaning import vector_lengths
from vecpress.migration.hashing import Hashes, id_hashes
from vecpress.migration.ids import MAX_NAMED, IdKinds, named
from vecpress.migration.reading import Pass, Progress, Reader
from vecpress.migration.reservoir import Reservoir
from vecpress.migration.sources import SourceOptions, left_behind
from vecpress.migration.stash import Stash
from vecpress.records import Batch, Content, Id
from vecpress.sources.base import Source

SAMPLE_ROWS, SAMPLE_FLOATS = 16_384, 1 << 26
SAMPLE_CONTENTS = 1000
SAME_LENGTH = 1.01  # vectors that were normalized and then rounded, even to bfloat16, differ by less than this


class Scan(Reader):
    """A reader that has been over its source once, and knows what that holds.

    Args:
        source: It stays the caller's to close.
        options: The user's metric, and what to leave behind.
        progress: Told of every batch.
        implied_metric: Serves if neither the options nor the source name one.
        leave_also: Adds to the options' `leave_behind`.
        carried_extras: Those of `source.extras` that reach the target in another way.
        stash: Keeps the records for `batches_to_copy`.
        may_be_empty: Whether a source without vectors passes.

    Raises:
        InputError: Something cannot be carried, an id repeats, or the metric matters and is not known.
    """

    def __init__(
        self,
        source: Source,
        options: SourceOptions | None = None,
        progress: Progress | None = None,
        *,
        implied_metric: Metric | None = None,
        leave_also: Iterable[str] = (),
        carried_extras: Iterable[str] = (),
        stash: Stash | None = None,
        may_be_empty: bool = False,
    ) -> None:
        asked = (options or {}).get("metric")
        metric = asked or source.metric or implied_metric
        left = [*left_behind(options or {}), *leave_also]
        super().__init__(source, metric or "cosine", left, progress, carried_extras)
        self.count = 0  # records to carry
        self.without_vector = 0  # those of them that were stored without a vector
        self.ids = IdKinds()
        self.has_contents = False  # any text or metadata
        self.contents: list[Content] = []  # spread evenly over the source, to judge sizes by
        self.notes = list(source.notes)
        self.stash = stash or Stash()
        self._lengths = (np.inf, 0.0)  # the shortest and the longest vector
        self._reservoir = Reservoir(min(SAMPLE_ROWS, SAMPLE_FLOATS // max(self.dim, 1)), self.dim)
        first = Pass(self, "Checking")
        for batch in first:
            self._note(batch)
            self.stash.keep(batch)
        self.digest, self.cleaner = first.digest, first.cleaner
        if not self.vector_count and not may_be_empty:
            raise InputError(f"{source.location} holds no vectors")
        if not asked and self.vector_count:
            self._settle_metric(is_known=bool(metric))
        if len(suspects := first.ids.repeated[:MAX_NAMED]):
            self._refuse_repeats(suspects)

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

    def batches_to_copy(self, step: str = "Copying") -> Iterator[Batch]:
        """The records as the scan saw them, if the stash holds those, or else as they are now."""
        stashed = self.stash.batches()
        return self.batches(step) if stashed is None else self.reported(step, stashed)

    def all_vectors(self) -> Floats:
        """The vectors [n, dim] to carry, in memory."""
        return np.concatenate([with_vectors(batch).vectors for batch in self.batches("Reading")])

    def _note(self, batch: Batch) -> None:
        stride = max(self.total // SAMPLE_CONTENTS, 1)
        self.contents += contents_of(take(batch, slice(-self.count % stride, None, stride)))
        has_text = any(text is not None for text in batch.documents or ())
        self.has_contents = self.has_contents or has_text or any(batch.metadata or ())
        self.ids.note(list(batch.ids))
        present = with_vectors(batch)
        self.count += len(batch)
        self.without_vector += len(batch) - len(present)
        lengths = vector_lengths(present.vectors)
        self._lengths = lengths.min(initial=self._lengths[0]), lengths.max(initial=self._lengths[1])
        self._reservoir.offer(present)

    def _settle_metric(self, is_known: bool) -> None:
        shortest, longest = self._lengths
        if not is_known and longest > shortest * SAME_LENGTH:
            raise InputError(
                f"{self.source.location} does not say how its vectors are compared, and as their lengths run from "
                f"{shortest:.3g} to {longest:.3g}, the choice changes the ranking. Pass --metric cosine, dot or l2"
            )
        are_unit = shortest * SAME_LENGTH >= 1 >= longest / SAME_LENGTH
        if self.source.may_normalize and are_unit and self.metric != "cosine":
            self.notes.append(
                f"The source compares vectors of length 1 by {self.metric}, and its framework may scale later ones "
                f"too. The metric is cosine, which ranks them as before whatever their length; --metric {self.metric} "
                "keeps the source's."
            )
            self.metric = "cosine"

    def _refuse_repeats(self, suspects: Hashes) -> None:
        """Equal hashes only raise the suspicion, as does a record that was written again during the pass."""
        seen: Counter[Id] = Counter()
        for batch in self.batches("Checking ids"):
            seen.update(compress(batch.ids, np.isin(id_hashes(batch.ids), suspects)))
        if repeated := [id for id, times in seen.items() if times > 1]:
            raise InputError(f"ids must be unique, but {self.source.location} repeats {named(repeated)}")
