"""`advise`: try the codecs on a source, and say which to migrate to."""

import math
import os
import shlex
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Unpack

from vecpress.adapters.locations import Location, parse_location
from vecpress.advisor.advice import STORE_NAMES, Advice, Goal, Option
from vecpress.advisor.trying import Trials
from vecpress.errors import InputError
from vecpress.migration.probes import Probes
from vecpress.migration.sources import DATABASES, Place, SourceOptions, left_behind, locate, open_source
from vecpress.migration.survey import UNREADABLE, Progress, Survey
from vecpress.migration.targets import is_stock_file
from vecpress.migration.verification import MIN_RECALL, check_share
from vecpress.units import format_bytes, parse_bytes

DEFAULT_RECALL = 0.95
PREDICTION_ERROR = 0.02
NOTABLE_SEARCH_LOSS = 0.03


def advise(
    source: Place,
    recall: float | None = None,
    *,
    budget: int | str | None = None,
    target: Place | None = None,
    queries: Any = None,
    progress: Progress | None = None,
    **reading: Unpack[SourceOptions],
) -> Advice:
    """Predict each codec's recall@10 and size for `source`, and choose the smallest that reaches `recall` (0.95).

    With only a `budget`, such as "2GB", the most accurate that fits is chosen. `target` is a location, or "faiss",
    "qdrant" or "chroma". The other keywords mean what they do for `migrate`. Only a temporary folder is written to.
    """
    if recall is not None:
        check_share("recall", recall)
    size = None if budget is None else parse_bytes(budget)
    goal = Goal(DEFAULT_RECALL if recall is None and size is None else recall, size)
    origin = locate(source)
    destination = _destination(origin, target)
    left = left_behind(reading)
    with (
        open_source(origin, reading) as records,
        TemporaryDirectory(prefix="vecpress-", ignore_cleanup_errors=True) as folder,
    ):
        survey = Survey(records, reading, progress, leave_also=[*records.extras, UNREADABLE])
        probes = Probes(survey, queries)
        trials = Trials(probes, destination.kind, Path(folder))
        options = sorted(trials.run(), key=lambda option: option.size)
        present_size = records.disk_bytes() if records.lossy else None
    advice = Advice(
        source=str(origin),
        target=str(destination),
        store=destination.kind,
        count=survey.count,
        dim=survey.dim,
        metric=survey.metric,
        queries=len(probes.vectors),
        goal=goal,
        options=options,
        choice=goal.best([option for option in options if option.codec]),
        notes=[trials.timing_note, *records.notes],
    )
    if records.lossy:
        advice.notes.append(f"The source holds lossy codes ({records.lossy}); recall is against them, decoded.")
    if trials.search_loss > NOTABLE_SEARCH_LOSS:
        advice.notes.append(
            f"{STORE_NAMES[advice.store]}'s graph is predicted to miss {trials.search_loss:.0%} of the neighbours, "
            "whatever the codec. A search with more candidates= finds more, and so does the local store."
        )
    if advice.choice and present_size and present_size < advice.choice.disk_bytes:
        advice.notes.append(f"The source is already smaller than this choice: it takes {format_bytes(present_size)}.")
    if obstacles := sorted({*records.extras, *[UNREADABLE] * bool(survey.unreadable_count)}.difference(left)):
        flags = " ".join(f"--leave-behind {name}" for name in obstacles)
        advice.notes.append(f"The source has parts that cannot be carried; migrate will stop unless you add {flags}.")
    if advice.choice:
        file = queries if isinstance(queries, str | os.PathLike) else None
        passed = [(name, value) for name, value in reading.items() if name != "leave_behind"]
        passed += [("queries", file), *(("leave_behind", name) for name in left)]
        advice.command = _command(advice, advice.choice, passed)
    return advice


def _destination(source: Location, target: Place | None) -> Location:
    """Unless the user names a place, one beside the source, in the same database if it is in one."""
    if target is not None and str(target) not in STORE_NAMES:
        location = parse_location(target)
        if location.kind == "file" or is_stock_file(location):
            raise InputError("advise predicts for stores: give faiss, qdrant or chroma, or a location in one of them")
        return location
    kind = str(target or (source.kind if source.kind in DATABASES else "faiss"))
    if kind == source.kind and kind in DATABASES:
        return replace(source, name=f"{source.name}-small")
    path = source.path and (source.path if source.path.name.strip(".") else source.path.resolve())
    place = f"{path.parent / path.stem if path else source.name}-small"
    return parse_location(f"{kind}:{place}" + (f"#{source.name or 'vectors'}" if kind in DATABASES else ""))


def _command(advice: Advice, choice: Option, options: list[tuple[str, Any]]) -> str:
    if choice.recall < MIN_RECALL + PREDICTION_ERROR:  # or the migration would fail the very recall that was chosen
        options.append(("min-recall", max(math.floor((choice.recall - PREDICTION_ERROR) * 100) / 100, 0)))
    flags = [
        part for name, value in options if value is not None for part in (f"--{name.replace('_', '-')}", str(value))
    ]
    source = f"./{advice.source}" if advice.source.startswith("-") else advice.source
    return shlex.join(["vecpress", "migrate", source, advice.target, "--codec", str(choice.codec), *flags])
