"""Looking after stores: listing, dropping and checking them."""

from contextlib import closing
from dataclasses import asdict, dataclass, field
from itertools import filterfalse
from typing import Any

import numpy as np

from vecpress.adapters.backend import Location, PlainCollectionError
from vecpress.adapters.manifest import Manifest
from vecpress.adapters.registry import Place, backend_of, connect
from vecpress.errors import FormatError, InputError, MismatchError, VecpressError
from vecpress.migration.batches import with_vectors
from vecpress.migration.cleaning import Cleaner
from vecpress.migration.hashing import id_hashes
from vecpress.migration.ids import IdSet, IdTally, named
from vecpress.migration.reading import Progress, Reader
from vecpress.migration.sources import StoreSource, is_file, locate, members, open_source
from vecpress.records import Id


def collections(location: Place) -> list[str]:
    """List a database's collections, compressed and plain, without vecpress's own bookkeeping. Nothing is changed.

    Args:
        location: A database without `#name`, such as "chroma:./db", or a folder of local stores.

    Returns:
        Their names, sorted.

    Raises:
        InputError: The location names one collection or a file.
    """
    return list(_members(locate(location)))


def describe_collections(location: Place) -> list[dict[str, Any]]:
    """What `vecpress list` shows of each collection: its "name", "location", "kind", "count" and "dim"."""
    rows = []
    for name, place in _members(locate(location)).items():
        row: dict[str, Any] = {"name": name, "location": str(place), "count": None, "dim": None}
        try:
            with open_source(place, unfinished=True) as source:
                kind = "store" if isinstance(source, StoreSource) else "plain"
                row |= {"count": len(source), "dim": source.dim or None}
                row["kind"] = kind if source.migration is None else "unfinished"
        except VecpressError as error:  # one collection must not hide the others
            row |= {"kind": "damaged" if isinstance(error, FormatError) else "other", "error": str(error)}
        rows.append(row)
    return rows


def drop(location: Place) -> None:
    """Delete a store, or the target of an unfinished migration, with all of vecpress's bookkeeping for it.

    Args:
        location: The store, such as "chroma:./db#docs" or "faiss:./store".

    Raises:
        InputError: There is no store there.
        MismatchError: The collection is a plain one, which vecpress never deletes.
    """
    place = droppable(location)
    backend_of(place).drop(place)


def droppable(location: Place) -> Location:
    """The location, if `drop` would delete it. Otherwise it raises what `drop` does."""
    place = locate(location)
    try:
        manifest = None if is_file(place) else _manifest(place)
    except PlainCollectionError:
        manifest = _plain_manifest(place)
        if manifest is None or manifest.migration is None:
            raise MismatchError(
                f"{place} is a plain collection, not a vecpress store. Only its database's own client can delete it"
            ) from None
    if manifest is None:
        raise InputError(f"there is no store at {place}")
    return place


@dataclass(kw_only=True)
class CheckReport:
    """What `check` found. `ok` is the verdict, and `problems` gives its reasons.

    Attributes:
        location: What was checked.
        count: The records that were read.
        damaged_count: Those of them that are damaged.
        damaged_ids: The first thousand of those.
        problems: Each fault, in words.
    """

    location: str
    count: int = 0
    damaged_count: int = 0
    damaged_ids: list[Id] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)

    @property
    def ok(self) -> bool:
        """Whether there are no problems."""
        return not self.problems

    def to_dict(self) -> dict[str, Any]:
        """JSON values, as `--json` prints them."""
        return {"ok": self.ok, **asdict(self)}


def check(location: Place, *, progress: Progress | None = None) -> CheckReport:
    """Read every record, and name those that are damaged. Nothing is changed.

    A record is damaged if its vector cannot be decoded, or if a store lists it but cannot find it by its id. Codes
    have no checksum, so only `verify` can tell that one was replaced by another valid one.

    Args:
        location: A store, a plain collection or a file. A database without `#name` stands for all of its collections.
        progress: Called with the step, the records done and the records in all.

    Returns:
        The findings, with the verdict in `ok`.

    Raises:
        InputError: There is nothing to read there.
    """
    place = locate(location)
    report, damaged, whole = CheckReport(location=str(place)), IdTally(), members(place)
    for name, collection in ({"": place} if whole is None else whole).items():
        found = IdTally()
        try:
            problems = _read_all(collection, report, found, progress)
        except FormatError as error:
            problems = [str(error)]
        if found.count:
            problems.insert(0, f"{found.count:,} damaged record{'s' * (found.count > 1)}: {named(found.ids)}")
        report.problems += [f"{name}: {problem}" if name else problem for problem in problems]
        report.damaged_count += found.count
        damaged.add(found.ids)
    report.damaged_ids = damaged.ids
    return report


def _read_all(location: Location, report: CheckReport, damaged: IdTally, progress: Progress | None) -> list[str]:
    """Adds to `report.count` and `damaged`, and returns the other problems."""
    with open_source(location, unfinished=True) as source:
        store = source.store if isinstance(source, StoreSource) else None
        reader, seen = Reader(source, source.metric or "dot", source.extras, progress), IdSet()
        not_found: set[Id] = set()
        queries = np.empty((0, source.dim), np.float32)
        for batch in reader.raw_batches("Checking"):
            report.count += len(batch)
            seen.add(id_hashes(batch.ids))
            sound = Cleaner(reader.metric, ()).clean(batch)
            damaged.add(list(filterfalse(set(sound.ids).__contains__, batch.ids)))
            if store is not None:
                not_found |= set(sound.ids) - {content[0] for content in store.adapter.read_contents(list(sound.ids))}
                queries = queries if len(queries) else with_vectors(sound).vectors[:1]
        for batch in reader.raw_batches("Checking again") if not_found else ():  # those may just have been deleted
            damaged.add([id for id in batch.ids if id in not_found])
        problems = ["it is the target of an unfinished migration"] * (source.migration is not None)
        if len(seen) != reader.total and len(source) == reader.total:  # or else it is being written to
            problems.append(f"it counts {reader.total:,} records, but {len(seen):,} distinct ids were read")
        if store is not None and len(queries) and not store.search(queries, 1)[0]:
            problems.append("a search finds nothing")
        return problems


def _members(place: Location) -> dict[str, Location]:
    if (found := members(place)) is None:
        raise InputError(f"{place} is no database, and no folder of stores; give a location without #name")
    return found


def _manifest(place: Location, *, plain: bool = False) -> Manifest | None:
    with closing(connect(place, read_only=True, **({"plain": True} if plain else {}))) as adapter:
        return adapter.load()


def _plain_manifest(place: Location) -> Manifest | None:
    try:
        return _manifest(place, plain=True)
    except (InputError, MismatchError):  # it has a layout that vecpress never writes
        return None
