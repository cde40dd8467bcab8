"""Vectors that were saved as bytes: either a number in each, or eight dimensions of one bit."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from vecpress.arrays import Floats, Mask
from vecpress.errors import InputError
from vecpress.records import Batch
from vecpress.sources.files.base import FileSource

SAMPLE_ROWS = 1024
LEAST_VALUES = 24  # fewer tell nothing
# Packed bits use all 256 values alike, for a standard deviation of 74. Rounded components crowd in the middle.
EVEN_SPREAD = 64


def with_bytes_read_as(source: FileSource, choice: str | None) -> FileSource:
    """`source`, or its bits if that is the `choice`. Without one, bytes that look like packed bits are refused."""
    try:
        if choice not in (None, "numbers", "bits"):
            raise InputError(f"--bytes-as must be numbers or bits; got {choice!r}")
        if source.metric and not choice:  # an index or a store, which says how its numbers are compared
            return source
        values = next(source.batches(SAMPLE_ROWS)).vectors if len(source) else np.empty((0, 0), np.float32)
        values = values[np.isfinite(values).all(axis=1)]
        lowest = -128 if (values < 0).any() else 0
        if not (values.size and _are_bytes(values, lowest).all()):
            if choice:
                raise InputError(f"--bytes-as cannot be used: the vectors in {source.location} are not bytes")
            return source
        if choice == "bits":
            return _Bits(source, lowest)
        if not choice and values.size >= LEAST_VALUES and values.std() > EVEN_SPREAD:
            raise InputError(
                f"the vectors in {source.location} are {source.dim:,} bytes each, which look like packed bits. For "
                f"{8 * source.dim:,} dimensions of one bit, pass --bytes-as bits; for {source.dim:,} whole numbers, "
                "--bytes-as numbers"
            )
    except BaseException:
        source.close()
        raise
    if values.size >= LEAST_VALUES:
        source.notes.append(
            "The vectors are whole numbers of one byte, so they may be quantized already. They are taken as they are: "
            "queries need the same scale and offset, and the original floats would give better recall."
        )
    return source


class _Bits(FileSource):
    """Each byte becomes eight components of -1 or 1, the highest bit first. Signed bytes are offset by -128."""

    def __init__(self, packed: FileSource, lowest: int) -> None:
        super().__init__(Path(packed.location), packed.files)
        self._packed, self._lowest = packed, lowest
        self.kind, self.dim, self.extras, self.lossy = packed.kind, 8 * packed.dim, packed.extras, "packed bits"
        self.columns = packed.columns
        self.notes = [*packed.notes, "Each bit became a component of -1 or 1. Search with float queries."]

    def __len__(self) -> int:
        return len(self._packed)

    def _batches(self, batch_size: int) -> Iterator[Batch]:
        for batch in self._packed.batches(batch_size):
            readable = _are_bytes(batch.vectors, self._lowest).all(axis=1, keepdims=True)
            bits = np.unpackbits(np.where(readable, batch.vectors - self._lowest, 0).astype(np.uint8), axis=1)
            yield replace(batch, vectors=np.where(readable, bits * np.float32(2) - 1, np.float32(np.nan)))

    def close(self) -> None:
        self._packed.close()


def _are_bytes(values: Floats, lowest: int) -> Mask:
    return np.asarray((values >= lowest) & (values <= lowest + 255) & (values == values.round()))
