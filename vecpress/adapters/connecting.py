"""From a location or a client to its adapter. A database's package is imported only when it is asked for."""

import inspect
import os
from collections.abc import Callable
from importlib import import_module
from typing import Any

from vecpress.adapters.locations import Location, parse_location
from vecpress.adapters.protocol import Adapter, plain_collection
from vecpress.errors import InputError

Place = str | os.PathLike[str] | Location | None


def connect(location: Place, **options: Any) -> Adapter:
    """The adapter for a location. It creates nothing; its `load` says what is there."""
    place = None if location is None else parse_location(location)
    if place is None or place.kind == "faiss":
        return _call(import_module("vecpress.adapters.local.adapter").LocalAdapter, place and place.path, **options)
    if place.kind != "file":
        return _call(import_module(f"vecpress.adapters.{place.kind}").open_adapter, place, **options)
    if place.path and os.path.isfile(place.path):  # noqa: PTH113 (Path.is_file raises for a name that is too long)
        raise plain_collection(str(place), f"faiss:{place.path.with_suffix('')}-small")
    raise InputError(f"a store's location begins with faiss:, qdrant: or chroma:, as in faiss:{place}")


def connect_client(kind: str, client: Any, name: str, **options: Any) -> Adapter:
    """The adapter for the collection `name` of the user's own Qdrant or Chroma client."""
    return _call(import_module(f"vecpress.adapters.{kind}").client_adapter, client, name, **options)


def _call(make: Callable[..., Adapter], *arguments: Any, **options: Any) -> Adapter:
    try:
        inspect.signature(make).bind(*arguments, **options)
    except TypeError as error:
        raise InputError(f"this store {error}") from None
    return make(*arguments, **options)
