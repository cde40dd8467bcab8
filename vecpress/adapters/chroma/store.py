"""`ChromaStore`: a store on the user's own Chroma client."""

from typing import TYPE_CHECKING, Unpack

from vecpress.adapters.backend import with_options
from vecpress.store import Options, Store, split_options

if TYPE_CHECKING:
    from chromadb.api import ClientAPI


class ChromaStore(Store):
    """A store in a collection of the user's own Chroma client, which stays open afterwards.

    Args:
        client: A `PersistentClient`, `EphemeralClient` or `HttpClient`, Chroma's or that of `vecpress.clients.chroma`.
        name: The collection's name. It is created if need be.
        **options: Those of `vecpress.open`, and `hnsw`: Chroma's own configuration of a new collection's graph.

    Raises:
        InputError: The client, the name or an option cannot be used.
        MismatchError: The collection holds plain vectors, or a store with other settings.
        StorageError: Chroma failed.
    """

    def __init__(self, client: "ClientAPI", name: str, **options: Unpack[Options]) -> None:
        from vecpress.adapters.chroma.adapter import ChromaAdapter
        from vecpress.adapters.chroma.connect import connection_of

        ours, theirs = split_options(options)
        super().__init__(with_options(ChromaAdapter, connection_of(client, name), name, **theirs), **ours)
