"""Reading the points of a compressed collection."""

from typing import Any

from qdrant_client.http import models

from vecpress.clients.qdrant.collection import Call, Collection, Wanted


def retrieve(collection: Collection, call: Call) -> list[models.Record]:
    wanted = Wanted(call["with_payload"], call["with_vectors"])
    return collection.shown(collection.router.forward("retrieve", call | _selecting(collection, wanted)), wanted)


def scroll(collection: Collection, call: Call) -> tuple[list[models.Record], Any]:
    wanted, where = Wanted(call["with_payload"], call["with_vectors"]), collection.filter(call["scroll_filter"])
    points, offset = collection.router.forward(
        "scroll", call | _selecting(collection, wanted) | {"scroll_filter": where}
    )
    return collection.shown(points, wanted), offset


def count(collection: Collection, call: Call) -> Any:
    return collection.router.forward("count", call | {"count_filter": collection.filter(call["count_filter"])})


def facet(collection: Collection, call: Call) -> Any:
    return collection.router.forward("facet", call | {"facet_filter": collection.filter(call["facet_filter"])})


def _selecting(collection: Collection, wanted: Wanted) -> Call:
    return dict(zip(("with_payload", "with_vectors"), collection.selectors(wanted), strict=True))


HANDLERS = {handler.__name__: handler for handler in (retrieve, scroll, count, facet)}
