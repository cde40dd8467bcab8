"""Sends each call to Qdrant as it is, or to the code that serves it for a compressed collection."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

from qdrant_client import QdrantClient
from qdrant_client.http import models

from vecpress.adapters.protocol import StaleManifestError
from vecpress.adapters.qdrant.catalog import STATES_SUFFIX, Catalog
from vecpress.adapters.qdrant.client import call_options, is_local, locks_of
from vecpress.adapters.qdrant.connect import share_folder
from vecpress.clients.qdrant import management, queries, reads, writes
from vecpress.clients.qdrant.collection import Call, Collection, as_qdrants, transport_to
from vecpress.store import Options
from vecpress.store.settings import Settings

HANDLERS: dict[str, Callable[[Collection, Call], Any]] = {
    **reads.HANDLERS,
    **writes.HANDLERS,
    **queries.HANDLERS,
    **management.HANDLERS,
}
# A collection is described once, and again when a call fails. These calls would not fail if it had changed, but would
# lose codes or give old facts, so they have it described first.
_DESCRIBED_FIRST = {"overwrite_payload", "clear_payload", "batch_update_points", "upload_points", "upload_collection"}
_DESCRIBED_FIRST |= management.HANDLERS.keys()
_RENAMING = {"create_collection", "delete_collection", "update_collection_aliases", "recover_snapshot"}


class Router:
    def __init__(self, client: QdrantClient, options: Options) -> None:
        self.client, self.options, self.is_local = client, options, is_local(client)
        self._open: dict[str, Collection | None] = {}  # by name or alias; None for a plain one
        locks = locks_of(client)
        self._locks = (locks.writing, locks.calling) if self.is_local else ()
        share_folder(client)

    @staticmethod
    def check(options: Options) -> None:
        Settings.of(options)

    def call(self, method: str, call: Call, has_unknown: bool = False) -> Any:
        """Serve one of the client's methods. `has_unknown` says that some arguments are not in its signature."""
        if has_unknown and method in HANDLERS and method != "update_collection":
            return self.forward(method, call)  # which refuses them
        with self._serving(call):
            try:
                return self._serve(method, call)
            finally:
                if method == "update_collection_aliases":
                    self._open.clear()
                elif method in _RENAMING:
                    self._open.pop(call["collection_name"], None)

    def forward(self, method: str, call: Call) -> Any:
        return getattr(self.client, method)(**call)

    def collection(self, name: str, fresh: bool = False) -> Collection | None:
        """None for a plain collection, or one that does not exist."""
        if name in self._open and not fresh:
            return self._open[name]
        transport, known = transport_to(self.client, name), self._open.get(name)
        if (catalog := Catalog.read(transport)) is None:
            self._open.pop(name, None)
            return None
        if known and known.is_described_by(catalog):
            known.catalog = catalog
            return known
        collection = Collection(self, transport, catalog) if catalog.is_compressed else None
        self._open[name] = collection
        return collection

    def _serve(self, method: str, call: Call) -> Any:
        match method:
            case "create_collection":
                return management.create_collection(self, call)
            case "delete_collection":
                self._open.clear()  # with its aliases
                return management.delete_collection(self, call)
            case "recreate_collection":
                warnings.warn("`recreate_collection` method is deprecated", DeprecationWarning, stacklevel=4)
                self.call("delete_collection", {key: call[key] for key in ("collection_name", "timeout")})
                return self.call("create_collection", call)
            case "get_collections":
                listed = self.forward(method, call).collections
                return models.CollectionsResponse(
                    collections=[it for it in listed if not it.name.endswith(STATES_SUFFIX)]
                )
            case "get_collection":
                return management.get_collection(self, call)
            case _ if method not in HANDLERS:
                return self.forward(method, call)
        name = call["collection_name"]
        collection = self.collection(name, fresh=method in _DESCRIBED_FIRST)
        try:
            return self._run(collection, method, call)
        except Exception as error:
            now = collection
            with suppress(Exception):
                if isinstance(error, StaleManifestError):
                    self._open.pop(name, None)
                now = self.collection(name, fresh=True)
            if now is collection or method.startswith("upload"):  # whose input may be used up
                raise
        return self._run(now, method, call)

    def _run(self, collection: Collection | None, method: str, call: Call) -> Any:
        if collection is None:
            return self.forward(method, call)
        with as_qdrants(self.is_local):
            collection.check_finished()
            return HANDLERS[method](collection, call)

    @contextmanager
    def _serving(self, call: Call) -> Iterator[None]:
        with ExitStack() as stack:
            for lock in self._locks:
                stack.enter_context(lock)
            stack.enter_context(call_options(call))
            yield
