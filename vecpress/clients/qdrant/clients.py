"""The two subclasses. Each of their calls goes to one `Router`, from a worker thread in the asynchronous one."""

import asyncio
import functools
import inspect
from collections.abc import Callable
from typing import Any

import qdrant_client

from vecpress.adapters.manifest import IndexKind
from vecpress.clients.qdrant.router import Router
from vecpress.codecs import Codec
from vecpress.store import Options

_SIGNATURE = inspect.signature(qdrant_client.QdrantClient)


class QdrantClient(qdrant_client.QdrantClient):
    """qdrant-client's `QdrantClient`. It compresses the dense vectors of new collections, and reads migrated ones.

    Plain collections pass through untouched. The keywords below apply to the collections that it creates, except for
    `candidates`, which applies to every search.

    Args:
        *args: Those of `qdrant_client.QdrantClient`.
        codec: A spec such as "int4", or a fitted `Codec`. By default `trellis`, of a size that follows from `recall`.
        refine: A finer codec, stored beside the first, for the final ranking.
        recall: The share of the true top ten that a collection aims to keep. By default 0.95.
        index: "memory", the default of the local mode, or "database", the only choice on a server.
        expected_rows: The size for which a route is chosen.
        candidates: How many codes a search reranks. By default they grow with the limit and with the collection.
        **kwargs: Those of `qdrant_client.QdrantClient`.

    Attributes:
        uncompressed: qdrant-client's own client on the same connection, which sees the collections as they are stored.

    Raises:
        InputError: One of the keywords above cannot be used.
    """

    def __init__(
        self,
        *args: Any,
        codec: Codec | str | None = None,
        refine: Codec | str | None = None,
        recall: float | None = None,
        index: IndexKind | None = None,
        expected_rows: int | None = None,
        candidates: int | None = None,
        **kwargs: Any,
    ) -> None:
        options: Options = {"codec": codec, "refine": refine, "recall": recall, "index": index}
        options |= {"expected_rows": expected_rows, "candidates": candidates}
        Router.check(options)
        # The router gets a client of its own on the same state. If it referred back to this one, a client that the
        # application drops would keep its folder locked until the next garbage collection.
        uncompressed = qdrant_client.QdrantClient(*args, **kwargs)
        vars(self).update(vars(uncompressed))
        self.uncompressed, self._router = uncompressed, Router(uncompressed, options)


class AsyncQdrantClient(qdrant_client.AsyncQdrantClient):
    """qdrant-client's `AsyncQdrantClient`, compressing as `QdrantClient` does. Every coroutine works in a thread.

    Args:
        *args: Those of `qdrant_client.AsyncQdrantClient`.
        **kwargs: Those too, and the keywords of `vecpress.clients.qdrant.QdrantClient`.

    Raises:
        InputError: One of vecpress's keywords cannot be used.
    """

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        ours = {name: kwargs.pop(name) for name in kwargs.keys() & Options.__annotations__.keys()}
        given = _SIGNATURE.bind(*args, **kwargs).arguments
        given |= given.pop("kwargs", {})
        if inspect.iscoroutinefunction(provider := given.get("auth_token_provider")):
            ours["auth_token_provider"] = lambda: asyncio.run(provider())
        ours["force_disable_check_same_thread"] = True
        self._twin = QdrantClient(**given | ours)
        self._router = self._twin._router
        # What remains to the base class is `http` and the gRPC stubs, which only a server has.
        super().__init__(
            **{"location": ":memory:"} if self._router.is_local else given | {"check_compatibility": False}
        )

    @property
    def init_options(self) -> dict[str, Any]:
        """The arguments that the client was made with."""
        return super().init_options | self._twin.init_options if self._router.is_local else super().init_options

    async def close(self, grpc_grace: float | None = None, **kwargs: Any) -> None:
        """Close the connection, or release the folder.

        Args:
            grpc_grace: The seconds that gRPC calls under way may still take.
            **kwargs: Passed on to qdrant-client.
        """
        await asyncio.to_thread(self._twin.close, grpc_grace, **kwargs)
        await super().close(grpc_grace, **kwargs)


def _routed(method: Callable[..., Any]) -> Callable[..., Any]:
    """A method of the same name, signature and docstring, which gives the router all of its arguments by name."""
    signature = inspect.signature(method)

    def call(self: Any, *args: Any, **kwargs: Any) -> Any:
        bound = signature.bind(self, *args, **kwargs)
        bound.apply_defaults()
        arguments = bound.arguments
        del arguments["self"]
        unknown = arguments.pop("kwargs", {})
        return self._router.call(method.__name__, arguments | unknown, has_unknown=bool(unknown))

    async def call_in_thread(self: Any, *args: Any, **kwargs: Any) -> Any:
        return await asyncio.to_thread(call, self, *args, **kwargs)

    return functools.wraps(method)(call_in_thread if inspect.iscoroutinefunction(method) else call)


for _class in QdrantClient, AsyncQdrantClient:
    for _name, _method in vars(_class.__bases__[0]).items():
        # `migrate` is made of the other calls.
        if inspect.isfunction(_method) and not _name.startswith("_") and _name not in ("close", "migrate"):
            setattr(_class, _name, _routed(_method))
