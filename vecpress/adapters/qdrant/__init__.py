"""Qdrant: on a server or in its own folder through qdrant-client, or in a folder on the engine in qdrant-edge-py.

Importing this package imports neither library.
"""

from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from vecpress.adapters.backend import Backend, Extras, Footprint, Location, OwnOption
from vecpress.adapters.qdrant.folders import is_client_folder, shard_names
from vecpress.errors import InputError

if TYPE_CHECKING:
    from vecpress.adapters.manifest import Manifest
    from vecpress.adapters.qdrant.adapter import QdrantAdapter
    from vecpress.arrays import Floats, Metric
    from vecpress.records import Content
    from vecpress.sources.base import Picks, Source

CARRIED_KEY = "qdrant"
_CONNECTING = ("prefer_grpc", "timeout", "client_folder")


class QdrantBackend(Backend):
    carried_key = CARRIED_KEY
    process_bytes = 25_000_000
    trial_options = {  # noqa: RUF012
        "optimizers_config": {"indexing_threshold": 10},
        "hnsw_config": {"full_scan_threshold": 10},
    }

    def connect(self, location: Location, *, read_only: bool = False, **options: Any) -> "QdrantAdapter":
        from vecpress.adapters.qdrant.adapter import QdrantAdapter
        from vecpress.adapters.qdrant.connect import connect
        from vecpress.adapters.qdrant.options import Options

        connecting = {name: options.pop(name) for name in _CONNECTING if name in options}
        checked = Options.of(read_only, options)
        return QdrantAdapter(connect(location, read_only, **connecting), checked)

    def holds(self, folder: Path) -> bool:
        return is_client_folder(folder) or bool(shard_names(folder))

    def collections(self, location: Location) -> list[str]:
        from vecpress.adapters.qdrant.catalog import STATES_SUFFIX
        from vecpress.adapters.qdrant.connect import client_listing, connect

        if (folder := location.path) is None:
            with closing(connect(replace(location, name="any"))) as transport, transport.failures.during("list"):
                return transport.names()  # type: ignore[attr-defined, no-any-return]
        if not folder.is_dir():
            raise InputError(f"there is no folder at {location}")
        names = {*shard_names(folder), *client_listing(folder)["collections"]}
        return sorted(name for name in names if not name.endswith(STATES_SUFFIX))

    def drop(self, location: Location) -> None:
        from vecpress.adapters.qdrant.catalog import read_again
        from vecpress.adapters.qdrant.connect import connect

        with closing(connect(location)) as transport, transport.failures.during("drop"):
            header = read_again(transport).header
            transport.drop(header.states_at if header else None)

    def open_source(self, location: Location, picks: "Picks") -> "Source":
        from vecpress.adapters.qdrant.source import QdrantSource

        return QdrantSource(location, picks)

    def carry_extras(self, source: "Source", names: Sequence[str], plain: bool) -> Extras | None:
        from vecpress.adapters.qdrant.other_vectors import OtherVectors

        return OtherVectors.of(source, names)

    def at(self, place: Location, source: str) -> Backend:
        if place.path is None:
            return _Server()
        origin = self.parse("qdrant", source.removeprefix("qdrant:")).path if source.startswith("qdrant:") else None
        return _ClientFolder() if any(each and is_client_folder(each) for each in (place.path, origin)) else self

    def footprint(self, manifest: "Manifest", rows: int, contents: "Sequence[Content]", plain: bool) -> Footprint:
        from vecpress.adapters.qdrant.sizes import footprint

        return footprint(manifest, rows, contents, plain)

    def own_options(
        self, location: Location, documents: "Floats", queries: "Floats", metric: "Metric", k: int
    ) -> Iterator[OwnOption]:
        from vecpress.adapters.qdrant.quantizers import own_options

        return iter(own_options(documents, queries, metric, k))


class _Server(QdrantBackend):
    process_bytes = 80_000_000
    usage = "from vecpress.clients.qdrant import QdrantClient  # and the collection {name}"


class _ClientFolder(_Server):
    saves_index = False
    usage = "from vecpress.clients.qdrant import QdrantClient; client = QdrantClient(path={place})"

    def footprint(self, manifest: "Manifest", rows: int, contents: "Sequence[Content]", plain: bool) -> Footprint:
        from vecpress.adapters.qdrant.sizes import local_mode_footprint

        return local_mode_footprint(manifest, rows, contents, plain)

    def own_options(
        self, location: Location, documents: "Floats", queries: "Floats", metric: "Metric", k: int
    ) -> Iterator[OwnOption]:
        """The local mode ignores datatypes and quantization."""
        return iter(())
