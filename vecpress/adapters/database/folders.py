"""The folders of embedded databases."""

import os
import threading
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Generic, Protocol, TypeVar

from vecpress.errors import StorageError


class _Closes(Protocol):
    def close(self) -> object: ...


Engine = TypeVar("Engine", bound=_Closes)


@dataclass
class _Running(Generic[Engine]):
    engine: Engine
    process: int
    users: int = 0


_running: dict[tuple[Path, int], _Running[_Closes]] = {}
_lock = threading.Lock()


class Lease(Generic[Engine]):
    """A share in the one engine that this process runs on a folder. The last to close it stops the engine."""

    def __init__(self, folder: Path, start: Callable[[], Engine]) -> None:
        self._key = folder.resolve(), folder.stat().st_ino  # a folder that was deleted and made again is another
        with _lock:
            if self._key not in _running:
                _running[self._key] = _Running(start(), os.getpid())
            self._running: _Running[Engine] | None = _running[self._key]  # type: ignore[assignment]
            _running[self._key].users += 1

    @property
    def engine(self) -> Engine:
        if self._running is None:
            raise StorageError(f"the database in {self._key[0]} is closed")
        if self._running.process != os.getpid():
            raise StorageError(
                f"the database in {self._key[0]} was opened before this process was forked, and its threads are gone; "
                "start workers with spawn, or use a server"
            )
        return self._running.engine

    def close(self) -> None:
        with _lock:
            running, self._running = self._running, None
            if running is not None and running.process == os.getpid():
                running.users -= 1
                if not running.users:
                    del _running[self._key]
                    running.engine.close()


def allocated_bytes(folder: Path) -> int:
    """What the files under `folder` take on disk. Databases leave holes in theirs, which take nothing."""
    files = (path.stat() for path in folder.rglob("*") if path.is_file())
    return sum(file.st_blocks * 512 if hasattr(file, "st_blocks") else file.st_size for file in files)
