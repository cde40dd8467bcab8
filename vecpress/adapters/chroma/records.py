"""One collection's records in Chroma's own terms, with its limits and surprises evened out."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from itertools import chain, count
from typing import Any

import orjson

from vecpress.adapters.chroma.calls import Answer, calls_to
from vecpress.adapters.chroma.connect import Connection
from vecpress.adapters.chroma.fields import NO_DOCUMENT, Fields
from vecpress.adapters.chroma.journal import Journal
from vecpress.adapters.common.batches import by_count
from vecpress.adapters.common.dialect import Native
from vecpress.adapters.common.folders import check_room
from vecpress.arrays import Floats
from vecpress.errors import InputError

IDS_A_PAGE = 100_000  # Chroma passes over all earlier records to find a page, so pages are large


class Records:
    def __init__(self, connection: Connection, collection: Any) -> None:
        self._connection, self._collection, self._id = connection, collection, str(collection.id)
        self.batch_limit: int = connection.client.get_max_batch_size()
        self._calls = calls_to(collection)
        self.values_a_call = self._calls.values_a_call
        self._changing = threading.Lock()
        self._journal = Journal(connection.folder, self._id) if connection.folder else None
        connection.check_fresh(self._id)  # from here on, another process's writes are noticed
        if self._journal:
            self._journal.recover(collection._client, collection.count)

    @property
    def space(self) -> str:
        settings = self._collection.configuration_json
        return str((settings.get("hnsw") or settings.get("spann") or {}).get("space", "l2"))

    def dim(self) -> int:
        embeddings = self._call("get", limit=1, include=["embeddings"])["embeddings"]
        dim = len(embeddings[0]) if len(embeddings) else self._collection.get_model().dimension
        if not dim:
            raise InputError(f"{self._connection.failures.location} is empty")
        return int(dim)

    def is_damaged(self) -> bool:
        """Whether Chroma was killed in the middle of saving its graph, where no journal could undo that."""
        try:
            self._call("get", limit=1, include=["embeddings"])
        except Exception as error:
            if "hnsw segment" not in str(error):
                raise
            return True
        return False

    def extras(self) -> list[str]:
        """The names of what records hold beside an embedding, a document and metadata."""
        pages = (self._call("get", limit=IDS_A_PAGE, offset=start, include=["uris"]) for start in count(0, IDS_A_PAGE))
        for page in pages:
            if any(page["uris"]):
                return ["uris"]
            if len(page["ids"]) < IDS_A_PAGE:
                break
        return []

    def set_collection_metadata(self, key: str, value: str) -> None:
        """Chroma replaces all of it at once."""
        current = self._connection.client.get_collection(self._collection.name, embedding_function=None).metadata
        self._collection.modify(metadata={**current, key: value})

    def replace(self, ids: list[str], embeddings: Floats, documents: list[str | None], fields: list[Fields]) -> None:
        """Chroma's upsert merges. What the old records had and the new ones lack is cleared in the same call."""
        if self._connection.folder:
            check_room(self._connection.folder)
        with self._writing():
            old = self._collection.get(ids, include=["documents", "metadatas"])
            rows = {id: row for row, id in enumerate(ids)}
            for id, document, old_fields in zip(old["ids"], old["documents"], old["metadatas"], strict=True):
                row = rows[id]
                fields[row] = dict.fromkeys(old_fields or ()) | fields[row]
                if document is not None and documents[row] is None:
                    documents[row], fields[row][NO_DOCUMENT] = "", True
            self._collection.upsert(ids, embeddings, [each or None for each in fields], documents)

    def delete(self, ids: list[str]) -> None:
        with self._writing():
            self._collection.delete(ids)

    def get(self, ids: list[str], columns: list[str]) -> Answer:
        """Those of the distinct `ids` that exist, in any order."""
        if 0 < len(ids) <= self.batch_limit:
            self._connection.check_fresh(self._id)
            return self._calls.get(ids, columns)
        parts = [self.get(ids[batch], columns) for batch in by_count(len(ids), self.batch_limit)]
        return {column: list(chain.from_iterable(part[column] for part in parts)) for column in ("ids", *columns)}

    def pages(self, where: Native | None, size: int, columns: list[str]) -> Iterator[Answer]:
        """Every record that passes, once, even if the caller deletes some on the way."""
        size = min(size, self.batch_limit)
        first = self._call("get", where=where, limit=size, include=columns)
        later = [orjson.dumps(ids) for ids in self._ids(where, size)] if len(first["ids"]) == size else []
        yield first
        for ids in map(orjson.loads, later):  # as JSON they take a fifth of the memory
            yield from (self.get(ids[batch], columns) for batch in by_count(len(ids), size))

    def count(self, where: Native | None) -> int:
        return int(self._call("count")) if where is None else sum(map(len, self._ids(where, 0)))

    def query(self, embeddings: Floats, count: int, where: Native | None, columns: list[str]) -> list[Answer]:
        """One answer a query, in any order."""
        if count > self.batch_limit and columns:  # SQLite cannot look up so many records at once
            return [self.get(answer["ids"], columns) for answer in self.query(embeddings, count, where, [])]
        self._connection.check_fresh(self._id)
        answer = self._calls.query(embeddings, count, where, columns)
        return [{column: answer[column][row] for column in ("ids", *columns)} for row in range(len(embeddings))]

    def release(self) -> None:
        """Free the disk that only further writes would need."""
        if self._journal:
            self._journal.discard()

    @contextmanager
    def _writing(self) -> Iterator[None]:
        with self._changing, self._journal.writing() if self._journal else nullcontext():
            self._connection.announce_write(self._id)
            yield

    def _ids(self, where: Native | None, start: int) -> Iterator[list[str]]:
        for offset in count(start, IDS_A_PAGE):
            yield (ids := self._call("get", where=where, limit=IDS_A_PAGE, offset=offset, include=[])["ids"])
            if len(ids) < IDS_A_PAGE:
                return

    def _call(self, method: str, **arguments: Any) -> Any:
        self._connection.check_fresh(self._id)
        return getattr(self._collection, method)(**arguments)
