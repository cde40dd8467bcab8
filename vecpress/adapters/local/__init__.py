"""The local store: a SQLite file in a folder, or in memory."""
