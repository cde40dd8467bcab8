"""A collection's own settings: its metadata, its embedding function and its graph's. A migration carries them."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

from vecpress.adapters.common.format_1_note import NOTE_KEY
from vecpress.adapters.manifest import Manifest
from vecpress.arrays import Metric

CARRIED_KEY = "chroma"
FORMAT_1_STATE_KEY = "vecpress_state"
# What stands in place of the note of format 1, so that a release which reads only that asks to be upgraded.
NEWER_NOTE = '{"format": 2}'
SPACES: dict[Metric, str] = {"cosine": "cosine", "dot": "ip", "l2": "l2"}
METRICS = {space: metric for metric, space in SPACES.items()}
SPACE_KEY = "hnsw:space"
DEFAULT_GRAPH: dict[str, Any] = {
    "space": "l2",
    "ef_construction": 100,
    "ef_search": 100,
    "max_neighbors": 16,
    "resize_factor": 1.2,
    "sync_threshold": 1000,
}
# Chroma wants a graph. This is the least one, for embeddings that are only ever fetched by id.
UNSEARCHED_GRAPH = {"max_neighbors": 2, "ef_construction": 1}
FULL_ROUTE_BREADTH = 160  # such a store is meant to give up no answers
_OLDER_NAMES = {"construction_ef": "ef_construction", "search_ef": "ef_search", "M": "max_neighbors"}


def own_metadata(metadata: Mapping[str, Any] | None) -> dict[str, Any] | None:
    """A collection's metadata as its owner wrote them."""
    return {key: value for key, value in (metadata or {}).items() if key not in (NOTE_KEY, FORMAT_1_STATE_KEY)} or None


def carried(
    metadata: Mapping[str, Any] | None, configuration: Mapping[str, Any], schema: Mapping[str, Any] | None
) -> dict[str, Any]:
    """For `Manifest.carried`."""
    own = {"metadata": own_metadata(metadata), "configuration": dict(configuration)}
    return {CARRIED_KEY: own | ({"schema": schema} if schema else {})}


def with_live_settings(manifest: Manifest, collection: Any) -> Manifest:
    """With any change that the owner has made through Chroma's own client to the metadata or the embedding function."""
    own, changes = manifest.carried.get(CARRIED_KEY, {}), {}
    if _changeable(own.get("metadata")) != _changeable(collection.metadata):
        changes["metadata"] = own_metadata(collection.metadata)
    configuration, function = own.get("configuration") or {}, collection.configuration_json.get("embedding_function")
    if function and function.get("type") == "known" and function != configuration.get("embedding_function"):
        changes["configuration"] = {**configuration, "embedding_function": function}
    return replace(manifest, carried=manifest.carried | {CARRIED_KEY: own | changes}) if changes else manifest


def stored_configuration(
    schema: Mapping[str, Any] | None, older: Mapping[str, Any], segment: Mapping[str, Any]
) -> dict[str, Any]:
    """The configuration by which Chroma searches, from the three places in which its releases have kept it."""
    if schema:
        index = schema["keys"]["#embedding"]["float_list"]["vector_index"]["config"]
        graph, function = {**(index.get("hnsw") or {}), "space": index.get("space")}, index.get("embedding_function")
    else:
        graph, function = (older.get("vector_index") or {}).get("hnsw") or {}, older.get("embedding_function")
    graph = {name: graph.get(name) or default for name, default in DEFAULT_GRAPH.items()}
    if graph == DEFAULT_GRAPH:
        named = {_OLDER_NAMES.get(key[5:], key[5:]): value for key, value in segment.items() if key[:5] == "hnsw:"}
        graph = {name: named.get(name, default) for name, default in DEFAULT_GRAPH.items()}
    return {"hnsw": graph, "spann": None, "embedding_function": function}


def space_of(configuration: Mapping[str, Any]) -> str:
    return str((configuration.get("hnsw") or configuration.get("spann") or {}).get("space", "l2"))


def wanted_space(manifest: Manifest, plain: bool) -> str:
    """The space of a collection for that store. Only `l2` and `ip` give embeddings back bit for bit."""
    if plain:
        return SPACES[manifest.metric]
    if manifest.route:
        return manifest.route.space
    return "ip" if manifest.index == "memory" or manifest.metric == "dot" else "l2"


def route_graph(manifest: Manifest) -> dict[str, int]:
    """Where a store's graph differs from Chroma's default. In fewer dimensions, fewer links find as much."""
    if manifest.index == "memory":
        return UNSEARCHED_GRAPH
    if manifest.route is None or manifest.route.kind == "full":
        return {"ef_search": FULL_ROUTE_BREADTH}
    return {"max_neighbors": 14} if manifest.route.bounded else {}


def creation_arguments(manifest: Manifest, plain: bool, hnsw: Mapping[str, Any]) -> dict[str, Any]:
    """For `create_collection`. `hnsw` is the user's own choice for the graph."""
    own, space = manifest.carried.get(CARRIED_KEY, {}), wanted_space(manifest, plain)
    configuration, metadata = own.get("configuration") or {}, own_metadata(own.get("metadata"))
    graph = {name: value for name, value in (configuration.get("hnsw") or {}).items() if name in DEFAULT_GRAPH}
    if plain and metadata and SPACE_KEY in metadata:
        metadata[SPACE_KEY] = space
    if not plain:
        ours = route_graph(manifest)
        breadth = max(graph.get("ef_search") or 0, ours.get("ef_search", DEFAULT_GRAPH["ef_search"]))
        # If every setting were the default, Chroma would take the space from the owner's metadata.
        graph = {**ours, "ef_search": breadth, "resize_factor": 1.25}
    function = _stored_function(own)
    return {
        "configuration": {"hnsw": {**graph, **hnsw, "space": space}, "embedding_function": function},
        "metadata": metadata,
        "embedding_function": None,
    }


def apply_changes(collection: Any, before: Manifest, after: Manifest) -> None:
    """Show Chroma's own clients a change to the carried metadata or embedding function."""
    old, new = (manifest.carried.get(CARRIED_KEY, {}) for manifest in (before, after))
    if _changeable(old.get("metadata")) != _changeable(new.get("metadata")):
        replace_metadata(collection, new.get("metadata"), NOTE_KEY in (collection.metadata or {}))
    function, previous = _stored_function(new), _stored_function(old)
    if function and (previous is None or function.stored != previous.stored):
        with suppress(ValueError):  # once Chroma has stored it, its client tries to build the function
            collection.modify(configuration={"embedding_function": function})


def replace_metadata(collection: Any, metadata: Mapping[str, Any] | None, marked: bool) -> None:
    """Chroma takes no empty metadata, so those are `marked` with the newer note too."""
    own = _changeable(metadata)
    collection.modify(metadata=own | ({NOTE_KEY: NEWER_NOTE} if marked or not own else {}))


def _changeable(metadata: Mapping[str, Any] | None) -> dict[str, Any]:
    """Chroma's `modify` refuses the key of the space."""
    return {key: value for key, value in (own_metadata(metadata) or {}).items() if key != SPACE_KEY}


def _stored_function(own: Mapping[str, Any]) -> "_StoredFunction | None":
    stored = (own.get("configuration") or {}).get("embedding_function") or {}
    return _StoredFunction(stored) if stored.get("type") == "known" else None


class _StoredFunction:
    """Has Chroma store an embedding function's name and settings. Building the real one may need a key or a model."""

    def __init__(self, stored: Mapping[str, Any]) -> None:
        self.stored = stored
        self.name = lambda: stored["name"]  # type: ignore[method-assign]

    @staticmethod
    def name() -> str:
        """Chroma registers the class under this name, which must not displace the real function."""
        return "vecpress-stored"

    def get_config(self) -> Any:
        return self.stored.get("config") or {}

    def validate_config(self, config: Any) -> None:
        pass

    def validate_config_update(self, old: Any, new: Any) -> None:
        pass

    def is_legacy(self) -> bool:
        return False

    def supported_spaces(self) -> list[str]:
        return list(METRICS)
