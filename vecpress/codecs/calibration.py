"""The range of a scalar codec: for each dimension, the value of the lowest level and the step to the next."""

import numpy as np

from vecpress.arrays import Floats, sample_rows

# The evenly spaced levels with the least squared error on a unit Gaussian (Max, 1960), by their number.
GAUSSIAN_STEPS = {2: 1.596, 3: 1.224, 16: 0.3352, 256: 0.03076}
OUTER_MEAN = 1.525  # the mean of a unit Gaussian beyond 1
STRETCHES = (1.0, 0.45, 0.65, 0.82, 1.25, 1.6, 2.2, 3.5)  # of the Gaussian step, tried on data of another shape
CLEAR_GAIN = 0.85  # another stretch must cut the error to this share
TRIAL_ROWS = 2048
EDGE_ROWS = 8  # unseen rows may pass a sample's extreme by as much as its last so many rows span
PRIOR_ROWS = 8  # a small sample's statistics are drawn toward those of all dimensions together, as if by this many rows


def best_range(sample: Floats, levels: int) -> tuple[Floats, Floats]:
    """The lowest level [dim] and step [dim] with the least error on `sample` [n, dim]."""
    count = len(sample)
    centre = sample.mean(axis=0, dtype=np.float64).astype(np.float32)
    centred = sample - centre
    variance = np.einsum("ij,ij->j", centred, centred, dtype=np.float64) / (count - 1)
    prior = min(PRIOR_ROWS / count, 1.0) ** 2
    spread = np.sqrt((1 - prior) * variance + max(prior, 1e-6) * variance.mean()) * (1 + 2 / count)
    step = (GAUSSIAN_STEPS[levels] * spread).astype(np.float32)
    middle = (levels - 1) / 2
    if count >= 256:
        trial = sample_rows(centred, TRIAL_ROWS) / step
        errors = np.stack([_error(trial, stretch, middle) for stretch in STRETCHES])
        # A narrower range also pays for the tails that the trial rows are too few to show.
        errors[np.array(STRETCHES) < 1] += 1 / (len(trial) * GAUSSIAN_STEPS[levels] ** 2)
        errors[0] *= CLEAR_GAIN
        step *= np.array(STRETCHES, np.float32)[errors.argmin(axis=0)]
    low, high = centre - np.float32(middle) * step, centre + np.float32(middle) * step
    if count >= 256 and levels > 3:  # bounded or one-sided data needs no levels far beyond its extremes
        ends = np.sort(sample_rows(sample, TRIAL_ROWS), axis=0)
        low = np.maximum(low, sample.min(axis=0) - (ends[EDGE_ROWS] - ends[0]) - step / 8)
        high = np.minimum(high, sample.max(axis=0) + (ends[-1] - ends[-1 - EDGE_ROWS]) + step / 8)
        step = np.maximum((high - low) / np.float32(levels - 1), step / 64)
    return low, step


def published_range(low: float, high: float, levels: int, rolling: bool) -> tuple[float, float]:
    """The lowest level and step of Jina's rules, for one range from `low` to `high`."""
    if levels > 3:
        return low, (high - low) / levels
    if levels == 2:  # signs: the range only sets the size of what is decoded
        size = (high - low) / 2 * (GAUSSIAN_STEPS[2] / 2 if rolling else 0.25)
        return -size, 2 * size
    step = (high - low) / 2 * (OUTER_MEAN if rolling else 1)
    return (low + high) / 2 - step, step


def _error(values: Floats, step: float, middle: float) -> Floats:
    """The mean squared error [dim] of levels `step` apart around zero."""
    places = values * np.float32(1 / step) + np.float32(middle)
    places -= np.clip(np.rint(places), 0, 2 * middle)
    return np.asarray(np.einsum("ij,ij->j", places, places) * (step**2 / len(values)))
