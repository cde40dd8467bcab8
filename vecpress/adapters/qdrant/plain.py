"""Ordinary Qdrant collections of float vectors, LangChain's and LlamaIndex's among them."""

import json
from typing import Any

import numpy as np

from vecpress.adapters.common.adapter import Survey
from vecpress.adapters.common.plain import as_floats
from vecpress.adapters.qdrant.layouts import Layout
from vecpress.adapters.qdrant.payloads import to_content
from vecpress.adapters.qdrant.transport import Collection, NewPoint, Payload, Point, Transport
from vecpress.arrays import Bytes, Floats, Metric
from vecpress.errors import InputError, UnsupportedError
from vecpress.records import Content

DISTANCES: dict[Metric, str] = {"cosine": "Cosine", "dot": "Dot", "l2": "Euclid"}
METRICS = {distance: metric for metric, distance in DISTANCES.items()}
LANGCHAIN_TEXT, LANGCHAIN_METADATA, LLAMA_INDEX_NODE = "page_content", "metadata", "_node_content"


class PlainLayout(Layout):
    """One dense vector of a collection: the one named `vector`, or else the only one, or else the unnamed one."""

    def __init__(self, collection: Collection, vector: str | None, location: str) -> None:
        self._collection, self.vectors = collection, collection.vectors
        if vector is None and (len(self.vectors) == 1 or "" in self.vectors):
            vector = min(self.vectors)
        if vector is None or vector not in self.vectors:
            names = ", ".join(map(repr, sorted(self.vectors))) or "none"
            problem = "choose one with --vector" if vector is None else f"{vector!r} is not one"
            raise InputError(f"the dense vectors of {location} are {names}; {problem}")
        spec = self.vectors[vector]
        if spec.multiple or spec.distance not in METRICS:
            what = "is a multivector" if spec.multiple else f"uses the {spec.distance} distance"
            raise UnsupportedError(f"the vector {vector!r} of {location} {what}, which vecpress does not support")
        self.searched, self.with_code = vector, [vector]
        self.dim, self.code_size, self.metric = spec.size, 4 * spec.size, METRICS[spec.distance]

    def fill(self, points: list[NewPoint], routes: Floats, codes: Bytes) -> None:
        for (_, vectors, _), vector in zip(points, as_floats(codes).tolist(), strict=True):
            vectors[self.searched] = vector

    def as_codes(self, stored: list[bytes]) -> Bytes:
        return np.frombuffer(bytearray().join(stored), np.uint8).reshape(-1, self.code_size)

    def content(self, point: Point) -> Content:
        id, document, metadata = to_content(point)
        if self._collection.note or document is not None:
            return id, document, metadata
        if _is_langchain(metadata):
            document, nested = metadata.pop(LANGCHAIN_TEXT), metadata.pop(LANGCHAIN_METADATA, None)
            return id, document, (nested or {}) | metadata
        return id, _llama_index_text(metadata.get(LLAMA_INDEX_NODE)), metadata

    def survey(self, transport: Transport) -> Survey:
        collection, datatype = self._collection, self.vectors[self.searched].datatype
        others = sorted({*collection.vectors, *collection.sparse} - {self.searched})
        extras = [name or "default" for name in others if transport.count({"has_vector": name})]
        first, _ = transport.scroll(None, 1, None, [])
        lifted = not collection.note and first and _is_langchain(first[0].payload or {})
        indexes = {
            path.replace('"', "").replace("[]", "").removeprefix(f"{LANGCHAIN_METADATA}." if lifted else ""): schema
            for path, schema in collection.payload_indexes.items()
        }
        settings = collection.settings | ({"payload_indexes": indexes} if indexes else {})
        return Survey(extras, datatype if datatype.startswith("turbo") else None, settings)


def _is_langchain(payload: Payload) -> bool:
    """Whether a payload has LangChain's text and nested metadata, and these can be lifted out without a clash."""
    nested = payload.get(LANGCHAIN_METADATA)
    others = payload.keys() - {LANGCHAIN_TEXT, LANGCHAIN_METADATA}
    return isinstance(payload.get(LANGCHAIN_TEXT), str) and (
        nested is None or (isinstance(nested, dict) and others.isdisjoint(nested))
    )


def _llama_index_text(node: Any) -> str | None:
    if not isinstance(node, str):
        return None
    try:
        fields = json.loads(node)
        text = fields["text"] if "text" in fields else fields["text_resource"]["text"]
    except (TypeError, KeyError, ValueError):
        return None
    return text if isinstance(text, str) else None
