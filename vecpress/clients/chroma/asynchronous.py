"""The async client. It runs the sync one on threads, so that neither coding nor an embedding function blocks."""

import asyncio
import inspect
from collections.abc import Callable
from functools import wraps
from typing import Any, TypeVar

from chromadb.api import ClientAPI, async_client
from chromadb.api.models import AsyncCollection as async_collection
from chromadb.api.models.Collection import Collection

Wrapper = TypeVar("Wrapper", bound=type)


def _on_threads(cls: Wrapper) -> Wrapper:
    """Replace each coroutine method that `cls` inherits with one that runs the method of `self._sync` on a thread."""

    def threaded(name: str, method: Callable[..., Any]) -> Callable[..., Any]:
        @wraps(method)
        async def call(self: Any, *args: Any, **kwargs: Any) -> Any:
            return await asyncio.to_thread(lambda: _as_async(getattr(self._sync, name)(*args, **kwargs)))

        return call

    for name, method in vars(cls.__bases__[0]).items():
        if inspect.iscoroutinefunction(method):
            setattr(cls, name, threaded(name, method))
    return cls


def _as_async(result: Any) -> Any:
    if isinstance(result, list):
        return list(map(_as_async, result))
    return AsyncCollection(result) if isinstance(result, Collection) else result


@_on_threads
class AsyncCollection(async_collection.AsyncCollection):
    """Chroma's `AsyncCollection` over the `sync` one, with which it shares its attributes."""

    __slots__ = ("_sync",)

    def __init__(self, sync: Collection) -> None:
        self._sync, self.__dict__ = sync, vars(sync)


@_on_threads
class AsyncClient(async_client.AsyncClient):
    """Chroma's `AsyncClient` over the `sync` one, with which it shares its attributes."""

    __slots__ = ("_sync",)

    def __init__(self, sync: ClientAPI) -> None:
        self._sync, self.__dict__ = sync, vars(sync)
