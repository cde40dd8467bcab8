"""`vecpress list`, `drop`, `check` and `warmup`."""

import sys
from typing import Annotated

import typer
from typer import Argument, Option

from vecpress.cli import options
from vecpress.cli.console import CHECK_FAILED, complain, conclude, print_json, print_table, printable, progress_bar, say


def list_collections(
    location: Annotated[str, Argument(metavar="DATABASE", help="A database without #name, or a folder of stores.")],
    json: options.Json = False,
) -> None:
    """List a database's collections, compressed and plain."""
    from vecpress.operations import describe_collections

    found = describe_collections(location)
    if json:
        print_json(found)
        return
    rows = [
        (it["name"], it["kind"], *("-" if it[key] is None else f"{it[key]:,}" for key in ("count", "dim")))
        for it in found
    ]
    print_table(rows, "<<>>", ("name", "kind", "records", "dimensions"))
    for collection in found:
        if "error" in collection:
            complain(f"{collection['name']}: {collection['error']}")


def drop(
    location: Annotated[str, Argument(metavar="STORE", help="A store, or the target of an unfinished migration.")],
    yes: Annotated[bool, Option("--yes", "-y", help="Do not ask first.")] = False,
) -> None:
    """Delete a store, with all of vecpress's bookkeeping for it.

    On a terminal it asks first. A plain collection is refused.
    """
    from vecpress import operations

    place = operations.droppable(location)
    if not yes and sys.stdin.isatty() and not _confirmed(f"Delete {printable(place)} and all of its records?"):
        complain("Nothing was deleted.")
        raise typer.Exit(CHECK_FAILED)
    operations.drop(place)
    say(f"Dropped {place}.")


def check(location: options.Location, json: options.Json = False) -> None:
    """Read every record, and name those that are damaged.

    Exits 1 if there are any.
    """
    from vecpress import operations

    with progress_bar() as show:
        report = operations.check(location, progress=show)
    if json:
        print_json(report.to_dict())
    else:
        say(f"Read {report.count:,} records of {report.location}." + " None is damaged." * report.ok)
    conclude(report.problems)


def warmup(
    level: Annotated[
        str | None, typer.Option(help="A lower instruction level than this processor's, such as avx2.")
    ] = None,
) -> None:
    """Compile every kernel that a store needs, as for a container image."""
    import vecpress

    say(f"The kernels are compiled, and cached in {vecpress.warmup(level)}.")


def _confirmed(question: str) -> bool:
    try:
        return typer.confirm(question, err=True)
    except typer.Abort:
        return False
