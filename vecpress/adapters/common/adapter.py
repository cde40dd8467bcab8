"""The part of an adapter that makes a database's approximate filters and graph give complete, right answers."""

from abc import abstractmethod
from collections.abc import Container, Iterator, Sequence
from copy import deepcopy
from functools import cached_property
from itertools import compress
from typing import Any, NamedTuple

import numpy as np

from vecpress.adapters.common.batches import by_count
from vecpress.adapters.common.dialect import Condition, Dialect, Native, named_ids
from vecpress.adapters.common.failures import Failures
from vecpress.adapters.common.note import PLAIN, Note
from vecpress.adapters.common.overfetch import FilterCost, Overfetch
from vecpress.adapters.description import Description
from vecpress.adapters.protocol import Adapter, Candidates, Rows, plain_collection
from vecpress.arrays import Bytes, Floats
from vecpress.errors import FormatError, MismatchError, StorageError, UnsupportedError
from vecpress.records import Content, Filter, Id, matches

CANDIDATES_A_REQUEST = 8192
SCAN_BATCH = 2048
# A store without a sample is meant to give up no answers, so its graph is searched more widely than the usual 100.
FULL_ROUTE_BREADTH = 160
WIDENINGS = (1, 4, 16)  # how many times the candidates are asked for, while too few of them pass


class Found(NamedTuple):
    """A database's answer to one query."""

    keys: Sequence[Any]  # a `Content` tuple for each record, or else what `_fetch` takes
    codes: Bytes  # [len(keys), code_size]
    returned: int  # how many records the database gave, those without a vector included


class Survey(NamedTuple):
    extras: list[str]  # the names of what the collection holds and its records leave out
    lossy: str | None  # the codes that the database decodes its vectors from
    settings: dict[str, Any]  # the options that would give a copy in the same database its shards and indexes


class DatabaseAdapter(Adapter):
    """An adapter for a database that searches routes."""

    dialect: Dialect
    _description: Description
    _failures: Failures
    _ids_a_request: int
    _note: Note | None  # None for a collection that another program made

    @abstractmethod
    def _create(self, description: Description) -> None:
        """Create the collection, unless another process has."""

    @abstractmethod
    def _present(self, ids: list[Id]) -> list[Any]:
        """The database's own ids of those records that exist."""

    @abstractmethod
    def _delete(self, keys: list[Any]) -> None:
        """Delete one request's worth of what `_present` gave."""

    @abstractmethod
    def _nearest(self, routes: Floats, count: int, condition: Native | None, whole: bool) -> list[Found]:
        """The database's search. With `whole`, the keys must be `Content` tuples."""

    @abstractmethod
    def _fetch(self, keys: list[Any]) -> list[Content | None]:
        """The records of keys that are not `Content` tuples."""

    @abstractmethod
    def _scan(self, condition: Native | None, batch_size: int) -> Iterator[Rows]:
        """Every record that passes the database's own filter."""

    @abstractmethod
    def survey(self) -> Survey:
        """What a migration should know of a plain collection, beside its records."""

    @abstractmethod
    def _filter_cost(self, condition: Native, rows: int) -> FilterCost:
        """What the database's own filter adds to a search of that many rows."""

    def filter_cost(self, where: Filter, rows: int) -> FilterCost:
        condition = self.dialect.bound(where)
        if isinstance(condition, bool) or named_ids(where) is not None:
            return FilterCost()
        return self._filter_cost(condition, rows)

    @cached_property
    def overfetch(self) -> Overfetch:
        return Overfetch()

    def create(self, description: Description) -> Description:
        self._create(description)
        if (standing := self.load()) is None:
            raise StorageError(f"{self.location} was deleted while it was being created")
        return standing

    def delete(self, ids: list[Id]) -> int:
        self._own_note()
        with self._failures.during("delete from", " Nothing was deleted."):
            present = self._present(ids)
        batches = by_count(len(present), self._ids_a_request)
        self._failures.in_batches("delete from", batches, lambda batch: self._delete(present[batch]))
        return len(present)

    def scan(self, where: Filter | None, batch_size: int) -> Iterator[Rows]:
        ids = named_ids(where)
        if ids is None:
            return self._passing(where, self.dialect.bound(where), batch_size)
        return _checked((self.read(ids[batch]) for batch in by_count(len(ids), batch_size)), where)

    def count(self, where: Filter | None) -> int:
        return sum(len(rows.contents) for rows in self.scan(where, SCAN_BATCH))

    def search(
        self, queries: Floats, routes: Floats, count: int, where: Filter | None, *, exact: bool, codes: bool
    ) -> list[Candidates]:
        condition = self.dialect.bound(where)
        answers: dict[int, Candidates] = {}
        if not exact and condition is not False and named_ids(where) is None:
            unsure = None if condition == self.dialect.bound(where, sure=True) else where
            answers = self._search_graph(routes, count, None if condition is True else condition, unsure)
        if len(answers) < len(queries):
            left = [query for query in range(len(queries)) if query not in answers]
            answers.update(zip(left, self._search_codes(queries[left], count, where), strict=True))
        return [answers[query] for query in range(len(queries))]

    def contents(self, keys: list[Any]) -> Sequence[Content | None]:
        missing = [key for key in keys if type(key) is not tuple]
        with self._failures.during("read"):
            fetched = iter(self._fetch(missing) if missing else ())
        contents, seen = [], set()
        for key in keys:
            content = key if type(key) is tuple else next(fetched)
            contents.append(deepcopy(content) if id(content) in seen else content)  # no two hits share metadata
            seen.add(id(content))
        return contents

    @property
    def _layout_name(self) -> str:
        return self._note.layout if self._note else PLAIN

    def _check_layout(self, plain: bool, known: Container[str]) -> None:
        """Refuse a collection that is not of the kind that was asked for."""
        if self._layout_name != PLAIN and self._layout_name not in known:
            raise FormatError(f"{self.location} has the unknown layout {self._layout_name!r}")
        if plain and self._layout_name != PLAIN:
            raise MismatchError(f"{self.location} is a vecpress store, not a plain collection")
        if not plain and self._layout_name == PLAIN:
            raise plain_collection(self.location)

    def _own_note(self) -> Note:
        if self._note is None:
            raise UnsupportedError(f"vecpress only reads {self.location}, since another program made it")
        return self._note

    def _passing(self, where: Filter | None, condition: Condition, batch_size: int) -> Iterator[Rows]:
        if condition is not False:
            with self._failures.during("read"):
                yield from _checked(self._scan(None if condition is True else condition, batch_size), where)

    def _search_graph(
        self, routes: Floats, count: int, condition: Native | None, unsure: Filter | None
    ) -> dict[int, Candidates]:
        """The candidates, by query, of those queries that the database answers in full.

        A short answer is not trusted: a filter, equal vectors or deletions can cut records off from a graph.
        """
        answers = {}
        waiting = list(range(len(routes)))
        for widening in WIDENINGS:
            asked, asking, waiting = count * widening, waiting, []
            for batch in by_count(len(asking), CANDIDATES_A_REQUEST // asked):
                with self._failures.during("search"):
                    found = self._nearest(routes[asking[batch]], asked, condition, whole=unsure is not None)
                for query, (keys, codes, returned) in zip(asking[batch], found, strict=True):
                    if unsure is not None:
                        passed = [matches(unsure, content) for content in keys]
                        keys, codes = list(compress(keys, passed)), codes[passed]
                    if len(keys) >= count:
                        answers[query] = Candidates(keys, codes)
                    elif returned == asked:
                        waiting.append(query)
            if not waiting:
                break
        return answers

    def _search_codes(self, queries: Floats, count: int, where: Filter | None) -> list[Candidates]:
        """Read every record that passes, and keep each query's best `count` by their codes."""
        codec = self._description.codec
        contents = np.empty(0, object)
        codes = np.empty((0, self._description.code_size), np.uint8)
        best = np.empty((len(queries), 0), np.intp)  # rows of `contents` and `codes`
        scores = np.empty((len(queries), 0), np.float32)
        for rows in self.scan(where, SCAN_BATCH):
            new = rows.codes[rows.has_vector]
            places = np.broadcast_to(np.arange(len(codes), len(codes) + len(new)), (len(queries), len(new)))
            best = np.hstack([best, places])
            scores = np.hstack([scores, codec.score(queries, new[:, : codec.code_size])])
            contents = np.concatenate([contents, np.fromiter(compress(rows.contents, rows.has_vector), object)])
            codes = np.vstack([codes, new])
            if best.shape[1] > count:
                kept = np.argpartition(-scores, count, axis=1)[:, :count]
                scores = np.take_along_axis(scores, kept, axis=1)
                needed, best = np.unique(np.take_along_axis(best, kept, axis=1), return_inverse=True)
                contents, codes = contents[needed], codes[needed]
        return [Candidates(contents[places].tolist(), codes[places]) for places in best]


def _checked(batches: Iterator[Rows], where: Filter | None) -> Iterator[Rows]:
    """The records of `batches` that pass, without empty batches."""
    for rows in batches:
        if where is not None:
            passed = [matches(where, content) for content in rows.contents]
            rows = Rows(list(compress(rows.contents, passed)), rows.codes[passed], rows.has_vector[passed])
        if rows.contents:
            yield rows
