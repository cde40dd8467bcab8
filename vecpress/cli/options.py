"""Arguments and options that several commands share."""

from typing import Annotated, Any

from typer import Argument, Option

Json = Annotated[bool, Option("--json", help="Print the result as JSON.")]
Source = Annotated[
    str,
    Argument(
        metavar="SOURCE",
        help="A file or folder of vectors, faiss:PATH, qdrant:DIR_OR_URL#name or chroma:DIR_OR_URL#name.",
    ),
]
Queries = Annotated[
    str | None, Option(metavar="FILE", help="Real query vectors for measuring recall. Default: rows of the source.")
]
MinRecall = Annotated[float, Option(metavar="SHARE", help="Exit 1 if recall@10 is lower.")]
Metric = Annotated[
    Any,
    Option(
        "--metric", parser=str.lower, metavar="cosine|dot|l2", help="How vectors are compared. Default: as the source."
    ),
]
LeaveBehind = Annotated[
    list[str] | None,
    Option(
        metavar="NAME",
        help="Go on without a further vector or a metadata key, or without 'unreadable' rows. May be repeated.",
    ),
]
Vector = Annotated[
    str | None, Option(metavar="NAME", help="The column, array or named vector to read, if there are several.")
]
IdColumn = Annotated[str | None, Option(metavar="NAME", help="The column of ids. Default: 'id', or the row numbers.")]
TextColumn = Annotated[str | None, Option(metavar="NAME", help="The column of text. Default: 'text' or the like.")]
