"""`advise`: try the codecs on a source, and say whether, where and how to migrate it."""

import math
import os
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Unpack

from vecpress.adapters.backend import FILE, Location, migrate_command
from vecpress.adapters.common.folders import allocated_bytes
from vecpress.adapters.registry import LOCAL, Place, backend_of, find_backend, parse_location
from vecpress.advisor.advice import Advice, Alternative, Goal, Option, Sizes
from vecpress.advisor.sizes import PYTHON_BYTES, VECPRESS_BYTES, plain_size
from vecpress.advisor.trying import Trials
from vecpress.errors import InputError, UnsupportedError
from vecpress.evaluation.trials import ladder
from vecpress.migration.cleaning import UNREADABLE
from vecpress.migration.probes import Probes, Queries
from vecpress.migration.reading import Progress
from vecpress.migration.reports import columns_in_words
from vecpress.migration.scan import Scan
from vecpress.migration.sources import (
    SourceOptions,
    StoreSource,
    flag,
    is_file,
    is_stock_file,
    left_behind,
    locate,
    members,
    open_source,
)
from vecpress.migration.verification import MIN_RECALL, check_share
from vecpress.migration.writing import extras_for
from vecpress.units import parse_bytes

DEFAULT_RECALL = 0.95
PREDICTION_ERROR = 0.02
NOTABLE_SEARCH_LOSS = 0.03
BESIDE_THE_LADDER = ("clark", "binary", "ternary", "int4")


def advise(
    source: Place,
    recall: float | None = None,
    *,
    budget: int | str | None = None,
    target: Place | None = None,
    queries: Queries = None,
    progress: Progress | None = None,
    **reading: Unpack[SourceOptions],
) -> Advice:
    """Predict each codec's recall@10 and size for `source`, and choose one. Only a temporary folder is written to.

    For a collection in a database's folder, the advice is for the whole folder, unless the target or an option is
    for that collection alone: a database may not give back the room of a collection that is deleted.

    Args:
        source: A file, a collection, a store or a whole database.
        recall: The smallest codec that reaches it is chosen. By default 0.95, unless there is a budget.
        budget: The most that the whole store may take, in bytes or as text such as "2GB". Without `recall`, the most
            accurate codec that fits is chosen.
        target: A location, or a scheme such as "faiss". By default a place beside the source, in the same database.
        queries: Real query vectors [n, dim], or a file of them. By default some rows of the source serve.
        progress: Called with the step, the records done and the records in all.
        **reading: How to read the source.

    Returns:
        The options, the choice, the sizes before and after, and the command that migrates.

    Raises:
        InputError: An argument cannot be used, or the source holds no vectors.
    """
    if recall is not None:
        check_share("recall", recall)
    size = None if budget is None else parse_bytes(budget)
    goal = Goal(DEFAULT_RECALL if recall is None and size is None else recall, size)
    is_particular = queries is not None or any(value for name, value in reading.items() if name != "leave_behind")
    origin = _extent(locate(source), target, is_particular)
    destination, collections = _destination(origin, target), members(origin)
    # The other home is the local store, which needs no database.
    other = None if destination.scheme == LOCAL else _beside(origin, LOCAL)
    places = {"": origin} if collections is None else collections
    with TemporaryDirectory(prefix="vecpress-", ignore_cleanup_errors=True) as folder:
        tryout = _Tryout(destination, other, reading, queries, progress, _dimensions_differ(places, reading))
        found = [tryout.run(name, place, Path(folder) / str(at)) for at, (name, place) in enumerate(places.items())]
    if not (results := [result for result in found if result]):
        raise InputError(f"{origin} holds no vectors")
    largest, options = max(results, key=lambda result: result.count), _combined(results, destination)
    advice = Advice(
        source=str(origin),
        target=str(destination),
        store=destination.scheme,
        count=sum(result.count for result in results),
        **largest.facts,
        goal=goal,
        options=options,
        choice=goal.best([option for option in options if option.codec]),
        present=_present(origin, results, is_whole=collections is not None),
        notes=list(dict.fromkeys(note for result in results for note in result.notes)),
    )
    obstacles = sorted({name for result in results for name in result.obstacles})
    passed = [(name, value) for name, value in reading.items() if name != "leave_behind"]
    passed += [("queries", queries if isinstance(queries, str | os.PathLike) else None)]
    passed += [("leave_behind", name) for name in left_behind(reading)]
    if obstacles:
        flags = " ".join(f"--leave-behind {name}" for name in obstacles)
        advice.notes.append(f"The source has parts that cannot be carried; migrate will stop unless you add {flags}.")
    if origin.secret or destination.secret:
        advice.notes.append("The password is left out of the command. Add it, or give it in the environment.")
    if advice.choice:
        advice.command, advice.usage = _command(origin, destination, advice.choice, passed), _usage(origin, destination)
    best = goal.best(_combined(results, other)) if other else None
    if other and best and (advice.choice is None or best.size < advice.choice.size):
        advice.alternative = Alternative(str(other), best, _command(origin, other, best, passed), _usage(origin, other))
    return advice


@dataclass
class _Result:
    """What the trials found for one collection."""

    count: int
    facts: dict[str, Any]  # for `Advice`
    options: dict[Location, dict[str, Option]]  # by home, and by name
    disk_bytes: int | None  # now
    ram_bytes: int | None
    library_bytes: int
    notes: list[str]
    obstacles: set[str]  # what would stop a migration


@dataclass
class _Tryout:
    """The arguments of `advise`, which are the same for each collection."""

    destination: Location
    other: Location | None
    reading: SourceOptions
    queries: Queries
    progress: Progress | None
    dimensions_differ: bool

    def run(self, name: str, place: Location, folder: Path) -> _Result | None:
        """None for a collection without vectors."""
        with open_source(place, self.reading) as records:
            left = [*records.extras, UNREADABLE]
            scan = Scan(records, self.reading, self.progress, leave_also=left, may_be_empty=True)
            if not scan.vector_count:
                return None
            probes = Probes(scan, self.queries)
            specs = [*ladder(None if self.dimensions_differ else scan.dim), *BESIDE_THE_LADDER]
            trials, options = Trials(probes, self.destination, folder), defaultdict[Location, dict[str, Option]](dict)
            for home, option in trials.run(specs, self.other):
                options[home][option.name] = option
            notes = list(_remarks(scan, trials))
            carried = extras_for(records, self.destination, self.reading, plain=False)
            obstacles = {*records.extras, *[UNREADABLE] * bool(scan.cleaner.unreadable.count)}
            return _Result(
                scan.count,
                {"dim": scan.dim, "metric": scan.metric, "queries": len(probes.vectors)},
                options,
                *_sizes_now(scan, place),
                [trials.timing_note, *(f"{name}: {note}" if name else note for note in notes)],
                obstacles.difference(left_behind(self.reading), carried.names),
            )


def _remarks(scan: Scan, trials: Trials) -> Iterator[str]:
    if columns := scan.source.columns:
        yield f"Columns: {columns_in_words(columns)}."
    yield from scan.notes
    if scan.source.lossy:
        yield f"The source holds lossy codes ({scan.source.lossy}); recall is against them, decoded."
    if trials.search_loss > NOTABLE_SEARCH_LOSS:
        yield (
            f"The database's graph is predicted to miss {trials.search_loss:.0%} of the neighbours, whatever the "
            "codec. A search with more candidates= finds more, and so does the local store."
        )


def _sizes_now(scan: Scan, place: Location) -> tuple[int | None, int | None, int]:
    """Its bytes on disk and in memory, and those of its libraries. A file is taken to be searched as floats."""
    source, disk = scan.source, scan.source.disk_bytes()
    if is_file(place):
        return disk, disk if source.lossy else 4 * scan.dim * scan.vector_count, PYTHON_BYTES
    if isinstance(source, StoreSource):
        return disk, source.store.info()["ram_bytes"], PYTHON_BYTES + VECPRESS_BYTES + backend_of(place).process_bytes
    with suppress(UnsupportedError):
        size = plain_size(scan, place)
        return disk or size.disk, size.ram, size.libraries
    return disk, None, 0


def _present(origin: Location, results: list[_Result], is_whole: bool) -> Sizes:
    def total(sizes: list[int | None]) -> int | None:
        return None if None in sizes else sum(filter(None, sizes))

    disk = allocated_bytes(origin.path) if is_whole and origin.path else total([it.disk_bytes for it in results])
    return Sizes(disk, total([max(it.library_bytes for it in results), *(it.ram_bytes for it in results)]))


def _combined(results: list[_Result], home: Location) -> list[Option]:
    """The options that every collection has there, from small to large: their sizes summed, at the lowest recall."""
    combined = []
    for name, first in results[0].options[home].items():
        each = [result.options[home][name] for result in results if name in result.options[home]]
        if len(each) == len(results):
            combined.append(
                replace(
                    first,
                    code_size=first.code_size if len({it.code_size for it in each}) == 1 else None,
                    recall=min(it.recall for it in each),
                    ram_bytes=sum(it.ram_bytes for it in each),
                    disk_bytes=sum(it.disk_bytes for it in each),
                    query_ms=max(it.query_ms for it in each),
                )
            )
    return sorted(combined, key=lambda option: option.size)


def _dimensions_differ(collections: dict[str, Location], reading: SourceOptions) -> bool:
    dims = set()
    for place in collections.values() if len(collections) > 1 else ():
        with open_source(place, reading) as source:
            dims.add(source.dim)
    return len(dims - {0}) > 1


def _extent(source: Location, target: Place | None, is_particular: bool) -> Location:
    """The whole folder of a collection, if the target can take that."""
    if source.name is None or source.path is None:
        return source
    if target is not None and find_backend(str(target)) is None:
        place = parse_location(target)
        if place.name or place.scheme == FILE or not backend_of(place).has_collections:
            return source
    collections = members(whole := replace(source, name=None)) or {}
    return whole if source.name in collections and (len(collections) == 1 or not is_particular) else source


def _destination(source: Location, target: Place | None) -> Location:
    if target is None:
        return _beside(source, LOCAL if source.scheme == FILE else source.scheme)
    if find_backend(str(target)):
        return _beside(source, str(target))
    location = parse_location(target)
    if location.scheme == FILE or is_stock_file(location):
        raise InputError("advise predicts for stores: give a scheme such as faiss, or a store's location")
    return location


def _beside(source: Location, scheme: str) -> Location:
    """A new place in that kind of store: a folder beside the source's, or on the source's server a collection."""
    if source.url and scheme == source.scheme:
        if source.name is None:
            raise InputError(f"{source} is a whole server: name a collection in it, or another server with --target")
        return replace(source, name=f"{source.name}-small")
    backend = backend_of(Location(scheme))
    if not backend.has_folders:
        raise InputError(f"a {scheme} target needs its whole location")
    path = source.path and (source.path if source.path.name.strip(".") else source.path.resolve())
    stem = (path.parent / path.stem if path.is_file() else path) if path else Path(source.name or "vectors").name
    is_usual = scheme == (LOCAL if source.scheme == FILE else source.scheme)
    suffix = "small" if is_usual else "local" if scheme == LOCAL else scheme
    is_one = source.name is not None or source.scheme == FILE or members(source) is None
    name = (source.name or "vectors") if backend.has_collections and is_one else None
    return Location(scheme, Path(f"{stem}-{suffix}"), name=name)


def _command(source: Location, target: Location, choice: Option, options: list[tuple[str, Any]]) -> str:
    if choice.recall < MIN_RECALL + PREDICTION_ERROR:  # or the migration would fail the very recall that was chosen
        options = [*options, ("min_recall", max(math.floor((choice.recall - PREDICTION_ERROR) * 100) / 100, 0))]
    flags = [part for name, value in options if value is not None for part in (flag(name), str(value))]
    origin = f"./{source}" if str(source).startswith("-") else str(source)
    return migrate_command(origin, "--codec", str(choice.codec), *flags, target=str(target))


def _usage(source: Location, target: Location) -> str:
    """The lines that change in the application."""
    backend, (name, first) = backend_of(target), next(iter((members(source) or {"": source}).items()))
    usage = backend.at(target, str(source)).usage
    if source.scheme != FILE and target.scheme == LOCAL and name:
        usage = backend_of(source).local_usage or usage
    store = backend.member(target, name) if name else target
    place = target.url or target.path
    return usage.format(location=repr(str(store)), place=repr(str(place)), name=repr(store.name or first.name))
