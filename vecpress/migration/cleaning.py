"""Which of a source's records can be carried, and in what form."""

import math
import re
from collections.abc import Collection, Mapping
from dataclasses import replace
from datetime import date, time, timedelta
from decimal import Decimal
from itertools import compress
from pathlib import PurePath
from typing import Any
from uuid import UUID

import numpy as np

from vecpress.arrays import MAX_LENGTH, MIN_LENGTH, Floats, Metric
from vecpress.errors import InputError
from vecpress.migration.batches import contents_of, take
from vecpress.migration.ids import IdTally, named
from vecpress.records import Batch, Content, checked_contents, checked_ids, checked_value
from vecpress.records.validation import INTEGERS, MAX_METADATA_DEPTH

UNREADABLE = "unreadable"  # the name under which records that no store can hold are left behind
VECTORLESS = "vectorless"  # the same for records that were stored without a vector
_SURROGATE = re.compile("[\ud800-\udfff]")


class Cleaner:
    """Converts odd values, takes out what is left behind, and keeps count of both over one pass."""

    def __init__(self, metric: Metric, leave_behind: Collection[str]) -> None:
        self._metric, self._leave_behind = metric, frozenset(leave_behind)
        self.unreadable, self.converted = IdTally(), IdTally()
        self.dropped: set[str] = set()  # the names in `leave_behind` that the records turned out to have
        self._cause: str | None = None  # why the first record was refused for its id, text or metadata

    def clean(self, batch: Batch) -> Batch:
        """The records of `batch` that are carried, as every store can hold them."""
        lengths = vector_lengths(batch.vectors)
        usable = (lengths <= MAX_LENGTH) & (lengths >= (MIN_LENGTH if self._metric == "cosine" else 0))
        if batch.has_vector is not None:
            usable |= ~batch.has_vector
        if not usable.all():
            self.unreadable.add([*compress(batch.ids, ~usable)])
            batch = take(batch, usable)
        if VECTORLESS in self._leave_behind and batch.has_vector is not None and not batch.has_vector.all():
            self.dropped.add(VECTORLESS)
            batch = take(batch, batch.has_vector)
        if (left := self._leave_behind) and batch.metadata:
            self.dropped.update(*map(left.intersection, batch.metadata))
            batch = replace(batch, metadata=[{key: it[key] for key in it if key not in left} for it in batch.metadata])
        try:
            ids = checked_ids(batch.ids)
            if batch.documents is None and batch.metadata is None:
                return replace(batch, ids=ids)
            contents = checked_contents(ids, batch.documents, batch.metadata)
        except InputError:
            mended = list(map(self._mended, contents_of(batch)))
            batch, contents = take(batch, np.array(list(map(bool, mended)))), list(filter(None, mended))
        documents, metadata = [content[1] for content in contents], [content[2] for content in contents]
        return replace(batch, ids=[content[0] for content in contents], documents=documents, metadata=metadata)

    def refuse_losses(self, location: str, dim: int) -> None:
        """Raise `InputError` if there were unreadable records, unless those are to be left behind."""
        if self.unreadable.count and UNREADABLE not in self._leave_behind:
            zero = ", and not a zero vector under cosine" * (self._metric == "cosine")
            cause = self._cause or f"Each needs an id and {dim} numbers, without NaN or infinity{zero}"
            raise InputError(
                f"{self.unreadable.count:,} of the rows of {location} cannot be read: {named(self.unreadable.ids)}. "
                f"{cause}. To go on without them, pass --leave-behind {UNREADABLE}"
            )

    def _mended(self, content: Content) -> Content | None:
        id, document, metadata = content
        try:
            return checked_contents(checked_ids([id]), [document], [metadata])[0]
        except InputError:
            document, metadata = _as_json(document), _as_json(metadata)
        try:
            (content,) = checked_contents(checked_ids([id]), [document], [metadata])
        except InputError as error:
            self.unreadable.add([id])
            self._cause = self._cause or f"For one, {error}{_remedy(metadata)}"
            return None
        self.converted.add([id])
        return content


def vector_lengths(vectors: Floats) -> Floats:
    """The lengths [n] of `vectors` [n, dim], which may hold anything."""
    with np.errstate(over="ignore", invalid="ignore"):
        lengths: Floats = np.sqrt(np.vecdot(vectors, vectors))
    return lengths


def _as_json(value: Any, depth: int = 0) -> Any:
    """`value` in JSON's types, as far as its parts have a usual form there. The others stay as they are."""
    match value:
        case _ if depth > MAX_METADATA_DEPTH:
            return value
        case str():
            return _SURROGATE.sub("\ufffd", value)
        case float() if not math.isfinite(value):
            return None
        case int() if int(value) not in INTEGERS:
            return str(Decimal(value))  # str(int) has a limit on digits
        case date() | time():
            return value.isoformat()
        case timedelta():
            return value.total_seconds()
        case Decimal() | UUID() | PurePath():
            return _as_json(str(value))
        case np.ndarray() | np.generic() if value.dtype.kind in "biufUO":
            return _as_json(value.tolist(), depth + 1)
        case set() | frozenset():
            return _as_json(sorted(value, key=repr), depth)
        case list() | tuple():
            return [_as_json(item, depth + 1) for item in value]
        case Mapping():
            items = {_as_json(str(key)): _as_json(item, depth + 1) for key, item in value.items()}
            return items if len(items) == len(value) else value  # keys such as 1 and "1" must not merge
    return value


def _remedy(metadata: Any) -> str:
    for key, value in metadata.items() if isinstance(metadata, Mapping) else ():
        try:
            checked_value(value)
        except InputError:
            return f". To keep the records but not that key, pass --leave-behind {key}"
    return ""
