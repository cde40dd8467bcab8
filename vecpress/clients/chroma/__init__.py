"""`chromadb` with compressed collections: `from vecpress.clients import chroma as chromadb`.

The clients here take Chroma's arguments and the keywords of `ClientOptions`. Every other name is Chroma's own.
"""

import asyncio
from pathlib import Path
from typing import Any, Unpack

from vecpress.extras import requires_extra

with requires_extra("chroma"):
    import chromadb
    import httpx
    from chromadb import *  # noqa: F403
    from chromadb.api import AsyncClientAPI as AsyncClientAPI
    from chromadb.api import ClientAPI as ClientAPI
    from chromadb.config import DEFAULT_DATABASE as DEFAULT_DATABASE
    from chromadb.config import DEFAULT_TENANT as DEFAULT_TENANT
    from chromadb.config import Settings as Settings

from vecpress.clients.chroma.asynchronous import AsyncClient
from vecpress.clients.chroma.clients import EngineClient, FolderClient
from vecpress.clients.chroma.store_api import ClientOptions as ClientOptions
from vecpress.clients.chroma.store_api import checked_options


def PersistentClient(
    path: str | Path = "./chroma",
    settings: Settings | None = None,
    tenant: str = DEFAULT_TENANT,
    database: str = DEFAULT_DATABASE,
    **options: Unpack[ClientOptions],
) -> ClientAPI:
    """Chroma in this process, with its data in a folder.

    Args:
        path: The folder.
        settings: Chroma's settings.
        tenant: The tenant of the collections.
        database: The database of the collections.
        **options: Those of `ClientOptions`, such as `codec` and `recall`.

    Returns:
        A client whose new collections are compressed.

    Raises:
        InputError: An option cannot be used.
    """
    return EngineClient(checked_options(options), chromadb.PersistentClient(path, settings, tenant, database))


def EphemeralClient(
    settings: Settings | None = None,
    tenant: str = DEFAULT_TENANT,
    database: str = DEFAULT_DATABASE,
    **options: Unpack[ClientOptions],
) -> ClientAPI:
    """Chroma in this process, with its data in memory.

    Args:
        settings: Chroma's settings.
        tenant: The tenant of the collections.
        database: The database of the collections.
        **options: Those of `ClientOptions`, such as `codec` and `recall`.

    Returns:
        A client whose new collections are compressed.

    Raises:
        InputError: An option cannot be used.
    """
    return EngineClient(checked_options(options), chromadb.EphemeralClient(settings, tenant, database))


def RustClient(
    path: str | None = None,
    settings: Settings | None = None,
    tenant: str = DEFAULT_TENANT,
    database: str = DEFAULT_DATABASE,
    **options: Unpack[ClientOptions],
) -> ClientAPI:
    """Chroma in this process, with its data in a folder or in memory.

    Args:
        path: The folder, or None.
        settings: Chroma's settings.
        tenant: The tenant of the collections.
        database: The database of the collections.
        **options: Those of `ClientOptions`, such as `codec` and `recall`.

    Returns:
        A client whose new collections are compressed.

    Raises:
        InputError: An option cannot be used.
    """
    return EngineClient(checked_options(options), chromadb.RustClient(path, settings, tenant, database))


def Client(
    settings: Settings | None = None,
    tenant: str = DEFAULT_TENANT,
    database: str = DEFAULT_DATABASE,
    **options: Unpack[ClientOptions],
) -> ClientAPI:
    """The client that `settings` describe; by default one with its data in memory.

    Args:
        settings: Chroma's settings.
        tenant: The tenant of the collections.
        database: The database of the collections.
        **options: Those of `ClientOptions`, such as `codec` and `recall`.

    Returns:
        A client whose new collections are compressed.

    Raises:
        InputError: An option cannot be used.
    """
    return EngineClient(
        checked_options(options), chromadb.Client(settings or chromadb.get_settings(), tenant, database)
    )


def HttpClient(
    host: str = "localhost",
    port: int = 8000,
    ssl: bool = False,
    headers: dict[str, str] | None = None,
    settings: Settings | None = None,
    tenant: str = DEFAULT_TENANT,
    database: str = DEFAULT_DATABASE,
    **options: Unpack[ClientOptions],
) -> ClientAPI:
    """A client of a Chroma server.

    Args:
        host: The server's host name or URL.
        port: Its port.
        ssl: Whether to use HTTPS.
        headers: HTTP headers for every request.
        settings: Chroma's settings.
        tenant: The tenant of the collections.
        database: The database of the collections.
        **options: Those of `ClientOptions`, such as `codec` and `recall`.

    Returns:
        A client whose new collections are compressed.

    Raises:
        InputError: An option cannot be used.
    """
    return EngineClient(
        checked_options(options), chromadb.HttpClient(host, port, ssl, headers, settings, tenant, database)
    )


async def AsyncHttpClient(
    host: str = "localhost",
    port: int = 8000,
    ssl: bool = False,
    headers: dict[str, str] | None = None,
    settings: Settings | None = None,
    tenant: str = DEFAULT_TENANT,
    database: str = DEFAULT_DATABASE,
    **options: Unpack[ClientOptions],
) -> AsyncClientAPI:
    """An async client of a Chroma server. Its calls run on threads, and never block the event loop.

    Args:
        host: The server's host name or URL.
        port: Its port.
        ssl: Whether to use HTTPS.
        headers: HTTP headers for every request.
        settings: Chroma's settings.
        tenant: The tenant of the collections.
        database: The database of the collections.
        **options: Those of `ClientOptions`, such as `codec` and `recall`.

    Returns:
        A client whose new collections are compressed.

    Raises:
        InputError: An option cannot be used.
    """
    try:
        sync = await asyncio.to_thread(HttpClient, host, port, ssl, headers, settings, tenant, database, **options)
    except ValueError as error:
        if isinstance(error.__context__, httpx.ConnectError):  # which Chroma's async client lets through
            raise error.__context__ from None
        raise
    return AsyncClient(sync)


def LocalClient(
    path: str | Path = "./vecpress",
    settings: Settings | None = None,
    tenant: str = DEFAULT_TENANT,
    database: str = DEFAULT_DATABASE,
    **options: Unpack[ClientOptions],
) -> ClientAPI:
    """Chroma's API without its engine: the collection NAME is the local store `faiss:PATH/NAME`.

    Args:
        path: The folder. Several processes may use it at once.
        settings: Chroma's settings.
        tenant: The tenant of the collections.
        database: The database of the collections.
        **options: Those of `ClientOptions`, such as `codec` and `recall`.

    Returns:
        A client whose new collections are compressed.

    Raises:
        InputError: An option cannot be used, or the folder is one of Chroma's own.
        NotFoundError: The tenant or the database is not the default one.
    """
    settings = (settings or Settings()).model_copy(update={"is_persistent": True, "persist_directory": str(path)})
    return FolderClient(checked_options(options), Path(path).expanduser(), settings, tenant, database)


def __getattr__(name: str) -> Any:
    if name == "__all__":
        raise AttributeError(name)
    return getattr(chromadb, name)


def __dir__() -> list[str]:
    return sorted({*globals(), *dir(chromadb)})
