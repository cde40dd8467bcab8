"""From a location, or the user's client, to a transport. Each library is imported only when it is needed."""

import json
import os
import re
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from vecpress.adapters.common.failures import Failures
from vecpress.adapters.common.leases import Lease
from vecpress.adapters.locations import Location
from vecpress.adapters.qdrant.transport import Transport
from vecpress.errors import InputError

API_KEY_VARIABLE = "QDRANT_API_KEY"
TIMEOUT_SECONDS = 120
_NAME = re.compile(r'(?!\.\.?$)[^<>:"/\\|?*\x00-\x1f]{1,255}')  # what a server accepts


def connect(location: Location, prefer_grpc: bool = False) -> Transport:
    name = _checked_name(location.name)
    api_key = os.environ.get(API_KEY_VARIABLE, "").strip() or None
    with Failures(str(location), [api_key]).during("open"):
        folder = location.path
        if folder and not _in_local_mode(folder, name):
            from vecpress.adapters.qdrant.edge import CONFIG_FILE, EdgeTransport

            return EdgeTransport(folder if (folder / CONFIG_FILE).exists() else folder / name, str(location))

        from vecpress.adapters.qdrant.client import ClientTransport, QdrantClient  # type: ignore[attr-defined]

        if folder:
            lease = Lease(
                folder / ".lock", lambda: QdrantClient(path=str(folder), force_disable_check_same_thread=True)
            )
            # `lease.close` alone would let the lease be collected.
            return ClientTransport(lease.engine, name, str(location), lambda: lease.close())
        client = QdrantClient(
            url=location.url,
            api_key=api_key,
            prefer_grpc=prefer_grpc,
            timeout=TIMEOUT_SECONDS,
            check_compatibility=False,
        )
        return ClientTransport(client, name, str(location), client.close)


def through_client(client: Any, name: str) -> Transport:
    from vecpress.adapters.qdrant.client import ClientTransport, QdrantClient  # type: ignore[attr-defined]

    if not isinstance(client, QdrantClient):
        raise InputError(f"QdrantStore takes a qdrant_client.QdrantClient, not {type(client).__name__}")
    options = client.init_options
    place = options["path"] or options["location"]
    if not options["path"] and place != ":memory:":
        address = urlsplit(client._client.rest_uri)  # type: ignore[attr-defined]
        place = f"{address.scheme}://{address.netloc.rpartition('@')[2]}{address.path}"
    return ClientTransport(client, _checked_name(name), f"qdrant:{place}#{name}", None)


def _checked_name(name: Any) -> str:
    if not isinstance(name, str) or not _NAME.fullmatch(name):
        raise InputError(f"a Qdrant collection's name has 1 to 255 characters and none of <>:\"/\\|?*; got {name!r}")
    return name


def _in_local_mode(folder: Path, name: str) -> bool:
    """Whether `QdrantClient(path=folder)` holds the collection."""
    listing = folder / "meta.json"
    meta = json.loads(listing.read_bytes()) if listing.is_file() else {}
    return name in meta.get("collections", ()) or name in meta.get("aliases", ())
