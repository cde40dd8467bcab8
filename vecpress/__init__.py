"""Shrink the vector store you already run, and keep its answers.

Names load on first use, so importing the package pulls in neither Numba nor a database client.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from vecpress.errors import VecpressError as VecpressError

if TYPE_CHECKING:
    from vecpress.adapters.chroma.store import ChromaStore as ChromaStore
    from vecpress.adapters.postgres.store import PostgresStore as PostgresStore
    from vecpress.adapters.qdrant.store import QdrantStore as QdrantStore
    from vecpress.advisor import advise as advise
    from vecpress.codecs import Codec as Codec
    from vecpress.codecs import codec as codec
    from vecpress.codecs import load_codec as load_codec
    from vecpress.migration import migrate as migrate
    from vecpress.migration import verify as verify
    from vecpress.operations import check as check
    from vecpress.operations import collections as collections
    from vecpress.operations import drop as drop
    from vecpress.records import Hit as Hit
    from vecpress.records import Record as Record
    from vecpress.store import Options as Options
    from vecpress.store import Store as Store
    from vecpress.store import open as open
    from vecpress.threads import set_threads as set_threads
    from vecpress.training import train as train
    from vecpress.warming import warmup as warmup

__version__ = "0.2.0.dev0"

_HOMES = {
    "Codec": "vecpress.codecs",
    "codec": "vecpress.codecs",
    "load_codec": "vecpress.codecs",
    "ChromaStore": "vecpress.adapters.chroma.store",
    "QdrantStore": "vecpress.adapters.qdrant.store",
    "PostgresStore": "vecpress.adapters.postgres.store",
    "Options": "vecpress.store",
    "Store": "vecpress.store",
    "open": "vecpress.store",
    "advise": "vecpress.advisor",
    "migrate": "vecpress.migration",
    "verify": "vecpress.migration",
    "check": "vecpress.operations",
    "collections": "vecpress.operations",
    "drop": "vecpress.operations",
    "Hit": "vecpress.records",
    "Record": "vecpress.records",
    "set_threads": "vecpress.threads",
    "train": "vecpress.training",
    "warmup": "vecpress.warming",
}
__all__ = ["VecpressError", *_HOMES]


if not TYPE_CHECKING:  # which would take any misspelt name for one of these

    def __getattr__(name: str) -> Any:
        if name not in _HOMES:
            raise AttributeError(f"module 'vecpress' has no attribute {name!r}")
        globals()[name] = getattr(import_module(_HOMES[name]), name)
        return globals()[name]


def __dir__() -> list[str]:
    return sorted({*globals(), *_HOMES})
