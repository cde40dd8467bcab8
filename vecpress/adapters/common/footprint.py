"""The size of a whole collection."""

from typing import NamedTuple


class Footprint(NamedTuple):
    ram: int  # the bytes that a search needs in memory: indexed vectors, graph and ids
    disk: int
