"""Guards a shard's files from the engine, which takes missing files for unfinished work and deletes the rest.

A shard that was closed in order gets a seal, which lists its files. The seal also names the state of its points, so
that a saved index can be told to be up to date.
"""

import json
import os
import shutil
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from vecpress import blobs
from vecpress.adapters.common.folders import check_room
from vecpress.errors import FormatError, StorageError, VecpressError

SEAL_FILE, SEGMENTS, LOG_FOLDER = "vecpress.seal", "segments", "wal"
SEGMENT_FILE, FINISHED_FILE = "segment.json", "version.info"  # the engine writes the latter last
REBUILD_FILE = ".vecpress-rebuild"  # lists the segments from before a rebuild, until that is over


class Seal(NamedTuple):
    cursor: str
    versions: dict[str, int]  # the number of each segment's last operation, as the engine tells it
    files: dict[str, dict[str, int]]  # the sizes of each segment's files
    saved: dict[str, int | None]  # as each segment's own file tells it


def write_seal(folder: Path, cursor: str, versions: dict[str, int]) -> None:
    """The shard is closed. Without a seal nothing is lost, so this may fail."""
    with suppress(OSError, VecpressError):
        segments = _segments(folder)
        files = {segment.name: _sizes(segment) for segment in segments}
        seal = Seal(cursor, versions, files, {segment.name: _saved_version(segment) for segment in segments})
        blobs.write(folder / SEAL_FILE, "seal", seal._asdict(), {})


def checked_seal(folder: Path) -> Seal | None:
    """The shard's seal, if it has one. Raises `FormatError` if files are missing or cut short."""
    seal, segments = None, _segments(folder)
    with suppress(VecpressError, TypeError):
        seal = Seal(**blobs.read(folder / SEAL_FILE, "seal")[0])
    if not segments or (seal and {segment.name for segment in segments} < seal.files.keys()):
        raise _damaged(folder, "a segment's folder is missing")
    older = blobs.read(folder / REBUILD_FILE, "rebuild")[0]["segments"] if (folder / REBUILD_FILE).exists() else None
    for segment in segments:
        saved, may_be_unfinished = _saved_version(segment), older is not None and segment.name not in older
        if saved is not None and not may_be_unfinished and not (segment / FINISHED_FILE).exists():
            raise _damaged(folder, f"{segment / FINISHED_FILE} is missing")
        # Qdrant's own library may have written since, but then the segment has another version.
        if seal and segment.name in seal.files and saved in (None, seal.saved[segment.name]):
            sizes = _sizes(segment)
            for name, size in seal.files[segment.name].items():
                if sizes.get(name, -1) < size:
                    raise _damaged(folder, f"{segment / name} is {'cut short' if name in sizes else 'missing'}")
    return seal


@contextmanager
def rebuilding(folder: Path) -> Iterator[None]:
    """A kill in this block can leave an unfinished segment beside the old ones, which the engine may then delete."""
    blobs.write(folder / REBUILD_FILE, "rebuild", {"segments": [segment.name for segment in _segments(folder)]}, {})
    yield
    (folder / REBUILD_FILE).unlink()


def loading_changes(folder: Path) -> bool:
    """Whether the engine may find work to finish in the shard, or journals to remove."""
    return not (folder / SEAL_FILE).exists() or any((folder / SEGMENTS).rglob("*journal*"))


def copy_shard(folder: Path, copy: Path, location: str) -> None:
    """Copy a shard that no engine has open, holding the engine's own lock meanwhile."""
    checked_seal(folder)
    check_room(copy.parent, sum(path.stat().st_size for path in folder.rglob("*")))
    with ExitStack() as stack:
        if sys.platform != "win32" and (folder / LOG_FOLDER).exists():  # Windows refuses to read locked files
            import fcntl

            log = os.open(folder / LOG_FOLDER, os.O_RDONLY)
            stack.callback(os.close, log)
            try:
                fcntl.flock(log, fcntl.LOCK_SH | fcntl.LOCK_NB)
            except BlockingIOError:
                raise open_elsewhere(location) from None
        shutil.copytree(folder, copy, copy_function=shutil.copyfile)


def open_elsewhere(location: str) -> StorageError:
    return StorageError(
        f"{location} is open elsewhere, and an embedded collection serves one process at a time. Close it there, or "
        "use a Qdrant server"
    )


def _segments(folder: Path) -> list[Path]:
    return [path for path in (folder / SEGMENTS).glob("*") if path.is_dir() and "." not in path.name]


def _sizes(segment: Path) -> dict[str, int]:
    """The engine removes its journals whenever it loads a shard."""
    files = (path for path in segment.rglob("*") if path.is_file() and "journal" not in path.name)
    return {path.relative_to(segment).as_posix(): path.stat().st_size for path in files}


def _saved_version(segment: Path) -> int | None:
    with suppress(OSError, ValueError, LookupError, TypeError):
        return json.loads((segment / SEGMENT_FILE).read_bytes())["version"]  # type: ignore[no-any-return]
    return None


def _damaged(folder: Path, cause: str) -> FormatError:
    return FormatError(f"the collection in {folder} is damaged: {cause}. Nothing was changed; restore it from a backup")
