"""One collection's records in Chroma's own terms, with its limits and surprises evened out."""

import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
import orjson
import tenacity

from vecpress.adapters.chroma.connection import (
    IDS_PER_PAGE,
    PAGE,
    QUERIES,
    RECORDS,
    RESULTS,
    Collection,
    Connection,
    Result,
)
from vecpress.adapters.chroma.fields import NO_DOCUMENT, URI, Fields
from vecpress.adapters.chroma.filters import as_arguments
from vecpress.adapters.common.batches import JSON_BYTES_PER_NUMBER, by_count, by_size
from vecpress.adapters.common.filter_translation import Clause
from vecpress.adapters.common.folders import check_room
from vecpress.arrays import Floats
from vecpress.errors import FormatError

CONTENT = ["documents", "metadatas"]
EMBEDDINGS = ["embeddings"]
ATTEMPTS = 5  # of a read that met a write
_LOST = ("Error finding id", "Error getting embedding", "Nothing found on disk")
_NO_EMBEDDINGS = np.empty((0, 0), np.float32)


class Page(NamedTuple):
    """Records, column by column. A column that was not asked for is empty."""

    ids: list[str]
    documents: Sequence[str | None] = ()
    fields: Sequence[Fields | None] = ()  # with any uri
    embeddings: Floats = _NO_EMBEDDINGS  # [n, width], with NaN where Chroma has lost one


def _is_lost(error: BaseException) -> bool:
    """Chroma keeps embeddings apart from the rest of a record, and fails a whole call for one that has no embedding."""
    return any(sign in str(error) for sign in _LOST)


class Records:
    """`watch` wraps each call that writes, and is told the number of its records."""

    def __init__(
        self,
        connection: Connection,
        collection: Collection,
        watch: Callable[[int], AbstractContextManager[Any]] = nullcontext,
    ) -> None:
        self._connection, self.collection, self._watch = connection, collection, watch

    def get(self, ids: list[str], columns: list[str]) -> Page:
        """Those of the distinct `ids` that exist, in any order."""
        read = self._get_embeddings if "embeddings" in columns else self._get
        return _joined(self._in_parts(len(ids), lambda part: read(ids[part], columns), RECORDS, PAGE))

    def pages(self, where: Clause | None, size: int, columns: list[str]) -> Iterator[Page]:
        """Every record that passes and that nobody touches meanwhile, once."""
        listed = [orjson.dumps(ids) for ids in self.ids(where)]  # as JSON they take a fifth of the memory
        for ids in map(orjson.loads, listed):
            yield from (self.get(ids[batch], columns) for batch in by_count(len(ids), size))

    def ids(self, where: Clause | None) -> Iterator[list[str]]:
        """Chroma pages by offset, which deletions shift. So each page must overlap the last, or start earlier."""
        recent: dict[str, None] = {}
        end, overlap = 0, 1
        while True:
            start = max(end - overlap, 0)
            ids = self._connection.within_limits(partial(self._page_of_ids, where, start))
            if start and (not ids or ids[0] not in recent):
                overlap *= 4
                continue
            yield [id for id in ids if id not in recent]
            if len(ids) < self._connection.limit(PAGE):
                return
            if len(recent) > 2 * IDS_PER_PAGE:
                recent = dict.fromkeys(list(recent)[-IDS_PER_PAGE:])
            recent |= dict.fromkeys(ids)
            end, overlap = start + len(ids), min(1, len(ids) - 1)

    def first(self, count: int) -> Page:
        """The first few records, with their embeddings."""
        return self.get(self._call("get", limit=count, include=[])["ids"], EMBEDDINGS)

    def count(self) -> int:
        return int(self._call("count"))

    def query(self, embeddings: Floats, count: int, where: Clause | None, columns: list[str]) -> list[Page]:
        """Up to `count` records for each of `embeddings` [n, width], the nearest first; none if writes get in the way.

        `columns` is `EMBEDDINGS` or empty: Chroma shows a record that is being deleted as one without text or metadata.
        """

        def ask(part: Floats) -> list[Page]:
            most = min(count, self._connection.limit(RESULTS))
            try:
                found = self._patiently(
                    self._call, "query", part, n_results=most, **as_arguments(where), include=columns
                )
            except Exception as error:
                if not _is_lost(error):
                    raise
                return [Page([])] * len(part)
            if not columns:
                return [Page(ids) for ids in found["ids"]]
            return [
                Page(ids, embeddings=_floats(own)) for ids, own in zip(found["ids"], found["embeddings"], strict=True)
            ]

        sizes = [embeddings.shape[1] * JSON_BYTES_PER_NUMBER] * len(embeddings)
        pages: list[Page] = []
        for batch in by_size(sizes, len(embeddings), len(orjson.dumps(where))):
            parts = self._in_parts(batch.stop - batch.start, lambda part: ask(embeddings[batch][part]), QUERIES)  # noqa: B023
            pages += chain.from_iterable(parts)
        return pages

    def replace(self, new: Page, old: Page) -> None:
        """Write whole records. `old` has those of them that exist, with their text and metadata.

        Chroma merges metadata, so old keys are cleared in the same call. What stays the same is not sent again, since
        Chroma would index it again.
        """
        places = {id: place for place, id in enumerate(old.ids)}
        documents, fields = list(new.documents), [dict(own or {}) for own in new.fields]
        for row, id in enumerate(new.ids) if places else ():
            if (place := places.get(id)) is not None:
                before, document = old.fields[place] or {}, old.documents[place]
                if document is not None and documents[row] is None:
                    documents[row], fields[row][NO_DOCUMENT] = "", True
                documents[row] = None if documents[row] == document else documents[row]
                fields[row] = {
                    key: value
                    for key, value in (dict.fromkeys(before) | fields[row]).items()
                    if repr(value) != repr(before.get(key))
                }
        page = Page(new.ids, documents, fields, new.embeddings)
        self.send("add", page, [row for row, id in enumerate(new.ids) if id not in places])
        self.send("update", page, [row for row, id in enumerate(new.ids) if id in places])

    def send(self, method: str, page: Page, rows: Sequence[int]) -> None:
        """Chroma's `add`, `update` or `upsert` of those rows."""

        def write(part: slice) -> None:
            chosen = list(rows[part])
            documents = [page.documents[row] for row in chosen] if page.documents else []
            fields = [page.fields[row] or None for row in chosen] if page.fields else []
            with self._connection.writing(self.collection), self._watch(len(chosen)):
                self._call(
                    method,
                    [page.ids[row] for row in chosen],
                    page.embeddings[chosen],
                    fields if any(fields) else None,
                    documents if documents.count(None) < len(documents) else None,
                )

        if rows and self._connection.folder:
            check_room(self._connection.folder)
        self._in_parts(len(rows), write, RECORDS)

    def delete(self, ids: list[str]) -> None:
        def write(part: slice) -> None:
            with self._connection.writing(self.collection), self._watch(len(ids[part])):
                self._call("delete", ids[part])

        self._in_parts(len(ids), write, RECORDS)

    def _page_of_ids(self, where: Clause | None, start: int) -> list[str]:
        found = self._call("get", **as_arguments(where), limit=self._connection.limit(PAGE), offset=start, include=[])
        return list(found["ids"])

    def _get(self, ids: list[str], columns: list[str]) -> Page:
        found = self._call("get", ids, include=columns)
        fields = found["metadatas"] or ()
        if found["uris"] and any(found["uris"]):
            fields = [{**(own or {}), URI: uri} if uri else own for own, uri in zip(fields, found["uris"], strict=True)]
        embeddings = _floats(found["embeddings"]) if "embeddings" in columns else _NO_EMBEDDINGS
        return Page(found["ids"], found["documents"] or (), fields, embeddings)

    def _get_embeddings(self, ids: list[str], columns: list[str], is_first: bool = True) -> Page:
        """A record lacks its embedding for a moment while it is written. For one that goes on so, halves are read."""
        try:
            return self._patiently(self._get, ids, columns) if is_first else self._get(ids, columns)
        except Exception as error:
            if not _is_lost(error):
                raise
        if len(ids) > 1:
            halves = ids[: len(ids) // 2], ids[len(ids) // 2 :]
            return _joined([self._get_embeddings(half, columns, is_first=False) for half in halves])
        page = self._get(ids, [column for column in columns if column != "embeddings"])
        return page._replace(embeddings=np.full((len(page.ids), 1), np.nan, np.float32))

    def _patiently(self, read: Callable[..., Result], *arguments: Any, **options: Any) -> Result:
        retrying = tenacity.Retrying(
            retry=tenacity.retry_if_exception(_is_lost),
            wait=tenacity.wait_exponential(0.005),
            stop=tenacity.stop_after_attempt(ATTEMPTS),
            before_sleep=self._replay_log,
            reraise=True,
        )
        return retrying(read, *arguments, **options)

    def _replay_log(self, _: object) -> None:
        """Chroma keeps only so many graphs open. One that it opens again lacks its latest embeddings until a write."""
        if self._connection.folder:
            with self._connection.exclusive(str(self.collection.id)):
                self.delete([uuid.uuid4().hex])

    def _in_parts(self, count: int, request: Callable[[slice], Result], *quotas: str) -> list[Result]:
        results, start = [], 0

        def next_part() -> int:
            stop = min(start + min(map(self._connection.limit, quotas)), count)
            results.append(request(slice(start, stop)))
            return stop

        while start < count:
            start = self._connection.within_limits(next_part)
        return results

    def _call(self, method: str, *arguments: Any, **options: Any) -> Any:
        self._connection.before_reading(self.collection)
        try:
            return self._connection.call(getattr(self.collection, method), *arguments, **options)
        except Exception as error:
            if "hnsw segment reader" not in str(error) or _is_lost(error):
                raise
            failures = self._connection.failures
            raise FormatError(
                f"{failures.location} is damaged: {failures.cause(error)}. Restore it from a backup"
            ) from None


def _floats(embeddings: Any) -> Floats:
    return np.ascontiguousarray(embeddings, "<f4") if len(embeddings) else _NO_EMBEDDINGS


def _joined(pages: list[Page]) -> Page:
    if len(pages) == 1:
        return pages[0]
    columns: Iterator[Any] = (list(chain.from_iterable(page[column] for page in pages)) for column in range(3))
    ids, documents, fields = columns
    parts = [page.embeddings for page in pages if len(page.embeddings)] or [_NO_EMBEDDINGS]
    width = max(part.shape[1] for part in parts)
    return Page(ids, documents, fields, np.vstack([np.broadcast_to(part, (len(part), width)) for part in parts]))
