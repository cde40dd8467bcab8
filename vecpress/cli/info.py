"""`vecpress info`."""

from typing import Annotated, Any

import typer
from typer import Argument

from vecpress.cli import options
from vecpress.cli.console import CHECK_FAILED, complain, print_json, print_table, say
from vecpress.units import format_bytes


def info(
    location: Annotated[str, Argument(metavar="LOCATION", help="A store, or anything that migrate reads.")],
    vector: options.Vector = None,
    json: options.Json = False,
) -> None:
    """Show what a store or file holds.

    Exits 1 if it is the target of an unfinished migration.
    """
    from vecpress.migration.sources import describe

    facts = describe(location, {"vector": vector})
    if json:
        print_json(facts)
    else:
        shown = {name: value for name, value in facts.items() if value not in (None, [])}
        print_table([_row(name, value) for name, value in shown.items() if name not in ("advice", "migration")], "<<")
        if "advice" in shown:
            say(shown["advice"])
    if facts["migration"]:
        complain("failed: this is the target of an unfinished migration; run the same vecpress migrate command again")
        raise typer.Exit(CHECK_FAILED)


def _row(name: str, value: Any) -> tuple[str, object]:
    if name.endswith("_bytes"):
        return name.removesuffix("_bytes"), format_bytes(value)
    return name.replace("_", " "), f"{value:,}" if type(value) is int else value
