"""The two calls on a search's way, made beneath Chroma's public `Collection`, which spends much on each candidate.

These interfaces are private. pyproject.toml bounds Chroma's version, and test_chroma_internals.py pins them.
"""

from itertools import accumulate, pairwise
from typing import Any

import orjson

from vecpress.adapters.common.dialect import Native
from vecpress.arrays import Floats
from vecpress.extras import requires_extra
from vecpress.kernels.decimals import parse_floats

with requires_extra("chroma"):
    import httpx
    from chromadb.api.fastapi import FastAPI

Answer = dict[str, Any]  # "ids", and each column that was asked for
_BEFORE_EMBEDDINGS = b']],"embeddings":'  # its quotes keep it out of any text, and Chroma's metadata don't nest


class EngineCalls:
    """To the Rust bindings of the engine in this process."""

    values_a_call = 35  # as many texts and metadata values as Chroma reads in the time of one more call

    def __init__(self, collection: Any) -> None:
        self._client, self._id = collection._client, str(collection.id)
        self._place = collection.tenant, collection.database

    def query(self, embeddings: Floats, count: int, where: Native | None, columns: list[str]) -> Answer:
        """Each column has a list for each of `embeddings` [n, width]."""
        text = orjson.dumps(where).decode() if where else None
        found = self._client.bindings.query(
            self._id, None, embeddings.tolist(), count, text, None, columns, *self._place
        )
        return {column: getattr(found, column) for column in ("ids", *columns)}

    def get(self, ids: list[str], columns: list[str]) -> Answer:
        found = self._client.bindings.get(self._id, ids, None, None, 0, None, columns, *self._place)
        return {column: getattr(found, column) for column in ("ids", *columns)}


class ServerCalls:
    """To a server, through the client's own session and so with its credentials, proxy and certificates."""

    values_a_call = 350

    def __init__(self, collection: Any) -> None:
        self._client = collection._client
        root = httpx.URL(self._client.get_api_url())
        path = f"{root.path}/tenants/{collection.tenant}/databases/{collection.database}/collections/{collection.id}"
        self._urls = {call: root.copy_with(path=f"{path}/{call}") for call in ("query", "get")}

    def query(self, embeddings: Floats, count: int, where: Native | None, columns: list[str]) -> Answer:
        body = {"query_embeddings": embeddings.tolist(), "n_results": count, "where": where, "include": columns}
        return parse_answer(self._post("query", body), len(embeddings) * count, embeddings.shape[1])

    def get(self, ids: list[str], columns: list[str]) -> Answer:
        answer: Answer = orjson.loads(self._post("get", {"ids": ids, "include": columns}))
        return answer

    def _post(self, call: str, body: dict[str, Any]) -> bytes:
        response: httpx.Response = self._client._session.post(self._urls[call], content=orjson.dumps(body))
        self._client._raise_chroma_error(response)
        return response.content


def calls_to(collection: Any) -> EngineCalls | ServerCalls:
    return ServerCalls(collection) if isinstance(collection._client, FastAPI) else EngineCalls(collection)


def parse_answer(text: bytes, most: int, width: int) -> Answer:
    """A server's answer to a query, of at `most` that many records. Their embeddings go straight into arrays."""
    start = text.find(_BEFORE_EMBEDDINGS) + len(_BEFORE_EMBEDDINGS)
    parsed = parse_floats(text, start, most * width) if start >= len(_BEFORE_EMBEDDINGS) else None
    if parsed is None:
        return dict(orjson.loads(text))
    numbers, stop = parsed
    answer: Answer = orjson.loads(b"null".join([text[:start], text[stop:]]))
    bounds = list(accumulate(map(len, answer["ids"]), initial=0))
    rows = numbers.reshape(bounds[-1], width)
    answer["embeddings"] = [rows[first:last] for first, last in pairwise(bounds)]
    return answer
