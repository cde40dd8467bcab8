"""PostgreSQL: stores that need no extension, and pgvector's tables as sources and exports."""

import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from typing import TYPE_CHECKING, Any

from vecpress.adapters.backend import Backend, Footprint, Location, OwnOption, with_options
from vecpress.adapters.postgres.urls import parse_url
from vecpress.errors import InputError
from vecpress.extras import requires_extra

if TYPE_CHECKING:
    from vecpress.adapters.manifest import Manifest
    from vecpress.adapters.postgres.connections import Connections
    from vecpress.adapters.protocol import Adapter
    from vecpress.arrays import Floats, Metric
    from vecpress.records import Content
    from vecpress.sources.base import Picks, Source


class PostgresBackend(Backend):
    """The locations `postgresql://user@host/database#table`."""

    carried_key = "postgres"
    has_folders = False
    process_bytes = 14 * 2**20

    def parse(self, scheme: str, rest: str) -> Location:
        return parse_url(scheme, rest)

    def connect(self, location: Location, *, read_only: bool = False, **options: Any) -> "Adapter":
        return with_options(_connect, location, read_only, **options)

    def collections(self, location: Location) -> list[str]:
        with closing(_connections(location)) as connections:
            from vecpress.adapters.postgres import catalog

            return catalog.collections(connections)

    def drop(self, location: Location) -> None:
        with closing(_connections(location)) as connections:
            from vecpress.adapters.postgres import catalog

            catalog.drop(connections)

    @contextmanager
    def new_collection(self, location: Location, replace: bool) -> Iterator[Location]:
        with closing(self.connect(location)) as adapter:
            is_replaced = replace and adapter.load() is not None
        if not is_replaced:
            with super().new_collection(location, replace) as place:
                yield place
            return
        from vecpress.adapters.postgres import catalog

        with closing(_connections(location)) as connections, catalog.replacement(connections) as draft:
            yield draft

    def open_source(self, location: Location, picks: "Picks") -> "Source":
        with requires_extra("postgres"):
            from vecpress.adapters.postgres.source import PgvectorSource
        return PgvectorSource(location, picks)

    def footprint(self, manifest: "Manifest", rows: int, contents: "Sequence[Content]", plain: bool) -> Footprint:
        from vecpress.adapters.postgres.sizes import footprint

        return footprint(manifest, rows, contents, plain)

    def own_options(
        self, location: Location, documents: "Floats", queries: "Floats", metric: "Metric", k: int
    ) -> Iterator[OwnOption]:
        with closing(_connections(location)) as connections:
            from vecpress.adapters.postgres.quantizers import own_options

            yield from own_options(connections, documents, queries, metric, k)


def _connections(location: Location, timeout: float | None = None) -> "Connections":
    with requires_extra("postgres"):
        from vecpress.adapters.postgres.connections import Connections
    return Connections.to(location, timeout)


def _connect(
    location: Location,
    read_only: bool,
    /,
    *,
    plain: bool = False,
    vector: str | None = None,
    timeout: float | None = None,
    cache: str | os.PathLike[str] | None = None,
) -> "Adapter":
    if (cache if plain else vector) is not None:
        raise InputError("cache is an option of a store, and vector one of a plain table")
    with ExitStack() as stack:
        connections = stack.enter_context(closing(_connections(location, timeout)))
        from vecpress.adapters.postgres.adapter import PostgresAdapter
        from vecpress.adapters.postgres.export import PgvectorAdapter

        adapter = (
            PgvectorAdapter(connections, vector)
            if plain
            else PostgresAdapter(connections, read_only=read_only, cache=cache)
        )
        stack.pop_all()
        return adapter
