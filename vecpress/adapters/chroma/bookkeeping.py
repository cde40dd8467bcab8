"""What a store keeps beside its records, and how collections are made, replaced and dropped with it.

A collection's metadata belong to its owner, who may replace them all at once. Chroma also reads them again for every
call, at over a millisecond a megabyte. So the manifest and the states lie in the metadata of empty collections, which
are named after the id of the store's own.
"""

import base64
import secrets
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any, Self

import numpy as np

from vecpress import blobs
from vecpress.adapters import format_1
from vecpress.adapters.chroma import names, settings
from vecpress.adapters.chroma.connect import connection_of
from vecpress.adapters.chroma.connection import ClientAPI, Collection, Connection, NotFoundError
from vecpress.adapters.chroma.embedded import LOCK_FILE
from vecpress.adapters.chroma.layouts import Layout
from vecpress.adapters.chroma.names import is_bookkeeping as is_bookkeeping
from vecpress.adapters.chroma.records import Records
from vecpress.adapters.common.batches import by_count
from vecpress.adapters.common.format_1_note import NOTE_KEY, PLAIN, Note
from vecpress.adapters.manifest import Manifest, RouteSpec, States
from vecpress.adapters.protocol import SCAN_BATCH
from vecpress.adapters.rows import TAG_BYTES
from vecpress.errors import FormatError

STATE_PART_LENGTH = 16 * 2**20  # characters of base64 that one request carries


@dataclass(frozen=True)
class Companion:
    """The manifest and the layout, which are replaced together."""

    manifest: Manifest
    layout: Layout

    @classmethod
    def from_metadata(cls, metadata: Mapping[str, Any]) -> Self:
        with blobs.malformed("manifest"):
            return cls(Manifest.from_json(metadata["manifest"]), Layout.from_json(metadata["layout"]))

    def to_metadata(self) -> dict[str, str]:
        return {"manifest": self.manifest.to_json(), "layout": self.layout.to_json()}


def read_companion(connection: Connection, collection_id: str) -> Companion | None:
    found = connection.metadata_of(names.companion_name(collection_id))
    return Companion.from_metadata(found[1]) if found else None


def save_companion(connection: Connection, collection_id: str, companion: Companion) -> None:
    name = names.companion_name(collection_id)
    if existing := connection.find(name):
        connection.check_turn()
        connection.call(existing.modify, metadata=companion.to_metadata())
    else:
        connection.create(name, metadata=companion.to_metadata())


def save_states(connection: Connection, collection_id: str, states: States) -> None:
    """A state's first part is written last, and says how many there are."""
    for name, state in states.items():
        text = base64.b64encode(state).decode()
        parts = by_count(len(text), STATE_PART_LENGTH) or [slice(0)]
        for number, part in reversed(list(enumerate(parts))):
            if not connection.find(part_name := _state_name(collection_id, name, number)):
                connection.create(part_name, metadata={"state": text[part], "name": name, "parts": len(parts)})


def read_state(connection: Connection, collection_id: str, name: str) -> bytes | None:
    if not (first := connection.metadata_of(_state_name(collection_id, name, 0))):
        return None
    with blobs.malformed("codec"):
        others = (_needed(connection, _state_name(collection_id, name, part)) for part in range(1, first[1]["parts"]))
        return base64.b64decode("".join(metadata["state"] for metadata in (first[1], *others)))


def saved_states(connection: Connection, collection_id: str) -> States:
    """All of them, also those that the manifest does not list."""
    prefix = f"{names.companion_name(collection_id)}-state-"
    listed = {each.metadata["name"] for each in connection.collections() if each.name.startswith(prefix)}
    return {name: state for name in listed if (state := read_state(connection, collection_id, name)) is not None}


def note_of(metadata: Mapping[str, Any] | None) -> Note | None:
    """The note of a collection of format 1."""
    text = (metadata or {}).get(NOTE_KEY, settings.NEWER_NOTE)
    return None if text == settings.NEWER_NOTE else Note.from_text(text)


def read_format_1(connection: Connection, metadata: Mapping[str, Any], note: Note) -> tuple[Companion, States]:
    """What a store of format 1 would have in its companion, and its states."""
    if note.layout not in ("embedding", "metadata"):
        raise FormatError(f"{connection.failures.location} has the unknown layout {note.layout!r}")
    with blobs.malformed("collection note"):
        parts = (_needed(connection, f"vecpress-codec-{note.digest}-{part}") for part in range(note.companions))
        text = "".join(each.get(settings.FORMAT_1_STATE_KEY, "") for each in (metadata, *parts))
        manifest, states, tag = _converted(replace(note, migration=None), base64.b64decode(text))
    layout = Layout.planned(manifest, "format-1-embedding" if note.layout == "embedding" else "metadata")
    layout = replace(layout, kinds=[(tag.hex(), layout.size)], list_fields=None)
    return Companion(replace(manifest, migration=note.migration), layout), states


def plain_companion(collection: Collection, dim: int | None, space: str, kept: Companion | Note | None) -> Companion:
    """An ordinary collection as a store of floats. Something is `kept` of one that a migration writes or wrote."""
    metric = settings.METRICS[space]
    carried = settings.carried(collection.metadata, collection.configuration_json, None)
    manifest = Manifest(index="database", metric=metric, codec="float32", carried=carried)
    if isinstance(kept, Companion):
        manifest = kept.manifest
    elif kept:
        manifest, dim = replace(manifest, migration=kept.migration), kept.dim
    if dim and not manifest.dim:
        route = RouteSpec(
            name="route-000000", kind="full", width=dim, space="ip" if metric == "dot" else "l2", bounded=False
        )
        manifest = replace(manifest, dim=dim, code_size=TAG_BYTES + 4 * dim, route=route)
    manifest = replace(manifest, uid=collection.id.hex)
    return Companion(manifest, replace(Layout.planned(manifest, "plain"), ids=plain_ids(kept)))


def plain_ids(kept: Companion | Note | None) -> str:
    """How an ordinary collection spells its ids."""
    if isinstance(kept, Note):
        return {None: "undecided", True: "numerals", False: "marked"}[kept.integer_ids]
    return kept.layout.ids if kept else "text"


def is_plain(kept: Companion | Note | None) -> bool:
    return kept is None or (kept.layout.place if isinstance(kept, Companion) else kept.layout) == PLAIN


def find_current(connection: Connection, name: str) -> Collection | None:
    """The collection of that name, also while `replacing` changes it for its copy or if that was cut short."""
    return connection.find(name) or connection.find(names.retired_name(name)) or connection.find(name)


@contextmanager
def replacing(
    connection: Connection,
    name: str,
    old: Collection | None,
    may_swap: Callable[[], bool] = lambda: True,
    **arguments: Any,
) -> Iterator[Collection]:
    """A new collection to fill, which then takes the name in place of `old`. The caller keeps other writers out.

    It is given up if `may_swap` says no once the old one has lost its name.
    """
    for leftover in map(connection.find, (names.draft_name(name), names.retired_name(name))):
        if leftover and not (old and leftover.id == old.id):
            drop(connection, leftover)
    draft = connection.create(names.draft_name(name), **arguments)
    try:
        yield draft
        if old:
            connection.call(old.modify, names.retired_name(name))
        standing = draft if may_swap() else old or draft
        connection.call(standing.modify, name)
    except Exception:
        with suppress(Exception):  # or the next attempt does
            if unfinished := connection.find(names.draft_name(name)):
                drop(connection, unfinished)
        raise
    if old:
        drop(connection, old if standing is draft else draft)


def drop(connection: Connection, collection: Collection) -> None:
    """Delete a collection, and then what it owns."""
    if not names.owner_of(collection.name):
        _delete_lists(connection, collection)
    connection.delete(collection)
    if not names.owner_of(collection.name):
        sweep(connection, note_of(collection.metadata))


def sweep(connection: Connection, former: Note | None = None) -> None:
    """Delete the bookkeeping of collections that are gone, and the codec of a `former` note if no other names it."""
    everything = connection.collections()
    ids, notes = (
        {each.id for each in everything},
        "".join(str((each.metadata or {}).get(NOTE_KEY)) for each in everything),
    )
    for each in everything:
        is_unused_codec = (
            former and former.digest not in notes and each.name.startswith(f"vecpress-codec-{former.digest}-")
        )
        owner = names.owner_of(each.name)
        if (owner and owner not in ids and not connection.find_by_id(owner)) or is_unused_codec:
            with suppress(NotFoundError):
                connection.delete(each)


def drop_named(connection: Connection, name: str) -> None:
    """Delete any collection with all its bookkeeping, or just that if the collection is gone."""
    with connection.exclusive(names.key_of(name)):
        for each in (names.draft_name(name), names.retired_name(name), name):
            if found := connection.find(each):
                drop(connection, found)
        sweep(connection)
        if connection.folder and not any(map(is_bookkeeping, connection.names())):
            with suppress(OSError):  # Windows keeps an open file
                (connection.folder / LOCK_FILE).unlink()


def keeps_embeddings(connection: Connection, space: str) -> bool:
    """Whether this Chroma gives embeddings back bit for bit. Its makers don't promise that, so it is tried."""
    bits = np.random.default_rng(0).integers(0, 2**24, (8, 16), np.uint32)
    bits |= np.array([0x22, 0x3C, 0x3F, 0xBE], np.uint32).repeat(4) << 24  # tiny, small, near 1 and negative
    ids = list("01234567")
    probe = connection.create(f"vecpress-probe-{secrets.token_hex(8)}", configuration={"hnsw": {"space": space}})
    try:
        connection.call(probe.add, ids, bits.view(np.float32))
        read = connection.call(probe.get, ids, include=["embeddings"])
        found = connection.call(probe.query, bits.view(np.float32)[:1], n_results=len(ids), include=["embeddings"])
    finally:
        connection.delete(probe)
    return all(
        np.array_equal(np.asarray(embeddings, np.float32).view(np.uint32), bits[list(map(int, order))])
        for order, embeddings in [(read["ids"], read["embeddings"]), (found["ids"][0], found["embeddings"][0])]
    )


def manifest_of(client: ClientAPI, collection: Collection) -> Manifest | None:
    """The manifest of one of the client's collections; None for an ordinary one."""
    with closing(connection_of(client, collection.name)) as connection:
        kept = read_companion(connection, collection.id) or note_of(collection.metadata)
        if kept is None or is_plain(kept):
            return None
        manifest = (
            read_format_1(connection, collection.metadata, kept)[0] if isinstance(kept, Note) else kept
        ).manifest
    return settings.with_live_settings(manifest, collection)


def is_store(client: ClientAPI, collection: Collection) -> bool:
    """Whether one of the client's collections is a store."""
    return manifest_of(client, collection) is not None


def drop_collection(client: ClientAPI, name: str) -> None:
    """`delete_collection` for any collection, with its bookkeeping and its files. Chroma's own errors pass through."""
    client.get_collection(name, embedding_function=None)
    with closing(connection_of(client, name)) as connection:
        drop_named(connection, name)


def _delete_lists(connection: Connection, collection: Collection) -> None:
    """Chroma leaves a deleted collection's lists in its tables, where they attach themselves to later records."""
    records = Records(connection, collection)
    with suppress(FormatError):  # a damaged collection can only be deleted as it is
        for page in records.pages(None, SCAN_BATCH, ["metadatas"]):
            pairs = zip(page.ids, page.fields, strict=True)
            records.delete([id for id, fields in pairs if list in map(type, (fields or {}).values())])


def _state_name(collection_id: str, name: str, part: int) -> str:
    return f"{names.companion_name(collection_id)}-state-{names.key_of(name)[:16]}-{part}"


def _needed(connection: Connection, name: str) -> dict[str, Any]:
    if not (found := connection.metadata_of(name)):
        raise FormatError(f"the collection {name}, which holds this store's codec, is gone; restore it")
    return found[1]


@lru_cache(1)
def _converted(note: Note, description: bytes) -> format_1.Converted:
    return note.converted(description)
