"""What the three frameworks' classes share: opening a store, text ids, JSON metadata and comparable scores."""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, TypeVar

import numpy as np
import orjson
from numpy.typing import NDArray

import vecpress
from vecpress.arrays import Metric
from vecpress.codecs.base import Shrinkage
from vecpress.errors import InputError
from vecpress.records import Hit, Id, packed_floats
from vecpress.store import Options, Store

T = TypeVar("T")
Location = str | os.PathLike[str] | Store | None
FINE_AGREEMENT = 0.99  # from here on, undoing a codec's shrinkage is not worth reading which codec a hit has
_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,17}")
_LENIENT = orjson.OPT_SERIALIZE_NUMPY | orjson.OPT_NON_STR_KEYS


def open_store(location: Location, options: Options) -> Store:
    """The store at `location`, or that store itself if it is open already."""
    if not isinstance(location, Store):
        return vecpress.open(location, **options)
    if options:
        raise InputError(f"an open store takes no options; pass {', '.join(options)} when you open it")
    return location


def listed(values: Iterable[T], name: str) -> list[T]:
    """`values` as a list. One string is refused, since its letters are never what was meant."""
    if isinstance(values, str):
        raise InputError(f"{name} must be a list, not one string")
    return list(values)


def refuse_unknown(arguments: Iterable[str], *known: str) -> None:
    """Another store's `where=` or `expr=`, if ignored, would return or delete what it was meant to keep out."""
    if unknown := [name for name in arguments if name not in known]:
        raise InputError(f"unknown argument {unknown[0]}; conditions go in the framework's own filter argument")


def stored_ids(store: Store, ids: Iterable[str]) -> list[Id]:
    """The frameworks' ids are text, so "7" has to find the 7 of a store that was migrated with integer ids."""
    ids = listed(ids, "ids")
    numbers = [int(id) for id in ids if isinstance(id, str) and _INTEGER.fullmatch(id)]
    found = {str(record.id): record.id for record in store.get(numbers, vectors=False)} if numbers else {}
    return [found.get(id, id) for id in ids]


def as_json(metadata: Any) -> Any:
    """Metadata as loaders make it, in JSON's types: dates, UUIDs and paths become text, and NaN becomes None."""
    try:
        return orjson.loads(orjson.dumps(metadata, default=os.fspath, option=_LENIENT))
    except orjson.JSONEncodeError:
        return metadata  # the store names the record and the value that it cannot hold


def cosines(store: Store, query: Sequence[float], hits: Sequence[Hit], least: float = -1.0) -> list[float]:
    """The hits' scores as cosines from `least` to 1, taking each vector under dot and l2 to be as long as the query."""
    scores = [hit.score for hit in hits]
    if hits and (metric := store.metric) != "cosine":
        vector = np.asarray(packed_floats(query), np.float64)
        plain = _cosine_line(metric, Shrinkage(np.zeros(len(vector), np.float32), 1.0, 1.0), vector)
        lines = dict.fromkeys((hit.id for hit in hits), plain)
        for shrinkage, ids in _shrunken(store, hits):
            lines |= dict.fromkeys(ids, _cosine_line(metric, shrinkage, vector))
        scores = [lines[hit.id][0] * hit.score + lines[hit.id][1] for hit in hits]
    return [least if score < least else 1.0 if score > 1 else score for score in scores]


def relevances(store: Store, query: Sequence[float], hits: Sequence[Hit]) -> list[float]:
    """The hits' cosines, from 0 to 1."""
    return cosines(store, query, hits, 0.0)


def _shrunken(store: Store, hits: Sequence[Hit]) -> Iterator[tuple[Shrinkage, list[Id]]]:
    """Each coarse codec's shrinkage, with the hits that it coded. Others have other codecs, or wait as floats."""
    coarse = {
        coder.tag: shrinkage
        for coder in store.codebook.coders
        if (shrinkage := coder.finest.shrinkage) and shrinkage.agreement < FINE_AGREEMENT
    }
    for rows in store.stored({"$id": {"$in": [hit.id for hit in hits]}}) if coarse else ():
        for coder, positions, _ in store.codebook.by_coder(rows.codes):
            if coder.tag in coarse:
                yield coarse[coder.tag], [rows.contents[position][0] for position in positions]


def _cosine_line(metric: Metric, shrinkage: Shrinkage, query: NDArray[np.float64]) -> tuple[float, float]:
    """The scale and shift from a dot or l2 score to a cosine. They also undo what a coarse codec's levels lose."""
    centre, agreement, distance = shrinkage
    squared_length = float(query @ query) or 1.0
    if metric == "dot":
        return 1 / (agreement * squared_length), float(query @ centre) * (1 - 1 / agreement) / squared_length
    spread = float((query - centre) @ (query - centre))
    return 1 / (2 * agreement * squared_length), 1 + spread * (distance / agreement - 1) / squared_length
