"""The JSON note that marks a Qdrant or Chroma collection of format 1. It is only read."""

import json
from dataclasses import dataclass
from typing import Self

import xxhash

from vecpress import blobs
from vecpress.adapters import format_1
from vecpress.errors import FormatError
from vecpress.records import MigrationState

NOTE_KEY = "vecpress"  # in the collection's metadata
PLAIN = "plain"  # the layout of an ordinary float collection


@dataclass(frozen=True)
class Note:
    layout: str  # where the codes are, or PLAIN
    digest: str = ""  # of the description's bytes
    migration: MigrationState | None = None
    companions: int = 0  # only in Chroma: the collections that hold the description
    # Only for a plain Chroma collection:
    dim: int = 0  # it has none of its own until the first record
    integer_ids: bool | None = None  # whether the id "7" stands for 7; the first write decided

    @classmethod
    def from_text(cls, text: str) -> Self:
        """Raises `FormatError` for damaged text, or that of another format."""
        with blobs.malformed("collection note"):
            fields = dict(json.loads(text))
            if (version := fields.pop("format")) != 1:
                raise FormatError(f"the collection has format {version}, which this vecpress cannot read: upgrade it")
            return cls(**fields)

    def converted(self, description: bytes) -> format_1.Converted:
        """The manifest and the states that the collection's stored description stands for."""
        if xxhash.xxh3_128_hexdigest(description) != self.digest:
            raise FormatError("the collection's stored codec is damaged: it does not match its checksum")
        return format_1.convert(description, self.migration)
