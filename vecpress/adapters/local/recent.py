"""A cache of the records that searches found lately."""

from sqlite3 import Connection

from orjson import loads

from vecpress.adapters.local import table
from vecpress.records import Content, Hit

KEPT_BYTES, ROW_OVERHEAD = 16 * 2**20, 300


class Recent:
    """The contents of recent hits. What a row holds never changes, so they need no invalidation."""

    def __init__(self) -> None:
        self._texts: dict[int, table.Texts] = {}
        self._size = 0

    def contents(self, connection: Connection, rows: list[int]) -> list[Content | None]:
        """The records in `rows`, in order; None for one that is gone. Each has metadata of its own."""
        texts = self._having(connection, [rows])
        return [found and (found[0], found[1], loads(found[2]) if found[2] else {}) for found in map(texts.get, rows)]

    def hits(self, connection: Connection, rows: list[list[int]], scores: list[list[float]]) -> list[list[Hit]] | None:
        """The same as each query's hits; None if any record is gone."""
        texts_of = self._having(connection, rows).__getitem__
        try:
            return [
                [
                    Hit(id, score, document, loads(text) if text else {})
                    for (id, document, text), score in zip(map(texts_of, best), scores[query], strict=True)
                ]
                for query, best in enumerate(rows)
            ]
        except KeyError:
            return None

    def _having(self, connection: Connection, rows: list[list[int]]) -> dict[int, table.Texts]:
        texts = self._texts
        if unknown := [row for some in rows for row in some if row not in texts]:
            size = self._size + ROW_OVERHEAD * len(unknown)
            for row, found in table.texts(connection, sorted(unknown)):
                texts[row] = found
                size += len(found[1] or "") + len(found[2] or "")
            self._texts, self._size = (texts, size) if size <= KEPT_BYTES else ({}, 0)
        return texts
