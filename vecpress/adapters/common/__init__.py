"""What the Qdrant and Chroma adapters share."""
