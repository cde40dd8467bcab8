"""`verify`: the same ids, text, metadata and vectors, and recall against exact search on the source."""

from collections.abc import Iterable, Iterator
from contextlib import closing
from itertools import compress
from numbers import Real
from typing import Any, Unpack

from vecpress.adapters.backend import NO_EXTRAS, Extras, Location
from vecpress.adapters.registry import Place
from vecpress.errors import InputError, MismatchError
from vecpress.evaluation.trials import COARSE_RECALL, SEARCH_LOSS, each_fitted, ladder
from vecpress.migration.cleaning import Cleaner
from vecpress.migration.databases import for_each_collection
from vecpress.migration.differences import DifferenceFinder
from vecpress.migration.ids import MAX_NAMED, IdSet
from vecpress.migration.own_search import OwnSearch
from vecpress.migration.probes import Answers, Probes, Queries, RecallMeter
from vecpress.migration.readback import Readback
from vecpress.migration.reading import Pass, Progress, Reader
from vecpress.migration.reports import DatabaseReport, Verification
from vecpress.migration.scan import Scan
from vecpress.migration.sources import SourceOptions, StoreSource, holds_plain_collection, locate, open_source
from vecpress.migration.writing import StoreWriter, extras_for
from vecpress.records import Id

MIN_RECALL = 0.9


def verify(
    source: Place,
    target: Place,
    *,
    queries: Queries = None,
    min_recall: float = MIN_RECALL,
    progress: Progress | None = None,
    **options: Unpack[SourceOptions],
) -> Verification | DatabaseReport[Verification]:
    """Check that `target` has the records and the answers of `source`. Neither is changed.

    Args:
        source: A file, a collection or a store. A database without `#name` stands for all of its collections.
        target: The same, however it was filled.
        queries: Real query vectors [n, dim], or a file of them. By default some rows of the source serve.
        min_recall: The least recall@10 that passes.
        progress: Called with the step, the records done and the records in all.
        **options: How to read the source.

    Returns:
        The findings, with the verdict in `ok`. For a whole database, those of each collection.

    Raises:
        InputError: An argument cannot be used, or the source holds something that is not left behind by name.
        MismatchError: The dimensions differ.
    """
    check_share("min_recall", min_recall)

    def verify_one(origin: Location, destination: Location, _: bool) -> Verification:
        with open_source(origin, options) as records, closing(Readback.open(destination)) as copy:
            if copy.source.dim != records.dim and copy.source.dim and records.dim:
                raise MismatchError(f"the source has dimension {records.dim}, and the target {copy.source.dim}")
            extras = extras_for(records, destination, options, holds_plain_collection(destination))
            scan = Scan(
                records,
                options,
                progress,
                implied_metric=copy.source.metric,
                carried_extras=extras.names,
                may_be_empty=origin.name is not None or isinstance(records, StoreSource),
            )
            report = check(Probes(scan, queries), Pass(scan, "Verifying"), copy, min_recall, extras)
            report.unfinished = copy.source.migration is not None
            if isinstance(records, StoreSource) and isinstance(copy.source, StoreSource):
                same_codecs = records.tags <= copy.source.tags
                report.recoded_from = None if same_codecs else report.recoded_from
            return report

    return for_each_collection(locate(source), locate(target), verify_one)


def check(
    probes: Probes,
    reading: Pass,
    target: Readback,
    min_recall: float,
    extras: Extras = NO_EXTRAS,
    writer: StoreWriter | None = None,
) -> Verification:
    """Compare the target with one more pass. A `writer` mends what differs, and only what stays so is a fault."""
    scan = probes.scan
    report = new_report(scan, target.source.location, min_recall)
    report.queries, report.source_notes = len(probes.vectors), scan.notes
    scan.progress("Searching", 0, None)
    answers = _answers(probes, target)
    meter, own_search = RecallMeter(probes, answers), OwnSearch(scan, probes.vectors)
    finder = DifferenceFinder(target, scan.metric, extras)
    for batch in reading:
        record_faults(report, (writer.mend(batch, finder) if writer else finder.find(batch)).items())
        meter.push(batch)
        own_search.push(batch)
    if len(target.source) != len(reading.ids) - report.fault_counts.get("missing", 0):
        scan.progress("Looking for added records", 0, None)
        added = list(extra_ids(target, reading.ids))
        if writer:
            writer.delete(added)
        else:
            record_faults(report, ((id, "extra") for id in added))
    report.count, report.target_count = len(reading.ids), len(target.source)
    record_losses(report, scan, reading.cleaner)
    report.own_search_agreement, report.misreading = own_search.verdict()
    report.recall = meter.recall(_answers(probes, target) if writer and writer.changes else answers)
    if report.intact and report.recall < min_recall:
        report.better_codec = _better_codec(probes, target, report)
    return report


def new_report(reader: Reader, target: str, min_recall: float) -> Verification:
    """A report with what is known before any record is compared."""
    return Verification(
        source=reader.source.location,
        target=target,
        count=0,
        target_count=0,
        dim=reader.dim,
        metric=reader.metric,
        recall=0.0,
        min_recall=min_recall,
        queries=0,
        columns=dict(reader.source.columns),
        recoded_from=reader.source.lossy,
    )


def extra_ids(target: Readback, known: IdSet) -> Iterator[Id]:
    return (id for ids in target.ids() for id in compress(ids, ~known.has(ids)))


def record_faults(report: Verification, faults: Iterable[tuple[Id, str]]) -> None:
    for id, fault in faults:
        report.fault_counts[fault] = report.fault_counts.get(fault, 0) + 1
        if report.fault_counts[fault] <= MAX_NAMED:
            report.fault_ids.setdefault(fault, []).append(id)


def record_losses(report: Verification, reader: Reader, cleaner: Cleaner) -> None:
    report.left_behind = sorted(reader.left_extras | cleaner.dropped)
    report.unreadable_count, report.unreadable_ids = cleaner.unreadable.count, cleaner.unreadable.ids
    report.converted_count, report.converted_ids = cleaner.converted.count, cleaner.converted.ids


def check_share(name: str, value: Any) -> None:
    if not isinstance(value, Real) or not 0 <= float(value) <= 1:
        raise InputError(f"{name} must be from 0 to 1; got {value!r}")


def _answers(probes: Probes, target: Readback) -> Answers:
    return target.search(probes.vectors, probes.k + bool(probes.own_ids), probes.scan.metric) if probes.k else []


def _better_codec(probes: Probes, target: Readback, report: Verification) -> str | None:
    """None if even float32 would not do, because the loss is the index's."""
    scan, near = probes.scan, probes.neighbourhoods()
    present, loss = (target.store.refine or target.store.codec) if target.store else target.source.codec, SEARCH_LOSS
    if present and near.recall(found := near.ranking(present)) >= COARSE_RECALL:
        # The index's loss is as large as it takes to explain the recall that was measured.
        while loss < min(1 - report.min_recall, 0.5) + SEARCH_LOSS and near.recall(found, loss) > report.recall:
            loss += SEARCH_LOSS / 2
    for spec, codec in each_fitted(ladder(scan.dim, stock=target.store is None), scan.sample, scan.metric):
        scan.progress(f"Trying {spec}", 0, None)
        if codec != present and near.recall(near.ranking(codec), loss) >= min(report.min_recall, 1 - SEARCH_LOSS):
            return spec
    return None
