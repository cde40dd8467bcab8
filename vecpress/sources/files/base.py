"""What the readers and writers of files share."""

import os
import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import IO, Any, TypeVar

import jiter
import numpy as np

from vecpress.arrays import Floats
from vecpress.errors import FormatError, InputError, VecpressError
from vecpress.records import Batch
from vecpress.sources.base import Picks, Source

FORMAT_VERSION = 1  # of the header that vecpress puts into a Parquet file, or beside a FAISS file
ATTACHMENTS = "_haystack"  # the metadata key that holds a Haystack document's blob and further embeddings
FOLDER_KEY = "folder"  # in `Source.carried`: what it takes to write the framework's folder again

Header = dict[str, Any]
T = TypeVar("T")
# In JSON text, an escaped backslash, a whole surrogate pair, or (group 1) half of one.
_SURROGATE_ESCAPES = re.compile(rb"(?i)\\\\|\\ud[89ab]..\\ud[c-f]..|(\\ud[89a-f]..)")
MENDED = "Some text held half of a surrogate pair, which is not valid Unicode. It was replaced by U+FFFD."


class FileSource(Source):
    """A source that lives in `files`. Whatever its format's library raises becomes a `FormatError`."""

    kind: str  # for messages, such as "a Parquet file"
    header: Header | None = None  # if vecpress wrote it
    notes: list[str]

    def __init__(self, path: Path, files: Iterable[Path] | None = None) -> None:
        self.location = str(path)
        self.files = list(files or [path])
        self.notes = []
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

    def _note(self, note: str) -> None:
        if note not in self.notes:
            self.notes.append(note)

    def _refuse_picks(self, picks: Picks, *usable: str) -> None:
        for name, value in vars(picks).items():
            if value is not None and name not in usable:
                option = "--" + name.replace("_", "-")
                raise InputError(f"{option} cannot be used: {self.location} is {self.kind}, which has no such choice")

    def _parse_json(self, data: bytes) -> Any:
        """Python writes half a surrogate pair, as is common in text from PDFs, without complaint."""
        try:
            return jiter.from_json(data, catch_duplicate_keys=True)
        except ValueError:
            mended = _SURROGATE_ESCAPES.sub(lambda found: rb"\ufffd" if found[1] else found[0], data)
            if mended == data:
                raise
        self._note(MENDED)
        return jiter.from_json(mended, catch_duplicate_keys=True)

    def _adopt(self, header: Header) -> None:
        """Believe what vecpress noted when it wrote the file."""
        if header["format"] > FORMAT_VERSION:
            raise FormatError(f"{self.location} is in format {header['format']}; this vecpress reads {FORMAT_VERSION}")
        self.header, self.metric, self.model = header, header["metric"], header["model"]
        self.lossy = self.lossy or header["lossy"]


class FileWriter(ABC):
    """Writes a new file, which is whole and durable once `finish` has returned."""

    @abstractmethod
    def write(self, batch: Batch) -> None:
        """Append the records of `batch`."""

    @abstractmethod
    def finish(self) -> None:
        """Complete the file, and sync it to disk."""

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


def listed(names: Sequence[str]) -> str:
    """The first few `names`, for a message."""
    return ", ".join(map(repr, names[:12])) + (", ..." if len(names) > 12 else "")


def unreadable_rows(count: int, dim: int) -> Floats:
    return np.full((count, dim), np.nan, np.float32)


def as_floats(values: Any) -> Floats:
    """A contiguous float32 copy. What is too large for float32 becomes infinite, and is reported as unreadable."""
    with np.errstate(over="ignore"):
        return np.array(values, np.float32, order="C")


def make_durable(file: IO[bytes]) -> None:
    file.flush()
    os.fsync(file.fileno())
