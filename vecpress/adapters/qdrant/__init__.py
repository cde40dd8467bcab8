"""Qdrant: on a server through qdrant-client, or in a folder on the engine in qdrant-edge-py.

Importing this package, or its `sizes`, imports neither library.
"""

from typing import Any

from vecpress.adapters.common.adapter import DatabaseAdapter
from vecpress.adapters.common.plain import DatabaseSource
from vecpress.adapters.locations import Location
from vecpress.adapters.qdrant.connect import connect, through_client
from vecpress.adapters.qdrant.options import Options


def open_adapter(location: Location, *, prefer_grpc: bool = False, **options: Any) -> DatabaseAdapter:
    from vecpress.adapters.qdrant.adapter import QdrantAdapter

    checked = Options.of(**options)
    return QdrantAdapter(connect(location, prefer_grpc), checked)


def client_adapter(client: Any, name: str, **options: Any) -> DatabaseAdapter:
    from vecpress.adapters.qdrant.adapter import QdrantAdapter

    return QdrantAdapter(through_client(client, name), Options.of(**options))


def open_source(location: Location, vector: str | None = None) -> DatabaseSource:
    """A plain collection's records, with its dense vector of that name."""
    return DatabaseSource(open_adapter(location, plain=True, vector=vector))
