"""`migrate`: check the source, copy it, verify the copy, and only then let it be used."""

import os
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, nullcontext
from itertools import pairwise
from pathlib import Path
from typing import Any, Unpack

from vecpress import codecs
from vecpress.adapters.locations import Location
from vecpress.codecs import Codec
from vecpress.errors import InputError, StorageError
from vecpress.migration.probes import Probes
from vecpress.migration.reports import MigrationReport
from vecpress.migration.sources import DATABASES, Place, SourceOptions, left_behind, locate, open_source
from vecpress.migration.stash import Stash
from vecpress.migration.survey import Progress, Survey
from vecpress.migration.targets import PLAIN, Choices, choose_target
from vecpress.migration.verification import MIN_RECALL, check, check_share

CodecChoice = Codec | str | os.PathLike[str] | None


def migrate(
    source: Place,
    target: Place,
    codec: CodecChoice = None,
    *,
    refine: CodecChoice = None,
    queries: Any = None,
    min_recall: float = MIN_RECALL,
    layout: str | None = None,
    route_width: int | None = None,
    model: str | None = None,
    restart: bool = False,
    progress: Progress | None = None,
    **options: Unpack[SourceOptions],
) -> MigrationReport:
    """Copy every record of `source` into `target`, compressed, and verify the result. See docs/migration.md.

    `codec` is a spec, a `Codec`, the file of a saved one, or "none" for plain floats. After an interruption, the same
    call resumes; after the end, it only verifies. Look at the report's `ok`: a target whose recall falls short is
    still finished and usable, while one whose records differ stays unfinished.
    """
    check_share("min_recall", min_recall)
    origin, destination = locate(source), locate(target)
    _check_apart(origin, destination)
    choices = Choices(read_codec(codec), read_codec(refine), layout, route_width, model, restart)
    times = [time.perf_counter()]
    with (
        closing(choose_target(destination, choices)) as sink,
        open_source(origin, options) as records,
        closing(Stash(sink.fast_folder if records.reads_slowly else None)) as stash,
    ):
        sink.admit(records, leaves_behind=bool(left_behind(options)))
        bytes_before = records.disk_bytes()
        implied = choices.codec.metric if isinstance(choices.codec, Codec) else None
        survey = Survey(records, options, progress, implied_metric=implied, stash=stash)
        probes = Probes(survey, queries)
        times.append(time.perf_counter())
        sink.prepare(survey)
        times.append(time.perf_counter())
        with nullcontext() if sink.was_finished else _resumable():
            sink.copy(survey)
            times.append(time.perf_counter())
            copy = sink.read_back()
            verification = check(probes, copy, min_recall)
        verification.target, verification.unfinished = str(destination), not verification.intact
        sizes = copy.store.info() if copy.store else {"disk_bytes": copy.source.disk_bytes()}
        times.append(time.perf_counter())
        files = sink.finish(verification)

    code_size = sink.codec.code_size + (sink.refine.code_size if sink.refine else 0)
    steps = zip(("check", "fit", "copy", "verify"), pairwise(times), strict=True)
    return MigrationReport(
        **vars(verification),
        codec=PLAIN if choices.codec == PLAIN else sink.codec.spec,
        refine=sink.refine.spec if sink.refine else None,
        code_size=code_size,
        bytes_before=bytes_before,
        bytes_after=sizes.get("disk_bytes"),
        ram_bytes=sizes.get("ram_bytes"),
        vector_bytes_before=4 * survey.dim * survey.vector_count,
        vector_bytes_after=code_size * survey.vector_count,
        resumed=sink.resumed,
        was_finished=sink.was_finished,
        files=list(map(str, files)),
        seconds={step: end - start for step, (start, end) in steps},
    )


def read_codec(choice: CodecChoice) -> Codec | str | None:
    """A checked spec, or the codec that is saved in the file of that name."""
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


@contextmanager
def _resumable() -> Iterator[None]:
    try:
        yield
    except StorageError as error:
        remedy = "The migration is unfinished; once that is mended, run the same command again"
        raise StorageError(f"{str(error).rstrip('.')}. {remedy}") from error


def _check_apart(source: Location, target: Location) -> None:
    here, there = (location.path and location.path.resolve() for location in (source, target))
    if (here, source.url, source.name) == (there, target.url, target.name):
        raise InputError("the target is the source itself, which a migration never changes")
    if source.kind not in DATABASES and here and there and there.is_relative_to(here):
        raise InputError(f"the target lies inside the source, {source}, which a migration never changes")
