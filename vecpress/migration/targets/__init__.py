"""Where a migration writes: a store, a database's plain collection, a stock FAISS file or a Parquet file."""

from vecpress.adapters.locations import Location
from vecpress.errors import InputError
from vecpress.migration.sources import DATABASES
from vecpress.migration.targets.base import PLAIN, Choices, Target
from vecpress.migration.targets.files import FaissFileTarget, ParquetTarget
from vecpress.migration.targets.finished import FinishedTarget
from vecpress.migration.targets.stores import StoreTarget
from vecpress.sources.files import FAISS_SUFFIXES, PARQUET_SUFFIXES

__all__ = ["PLAIN", "Choices", "choose_target", "is_stock_file"]


def is_stock_file(location: Location) -> bool:
    """Whether a target is to be a FAISS file rather than a store's folder."""
    if location.kind in DATABASES or (path := location.path) is None or path.is_dir():
        return False
    return path.suffix.lower() in FAISS_SUFFIXES or (location.kind == "faiss" and path.exists())


def choose_target(location: Location, choices: Choices) -> Target:
    target = _new_target(location, choices)
    if not target.is_occupied:
        return target
    target.close()
    return FinishedTarget(location, choices)


def _new_target(location: Location, choices: Choices) -> Target:
    if is_stock_file(location):
        return FaissFileTarget(location, choices)
    if location.kind != "file" or (path := location.path) is None:
        return StoreTarget(location, choices)
    if path.suffix.lower() in PARQUET_SUFFIXES:
        return ParquetTarget(location, choices)
    raise InputError(
        f"cannot tell what to write at {path}. A target is faiss:DIR, faiss:FILE.faiss, FILE.parquet, "
        "qdrant:DIR_OR_URL#name or chroma:DIR_OR_URL#name"
    )
