"""From a location, or the user's client, to a connection."""

from pathlib import Path

from vecpress.adapters.backend import Location
from vecpress.adapters.chroma.connection import ClientAPI, Connection
from vecpress.adapters.chroma.embedded import Embedded, Folder
from vecpress.adapters.chroma.server import Server
from vecpress.adapters.common.failures import Failures
from vecpress.adapters.common.servers import DEFAULT_TIMEOUT
from vecpress.errors import InputError


def connection_to(location: Location, read_only: bool = False, timeout: float | None = None) -> Connection:
    if location.path is None:
        return Server.at(str(location.url), str(location), DEFAULT_TIMEOUT if timeout is None else timeout)
    if timeout is not None:
        raise InputError(f"timeout is for a server, and {location} is in a folder")
    return Folder(location.path, str(location), copy_of=location.name if read_only else None)


def connection_of(client: ClientAPI, name: str) -> Connection:
    """Closing it leaves the client open."""
    client = getattr(client, "plain", client)  # a drop-in client's real one
    if not isinstance(client, ClientAPI):
        raise InputError(f"ChromaStore takes a chromadb client, not {type(client).__name__}")
    settings = client.get_settings()
    if settings.chroma_server_host:
        return Server.of(client, name)
    if settings.is_persistent:
        return Folder(Path(settings.persist_directory), f"chroma:{settings.persist_directory}#{name}", client)
    return Embedded(client, Failures(f"chroma::memory:#{name}"))
