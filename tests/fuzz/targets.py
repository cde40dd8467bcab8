"""What is fuzzed. Each target takes any bytes, and may end in nothing worse than a `VecpressError`."""

import json
import struct
import tempfile
from contextlib import suppress
from functools import cache
from pathlib import Path

import numpy as np
import xxhash

import vecpress
from tests.store.dict_adapter import DictAdapter
from vecpress import blobs
from vecpress.adapters import format_1
from vecpress.adapters.manifest import Manifest
from vecpress.adapters.registry import parse_location
from vecpress.index import VectorIndex
from vecpress.records import matches, parse_filter
from vecpress.routing.choice import choose_route
from vecpress.testing.model import embeddings

DIM = 24
FIXTURES = Path(__file__).parents[1] / "codecs" / "fixtures" / "version-1"
SPECS = ["binary:query=quantized", "ternary:scale=rolling", "int4", "int8:scale=minmax", "float16", "float32"]
SPECS += ["clark:m=16,b=3,s=2,c=2.5,seed=0x10", "trellis:bytes=16", "trellis:bits=8"]
LOCATIONS = ["faiss:~/a", "qdrant:http://localhost:6333#docs", "chroma:https://[::1]/a#b", "chroma:./db#docs", "a.npy"]
FILTERS = [
    {"$and": [{"a.b": {"$gte": 1, "$lt": 2.5}}, {"$not": {"c": {"$in": ["x", None, [1], {"d": True}]}}}]},
    {"$or": [{"c": {"$gt": "0001-01-01T00:00:00+02:00"}}, {"$id": {"$nin": [1.0, "é"]}}, {"a": {"$contains": 1}}]},
    {"$document": {"$isubstring": "a", "$not": {"$substring": "b"}}, "c": {"$ne": 18446744073709551615}},
]
RECORDS = [(1, "a", {"a": {"b": 1}, "c": "2020-01-01"}), ("é", None, {"a": [1], "c": "x"}), (2**63, "", {"c": 2.5})]
ODD_VALUES = [
    None,
    True,
    -1,
    0,
    1,
    2,
    3,
    7,
    9,
    17,
    255,
    65_536,
    2**31,
    2**63,
    0.5,
    -1e300,
    float("nan"),
    "",
    "l2",
    [],
    {},
]
PATCH = struct.Struct("<BIB")  # what to change, where, and to what


def spec(data):
    codec = vecpress.codec(data.decode(errors="surrogateescape"), dim=DIM)
    assert vecpress.codec(codec.spec, dim=DIM) == codec
    if codec.is_ready:
        _use(codec)


def location(data):
    parsed = parse_location(data.decode(errors="surrogateescape"))
    assert (parsed.path is None) != (parsed.url is None)
    assert "@" not in (parsed.url or "")


def where(data):
    try:
        given = json.loads(data)
    except (ValueError, RecursionError):
        return
    tree = parse_filter(given)
    passing = [record[0] for record in RECORDS if tree is None or matches(tree, record)]
    assert [record.id for record in _store().iterate(given)] == passing


def codec_state(data):
    _use(vecpress.load_codec(_patched(_codec_states(), data)))


def description(data):
    converted = format_1.convert(_patched(_descriptions(), data), None)
    _use_store(converted.manifest, converted.states)


def manifest(data):
    text, states = _manifests()[data[0] % 2 if data else 0]
    fields = json.loads(text)
    for _, place, value in PATCH.iter_unpack(data[1 : 1 + (min(len(data), 25) - 1) // PATCH.size * PATCH.size]):
        holder, key = (leaves := list(_leaves(fields)))[place % len(leaves)]
        holder[key] = ODD_VALUES[value % len(ODD_VALUES)]
    _use_store(Manifest.from_json(json.dumps(fields)), states)


def index_file(data):
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        path = Path(folder) / "index"
        path.write_bytes(_patched(_index_files(), data))
        index = VectorIndex.load(path)
        queries, ids = embeddings(3, DIM), index.ids()
        for options in {}, {"exact": True}, {"selection": index.select(ids[::3])}:
            assert np.isin(index.search(queries, 5, **options)[1], [-1, *ids]).all()
        index.add(np.array([2**40]), index.codes(ids[:1]))
        index.remove(ids[:2])
        index.search(queries[:1], 5)


# name: (target, inputs to start from)
TARGETS = {
    "spec": (spec, [text.encode() for text in SPECS]),
    "location": (location, [text.encode() for text in LOCATIONS]),
    "where": (where, [json.dumps(each).encode() for each in FILTERS]),
    **{
        target.__name__: (target, [bytes([n]) + PATCH.pack(n, 7 * n, n) for n in range(27)])
        for target in (codec_state, description, manifest, index_file)
    },
}


def run(name, data):
    with suppress(vecpress.VecpressError):
        TARGETS[name][0](data)
        return True
    return False


def _use(codec):
    if codec.dim <= 256:
        vectors = embeddings(3, codec.dim)
        codes = codec.encode(vectors)
        assert codes.shape == (3, codec.code_size)
        assert codec.decode(codes).shape == vectors.shape
        assert codec.score(vectors, codes).shape == (3, 3)


def _use_store(manifest, states):
    (adapter := DictAdapter()).save(manifest, states)
    store = vecpress.Store(adapter, migration={})
    if store.dim and store.dim <= 256:
        store.upsert(range(3), vectors := embeddings(3, store.dim))
        assert len(store.search(vectors)) == 3


def _patched(originals, data):
    """One of `originals`, changed as `data` says. The checksum is made right, so that the parser sees the change."""
    original = originals[data[0] % len(originals)] if data else originals[0]
    length = blobs.PREFIX.unpack_from(original)[2]
    kind = json.loads(original[blobs.PREFIX.size :][:length])["kind"]
    header, arrays = blobs.unpack(kind, original)
    patches = [PATCH.unpack_from(data, start) for start in range(1, min(len(data), 49) - PATCH.size + 1, PATCH.size)]
    for what, place, value in patches:
        if what % 5 == 0:
            holder, key = (leaves := list(_leaves(header)))[place % len(leaves)]
            holder[key] = ODD_VALUES[value % len(ODD_VALUES)]
        elif what % 5 < 4 and arrays:
            name = sorted(arrays)[what // 5 % len(arrays)]
            arrays[name] = _changed(arrays[name], what % 5, place, value)
    body = bytearray(blobs.pack(kind, header, arrays))
    for what, place, value in patches:
        if what % 5 == 4:
            body[blobs.PREFIX.size + place % length % (len(body) - blobs.PREFIX.size)] = value
    return _sealed(body)


def _changed(array, how, place, value):
    if how == 1:
        shaped = np.atleast_1d(array)
        return [shaped[1:], shaped[..., 1:], shaped[:0], shaped[None], shaped.T, shaped.view(np.uint8)][
            value % 6
        ].copy()
    flat = array.reshape(-1).copy()
    if flat.size and how == 2:
        flat.view(np.uint8)[place % flat.nbytes] = value
    elif flat.size:
        flat[place % flat.size] = flat[value % flat.size]
    if flat.dtype == np.uint8 and flat[:8].tobytes() == blobs.MAGIC:  # a container inside the container
        flat = np.frombuffer(_sealed(bytearray(flat)), np.uint8) if flat.size >= blobs.PREFIX.size else flat
    return flat.reshape(array.shape)


def _sealed(body):
    body[blobs.PREFIX.size - 8 : blobs.PREFIX.size] = xxhash.xxh3_64_digest(body[blobs.PREFIX.size :])[::-1]
    return bytes(body)


def _leaves(holder):
    for key in holder if isinstance(holder, dict) else range(len(holder)):
        yield holder, key
        if isinstance(holder[key], dict | list):
            yield from _leaves(holder[key])


@cache
def _codecs():
    metrics = ["cosine", "dot", "l2"] * len(SPECS)
    return [
        vecpress.codec(each, DIM, metric).fit(embeddings(400, DIM))
        for each, metric in zip(SPECS, metrics, strict=False)
    ]


@cache
def _codec_states():
    fitted = [*_codecs(), vecpress.codec("routed", 40).fit(embeddings(400, 40))]
    trained = [(FIXTURES / f"{name}.codec").read_bytes() for name in ("adapted", "shaped")]
    return [codec.to_bytes() for codec in fitted] + trained


@cache
def _descriptions():
    sample = embeddings(400, DIM)
    routes = [choose_route(codec, sample, width=None if codec.name == "clark" else 8) for codec in _codecs()]
    parts = [{"codec": route.codec.to_bytes(), "route": route.to_bytes()} for route in routes]
    arrays = [{name: np.frombuffer(data, np.uint8) for name, data in each.items()} for each in parts]
    return [blobs.pack("store", {"model": "m"}, each) for each in arrays]


@cache
def _manifests():
    adapters = DictAdapter(), DictAdapter()
    vecpress.Store(adapters[0], codec="int4", refine="int8", sample=embeddings(400, DIM))
    vecpress.Store(adapters[1], codec="int4", route_width=8, sample=embeddings(400, DIM))
    return [(adapter.manifest.to_json(), adapter.states) for adapter in adapters]


@cache
def _index_files():
    files = []
    for codec in _codecs():
        rows = 9000 if codec.name == "int4" else 70  # enough for partitions, or not
        index = VectorIndex(codec)
        index.add(np.arange(rows) * 3, codec.encode(embeddings(rows, DIM)))
        index.optimize()
        with tempfile.TemporaryDirectory() as folder:
            index.save(Path(folder) / "index")
            files.append((Path(folder) / "index").read_bytes())
    return files


@cache
def _store():
    store = vecpress.open()
    ids, documents, metadata = zip(*RECORDS, strict=True)
    store.upsert(ids, None, documents, metadata)
    return store
