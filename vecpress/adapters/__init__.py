"""All that knows a database's API or a file format. See `protocol` for what an adapter does."""
