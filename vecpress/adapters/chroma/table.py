"""One Chroma collection, read and written as a store's rows. The caller takes the locks and reports failures."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import orjson

from vecpress.adapters.chroma import bookkeeping, settings
from vecpress.adapters.chroma.bookkeeping import Companion
from vecpress.adapters.chroma.connection import Collection, Connection, NotFoundError
from vecpress.adapters.chroma.embedded import Embedded
from vecpress.adapters.chroma.feed import watcher_of
from vecpress.adapters.chroma.fields import list_fields, plain_fields, to_content, to_fields
from vecpress.adapters.chroma.filters import ChromaFilters
from vecpress.adapters.chroma.layouts import Layout, Split, Tail
from vecpress.adapters.chroma.records import CONTENT, EMBEDDINGS, Page, Records
from vecpress.adapters.chroma.sizes import BYTES_PER_WRITE, RECORDS_PER_WRITE
from vecpress.adapters.chroma.tails import Tails
from vecpress.adapters.common.batches import JSON_BYTES_PER_NUMBER, MAX_REQUEST_BYTES, by_size
from vecpress.adapters.common.filter_translation import Condition
from vecpress.adapters.common.format_1_note import NOTE_KEY
from vecpress.adapters.manifest import States
from vecpress.adapters.protocol import SCAN_BATCH, Candidates
from vecpress.adapters.rows import DAMAGED, Code, Rows
from vecpress.arrays import Floats
from vecpress.records import Content, Filter, Id
from vecpress.records.filters import Comparison, leaves

MAX_REREADS = 3  # of records whose tails another client has just replaced


class Table:
    """`companion` is what the collection has or, with `is_saved` false, would have. `states` are those of format 1."""

    def __init__(
        self, connection: Connection, collection: Collection, companion: Companion, is_saved: bool, states: States
    ) -> None:
        self.collection, self.id, self.companion = collection, str(collection.id), companion
        self.is_saved, self._connection, self._states = is_saved, connection, states
        self.watcher = watcher_of(connection, collection) if isinstance(connection, Embedded) else None
        self.records = Records(connection, collection, self.watcher.counting if self.watcher else nullcontext)
        self.tails = Tails(connection, self.id)
        self.is_plain = companion.layout.place == "plain"
        self._content = [*CONTENT, "uris"] if self.is_plain else CONTENT
        self._columns = list({*self._content, companion.layout.packer.column})

    @property
    def layout(self) -> Layout:
        return self.companion.layout

    def refresh(self) -> None:
        """Take up what other clients have saved. Raises `NotFoundError` if the collection is gone."""
        if found := bookkeeping.read_companion(self._connection, self.id):
            self.companion, self.is_saved = found, True
        elif self.is_saved and not self.is_plain:
            raise NotFoundError(f"Collection [{self.id}] does not exist")

    def save(self, companion: Companion, states: States) -> None:
        """The first save makes a store of format 1 one of format 2. Its records stay as they are."""
        note = None if self.is_saved else bookkeeping.note_of(self.collection.metadata)
        if note and not self.is_plain and companion.layout.list_fields is None:
            companion = replace(companion, layout=replace(companion.layout, list_fields=self._found_lists))
        bookkeeping.save_states(self._connection, self.id, {**self._states, **states})
        bookkeeping.save_companion(self._connection, self.id, companion)
        self.companion, self.is_saved, self._states = companion, True, {}
        if note and (live := self._connection.find(self.collection.name)) and NOTE_KEY in (live.metadata or {}):
            self._connection.call(settings.replace_metadata, self.collection, live.metadata, marked=True)
            bookkeeping.sweep(self._connection, note)

    def read_state(self, name: str) -> bytes | None:
        return self._states.get(name) or bookkeeping.read_state(self._connection, self.id, name)

    def states(self) -> States:
        return {**self._states, **bookkeeping.saved_states(self._connection, self.id)}

    def read(self, ids: list[str], with_routes: bool = False) -> Rows:
        """`with_routes` is for an embedded collection, and gives the routes as they carry their codes."""
        page = self.records.get(ids, list({*self._columns, *EMBEDDINGS}) if with_routes else self._columns)
        rows, width = self._rows(page), self.layout.route_width
        if with_routes and width and page.embeddings.shape[1] >= width:
            rows.routes = np.nan_to_num(page.embeddings[:, :width])
        return rows

    def read_codes(self, ids: list[str]) -> Rows:
        """`read` without text and metadata."""
        page = self.records.get(ids, [self.layout.packer.column])
        return Rows([(id, None, {}) for id in map(self.layout.spelling.from_text, page.ids)], self._codes(page))

    def read_contents(self, ids: list[str]) -> list[Content]:
        return self._contents(self.records.get(ids, self._content))

    def listed_ids(self, condition: Condition) -> list[bytes]:
        """The ids of the records that pass, as lists in JSON, in which they take a fifth of the memory."""
        if condition is False:
            return []
        return [orjson.dumps(ids) for ids in self.records.ids(None if condition is True else condition)]

    def bounds(self, where: Filter | None) -> tuple[Condition, bool]:
        """What Chroma can test of a filter, and whether that is all of it."""
        if where is None or (self.is_plain and all(isinstance(leaf, Comparison) for leaf in leaves(where))):
            return True, where is None
        has_routes, lists = self.companion.manifest.index == "database", None
        if has_routes:
            self.refresh()
            lists = self._found_lists if self.layout.list_fields is None else self.layout.list_fields
        filters = ChromaFilters(lists, has_instants=has_routes)
        wide = filters.bound(where)
        return wide, wide == filters.bound(where, sure=True)

    def nearest(self, routes: Floats, count: int, condition: Condition) -> list[Candidates]:
        packer, spelled = self.layout.packer, self.layout.spelling.from_text
        if condition is False:
            return [Candidates([], [])] * len(routes)
        columns = EMBEDDINGS if packer.column == "embeddings" else []
        found = []
        for page in self.records.query(
            packer.queries(routes), count, None if condition is True else condition, columns
        ):
            if not columns:
                read = self.records.get(page.ids, [packer.column])
                fields = dict(zip(read.ids, read.fields, strict=True))
                page = Page(page.ids, fields=[fields.get(id) for id in page.ids])
            found.append(Candidates(list(map(spelled, page.ids)), self._codes(page)))
        return found

    def write(self, rows: Rows, keep_routes: bool = True) -> None:
        """With `keep_routes`, a record whose code stays the same keeps its route, which was made from its floats."""
        self._admit(rows)
        layout, has_routes = self.layout, self.companion.manifest.index == "database"
        ids = [layout.spelling.to_text(id) for id, _, _ in rows.contents]
        documents = [document for _, document, _ in rows.contents]
        if self.is_plain:
            fields = [plain_fields(metadata, self._connection.parses) for _, _, metadata in rows.contents]
        else:
            fields = [
                to_fields(own, mark_lists=True, mark_dates=has_routes) if own else {} for _, _, own in rows.contents
            ]
        embeddings, split = layout.packer.pack(rows, fields)

        def send(batch: slice) -> None:
            old = self.records.get(ids[batch], self._columns)
            stored, places = layout.packer.unpack(old.embeddings, old.fields), range(batch.start, batch.stop)
            if keep_routes and has_routes and old.embeddings.shape[1] == embeddings.shape[1]:
                rows_by_id = dict(zip(ids[batch], places, strict=True))
                for place, id in enumerate(old.ids):
                    if stored.heads[place] and _identity(stored, place) == _identity(split, rows_by_id[id]):
                        embeddings[rows_by_id[id]] = old.embeddings[place]
            tails = [(ids[row], split.tails[row]) for row in places if row in split.tails]
            kept = {(id, tail[:2]) for id, tail in tails}
            self.tails.add(layout, tails)
            self.records.replace(Page(ids[batch], documents[batch], fields[batch], embeddings[batch]), old)
            self.tails.delete(layout, [(id, tail) for id, tail in _owned(old, stored) if (id, tail[:2]) not in kept])

        number_bytes = embeddings.shape[1] * (4 if self.watcher else JSON_BYTES_PER_NUMBER)
        sizes = (number_bytes + len(orjson.dumps(record)) for record in zip(ids, documents, fields, strict=True))
        share = MAX_REQUEST_BYTES // BYTES_PER_WRITE if self.watcher else 1
        with self._recording(rows, ()):
            batches = by_size((share * size for size in sizes), RECORDS_PER_WRITE)
            self._connection.failures.in_batches("write to", batches, send)

    def delete(self, ids: list[str]) -> int:
        layout, failures = self.layout, self._connection.failures
        has_tails = any(map(layout.packer.tail_bytes, range(len(layout.kinds)))) and self.tails.collections(layout)
        old = self.records.get(ids, EMBEDDINGS if has_tails else [])
        with self._recording(None, list(map(layout.spelling.from_text, old.ids))):
            batches = by_size(map(len, old.ids), RECORDS_PER_WRITE)
            failures.in_batches("delete from", batches, lambda batch: self.records.delete(old.ids[batch]))
        if has_tails:
            self.tails.delete(layout, _owned(old, layout.packer.unpack(old.embeddings, ())))
        return len(old.ids)

    def used_tails(self) -> Iterator[tuple[str, Tail]]:
        for page in self.records.pages(None, SCAN_BATCH, EMBEDDINGS):
            yield from _owned(page, self.layout.packer.unpack(page.embeddings, ()))

    def _admit(self, rows: Rows) -> None:
        """Save what readers must know before they meet these rows."""
        layout = self.layout
        if layout.place != "plain" and not self.is_saved and any(list_fields(own) for _, _, own in rows.contents):
            layout = replace(layout, list_fields=self._found_lists)
        if (layout := layout.admitting(rows)) != self.layout:
            self.save(replace(self.companion, layout=layout), {})

    def _recording(self, written: Rows | None, deleted: Sequence[Id]) -> AbstractContextManager[Any]:
        return self.watcher.recording(written, deleted) if self.watcher else nullcontext()

    @cached_property
    def _found_lists(self) -> list[str]:
        """Format 1 did not note which fields hold lists."""
        pages = self.records.pages(None, SCAN_BATCH, ["metadatas"])
        stored = (to_content(0, None, fields)[2] for page in pages for fields in page.fields)
        return sorted({name for metadata in stored for name in list_fields(metadata)})

    def _contents(self, page: Page) -> list[Content]:
        return list(map(to_content, map(self.layout.spelling.from_text, page.ids), page.documents, page.fields))

    def _rows(self, page: Page) -> Rows:
        rows = Rows(self._contents(page), self._codes(page))
        for _ in range(MAX_REREADS if DAMAGED in rows.codes and not self.watcher else 0):
            whole = rows.take([row for row, code in enumerate(rows.codes) if code != DAMAGED])
            ids = [
                self.layout.spelling.to_text(id)
                for id, code in zip(rows.ids, rows.codes, strict=True)
                if code == DAMAGED
            ]
            page = self.records.get(ids, self._columns)
            rows = Rows(whole.contents + self._contents(page), whole.codes + self._codes(page))
        return rows

    def _codes(self, page: Page) -> list[Code]:
        split = self.layout.packer.unpack(page.embeddings, page.fields)
        if DAMAGED in split.heads:  # or of a kind that another client has just added
            self.refresh()
            split = self.layout.packer.unpack(page.embeddings, page.fields)
        codes = split.heads
        found = self.tails.read(self.layout, _owned(page, split)) if split.tails else {}
        for row in split.tails:
            codes[row] = (codes[row] or b"") + found[page.ids[row]] if page.ids[row] in found else DAMAGED
        return codes


def _owned(page: Page, split: Split) -> list[tuple[str, Tail]]:
    return [(page.ids[row], tail) for row, tail in split.tails.items()]


def _identity(split: Split, row: int) -> Any:
    return split.heads[row], split.tails[row][:2] if row in split.tails else None
