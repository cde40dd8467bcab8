"""Arguments and options that several commands share."""

import inspect
from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

if TYPE_CHECKING:
    from vecpress.migration.sources import SourceOptions as SourceOptions

Json = Annotated[bool, Option("--json", help="Print the result as JSON.")]
Source = Annotated[
    str,
    Argument(
        metavar="SOURCE",
        help="A file or folder of vectors, or a location such as faiss:PATH, SCHEME:DIR_OR_URL#name or "
        "postgresql://HOST/DB#name. Without #name, every collection.",
    ),
]
Queries = Annotated[
    str | None, Option(metavar="FILE", help="Real query vectors for measuring recall. Default: rows of the source.")
]
Location = Annotated[str, Argument(metavar="LOCATION", help="A store, or anything that migrate reads.")]
MIN_RECALL_HELP = "Exit 1 if recall@10 is lower."
Vector = Annotated[
    str | None, Option(metavar="NAME", help="The column, array or named vector to read, if there are several.")
]
_SOURCE_OPTIONS = {
    "metric": Annotated[
        str | None,
        Option(parser=str.lower, metavar="cosine|dot|l2", help="How vectors are compared. Default: as the source."),
    ],
    "leave_behind": Annotated[
        list[str] | None,
        Option(
            metavar="NAME",
            help="Go on without a further vector or a metadata key, or without 'unreadable' rows. May be repeated.",
        ),
    ],
    "vector": Vector,
    "id_column": Annotated[
        str | None, Option(metavar="NAME", help="The column of ids. Default: 'id', or the row numbers.")
    ],
    "text_column": Annotated[
        str | None, Option(metavar="NAME", help="The column of text. Default: 'text' or the like.")
    ],
    "bytes_as": Annotated[
        str | None, Option(metavar="numbers|bits", help="What a file's vectors of bytes are: levels, or packed bits.")
    ],
}


def reads_source(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command the options for reading a source. They arrive in its `**reading`."""
    own = [it for it in inspect.signature(command).parameters.values() if it.name != "reading"]
    shared = [
        inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation)
        for name, annotation in _SOURCE_OPTIONS.items()
    ]
    command.__signature__ = inspect.Signature([*own, *shared])  # type: ignore[attr-defined]
    command.__annotations__ = {parameter.name: parameter.annotation for parameter in (*own, *shared)}
    return command
