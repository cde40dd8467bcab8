"""Stock FAISS indexes that hold our codes bit for bit, and open where vecpress is not installed."""

import math
from collections.abc import Iterable
from typing import Any, Literal, NamedTuple, get_args

import faiss
import numpy as np

from vecpress.arrays import Bytes, Floats, Ints, sample_rows, unit_rows
from vecpress.codecs import Codec
from vecpress.codecs.base import chunk_rows
from vecpress.codecs.clark import ClarkHash
from vecpress.codecs.floats import Float16, Float32
from vecpress.codecs.scalar import CoarseCodec, ScalarCodec
from vecpress.errors import InputError, UnsupportedError

Layout = Literal["flat", "ivf", "hnsw"]
SCALAR_TYPES = {15: "SQ4", 255: "SQ8"}
HNSW_LINKS, HNSW_BREADTH = 32, 128
PROBED_SHARE = 0.25


class _Levels(NamedTuple):
    """Level c of dimension i is low[i] + c * step[i]. A FAISS subquantizer holds `run` dimensions in `bits` bits."""

    low: Floats
    step: Floats
    top: int
    run: int
    bits: int


def check_native(codec: Codec, layout: Layout = "flat") -> None:
    """Refuse what stock FAISS cannot hold."""
    if layout not in get_args(Layout):
        raise InputError(f"unknown FAISS layout {layout!r}: use flat, ivf or hnsw")
    if not isinstance(codec, ScalarCodec | ClarkHash | Float16 | Float32):
        raise UnsupportedError(
            f"stock FAISS cannot read {codec.name} codes: use int4, a FILE.vecpress or a faiss:DIR store"
        )
    if isinstance(codec, ClarkHash) and codec.metric != "cosine":
        raise UnsupportedError("stock FAISS has no place for Clark Hash's lengths: only cosine can be exported")
    if isinstance(codec, CoarseCodec) and codec.keeps_lengths:
        raise UnsupportedError(
            f"these vectors differ in length, which {codec.name} keeps and stock FAISS has no place for: use int4, "
            f"or {codec.name}:length=dropped"
        )
    coarse = isinstance(codec, CoarseCodec) or (isinstance(codec, ClarkHash) and codec.b not in (4, 8))
    if coarse and layout == "hnsw":
        raise UnsupportedError(f"FAISS builds a poor graph over {codec.spec} codes: use the flat or ivf layout")


def to_native(codec: Codec, codes: Bytes, ids: Ints | None = None, layout: Layout = "flat") -> Any:
    """An index of `codes` [n, code_size], labelled by `ids` [n] or else by position."""
    return from_chunks(codec, [codes], len(codes), ids, layout)


def from_chunks(codec: Codec, chunks: Iterable[Bytes], count: int, ids: Ints | None, layout: Layout) -> Any:
    """The same, from `count` codes that come a part at a time."""
    check_native(codec, layout)
    codec.check_ready()
    flat = _holder(codec, "")
    flat.codes.resize(count * flat.code_size)  # reserves the room, so that growing copies nothing
    flat.codes.resize(0)
    normalises = isinstance(codec, Float32) and codec.metric == "cosine"
    for codes in chunks:
        flat.add_sa_codes(unit_rows(codec.decode(codes)).view(np.uint8) if normalises else codes)
    inner = flat if layout == "flat" else _rebuilt(codec, flat, layout, ids)
    index = inner
    if transforms := _transforms(codec, inner.d):
        index = faiss.IndexPreTransform(inner)
        for transform in reversed(transforms):
            index.prepend_transform(transform)
    if ids is None or layout == "ivf":
        return index
    index.ntotal = 0  # an id map only wraps an index that looks empty
    mapped = faiss.IndexIDMap2(index)
    mapped.ntotal = index.ntotal = count
    faiss.copy_array_to_vector(np.ascontiguousarray(ids, np.int64), mapped.id_map)
    mapped.construct_rev_map()
    return mapped


def _levels(codec: Codec) -> _Levels | None:
    if isinstance(codec, ClarkHash):  # scaled so that an inner product is the published estimate
        unit = np.full(codec.m, 1 / math.sqrt(codec.m), np.float32)
        return _Levels(-codec.c * unit, codec.step * unit, 2**codec.b - 1, 1, codec.b)
    if not isinstance(codec, ScalarCodec):
        return None
    run = {1: 8, 2: 5}.get(codec.top, 1)
    padding = (0, -codec.dim % run)
    return _Levels(np.pad(codec.low, padding), np.pad(codec.step, padding), codec.top, run, 8)


def _holder(codec: Codec, prefix: str) -> Any:
    """An empty index, whose quantizer has the codec's levels. `prefix` is FAISS's name for what organises it."""
    levels = _levels(codec)
    # FAISS cannot divide by a decoded vector's length. For scalar cosine codes, L2 comes closest to doing so.
    by_distance = codec.metric == "l2" or (codec.metric == "cosine" and isinstance(codec, ScalarCodec))
    metric = faiss.METRIC_L2 if by_distance else faiss.METRIC_INNER_PRODUCT
    if levels is None:
        return faiss.index_factory(codec.dim, prefix + ("SQfp16" if isinstance(codec, Float16) else "Flat"), metric)
    low, step, top, run, bits = levels
    index = faiss.index_factory(len(low), prefix + SCALAR_TYPES.get(top, f"PQ{len(low) // run}x{bits}np"), metric)
    storage = faiss.downcast_index(index.storage) if prefix.startswith("HNSW") else index
    if top in SCALAR_TYPES:
        faiss.copy_array_to_vector(np.concatenate([low - step / 2, top * step]).astype(np.float32), storage.sq.trained)
    else:
        digits = np.arange(2**bits)[:, None] // (top + 1) ** np.arange(run) % (top + 1)
        centroids = low.reshape(-1, 1, run) + digits * step.reshape(-1, 1, run)
        faiss.copy_array_to_vector(centroids.astype(np.float32).ravel(), storage.pq.centroids)
    index.is_trained = storage.is_trained = True
    return index


def _rebuilt(codec: Codec, flat: Any, layout: Layout, ids: Ints | None) -> Any:
    """The rows of `flat` in lists or a graph. A decoded vector lies at its levels, so it gets the same code again."""
    count = flat.ntotal
    if layout == "hnsw":
        index = _holder(codec, f"HNSW{HNSW_LINKS},")
        index.hnsw.efSearch = HNSW_BREADTH
    else:
        lists = max(min(round(2 * math.sqrt(count)), count // 40), 1)
        index = _holder(codec, f"IVF{lists},")
        index.by_residual, index.nprobe, index.is_trained = False, math.ceil(lists * PROBED_SHARE), True
        sample = flat.reconstruct_batch(sample_rows(np.arange(count), 40 * lists)) if count else np.zeros((1, flat.d))
        means = faiss.Kmeans(flat.d, lists, niter=10, min_points_per_centroid=1)
        means.train(sample.astype(np.float32))
        index.quantizer.add(means.centroids)
    size = 32 * chunk_rows(flat.d)
    for start in range(0, count, size):
        vectors = flat.reconstruct_n(start, min(size, count - start))
        if layout == "ivf" and ids is not None:
            index.add_with_ids(vectors, ids[start : start + size])
        else:
            index.add(vectors)
    return index


def _transforms(codec: Codec, width: int) -> list[Any]:
    transforms = [faiss.NormalizationTransform(codec.dim)] if codec.metric == "cosine" else []
    if isinstance(codec, ClarkHash):
        projection = faiss.LinearTransform(codec.dim, codec.m, False)
        faiss.copy_array_to_vector((codec.projection.T / np.float32(math.sqrt(codec.m))).ravel(), projection.A)
        projection.is_trained = True
        transforms.append(projection)
    elif width != codec.dim:
        transforms.append(faiss.RemapDimensionsTransform(codec.dim, width, False))
    return transforms
