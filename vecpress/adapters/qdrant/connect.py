"""From a location, or the user's client, to a transport. Each library is imported only when it is needed."""

import json
import math
import os
import re
import sqlite3
import tempfile
import weakref
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

from vecpress import blobs
from vecpress.adapters.backend import Location
from vecpress.adapters.common.failures import Failures
from vecpress.adapters.common.folders import check_room, stamp_of
from vecpress.adapters.common.servers import DEFAULT_TIMEOUT, checked_timeout
from vecpress.adapters.common.shared_engines import SharedEngine, is_running
from vecpress.adapters.qdrant.catalog import STATES_SUFFIX
from vecpress.adapters.qdrant.folders import CLIENT_FILE, LOCK_FILE, POINTS_FILE, SHARD_FILE, is_client_folder
from vecpress.adapters.qdrant.transport import Transport
from vecpress.errors import FormatError, InputError

if TYPE_CHECKING:
    from qdrant_client import QdrantClient

    from vecpress.adapters.qdrant.client import ClientTransport

API_KEY_VARIABLE = "QDRANT_API_KEY"
_NAME = re.compile(r'(?!\.\.?$)[^<>:"/\\|?*\x00-\x1f]{1,255}')  # what a server accepts
_users_clients: "weakref.WeakValueDictionary[Path, QdrantClient]" = weakref.WeakValueDictionary()  # by their folders


def connect(
    location: Location,
    read_only: bool = False,
    *,
    prefer_grpc: bool = False,
    timeout: float | None = None,
    client_folder: bool = False,
) -> Transport:
    """A new collection in a folder is qdrant-client's if that folder is, or with `client_folder`; else the engine's."""
    name, folder = checked_name(location.name), location.path
    seconds = math.ceil(checked_timeout(DEFAULT_TIMEOUT if timeout is None else timeout))
    if folder and (prefer_grpc or timeout is not None):
        raise InputError(f"prefer_grpc and timeout are for a server, and {location} is a folder")
    api_key = os.environ.get(API_KEY_VARIABLE, "").strip() or None
    with Failures(str(location), [api_key]).during("open"):
        if folder and not _is_clients(folder, name, client_folder):
            from vecpress.adapters.qdrant.edge import EdgeTransport

            return EdgeTransport(folder if (folder / SHARD_FILE).exists() else folder / name, str(location), read_only)

        from vecpress.adapters.qdrant.client import QdrantClient, transport_for  # type: ignore[attr-defined]

        if folder:
            return _in_client_folder(folder, name, str(location), read_only)
        client = QdrantClient(
            url=location.url, api_key=api_key, prefer_grpc=prefer_grpc, timeout=seconds, check_compatibility=False
        )
        return transport_for(client, name, str(location), client.close)


def through_client(client: Any, name: str) -> "ClientTransport":
    """The client stays open afterwards. Meanwhile its folder's locations are opened through it too."""
    from vecpress.adapters.qdrant.client import QdrantClient, is_local, transport_for  # type: ignore[attr-defined]

    if not isinstance(client, QdrantClient):
        raise InputError(f"QdrantStore takes a qdrant_client.QdrantClient, not {type(client).__name__}")
    options = client.init_options
    place = options["path"] or options["location"]
    if not is_local(client):
        address = urlsplit(client.http.client.host)
        place = f"{address.scheme}://{address.netloc.rpartition('@')[2]}{address.path}"
    share_folder(client)
    return transport_for(client, name, f"qdrant:{place}#{name}")


def share_folder(client: "QdrantClient") -> None:
    """Let this process's locations reach the folder that `client` has locked, if it has one."""
    if path := client.init_options["path"]:
        _users_clients[Path(path).resolve()] = client


def checked_name(name: Any) -> str:
    if not isinstance(name, str) or not _NAME.fullmatch(name):
        raise InputError(f"a Qdrant collection's name has 1 to 255 characters and none of <>:\"/\\|?*; got {name!r}")
    if name.endswith(STATES_SUFFIX):
        raise InputError(f"a name that ends in {STATES_SUFFIX} is that of vecpress's own bookkeeping; got {name!r}")
    return name


def client_listing(folder: Path) -> dict[str, Any]:
    """The collections and aliases of a qdrant-client folder, read without opening it."""
    with blobs.malformed(f"list of collections {folder / CLIENT_FILE}"):
        listing = json.loads((folder / CLIENT_FILE).read_bytes()) if is_client_folder(folder) else {}
        return {key: dict(listing.get(key, {})) for key in ("collections", "aliases")}


def _is_clients(folder: Path, name: str, if_new: bool) -> bool:
    if any(name in names for names in client_listing(folder).values()):
        return True
    return (if_new or is_client_folder(folder)) and not any(
        (each / SHARD_FILE).exists() for each in (folder, folder / name)
    )


def _in_client_folder(folder: Path, name: str, location: str, read_only: bool) -> Transport:
    """Only one client can hold such a folder, and opening one can change it. So a reader gets a copy."""
    from vecpress.adapters.qdrant.client import QdrantClient, transport_for  # type: ignore[attr-defined]

    def start(path: Path) -> QdrantClient:
        return QdrantClient(path=str(path), force_disable_check_same_thread=True)

    if (client := _users_clients.get(folder.resolve())) is not None:
        with suppress(RuntimeError):  # which says that it is closed
            client.collection_exists(name)
            return transport_for(client, name, location)
    if read_only and not is_running(folder / LOCK_FILE):
        with ExitStack() as stack:
            copy = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="vecpress-")))
            version = _copy_collection(folder, name, copy)
            reader = stack.enter_context(closing(start(copy)))
            transport = transport_for(reader, name, location, stack.pop_all().close)
        transport.version = version
    else:
        share = SharedEngine(folder / LOCK_FILE, lambda: start(folder))
        transport = transport_for(share.engine, name, location, lambda: share.close())  # which keeps the share alive
    return transport


def _copy_collection(folder: Path, name: str, copy: Path) -> str:
    """Copy one collection and all states, though the application may be writing. Returns the `Source.version`."""
    listing, stamps = client_listing(folder), [stamp_of(folder / CLIENT_FILE)]
    names = {
        listing["aliases"].get(name, name),
        *(each for each in listing["collections"] if each.endswith(STATES_SUFFIX)),
    }
    listing["collections"] = {each: config for each, config in listing["collections"].items() if each in names}
    (copy / CLIENT_FILE).write_text(json.dumps(listing))
    for each in sorted(listing["collections"], key=lambda each: each.endswith(STATES_SUFFIX)):
        source, target = (root / "collection" / each for root in (folder, copy))
        stamps.append(stamp_of(source / POINTS_FILE))
        if not (source / POINTS_FILE).exists():
            raise FormatError(
                f"{source / POINTS_FILE} is missing: the folder is damaged, or older than qdrant-client 1.1.7"
            )
        target.mkdir(parents=True)
        check_room(copy, stamps[-1][0])
        with (
            closing(sqlite3.connect(f"{(source / POINTS_FILE).absolute().as_uri()}?mode=ro", uri=True)) as original,
            closing(sqlite3.connect(target / POINTS_FILE)) as copied,
        ):
            original.backup(copied)
    return json.dumps(stamps)
