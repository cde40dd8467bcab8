"""What a finished target remembers of its last pass, so that a later one is cheap and undoes nothing."""

import base64
from collections.abc import Collection, Iterable, Mapping
from dataclasses import asdict, dataclass, field
from typing import Any, NamedTuple, Self

import numpy as np
from xxhash import xxh3_64_intdigest as hash_bytes

from vecpress import blobs
from vecpress.adapters.backend import Location
from vecpress.adapters.rows import FLOAT_TAG, Rows
from vecpress.migration.hashing import MODULUS, value_hashes
from vecpress.migration.reading import Chunks, Pass
from vecpress.migration.sources import BASELINE, PICKS, SourceOptions, left_behind, tag_of
from vecpress.store import Store

FORMAT = 1


class Fingerprint(NamedTuple):
    """Hashes of one stored record, or their sums over many."""

    exact: int = 0
    contents: int = 0  # without the code
    waiting: int = 0  # 1 for a row that waits for a codec

    def plus(self, others: Collection["Fingerprint"], sign: int = 1) -> "Fingerprint":
        return Fingerprint(*((self[at] + sign * sum(it[at] for it in others)) % MODULUS for at in range(len(self))))

    def may_follow(self, earlier: "Fingerprint") -> bool:
        """Whether it is the same, or could be but for the store's own encoding of rows that waited."""
        return self == earlier or (self.contents == earlier.contents and self.waiting < earlier.waiting)


@dataclass(kw_only=True)
class Baseline:
    """It is kept in the target's manifest. docs/layouts/sync.md describes it."""

    source: str  # its location, with an absolute path
    options: dict[str, Any]  # how it was read
    copies_codes: bool
    settings: int  # a hash of what `Source.carried` was
    recall: float
    queries: int
    # The source, as the last whole pass saw it.
    source_version: str | None = None
    stride: int = 0
    chunks: str = ""  # base64 of little-endian uint64
    # The target, as the last write left it.
    target_version: str | None = None
    count: int = 0
    records: Fingerprint = field(default_factory=Fingerprint)  # the sum over all records but the pending ones
    # The records that a pass was about to write or delete: the id's hash, and the contents' hashes before and after.
    pending: list[tuple[int, int | None, int | None]] = field(default_factory=list)

    @classmethod
    def of(cls, carried: Mapping[str, Any]) -> Self | None:
        """The baseline in a store's `carried`, if a migration left one that this version reads."""
        fields = carried.get(BASELINE)
        if not isinstance(fields, dict) or fields.get("format") != FORMAT:
            return None
        with blobs.malformed("record of the last migration"):
            baseline = cls(**{key: value for key, value in fields.items() if key != "format"})
            baseline.records = Fingerprint(*baseline.records)
            baseline.pending = [(key, before, after) for key, before, after in baseline.pending]
            return baseline

    def save(self, store: Store) -> None:
        fields = asdict(self) | {"records": list(self.records), "pending": list(map(list, self.pending))}
        store.set_carried(BASELINE, {"format": FORMAT, **fields})

    @property
    def known_chunks(self) -> Chunks:
        return Chunks(self.stride, np.frombuffer(base64.b64decode(self.chunks), "<u8").tolist())

    def note_source(self, reading: Pass) -> None:
        """The target now holds what this pass saw."""
        self.source_version, self.stride, self.count = reading.version, reading.chunks.stride, len(reading.ids)
        self.chunks = base64.b64encode(np.array(reading.chunks.hashes, "<u8").tobytes()).decode()


def fingerprints(rows: Rows) -> list[Fingerprint]:
    return [
        Fingerprint(hash_bytes(code or b"", content), content, int(tag_of(code) == FLOAT_TAG))
        for content, code in zip(value_hashes(rows.contents), rows.codes, strict=True)
    ]


def total_fingerprint(stored: Iterable[Rows]) -> Fingerprint:
    """The sum over all records."""
    return Fingerprint().plus([Fingerprint().plus(fingerprints(rows)) for rows in stored])


def identity(location: Location) -> str:
    """A location that is the same from any working folder."""
    return str(Location(location.scheme, location.path and location.path.resolve(), location.url, location.name))


def remembered_options(options: SourceOptions) -> dict[str, Any]:
    """Those that decide what a record is, as JSON values."""
    return {name: options.get(name) for name in PICKS} | {"leave_behind": sorted(set(left_behind(options)))}
