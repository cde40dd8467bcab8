"""Which codec to choose."""
