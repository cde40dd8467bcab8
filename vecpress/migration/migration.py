"""`migrate`: check the source, copy it, verify the copy, and only then let it be used."""

import logging
import os
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, nullcontext
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any, Literal, Unpack, get_args

from vecpress import codecs
from vecpress.adapters.backend import FILE, Location
from vecpress.adapters.manifest import IndexKind
from vecpress.adapters.registry import Place, backend_of
from vecpress.codecs import Codec
from vecpress.errors import InputError, MismatchError, StorageError, UnsupportedError
from vecpress.migration.baseline import Baseline, identity
from vecpress.migration.databases import for_each_collection
from vecpress.migration.probes import Probes, Queries
from vecpress.migration.reading import Progress, Reader
from vecpress.migration.reports import DatabaseReport, MigrationReport
from vecpress.migration.scan import Scan
from vecpress.migration.sources import (
    PICKS,
    SourceOptions,
    check_keywords,
    flag,
    is_stock_file,
    left_behind,
    locate,
    open_existing,
    open_source,
)
from vecpress.migration.stash import Stash
from vecpress.migration.sync import Sync
from vecpress.migration.targets import PLAIN, Choices, choose_target
from vecpress.migration.targets.base import nearest_folder
from vecpress.migration.targets.stores import baseline_at, store_figures
from vecpress.migration.verification import MIN_RECALL, check_share, new_report, record_faults, record_losses
from vecpress.migration.writing import carried_from, extras_for

logger = logging.getLogger(__name__)

CodecChoice = Codec | str | os.PathLike[str] | None
RECALL_TOLERANCE = 0.03  # how far the measured recall may lie under a `recall` target by default


def migrate(
    source: Place,
    target: Place,
    codec: CodecChoice = None,
    *,
    refine: CodecChoice = None,
    index: IndexKind | None = None,
    recall: float | None = None,
    sync: bool = False,
    queries: Queries = None,
    min_recall: float | None = None,
    layout: Literal["flat", "ivf", "hnsw"] | None = None,
    route_width: int | None = None,
    model: str | None = None,
    restart: bool = False,
    progress: Progress | None = None,
    **options: Unpack[SourceOptions],
) -> MigrationReport | DatabaseReport[MigrationReport]:
    """Copy every record of `source` into `target`, compressed, and verify the result.

    The source is never changed, and may be written to meanwhile. After an interruption the same call resumes, and
    after the end it only verifies.

    Args:
        source: A file, a collection or a store. A database without `#name` stands for all of its collections.
        target: A store, a plain collection or a file that does not exist yet, or for a whole database another one.
        codec: A spec, a `Codec`, the file of a saved one, or "none" for plain floats. By default the target fits its
            own, except that a store's codes are copied into another store unchanged.
        refine: A second, finer codec for the final ranking.
        index: "memory" to search the codes in each client, or "database" to search the database's graph over routes.
        recall: The share of the true top ten that the target is to keep. It decides the code size.
        sync: Whether to bring a finished target up to date, by writing only the differences.
        queries: Real query vectors [n, dim], or a file of them, for measuring recall. By default some rows serve.
        min_recall: The least measured recall@10 that passes: 0.9, or less if `recall` asks for less.
        layout: The kind of stock FAISS file.
        route_width: The dimensions that the database indexes. By default they are chosen from the data.
        model: The embedding model's name, to note in the target.
        restart: Whether to empty an unfinished target and begin again.
        progress: Called with the step, the records done and the records in all.
        **options: How to read the source.

    Returns:
        The report, with the verdict in `ok`; for a whole database, that of each collection. A target whose recall
        falls short is finished and usable, while one whose records differ stays unfinished.

    Raises:
        InputError: An argument cannot be used, or the source holds something that is not left behind by name.
        MismatchError: The target holds something else or, with `sync`, has had writes of its own.
        UnsupportedError: An option does not apply to this target.
        StorageError: A disk or a database failed. The same call resumes.

    Examples:
        >>> import tempfile, numpy, vecpress
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     numpy.save(f"{folder}/vectors.npy", numpy.eye(8))
        ...     report = vecpress.migrate(f"{folder}/vectors.npy", f"faiss:{folder}/store")
        >>> report.ok, report.count
        (True, 8)
    """
    check_keywords(options)
    if recall is not None:
        check_share("recall", recall)
    if min_recall is None:
        min_recall = MIN_RECALL if recall is None else max(min(MIN_RECALL, round(recall - RECALL_TOLERANCE, 3)), 0)
    check_share("min_recall", min_recall)
    if index not in (None, *get_args(IndexKind)):
        raise InputError(f"the index must be {' or '.join(get_args(IndexKind))}; got {index!r}")
    choices = Choices(read_codec(codec), read_codec(refine), index, recall, layout, route_width, model, restart, sync)
    job = _Migration(choices, options, queries, min_recall, progress)
    return for_each_collection(locate(source), locate(target), job.run)


def read_codec(choice: CodecChoice) -> Codec | str | None:
    """Check a spec, or read a saved codec.

    Args:
        choice: A spec, a `Codec`, the file of a saved one, "none" or None.

    Returns:
        The codec in the file, or else `choice` itself.

    Raises:
        InputError: It is neither a spec nor a file.
    """
    if isinstance(choice, os.PathLike):
        return codecs.load_codec(Path(choice).read_bytes())
    if choice is None or isinstance(choice, Codec) or choice == PLAIN:
        return choice
    try:
        codecs.check_spec(choice)
    except InputError:
        if isinstance(choice, str) and os.path.isfile(choice):  # noqa: PTH113 (Path.is_file raises for a long name)
            return read_codec(Path(choice))
        raise
    return choice


@dataclass(frozen=True)
class _Migration:
    """The arguments of `migrate`, which are the same for each collection."""

    choices: Choices
    options: SourceOptions
    queries: Queries
    min_recall: float
    progress: Progress | None

    def run(self, origin: Location, destination: Location, is_one_of_many: bool) -> MigrationReport:
        _check_apart(origin, destination)
        if self.choices.sync:
            if self.choices.codec == PLAIN or destination.scheme == FILE or is_stock_file(destination):
                raise UnsupportedError("--sync needs a store as its target, which can tell its own writes from ours")
            if baseline := baseline_at(destination):
                return self._sync(origin, destination, baseline)
        return self._copy(origin, destination, may_be_empty=is_one_of_many or self.choices.sync)

    def _copy(self, origin: Location, destination: Location, may_be_empty: bool) -> MigrationReport:
        choices, options, times = self.choices, self.options, [time.perf_counter()]
        with (
            closing(choose_target(destination, choices)) as sink,
            open_source(origin, options) as records,
            closing(Stash(sink.stash_folder(records, origin))) as stash,
        ):
            sink.admit(records, origin, options)
            bytes_before = records.disk_bytes()
            scan = Scan(
                records,
                options,
                self.progress,
                implied_metric=choices.codec.metric if isinstance(choices.codec, Codec) else None,
                carried_extras=sink.extras.names,
                stash=stash,
                may_be_empty=may_be_empty,
            )
            probes = Probes(scan, self.queries)
            logger.info("Checked the %d records of %s", scan.count, origin)
            times.append(time.perf_counter())
            sink.prepare(scan)
            times.append(time.perf_counter())
            with nullcontext() if sink.was_finished else _resumable():
                sink.copy(scan)
                times.append(time.perf_counter())
                verification = sink.verify(probes, self.min_recall)
                verification.target = str(destination)
                verification.unfinished = not verification.intact or bool(verification.misreading)
                verification.unfinished &= not sink.was_finished
                verification.recoded_from = None if sink.copies_codes else verification.recoded_from
                files = sink.finish(verification)
            figures = sink.figures(scan.vector_count)
        if choices.codec == PLAIN:
            figures["codec"] = PLAIN
        times.append(time.perf_counter())
        steps = zip(("check", "fit", "copy", "verify"), pairwise(times), strict=True)
        return MigrationReport(
            **vars(verification),
            **figures,
            **sink.last_pass.figures(),
            codes_copied=sink.copies_codes,
            bytes_before=bytes_before,
            vector_bytes_before=4 * scan.dim * scan.vector_count,
            resumed=sink.resumed,
            was_finished=sink.was_finished,
            files=list(map(str, files)),
            seconds={step: end - start for step, (start, end) in steps},
        )

    def _sync(self, origin: Location, destination: Location, baseline: Baseline) -> MigrationReport:
        start = time.perf_counter()
        self.choices.refuse(destination, "layout")
        options = self._remembered(baseline)
        with open_source(origin, options) as records:
            extras = extras_for(records, destination, options, plain=False)
            asked = self.choices.store_options | {"metric": options.get("metric"), "dim": records.dim or None}
            with open_existing(destination, read_only=False, **asked, **extras.options) as target:
                baseline = Baseline.of(target.store.carried) or baseline  # another pass may have ended meanwhile
                names = extras.names
                reader = Reader(records, target.store.metric, left_behind(options), self.progress, names)
                sync, report = Sync(reader, target, baseline, extras), new_report(reader, str(destination), 0)
                with _resumable():
                    reading = sync.run(identity(origin), nearest_folder(destination), options)
                    if not sync.carry_settings(carried_from(records, origin)):
                        report.source_notes.append("The settings of both collections have changed. The target's stay.")
                if reading:
                    record_losses(report, reader, reading.cleaner)
                record_faults(report, sync.faults.items())
                report.count, report.target_count = len(reading.ids) if reading else baseline.count, len(target)
                report.recall, report.queries = baseline.recall, baseline.queries
                report.recoded_from = None if baseline.copies_codes else report.recoded_from
                figures = store_figures(target, report.count)
            bytes_before = records.disk_bytes()
        seconds = time.perf_counter() - start
        return MigrationReport(
            **vars(report),
            **figures,
            codes_copied=baseline.copies_codes,
            bytes_before=bytes_before,
            vector_bytes_before=4 * report.dim * report.count,
            was_finished=True,
            synced=True,
            passes=1,
            behind=sync.writer.changes,
            deleted=sync.writer.deleted,
            lag_seconds=seconds,
            seconds={"sync": seconds},
        )

    def _remembered(self, baseline: Baseline) -> SourceOptions:
        """The source is read as it was the first time, except that more may be left behind."""
        options: Any = dict(baseline.options)
        for name in PICKS:
            if self.options.get(name) not in (None, options.get(name)):
                raise MismatchError(f"the target was not migrated with {flag(name)} {self.options.get(name)}")
        left = sorted({*left_behind(options), *left_behind(self.options)})
        result: SourceOptions = options | {"leave_behind": left, "metric": self.options.get("metric")}
        return result


@contextmanager
def _resumable() -> Iterator[None]:
    try:
        yield
    except StorageError as error:
        remedy = "The migration is unfinished; once that is mended, run the same command again"
        raise StorageError(f"{str(error).rstrip('.')}. {remedy}") from error


def _check_apart(source: Location, target: Location) -> None:
    here, there = (location.path and location.path.resolve() for location in (source, target))
    if source.is_same(target):
        raise InputError("the target is the source itself, which a migration never changes")
    is_shared = source.scheme != FILE and backend_of(source).has_collections
    if not is_shared and here and there and there.is_relative_to(here):
        raise InputError(f"the target lies inside the source, {source}, which a migration never changes")
