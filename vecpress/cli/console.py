"""What the commands print. Results go to standard output; progress, notices and errors to standard error."""

import json
import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache

import typer

CHECK_FAILED = 1


def printable(value: object) -> str:
    """`value` on one line, with any character that a terminal would act on shown as its escape."""
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in " ".join(str(value).split("\n")))


def say(line: str = "") -> None:
    typer.echo(printable(line))


def complain(line: str) -> None:
    typer.echo(printable(line), err=True)


def conclude(problems: Sequence[str]) -> None:
    """Name each way in which a check fell short, and exit 1 if there is one."""
    for problem in problems:
        complain(f"failed: {problem}")
    if problems:
        raise typer.Exit(CHECK_FAILED)


def print_json(result: object, indent: int | None = 2) -> None:
    typer.echo(json.dumps(result, indent=indent, default=str))


def print_table(rows: Iterable[Sequence[object]], align: str, header: Sequence[str] = ()) -> None:
    """Print aligned columns. `align` has one character a column: < for left, > for right."""
    cells = [[printable(cell) for cell in row] for row in (header, *rows) if row]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for number, row in enumerate(cells):
        line = "  ".join(f"{cell:{side}{width}}" for cell, side, width in zip(row, align, widths, strict=True))
        typer.secho(f"  {line.rstrip()}", bold=True if header and not number else None)


@contextmanager
def progress_bar() -> Iterator[Callable[[str, int, int | None], None]]:
    """Yields `show(step, done, total)`. The bar is drawn only on a terminal, and erased at the end."""
    from rich.console import Console
    from rich.progress import Progress

    console = Console(stderr=True)
    with Progress(console=console, transient=True, disable=not console.is_terminal) as bar:
        task = bar.add_task("Opening", total=None)

        def show(step: str, done: int, total: int | None) -> None:
            if step != bar.tasks[0].description:
                bar.reset(task, description=step)
            bar.update(task, completed=done, total=total)

        yield show


class _LogHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        complain(f"{record.levelname.lower()}: {record.getMessage()}")


_HANDLER = _LogHandler()


def show_log(level: int) -> None:
    """Print vecpress's log messages from that level up."""
    logger = logging.getLogger("vecpress")
    logger.addHandler(_HANDLER)
    logger.setLevel(level)


@cache
def _say_once(line: str) -> None:
    complain(line)


def announce_compiling(*_: object) -> None:
    _say_once("Compiling kernels for this CPU. Each is compiled once, and then cached.")
