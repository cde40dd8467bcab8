"""`Store`, which holds all the logic that the databases share, and the ways to open one."""

from vecpress.store.opening import open, split_options
from vecpress.store.settings import Options
from vecpress.store.store import Store

__all__ = ["Options", "Store", "open", "split_options"]
