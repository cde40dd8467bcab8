"""A temporary file for what was slow to read and will be needed again."""

import pickle
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Generic, TypeVar

T = TypeVar("T")


class Spool(Generic[T]):
    """A list on disk, in `folder` or the temporary one. Its file is private and does not outlive the process."""

    def __init__(self, folder: Path | None = None) -> None:
        self._file = tempfile.TemporaryFile(buffering=0, dir=folder)  # noqa: SIM115
        self._sizes: list[int] = []
        self.size = 0  # bytes

    def append(self, item: T) -> None:
        """All items are appended before any is read."""
        data = memoryview(pickle.dumps(item, pickle.HIGHEST_PROTOCOL))
        self._sizes.append(len(data))
        self.size += len(data)
        while data:
            data = data[self._file.write(data) :]

    def __iter__(self) -> Iterator[T]:
        offset = 0
        for size in self._sizes:
            self._file.seek(offset)
            offset += size
            yield pickle.loads(self._file.read(size))

    def close(self) -> None:
        self._file.close()
