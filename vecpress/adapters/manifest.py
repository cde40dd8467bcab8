"""The manifest: what a store says of itself, so that its location is enough to reopen it."""

import json
import uuid
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, field
from functools import cache
from types import UnionType
from typing import Any, Literal, Self, get_args, get_origin, get_type_hints

from vecpress import blobs
from vecpress.arrays import MAX_DIM, Metric, checked_int
from vecpress.errors import FormatError
from vecpress.records import MigrationState

FORMAT = 2
IndexKind = Literal["memory", "database"]
States = Mapping[str, bytes]  # fitted codecs and routes by name. One can take many MB, and it never changes


@dataclass(frozen=True, kw_only=True)
class RouteSpec:
    """The routes that a database indexes, as far as an adapter must know them."""

    name: str  # "route-" and six hex digits; unless the kind is "full", also the name of the route's state
    kind: str  # "full" is the embedding itself; "principal" and "sketch" are narrower; "code" is nearly the code
    width: int
    space: Literal["l2", "ip"]
    bounded: bool  # whether the coordinates lie in about [-1, 1], so that a byte can hold each


@dataclass(frozen=True, kw_only=True)
class CodecSpec:
    """One of a store's codecs. Its state has the name under which the manifest lists it."""

    spec: str
    refine: str | None = None
    code_size: int  # with the refining code, without the tag
    usual_error: float | None = None  # the median squared error on rows that it was not fitted to, once measured
    loss: float | None = None  # of recall@10 among 2,048 such rows


@dataclass(frozen=True, kw_only=True)
class Manifest:
    """A few kilobytes of JSON. An adapter keeps it whole, and may read it to choose its layout."""

    uid: str = field(default_factory=lambda: uuid.uuid4().hex)  # tells a store from a later one of the same name
    index: IndexKind = "memory"
    metric: Metric = "cosine"
    model: str | None = None
    codec: str | None = None  # the spec that the user named, if any
    refine: str | None = None
    recall: float | None = None
    # `dim`, `code_size` and, with index="database", `route` are set together, before the first vector is written.
    dim: int | None = None
    code_size: int = 0  # the room to plan for a code, with its tag. Rows that wait as floats have longer ones
    route: RouteSpec | None = None
    expected_rows: int | None = None
    codecs: dict[str, CodecSpec] = field(default_factory=dict)  # by tag, in hex, the oldest first
    pinned: bool = False  # whether the first codec codes every row
    measures: dict[str, float] = field(default_factory=dict)  # of how well new rows suit the codec and the route
    # Set from the moment a migration creates the store until it has finished. `Store` refuses to open such a store.
    migration: MigrationState | None = None
    # What the application sees beside its records, such as a collection's own settings. Each key has one owner, and a
    # migration carries all of them along.
    carried: dict[str, Any] = field(default_factory=dict)

    def to_json(self) -> str:
        return json.dumps({"format": FORMAT, **asdict(self)})

    @classmethod
    def from_json(cls, text: str | bytes) -> Self:
        """Raises `FormatError` for damaged text, or that of a newer format."""
        with blobs.malformed("manifest"):
            fields = dict(json.loads(text))
            if (version := fields.pop("format")) != FORMAT:
                raise FormatError(f"the store has format {version}, and this vecpress reads {FORMAT}: upgrade vecpress")
            fields["route"] = fields["route"] and RouteSpec(**fields["route"])
            fields["codecs"] = {bytes.fromhex(tag).hex(): CodecSpec(**each) for tag, each in fields["codecs"].items()}
            manifest = cls(**fields)
            manifest._check()
            return manifest

    def _check(self) -> None:
        """Raises the errors that `blobs.malformed` reports."""
        for part in filter(None, [self, self.route, *self.codecs.values()]):
            for name, kind in _field_types(type(part)).items():
                if not _is_of(getattr(part, name), kind):
                    raise ValueError(f"its {name} is impossible")
        numbers = [
            *self.measures.values(),
            *(each or 0 for spec in self.codecs.values() for each in (spec.usual_error, spec.loss)),
        ]
        if not all(number >= 0 for number in numbers) or not 0.5 <= (self.recall or 1) <= 1:
            raise ValueError("it holds an impossible number")
        if self.dim is not None:
            checked_int("its dimension", self.dim, 1, MAX_DIM)
            checked_int("its code size", self.code_size, 0, 16 * MAX_DIM)
            if (self.pinned and not self.codecs) or (self.index == "database") != (self.route is not None):
                raise ValueError("it lacks a codec or a route")


_field_types: Callable[[type], dict[str, Any]] = cache(get_type_hints)


def _is_of(value: Any, kind: Any) -> bool:
    """Whether a JSON value has a field's type, without a look inside a dict."""
    if get_origin(kind) is Literal:
        return value in get_args(kind)
    if get_origin(kind) is UnionType:
        return any(_is_of(value, choice) for choice in get_args(kind))
    return isinstance(value, int | float if kind is float else get_origin(kind) or kind)
