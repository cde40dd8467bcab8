"""A whole database as the source: each collection goes to the one of the same name."""

from collections.abc import Callable

from vecpress.adapters.backend import FILE, Location
from vecpress.adapters.registry import backend_of
from vecpress.errors import InputError, StorageError, VecpressError
from vecpress.migration.reports import DatabaseReport, Report
from vecpress.migration.sources import is_stock_file, members


def for_each_collection(
    source: Location, target: Location, job: Callable[[Location, Location, bool], Report]
) -> Report | DatabaseReport[Report]:
    """Call `job(source, target, is_one_of_many)` for the collection, or for each one of a whole database.

    One collection's failure does not stop the others. It is raised if all of them fail, or if a disk or a database
    did, since the same call may then succeed.
    """
    if (collections := members(source)) is None:
        takes_name = source.name and not target.name and target.scheme != FILE and backend_of(target).has_collections
        return job(source, backend_of(target).member(target, str(source.name)) if takes_name else target, False)
    if not collections:
        raise InputError(f"{source} holds no collections")
    if target.scheme == FILE or target.name or is_stock_file(target):
        raise InputError(
            f"{source} is a whole database, so the target must be one too, such as faiss:DIR. "
            f"Or name one of {', '.join(collections)}, as in {next(iter(collections.values()))}"
        )
    backend = backend_of(target)
    if not backend.has_collections and target.path and backend.holds(target.path):
        raise InputError(f"{target} is one store, and cannot take the collections of {source}")
    report, failures = DatabaseReport[Report](str(source), str(target)), []
    for name, collection in collections.items():
        try:
            report.collections[name] = job(collection, backend.member(target, name), True)
        except VecpressError as error:
            report.errors[name] = str(error)
            failures.append(error)
    for failure in failures:
        if isinstance(failure, StorageError) or not report.collections:
            raise failure
    report.only_in_target = sorted(set(members(target) or ()).difference(collections))
    return report
