"""The small JSON note by which vecpress knows a collection that it made."""

import json
from dataclasses import asdict, dataclass
from typing import Self

import xxhash

from vecpress import blobs
from vecpress.adapters.description import Description, MigrationState
from vecpress.errors import FormatError

NOTE_KEY = "vecpress"  # in the collection's metadata
FORMAT = 1
PLAIN = "plain"  # the layout of an ordinary float collection
STATE_PART_LENGTH = 16 * 2**20  # characters of base64 that one request carries


@dataclass(frozen=True)
class Note:
    layout: str  # where the codes are, or PLAIN
    digest: str = ""  # of the description's bytes, its "state"
    migration: MigrationState | None = None
    companions: int = 0  # only in Chroma: the collections that hold the state
    # Only for a plain Chroma collection:
    dim: int = 0  # it has none of its own until the first record
    integer_ids: bool | None = None  # whether the id "7" stands for 7; the first write decides

    def to_text(self) -> str:
        return json.dumps({"format": FORMAT, **asdict(self)})

    @classmethod
    def from_text(cls, text: str) -> Self:
        with blobs.malformed("collection note"):
            fields = dict(json.loads(text))
            version = fields.pop("format")
            if version > FORMAT:
                raise FormatError(f"the collection has format {version}, and this vecpress reads {FORMAT}: upgrade it")
            return cls(**fields)

    def description(self, state: bytes) -> Description:
        if digest_of(state) != self.digest:
            raise FormatError("the collection's stored codec is damaged: it does not match its checksum")
        return Description.from_bytes(state, self.migration)


def digest_of(state: bytes) -> str:
    return xxhash.xxh3_128_hexdigest(state)
