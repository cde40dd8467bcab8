"""The description that stores of format 1 have in place of a manifest. It names one codec, and codes have no tag."""

from typing import NamedTuple

import xxhash

from vecpress import blobs
from vecpress.adapters.manifest import CodecSpec, Manifest, RouteSpec
from vecpress.adapters.rows import FLOAT_TAG, TAG_BYTES
from vecpress.codecs import load_codec
from vecpress.codecs.registry import TRAINED
from vecpress.errors import FormatError
from vecpress.records import MigrationState
from vecpress.routing.routes import load_route

UNFITTED_DEFAULT = "trellis:bits=8"  # what a store without a sample got


class Converted(NamedTuple):
    manifest: Manifest
    states: dict[str, bytes]
    tag: bytes  # to put before each stored code


def convert(description: bytes, migration: MigrationState | None) -> Converted:
    """The manifest and the states that a description stands for. The same bytes always give the same result."""
    header, arrays = blobs.unpack("store", description)
    digest = xxhash.xxh3_128_digest(description)
    with blobs.malformed("store"):
        codec = load_codec(arrays["codec"].tobytes())
        refine = load_codec(arrays["refine"].tobytes()) if "refine" in arrays else None
        route = load_route(arrays["route"].tobytes(), codec) if "route" in arrays else None
        model = header["model"]
    if not isinstance(model, str | None) or (refine and (refine.dim, refine.metric) != (codec.dim, codec.metric)):
        raise FormatError("the store's description contradicts itself")
    is_floats = codec.name == "float32" and refine is None
    tag, size = FLOAT_TAG if is_floats else digest[:TAG_BYTES], codec.code_size + (refine.code_size if refine else 0)
    specs, states, route_spec = {}, {}, None
    if not is_floats:
        specs[tag.hex()] = CodecSpec(spec=codec.spec, refine=refine.spec if refine else None, code_size=size)
        states[tag.hex()] = blobs.pack("codecs", {}, {name: arrays[name] for name in arrays.keys() - {"route"}})
    if route:
        name = f"route-{digest[:TAG_BYTES].hex()}"
        route_spec = RouteSpec(name=name, kind=route.kind, width=route.width, space=route.space, bounded=route.bounded)
        states[name] = arrays["route"].tobytes()
    is_default = codec.spec == UNFITTED_DEFAULT and not codec.is_fitted
    stays_alone = codec.name in TRAINED or not codec.learns or (route is not None and route.kind == "code")
    manifest = Manifest(
        uid=digest.hex(),
        index="database" if route else "memory",
        metric=codec.metric,
        model=model,
        codec=None if is_default else codec.spec,
        refine=refine.spec if refine else None,
        dim=codec.dim,
        code_size=TAG_BYTES + size,
        route=route_spec,
        codecs=specs,
        pinned=stays_alone and not is_floats,
        migration=migration,
    )
    return Converted(manifest, states, tag)
