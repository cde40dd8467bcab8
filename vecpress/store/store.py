"""`Store`: compressed vectors with their ids, text and metadata, in any database that has an adapter."""

import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import nullcontext, suppress
from dataclasses import replace
from typing import Any, NamedTuple, Self, TypeVar, Unpack, overload

import numpy as np
from numpy.typing import ArrayLike, NDArray

from vecpress.adapters.backend import IN_MEMORY, migrate_command
from vecpress.adapters.manifest import Manifest, States
from vecpress.adapters.protocol import SCAN_BATCH, Adapter, Edit, NumberedFeed, StaleManifestError
from vecpress.adapters.registry import backend_of, connect, parse_location
from vecpress.adapters.rows import FLOAT_TAG, TAG_BYTES, Code, Rows
from vecpress.arrays import MAX_K, Floats, Mask, Metric, as_vectors, checked_int, checked_k
from vecpress.codecs import Codec
from vecpress.errors import FormatError, InputError, MismatchError, StorageError, UnsupportedError
from vecpress.records import (
    Batch,
    Content,
    Filter,
    Hit,
    Id,
    Metadata,
    MigrationState,
    Record,
    Where,
    checked_contents,
    checked_ids,
    checked_value,
    checked_vectors,
    matches,
    packed_floats,
    parse_filter,
)
from vecpress.records.filters import ID, And
from vecpress.store import fitting
from vecpress.store.codebook import Codebook, spread
from vecpress.store.coder import Coder
from vecpress.store.finder import Finder, Request, as_hit, ids_to_read
from vecpress.store.fitter import Fitter, route_spec, with_dimension
from vecpress.store.memory import MemoryFinder
from vecpress.store.routed import RoutedFinder
from vecpress.store.settings import Options, Settings
from vecpress.store.summary import summary

BATCH_SIZE = 1024

T = TypeVar("T")
Ids = Iterable[Id] | Id
Vectors = ArrayLike | Sequence[ArrayLike | None] | None
Documents = Sequence[str | None] | str | None
Metadatas = Sequence[Mapping[str, Any] | None] | Mapping[str, Any] | None
Condition = Where | Filter | None
Change = Callable[[Id, Content | None], tuple[str | None, Metadata] | None]


class _Parts(NamedTuple):
    codebook: Codebook
    finder: Finder
    fitter: Fitter

    def first_coder(self) -> Coder:
        """While every row waits, the one that is planned."""
        coders = self.codebook.coders
        return coders[0] if coders else Coder(FLOAT_TAG, self.fitter.plan.codec, self.fitter.plan.refine)


class Store:
    """Compressed vectors with their ids, text and metadata. Threads may share one.

    `len(store)`, `id in store` and `for record in store` work. Any method raises `StorageError` if the disk or the
    database fails, and `FormatError` if what it reads is damaged. A call that raises `InputError` has changed nothing.

    Args:
        adapter: The collection, which the store closes in the end. `vecpress.open` finds it from a location.
        **options: Those of `Options`.
    """

    def __init__(self, adapter: Adapter, **options: Unpack[Options]) -> None:
        self.adapter = adapter
        self._parts: _Parts | None = None
        self._closed, self._read_only = False, options.get("read_only", False)
        self._may_create = options.get("create", True) and not self._read_only
        self._beginning = threading.RLock()
        try:
            self._settings, sample = Settings.of(options)
            if self._existing() is None and not self._may_create:
                raise InputError(f"there is no store at {self.location}")
            if (like := options.get("like")) is not None and self._with_dimension() is None:
                self._begin_like(like)
            if not self._read_only:
                self._begin(self._settings.dim, sample, is_given=True)
                self._keep_model()
        except BaseException:
            adapter.close()
            raise

    @property
    def location(self) -> str:
        """Where the store is, without any secret."""
        return self.adapter.location

    @property
    def manifest(self) -> Manifest | None:
        """What the store says of itself; None while its database waits for the dimension to create it."""
        parts = self._existing()
        return parts.codebook.manifest if parts else None

    @property
    def codebook(self) -> Codebook:
        """What turns vectors into stored codes and back."""
        if (parts := self._with_dimension()) is None:
            raise UnsupportedError(f"{self.location} has no vector yet")
        return parts.codebook

    @property
    def codec(self) -> Codec | None:
        """The first codec; unfitted while every row waits as floats, and None until the dimension is known."""
        return parts.first_coder().codec if (parts := self._with_dimension()) else None

    @property
    def refine(self) -> Codec | None:
        """The refining codec that goes with `codec`, if there is one."""
        return parts.first_coder().refine if (parts := self._with_dimension()) else None

    @property
    def dim(self) -> int | None:
        """The vectors' dimension, once it is known."""
        return parts.codebook.dim if (parts := self._with_dimension()) else None

    @property
    def metric(self) -> Metric:
        """How vectors are compared: "cosine", "dot" or "l2"."""
        return (self.manifest or self._settings).metric or "cosine"

    @property
    def model(self) -> str | None:
        """The embedding model's name, if one was given."""
        return (self.manifest or self._settings).model

    @property
    def migration(self) -> MigrationState | None:
        """The state of the migration that is still filling this store, if one is."""
        return (self.manifest or self._settings).migration

    @property
    def carried(self) -> Mapping[str, Any]:
        """What the application sees beside its records, such as a collection's own settings."""
        return (self.manifest or self._settings).carried or {}

    def upsert(self, ids: Ids, vectors: Vectors, documents: Documents = None, metadata: Metadatas = None) -> None:
        """Add records, wholly replacing those of the same ids. If an id repeats, its last record counts.

        Args:
            ids: n ids, each a str or an int.
            vectors: Real numbers [n, dim]. None, or None in a list, stands for a record without a vector.
            documents: n texts, each of which may be None.
            metadata: n dicts of JSON values, each of which may be None.

        Examples:
            >>> import vecpress
            >>> store = vecpress.open()
            >>> store.upsert(["a", 7], [[1.0, 0.0], [0.0, 1.0]], metadata=[{"year": 2020}, None])
            >>> store.count({"year": 2020})
            1
        """
        self._upsert(ids, vectors, documents, metadata)

    def write(self, batch: Batch) -> None:
        """`upsert` the records of a `Batch`, such as `batches` gives."""
        self._upsert(batch.ids, batch.vectors, batch.documents, batch.metadata, batch.has_vector)

    def load(self, ids: Ids, vectors: Vectors, documents: Documents = None, metadata: Metadatas = None) -> None:
        """`upsert` a whole collection at once. A new store fits sooner, and the index is built before this returns.

        Args:
            ids: n ids, each a str or an int.
            vectors: Real numbers [n, dim]. None, or None in a list, stands for a record without a vector.
            documents: n texts, each of which may be None.
            metadata: n dicts of JSON values, each of which may be None.
        """
        if self._upsert(ids, vectors, documents, metadata, is_bulk=True) >= fitting.MIN_LOAD:
            self._writable().finder.optimize()

    def update(self, ids: Ids, metadata: Metadatas) -> int:
        """Replace the metadata of records, keeping their codes and text.

        Args:
            ids: n ids. Unknown ones are left out.
            metadata: n dicts of JSON values.

        Returns:
            How many records existed.
        """
        new = {id: fields for id, _, fields in checked_contents(checked_ids(ids), None, metadata)}
        return self.edit(list(new), lambda id, old: old and (old[1], new[id]))

    def edit(self, ids: Ids, change: Change, vectors: Vectors = None) -> int:
        """Write what a function makes of each record, with no other write to that record in between.

        Args:
            ids: n distinct ids.
            change: Gets an id and its (id, document, metadata), or None if there is no such record. It returns the new
                (document, metadata), or None to leave things as they are. It may be called again for an id.
            vectors: Real numbers [n, dim]. With None, or None in a list, a record keeps its code.

        Returns:
            How many records were written.
        """
        listed = checked_ids(ids)
        if len(set(listed)) < len(listed):
            raise InputError("the ids to edit must be distinct")
        present, has_vector = self._checked_vectors(vectors, len(listed))
        if not listed or (present is None and self._existing() is None):
            return 0
        positions = {id: position for position, id in enumerate(listed)}
        written: set[Id] = set()

        def edit_all() -> None:
            codes, routes = self._encode(present, has_vector)
            codebook = self._writable().codebook

            def edit_some(some: list[Id], stored: Rows) -> Edit:
                old = dict(zip(stored.ids, zip(stored.contents, stored.codes, strict=True), strict=True))
                changed = {id: new for id in some if (new := change(id, old[id][0] if id in old else None))}
                written.difference_update(some)
                written.update(changed)
                contents = checked_contents(list(changed), *map(list, zip(*changed.values(), strict=True)))
                at = [positions[id] for id in changed]
                new_codes = [codes[positions[id]] or old.get(id, (None, None))[1] for id in changed]
                new_routes = codebook.routes_of(new_codes)
                if new_routes is not None and routes is not None:
                    new_routes = np.where(has_vector[at, None], routes[at], new_routes)
                return Edit(Rows(contents, new_codes, new_routes))

            self._writable().finder.edit(listed, edit_some)

        self._retried(edit_all)
        return len(written)

    @overload
    def search(
        self,
        queries: Sequence[float],
        k: int = ...,
        where: Condition = ...,
        *,
        vectors: bool = ...,
        exact: bool = ...,
        candidates: int | None = ...,
    ) -> list[Hit]: ...

    @overload
    def search(
        self,
        queries: Sequence[Sequence[float]] | Sequence[NDArray[Any]],
        k: int = ...,
        where: Condition = ...,
        *,
        vectors: bool = ...,
        exact: bool = ...,
        candidates: int | None = ...,
    ) -> list[list[Hit]]: ...

    @overload
    def search(
        self,
        queries: NDArray[Any],
        k: int = ...,
        where: Condition = ...,
        *,
        vectors: bool = ...,
        exact: bool = ...,
        candidates: int | None = ...,
    ) -> list[Any]: ...

    def search(
        self,
        queries: Any,
        k: int = 10,
        where: Condition = None,
        *,
        vectors: bool = False,
        exact: bool = False,
        candidates: int | None = None,
    ) -> list[Hit] | list[list[Hit]]:
        """Find the closest records.

        Args:
            queries: Real numbers: one vector [dim], or several [n, dim].
            k: How many hits each query gets, at most.
            where: A filter, such as `{"year": {"$gte": 2020}}`. It applies before the best `k` are cut.
            vectors: Whether each hit gets its decoded vector.
            exact: Whether to score every code, without the index's shortcuts.
            candidates: How many codes to rerank, where the store has routes or a refining codec.

        Returns:
            The hits, best first: one list for one vector, or else a list for each query.

        Examples:
            >>> import vecpress
            >>> store = vecpress.open()
            >>> store.upsert(["east", "north"], [[1.0, 0.0], [0.0, 1.0]])
            >>> [hit.id for hit in store.search([0.9, 0.1])]
            ['east', 'north']
        """
        candidates = (
            self._settings.candidates if candidates is None else checked_int("candidates", candidates, 1, MAX_K)
        )
        request = Request(checked_k(k), None if where is None else parse_filter(where), exact, candidates)
        given = packed_floats(queries)
        results = self._retried(self._search, given, request, vectors, repeats=True)
        return results[0] if len(results) == 1 and np.ndim(given) == 1 else results

    def get(self, ids: Ids, *, vectors: bool = True) -> list[Record]:
        """Read records by id.

        Args:
            ids: The ids. Unknown ones are left out.
            vectors: Whether to decode the vectors.

        Returns:
            The records, in the order asked.
        """
        wanted = checked_ids(ids, ordered=False)
        if not wanted or self._existing() is None:
            return []
        distinct = list(dict.fromkeys(wanted))
        if vectors:
            records = list(self._as_batch(self._retried(self.adapter.read, distinct), vectors))
        else:
            records = [Record(id, None, text, metadata) for id, text, metadata in self.adapter.read_contents(distinct)]
        found = {record.id: record for record in records}
        return [found[id] for id in wanted if id in found]

    def page(
        self, where: Condition = None, offset: int = 0, limit: int | None = None, *, vectors: bool = True
    ) -> list[Record]:
        """Read a part of the records, in an order that stays the same from call to call.

        Args:
            where: A filter.
            offset: How many of the records that pass to skip.
            limit: How many to give at most; by default all.
            vectors: Whether to decode the vectors.
        """
        tree, start = parse_filter(where) or And(()), checked_int("offset", offset, 0, 2**62)
        part = slice(start, None if limit is None else start + checked_int("limit", limit, 0, 2**62))
        if (parts := self._existing()) is None:
            return []
        ids = ids_to_read(tree)
        if ids and not vectors and not isinstance(self.adapter.feed, NumberedFeed):  # one read gives the order too
            passing = (content for content in self.adapter.read_contents(ids) if matches(tree, content))
            return [Record(id, None, text, metadata) for id, text, metadata in passing][part]
        records = self.get(parts.finder.matching(tree, part), vectors=vectors)
        return [record for record in records if matches(tree, (record.id, record.document, record.metadata))]

    def stored(self, where: Condition = None, batch_size: int = BATCH_SIZE) -> Iterator[Rows]:
        """The records that pass `where` as the database holds them, at most `batch_size` at a time."""
        tree, size = parse_filter(where), checked_int("batch_size", batch_size, 1, 2**31)
        return parts.finder.scan(tree, size) if (parts := self._existing()) else iter(())

    def batches(
        self, where: Condition = None, batch_size: int = BATCH_SIZE, *, vectors: bool = True
    ) -> Iterator[Batch]:
        """Read every record that passes a filter, column by column.

        Args:
            where: A filter.
            batch_size: The most records in one batch.
            vectors: Whether to decode the vectors.
        """
        return (self._as_batch(rows, vectors) for rows in self.stored(where, batch_size))

    def iterate(
        self, where: Condition = None, batch_size: int = BATCH_SIZE, *, vectors: bool = True
    ) -> Iterator[Record]:
        """Read every record that passes a filter, one by one.

        Args:
            where: A filter.
            batch_size: How many are read from the database at a time.
            vectors: Whether to decode the vectors.
        """
        return (record for batch in self.batches(where, batch_size, vectors=vectors) for record in batch)

    def count(self, where: Condition = None) -> int:
        """How many records pass the filter `where`, those without a vector included."""
        tree = parse_filter(where)
        return self._retried(lambda: parts.finder.count(tree) if (parts := self._existing()) else 0)

    def delete(self, ids: Ids | None = None, *, where: Condition = None) -> int:
        """Delete by id, by filter, or the records that meet both.

        Args:
            ids: The ids. Unknown ones are left out.
            where: A filter. Without ids it must not be empty; `clear` deletes everything.

        Returns:
            How many records were deleted.
        """
        wanted, tree = (
            None if ids is None else list(dict.fromkeys(checked_ids(ids, ordered=False))),
            parse_filter(where),
        )
        if wanted is None and tree in (None, And(())):
            raise InputError("delete needs ids or a filter that is not empty; clear() deletes everything")
        if wanted == [] or self._existing() is None:
            return 0
        if tree is None:
            return self._retried(lambda: self._writable().finder.delete(wanted or []))
        named = parse_filter({ID: {"$in": wanted}}) if wanted else None
        return self._retried(self._delete_passing, And((named, tree)) if named else tree)

    def clear(self) -> int:
        """Delete every record, keeping the codecs. Returns how many there were."""
        if self._existing() is None:
            return 0
        return self._retried(lambda: self._writable().finder.delete(self.adapter.matching(And(()))))

    def write_stored(self, rows: Rows, source: "Store") -> None:
        """Add records as `source.stored` gave them, with their codes unchanged. This store adopts their codecs."""
        if source.dim is not None:
            self._begin(source.dim, None)
            codebook = self._writable().codebook
            if (codebook.dim, self.metric) != (source.dim, source.metric):
                raise MismatchError(f"{source.location} has another dimension or metric than {self.location}")
            codebook.adopt(source.codebook, rows.codes)
        codebook, finder, _ = self._writable()
        self._retried(lambda: finder.write(Rows(rows.contents, rows.codes, codebook.routes_of(rows.codes))))

    def prepare(self, vectors: ArrayLike) -> tuple[list[bytes], Floats | None]:
        """The stored codes of `vectors` [n, dim], and their routes [n, width] if the store has any.

        It is for a client that writes rows through the database itself. A fit that these rows make due is done first.
        """
        present = as_vectors(packed_floats(vectors), self.dim, self.metric)
        codes, routes = self._retried(self._encode, present, np.ones(len(present), bool), repeats=True)
        return [code or b"" for code in codes], routes

    def save(self, location: str, *, replace: bool = False) -> None:
        """Copy every record, with its code unchanged, into a new store.

        Args:
            location: Where the copy goes. A folder appears whole or not at all.
            replace: Whether an older store there may be replaced.
        """
        place = parse_location(location)
        if self.location != IN_MEMORY and place.is_same(parse_location(self.location)):
            return
        with (
            backend_of(place).new_collection(place, replace) as draft,
            self.adapter.transaction(write=False) if self._existing() else nullcontext(),
            Store(connect(draft), like=self, migration={"source": "save"}) as copy,
        ):
            self.reload()
            for rows in self.stored(None, 4 * SCAN_BATCH):
                copy.write_stored(rows, self)
            copy.optimize()
            copy.save_migration(self.migration)

    def info(self) -> dict[str, Any]:
        """What the store is and holds, as JSON values. docs/stores.md lists the keys."""
        count, parts = len(self), self._with_dimension()
        info = {"location": self.location, "count": count, "dim": self.dim, "metric": self.metric, "model": self.model}
        if parts is None:
            named = self.manifest or self._settings
            info |= {"codec": named.codec, "refine": named.refine, "fitted": False, "code_size": None}
            info |= {"codecs": [], "waiting": 0, "estimated_recall": None, "advice": None}
        else:
            if not self._read_only:
                with suppress(StorageError):
                    parts.fitter.watcher.save()
            parts.codebook.reload()
            info |= summary(parts.finder, parts.first_coder(), self._settings)
        details = self.adapter.details() if self._existing() else {}
        if parts and "ram_bytes" in details:
            details["ram_bytes"] += info["ram_bytes"]
        return info | {"migration": self.migration} | details

    def optimize(self) -> None:
        """Do now what would otherwise wait: code the waiting rows, renew the route, compact and save the index."""
        if (parts := self._with_dimension()) is None:
            return
        self._writable().codebook.reload()
        self._retried(parts.fitter.fit_now)
        parts.fitter.finish_rerouting()
        if self.migration is None:
            parts.fitter.renew_route()
        parts.finder.optimize()

    def reload(self) -> None:
        """Take up what other handles have changed in the manifest."""
        if parts := self._existing():
            parts.codebook.reload()

    def set_carried(self, key: str, value: Any) -> None:
        """Set one `key` of `carried` to a JSON `value`, or remove it with None."""

        def changed(carried: Mapping[str, Any]) -> dict[str, Any]:
            return {name: each for name, each in {**carried, key: checked_value(value)}.items() if each is not None}

        if self._existing():
            self._writable().codebook.update(lambda manifest: replace(manifest, carried=changed(manifest.carried)))
        else:
            self._settings = replace(self._settings, carried=changed(self.carried))

    def save_migration(self, state: MigrationState | None) -> None:
        """Record a migration's progress as JSON values; with None, mark the store as finished."""
        if self._existing():
            self._writable().codebook.update(lambda manifest: replace(manifest, migration=state))
        else:
            self._settings = replace(self._settings, migration=state)

    def close(self) -> None:
        """Release the store. Writes do not wait for this to become durable."""
        if self._closed:
            return
        self._closed = True
        try:
            if self._parts:
                with suppress(StorageError):
                    self._parts.fitter.watcher.save()
                self._parts.finder.close()
        finally:
            self._parts = None
            self.adapter.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __len__(self) -> int:
        return self.count()

    def __bool__(self) -> bool:
        return True  # even when it is empty, so that `store or other` does what it seems to

    def __iter__(self) -> Iterator[Record]:
        return self.iterate()

    def __contains__(self, id: Id) -> bool:
        return bool(self.get([id], vectors=False))

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.location}>"

    def __reduce__(self) -> Any:
        raise UnsupportedError("a store cannot be pickled; pass its location to the other process and open it there")

    def _existing(self) -> _Parts | None:
        """None while the collection does not exist."""
        if self._closed:
            raise StorageError(f"the store {self.location} is closed")
        if self._parts is None:
            with self._beginning:
                if self._parts is None and (manifest := self.adapter.load()):
                    self._attach(manifest)
        return self._parts

    def _with_dimension(self) -> _Parts | None:
        """None until this handle, or another, has given the store a dimension."""
        parts = self._parts or self._existing()
        if parts and parts.codebook.manifest.dim is None:
            if parts.codebook.reload().dim is None:
                return None
            self._check(parts)
        return parts

    def _writable(self) -> _Parts:
        if self._read_only:
            raise UnsupportedError(f"{self.location} was opened with read_only=True")
        if (parts := self._existing()) is None:
            raise UnsupportedError(f"{self.location} needs dim=, or a first vector, before a record without a vector")
        return parts

    def _attach(self, manifest: Manifest, coder: Coder | None = None) -> None:
        adapter, settings = self.adapter, self._settings
        settings.check(manifest, self.location)
        codebook = Codebook(adapter, manifest)
        if coder and coder.tag.hex() in manifest.codecs:
            codebook.keep(coder)
        if (settings.index or manifest.index) == "database" and adapter.routes:
            finder: Finder = RoutedFinder(adapter, adapter.routes, codebook)
        elif adapter.feed:
            recall = fitting.index_recall(settings.recall or manifest.recall)
            finder = MemoryFinder(adapter, adapter.feed, codebook, recall, self._may_create)
        elif manifest.index == "memory" and settings.index is None and self._read_only:
            finder = Finder(adapter, codebook)
        else:
            command = migrate_command(self.location, "--index", "database")
            raise UnsupportedError(
                f'{self.location} cannot be searched with index="memory", as vecpress cannot see every write to it '
                f"here. To give its records routes, without coding them again, run: {command}"
            )
        parts = _Parts(codebook, finder, Fitter(codebook, finder, settings))
        self._check(parts)
        self._parts = parts

    def _check(self, parts: _Parts) -> None:
        manifest = parts.codebook.manifest
        self._settings.check(replace(manifest, migration=None), self.location)
        if manifest.dim is not None:
            coders = parts.codebook.coders  # which also finds a damaged one now
            if self._settings.codec or self._settings.refine:
                self._settings.check_codecs(manifest, coders, self.location)

    def _begin(self, dim: int | None, sample: Floats | None, is_given: bool = False) -> None:
        """Create the store if need be, and give it its dimension if it has none. Another handle may come first."""
        with self._beginning:
            if self._with_dimension():
                return
            settings, parts, coder = self._settings, self._existing(), None
            if parts is None and not self._may_create:
                raise StorageError(f"the store {self.location} has been deleted")
            states: States = {}
            manifest = settings.over(parts.codebook.manifest if parts else self._new_manifest())
            if dim is not None:
                manifest, states, coder = with_dimension(manifest, settings, dim, sample, is_given)
            if parts is None:
                if standing := self.adapter.create(manifest, states):
                    self._attach(standing, coder)
                    if standing.dim is None and dim is not None:
                        self._begin(dim, sample, is_given)
            elif manifest != parts.codebook.manifest:
                self._writable().codebook.update(lambda now: now if now.dim else _keeping(now, manifest), states)
                if coder and coder.tag.hex() in parts.codebook.manifest.codecs:
                    parts.codebook.keep(coder)
                self._check(parts)
            if dim is not None and self.dim != dim:
                raise MismatchError(f"{self.location} has just been given the dimension {self.dim}, not {dim}")

    def _begin_like(self, source: "Store") -> None:
        """Create the store with the choices and the codecs of another, and with a route that suits its rows."""
        parts, own = self._existing(), self._new_manifest()
        own = parts.codebook.manifest if parts else own
        manifest, states = source.manifest or own, {}
        carried = {**source.carried, **own.carried}
        manifest = replace(manifest, uid=own.uid, index=own.index, migration=own.migration, carried=carried, route=None)
        manifest = replace(manifest, model=self._settings.model or manifest.model)
        if found := source._with_dimension():
            states = {coder.tag.hex(): coder.to_state() for coder in found.codebook.coders}
            sizes = [TAG_BYTES + coder.size for coder in found.codebook.coders]
            manifest = replace(manifest, code_size=max(sizes, default=manifest.code_size))
            if manifest.index == "database":
                route = found.fitter.fitted_route(len(source), self._settings.route_width)
                spec, state = route_spec(route)
                manifest, states = replace(manifest, route=spec), states | state
        if parts:
            parts.codebook.update(lambda now: now if now.dim else manifest, states)
        elif standing := self.adapter.create(manifest, states):
            self._attach(standing)

    def _new_manifest(self) -> Manifest:
        settings, adapter = self._settings, self.adapter
        index = settings.index or ("database" if settings.needs_routes and adapter.routes else adapter.default_index)
        if (adapter.routes if index == "database" else adapter.feed) is None:
            raise UnsupportedError(f'{self.location} cannot have index="{index}"')
        if index == "memory" and settings.route_width and adapter.routes:
            raise InputError('route_width needs index="database"')
        return Manifest(index=index, migration=settings.migration, carried=dict(settings.carried or {}))

    def _keep_model(self) -> None:
        if self._parts and self._settings.model and self._parts.codebook.manifest.model is None:
            with suppress(StorageError):  # a read-only folder still opens
                self._parts.codebook.update(lambda now: replace(now, model=now.model or self._settings.model))
            self._check(self._parts)

    def _search(self, queries: Any, request: Request, vectors: bool) -> list[list[Hit]]:
        if (parts := self._with_dimension()) is None:
            return [[] for _ in as_vectors(queries, None, self.metric, name="queries")]
        manifest = parts.codebook.manifest
        rows = as_vectors(queries, manifest.dim, manifest.metric, name="queries")
        return _hits_with_vectors(parts.finder, rows, request) if vectors else parts.finder.hits(rows, request)

    def _upsert(
        self,
        ids: Any,
        vectors: Any,
        documents: Any,
        metadata: Any,
        has_vector: Mask | None = None,
        is_bulk: bool = False,
    ) -> int:
        """Check everything, and only then write. Returns the number of vectors."""
        listed = checked_ids(ids)
        contents = checked_contents(listed, documents, metadata)
        present, has_vector = self._checked_vectors(vectors, len(listed), has_vector)

        def write() -> None:
            rows = Rows(contents, *self._encode(present, has_vector, is_bulk))
            if len(set(listed)) < len(listed):
                rows = rows.take(sorted({id: position for position, id in enumerate(listed)}.values()))
            self._writable().finder.write(rows)

        if listed:
            self._retried(write, repeats=True)
        return 0 if present is None else len(present)

    def _encode(
        self, present: Floats | None, has_vector: Mask, is_bulk: bool = False
    ) -> tuple[list[Code], Floats | None]:
        """The codes and routes [n, width] of n records, whose vectors, where they have one, are `present`."""
        if present is None or not len(present):
            route = self._writable().codebook.route
            return [None] * len(has_vector), np.zeros((len(has_vector), route.width), np.float32) if route else None
        if self._with_dimension() is None and not self._read_only:
            is_sample = len(present) >= (fitting.MIN_LOAD if is_bulk else fitting.MIN_WAITING)
            self._begin(present.shape[1], present if is_sample else None)
        codebook, _, fitter = self._writable()
        coded, route = fitter.encode(present, is_bulk), codebook.route
        codes: list[Code] = list(coded)
        if len(coded) < len(has_vector):
            each = iter(coded)
            codes = [next(each) if has else None for has in has_vector.tolist()]
        return codes, spread(route.of_rows(present), has_vector) if route else None

    def _delete_passing(self, tree: Filter) -> int:
        """Each record is checked again at the moment of its deletion."""
        deleted: set[Id] = set()

        def change(ids: list[Id], stored: Rows) -> Edit:
            passing = stored.passing(tree).ids
            deleted.difference_update(ids)
            deleted.update(passing)
            return Edit(Rows([], []), passing)

        finder = self._writable().finder
        if ids := finder.matching(tree):
            finder.edit(ids, change)
        return len(deleted)

    def _as_batch(self, rows: Rows, vectors: bool) -> Batch:
        ids, documents, metadata = (
            (list(column) for column in zip(*rows.contents, strict=True)) if rows else ([], [], [])
        )
        if not vectors or rows.codes.count(None) == len(rows):
            return Batch(
                ids, np.zeros((len(ids), self.dim or 0), np.float32), documents, metadata, np.zeros(len(ids), bool)
            )
        decoded = self.codebook.decode(rows.codes)
        unread = np.isnan(decoded[:, 0])
        if not unread.any():
            return Batch(ids, decoded, documents, metadata)
        if damaged := [ids[at] for at in np.flatnonzero(unread).tolist() if rows.codes[at] is not None]:
            raise FormatError(f"{self.location} is damaged: the code of id {damaged[0]!r} cannot be read")
        decoded[unread] = 0
        return Batch(ids, decoded, documents, metadata, ~unread)

    def _retried(self, call: Callable[..., T], *arguments: Any, repeats: bool = False) -> T:
        """Another client may have changed the route, or a rollback have undone what this one saved.

        A call that `repeats` safely is also made again if another thread has taken up a new route in its course.
        """
        route = self._parts.codebook.manifest.route if self._parts else None
        try:
            result = call(*arguments)
            if route is None or self._parts is None or self._parts.codebook.manifest.route == route or not repeats:
                return result
        except StaleManifestError:
            self._start_over()
        return call(*arguments)

    def _start_over(self) -> None:
        try:
            self.reload()
        except StaleManifestError:
            self._parts = None
            if self._may_create:
                self._begin(self._settings.dim, None)

    def _checked_vectors(self, vectors: Any, count: int, has_vector: Mask | None = None) -> tuple[Floats | None, Mask]:
        """The dimension that refuses them may have been rolled back since."""
        vectors = packed_floats(vectors)
        with suppress(InputError):
            return checked_vectors(vectors, count, self.dim, self.metric, has_vector)
        self._start_over()
        return checked_vectors(vectors, count, self.dim, self.metric, has_vector)


def _keeping(now: Manifest, new: Manifest) -> Manifest:
    return replace(new, migration=now.migration, carried=now.carried)


def _hits_with_vectors(finder: Finder, queries: Floats, request: Request) -> list[list[Hit]]:
    results = []
    for found in finder.matches(queries, request):
        results.append(hits := list(map(as_hit, found)))
        for hit, vector in zip(hits, finder.codebook.decode([match.code for match in found]), strict=True):
            hit.vector = vector
    return results
