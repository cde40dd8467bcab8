"""In-process search over codes."""

from vecpress.index.selection import Selection
from vecpress.index.vector_index import VectorIndex

__all__ = ["Selection", "VectorIndex"]
