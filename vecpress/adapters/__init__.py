"""All that knows a database's API. See `protocol` for what an adapter does, and `backend` for how one is found."""
