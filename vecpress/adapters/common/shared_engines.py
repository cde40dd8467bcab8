"""Sharing the one engine that a process may run on a folder."""

import os
import threading
import weakref
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Generic, Protocol, TypeVar, cast

from vecpress.errors import StorageError


class _Closes(Protocol):
    def close(self) -> object: ...


Engine = TypeVar("Engine", bound=_Closes)


@dataclass
class _Running:
    engine: Any
    process: int
    held: int | None  # the inode of a file that the engine keeps open, which no other file can get meanwhile
    users: int = 0


_running: dict[Path, _Running] = {}
_lock = threading.RLock()  # a share can be collected, and so released, at any moment


class SharedEngine(Generic[Engine]):
    """A share in the one engine that this process runs on a folder. The last to be closed or dropped stops it.

    `held` is the file in the folder that the engine keeps open. It shows if the folder was deleted and made again.
    """

    def __init__(self, held: Path, start: Callable[[], Engine]) -> None:
        self._held = held = held.resolve()
        with _lock:
            running = _running.get(held)
            if running is None or running.held != _inode(held):
                running = _running[held] = _Running(start(), os.getpid(), _inode(held))
            running.users += 1
        self._running, self.close = running, weakref.finalize(self, _release, held, running)

    @property
    def engine(self) -> Engine:
        if not self.close.alive:
            raise StorageError(f"the database in {self._held.parent} is closed")
        if self._running.process != os.getpid():
            raise StorageError(
                f"the database in {self._held.parent} was opened before this process was forked, and its threads are "
                "gone; start workers with spawn, or use a server"
            )
        return cast(Engine, self._running.engine)


def is_running(held: Path) -> bool:
    """Whether this process has a share in the engine that keeps that file open."""
    return held.resolve() in _running


def _release(held: Path, running: _Running) -> None:
    if running.process != os.getpid():
        return
    with _lock:
        running.users -= 1
        if not running.users:
            if _running.get(held) is running:
                del _running[held]
            running.engine.close()


def _inode(path: Path) -> int | None:
    return path.stat().st_ino if path.exists() else None
