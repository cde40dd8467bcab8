"""Bringing a finished target up to date, without ever undoing a write of its own.

A pass first finds what differs, and writes nothing. It then proves that the target is as the last pass left it. Each
batch of writes is announced in the baseline before it is made, so that the proof still holds after a kill.
"""

import logging
import threading
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, contextmanager
from dataclasses import replace
from itertools import compress, takewhile
from pathlib import Path
from typing import Any

from vecpress.adapters.backend import Extras
from vecpress.adapters.manifest import CodecSpec
from vecpress.adapters.rows import Rows
from vecpress.errors import MismatchError, StorageError
from vecpress.migration.baseline import Baseline, Fingerprint, fingerprints, remembered_options, total_fingerprint
from vecpress.migration.batches import contents_of, take, with_ids
from vecpress.migration.differences import DifferenceFinder
from vecpress.migration.hashing import value_hashes
from vecpress.migration.ids import IdSet, named
from vecpress.migration.readback import BATCH_SIZE, Readback
from vecpress.migration.reading import Pass, Reader
from vecpress.migration.sources import SourceOptions, StoreSource
from vecpress.migration.writing import StoreWriter
from vecpress.records import Batch, Id
from vecpress.sources.files.spool import Spool

logger = logging.getLogger(__name__)

ANNOUNCED_ROWS = 128  # each takes about 60 bytes of the manifest


class Sync:
    """One pass from `reader` into `target`. Then `writer` has the counts, and `faults` what could not be written."""

    def __init__(self, reader: Reader, target: StoreSource, baseline: Baseline, extras: Extras) -> None:
        self._reader, self._target, self._baseline, self._extras = reader, target, baseline, extras
        self._store, self._saved = target.store, replace(baseline)
        self._finder = DifferenceFinder(Readback(target), reader.metric, extras, thorough=True)
        self.writer = StoreWriter(self._store, reader.source, extras, baseline.copies_codes)
        self.faults: dict[Id, str] = {}
        self._before: dict[Id, Fingerprint | None] = {}  # of each record to write or delete; None if there is none
        self._was_recoded = False  # since the baseline was saved

    def run(self, source: str, folder: Path | None, options: SourceOptions) -> Pass | None:
        """Carry the differences. Returns the pass over the source, or None if that said that it had not changed.

        `source` is its `identity`, and `options` say how it is read. The differences wait in a temporary file in
        `folder`.
        """
        baseline, version = self._baseline, self._reader.source.version()
        if (remembered := remembered_options(options)) != baseline.options or self._extras.names or self._was_recoded:
            baseline.options, baseline.chunks, baseline.source_version = remembered, "", None
        if source == baseline.source and version is not None and version == baseline.source_version:
            self._prove_untouched(None)
            if self._was_recoded:
                return self.run(source, folder, options)
            self._save()
            return None
        reading = Pass(self._reader, "Comparing", baseline.known_chunks)
        with closing(Spool[Batch](folder)) as changed, self._total_meanwhile() as total:
            changed_vectors = self._collect(reading, changed)
            is_level = not self._before and len(reading.ids) == baseline.count
            is_proven = is_level and total is not None and total.result() == baseline.records
            gone = [] if is_proven else self._prove_untouched(None if is_level else reading.ids)
            # Once rows have been encoded, the fingerprints vouch only for the contents. All vectors must then agree.
            if self._was_recoded and baseline.chunks:
                return self.run(source, folder, options)
            if self._was_recoded and changed_vectors:
                raise self._own_writes(changed_vectors)
            if source != baseline.source and 2 * len(gone) > len(self._target):
                raise MismatchError(
                    f"{self._store.location} was migrated from {baseline.source}, and most of its ids are not in "
                    f"{self._reader.source.location}. Choose another target"
                )
            self._apply(changed, gone)
        if not self.faults:
            baseline.note_source(reading)
        baseline.source = source
        self._save()
        logger.info("Wrote %d and deleted %d records in %s", self.writer.mended, len(gone), self._store.location)
        return reading

    def carry_settings(self, carried: dict[str, Any]) -> bool:
        """Pass on a change of the collection's own settings. False if the target's have changed too, and so stay."""
        new, held = value_hashes([carried, {key: self._store.carried.get(key) for key in carried}])
        if new == self._baseline.settings:
            return True
        if held not in (new, self._baseline.settings):
            return False
        for key, value in carried.items():
            self._store.set_carried(key, value)
        self._baseline.settings = new
        self._save()
        return True

    @contextmanager
    def _total_meanwhile(self) -> Iterator[Future[Fingerprint] | None]:
        """A server that cannot tell its writes is read beside the source, for as long as nothing is found to differ."""
        if "://" not in self._store.location or self._target.version() is not None:
            yield None
            return
        over = threading.Event()
        rows = takewhile(lambda _: not (self._before or over.is_set()), self._store.stored(None, BATCH_SIZE))
        with ThreadPoolExecutor(1) as thread:
            try:
                yield thread.submit(total_fingerprint, rows)
            finally:
                over.set()

    def _collect(self, reading: Pass, changed: Spool[Batch]) -> list[Id]:
        """Put the records that differ aside. Returns the ids of those that differ in their vector alone."""
        changed_vectors = []
        for batch in reading:
            if differing := self._finder.find(batch):
                changed.append(with_ids(batch, differing))
                self._before |= dict.fromkeys(differing)
                changed_vectors += [id for id, fault in differing.items() if fault == "vector"]
        return changed_vectors

    def _prove_untouched(self, wanted: IdSet | None) -> list[Id]:
        """Refuse a target that has had writes of its own. Returns the ids that it has beyond the `wanted` ones."""
        baseline, store, version = self._baseline, self._store, self._target.version()
        if wanted is None and self._target.is_unchanged_since(baseline.target_version):
            return []
        self._reader.progress("Checking the target", 0, None)
        pending = {key: states for key, *states in baseline.pending}
        found: dict[int, int] = {}
        total = announced = Fingerprint()
        gone: list[Id] = []
        for rows in store.stored(None, BATCH_SIZE):
            ids, prints = rows.ids, fingerprints(rows)
            total = total.plus(prints)
            gone += (extra := [] if wanted is None else [*compress(ids, ~wanted.has(ids))])
            self._before |= dict.fromkeys(extra)
            self._before |= {id: it for id, it in zip(ids, prints, strict=True) if id in self._before}
            for row, key in enumerate(value_hashes(ids) if pending else ()):
                if key in pending:
                    found[key], announced = value_hashes([rows.contents[row]])[0], announced.plus([prints[row]])
        as_announced = all(found.get(key) in states for key, states in pending.items())
        if not as_announced or not (others := total.plus([announced], -1)).may_follow(baseline.records):
            raise self._own_writes()
        self._was_recoded |= others != baseline.records
        baseline.records, baseline.pending, baseline.target_version = total, [], version
        return gone

    def _apply(self, changed: Iterable[Batch], gone: list[Id]) -> None:
        for batch in self._reader.reported("Writing", changed):
            for start in range(0, len(batch), ANNOUNCED_ROWS):
                part = take(batch, slice(start, start + ANNOUNCED_ROWS))
                self._replace(list(part.ids), part)
        for start in range(0, len(gone), ANNOUNCED_ROWS):
            self._replace(gone[start : start + ANNOUNCED_ROWS], None)
        if self.writer.changes and self._baseline.records.waiting:
            if not self._codecs:  # the first is fitted sooner by `optimize`, which the application may call too
                self._store.optimize()
            self._take_in_recoding()

    def _replace(self, ids: list[Id], batch: Batch | None) -> None:
        """Write `batch`, or without one delete `ids`, unless someone has written one of them since the proof."""
        baseline, store, codecs = self._baseline, self._store, self._codecs
        with store.adapter.transaction(write=True):
            old, prints = self._read(ids)
            if touched := [id for id in ids if not _may_follow(prints.get(id), self._before[id])]:
                raise self._own_writes(touched)
            before = dict(zip(old.ids, value_hashes(old.contents), strict=True))
            after = [None] * len(ids) if batch is None else value_hashes(contents_of(batch))
            baseline.pending = list(zip(value_hashes(ids), map(before.get, ids), after, strict=True))
            baseline.records = baseline.records.plus(prints.values(), -1)
            baseline.chunks, baseline.source_version, baseline.target_version, baseline.count = "", None, None, -1
            self._save()
            if batch is None:
                self.writer.delete(ids)
            else:
                self.faults |= self.writer.mend(batch, self._finder)
            prints = self._read(ids)[1]
            self._before |= {id: prints.get(id) for id in ids}
            baseline.records, baseline.pending = baseline.records.plus(prints.values()), []
            if self._codecs != codecs:
                self._take_in_recoding()
                self._save()

    def _take_in_recoding(self) -> None:
        """Our own writes may have made the store encode other rows, which waited."""
        if not (total := total_fingerprint(self._store.stored(None, BATCH_SIZE))).may_follow(self._baseline.records):
            raise self._own_writes()
        self._baseline.records = total

    @property
    def _codecs(self) -> dict[str, CodecSpec]:
        return manifest.codecs if (manifest := self._store.manifest) else {}

    def _read(self, ids: list[Id]) -> tuple[Rows, dict[Id, Fingerprint]]:
        rows = self._store.adapter.read(ids)
        return rows, dict(zip(rows.ids, fingerprints(rows), strict=True))

    def _save(self) -> None:
        if self._baseline == self._saved:
            return
        with self._store.adapter.transaction(write=True):
            self._check_alone()
            self._baseline.save(self._store)
        self._saved = replace(self._baseline)

    def _check_alone(self) -> None:
        self._store.reload()
        if Baseline.of(self._store.carried) != self._saved:
            raise StorageError(f"another vecpress migrate is writing to {self._store.location}; stop one of the two")

    def _own_writes(self, ids: list[Id] | None = None) -> MismatchError:
        self._check_alone()  # those would be the other pass's writes
        return MismatchError(
            f"{self._store.location} has had writes of its own{f' ({named(ids)})' if ids else ''}, and --sync never "
            "undoes them. vecpress verify lists what differs. To start again, migrate into a new target"
        )


def _may_follow(now: Fingerprint | None, earlier: Fingerprint | None) -> bool:
    return now == earlier or bool(now and earlier and now.may_follow(earlier))
