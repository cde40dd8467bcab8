"""Chroma, embedded and over HTTP. Importing this package does not import chromadb."""

from collections.abc import Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

from vecpress.adapters.backend import Backend, Footprint, Location, with_options
from vecpress.adapters.chroma import names, sizes
from vecpress.adapters.chroma.database_file import DATABASE_FILE, DUCKDB_FILE
from vecpress.adapters.chroma.settings import CARRIED_KEY
from vecpress.adapters.manifest import Manifest
from vecpress.adapters.protocol import Adapter
from vecpress.records import Content
from vecpress.sources.base import Picks, Source


class ChromaBackend(Backend):
    """The locations `chroma:FOLDER#name` and `chroma:http://host:port#name`."""

    carried_key = CARRIED_KEY
    plain_needs_vectors = True
    process_bytes = 85 * 2**20
    usage = "from vecpress.clients import chroma as chromadb  # and open {place} as before"
    local_usage = "from vecpress.clients import chroma as chromadb; client = chromadb.LocalClient({place})"

    def connect(self, location: Location, *, read_only: bool = False, **options: Any) -> Adapter:
        """The options are `plain`, `hnsw` and, for a server, `timeout` in seconds."""
        from vecpress.adapters.chroma.adapter import ChromaAdapter
        from vecpress.adapters.chroma.connect import connection_to

        connection = connection_to(location, read_only, options.pop("timeout", None))
        try:
            return with_options(ChromaAdapter, connection, location.name, **options)
        except BaseException:
            connection.close()
            raise

    def holds(self, folder: Path) -> bool:
        return (folder / DATABASE_FILE).is_file() or (folder / DUCKDB_FILE).is_file()

    def collections(self, location: Location) -> list[str]:
        from vecpress.adapters.chroma.connect import connection_to

        with closing(connection_to(location)) as connection, connection.failures.during("list"):
            return names.listed(connection.names())

    def drop(self, location: Location) -> None:
        from vecpress.adapters.chroma.bookkeeping import drop_named
        from vecpress.adapters.chroma.connect import connection_to

        with closing(connection_to(location)) as connection, connection.failures.during("drop"):
            drop_named(connection, str(location.name))

    def open_source(self, location: Location, picks: Picks) -> Source:
        from vecpress.adapters.chroma.source import open_source

        return open_source(location, picks)

    def footprint(self, manifest: Manifest, rows: int, contents: Sequence[Content], plain: bool) -> Footprint:
        return sizes.footprint(manifest, rows, contents, plain)
