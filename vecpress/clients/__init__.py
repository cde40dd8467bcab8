"""Drop-in clients: a database's own Python API, on compressed collections."""
