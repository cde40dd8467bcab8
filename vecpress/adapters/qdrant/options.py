"""The keywords that a Qdrant store takes, beside those of every store."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, Self, TypedDict

from vecpress.adapters.qdrant.catalog import index_schema
from vecpress.adapters.qdrant.payloads import NAMED_LAYOUTS
from vecpress.adapters.qdrant.transport import Json, as_data
from vecpress.errors import InputError

INDEX_KINDS = ("keyword", "integer", "float", "bool", "datetime", "uuid", "text", "geo")


class Settings(TypedDict, total=False):
    """The arguments of qdrant-client's `create_collection` that are passed through. Each may be a model or a dict."""

    shard_number: int
    replication_factor: int
    write_consistency_factor: int
    hnsw_config: object
    optimizers_config: object
    wal_config: object
    on_disk_payload: bool
    strict_mode_config: object


class Keywords(Settings, total=False):
    """All of them; see docs/qdrant.md."""

    codes: Literal["payload", "vector"]
    vector: str
    layout: Literal["langchain", "haystack"]
    payload_indexes: Mapping[str, object]
    plain: bool


@dataclass(frozen=True)
class Options:
    codes: str | None = None  # where a new store keeps them
    plain: bool = False  # an ordinary collection of floats, in place of a store
    vector: str | None = None  # which of the collection's dense vectors
    layout: str | None = None  # of a new collection's payloads
    text_key: str | None = None  # of another program's payloads, if the user names it
    read_only: bool = False
    payload_indexes: dict[str, Json] = field(default_factory=dict)  # by field; an existing store gets them too
    settings: Json = field(default_factory=dict)

    @classmethod
    def of(cls, read_only: bool, keywords: Mapping[str, Any]) -> Self:
        """Checked, and with qdrant-client's models turned into plain data."""
        if unknown := keywords.keys() - Keywords.__annotations__.keys():
            raise InputError(f"unknown option {min(unknown)!r}; Qdrant takes {', '.join(Keywords.__annotations__)}")
        given = {name: as_data(value) for name, value in keywords.items() if value is not None}
        if given.get("codes", "payload") not in ("payload", "vector"):
            raise InputError(f'codes must be "payload" or "vector"; got {given["codes"]!r}')
        if given.get("layout", "langchain") not in tuple(NAMED_LAYOUTS):
            raise InputError(f'in Qdrant, layout must be "langchain" or "haystack"; got {given["layout"]!r}')
        if not isinstance(given.get("vector", ""), str):
            raise InputError(f"vector must be the name of a dense vector; got {given['vector']!r}")
        if not isinstance(schemas := given.pop("payload_indexes", {}), Mapping):
            raise InputError('payload_indexes maps fields to their kinds, as in {"year": "integer"}')
        indexes = {name: index_schema(as_data(schema)) for name, schema in schemas.items()}
        for name, index in indexes.items():
            if index.get("type") not in INDEX_KINDS:
                kinds = ", ".join(INDEX_KINDS)
                raise InputError(f"the payload index of {name!r} must be one of {kinds}; got {schemas[name]!r}")
        settings = {name: given.pop(name) for name in Settings.__annotations__ if name in given}
        return cls(**given, read_only=read_only, payload_indexes=indexes, settings=settings)
