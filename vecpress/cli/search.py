"""`vecpress search`."""

import os
from contextlib import closing
from json import loads
from typing import TYPE_CHECKING, Annotated, Any, Unpack

from typer import Argument, Option

from vecpress.cli import options
from vecpress.cli.console import print_json, print_table, say
from vecpress.errors import InputError, UnsupportedError

if TYPE_CHECKING:
    from vecpress.migration.readback import Readback

TEXT_WIDTH = 90


@options.reads_source
def search(
    location: options.Location,
    query: Annotated[
        str | None, Argument(metavar="[QUERY]", help='A file of query vectors, or one vector such as "[0.1, 0.2]".')
    ] = None,
    like: Annotated[str | None, Option(metavar="ID", help="Search with the vector of this record.")] = None,
    k: Annotated[int, Option("-k", "--k", metavar="N", help="Hits for each query.")] = 10,
    where: Annotated[str | None, Option(metavar="JSON", help="""A filter: '{"year": {"$gte": 2020}}'.""")] = None,
    exact: Annotated[bool, Option("--exact", help="Turn the index's shortcuts off.")] = False,
    json: options.Json = False,
    **reading: Unpack["options.SourceOptions"],
) -> None:
    """Find the records nearest to a vector, or to another record."""
    from vecpress.arrays import as_vectors, checked_k
    from vecpress.migration.cleaning import UNREADABLE
    from vecpress.migration.readback import Readback
    from vecpress.migration.scan import Scan
    from vecpress.migration.sources import check_finished

    if (query is None) == (like is None):
        raise InputError("give either a query, as a file or a vector, or --like ID")
    metric = reading.get("metric")
    with closing(Readback.open(location, reading)) as index:
        check_finished(index.source)
        vectors = _vector_of(index, like) if like is not None else _read_queries(query or "")
        if index.store is not None:
            if metric not in (None, index.store.metric):
                raise InputError(f"{location} is searched by {index.store.metric}, not by {metric}")
            results = index.store.search(vectors, k, _read_filter(where), exact=exact)
        elif where:
            raise UnsupportedError(f"--where needs a store, and {location} is a file; migrate it first")
        else:
            known = index.source.metric if metric is None else None
            metric = known or Scan(index.source, reading, leave_also=[UNREADABLE, *index.source.extras]).metric
            results = index.search(as_vectors(vectors, index.source.dim, metric, name="queries"), checked_k(k), metric)

    if json:
        fields = ("id", "score", "document", "metadata")
        print_json([[{field: getattr(hit, field) for field in fields} for hit in hits] for hits in results])
        return
    for number, hits in enumerate(results):
        if len(results) > 1:
            say(f"Query {number}")
        rows = [(f"{hit.score:.4f}", hit.id, _shortened(hit.document or str(hit.metadata or ""))) for hit in hits]
        print_table(rows, "><<", ("score", "id", "text"))


def _vector_of(index: "Readback", typed: str) -> Any:
    """A command line cannot tell the id 7 from "7", so either is found."""
    from vecpress.sources.files.cells import INTEGER

    ids: list[str | int] = [int(typed), typed] if INTEGER.fullmatch(typed) else [typed]
    for record in index.get(ids)[0].values():
        if record.vector is not None:
            return record.vector[None]
    raise InputError(f"{index.source.location} has no vector with the id {typed!r}")


def _read_queries(query: str) -> Any:
    from vecpress.migration import read_vectors
    from vecpress.sources.files.cells import parse_vector

    if not os.path.exists(query) and (vector := parse_vector(query)) is not None:  # noqa: PTH110 (long names)
        return vector[None]
    if " " in query and not os.path.exists(query):  # noqa: PTH110
        raise InputError("the query is neither a file nor a vector; vecpress does not embed text")
    return read_vectors(query)


def _read_filter(where: str | None) -> Any:
    try:
        return None if where is None else loads(where)
    except (ValueError, RecursionError) as error:
        raise InputError(f"--where is not JSON: {error}") from None


def _shortened(text: str) -> str:
    return text if len(text) <= TEXT_WIDTH else text[: TEXT_WIDTH - 3] + "..."
