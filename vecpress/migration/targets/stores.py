"""A store, or a database's plain collection, as a target."""

import logging
from contextlib import closing
from pathlib import Path
from typing import Any

from vecpress import codecs, store
from vecpress.adapters.backend import Location, PlainCollectionError
from vecpress.adapters.registry import backend_of, connect
from vecpress.adapters.rows import TAG_BYTES
from vecpress.codecs import Codec
from vecpress.errors import FormatError, MismatchError
from vecpress.migration.baseline import Baseline, identity, remembered_options, total_fingerprint
from vecpress.migration.batches import with_ids
from vecpress.migration.differences import DifferenceFinder
from vecpress.migration.hashing import value_hashes
from vecpress.migration.probes import Probes
from vecpress.migration.readback import BATCH_SIZE, Readback
from vecpress.migration.reading import Pass
from vecpress.migration.reports import Verification
from vecpress.migration.scan import Scan
from vecpress.migration.sources import StoreSource, is_file
from vecpress.migration.targets.base import PLAIN, Choices, LastPass, Target, nearest_folder
from vecpress.migration.verification import check, extra_ids, record_faults, record_losses
from vecpress.migration.writing import StoreWriter, carried_from
from vecpress.sources.base import Source
from vecpress.store.fitting import DEFAULT_CODEC, MIN_SAMPLE

logger = logging.getLogger(__name__)

MAX_PASSES = 5


class StoreTarget(Target):
    """From its creation until `finish`, the store's manifest names the run, and the store refuses to be opened."""

    def __init__(self, location: Location, choices: Choices) -> None:
        super().__init__(location, choices)
        self._backend = backend_of(location)
        self._is_plain = self._backend.has_collections and choices.codec == PLAIN
        choices.refuse(location, "layout")
        if choices.codec == PLAIN:
            choices.refuse(location, "refine", "route_width", "recall", "index")
        if not self._backend.has_collections:
            choices.refuse(location, "route_width")
        self._adapter_options: dict[str, Any] = {"plain": True} if self._is_plain else {}
        self._target: StoreSource | None = None
        self._is_damaged = False  # whether a kill has left the earlier run's target unreadable
        self.is_occupied = self._look()

    def stash_folder(self, source: Source, origin: Location) -> Path | None:
        """Writing to a database takes so much longer than reading that a second read costs little."""
        return nearest_folder(self.location) if source.reads_slowly and not self._backend.has_collections else None

    def _look(self) -> bool:
        """Note what an earlier run left, and say whether anything else is there."""
        if not self._backend.has_collections and is_file(self.location) and _holds_files(self.location.path):
            return True
        with closing(connect(self.location, **self._adapter_options)) as adapter:
            try:
                self._existing = adapter.load()
            except MismatchError:  # plain, where a store was asked for, or the other way round
                return True
            self._earlier_run = self._existing and self._existing.migration
            if not self._earlier_run:
                return bool(self._existing and adapter.count(None))
            try:
                next(adapter.scan(None, 1), None)
            except FormatError:
                self._is_damaged = True
            return False

    def prepare(self, scan: Scan) -> None:
        if self._is_plain and self._backend.plain_needs_vectors:
            self._require_vectors(scan)
        self.copies_codes = self._can_copy_codes(scan.source) and (not self._existing or bool(self._earlier_run))
        opened = self._open(scan)
        self._target = StoreSource(opened)
        self._writer = StoreWriter(opened, scan.source, self.extras, self.copies_codes)

    def copy(self, scan: Scan) -> None:
        # Records that are there already are compared, not trusted: a kill may have cut a write short.
        unchecked = len(self._opened)
        finder = DifferenceFinder(Readback(self._opened), scan.metric, self.extras)
        for batch in scan.batches_to_copy():
            if unchecked > 0:
                differing = finder.find(batch)
                self.resumed += len(batch) - len(differing)
                unchecked -= len(batch) - list(differing.values()).count("missing")
                batch = with_ids(batch, differing)
            if batch:
                self._writer.write(batch)
        scan.stash.close()
        scan.progress("Indexing", 0, None)
        self._opened.store.optimize()

    def verify(self, probes: Probes, min_recall: float) -> Verification:
        """Under a steady writer no pass finds nothing, so the passes end when they stop getting shorter."""
        self._scan, self._reading, self.last_pass = probes.scan, Pass(probes.scan, "Verifying"), LastPass()
        report = check(probes, self._reading, Readback(self._opened), min_recall, self.extras, self._writer)
        goes_on = self._reading.digest != probes.scan.digest
        while goes_on and self.last_pass.number < MAX_PASSES and not report.fault_counts:
            earlier = self._writer.changes
            self._catch_up(report)
            goes_on = 0 < 2 * self.last_pass.changes <= earlier
        return report

    def _catch_up(self, report: Verification) -> None:
        scan, writer, target = self._scan, self._writer, Readback(self._opened)
        writer.mended = writer.deleted = 0
        self.last_pass = last = LastPass(self.last_pass.number + 1)
        self._reading = reading = Pass(scan, "Catching up", None if self.extras.names else self._reading.chunks)
        finder = DifferenceFinder(target, scan.metric, self.extras, thorough=True)
        for batch in reading:
            record_faults(report, writer.mend(batch, finder).items())
        if len(self._opened) != len(reading.ids):
            writer.delete(list(extra_ids(target, reading.ids)))
        report.count, report.target_count = len(reading.ids), len(self._opened)
        record_losses(report, scan, reading.cleaner)
        last.changes, last.deleted = writer.changes, writer.deleted
        logger.info("Pass %d carried %d changes into %s", last.number, last.changes, self.location)

    def finish(self, verification: Verification) -> list[Path]:
        if not verification.unfinished:
            if not self._is_plain and self._opened.store.manifest:
                new_baseline(self, self._scan, self._reading, self._opened, verification).save(self._opened.store)
            self._opened.store.save_migration(None)
        return []

    def figures(self, vector_count: int) -> dict[str, Any]:
        return store_figures(self._opened, vector_count, searched=True)

    def close(self) -> None:
        if self._target is not None:
            self._target.close()

    @property
    def _opened(self) -> StoreSource:
        assert self._target is not None
        return self._target

    def _open(self, scan: Scan) -> store.Store:
        choices, source = self.choices, scan.source
        options = choices.store_options
        options.update(metric=scan.metric, model=choices.model or source.model)
        asked = {name: _name(value) for name, value in options.items()}
        run = {"source": f"{scan.digest:x}", "location": identity(self.origin), "options": asked}
        if self._earlier_run:
            self._check_same(run, self._earlier_run)
        if self._is_damaged:
            logger.warning("The unfinished target %s is damaged, so the migration begins again", self.location)
            self._backend.drop(self.location)
            self._existing = None
        options |= {"dim": scan.dim or None, "migration": run, "carried": carried_from(source, self.origin)}
        if self._existing is None and scan.vector_count:
            scan.progress("Fitting", 0, None)
            self._require_room(scan, _least_code_size(options["codec"], scan))
            if len(scan.sample) >= MIN_SAMPLE and not self._is_plain and not self.copies_codes:
                options |= {"sample": scan.sample, "expected_rows": scan.vector_count}
        if self.copies_codes and isinstance(source, StoreSource):
            options |= {"like": source.store}
        opened = store.open(self.location, **options, **self._adapter_options, **self.extras.options)
        try:
            if self._existing is None and opened.migration != run:
                raise self._not_empty()  # another process created it meanwhile
            if opened.migration != run:
                opened.save_migration(run)
            if choices.restart:
                opened.clear()
            for key, value in options["carried"].items() if self._existing else ():
                opened.set_carried(key, value)
        except BaseException:
            opened.close()
            raise
        return opened

    def _check_same(self, run: dict[str, Any], earlier: dict[str, Any]) -> None:
        """A database may have been written to since. A file that has changed is another source."""
        began = {name: value for name, value in earlier.get("options", {}).items() if value is not None}
        if began != {name: value for name, value in run["options"].items() if value is not None}:
            raise MismatchError(
                f"{self.location} holds an unfinished migration with other options "
                f"({', '.join(f'{name} {value}' for name, value in began.items())}). Use those, or drop it"
            )
        is_live = not is_file(self.origin) or self.choices.sync
        is_same = run["source"] == earlier.get("source") or (is_live and run["location"] == earlier.get("location"))
        if not is_same and not self.choices.restart:
            raise MismatchError(
                f"the source has changed since the unfinished migration into {self.location} began, or is another "
                "one. To empty the target and begin again, pass --restart"
            )


def baseline_at(location: Location) -> Baseline | None:
    """The baseline, if there is a store that a migration has finished and left one in."""
    if is_file(location):
        return None
    with closing(connect(location)) as adapter:
        try:
            manifest = adapter.load()
        except PlainCollectionError:
            return None
    return Baseline.of(manifest.carried) if manifest and manifest.migration is None else None


def new_baseline(run: Target, scan: Scan, reading: Pass, target: StoreSource, report: Verification) -> Baseline:
    """The baseline of a target that holds what `reading` saw."""
    baseline = Baseline(
        source=identity(run.origin),
        options=remembered_options(run.options),
        copies_codes=run.copies_codes,
        settings=value_hashes([carried_from(scan.source, run.origin)])[0],
        recall=report.recall,
        queries=report.queries,
        target_version=target.version(),
        records=total_fingerprint(target.store.stored(None, BATCH_SIZE)),
    )
    baseline.note_source(reading)
    return baseline


def store_figures(target: StoreSource, vector_count: int, *, searched: bool = False) -> dict[str, Any]:
    """`Target.figures` for a store. Those that need its index are left out, unless it has just been `searched`."""
    codec, refine, manifest = target.store.codec, target.store.refine, target.store.manifest
    size = sum(part.code_size for part in (codec, refine) if part)
    figures: dict[str, Any] = {
        "codec": codec.spec if codec else DEFAULT_CODEC,
        "refine": refine and refine.spec,
        "code_size": size,
        "index": manifest and manifest.index,
        "bytes_after": target.disk_bytes(),
        "vector_bytes_after": size * vector_count,
    }
    if searched and codec and manifest and (manifest.codec, manifest.index) != ("float32", "database"):
        info = target.store.info()
        coded = sum(each["rows"] * each["code_size"] for each in info["codecs"])
        floats = 4 * target.dim * (vector_count - sum(each["rows"] for each in info["codecs"]))
        figures |= {"vector_bytes_after": coded + floats, "ram_bytes": info["ram_bytes"], "waiting": info["waiting"]}
    return figures


def _least_code_size(choice: Codec | str | None, scan: Scan) -> int:
    return TAG_BYTES + (codecs.codec(choice, scan.dim, scan.metric).code_size if choice else scan.dim // 4)


def _holds_files(folder: Path | None) -> bool:
    """Hidden files don't count."""
    return any(not path.name.startswith((".", "lost+found")) for path in folder.glob("*")) if folder else False


def _name(value: Any) -> Any:
    return f"{value.spec} {value.fingerprint[:16]}" if isinstance(value, Codec) else value
