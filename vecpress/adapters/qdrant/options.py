"""The keywords that a Qdrant store takes, beside those of every store."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

from vecpress.adapters.qdrant.sizes import BYTES_A_NUMBER, DEFAULT_THRESHOLD_KB
from vecpress.adapters.qdrant.transport import Settings, VectorSpec, as_data
from vecpress.errors import InputError

SETTINGS = (  # the arguments of qdrant-client's `create_collection` that are passed through
    "shard_number",
    "replication_factor",
    "write_consistency_factor",
    "hnsw_config",
    "optimizers_config",
    "wal_config",
    "on_disk_payload",
    "strict_mode_config",
)
SCHEMAS = ("keyword", "integer", "float", "bool", "datetime", "uuid", "text", "geo")
MIN_THRESHOLD_KB = 10


@dataclass(frozen=True)
class Options:
    codes: str | None  # where a new collection keeps them
    plain: bool  # an ordinary collection of floats, in place of a store
    vector: str | None  # which of a plain collection's vectors
    payload_indexes: dict[str, Any]  # by field; an existing store gets them too
    settings: Settings

    @classmethod
    def of(
        cls,
        *,
        codes: str | None = None,
        plain: bool = False,
        vector: str | None = None,
        payload_indexes: Mapping[str, Any] | None = None,
        **settings: Any,
    ) -> Self:
        """Checked, and with qdrant-client's models turned into plain data."""
        if codes not in (None, "payload", "vector"):
            raise InputError(f'codes must be "payload" or "vector"; got {codes!r}')
        if unknown := settings.keys() - SETTINGS:
            raise InputError(
                f"unknown option {min(unknown)!r}; Qdrant takes codes, payload_indexes, {', '.join(SETTINGS)}"
            )
        if not isinstance(payload_indexes, Mapping | None):
            raise InputError('payload_indexes maps fields to their kinds, as in {"year": "integer"}')
        indexes = {field: as_data(schema) for field, schema in (payload_indexes or {}).items()}
        for field, schema in indexes.items():
            if (schema.get("type") if isinstance(schema, dict) else schema) not in SCHEMAS:
                raise InputError(f"the payload index of {field!r} must be one of {', '.join(SCHEMAS)}; got {schema!r}")
        given = {name: as_data(value) for name, value in settings.items() if value is not None}
        return cls(codes, plain, vector, indexes, given)

    def settings_for(self, vectors: dict[str, VectorSpec], dim: int) -> Settings:
        """The settings, with Qdrant's thresholds scaled to as many points as they mean for float vectors."""
        route = next(spec for spec in vectors.values() if spec.searched)
        size = max(
            int(DEFAULT_THRESHOLD_KB * route.size * BYTES_A_NUMBER[route.datatype] / (4 * dim)), MIN_THRESHOLD_KB
        )
        keys = {"hnsw_config": "full_scan_threshold", "optimizers_config": "indexing_threshold"}
        return self.settings | {name: {key: size, **self.settings.get(name, {})} for name, key in keys.items()}
