"""Chroma's `Client`, with our server API beneath it."""

from pathlib import Path
from typing import cast

from chromadb.api import AdminAPI, ClientAPI, ServerAPI
from chromadb.api.client import Client
from chromadb.config import Settings
from overrides import override

from vecpress.clients.chroma.engine_api import EngineAPI
from vecpress.clients.chroma.folder_api import FolderAPI
from vecpress.clients.chroma.store_api import ClientOptions


class EngineClient(Client):
    """A client of embedded Chroma or of a server, whose new collections are compressed.

    Args:
        options: The checked keywords.
        plain: Chroma's own client, which this one takes over.

    Attributes:
        plain: Chroma's own client for the present database. It makes plain collections, and shows our bookkeeping.
    """

    def __init__(self, options: ClientOptions, plain: ClientAPI) -> None:
        vars(self).update(vars(plain))
        self._api = EngineAPI(cast(Client, plain), options)
        self._server = cast(ServerAPI, self._api)

    @property
    def plain(self) -> Client:
        return self._api.client_for(self.tenant, self.database)


class FolderClient(Client):
    """A client of the local stores in a folder. It starts none of Chroma's engine.

    Args:
        options: The checked keywords.
        path: The folder.
        settings: Chroma's settings.
        tenant: The default tenant's name; there is no other.
        database: The default database's name; there is no other.
    """

    def __init__(self, options: ClientOptions, path: Path, settings: Settings, tenant: str, database: str) -> None:
        self._api = FolderAPI(path, settings, options)
        self._server, self._admin_client = cast(ServerAPI, self._api), cast(AdminAPI, self._api)
        self.set_tenant(tenant, database)

    @override
    def close(self) -> None:
        """Release the folder's files, unless another client in this process uses them."""
        self._api.close()
