"""What the readers and writers of files share."""

import os
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import IO, Any, TypeVar

import numpy as np

from vecpress.arrays import Floats
from vecpress.errors import FormatError, VecpressError
from vecpress.records import Batch
from vecpress.sources.base import Source

FORMAT_VERSION = 1  # of the header that vecpress puts into a Parquet file, or beside a FAISS file

Header = dict[str, Any]
T = TypeVar("T")


@dataclass(frozen=True)
class Picks:
    """What the user says of a source that does not say it itself."""

    vector: str | None = None  # the column, array, index or named vector to read
    id_column: str | None = None
    text_column: str | None = None


class FileSource(Source):
    """A source that lives in `files`. Whatever its format's library raises becomes a `FormatError`."""

    kind: str  # for messages, such as "a Parquet file"
    header: Header | None = None  # if vecpress wrote it

    def __init__(self, path: Path, files: Iterable[Path] | None = None) -> None:
        self.location = str(path)
        self.files = list(files or [path])
        self._stamps = self._stamp()

    @abstractmethod
    def _batches(self, batch_size: int) -> Iterator[Batch]: ...

    def batches(self, batch_size: int) -> Iterator[Batch]:
        with reading(self.location, self.kind):
            for batch in self._batches(batch_size):
                if self._stamp() != self._stamps:
                    raise FormatError(f"{self.location} changed while it was being read")
                yield batch

    def disk_bytes(self) -> int:
        return sum(size for size, _ in self._stamps)

    def _stamp(self) -> list[tuple[int, int]]:
        return [(stat.st_size, stat.st_mtime_ns) for stat in map(Path.stat, self.files)]

    def _adopt(self, header: Header) -> None:
        """Believe what vecpress noted when it wrote the file."""
        if header["format"] > FORMAT_VERSION:
            raise FormatError(f"{self.location} is in format {header['format']}; this vecpress reads {FORMAT_VERSION}")
        self.header, self.metric, self.model = header, header["metric"], header["model"]
        self.lossy = self.lossy or header["lossy"]


class FileWriter(ABC):
    """Writes a new file, which is whole and durable once `finish` has returned."""

    @abstractmethod
    def write(self, batch: Batch) -> None: ...

    @abstractmethod
    def finish(self) -> None: ...

    @abstractmethod
    def close(self) -> None:
        """Release what was opened, finished or not."""


@contextmanager
def reading(location: object, kind: str) -> Iterator[None]:
    """Each library has errors of its own for a damaged file, and few of them are documented."""
    try:
        yield
    except VecpressError:
        raise
    except UnicodeError as error:
        raise FormatError(f"{location} is not UTF-8 text; save it as UTF-8 ({error})") from error
    except Exception as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else str(error) or type(error).__name__
        raise FormatError(f"cannot read {location} as {kind}: {cause}") from error


def chunks(items: Iterable[T], size: int) -> Iterator[list[T]]:
    remaining = iter(items)
    while chunk := list(islice(remaining, size)):
        yield chunk


def unreadable_rows(count: int, dim: int) -> Floats:
    return np.full((count, dim), np.nan, np.float32)


def as_floats(values: Any) -> Floats:
    """A contiguous float32 copy. What is too large for float32 becomes infinite, and is reported as unreadable."""
    with np.errstate(over="ignore"):
        return np.array(values, np.float32, order="C")


def make_durable(file: IO[bytes]) -> None:
    file.flush()
    os.fsync(file.fileno())
