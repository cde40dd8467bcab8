"""The parts of a trained codec that have a closed form: maps from decoded levels back to vectors."""

import numpy as np

from vecpress.arrays import Floats, Metric, sample_rows, unit_rows
from vecpress.codecs import Codec
from vecpress.codecs.adapted import AdaptedCodec, Adapter, as_compared
from vecpress.codecs.scalar import CoarseCodec, ScalarCodec
from vecpress.codecs.shaped import Feedback, ShapedCodec
from vecpress.evaluation import exact_scores

RIDGE_ROWS = 10  # a map is drawn toward the identity as if by this many rows
ROWS_PER_DIMENSION = 4  # with fewer, a decoder would learn the sample by heart
SHAPING_PASSES = 2
USEFUL_ERROR = 0.85  # shaping slows the encoder, so it must cut the squared error to this share
MAX_RATE = 0.25
MAX_STRETCH = 2
CALIBRATION_ROWS = 1024


def least_squares(inputs: Floats, outputs: Floats) -> Floats:
    """Fit an affine map, drawn slightly toward the identity.

    Args:
        inputs: Float32 [n, dim].
        outputs: What they should be mapped to, float32 [n, dim].

    Returns:
        The weights of an `Affine`, float32 [dim + 1, dim].
    """
    input_mean, output_mean = inputs.mean(axis=0, dtype=np.float64), outputs.mean(axis=0, dtype=np.float64)
    inputs, outputs = inputs - input_mean, outputs - output_mean
    gram = inputs.T @ inputs
    ridge = np.eye(len(gram)) * max(RIDGE_ROWS * gram.trace() / inputs.size, 1e-60)
    matrix = np.linalg.solve(gram + ridge, inputs.T @ outputs + ridge)
    return np.vstack([matrix, output_mean - input_mean @ matrix]).astype(np.float32)


def adapted_codec(adapter: Adapter, inner: Codec, sample: Floats) -> AdaptedCodec:
    """Put an adapter in front of a codec, and fit the decoder and the scores' range.

    Args:
        adapter: The learned map.
        inner: A codec that is fitted to the adapter's output.
        sample: Typical vectors, float32 [n, dim], of length 1 under cosine.

    Returns:
        The codec to save.
    """
    metric, codes = inner.metric, inner.encode(adapter(sample))
    restorer = least_squares(as_compared(inner.decode(codes), metric) - adapter.centre, sample)
    rows = sample_rows(sample, CALIBRATION_ROWS)
    ours, floats = inner.score(adapter(rows), sample_rows(codes, CALIBRATION_ROWS)), exact_scores(rows, rows, metric)
    # A row against itself, and rows against each other, then score as floats do. A distance keeps its zero.
    our_top, float_top = (0 if metric == "l2" else scores.diagonal().mean() for scores in (ours, floats))
    gaps = float_top - floats.mean(), our_top - ours.mean()
    slope = gaps[0] / gaps[1] if min(gaps) > 0 else 1
    calibration = np.array([slope, float_top - slope * our_top], np.float32)
    return AdaptedCodec.around(
        inner, metric, centre=adapter.centre, adapter=adapter.weights, restorer=restorer, calibration=calibration
    )


def best_quantizer(codec: Codec, sample: Floats) -> Codec:
    """Fit a codec, with a learned decoder where that pays.

    Args:
        codec: The codec.
        sample: Typical vectors, float32 [n, dim], of length 1 under cosine.

    Returns:
        A `ShapedCodec` around it, or else the fitted codec.
    """
    count, dim = sample.shape
    # A quantized query is compared level by level, which leaves no room for a decoder.
    if not isinstance(codec, ScalarCodec) or codec.quantizes_queries or count < ROWS_PER_DIMENSION * dim:
        return codec.fit(sample)
    inner = type(codec)(dim, "dot", codec.options).fit(sample)
    plain_error = np.square(inner.decode(inner.encode(sample)) - sample).sum(dtype=np.float64)
    if isinstance(inner, CoarseCodec) and inner.keeps_lengths:  # the decoder needs vectors to be linear in the levels
        inner = type(codec)(dim, "dot", {**codec.options, "length": "dropped"}).fit(sample)
    values = inner.decode(inner.encode(sample)) - inner.origin
    decoder = least_squares(values, sample)
    for _ in range(SHAPING_PASSES):
        values = inner.decode(_shaped(inner, codec.metric, decoder, decoder).encode(sample)) - inner.origin
        decoder = least_squares(values, sample)
    rebuilt = values @ decoder[:-1] + decoder[-1]
    error_on_new_rows = np.square(rebuilt - sample).sum(dtype=np.float64) * (count + dim) / (count - dim)
    if error_on_new_rows >= USEFUL_ERROR * plain_error:
        return codec.fit(sample)

    readout = _unshrunk(decoder, rebuilt, sample)
    rows, read = (
        sample_rows(sample, CALIBRATION_ROWS),
        sample_rows(values, CALIBRATION_ROWS) @ readout[:-1] + readout[-1],
    )
    gain = 1 / max(np.vecdot(rows, unit_rows(read)).mean(), 0.5) if codec.metric == "cosine" else 1
    return _shaped(inner, codec.metric, decoder, readout, gain)


def _shaped(inner: ScalarCodec, metric: Metric, decoder: Floats, readout: Floats, gain: float = 1) -> ShapedCodec:
    # All levels move at once, so the more their rows of the decoder overlap, the smaller a step is stable.
    overlap = np.linalg.norm(decoder[:-1] / np.sqrt(Feedback.of(decoder[:-1]).energies)[:, None], 2) ** 2
    numbers = {"rate": min(MAX_RATE, 2 / max(overlap, 1)), "gain": gain}
    state = {name: np.array([value], np.float32) for name, value in numbers.items()}
    return ShapedCodec.around(inner, metric, decoder=decoder, readout=readout, **state)


def _unshrunk(decoder: Floats, rebuilt: Floats, sample: Floats) -> Floats:
    """`decoder`, with each principal axis of `sample` [n, dim] stretched by what it loses in `rebuilt` [n, dim]."""
    mean = sample.mean(axis=0, dtype=np.float64)
    centred = sample - mean
    energies, axes = np.linalg.eigh(centred.T @ centred)
    kept = np.diag(axes.T @ ((rebuilt - mean).T @ centred) @ axes) / np.maximum(energies, 1e-9 * energies[-1])
    stretch = axes / kept.clip(1 / MAX_STRETCH, 1) @ axes.T
    return np.vstack([decoder[:-1] @ stretch, mean + (decoder[-1] - mean) @ stretch]).astype(np.float32)
