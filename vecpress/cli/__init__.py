"""The `vecpress` command. Each command has a file, and imports what does its work only when it runs."""

import sys
from typing import Annotated

import typer

from vecpress import __version__
from vecpress.cli.console import announce_compiling, complain
from vecpress.errors import VecpressError

BAD_INPUT = 2

app = typer.Typer(
    help="Shrink the vector store you already run, and keep its answers.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for command in ():
    app.command()(command)


def _print_version(asked: bool) -> None:
    if asked:
        typer.echo(f"vecpress {__version__}")
        raise typer.Exit


@app.callback()
def _before_any_command(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version and exit.")
    ] = False,
) -> None:
    from vecpress.kernels import on_compile

    on_compile(announce_compiling)


def main(arguments: list[str] | None = None) -> None:
    """Run a command. Exits 0 on success, 1 when a check falls short, and 2 on bad input."""
    try:
        app(arguments, prog_name="vecpress")
    except (VecpressError, OSError) as error:
        complain(f"error: {error}")
        sys.exit(BAD_INPUT)
