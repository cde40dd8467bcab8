"""`vecpress migrate` and `vecpress verify`."""

from typing import TYPE_CHECKING, Annotated, Unpack

import typer
from typer import Argument, Option

from vecpress.cli import options
from vecpress.cli.console import CHECK_FAILED, complain, print_json, print_table, progress_bar, say
from vecpress.units import format_bytes

if TYPE_CHECKING:
    from vecpress.migration import MigrationReport, Verification

Target = Annotated[
    str,
    Argument(
        metavar="TARGET",
        help="faiss:DIR, qdrant:DIR_OR_URL#name, chroma:DIR_OR_URL#name, faiss:FILE.faiss or FILE.parquet.",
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
            "Default: trellis, or int4 for a stock FAISS file.",
        ),
    ] = None,
    refine: Annotated[str | None, Option(metavar="SPEC", help="A second, finer codec for the final ranking.")] = None,
    queries: options.Queries = None,
    min_recall: options.MinRecall = 0.9,
    layout: Annotated[str | None, Option(metavar="flat|ivf|hnsw", help="The kind of stock FAISS file.")] = None,
    route_width: Annotated[int | None, Option(metavar="N", help="Dimensions that Qdrant or Chroma indexes.")] = None,
    model: Annotated[str | None, Option(metavar="NAME", help="The embedding model, to note in the target.")] = None,
    restart: Annotated[bool, Option("--restart", help="Empty an unfinished target and begin again.")] = False,
    json: options.Json = False,
    **reading: Unpack["options.SourceOptions"],
) -> None:
    """Copy an index into a compressed store, and verify it.

    The source is never changed. If the run is interrupted, the same command resumes it; after it has finished,
    the same command only verifies.
    """
    from vecpress import migration

    with progress_bar() as show:
        report = migration.migrate(
            source,
            target,
            codec,
            refine=refine,
            queries=queries,
            min_recall=min_recall,
            layout=layout,
            route_width=route_width,
            model=model,
            restart=restart,
            progress=show,
            **reading,
        )
    if not json:
        say(_headline(report))
        refined = f", refined by {report.refine}" if report.refine else ""
        hidden = None in (report.bytes_before, report.bytes_after)
        unseen = " (a server, or a folder of several collections, does not tell)" * hidden
        rows = [
            ("codec", f"{report.codec}{refined}: {report.code_size:,} bytes for {report.dim:,} dimensions"),
            ("vectors", _change(report.vector_bytes_before, report.vector_bytes_after, " as float32")),
            ("on disk", _change(report.bytes_before, report.bytes_after) + unseen),
        ]
        print_table([*rows, *_findings(report), *(("beside it", file) for file in report.files[1:])], "<<")
    _conclude(report, json)


@options.reads_source
def verify(
    source: options.Source,
    target: Target,
    queries: options.Queries = None,
    min_recall: options.MinRecall = 0.9,
    json: options.Json = False,
    **reading: Unpack["options.SourceOptions"],
) -> None:
    """Check that a target has the source's records and answers.

    Exits 1, and names them, if records are lost, changed or added, or if recall is too low.
    """
    from vecpress import migration

    with progress_bar() as show:
        report = migration.verify(source, target, queries=queries, min_recall=min_recall, progress=show, **reading)
    if not json:
        say(f"Compared {report.count:,} records of {report.source} with {report.target}.")
        print_table(_findings(report), "<<")
    _conclude(report, json)


def _headline(report: "MigrationReport") -> str:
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
    return [
        ("records", "the same ids, text and metadata" if report.intact else "NOT the same"),
        ("recall@10", f"{report.recall:.3f} against exact {report.metric} search, over {report.queries:,} queries"),
    ]


def _conclude(report: "Verification", json: bool) -> None:
    if json:
        print_json(report.to_dict())
    else:
        for note in report.notes:
            say(note)
    for problem in report.problems:
        complain(f"failed: {problem}")
    if not report.ok:
        raise typer.Exit(CHECK_FAILED)
