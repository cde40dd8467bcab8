"""From a location to the `Source` that reads it, whatever is there."""

import os
from collections.abc import Collection, Iterator, Sequence
from contextlib import closing
from typing import Any, Literal, TypedDict

import numpy as np
import orjson

from vecpress import store
from vecpress.adapters.backend import FILE, Location, PlainCollectionError
from vecpress.adapters.registry import LOCAL, Place, backend_of, connect, parse_location
from vecpress.adapters.rows import FLOAT_TAG, TAG_BYTES, Rows
from vecpress.arrays import Floats, Metric, as_vectors
from vecpress.errors import InputError, MismatchError
from vecpress.migration.batches import CodedBatch, with_vectors
from vecpress.migration.hashing import canonical
from vecpress.sources.base import Picks, Source
from vecpress.sources.files import FAISS_SUFFIXES, open_file

BASELINE = "sync"  # the key in `Manifest.carried` under which a target remembers its last pass
PICKS = ("vector", "id_column", "text_column", "bytes_as")


class SourceOptions(TypedDict, total=False):
    """How to read a source: the keywords that `advise`, `migrate` and `verify` share.

    Attributes:
        metric: "cosine", "dot" or "l2". By default it is the source's own.
        leave_behind: The names of what cannot be carried, to go on without it: a further vector, a metadata key,
            "unreadable" or "vectorless".
        vector: The column, array, index or named vector to read, if there are several.
        id_column: The column or key that holds the ids.
        text_column: The column or key that holds the text.
        bytes_as: Whether a file's vectors of bytes are "numbers" or packed "bits".
    """

    metric: Metric | None
    leave_behind: Collection[str] | None
    vector: str | None
    id_column: str | None
    text_column: str | None
    bytes_as: Literal["numbers", "bits"] | None


def left_behind(options: SourceOptions) -> list[str]:
    names = options.get("leave_behind") or ()
    return [names] if isinstance(names, str) else list(names)


def flag(option: str) -> str:
    """A keyword as the command line spells it."""
    return f"--{option.replace('_', '-')}"


class StoreSource(Source):
    """A vecpress store, decoded. Closing it closes the store."""

    reads_slowly = True

    def __init__(self, opened: store.Store) -> None:
        self.store, self.location, self.migration = opened, opened.location, opened.migration
        self.dim, self.metric, self.model = opened.dim or 0, opened.metric, opened.model
        self.carried = {key: value for key, value in opened.carried.items() if key != BASELINE}
        specs = [it.refine or it.spec for it in opened.manifest.codecs.values()] if opened.manifest else []
        self.lossy = ", ".join(dict.fromkeys(spec for spec in specs if spec != "float32")) or None
        self.extras = self._details.get("also_holds", ())
        self.tags = set(opened.manifest.codecs if opened.manifest else ())

    def __len__(self) -> int:
        return len(self.store)

    def batches(self, batch_size: int) -> Iterator[CodedBatch]:
        return map(self.decoded, filter(None, self.store.stored(batch_size=batch_size)))

    def decoded(self, rows: Rows) -> CodedBatch:
        """Stored rows with their vectors. A damaged code gives a row of NaN."""
        has_vector = np.array([code is not None for code in rows.codes], bool)
        codes = [code for code in rows.codes if code is not None]
        present = self.store.codebook.decode(codes) if codes else np.empty((0, self.store.dim or 0), np.float32)
        vectors = present
        if len(codes) < len(rows):
            vectors = np.zeros((len(rows), present.shape[1]), np.float32)
            vectors[has_vector] = present
        documents, metadata = [it[1] for it in rows.contents], [it[2] for it in rows.contents]
        return CodedBatch(
            rows.ids, vectors, documents, metadata, None if vectors is present else has_vector, rows.codes
        )

    def as_stored(self, vectors: Floats, tag: bytes) -> Floats:
        """What `vectors` [n, dim] decode to, once the codec of that tag has encoded them."""
        if tag == FLOAT_TAG or (coder := self.store.codebook.coder(tag)) is None:
            return self.store.adapter.rounded(vectors)
        return coder.finest.decode(coder.finest.encode(vectors))

    def version(self) -> str | None:
        feed, manifest = self.store.adapter.feed, self.store.manifest
        return canonical([manifest.uid, feed.cursor()]).decode() if manifest and feed and feed.sees_edits else None

    def is_unchanged_since(self, version: str | None) -> bool:
        """Whether the store can tell that no record has been written since it had that `version`."""
        if version is None or (now := self.version()) is None:
            return False
        (uid, cursor), feed = orjson.loads(version), self.store.adapter.feed
        if version == now or not (feed and feed.durable and uid == orjson.loads(now)[0]):
            return version == now
        changes = feed.since(cursor)  # a cursor may also move for writes to other collections
        return changes is not None and not changes.written and not changes.deleted

    def disk_bytes(self) -> int | None:
        return self._details.get("disk_bytes")

    def close(self) -> None:
        self.store.close()

    @property
    def _details(self) -> dict[str, Any]:
        return self.store.adapter.details() if self.store.manifest else {}


def tag_of(code: bytes | None) -> bytes:
    """Which codec made a stored code; empty for a record without a vector."""
    return code[:TAG_BYTES] if code else b""


def locate(place: Place) -> Location:
    """Like `parse_location`, but the folder of a local store needs no scheme before it."""
    location = parse_location(place)
    as_store = Location(LOCAL, location.path)
    return as_store if location.scheme == FILE and not is_file(as_store) else location


def is_file(location: Location) -> bool:
    """Whether a source is a file, or a folder of files, rather than a store or a database's collection."""
    if location.scheme != LOCAL or location.path is None:
        return location.scheme == FILE
    return not backend_of(location).holds(location.path)


def is_stock_file(location: Location) -> bool:
    """Whether a target is to be a FAISS file rather than a store's folder."""
    if location.scheme not in (FILE, LOCAL) or (path := location.path) is None or path.is_dir():
        return False
    return path.suffix.lower() in FAISS_SUFFIXES or (location.scheme == LOCAL and path.exists())


def members(location: Location) -> dict[str, Location] | None:
    """The collections by name, if `location` is a whole database or a folder of local stores; otherwise None."""
    if location.scheme == FILE or location.name is not None:
        return None
    backend = backend_of(location)
    if not backend.has_collections and not (is_file(location) and os.path.isdir(location.path or "")):  # noqa: PTH112
        return None
    if location.path and not os.path.isdir(location.path):  # noqa: PTH112
        raise InputError(f"there is no folder at {location}")
    found = {name: backend.member(location, name) for name in sorted(backend.collections(location))}
    return found if found or backend.has_collections else None


def open_source(place: Place, options: SourceOptions | None = None, *, unfinished: bool = False) -> Source:
    """Open a file, a plain collection or a store for reading. Nothing is changed.

    Args:
        place: Its location.
        options: Which columns to read, where the source does not say.
        unfinished: Whether the target of an unfinished migration may be opened too.

    Returns:
        The source, which the caller closes.

    Raises:
        InputError: There is nothing to read there, or an option does not apply to it.
        MismatchError: It is the target of an unfinished migration.
    """
    source = _open(locate(place), options or {})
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
        if isinstance(source, StoreSource):
            return source.store.info()
        facts = {"location": source.location, "count": len(source), "dim": source.dim or None, "metric": source.metric}
        return facts | {
            "model": source.model,
            "codec": source.lossy or "none",
            "columns": dict(source.columns),
            "also_holds": list(source.extras),
            "disk_bytes": source.disk_bytes(),
            "migration": source.migration,
        }


def open_existing(location: Location, **options: Any) -> StoreSource:
    """The store there, finished or not, for reading. With `plain=True`, a database's own collection of floats."""
    options.setdefault("read_only", True)
    opened = store.open(location, create=False, migration={}, **options)
    try:
        return StoreSource(opened)
    except BaseException:
        opened.close()
        raise


def holds_plain_collection(location: Location) -> bool:
    """Whether a database has a collection there that is not a vecpress store."""
    if is_file(location):
        return False
    with closing(connect(location, read_only=True)) as adapter:
        try:
            adapter.load()
        except PlainCollectionError:
            return True
    return False


def read_vectors(place: Place) -> Floats:
    """Read all the vectors of any source into memory.

    Args:
        place: The source's location.

    Returns:
        The vectors, float32 [n, dim].

    Raises:
        InputError: It has none, or one of them is not finite.
    """
    with open_source(place) as source:
        parts = [with_vectors(batch).vectors for batch in source.batches(4096)]
        if not sum(map(len, parts)):
            raise InputError(f"{source.location} holds no vectors")
        return as_vectors(np.concatenate(parts), name=f"vectors in {source.location}")


def check_keywords(options: SourceOptions) -> None:
    if unknown := options.keys() - SourceOptions.__annotations__.keys():
        raise TypeError(f"unexpected keyword argument {min(unknown)!r}")


def _open(location: Location, options: SourceOptions) -> Source:
    check_keywords(options)
    given: dict[str, Any] = {name: value for name in PICKS if (value := options.get(name)) is not None}
    if (collections := members(location)) is not None:
        example = next(iter(collections.values()), None)
        holds = f"{', '.join(collections)}. Name one, as in {example}" if example else "no collections"
        raise InputError(f"{location} is a whole database, which holds {holds}")
    if is_file(location) and location.path:
        return open_file(location.path, Picks(**given), faiss=location.scheme == LOCAL)
    if holds_plain_collection(location):
        _refuse(given, ["bytes_as"], location)
        return backend_of(location).open_source(location, Picks(**given))
    _refuse(given, ["id_column", "text_column", "bytes_as"], location)
    return open_existing(location, **given)


def _refuse(given: Collection[str], options: Sequence[str], location: Location) -> None:
    for option in options:
        if option in given:
            raise InputError(f"{flag(option)} does not apply to {location}")
