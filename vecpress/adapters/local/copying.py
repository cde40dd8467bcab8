"""Saving a copy of a store as a local one. The copy is built beside its place and moved in when it is whole."""

import shutil
import uuid
from collections.abc import Iterable
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from vecpress.adapters.description import Description
from vecpress.adapters.local.adapter import LocalAdapter, is_store
from vecpress.adapters.local.database import FILE_NAME
from vecpress.adapters.local.journal import SNAPSHOT_PREFIX
from vecpress.adapters.locations import parse_location
from vecpress.adapters.protocol import Rows
from vecpress.errors import InputError, StorageError


def save_copy(
    source: Path | None,
    description: Description | dict[str, Any],
    batches: Iterable[Rows],
    location: str,
    over_old: bool,
) -> None:
    """`source` is the folder of the store being copied, if it has one; `description` may be its plan."""
    place = parse_location(location)
    if place.kind != "faiss" or place.path is None:
        raise InputError("a store can be saved only as faiss:DIR; vecpress migrate copies it anywhere else")
    folder = place.path.resolve()
    draft = folder.with_name(f"{folder.name}.{uuid.uuid4().hex[:8]}.saving")
    try:
        if source and source.resolve() == folder:
            return
        _check_free(folder, over_old)
        with closing(LocalAdapter(draft)) as copy:
            if isinstance(description, Description):
                copy.create(replace(description, route=None))
            else:
                copy.save_plan(description)
            for rows in batches:
                copy.write(rows, np.empty((len(rows.contents), 0), np.float32))
            copy.optimize()
        _move(draft, folder)
    except OSError as error:
        raise StorageError(f"the store could not be saved as {place}: {error}") from error
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def _check_free(folder: Path, over_old: bool) -> None:
    if is_store(folder) and not over_old:
        raise InputError(f"there is a store in {folder} already; pass replace=True to replace it")
    own = (f"{FILE_NAME}*", f"{SNAPSHOT_PREFIX}*.vecpress*") if is_store(folder) else ()
    for path in folder.iterdir() if folder.exists() else ():
        if not any(map(path.match, own)):
            raise InputError(f"{folder} holds {path.name}, which is no part of a store; save to a folder of its own")


def _move(draft: Path, folder: Path) -> None:
    if not folder.exists():
        draft.rename(folder)
        return
    old = folder.rename(draft.with_suffix(".replaced"))
    try:
        draft.rename(folder)
    except BaseException:
        old.rename(folder)
        raise
    shutil.rmtree(old, ignore_errors=True)
