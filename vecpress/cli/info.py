"""`vecpress info`."""

from typing import Any

from vecpress.cli import options
from vecpress.cli.console import conclude, print_json, print_table, say
from vecpress.units import format_bytes

SHOWN_APART = ("advice", "migration", "codecs")


def info(
    location: options.Location,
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
        shown = {name: value for name, value in facts.items() if value not in (None, [], {})}
        print_table([_row(name, value) for name, value in shown.items() if name not in SHOWN_APART], "<<")
        if codecs := shown.get("codecs"):
            rows = [(it["codec"], f"{it['code_size']:,}", f"{it['rows']:,}") for it in codecs]
            rows += [("waiting, as floats", f"{4 * facts['dim']:,}", f"{facts['waiting']:,}")] * bool(facts["waiting"])
            say()
            print_table(rows, "<>>", ("codec", "bytes a vector", "rows"))
        if "advice" in shown:
            say(shown["advice"])
    if facts["migration"]:
        conclude(["this is the target of an unfinished migration; run the same vecpress migrate command again"])


def _row(name: str, value: Any) -> tuple[str, object]:
    if name.endswith("_bytes"):
        return name.removesuffix("_bytes"), format_bytes(value)
    if isinstance(value, dict):
        value = ", ".join(f"{key}: {item}" for key, item in value.items())
    if name == "estimated_recall":
        value = f"{value:.3f}"
    return name.replace("_", " "), f"{value:,}" if type(value) is int else value
