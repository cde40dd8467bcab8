"""`vecpress advise`."""

from importlib import import_module
from pathlib import Path
from typing import Annotated, Unpack

import typer
from typer import Option

from vecpress.cli import options
from vecpress.cli.console import CHECK_FAILED, print_json, print_table, progress_bar, say
from vecpress.errors import InputError


@options.reads_source
def advise(
    source: options.Source,
    recall: Annotated[
        float | None, Option(metavar="SHARE", help="Choose the smallest that reaches this recall@10. Default: 0.95.")
    ] = None,
    budget: Annotated[
        str | None, Option(metavar="SIZE", help="Choose the best whose whole store fits in this, such as 2GB.")
    ] = None,
    target: Annotated[
        str | None,
        Option(metavar="WHERE", help="A location, or a scheme such as faiss. Default: beside the source."),
    ] = None,
    report: Annotated[Path | None, Option(metavar="FILE.html", help="Also write a page with a chart.")] = None,
    queries: options.Queries = None,
    json: options.Json = False,
    **reading: Unpack["options.SourceOptions"],
) -> None:
    """Predict each codec's recall and size, and choose one.

    Exits 1 if nothing meets the recall or fits the budget.
    """
    from vecpress import advisor

    if report and (report.suffix.lower() not in (".html", ".htm") or not report.parent.is_dir()):
        raise InputError(f"--report needs a name that ends in .html, in a folder that exists; got {report}")
    if report:
        import_module("vecpress.advisor.page")  # a missing extra should show before the trials, not after
    with progress_bar() as show:
        advice = advisor.advise(source, recall, budget=budget, target=target, queries=queries, progress=show, **reading)
    if report:
        report.write_text(advice.to_html(), encoding="utf-8")
    if json:
        print_json(advice.to_dict())
    else:
        say(advice.summary)
        rows = [("*" if option is advice.choice else "", *option.cells) for option in advice.options]
        print_table(rows, "<<>>>>>", ("", *advisor.COLUMNS))
        for line in filter(None, (*advice.notes, advice.rival)):
            say(line)
        if advice.choice:
            say()
            print_table(advice.comparison, "<>>", advisor.COMPARISON_COLUMNS)
        for sentence, code in advice.steps:
            say()
            say(sentence)
            for line in code.splitlines():
                say(f"  {line}")
    if not advice.ok:
        raise typer.Exit(CHECK_FAILED)
