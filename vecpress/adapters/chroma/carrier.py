"""Codes carried inside the embeddings that Chroma indexes, where a byte costs a byte. In metadata it costs four.

The code takes the low bytes of the route's floats, which changes each by less than 1%. What does not fit there goes
into further floats, three bytes each, that are too small to affect a distance.
"""

import numpy as np

from vecpress.arrays import Bytes, Floats, Mask
from vecpress.routing.routes import Route

TINY = 2.0**-59  # the further floats lie between this and four times it. Smaller ones would be slow to multiply


def carried_bytes_a_float(route: Route) -> int:
    """Uncentred vectors can lie much further from the origin than from each other, and then need more digits."""
    return 1 if route.codec.metric == "l2" and not route.bounded else 2


def carrier_width(route: Route, code_size: int) -> int:
    """The dimension of the embeddings. Before the code goes one byte that says whether the record has a vector."""
    return route.width + max(-((route.width * carried_bytes_a_float(route) - code_size - 1) // 3), 0)


class Carrier:
    def __init__(self, route: Route, code_size: int) -> None:
        self._route = route
        self.width = carrier_width(route, code_size)
        places = np.arange(4 * self.width).reshape(self.width, 4)  # of each float's bytes, the lowest first
        in_route = places[: route.width, : carried_bytes_a_float(route)].T.ravel()
        self._places = np.concatenate([in_route, places[route.width :, :3].ravel()])[: code_size + 1]

    def pack(self, routes: Floats, codes: Bytes, has_vector: Mask) -> Floats:
        """[n, width], from `routes` [n, route.width] and `codes` [n, code_size]."""
        embeddings = np.full((len(routes), self.width), TINY, "<f4")
        embeddings[:, : self._route.width] = np.where(np.abs(routes) < TINY, TINY, routes)
        embeddings.view(np.uint8)[:, self._places] = np.column_stack([has_vector, codes])
        return embeddings

    def unpack(self, embeddings: Floats) -> tuple[Bytes, Mask]:
        """The codes [n, code_size] in `embeddings` [n, width], and which records have a vector."""
        carried = embeddings.view(np.uint8).take(self._places, axis=1)
        return carried[:, 1:], carried[:, 0] == 1

    def queries(self, routes: Floats) -> Floats:
        extra = self.width - self._route.width
        return np.hstack([routes, np.zeros((len(routes), extra), np.float32)]) if extra else routes
