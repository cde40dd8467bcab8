"""A store in a collection that the user's own client reaches."""

from typing import TYPE_CHECKING, Unpack

from vecpress.adapters.qdrant.adapter import QdrantAdapter
from vecpress.adapters.qdrant.connect import checked_name, through_client
from vecpress.adapters.qdrant.options import Keywords, Options
from vecpress.store import Options as StoreOptions
from vecpress.store import Store, split_options

if TYPE_CHECKING:
    from qdrant_client import QdrantClient


class QdrantOptions(StoreOptions, Keywords, total=False):
    """The keywords of `vecpress.open`, and Qdrant's own."""


class QdrantStore(Store):
    """A store in a collection of the user's own client, which stays open afterwards.

    Args:
        client: A `qdrant_client.QdrantClient`, or the one of `vecpress.clients.qdrant`.
        name: The collection, or an alias of it.
        **options: Those of `vecpress.open`, and those that docs/qdrant.md lists.
    """

    def __init__(self, client: "QdrantClient", name: str, **options: Unpack[QdrantOptions]) -> None:
        ours, theirs = split_options(options)
        checked = Options.of(ours.get("read_only", False), theirs)
        self._client = client  # a client closes itself once nothing refers to it
        transport = through_client(getattr(client, "uncompressed", client), checked_name(name))
        super().__init__(QdrantAdapter(transport, checked), **ours)
