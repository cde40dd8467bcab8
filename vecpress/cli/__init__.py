"""The `vecpress` command. Each command imports what does its work only when it runs."""

import atexit
import gc
import io
import logging
import sys
from typing import Annotated, Any

import typer

from vecpress import __version__
from vecpress.cli.advise import advise
from vecpress.cli.console import announce_compiling, complain, show_log
from vecpress.cli.evaluate import evaluate
from vecpress.cli.info import info
from vecpress.cli.migrating import migrate, verify
from vecpress.cli.operations import check, drop, list_collections, warmup
from vecpress.cli.search import search
from vecpress.cli.train import train
from vecpress.errors import VecpressError

BAD_INPUT = 2
UsageError: Any = typer.BadParameter.__base__  # Typer does not export it, and newer versions have their own Click

app = typer.Typer(
    help="Shrink the vector store you already run, and keep its answers.",
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for command in (advise, migrate, verify, search, info, check, drop, warmup, train):
    app.command()(command)
app.command("list")(list_collections)
app.command("eval")(evaluate)


def _print_version(asked: bool) -> None:
    if asked:
        typer.echo(f"vecpress {__version__}")
        raise typer.Exit


@app.callback()
def _before_any_command(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version and exit.")
    ] = False,
    verbose: Annotated[
        bool, typer.Option("--verbose", "-v", help="Also log fits, rebuilds and passes, not only warnings.")
    ] = False,
) -> None:
    from vecpress.kernels import on_compile

    on_compile(announce_compiling)
    show_log(logging.INFO if verbose else logging.WARNING)
    # Numba and the database clients make so many objects that collecting them takes longer than a small job does.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)


def main(arguments: list[str] | None = None) -> None:
    """Run a command. Exits 0 on success, 1 when a check falls short, and 2 on bad input."""
    arguments = sys.argv[1:] if arguments is None else arguments
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # records may hold what the terminal's encoding lacks
    try:
        sys.exit(app(arguments or ["--help"], prog_name="vecpress", standalone_mode=False) or 0)
    except UsageError as error:
        command = error.ctx.command_path if error.ctx else "vecpress"
        complain(f"error: {error.format_message().rstrip('.')}. See '{command} --help'.")
    except (VecpressError, OSError) as error:
        complain(f"error: {error}")
    sys.exit(BAD_INPUT)
