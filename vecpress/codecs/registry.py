"""Finds a codec by its name: among ours, and then among the entry points of other packages."""

from importlib.metadata import EntryPoint, entry_points

from vecpress import blobs
from vecpress.arrays import Metric
from vecpress.codecs.base import Codec
from vecpress.codecs.specs import parse_spec
from vecpress.errors import InputError, MismatchError

GROUP = "vecpress.codecs"
BUILT_IN = {
    "trellis": "vecpress.codecs.trellis:Trellis",
    "routed": "vecpress.routing.routed:Routed",
    "binary": "vecpress.codecs.scalar:Binary",
    "ternary": "vecpress.codecs.scalar:Ternary",
    "int4": "vecpress.codecs.scalar:Int4",
    "int8": "vecpress.codecs.scalar:Int8",
    "clark": "vecpress.codecs.clark:ClarkHash",
    "float16": "vecpress.codecs.floats:Float16",
    "float32": "vecpress.codecs.floats:Float32",
}
# Made by `train`, never from a spec.
TRAINED = {"adapted": "vecpress.codecs.adapted:AdaptedCodec", "shaped": "vecpress.codecs.shaped:ShapedCodec"}


def codec(spec: str | Codec, dim: int | None = None, metric: Metric | None = None) -> Codec:
    """Make the codec that a spec names.

    Args:
        spec: Such as "trellis" or "int4:scale=rolling". A `Codec` is returned as it is, if it suits the rest.
        dim: The vectors' dimension, which a spec needs.
        metric: "cosine", which is the default, "dot" or "l2".

    Returns:
        The codec. One from a spec is not fitted yet.

    Raises:
        InputError: The spec is not valid, or the dimension is missing.
        MismatchError: The `Codec` is for another dimension or metric.

    Examples:
        >>> import numpy as np
        >>> vectors = np.random.default_rng(0).standard_normal((500, 64))
        >>> fitted = codec("int4", dim=64).fit(vectors)
        >>> codes = fitted.encode(vectors)
        >>> codes.shape, int(fitted.score(vectors[5], codes).argmax())
        ((500, 32), 5)
    """
    if isinstance(spec, Codec):
        if dim not in (None, spec.dim):
            raise MismatchError(f"the codec is for dimension {spec.dim}, not {dim}")
        if metric not in (None, spec.metric):
            raise MismatchError(f"the codec is for the metric {spec.metric}, not {metric}")
        return spec
    name, options = parse_spec(spec)
    kind = _find(name, BUILT_IN)
    if dim is None:
        raise InputError(f"the codec {spec} needs a dimension, as in codec({spec!r}, dim=384)")
    return kind(dim, "cosine" if metric is None else metric, options)


def check_spec(spec: str) -> None:
    """Refuse what is wrong with a spec at any dimension.

    Args:
        spec: A codec's name, with its keys.

    Raises:
        InputError: The name or a key is unknown, or a value is not valid.
    """
    name, options = parse_spec(spec)
    _find(name, BUILT_IN).checked_options(options)


def load_codec(data: bytes) -> Codec:
    """Read a codec back, with its fit.

    Args:
        data: What its `to_bytes` gave.

    Returns:
        An equal codec.

    Raises:
        FormatError: The bytes are damaged, of another kind, or name a codec that is not installed.
    """
    header, state = blobs.unpack("codec", data)
    with blobs.malformed("codec"):
        kind = _find(header["name"], BUILT_IN | TRAINED)
        return kind(header["dim"], header["metric"], header["options"], state)


def _find(name: str, ours: dict[str, str]) -> type[Codec]:
    points = [EntryPoint(name, ours[name], GROUP)] if name in ours else entry_points(group=GROUP, name=name)
    for point in points:
        kind: type[Codec] = point.load()
        return kind
    known = [*BUILT_IN, *sorted(entry_points(group=GROUP).names)]
    raise InputError(f"unknown codec {name!r}: the installed ones are {', '.join(known)}")
