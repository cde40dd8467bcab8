"""From a location, or the user's own client, to a `Store`."""

from typing import Any

from vecpress.adapters.connecting import Place, connect, connect_client
from vecpress.store.settings import Options
from vecpress.store.store import Store


def open(location: Place = None, **options: Any) -> Store:
    """Open the store at `location`, creating it if need be. With no location the store lives in memory.

    The keywords are those of `Options`; any others go to the database's adapter.
    """
    ours, theirs = _split(options)
    return Store(connect(location, **theirs), **ours)


class QdrantStore(Store):
    """A store in the collection `name` of the user's own `QdrantClient`, which stays open afterwards."""

    def __init__(self, client: Any, name: str, **options: Any) -> None:
        ours, theirs = _split(options)
        super().__init__(connect_client("qdrant", client, name, **theirs), **ours)


class ChromaStore(Store):
    """A store in the collection `name` of the user's own Chroma client, which stays open afterwards."""

    def __init__(self, client: Any, name: str, **options: Any) -> None:
        ours, theirs = _split(options)
        super().__init__(connect_client("chroma", client, name, **theirs), **ours)


def _split(options: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    ours = {name: value for name, value in options.items() if name in Options.__annotations__}
    return ours, {name: value for name, value in options.items() if name not in ours}
