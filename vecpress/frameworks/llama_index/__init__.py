"""A LlamaIndex vector store."""

from vecpress.extras import requires_extra

with requires_extra("llama-index"):
    from vecpress.frameworks.llama_index.vector_store import VecpressVectorStore

__all__ = ["VecpressVectorStore"]
