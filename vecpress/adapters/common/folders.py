"""What the files of embedded databases take on disk, and when they change."""

import os
import shutil
from pathlib import Path

SPARE_DISK_BYTES = 128 * 2**20


def stamp_of(path: str | Path) -> tuple[int, int]:
    """A file's size and time. Both count, as a file system's clock can be coarse."""
    try:
        status = os.stat(path)  # noqa: PTH116 (this is on every search's way)
    except FileNotFoundError:
        return 0, 0
    return status.st_size, status.st_mtime_ns


def check_room(folder: Path, needed: int = 0) -> None:
    """Keep an engine from filling the disk. Qdrant's would kill the process, and Chroma's would damage its graph."""
    if shutil.disk_usage(folder).free < needed + SPARE_DISK_BYTES:
        raise OSError(f"the disk is nearly full; the engine needs {(needed + SPARE_DISK_BYTES) // 2**20:,} MB free")


def allocated_bytes(folder: Path) -> int:
    """What the files under `folder` take on disk. Databases leave holes in theirs, which take nothing."""
    files = (path.stat() for path in folder.rglob("*") if path.is_file())
    return sum(file.st_blocks * 512 if hasattr(file, "st_blocks") else file.st_size for file in files)
