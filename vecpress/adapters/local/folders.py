"""A local store's folder: telling it from others, making a whole one at once, and removing one."""

import glob
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path

from filelock import FileLock

from vecpress import blobs
from vecpress.adapters.backend import Location, plain_collection
from vecpress.adapters.local.database import BUSY_SECONDS, FILE_NAME
from vecpress.errors import FormatError, InputError, StorageError

INDEX_NAME = "index.vecpress"
INDEX_FILES = "index*.vecpress*"  # with drafts, and the snapshots of format 1
PLAIN_FOLDER_FILES = ("*.faiss", "docstore.json", "*vector_store.json")  # what LangChain and LlamaIndex save


def is_store(path: Path) -> bool:
    """Whether `path` is the folder of a local store."""
    return os.path.isfile(path / FILE_NAME)  # noqa: PTH113 (Path.is_file raises for a name that is too long)


def check_vacant(folder: Path, location: str) -> None:
    """Refuse a place that has no store's file, but holds something else."""
    if os.path.isfile(folder):  # noqa: PTH113
        raise plain_collection(location, f"{Path(location).with_suffix('')}-small")
    if os.path.isdir(folder):  # noqa: PTH112
        if any(any(folder.glob(pattern)) for pattern in PLAIN_FOLDER_FILES):
            raise plain_collection(location)
        if any(folder.glob(INDEX_FILES)) and not is_store(folder):
            raise FormatError(f"{location} is damaged: {FILE_NAME} is missing")


def remove(folder: Path) -> None:
    """Delete a store's own files, and the folder if nothing else is in it. A kill leaves a whole store or none."""
    for path in [*folder.glob(INDEX_FILES), folder / FILE_NAME, *folder.glob(f"{FILE_NAME}*")]:
        path.unlink(missing_ok=True)
    with suppress(OSError):
        folder.rmdir()


@contextmanager
def drafted(location: Location, over_old: bool) -> Iterator[Location]:
    """A place beside `location` for a new store, which is moved there once it is whole.

    What a killed call left behind is removed by the next.
    """
    assert location.path
    folder = location.path.resolve()
    draft, old, lock = (folder.with_name(f".{folder.name}.{state}") for state in ("saving", "replaced", "saving.lock"))
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(lock, timeout=BUSY_SECONDS):
            try:
                if old.exists() and not folder.exists():
                    old.rename(folder)
                _check_free(folder, over_old)
                for left in draft, old, *folder.parent.glob(f"{glob.escape(folder.name)}.{'[0-9a-f]' * 8}.saving"):
                    shutil.rmtree(left, ignore_errors=True)
                yield replace(location, path=draft)
                _move(draft, folder, old)
            finally:
                shutil.rmtree(draft, ignore_errors=True)
                with suppress(OSError):
                    lock.unlink()
    except OSError as error:
        raise StorageError(f"the store could not be saved as {location}: {error}") from error


def _check_free(folder: Path, over_old: bool) -> None:
    if is_store(folder) and not over_old:
        raise InputError(f"there is a store in {folder} already; pass replace=True to replace it")
    own = (f"{FILE_NAME}*", INDEX_FILES) if is_store(folder) else ()
    for path in folder.iterdir() if folder.exists() else ():
        if not any(map(path.match, own)):
            raise InputError(f"{folder} holds {path.name}, which is no part of a store; save to a folder of its own")


def _move(draft: Path, folder: Path, old: Path) -> None:
    if folder.exists():
        folder.rename(old)
    try:
        draft.rename(folder)
    except BaseException:
        if old.exists():
            old.rename(folder)
        raise
    blobs.sync_folder(folder.parent)
    shutil.rmtree(old, ignore_errors=True)
