"""Routes: the short vectors that a database indexes in place of the embeddings, and how one is chosen."""
