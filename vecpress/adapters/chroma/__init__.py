"""Chroma, embedded and over HTTP. Importing this package, or its `sizes`, does not import chromadb."""

from collections.abc import Mapping
from typing import Any

from vecpress.adapters.common.adapter import DatabaseAdapter
from vecpress.adapters.common.plain import DatabaseSource
from vecpress.adapters.locations import Location
from vecpress.errors import InputError


def open_adapter(location: Location, *, plain: bool = False, hnsw: Mapping[str, Any] | None = None) -> DatabaseAdapter:
    from vecpress.adapters.chroma.adapter import ChromaAdapter
    from vecpress.adapters.chroma.connect import connect

    return ChromaAdapter(connect(location), str(location.name), plain, hnsw)


def client_adapter(
    client: Any, name: str, *, plain: bool = False, hnsw: Mapping[str, Any] | None = None
) -> DatabaseAdapter:
    from vecpress.adapters.chroma.adapter import ChromaAdapter
    from vecpress.adapters.chroma.connect import Connection

    return ChromaAdapter(Connection(client, name), name, plain, hnsw)


def open_source(location: Location, vector: str | None = None) -> DatabaseSource:
    """A plain collection's records."""
    if vector is not None:
        raise InputError(f"Chroma has one embedding a record, so {location} has no vector named {vector!r}")
    return DatabaseSource(open_adapter(location, plain=True))
