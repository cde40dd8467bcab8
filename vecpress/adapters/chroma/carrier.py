"""Bytes carried inside embeddings, where a byte costs about a byte. In Chroma's metadata it costs four.

Each embedding also carries a flag, one byte that says what the others are.
"""

from abc import ABC, abstractmethod

import numpy as np

from vecpress.arrays import Bytes, Floats

TINY = 2.0**-59  # floats that carry bytes beside a route lie between this and four times it. Smaller ones are slow
SIGNATURE = 0x227670  # above the flag in the last float, which is then as tiny
FOREIGN = -1  # the flag of an embedding that vecpress did not write
GROUP_BYTES, GROUP_FLOATS = 15, 4
LEVEL = 2.0**60  # see `levelled`
_LOWEST_EXPONENT = 48  # of the top seven bits: packed floats lie between 2**-31 and 2**33


def packed_width(size: int) -> int:
    return -(-size // GROUP_BYTES) * GROUP_FLOATS


def pack(data: Bytes, width: int) -> Floats:
    """Ordinary floats [n, width] that hold `data` [n, size], 30 bits in each."""
    groups = np.zeros((len(data), width // GROUP_FLOATS, GROUP_BYTES), np.uint8)
    groups.reshape(len(data), width // GROUP_FLOATS * GROUP_BYTES)[:, : data.shape[1]] = data
    floats = np.empty((*groups.shape[:2], GROUP_FLOATS, 4), np.uint8)
    floats[..., :3] = groups[..., :12].reshape(*floats.shape[:3], 3)
    rest = groups[..., 12:]
    sixes = np.dstack([rest & 63, rest[..., 0] >> 6 | rest[..., 1] >> 6 << 2 | rest[..., 2] >> 6 << 4])
    floats[..., 3] = sixes >> 5 << 7 | (sixes & 31) + _LOWEST_EXPONENT
    return floats.reshape(len(data), 4 * width).view("<f4")


def unpack(embeddings: Floats, size: int) -> Bytes:
    """The bytes [n, size] that `pack` was given."""
    count, width = embeddings.shape
    floats = np.ascontiguousarray(embeddings).view(np.uint8).reshape(count, width // GROUP_FLOATS, GROUP_FLOATS, 4)
    sixes = floats[..., 3] >> 7 << 5 | (floats[..., 3] & 127) - _LOWEST_EXPONENT & 31
    rest = sixes[..., :3] | sixes[..., 3:] >> np.array([0, 2, 4], np.uint8) << 6
    groups = np.dstack([floats[..., :3].reshape(*floats.shape[:2], 12), rest])
    return groups.reshape(count, width // GROUP_FLOATS * GROUP_BYTES)[:, :size]


def levelled(embeddings: Floats) -> Floats:
    """[n, 1 + width]: behind one float so large that, in the `ip` space, all embeddings are equally far apart.

    Chroma crashes if an insertion's walk through the graph ends among deleted nodes with no link to a live one, and a
    graph of few links has such places. Among equal distances the walk never leaves its start, which Chroma looks after.
    """
    return np.hstack([np.full((len(embeddings), 1), LEVEL, "<f4"), embeddings])


def is_ours(embeddings: Floats) -> bool:
    """Whether `embeddings` [n, width] carry codes. Those of format 1 have no signature, so it takes a few to tell."""
    words = np.ascontiguousarray(embeddings, "<f4").view("<u4")
    if not words.size:
        return False
    flags, leading = words[:, 0] & 255, words[:, 0] >> 8
    is_format_1 = (flags <= 1).all() and len(np.unique(leading[flags == 1])) >= 4
    return bool((words[:, -1] >> 8 == SIGNATURE).any() or is_format_1)


class Carrier(ABC):
    width: int  # of the embeddings
    room: int  # the bytes that one can carry

    @abstractmethod
    def write(self, routes: Floats, flag: int, data: Bytes) -> Floats:
        """Embeddings [n, width] from `routes` [n, route width] and `data` [n, at most room]."""

    @abstractmethod
    def read(self, embeddings: Floats, size: int) -> Bytes:
        """The first `size` bytes [n, size] that `embeddings` [n, width] carry."""

    def flags(self, embeddings: Floats) -> np.ndarray:
        last = embeddings.view("<u4")[:, -1].astype(np.int64)
        return np.where(last >> 8 == SIGNATURE, last & 255, FOREIGN)

    def _sign(self, embeddings: Floats, flag: int) -> Floats:
        embeddings.view("<u4")[:, -1] = SIGNATURE << 8 | flag
        return embeddings


class CodeCarrier(Carrier):
    """For index="memory": the embedding is the code, and means nothing to Chroma."""

    def __init__(self, size: int) -> None:
        self.width = packed_width(size) + 2
        self.room = packed_width(size) // GROUP_FLOATS * GROUP_BYTES

    def write(self, routes: Floats, flag: int, data: Bytes) -> Floats:
        return self._sign(np.pad(levelled(pack(data, self.width - 2)), [(0, 0), (0, 1)]), flag)

    def read(self, embeddings: Floats, size: int) -> Bytes:
        return unpack(embeddings[:, 1:-1], size)


class RouteCarrier(Carrier):
    """For index="database": the code takes the low bytes of the route's floats, which changes each by less than 1%.

    What does not fit there goes into further floats, three bytes each, that are too small to affect a distance.
    """

    def __init__(self, route_width: int, bytes_per_float: int, size: int) -> None:
        self._route_width = route_width
        carrying = route_width + max(-((route_width * bytes_per_float - size) // 3), 0)
        places = np.arange(4 * carrying).reshape(carrying, 4)  # of each float's bytes, the lowest first
        in_route = places[:route_width, :bytes_per_float].T.ravel()
        self._places = np.concatenate([in_route, places[route_width:, :3].ravel()])
        self.width, self.room = carrying + 1, len(self._places)

    def write(self, routes: Floats, flag: int, data: Bytes) -> Floats:
        embeddings = np.full((len(routes), self.width), TINY, "<f4")
        embeddings[:, : self._route_width] = np.where(np.abs(routes) < TINY, TINY, routes) if data.size else routes
        embeddings.view(np.uint8)[:, self._places[: data.shape[1]]] = data
        return self._sign(embeddings, flag)

    def read(self, embeddings: Floats, size: int) -> Bytes:
        return embeddings.view(np.uint8).take(self._places[:size], axis=1)


class Format1Carrier(RouteCarrier):
    """The flag is the first of the carried bytes, and there is no signature."""

    def __init__(self, route_width: int, bytes_per_float: int, size: int) -> None:
        super().__init__(route_width, bytes_per_float, size + 1)
        self._places, self.width, self.room = self._places[1:], self.width - 1, self.room - 1

    def flags(self, embeddings: Floats) -> np.ndarray:
        return np.where(np.isnan(embeddings[:, 0]), FOREIGN, embeddings.view(np.uint8)[:, 0].astype(np.int64))

    def _sign(self, embeddings: Floats, flag: int) -> Floats:
        embeddings.view(np.uint8)[:, 0] = flag
        return embeddings
