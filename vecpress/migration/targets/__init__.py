"""Where a migration writes: a store, a database's plain collection, a file, or a framework's folder."""

from vecpress.adapters.backend import FILE, Location
from vecpress.adapters.registry import LOCAL
from vecpress.errors import InputError
from vecpress.migration.sources import is_stock_file
from vecpress.migration.targets.base import PLAIN, Choices, Target
from vecpress.migration.targets.files import CodecIndexTarget, FaissFileTarget, FolderTarget, ParquetTarget
from vecpress.migration.targets.finished import FinishedTarget
from vecpress.migration.targets.stores import StoreTarget
from vecpress.sources.files import INDEX_SUFFIX, PARQUET_SUFFIXES

__all__ = ["PLAIN", "Choices", "choose_target"]


def choose_target(location: Location, choices: Choices) -> Target:
    target = _new_target(location, choices)
    if not target.is_occupied:
        return target
    target.close()
    return FinishedTarget(location, choices)


def _new_target(location: Location, choices: Choices) -> Target:
    if is_stock_file(location):
        return FaissFileTarget(location, choices)
    if location.scheme != FILE or (path := location.path) is None:
        return StoreTarget(location, choices)
    if path.suffix.lower() in PARQUET_SUFFIXES:
        return ParquetTarget(location, choices)
    if path.suffix.lower() == INDEX_SUFFIX:
        return CodecIndexTarget(location, choices)
    if choices.codec == PLAIN and not path.suffix:
        return FolderTarget(location, choices)
    raise InputError(
        f"cannot tell what to write at {path}. A target is {LOCAL}:DIR, {LOCAL}:FILE.faiss, FILE.vecpress, "
        "FILE.parquet, or a database's collection, as in SCHEME:DIR_OR_URL#name"
    )
