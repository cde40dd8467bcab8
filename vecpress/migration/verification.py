"""`verify`: the same ids, text, metadata and vectors, and recall against exact search on the source."""

from collections.abc import Iterable
from contextlib import closing
from itertools import compress
from numbers import Real
from typing import Any, Unpack

from vecpress.errors import InputError, MismatchError
from vecpress.evaluation.trials import COARSE_RECALL, SEARCH_LOSS, each_fitted, ladder
from vecpress.migration.comparison import Comparison
from vecpress.migration.ids import MAX_NAMED, IdSet
from vecpress.migration.probes import Probes, RecallMeter
from vecpress.migration.readback import BATCH_SIZE, Readback
from vecpress.migration.reports import Verification
from vecpress.migration.sources import Place, SourceOptions, open_source
from vecpress.migration.survey import Progress, Survey
from vecpress.records import Id

MIN_RECALL = 0.9


def verify(
    source: Place,
    target: Place,
    *,
    queries: Any = None,
    min_recall: float = MIN_RECALL,
    progress: Progress | None = None,
    **options: Unpack[SourceOptions],
) -> Verification:
    """Compare `target` with `source`, changing neither. The keywords mean what they do for `migrate`."""
    check_share("min_recall", min_recall)
    with open_source(source, options) as records, closing(Readback.open(target)) as copy:
        if copy.source.dim != records.dim:
            raise MismatchError(f"the source has dimension {records.dim}, and the target {copy.source.dim}")
        survey = Survey(records, options, progress, implied_metric=copy.source.metric)
        verification = check(Probes(survey, queries), copy, min_recall)
        verification.unfinished = copy.source.migration is not None
        return verification


def check(probes: Probes, target: Readback, min_recall: float) -> Verification:
    survey = probes.survey
    report = Verification(
        source=survey.source.location,
        target=target.source.location,
        count=survey.count,
        target_count=len(target.source),
        dim=survey.dim,
        metric=survey.metric,
        recall=0.0,
        min_recall=min_recall,
        queries=len(probes.vectors),
        recoded_from=survey.source.lossy,
        source_notes=list(survey.source.notes),
        left_behind=sorted(survey.dropped),
        unreadable_count=survey.unreadable_count,
        unreadable_ids=survey.unreadable,
    )
    survey.progress("Searching", 0, None)
    meter = RecallMeter(probes, target.search(probes.vectors, probes.k + bool(probes.own_ids), survey.metric))
    comparison = Comparison(survey, target)
    for batch in survey.batches("Verifying"):
        _record(report, comparison.differences(batch).items())
        meter.push(batch)
    if report.target_count != survey.count - report.fault_counts.get("missing", 0):
        known = IdSet(survey.batches("Looking for added records"))
        for batch in target.source.batches(BATCH_SIZE):
            _record(report, ((id, "extra") for id in compress(batch.ids, ~known.has(batch.ids))))
    report.recall = meter.recall()
    if report.intact and report.recall < min_recall:
        report.better_codec = _better_codec(probes, target, report)
    return report


def check_share(name: str, value: Any) -> None:
    if not isinstance(value, Real) or not 0 <= float(value) <= 1:
        raise InputError(f"{name} must be from 0 to 1; got {value!r}")


def _record(report: Verification, faults: Iterable[tuple[Id, str]]) -> None:
    for id, fault in faults:
        report.fault_counts[fault] = report.fault_counts.get(fault, 0) + 1
        if report.fault_counts[fault] <= MAX_NAMED:
            report.fault_ids.setdefault(fault, []).append(id)


def _better_codec(probes: Probes, target: Readback, report: Verification) -> str | None:
    """None if even float32 would not do, because the loss is the index's."""
    survey, near = probes.survey, probes.neighbourhoods()
    present, loss = target.source.codec, SEARCH_LOSS
    if present and near.recall(found := near.ranking(present)) >= COARSE_RECALL:
        # The index's loss is as large as it takes to explain the recall that was measured.
        while loss < min(1 - report.min_recall, 0.5) + SEARCH_LOSS and near.recall(found, loss) > report.recall:
            loss += SEARCH_LOSS / 2
    for spec, codec in each_fitted(ladder(survey.dim, stock=target.store is None), survey.sample, survey.metric):
        survey.progress(f"Trying {spec}", 0, None)
        if codec != present and near.recall(near.ranking(codec), loss) >= min(report.min_recall, 1 - SEARCH_LOSS):
            return spec
    return None
