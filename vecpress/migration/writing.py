"""Writing a source's records into a store."""

from typing import Any

from vecpress.adapters.backend import FILE, NO_EXTRAS, Extras, Location
from vecpress.adapters.registry import backend_of
from vecpress.adapters.rows import Rows
from vecpress.migration.batches import CodedBatch, contents_of, with_ids
from vecpress.migration.differences import DifferenceFinder
from vecpress.migration.sources import SourceOptions, StoreSource, left_behind
from vecpress.records import Batch, Id
from vecpress.sources.base import Source
from vecpress.store import Store


class StoreWriter:
    """Writes records, with `copies_codes` as the source store holds them, and counts the changes that it carries."""

    def __init__(self, store: Store, source: Source, extras: Extras, copies_codes: bool) -> None:
        self.store, self._extras = store, extras
        self._coded_by = source.store if copies_codes and isinstance(source, StoreSource) else None
        self.mended = self.deleted = 0

    @property
    def changes(self) -> int:
        return self.mended + self.deleted

    def write(self, batch: Batch) -> None:
        if self._coded_by is not None and isinstance(batch, CodedBatch):
            self.store.write_stored(Rows(contents_of(batch), list(batch.codes)), self._coded_by)
        else:
            self.store.write(batch)
        if self._extras.names:
            self._extras.copy(self.store.adapter, list(batch.ids))

    def mend(self, batch: Batch, finder: DifferenceFinder) -> dict[Id, str]:
        """Write the records that differ. Returns those that still do.

        Extras are read from the source afresh each time, so under a writer they may differ again at once.
        """
        if not (differing := finder.find(batch)):
            return {}
        self.write(changed := with_ids(batch, differing))
        self.mended += len(differing)
        faults = finder.find(changed)
        if racing := [id for id, fault in faults.items() if fault == "extras"]:
            self.write(again := with_ids(batch, set(racing)))
            faults = {id: fault for id, fault in faults.items() if fault != "extras"} | finder.find(again)
        return faults

    def delete(self, ids: list[Id]) -> None:
        self.deleted += self.store.delete(ids) if ids else 0


def extras_for(source: Source, target: Location, options: SourceOptions, plain: bool) -> Extras:
    """What carries the source's sparse or further vectors, if the target can hold them."""
    wanted = [name for name in source.extras if name not in left_behind(options)]
    return NO_EXTRAS if target.scheme == FILE else backend_of(target).carry_extras(source, wanted, plain) or NO_EXTRAS


def carried_from(source: Source, location: Location) -> dict[str, Any]:
    """The target's `Manifest.carried`. Under "source", a framework's class finds whose scores to imitate."""
    origin = {} if isinstance(source, StoreSource) else {"source": {"kind": location.scheme, "metric": source.metric}}
    return {**origin, **source.carried}
