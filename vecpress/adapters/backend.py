"""A backend: one kind of database, and the locations that name its collections."""

import os
import re
import shlex
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, closing, nullcontext
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple
from urllib.parse import urlsplit

from vecpress.errors import InputError, MismatchError, UnsupportedError

if TYPE_CHECKING:
    from vecpress.adapters.manifest import IndexKind, Manifest
    from vecpress.adapters.protocol import Adapter
    from vecpress.arrays import Floats, Ints, Metric
    from vecpress.records import Content, Id
    from vecpress.sources.base import Picks, Source

FILE = "file"  # the scheme of a plain path
IN_MEMORY = "memory"  # stands for the location of a store that has none
URL = re.compile(r"[a-z][a-z0-9+.-]+://", re.IGNORECASE)


@dataclass(frozen=True)
class Location:
    """A parsed location. Exactly one of `path` and `url` is set. Its text never holds a secret."""

    scheme: str
    path: Path | None = None
    url: str | None = None
    name: str | None = None  # the collection; None for the whole database
    secret: str | None = field(default=None, repr=False, compare=False)  # a password that was cut out of the URL

    def is_same(self, other: "Location") -> bool:
        """Whether both name one place, however its path is spelled."""
        here, there = (location.path and location.path.resolve() for location in (self, other))
        return (here, self.url, self.name) == (there, other.url, other.name)

    def __str__(self) -> str:
        place = str(self.url or self.path)
        scheme = "" if self.scheme == FILE or (self.url and place.startswith(self.scheme)) else f"{self.scheme}:"
        return f"{scheme}{place}" + (f"#{self.name}" if self.name else "")


class Footprint(NamedTuple):
    """The size of a whole collection in its database."""

    ram: int  # the bytes that the database needs in memory to search: vectors, graph and ids
    disk: int


class OwnOption(NamedTuple):
    """A trial of one of the database's own quantizers."""

    name: str
    found: "Ints"  # [n_queries, k] rows of the documents, best first; -1 pads
    seconds: float  # for one query
    ram_per_row: float  # with graph and ids, without text and metadata
    disk_per_row: float
    setting: str  # how to switch it on


class Extras:
    """Carries what a source holds beside one vector a record, such as sparse vectors, into a target."""

    names: Sequence[str] = ()  # those of `Source.extras` that it carries
    options: Mapping[str, Any] = {}  # for `Backend.connect`, when the target is opened

    def copy(self, target: "Adapter", ids: "list[Id]") -> None:
        """Give these records, which were just written, what the source has for them now. Some may be gone there."""

    def differing(self, target: "Adapter", ids: "list[Id]") -> "list[Id]":
        """Those of `ids` whose extras differ between the source and the target."""
        return []


NO_EXTRAS = Extras()


class Backend(ABC):
    """What the entry point group `vecpress.backends` names, by scheme. Its module imports no client library."""

    has_collections = True  # whether a location ends in #name
    carried_key: str | None = None  # its own key in `Manifest.carried`
    plain_needs_vectors = False  # whether an ordinary collection cannot hold a record without a vector
    # The rest is for `advise`.
    has_folders = True  # whether it also runs inside the process, on a folder, where trials can be made
    saves_index = True  # whether a store in a folder keeps a copy of our index there
    process_bytes = 0  # the resident memory that its library adds to a process, with a tiny collection open
    trial_options: Mapping[str, Any] = {}  # for `connect`: makes it build its graph for a few thousand rows too
    # The application's line that changes, with {location}, {place} (the folder or URL) and {name} as Python literals.
    usage = "store = vecpress.open({location})"
    local_usage: str | None = None  # the same, once its collections are in a folder of local stores

    @abstractmethod
    def connect(self, location: Location, *, read_only: bool = False, **options: Any) -> "Adapter":
        """The adapter for one collection. It creates nothing. With `read_only` it changes nothing, however old.

        With `plain=True`, where the backend takes it, the adapter shows an ordinary collection as a store of floats.
        An option that it does not know raises `InputError`.
        """

    def parse(self, scheme: str, rest: str) -> Location:
        """The location `scheme:rest`. By default `rest` is a folder or an HTTP URL, and perhaps `#name`."""
        place, mark, name = rest.rpartition("#") if "#" in rest else (rest, "", "")
        if mark and (not name or not name.isprintable()):
            raise InputError(f"a {scheme} location ends in its collection's name, as in {scheme}:DIR#name")
        if URL.match(place):
            return Location(scheme, url=_http_url(place), name=name or None)
        return Location(scheme, as_path(place), name=name or None)

    def holds(self, folder: Path) -> bool:
        """Whether `folder` is one of this database's."""
        return False

    def collections(self, location: Location) -> list[str]:
        """The names of all collections in the database, plain ones too, without vecpress's own bookkeeping."""
        raise UnsupportedError(f"the collections of {location} cannot be listed")

    def member(self, database: Location, name: str) -> Location:
        """The location of one of `collections`. Without `has_collections`, it is a folder inside the database's."""
        if self.has_collections or database.path is None:
            return replace(database, name=name)
        if name.startswith(".") or Path(name).name != name or "\\" in name:
            raise InputError(f"{name!r} cannot be a folder's name; migrate that collection on its own")
        return replace(database, path=database.path / name)

    def drop(self, location: Location) -> None:
        """Delete a collection that vecpress made, with all of its bookkeeping. The caller has checked that it did."""
        raise UnsupportedError(f"{location} cannot be dropped")

    def new_collection(self, location: Location, replace: bool) -> AbstractContextManager[Location]:
        """A context that gives the place at which to write a store that is to stand at `location` in the end."""
        with closing(self.connect(location)) as adapter:
            is_taken = adapter.load() is not None
        if is_taken and not replace:
            raise InputError(f"there is a store at {location} already; pass replace=True to replace it")
        if is_taken:
            self.drop(location)
        return nullcontext(location)

    def open_source(self, location: Location, picks: "Picks") -> "Source":
        """The records of an ordinary collection, for a migration. It changes nothing."""
        raise UnsupportedError(f"{location} is no vecpress store, and cannot be read")

    def carry_extras(self, source: "Source", names: Sequence[str], plain: bool) -> Extras | None:
        """What carries some of `names`, which are among `source.extras`, into a store here or a `plain` collection."""
        return None

    def default_index(self, location: Location) -> "IndexKind":
        """The kind of index that a new store there would get, told without connecting."""
        return "database" if location.url and self.has_folders else "memory"

    def at(self, place: Location, source: str) -> "Backend":
        """What predicts the sizes and the usage of a copy of `source` at `place`, if the database has several forms."""
        return self

    def footprint(self, manifest: "Manifest", rows: int, contents: "Sequence[Content]", plain: bool) -> Footprint:
        """What that many records take, of which `contents` are a sample: without states and any index of ours."""
        raise UnsupportedError("this database's sizes cannot be predicted")

    def own_options(
        self, location: Location, documents: "Floats", queries: "Floats", metric: "Metric", k: int
    ) -> Iterator[OwnOption]:
        """The answers of its own quantizers to `queries` [n_queries, dim] among `documents` [n, dim], for `advise`."""
        return iter(())


def with_options(make: "Callable[..., Adapter]", *arguments: Any, **options: Any) -> "Adapter":
    """`make(*arguments, **options)`, with an `InputError` for an option that it does not take."""
    import inspect

    try:
        inspect.signature(make).bind(*arguments, **options)
    except TypeError as error:
        raise InputError(f"this store {error}") from None
    return make(*arguments, **options)


def as_path(text: str) -> Path:
    if URL.match(text) or text.startswith("//"):
        raise InputError("only a database's server is reached by URL, after its scheme, as in SCHEME:http://host#name")
    if not text or "\0" in text:
        raise InputError("the location needs a path, as in faiss:./store")
    return Path(os.path.expanduser(text))  # noqa: PTH111 (Path.expanduser raises for an unknown user)


def migrate_command(source: str, *options: str, target: str | None = None) -> str:
    """The command that copies `source` into a new store, by default one beside it."""
    return shlex.join(["vecpress", "migrate", source, target or f"{source.rstrip('/')}-small", *options])


class PlainCollectionError(MismatchError):
    """The location holds something that vecpress did not write."""


def plain_collection(location: str, target: str | None = None) -> PlainCollectionError:
    """The refusal to open an ordinary collection as a store."""
    command = migrate_command(location, target=target)
    return PlainCollectionError(f"{location} holds plain vectors, not a vecpress store. To compress it, run: {command}")


def _http_url(text: str) -> str:
    """The messages never repeat the URL, which may hold a secret."""
    if "@" in text or "?" in text or "#" in text:
        raise InputError(
            "a location's URL cannot hold a user, a password or a query; API keys come from the environment"
        )
    try:
        parts = urlsplit(text)
        usable = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0 and text.isprintable()
    except ValueError:
        usable = False
    if not usable:
        raise InputError("a server's URL must look like http://host:port or https://host:port")
    return text.rstrip("/")
