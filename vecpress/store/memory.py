"""index="memory": the database holds only codes, and this process searches a replica of them."""

import atexit
import logging
import math
import os
import threading
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from itertools import chain
from typing import TypeVar, cast

import numpy as np

from vecpress.adapters.protocol import Adapter, ChangeFeed, Changes, Edit
from vecpress.adapters.rows import FLOAT_TAG, Rows, tagged
from vecpress.arrays import MAX_K, Floats, sample_rows
from vecpress.codecs import Codec
from vecpress.errors import StorageError, VecpressError
from vecpress.records import Content, Filter, Hit, Id, matches
from vecpress.records.filters import named_ids
from vecpress.store.codebook import Codebook
from vecpress.store.finder import Finder, Match, Request, copied
from vecpress.store.replica import Replica

T = TypeVar("T")
MIN_SAVED_ROWS = 2048  # a smaller index is built in about the time that its file takes to open
# The index is saved when this share of it has changed: during writes, so that their part of the cost is constant, and
# on closing. A feed that forgets its changes needs an up-to-date one, and only on closing.
WRITING_SHARE, CLOSING_SHARE = 1 / 2, 1 / 256
GATHERED_RECORDS = 64  # of small writes, which the replica takes together unless a search comes first
MIN_MISSES = 64  # with a share of the rows: so many winners may turn out to be gone before the index is built anew
log = logging.getLogger(__name__)


class MemoryFinder(Finder):
    """A search takes no lock, and counts if nothing was written meanwhile. Otherwise it is repeated with writes held.

    With `may_save` false, the index is saved only after a write of its own.
    """

    def __init__(self, adapter: Adapter, feed: ChangeFeed, codebook: Codebook, recall: float, may_save: bool) -> None:
        super().__init__(adapter, codebook)
        self._feed, self._recall, self._may_save = feed, recall, may_save
        self._replica: Replica | None = None
        self._locks: dict[int, threading.RLock] = {}
        self._behind = 0  # the records that this handle has written since the replica last caught up
        self._process = os.getpid()
        _open.add(self)

    def candidates(self, k: int) -> int:
        return max((refined_candidates(coder.codec, k) for coder in self.codebook.coders if coder.refine), default=k)

    def matches(self, queries: Floats, request: Request) -> list[list[Match]]:
        count, chunks = self._chunks(len(queries), request)
        return [found for chunk in chunks for found in self._matches(queries[chunk], request, count)]

    def hits(self, queries: Floats, request: Request) -> list[list[Hit]]:
        if self.codebook.manifest.refine is None:
            if (hits := self._quiet_hits(queries, request)) is not None:
                return hits
            with self._current() as replica:
                if request.where and self._feed.sees_edits and not replica.kept_selection(request.where):
                    replica.select(request.where)
            if (hits := self._quiet_hits(queries, request)) is not None:
                return hits
        return super().hits(queries, request)

    def scan(self, where: Filter | None, batch_size: int) -> Iterator[Rows]:
        if not self._has_columns(where) or where is None:
            yield from super().scan(where, batch_size)
            return
        with self._current() as replica:
            keys = replica.passing(where)
        for start in range(0, len(keys), batch_size):
            if rows := replica.keys.read(keys[start : start + batch_size].tolist()).passing(where):
                yield rows

    def matching(self, where: Filter, part: slice = slice(None)) -> list[Id]:
        if not self._has_columns(where):
            return super().matching(where, part)
        with self._current() as replica:
            return replica.keys.ids(replica.passing(where)[part].tolist())

    def count(self, where: Filter | None) -> int:
        if not self._has_columns(where) or where is None:
            return super().count(where)
        with self._current() as replica:
            return len(replica.passing(where))

    def waiting(self) -> list[Id]:
        if self._feed.durable or not self._follows_writes:  # such a database also knows which rows others have locked
            return super().waiting()
        with self._current() as replica:
            index = replica.indexes.get(FLOAT_TAG)
            return replica.keys.ids(np.sort(index.ids()).tolist()) if index else []

    def sample(self, count: int) -> list[bytes]:
        with self._current() as replica:
            keys = np.concatenate([np.empty(0, np.int64), *(index.ids() for index in replica.indexes.values())])
            picked = sample_rows(np.sort(keys), count)
            if self.codebook.manifest.refine:
                return [code for code in replica.keys.read(picked.tolist()).codes if code]
            own = ((tag, index, np.intersect1d(picked, index.ids())) for tag, index in replica.indexes.items())
            return [code for tag, index, held in own for code in tagged(tag, index.codes(held))]

    def rows_by_tag(self) -> dict[bytes, int]:
        with self._current() as replica:
            return {tag: len(index) for tag, index in replica.indexes.items()}

    def write(self, rows: Rows) -> None:
        self._change(lambda: self.adapter.write(rows), len(rows))

    def delete(self, ids: list[Id]) -> int:
        return self._change(lambda: self.adapter.delete(ids), len(ids))

    def edit(self, ids: list[Id], change: Callable[[list[Id], Rows], Edit]) -> None:
        self._change(lambda: self.adapter.edit(ids, change), len(ids))

    def optimize(self) -> None:
        if self._replica is not None:
            self._catch_up()  # before the database forgets what was deleted
        self._change(self.adapter.optimize, 1)
        with self._current() as replica:
            for index in replica.indexes.values():
                index.optimize()
        self._save(0)

    def nbytes(self) -> int:
        with self._current() as replica:
            return replica.nbytes

    def close(self) -> None:
        _open.discard(self)
        if self._may_save and self._process == os.getpid():
            self._save(CLOSING_SHARE if self._feed.durable else 0)
        self._replica = None

    @property
    def _lock(self) -> "threading.RLock":
        """One for each process: a forked child may inherit the parent's while another thread holds it."""
        return self._locks.get(os.getpid()) or self._locks.setdefault(os.getpid(), threading.RLock())

    @property
    def _follows_writes(self) -> bool:
        """A client that only writes needs no replica, unless it must keep the saved one up to date."""
        return self._replica is not None or self._feed.cache is not None

    def _has_columns(self, where: Filter | None) -> bool:
        return self._feed.sees_edits and named_ids(where) is None

    def _quiet_hits(self, queries: Floats, request: Request) -> list[list[Hit]] | None:
        """The answers, if the replica turns out to be up to date and the filter is one that it has seen."""
        replica, (k, where, exact, _), selection = self._replica, request, None
        if replica is None or self._behind or (version := replica.version) & 1:
            return None
        cursor = replica.cursor
        if where is not None:
            with self._lock:
                if (selection := replica.kept_selection(where)) is None:
                    return None
        scores, keys = (found.tolist() for found in replica.search(queries, k, selection, exact))
        wanted = keys[0] if len(keys) == 1 else list(dict.fromkeys(chain.from_iterable(keys)))
        if -1 in wanted:
            wanted = [key for key in wanted if key != -1]
        contents = replica.keys.fetch(wanted, cursor)
        if contents is None or None in contents or replica.version != version:
            return None
        found = cast(Sequence[Content], contents)
        if len(keys) == 1:
            return [[Hit(id, score, text, fields) for (id, text, fields), score in zip(found, scores[0], strict=False)]]
        by_key = dict(zip(wanted, found, strict=True))
        unused = dict(by_key)
        results: list[list[Hit]] = []
        for own_keys, own_scores in zip(keys, scores, strict=True):
            results.append(hits := [])
            for key, score in zip(own_keys, own_scores, strict=True):
                if content := by_key.get(key):
                    id, text, fields = content
                    hits.append(Hit(id, score, text, fields if unused.pop(key, None) else copied(fields)))
        return results

    def _matches(self, queries: Floats, request: Request, count: int) -> list[list[Match]]:
        """Winners are read with their codes, checked and scored again, so no write elsewhere can make a hit wrong."""
        where, count = request.where, count if self.codebook.manifest.refine else request.k
        with self._current() as replica:
            selection, asked = (replica.kept_selection(where) or replica.select(where)) if where else None, count
            while True:
                keys = replica.search(queries, asked, selection, request.exact)[1].tolist()
                wanted = list(set(chain.from_iterable(keys)) - {-1})
                rows = replica.keys.read(wanted) if wanted else Rows([], [])
                usable = {
                    key: at
                    for at, key in enumerate(replica.keys.of_read(wanted, rows).tolist())
                    if rows.codes[at] is not None and (where is None or matches(where, rows.contents[at]))
                }
                found = [[usable[key] for key in own if key in usable] for own in keys]
                ends = asked >= min(len(replica), MAX_K)
                if ends or all(len(own) >= count or -1 in tried for own, tried in zip(found, keys, strict=True)):
                    break
                asked = min(4 * asked, MAX_K)
            replica.misses += len(wanted) - len(usable)
            if replica.misses > MIN_MISSES + len(replica) // 16:
                log.info("%s: another client has changed records unseen", self.adapter.location)
                self._replica = Replica.build(self.adapter, self._feed, self.codebook, self._recall)
        return self._best(queries, [rows.take(own) for own in found], request.k)

    @contextmanager
    def _current(self) -> Iterator[Replica]:
        """The replica, brought up to date and kept so."""
        with self.adapter.transaction(write=False), self._lock:
            yield self._caught_up()

    def _caught_up(self) -> Replica:
        arguments = self.adapter, self._feed, self.codebook, self._recall
        replica, self._behind = self._replica, 0
        changes = None if replica is None else self._feed.since(replica.cursor)
        if changes is None:
            self._replica = None
            if replica is not None:
                self.codebook.reload()  # the store may have been restored
            replica = Replica.load(*arguments)
            changes = None if replica is None else self._feed.since(replica.cursor)
        if replica is None or changes is None or replica.keys.is_wasteful:
            replica = Replica.build(*arguments)
            changes = self._feed.since(replica.cursor)
        if changes is not None:
            self._apply(replica, changes)
        self._replica = replica
        return replica

    def _apply(self, replica: Replica, changes: Changes) -> None:
        if not (changes.written or changes.deleted):
            replica.cursor = changes.cursor
            return
        try:
            replica.apply(changes)
        except BaseException:
            self._replica = None
            raise

    def _change(self, write: Callable[[], T], records: int) -> T:
        """The replica takes a write from the feed, once it has committed, like any other client's."""
        self._may_save, self._behind = True, self._behind + records
        if not self._follows_writes or (self._feed.durable and self._behind < GATHERED_RECORDS):
            return write()
        # A feed that forgets is caught up with first, which leaves it only this write to keep.
        with nullcontext() if self._feed.durable else self.adapter.transaction(write=True):
            if self._replica is None or not self._feed.durable:
                self._catch_up()
            result = write()
        with suppress(StorageError):  # the write stands, and the next call will catch up or say why it cannot
            self._catch_up()
            if self._feed.durable and self.codebook.manifest.migration is None:  # which saves once, at its end
                self._save(WRITING_SHARE)
        return result

    def _catch_up(self) -> None:
        with self.adapter.transaction(write=False), self._lock:
            self._caught_up()

    def _save(self, share: float) -> None:
        """Save the index if more than that share of it has changed. The database has everything, so this may fail."""
        replica, path = self._replica, self._feed.cache
        least = max(share * len(replica or ()), share * 2 * MIN_SAVED_ROWS)
        if replica is None or path is None or (share and replica.unsaved + self._behind <= least):
            return
        try:
            with self._current() as replica:
                coded = len(replica) - len(replica.indexes.get(FLOAT_TAG, ()))
                if not replica.unsaved and replica.saved_at == replica.cursor:
                    return
                if coded >= MIN_SAVED_ROWS:
                    replica.save(path)
                else:
                    path.unlink(missing_ok=True)
                cursor = replica.saved_at = replica.cursor
                replica.unsaved = 0
            self._feed.saved(cursor)
        except (VecpressError, OSError) as error:
            log.info("%s: the index was not saved: %s", self.adapter.location, error)


def refined_candidates(codec: Codec, k: int) -> int:
    """How many rows a first codec must pick for a refining one. A coarser one ranks true neighbours lower."""
    overfetch = min(max(16 / (8 * codec.code_size / codec.dim) ** 2, 4), 64)
    if codec.name == "clark":
        overfetch = max(overfetch, min(16 * codec.dim / codec.setting("m"), 128))
    return max(k + math.ceil(overfetch * math.sqrt(10 * max(k, 10))), 2 * k)


_open: weakref.WeakSet[MemoryFinder] = weakref.WeakSet()


@atexit.register
def _save_all() -> None:
    """Applications seldom close their stores."""
    for finder in list(_open):
        finder.close()
