"""Keeping what the check has read, so that the copy need not read a slow source again."""

import shutil
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from vecpress.records import Batch
from vecpress.sources.files.spool import Spool


class Stash:
    """Batches in a temporary file in `folder`. It gives up rather than take a third of the free disk."""

    def __init__(self, folder: Path | None = None) -> None:
        self._folder = folder or Path()
        self._spool: Spool[Batch] | None = None
        with suppress(OSError):
            self._spool = Spool(folder) if folder else None

    def keep(self, batch: Batch) -> None:
        with suppress(OSError):
            if self._spool and shutil.disk_usage(self._folder).free > 2 * (self._spool.size + batch.vectors.nbytes):
                self._spool.append(batch)
                return
        self.close()

    def batches(self) -> Iterator[Batch] | None:
        """All that was given to `keep`, or None if that could not be kept."""
        return iter(self._spool) if self._spool else None

    def close(self) -> None:
        if self._spool:
            self._spool.close()
        self._spool = None
