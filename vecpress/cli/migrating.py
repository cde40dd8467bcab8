"""`vecpress migrate` and `vecpress verify`."""

import logging
import signal
import time
from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated, Any, Unpack

from typer import Argument, Option

from vecpress.cli import options
from vecpress.cli.console import complain, conclude, print_json, print_table, progress_bar, say
from vecpress.errors import InputError, StorageError
from vecpress.units import format_bytes

if TYPE_CHECKING:
    from vecpress.migration import DatabaseReport, MigrationReport, Verification

    Report = Verification | DatabaseReport[Any]

logger = logging.getLogger(__name__)

FOLLOW_SECONDS = 2.0
Target = Annotated[
    str,
    Argument(
        metavar="TARGET",
        help="faiss:DIR, a database or its collection, faiss:FILE.faiss, FILE.vecpress or FILE.parquet.",
    ),
]


@options.reads_source
def migrate(
    source: options.Source,
    target: Target,
    codec: Annotated[
        str | None,
        Option(
            metavar="SPEC",
            help="Such as int8 or trellis:bytes=96; a file from 'vecpress train'; or 'none' for plain floats. "
            "Default: trellis, int4 for a stock FAISS file, and from one store to another the codes as they are.",
        ),
    ] = None,
    refine: Annotated[str | None, Option(metavar="SPEC", help="A second, finer codec for the final ranking.")] = None,
    recall: Annotated[
        float | None, Option(metavar="SHARE", help="The recall@10 to aim for. It decides the code size.")
    ] = None,
    index: Annotated[
        str | None,
        Option(metavar="memory|database", help="Who searches: each client, or the database. Default: by the target."),
    ] = None,
    sync: Annotated[bool, Option("--sync", help="Bring a finished target up to date.")] = False,
    follow: Annotated[bool, Option("--follow", help="Repeat --sync until stopped.")] = False,
    interval: Annotated[
        float | None, Option(metavar="SECONDS", min=0, help="The pause between the passes of --follow. Default: 2.")
    ] = None,
    queries: options.Queries = None,
    min_recall: Annotated[
        float | None, Option(metavar="SHARE", help=f"{options.MIN_RECALL_HELP} Default: 0.9, or less with --recall.")
    ] = None,
    layout: Annotated[str | None, Option(metavar="flat|ivf|hnsw", help="The kind of stock FAISS file.")] = None,
    route_width: Annotated[int | None, Option(metavar="N", help="Dimensions that the database indexes.")] = None,
    model: Annotated[str | None, Option(metavar="NAME", help="The embedding model, to note in the target.")] = None,
    restart: Annotated[bool, Option("--restart", help="Empty an unfinished target and begin again.")] = False,
    json: options.Json = False,
    **reading: Unpack["options.SourceOptions"],
) -> None:
    """Copy an index into a compressed store, and verify it.

    The source is never changed, and may be written to meanwhile. If the run is interrupted, the same command resumes
    it. After it has finished, the same command only verifies, and with --sync it carries what has changed.
    """
    from vecpress import migration

    if interval is not None and not follow:
        raise InputError("--interval applies only to --follow")
    choices: dict[str, Any] = {"refine": refine, "index": index, "recall": recall, "layout": layout, "model": model}
    choices |= {"route_width": route_width, "queries": queries, "min_recall": min_recall, "sync": sync or follow}

    def run(restart: bool) -> "Report":
        with progress_bar() as show:
            return migration.migrate(source, target, codec, restart=restart, progress=show, **choices, **reading)

    report = run(restart)
    if follow:
        _follow(report, lambda: run(False), FOLLOW_SECONDS if interval is None else interval, json)
    else:
        _conclude(report, _print_migration, json)


def _follow(report: "Report", run: Callable[[], "Report"], interval: float, json: bool) -> None:
    """Ctrl-C or SIGTERM ends it at once, with exit code 0. A pass that is cut short does no harm."""
    previous = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        _conclude(report, _print_migration, json, indent=None)
        while True:
            time.sleep(interval)
            try:
                _conclude(run(), _print_migration, json, indent=None)
            except StorageError as error:
                logger.warning("This pass failed, and the next will try again: %s", error)
    except KeyboardInterrupt:
        complain("Stopped. To carry the last changes, pause the source's writers and run once with --sync.")
    finally:
        signal.signal(signal.SIGTERM, previous)


def _print_migration(report: "MigrationReport") -> None:
    say(_headline(report))
    if report.synced or not report.dim:
        return
    refined = f", refined by {report.refine}" if report.refine else ""
    copied = ", copied unchanged" * report.codes_copied
    hidden = None in (report.bytes_before, report.bytes_after)
    unseen = " (a server, or a folder of several collections, does not tell)" * hidden
    rows = [
        ("codec", f"{report.codec}{refined}: {report.code_size:,} bytes for {report.dim:,} dimensions{copied}"),
        ("vectors", _change(report.vector_bytes_before, report.vector_bytes_after, " as float32")),
        ("on disk", _change(report.bytes_before, report.bytes_after) + unseen),
    ]
    print_table([*rows, *_findings(report), *(("beside it", file) for file in report.files[1:])], "<<")


@options.reads_source
def verify(
    source: options.Source,
    target: Target,
    queries: options.Queries = None,
    min_recall: Annotated[float, Option(metavar="SHARE", help=options.MIN_RECALL_HELP)] = 0.9,
    json: options.Json = False,
    **reading: Unpack["options.SourceOptions"],
) -> None:
    """Check that a target has the source's records and answers.

    Exits 1, and names them, if records are lost, changed or added, or if recall is too low.
    """
    from vecpress import migration

    with progress_bar() as show:
        report = migration.verify(source, target, queries=queries, min_recall=min_recall, progress=show, **reading)
    _conclude(report, _print_verification, json)


def _print_verification(report: "Verification") -> None:
    say(f"Compared {report.count:,} records of {report.source} with {report.target}.")
    print_table(_findings(report), "<<")


def _headline(report: "MigrationReport") -> str:
    if report.synced:
        changes = f"{report.behind - report.deleted:,} written, {report.deleted:,} deleted"
        outcome = f"was {report.behind:,} behind: {changes}" if report.behind else "is up to date"
        return f"{report.target} {outcome}. {report.count:,} records, in {report.lag_seconds:.1f} s."
    if report.was_finished:
        return (
            f"{report.target} already holds these {report.count:,} records. It was verified, and nothing was written."
        )
    resumed = f", of which an earlier run had written {report.resumed:,}" if report.resumed else ""
    return f"Copied {report.count:,} records to {report.target} in {sum(report.seconds.values()):.1f} s{resumed}."


def _change(before: int | None, after: int | None, form: str = "") -> str:
    if not before or not after or 0.95 < before / after < 1.05:
        return f"{format_bytes(before)}{form} -> {format_bytes(after)}"
    factor = f"{before / after:.1f}x smaller" if after <= before else f"{after / before:.1f}x larger"
    return f"{format_bytes(before)}{form} -> {format_bytes(after)} ({factor})"


def _findings(report: "Verification") -> list[tuple[str, str]]:
    from vecpress.migration.reports import columns_in_words

    rows = [
        ("records", "the same ids, text and metadata" if report.intact else "NOT the same"),
        ("recall@10", f"{report.recall:.3f} against exact {report.metric} search, over {report.queries:,} queries"),
    ]
    if report.own_search_agreement is not None:
        rows.append(("reading", f"fits {report.own_search_agreement:.0%} of the order of the source's own hits"))
    if report.columns:
        rows.append(("columns", columns_in_words(report.columns)))
    return rows


def _conclude(report: "Report", print_one: Callable[[Any], None], json: bool, indent: int | None = 2) -> None:
    from vecpress.migration import DatabaseReport

    if json:
        print_json(report.to_dict(), indent)
    else:
        for each in report.collections.values() if isinstance(report, DatabaseReport) else [report]:
            print_one(each)
        for note in report.notes:
            say(note)
    conclude(report.problems)
