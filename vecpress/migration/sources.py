"""From a location to the `Source` that reads it, whatever is there."""

import os
from collections.abc import Collection, Iterator
from contextlib import closing
from importlib import import_module
from pathlib import Path
from typing import Any, TypedDict

import numpy as np

from vecpress import store
from vecpress.adapters.connecting import connect
from vecpress.adapters.locations import Location, parse_location
from vecpress.arrays import Floats, Metric, as_vectors
from vecpress.errors import InputError, MismatchError
from vecpress.migration.batches import with_vectors
from vecpress.records import Batch
from vecpress.sources.base import Source
from vecpress.sources.files import Picks, open_file

Place = str | os.PathLike[str] | Location
DATABASES = ("qdrant", "chroma")


class SourceOptions(TypedDict, total=False):
    """How to read a source: the keywords that `advise`, `migrate` and `verify` share."""

    metric: Metric | None  # by default the source's own
    leave_behind: Collection[str] | None  # the names of what cannot be carried, to go on without it
    vector: str | None  # the column, array, index or named vector to read
    id_column: str | None
    text_column: str | None


def left_behind(options: SourceOptions) -> list[str]:
    names = options.get("leave_behind") or ()
    return [names] if isinstance(names, str) else list(names)


class StoreSource(Source):
    """A vecpress store, decoded. Closing it closes the store."""

    reads_slowly = True

    def __init__(self, opened: store.Store) -> None:
        if (description := opened.description) is None:
            opened.close()
            raise InputError(f"{opened.location} holds no vectors")
        self.store, self.location, self.migration = opened, opened.location, opened.migration
        self.dim, self.metric, self.model = description.dim, description.metric, description.model
        self.codec = description.refine or description.codec  # the one that the vectors are decoded from
        self.lossy = None if self.codec.name == "float32" else self.codec.spec

    def __len__(self) -> int:
        return len(self.store)

    def batches(self, batch_size: int) -> Iterator[Batch]:
        return self.store.batches(batch_size=batch_size)

    def disk_bytes(self) -> int | None:
        return self.store.info().get("disk_bytes")

    def close(self) -> None:
        self.store.close()


def locate(place: Place) -> Location:
    """Like `parse_location`, but the folder of a local store needs no `faiss:` before it."""
    location = parse_location(place)
    if location.kind == "file" and location.path and _is_local_store(location.path):
        return Location("faiss", location.path)
    return location


def open_source(place: Place, options: SourceOptions | None = None, *, unfinished: bool = False) -> Source:
    """Open any source for reading. The target of an unfinished migration is refused, unless `unfinished`."""
    opened = _open(locate(place), options or {})
    source = StoreSource(opened) if isinstance(opened, store.Store) else opened
    if not unfinished:
        check_finished(source)
    return source


def check_finished(source: Source) -> None:
    """Close and refuse the target of an unfinished migration."""
    if source.migration is not None:
        source.close()
        raise MismatchError(
            f"{source.location} is the target of an unfinished migration and may lack records. "
            "Run the same vecpress migrate command again to finish it"
        )


def describe(place: Place, options: SourceOptions) -> dict[str, Any]:
    """A store's `info()`, or as much of it as another source can tell."""
    with _open(locate(place), options) as source:
        if isinstance(source, store.Store):
            return source.info()
        facts = {"location": source.location, "count": len(source), "dim": source.dim, "metric": source.metric}
        return facts | {
            "model": source.model,
            "codec": source.lossy or "none",
            "also_holds": list(source.extras),
            "disk_bytes": source.disk_bytes(),
            "migration": source.migration,
        }


def open_existing(location: Location, *, plain: bool = False) -> store.Store:
    """The store there, finished or not. `plain` opens a database's own collection of floats as one."""
    return store.open(location, create=False, migration={}, **({"plain": True} if plain else {}))


def holds_plain_collection(location: Location) -> bool:
    """Whether a database has a collection there that is not a vecpress store."""
    with closing(connect(location)) as adapter:
        try:
            adapter.load()
        except MismatchError:
            return True
    return False


def read_vectors(place: Place) -> Floats:
    """All the vectors [n, dim] of any source, in memory."""
    with open_source(place) as source:
        parts = [with_vectors(batch).vectors for batch in source.batches(4096)]
        if not sum(map(len, parts)):
            raise InputError(f"{source.location} holds no vectors")
        return as_vectors(np.concatenate(parts), name=f"vectors in {source.location}")


def _open(location: Location, options: SourceOptions) -> Source | store.Store:
    if unknown := options.keys() - SourceOptions.__annotations__.keys():
        raise TypeError(f"unexpected keyword argument {min(unknown)!r}")
    picks = Picks(options.get("vector"), options.get("id_column"), options.get("text_column"))
    if location.kind in DATABASES:
        if holds_plain_collection(location):
            source: Source = import_module(f"vecpress.adapters.{location.kind}").open_source(location, picks.vector)
            return source
    elif location.path and not _is_local_store(location.path):
        return open_file(location.path, picks, faiss=location.kind == "faiss")
    return open_existing(location)


def _is_local_store(path: Path) -> bool:
    if not os.path.isdir(path):  # noqa: PTH112 (Path.is_dir raises for a name that is too long)
        return False
    from vecpress.adapters.local.adapter import is_store

    return is_store(path)
