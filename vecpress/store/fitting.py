"""The one policy for fitting: when a codec pays for itself, how fine it must be, and which rows it suits."""

import math
from typing import NamedTuple

import numpy as np

from vecpress import codecs
from vecpress.adapters.manifest import CodecSpec
from vecpress.adapters.rows import FLOAT_TAG
from vecpress.arrays import Floats, Mask, Metric, sample_rows, unit_rows
from vecpress.codecs import Codec
from vecpress.codecs.base import compare
from vecpress.errors import InputError
from vecpress.store.coder import Coder

DEFAULT_CODEC, DEFAULT_RECALL = "trellis", 0.95
# Of the recall that a store may lose, the part for its codes as a sample shows them, and that for the index. The two
# losses overlap, which leaves room for the codes' own to grow with the store.
CODEC_SHARE, INDEX_SHARE = 0.6, 0.4
BITS = (1, 1.5, 2, 2.5, 3, 3.5, 4, 5, 6, 7, 8)  # a dimension
USUAL_BITS = 4  # the least, unless the user gave a recall
LOSS_A_BIT = 0.57  # the share of the loss that remains with one more bit; it was 0.5 to 0.62 for three models
# A row whose fifth neighbour among a thousand is this much nearer than the median row's, in squared distance, is one
# of many near-copies. No code keeps their order, and they must not cost all the other rows their compression.
NEAR_COPY, COPY_ROWS, COPY_NEIGHBOUR = 0.1, 1024, 5
LOSS_GROWTH = 0.04  # the loss grows with about this power of the rows

MIN_SAMPLE = 256  # fewer rows cannot show how fine a codec must be
MIN_LOAD = 1000  # a bulk load of fewer says too little about the rows to come
MIN_WAITING = 2000
MAX_SAMPLE = 16_384
MAX_CODECS = 8
REUSE_LOSS = 0.006  # of recall: a codec that would gain less than this is not worth having beside another
BROAD_BITS = 0.5
HELD_ROWS, TRIAL_QUERIES, TOP = 2048, 1024, 10
REFIT_BYTES = 8 * 2**20  # a codec with more state is slow to fit, and keeps the fit of its trial

# Errors are judged against a codec's usual one. Among rows of the kind that it has seen, four in five stay under 2.3
# times that and one in a thousand passes 12, while single rows of other kinds begin at 2.
ALIKE_SHARE, ALIKE_ERROR, OUTLIER_ERROR, LONE_ERROR, STRANGER_ERROR = 0.8, 2.3, 12, 4, 1.75
RARE_SHARE, RARE_ERROR = 0.02, 32
MIN_CONTEXT, CONTEXT_ROWS = 8, 100


class Fit(NamedTuple):
    coder: Coder
    usual_error: float | None = None  # the median on rows that it was not fitted to; None if none was measured
    loss: float = 0.0  # of recall@10 among `HELD_ROWS` such rows; 0 if too few were at hand

    @property
    def spec(self) -> CodecSpec:
        return self.coder.to_spec(self.usual_error, self.loss or None)


class Trial:
    """Rows [n, dim] that are kept out of a fit, and each one's true neighbours among the others."""

    def __init__(self, rows: Floats, metric: Metric) -> None:
        self.rows, self._queries = rows, rows[:TRIAL_QUERIES]
        self._top = min(TOP, len(rows) - 1)
        self._exact = compare(self._queries, rows, metric)
        np.fill_diagonal(self._exact, -np.inf)
        kth = np.partition(self._exact, -self._top, axis=1)[:, [-self._top]]
        self._bar = kth - 1e-6 * np.abs(kth)  # equal rows tie

    def run(self, coder: Coder) -> Fit:
        codes = coder.encode(self.rows)
        scores = coder.finest.score(self._queries, coder.finest_part(codes))
        np.fill_diagonal(scores, -np.inf)
        found = np.argpartition(scores, -self._top, axis=1)[:, -self._top :]
        recall = float(np.mean(np.take_along_axis(self._exact, found, axis=1) >= self._bar))
        loss = max(1 - recall, 1e-9) * (HELD_ROWS / len(self.rows)) ** LOSS_GROWTH
        return Fit(coder, float(np.median(coder.errors(self.rows, codes))), loss)


class Plan:
    """The codecs that a store is to have, before they are fitted.

    Args:
        dim: The vectors' dimension.
        metric: How they are compared.
        codec: The codec that the user named, or None.
        refine: The refining codec that the user named, or None.
        recall: The user's target, or None.
    """

    def __init__(
        self,
        dim: int,
        metric: Metric,
        codec: Codec | str | None = None,
        refine: Codec | str | None = None,
        recall: float | None = None,
    ) -> None:
        self.is_named = codec is not None or refine is not None
        self.codec = codecs.codec(codec or DEFAULT_CODEC, dim, metric)
        self.refine = codecs.codec(refine, dim, metric) if refine else None
        self.allowed_loss = CODEC_SHARE * (1 - (recall or DEFAULT_RECALL))
        self._bits = [bits for bits in BITS if recall is not None or bits >= USUAL_BITS]
        self._parts = [self.codec, self.refine] if self.refine else [self.codec]

    @property
    def is_fixed(self) -> bool:
        """Whether there is nothing to fit: the codecs learn nothing, or the user has fitted them."""
        return self.is_named and not any(map(_wants_fit, self._parts))

    @property
    def stays_alone(self) -> bool:
        """Whether the store gets no second codec."""
        return self.is_fixed or any(part.is_fitted for part in self._parts)

    @property
    def room(self) -> int:
        """The bytes to plan for a code before the fit. Few dimensions, or a high recall, usually need more bits."""
        if self.is_named:
            return sum(part.code_size for part in self._parts)
        return self._trellis(8 if self.codec.dim <= 128 or self.allowed_loss < 0.02 else USUAL_BITS + 1).code_size

    @property
    def paying_rows(self) -> float:
        """From so many rows on, codes and fitted state take less memory than the floats."""
        saved = 4 * self.codec.dim - self.room
        if saved < 2 * self.codec.dim and not self.is_named:
            return math.inf
        state = sum(part.fitted_nbytes for part in self._parts)
        # A fit to fewer rows than dimensions may not suit those very rows, which would stay floats beside its state.
        return max(state / max(saved, 1), self.codec.dim if state > REFIT_BYTES and not self.is_named else 0)

    def fit(self, sample: Floats) -> Fit | None:
        """Codecs for rows like `sample` [n, dim]; None if no code keeps their recall."""
        return self._fit(sample if self.is_named else self._without_near_copies(sample, sample))

    def refit(self, sample: Floats, stored: Floats, room: int) -> Fit | None:
        """`fit`, for a store whose rows have moved on from those `stored` [m, dim], and so may move on again.

        Each further codec slows a search. So where a code may have `room` for it, half a bit more buys a codec that is
        fitted to noise in every direction as well, and suits later topics too.
        """
        sample, stored = (self._without_near_copies(rows, sample) for rows in (sample, stored))
        narrow = self._fit(sample, stored)
        if narrow is None or self.is_named or narrow.coder.codec.name != DEFAULT_CODEC:
            return narrow
        bits = narrow.coder.codec.setting("bits") + BROAD_BITS
        if bits > BITS[-1] or self._trellis(bits).code_size > room:
            return narrow
        trial, rest = self.split(sample)
        rows = unit_rows(np.vstack([rest, stored])) if self.codec.metric == "cosine" else np.vstack([rest, stored])
        noise = np.random.default_rng(0).standard_normal(rows.shape, np.float32) * np.sqrt(rows.var(axis=0).mean())
        broad = trial.run(self._fitted(self._trellis(bits), np.vstack([rows, rows.mean(axis=0) + noise])))
        return broad if broad.loss <= min(narrow.loss + REUSE_LOSS, self.allowed_loss) else narrow

    def split(self, sample: Floats, parts: int = 2) -> tuple[Trial, Floats]:
        """A trial on at most one of so many random `parts` of `sample` [n, dim], and the other rows."""
        shuffled = sample[np.random.default_rng(0).permutation(len(sample))[:MAX_SAMPLE]]
        held, rest = np.split(shuffled, [min(HELD_ROWS, len(sample) // parts)])
        return Trial(held, self.codec.metric), rest

    def _fit(self, sample: Floats, others: Floats | None = None) -> Fit | None:
        """`others` [m, dim] are fitted to as well, so that the codec suits more, but it is not judged on them."""
        if self.is_fixed or len(sample) < MIN_SAMPLE:
            coder = self._fitted(self.codec, sample)
            rows = sample_rows(sample, HELD_ROWS)
            if coder.tag == FLOAT_TAG:
                return Fit(coder)
            if len(rows) >= MIN_SAMPLE:
                return Trial(rows, self.codec.metric).run(coder)
            return Fit(coder, float(np.median(coder.errors(rows, coder.encode(rows)))))
        is_slow = self.codec.fitted_nbytes > REFIT_BYTES
        trial, rest = self.split(sample, 4 if is_slow else 2)
        whole = sample if others is None else np.vstack([sample, others])
        rest = rest if others is None else np.vstack([rest, others])
        if self.is_named:
            tried = trial.run(self._fitted(self.codec, rest if len(rest) >= MIN_SAMPLE else whole))
        elif (tried := self._smallest_enough(trial, rest)).loss > self.allowed_loss:
            return None
        if is_slow:
            return tried
        return tried._replace(coder=self._fitted(self.codec if self.is_named else tried.coder.codec, whole, True))

    def _without_near_copies(self, rows: Floats, usual: Floats) -> Floats:
        """`rows` [n, dim] without those that crowd together much more than the median of the `usual` rows does."""
        if min(len(rows), len(usual)) < 2 * MIN_SAMPLE:
            return rows
        compared = unit_rows if self.codec.metric == "cosine" else np.asarray
        pool = compared(sample_rows(rows, COPY_ROWS))
        gaps = _gaps(pool)
        limit = NEAR_COPY * np.median(gaps if usual is rows else _gaps(compared(sample_rows(usual, COPY_ROWS))))
        if not len(copies := pool[gaps < limit]):
            return rows
        rows = sample_rows(rows, 2 * MAX_SAMPLE)
        return np.asarray(rows[-compare(copies, compared(rows), "l2").max(axis=0) >= limit])

    def _smallest_enough(self, trial: Trial, rows: Floats) -> Fit:
        """The usual size is tried first. Its loss tells which is enough, and from there each next one is tried."""
        usual = trial.run(self._fitted(self._trellis(USUAL_BITS), rows))
        loss = max(usual.loss, self.allowed_loss / 8)
        enough = [bits for bits in self._bits if loss * LOSS_A_BIT ** (bits - USUAL_BITS) <= self.allowed_loss]
        for bits in enough or self._bits[-1:]:
            tried = usual if bits == USUAL_BITS else trial.run(self._fitted(self._trellis(bits), rows))
            if tried.loss <= self.allowed_loss:
                break
        return tried

    def _trellis(self, bits: float) -> Codec:
        return codecs.codec(f"{DEFAULT_CODEC}:bits={bits}", self.codec.dim, self.codec.metric)

    def _fitted(self, codec: Codec, rows: Floats, again: bool = False) -> Coder:
        first = codec.fit(rows) if _wants_fit(codec) or (again and codec.can_fit and not self.is_named) else codec
        refine = self.refine.fit(rows) if self.refine and _wants_fit(self.refine) else self.refine
        return Coder.of(first, refine)


def fit(
    sample: Floats,
    codec: Codec | str | None = None,
    refine: Codec | str | None = None,
    *,
    metric: Metric = "cosine",
    recall: float | None = None,
) -> Coder:
    """The codecs that a store fits to a sample.

    Args:
        sample: Checked vectors, float32 [n, dim].
        codec: A spec or a codec. One that is fitted already, or learns nothing, is returned as it is. With None, the
            smallest `trellis` that keeps `recall`, or float32 if none does or the sample is too small to tell.
        refine: The same for a refining codec, which is left out by default.
        metric: How the vectors are compared.
        recall: The share of the true top ten to keep.

    Raises:
        InputError: The codec refuses the sample.
    """
    plan = Plan(sample.shape[1], metric, codec, refine, recall)
    if not len(sample):
        raise InputError("the sample is empty")
    found = plan.fit(sample) if plan.is_named or len(sample) >= MIN_SAMPLE else None
    return found.coder if found else Coder.for_floats(sample.shape[1], metric)


def suited(errors: Floats, usual_error: float, earlier: Floats) -> Mask:
    """Which rows, with these squared `errors` [n], a codec may keep. The `earlier` ones [m] show what is arriving."""
    ratios = np.append(earlier[: max(CONTEXT_ROWS - len(errors), 0)], errors) / max(usual_error, 1e-30)
    if len(ratios) < MIN_CONTEXT:
        limit: float = LONE_ERROR
    elif np.count_nonzero(ratios <= ALIKE_ERROR) < ALIKE_SHARE * len(ratios):
        limit = STRANGER_ERROR
    else:  # a few waiting rows would cost each search more than their errors cost recall
        limit = RARE_ERROR if np.count_nonzero(ratios > OUTLIER_ERROR) <= RARE_SHARE * len(ratios) else OUTLIER_ERROR
    return ratios[len(ratios) - len(errors) :] <= limit


def loss_among(rows: int, loss: float) -> float:
    """What the `loss` of a `Fit` becomes among so many rows."""
    return min(loss * math.pow(rows / HELD_ROWS, LOSS_GROWTH), 1)


def index_recall(recall: float | None) -> float:
    """The share of a full scan's top ten that the index must keep, for that end-to-end target."""
    return round(1 - INDEX_SHARE * (1 - (recall or DEFAULT_RECALL)), 6)


def _gaps(rows: Floats) -> Floats:
    """The squared distance [n] from each of `rows` [n, dim] to a near neighbour."""
    return np.asarray(np.partition(-compare(rows, rows, "l2"), COPY_NEIGHBOUR, axis=1)[:, COPY_NEIGHBOUR])


def _wants_fit(codec: Codec) -> bool:
    return not codec.is_fitted and (codec.can_fit or not codec.is_ready)
