"""The journal that lets a collection in a folder survive a process that is killed while Chroma saves its graph."""

import sqlite3
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary

from filelock import FileLock

from vecpress.adapters.chroma import graph_files
from vecpress.adapters.chroma.graph_files import ID_MAP, Saved
from vecpress.adapters.common.folders import stamp_of

LOOKUP_ATTEMPTS = 20
_loaded: WeakKeyDictionary[Any, set[str]] = WeakKeyDictionary()  # the collections that each engine has in memory


class Journal:
    """A copy of the last save's header and id map, under the name `.writing` for as long as a write lasts.

    Between writes it waits as `.kept`, until the next save outdates it.
    """

    def __init__(self, database: Path, collection_id: str) -> None:
        self._database, self._id = database.resolve(), collection_id
        self._lock, self._draft, self._writing, self._kept = (
            self._database / f"vecpress-{collection_id}.{state}" for state in ("lock", "draft", "writing", "kept")
        )

    def recover(self, engine: Any, replay: Callable[[], object]) -> None:
        """Call before `engine` first reads the collection. `replay` must make it do so."""
        loaded = _loaded.setdefault(engine, set())
        if self._id not in loaded and self._writing.exists():
            with FileLock(self._lock):
                if self._id not in loaded and self._writing.exists():
                    if before := self._unfinished():
                        graph_files.roll_back(self._graph, before)
                    loaded.add(self._id)
                    with self._guarded():
                        replay()
        loaded.add(self._id)

    @contextmanager
    def writing(self) -> Iterator[None]:
        """Wrap each change. It also keeps other writers out."""
        with FileLock(self._lock), self._guarded():
            yield

    def discard(self) -> None:
        """Give the kept copy's room back."""
        if self._kept.exists():
            with suppress(FileNotFoundError), FileLock(self._lock):
                self._kept.unlink()

    @contextmanager
    def _guarded(self) -> Iterator[None]:
        """A write that fails leaves the journal as a killed one does."""
        stamp = self._stamp()
        if self._kept.exists():
            self._kept.replace(self._writing)
        if not self._writing.exists() or (self._copied_at() != stamp and not self._unfinished()):
            header, id_map = graph_files.read_saved(self._graph)
            self._draft.write_bytes(b"\n".join([stamp, header.hex().encode(), id_map]))
            self._draft.replace(self._writing)
        yield
        if self._stamp() == stamp:
            self._writing.replace(self._kept)
        else:
            self._writing.unlink()

    def _unfinished(self) -> Saved | None:
        """The copy, unless a later save has finished."""
        _, header, id_map = self._writing.read_bytes().split(b"\n", 2)
        before = Saved(bytes.fromhex(header.decode()), id_map)
        return None if graph_files.was_saved_since(self._graph, before) else before

    def _copied_at(self) -> bytes:
        with self._writing.open("rb") as file:
            return file.readline().rstrip()

    def _stamp(self) -> bytes:
        return b"%d %d" % stamp_of(self._graph / ID_MAP)

    @cached_property
    def _graph(self) -> Path:
        for _ in range(LOOKUP_ATTEMPTS):
            with suppress(sqlite3.DatabaseError):  # read in the middle of another collection's write
                return graph_files.graph_folder(self._database, self._id)
            time.sleep(0.05)
        return graph_files.graph_folder(self._database, self._id)
