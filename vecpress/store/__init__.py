"""`Store`, which holds all the logic that the databases share, and the ways to open one."""

from vecpress.store.opening import ChromaStore, QdrantStore, open
from vecpress.store.settings import Options
from vecpress.store.store import Store

__all__ = ["ChromaStore", "Options", "QdrantStore", "Store", "open"]
