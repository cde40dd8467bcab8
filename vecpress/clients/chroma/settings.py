"""A collection's name, metadata, configuration and schema, checked and completed as Chroma's engine does it.

A compressed collection keeps them in its manifest, under `CARRIED_KEY`, which is also where a migration puts them.
"""

import ipaddress
import os
import re
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, Self
from uuid import UUID

import orjson
from chromadb.api.collection_configuration import (
    CreateCollectionConfiguration,
    UpdateCollectionConfiguration,
    create_collection_configuration_to_json,
    update_collection_configuration_to_json,
)
from chromadb.api.types import CollectionMetadata, Schema
from chromadb.errors import InvalidArgumentError
from chromadb.types import Collection as CollectionModel

from vecpress.adapters.chroma.settings import CARRIED_KEY, DEFAULT_GRAPH, METRICS, SPACES
from vecpress.adapters.manifest import Manifest
from vecpress.arrays import Metric
from vecpress.store import Store

Json = dict[str, Any]

_HNSW_DEFAULTS: Json = DEFAULT_GRAPH | {"num_threads": os.cpu_count() or 1, "batch_size": 100}
_FIXED = ("space", "ef_construction")  # once the collection exists
_OLD_SPELLINGS = {"ef_construction": "construction_ef", "ef_search": "search_ef", "max_neighbors": "M"}
_METADATA_KEYS = {f"hnsw:{_OLD_SPELLINGS.get(name, name)}": name for name in _HNSW_DEFAULTS}
_NAME = re.compile(r"[a-zA-Z0-9][a-zA-Z0-9._-]{1,510}[a-zA-Z0-9]")
_DEFAULT_SCHEMA = Schema().serialize_to_json()


@dataclass(frozen=True)
class CollectionSettings:
    """What an application sees of a collection beside its name and records. Of `hnsw` only the space has an effect."""

    metadata: Json | None
    hnsw: Json
    embedding_function: Json | None
    schema: Json  # serialized. Its settings of the vector index give way to the two above

    @classmethod
    def new(
        cls, schema: Schema | None, configuration: CreateCollectionConfiguration | None, metadata: Json | None
    ) -> Self:
        """The settings that the arguments of `create_collection` ask for."""
        given = create_collection_configuration_to_json(configuration, metadata) if configuration else {}
        metadata = None if metadata is None else _checked_metadata(metadata)
        hnsw = _HNSW_DEFAULTS | _checked_hnsw(given.get("hnsw") or {})
        if given.get("spann") is not None:  # a single node keeps only the space
            hnsw |= _checked_hnsw({"space": given["spann"].get("space")})
        elif hnsw == _HNSW_DEFAULTS:
            hnsw |= _hnsw_in_metadata(metadata or {})
        settings = cls(metadata, hnsw, _json(given.get("embedding_function")), _DEFAULT_SCHEMA)
        if schema is None or (serialized := _json(schema.serialize_to_json())) == _DEFAULT_SCHEMA:
            return settings
        if hnsw != _HNSW_DEFAULTS or _function_name(settings.embedding_function) not in (None, "default"):
            raise InvalidArgumentError("Cannot set both collection config and schema simultaneously")
        return settings._with_schema(serialized)

    @classmethod
    def of(cls, store: Store | Manifest) -> Self:
        """The settings of a store. One that never was a Chroma collection has the defaults, in its own space."""
        carried = store.carried.get(CARRIED_KEY) or {}
        configuration, schema = carried.get("configuration") or {}, carried.get("schema") or _DEFAULT_SCHEMA
        hnsw = _HNSW_DEFAULTS | (_vector_config(schema).get("hnsw") or {}) | (configuration.get("hnsw") or {})
        hnsw["space"] = SPACES[store.metric]
        return cls(carried.get("metadata"), hnsw, configuration.get("embedding_function"), schema)

    @property
    def metric(self) -> Metric:
        """The store's name for the collection's space."""
        return METRICS[self.hnsw["space"]]

    def modified(self, metadata: Json | None, configuration: UpdateCollectionConfiguration | None) -> Self:
        """The settings after `Collection.modify` with these arguments."""
        given = update_collection_configuration_to_json(configuration) if configuration else {}
        return replace(
            self,
            metadata=self.metadata if metadata is None else _checked_metadata(metadata, removing=True),
            hnsw=self.hnsw | _checked_hnsw(given.get("hnsw") or {}, refused=_FIXED),
            embedding_function=_json(given.get("embedding_function")) or self.embedding_function,
        )

    def carried(self) -> Json:
        """The JSON values for the manifest."""
        schema = _json(self.schema)
        for types in (schema["defaults"], schema["keys"]["#embedding"]):
            config = types["float_list"]["vector_index"]["config"]
            config |= {"hnsw": dict(self.hnsw), "embedding_function": self.embedding_function}
            config["space"] = config["hnsw"].pop("space")
            if self.embedding_function is None:
                del config["embedding_function"]
            config.pop("spann", None)
        schema["defaults"]["sparse_vector"]["sparse_vector_index"]["config"].setdefault("bm25", False)
        hnsw = {name: value for name, value in self.hnsw.items() if name in DEFAULT_GRAPH}
        configuration = {"hnsw": hnsw, "spann": None, "embedding_function": self.embedding_function}
        return {"metadata": self.metadata, "configuration": configuration, "schema": schema}

    def _with_schema(self, schema: Json) -> Self:
        indexes = (types.get("sparse_vector", {}).get("sparse_vector_index", {}) for types in schema["keys"].values())
        if any(index.get("enabled") for index in indexes):
            raise InvalidArgumentError("Invalid schema input: Sparse vector indexing is not enabled in local")
        config = _vector_config(schema)
        hnsw = _HNSW_DEFAULTS | _checked_hnsw({"space": config.get("space"), **(config.get("hnsw") or {})})
        return replace(self, hnsw=hnsw, embedding_function=config.get("embedding_function"), schema=schema)


def collection_model(store: Store | Manifest, id: UUID, name: str, tenant: str, database: str) -> CollectionModel:
    """Chroma's description of the collection `store`, with its `id` and `name`, in a `tenant`'s `database`."""
    shown = _json(CollectionSettings.of(store).carried())
    return CollectionModel(
        id, name, shown["configuration"], shown["schema"], shown["metadata"], store.dim, tenant, database
    )


def check_name(name: str, argument: str = "name") -> None:
    """Refuse a collection's `name` that Chroma refuses, naming the `argument` that held it."""
    expected = None
    if not _NAME.fullmatch(name):
        expected = (
            "containing 3-512 characters from [a-zA-Z0-9._-], starting and ending with a character in [a-zA-Z0-9]. Got:"
        )
    elif ".." in name:
        expected = "that does not contains two consecutive periods (..). Got"
    with suppress(ValueError):
        ipaddress.IPv4Address(name)
        expected = "that is not a valid ip address. Got"
    if expected:
        raise InvalidArgumentError(f"Validation error: {argument}: Expected a name {expected} {name}")


def is_metadata_key(key: str) -> bool:
    """Whether Chroma takes `key` in metadata."""
    return key[:1] not in ("", "#", "$")


def _checked_metadata(metadata: CollectionMetadata, removing: bool = False) -> Json | None:
    if not metadata:
        raise InvalidArgumentError("Validation error: metadata: Metadata cannot be empty")
    kept = {key: value for key, value in metadata.items() if not (removing and value is None)}
    for key, value in kept.items():
        if not isinstance(key, str) or not isinstance(value, str | int | float):
            raise TypeError("argument 'metadata': Cannot convert Python object to MetadataValue")
        if not is_metadata_key(key):
            raise InvalidArgumentError(
                f"Validation error: metadata: Metadata key cannot be empty or start with '#' or '$': {key}"
            )
    return _json(kept) or None


def _checked_hnsw(given: Json, refused: tuple[str, ...] = ()) -> Json:
    for name, value in given.items():
        if name not in _HNSW_DEFAULTS or name in refused:
            known = ", ".join(f"`{known}`" for known in _HNSW_DEFAULTS if known not in refused)
            raise InvalidArgumentError(f"unknown field `{name}`, expected one of {known}")
        if name == "space":
            is_valid = value in list(METRICS)
        else:
            is_valid = type(value) in (int, type(_HNSW_DEFAULTS[name])) and value >= 0
        if value is not None and not is_valid:
            raise InvalidArgumentError(f"invalid value {value!r} for `{name}`")
    return {name: value for name, value in given.items() if value is not None}


def _hnsw_in_metadata(metadata: Json) -> Json:
    try:
        return _checked_hnsw({_METADATA_KEYS[key]: metadata[key] for key in metadata if key.startswith("hnsw:")})
    except (KeyError, InvalidArgumentError) as error:
        raise InvalidArgumentError("Failed to parse hnsw parameters from segment metadata") from error


def _vector_config(schema: Json) -> Json:
    config: Json = schema["keys"]["#embedding"]["float_list"]["vector_index"]["config"]
    return config


def _function_name(function: Json | None) -> str | None:
    return function.get("name") if function else None


def _json(value: Any) -> Any:
    """A copy that shares nothing with the caller's objects."""
    return orjson.loads(orjson.dumps(value, option=orjson.OPT_SERIALIZE_NUMPY))
