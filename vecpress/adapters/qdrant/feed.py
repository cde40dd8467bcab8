"""Tells each in-memory index of this process what is written to an embedded collection."""

import uuid
import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

from vecpress.adapters.changelog import ChangeLog
from vecpress.adapters.protocol import Adapter, Cursor
from vecpress.adapters.qdrant.catalog import View
from vecpress.adapters.qdrant.transport import PointEdit, Transport
from vecpress.adapters.rows import Rows
from vecpress.records import Content


class KnownRows(NamedTuple):
    """Written points as their writer sees them, which spares its own feed from parsing them."""

    feed: "Feed"
    rows: Rows


class Writers:
    """What the handles of one collection share. Each may see the points by another vector or payload layout."""

    def __init__(self, cursor: Cursor = None) -> None:
        self.cursor: Cursor = cursor or uuid.uuid4().hex
        self.busy = False  # from the start of a write until it is recorded
        self.index_saved = False
        self.feeds: weakref.WeakSet[Feed] = weakref.WeakSet()

    @contextmanager
    def writing(self, edit: PointEdit | None) -> Iterator[None]:
        """Surround a write, under the transport's lock. None stands for one whose outcome is not known."""
        self.look()
        self.busy, done = True, None
        try:
            yield
            done = edit
        finally:
            self.record(done)
            self.busy = False

    def record(self, edit: PointEdit | None) -> None:
        self.cursor = cursor = uuid.uuid4().hex
        for feed in list(self.feeds):
            if edit is None:
                feed.reset(cursor)
            else:
                rows = edit.known.rows if edit.known and edit.known.feed is feed else feed.view.rows(edit.written)
                feed.record(rows, list(map(feed.view.layout.record_id, edit.deleted)), cursor)

    def look(self) -> None:
        """Record the writes that bypassed vecpress, as far as they show."""


class Feed(ChangeLog):
    def __init__(self, transport: Transport, writers: Writers, view: View) -> None:
        super().__init__(writers.cursor)
        self._transport, self.writers, self.view = transport, writers, view
        self.sees_edits = transport.sees_edits
        self.cache = transport.folder and transport.folder / f"vecpress{view.entry.suffix}.index"
        writers.feeds.add(self)

    def cursor(self) -> Cursor:
        self.writers.look()
        return super().cursor()

    def fetch(self, adapter: Adapter, ids: list[Any], cursor: Cursor) -> Sequence[Content | None] | None:
        transport, layout, writers = self._transport, self.view.layout, self.writers
        with transport.failures.during("read"):
            points = transport.retrieve(list(map(layout.point_id, ids)), True, False)
        if writers.busy or self.cursor() != cursor:
            return None
        if not self.sees_edits and not all(map(self.view.entry.code_of, points)):
            with transport.lock:  # the user's own client has replaced a point, which leaves it without a code
                writers.record(None)
            return None
        if len(points) == len(ids):  # both libraries keep the order
            return list(map(layout.content, points, ids))
        return list(map({content[0]: content for content in map(layout.content, points)}.get, ids))

    def saved(self, cursor: Cursor) -> None:
        self.writers.index_saved = True
