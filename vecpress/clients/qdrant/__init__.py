"""qdrant-client's two clients, with the dense vectors of their collections compressed. See docs/qdrant.md."""

from vecpress.extras import requires_extra

with requires_extra("qdrant"):
    from qdrant_client import models

from vecpress.clients.qdrant.clients import AsyncQdrantClient, QdrantClient

__all__ = ["AsyncQdrantClient", "QdrantClient", "models"]
