"""Records as a database holds them."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from vecpress.arrays import Floats
from vecpress.records import Content, Filter, Id, matches

# A stored code is a tag, which names its codec, and then that codec's bytes. Their number differs between codecs.
TAG_BYTES = 3
FLOAT_TAG = bytes(TAG_BYTES)  # before little-endian float32: a row that waits for a codec, or a plain collection's
DAMAGED = b""  # what an adapter gives for a code that it cannot read
Code = bytes | None  # None for a record without a vector


@dataclass(slots=True)
class Rows:
    """Records with their codes. No id appears twice."""

    contents: list[Content]
    codes: list[Code]
    routes: Floats | None = None  # [n, width], only when written with index="database"; zeros without a vector
    numbers: list[int] | None = None  # only when read from an adapter that has a `NumberedFeed`

    def __len__(self) -> int:
        return len(self.contents)

    @property
    def ids(self) -> list[Id]:
        return [content[0] for content in self.contents]

    def take(self, positions: Sequence[int]) -> Self:
        """The rows at these positions."""
        return type(self)(
            [self.contents[position] for position in positions],
            [self.codes[position] for position in positions],
            None if self.routes is None else self.routes[np.asarray(positions, np.intp)],
            None if self.numbers is None else [self.numbers[position] for position in positions],
        )

    def passing(self, where: Filter | None) -> Self:
        """The rows that pass a filter."""
        if where is None:
            return self
        return self.take([position for position, content in enumerate(self.contents) if matches(where, content)])


def tagged(tag: bytes, codes: np.ndarray) -> list[bytes]:
    """Stored codes from an array [n, size] of any type, whose rows' bytes follow the `tag`."""
    data, size = codes.tobytes(), codes.shape[1] * codes.itemsize
    return [tag + data[start : start + size] for start in range(0, len(data), size)]


def float_codes(vectors: Floats) -> list[bytes]:
    """The stored codes that are `vectors` [n, dim] themselves."""
    return tagged(FLOAT_TAG, np.asarray(vectors, "<f4"))


def as_floats(codes: Iterable[bytes], dim: int) -> Floats:
    """The vectors [n, dim] that `float_codes` was given."""
    return np.frombuffer(bytearray().join(code[TAG_BYTES:] for code in codes), "<f4").reshape(-1, dim)
