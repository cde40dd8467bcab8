"""Finds a location's backend by its scheme: among ours, and then among the entry points of other packages."""

import os
import re
from collections.abc import Iterator
from functools import cache
from importlib.metadata import EntryPoint, entry_points
from typing import Any

from vecpress.adapters.backend import FILE, Backend, Location, as_path, plain_collection
from vecpress.adapters.protocol import Adapter
from vecpress.errors import InputError

GROUP = "vecpress.backends"
LOCAL = "faiss"  # the scheme of the store that needs no database, which also serves when there is no location
BUILT_IN = {
    LOCAL: "vecpress.adapters.local:LocalBackend",
    "chroma": "vecpress.adapters.chroma:ChromaBackend",
    "qdrant": "vecpress.adapters.qdrant:QdrantBackend",
    "postgresql": "vecpress.adapters.postgres:PostgresBackend",
    "postgres": "vecpress.adapters.postgres:PostgresBackend",
}
_SCHEME = re.compile(r"([a-z][a-z0-9+._-]+):(.*)", re.IGNORECASE | re.DOTALL)

Place = str | os.PathLike[str] | Location


@cache
def find_backend(scheme: str) -> Backend | None:
    ours = [EntryPoint(scheme, BUILT_IN[scheme], GROUP)] if scheme in BUILT_IN else []
    for point in ours or entry_points(group=GROUP, name=scheme):
        backend: Backend = point.load()()
        return backend
    return None


def backends() -> Iterator[tuple[str, Backend]]:
    """Every installed backend, with its scheme."""
    for scheme in dict.fromkeys([*BUILT_IN, *sorted(entry_points(group=GROUP).names)]):
        if backend := find_backend(scheme):
            yield scheme, backend


def backend_of(location: Location) -> Backend:
    if location.scheme != FILE and (backend := find_backend(location.scheme)):
        return backend
    schemes = ", ".join(f"{scheme}:" for scheme, _ in backends())
    raise InputError(f"a store's location begins with one of {schemes} as in {LOCAL}:{location}")


def parse_location(location: Place) -> Location:
    """Read `SCHEME:...` as that backend does, and anything else as a plain path."""
    if isinstance(location, Location):
        return location
    if isinstance(location, os.PathLike):
        return Location(FILE, as_path(os.fspath(location)))
    if not isinstance(location, str):
        raise InputError(f"a location must be a string or a path, not {type(location).__name__}")
    if (found := _SCHEME.fullmatch(location)) and (backend := find_backend(found[1].lower())):
        return backend.parse(found[1].lower(), found[2])
    return Location(FILE, as_path(location))


def connect(location: Place | None, **options: Any) -> Adapter:
    """The adapter for one collection, or with no location for a new one in memory. It creates nothing."""
    place = Location(LOCAL) if location is None else parse_location(location)
    if place.scheme == FILE and place.path and os.path.isfile(place.path):  # noqa: PTH113 (is_file raises if too long)
        raise plain_collection(str(place), f"{LOCAL}:{place.path.with_suffix('')}-small")
    backend = backend_of(place)
    if backend.has_collections and place.name is None:
        raise InputError(f"the location must end in its collection's name, as in {place}#name")
    return backend.connect(place, **options)
