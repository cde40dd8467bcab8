"""The trials: each codec's recall, the whole store's size, and the time of a query."""

import statistics
import tempfile
import time
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from importlib import import_module
from pathlib import Path

import numpy as np

from vecpress import codecs
from vecpress.adapters.connecting import connect
from vecpress.adapters.description import Description
from vecpress.adapters.locations import Kind, Location
from vecpress.adapters.protocol import Rows
from vecpress.advisor.advice import Option
from vecpress.arrays import Bytes, sample_rows
from vecpress.codecs import Codec
from vecpress.codecs.route_choice import choose_route
from vecpress.codecs.routes import Route
from vecpress.evaluation.trials import SEARCH_LOSS, Neighbourhoods, each_fitted, ladder
from vecpress.migration.sources import DATABASES
from vecpress.migration.survey import Survey
from vecpress.migration.targets import PLAIN
from vecpress.store import Store, ranking

BESIDE_THE_LADDER = ("clark", "binary", "ternary", "int4")
TIMED_DATABASE_ROWS = 500  # filling a database is slow, and its time goes mostly into fetching the candidates
TIMED_QUERIES = 15
SHORTCUTS_FROM = 10_000  # rows; below, a store finds nearly all that a full scan would


class Trials:
    """Codecs are fitted to the sample that a migration would draw, and judged by the queries that it would use."""

    def __init__(self, survey: Survey, neighbourhoods: Neighbourhoods, kind: Kind, real_queries: bool) -> None:
        self._survey, self._near, self._kind = survey, neighbourhoods, kind
        self._in_database = kind in DATABASES
        # Routes and graphs are built from documents, and lose more on queries that are unlike those.
        self._loss = SEARCH_LOSS * (2 if self._in_database and real_queries else 1)
        self._sizes = import_module(f"vecpress.adapters.{kind}.sizes")
        rows = np.arange(len(neighbourhoods.pool))
        self._timed = sample_rows(rows, TIMED_DATABASE_ROWS) if self._in_database else rows
        own = f", and for Qdrant's own options a scan of {len(rows):,}" * (kind == "qdrant")
        self.timing_note = f"Query times are for a store of {len(self._timed):,} sampled rows{own}."

    def run(self) -> Iterator[Option]:
        specs = [*ladder(self._survey.dim), *BESIDE_THE_LADDER]
        with tempfile.TemporaryDirectory(prefix="vecpress-", ignore_cleanup_errors=True) as folder:
            for done, (spec, codec) in enumerate(each_fitted(specs, self._survey.sample, self._survey.metric)):
                self._survey.progress("Trying codecs", done, len(specs))
                if not (self._in_database and spec == "float16"):  # with its route, it is about as large as floats
                    yield self._try(spec, codec, Location(self._kind, Path(folder), name=f"trial-{done}"))
        self._survey.progress("Trying the store's own quantizers", 0, None)
        yield from {"faiss": self._faiss_options, "qdrant": self._qdrant_options}.get(self._kind, list)()

    def _try(self, spec: str, codec: Codec, place: Location) -> Option:
        survey, plain = self._survey, self._in_database and spec == "float32"
        codes = codec.encode(self._near.pool)
        description = Description(codec=codec, route=Route(codec) if plain else self._route_for(codec))
        if plain:
            ram, disk = self._sizes.estimate_plain(survey.dim, survey.count, survey.contents)
        else:
            ram, disk = self._sizes.estimate(description, survey.count, survey.contents)
        return Option(
            name=f"{PLAIN} (plain floats)" if plain else spec,
            codec=PLAIN if plain else spec,
            code_size=codec.code_size,
            recall=self._after_shortcuts(self._near.recall(codec, codes)),
            ram_bytes=ram,
            disk_bytes=disk,
            query_ms=self._query_ms(description, codes[self._timed], place, plain),
        )

    def _after_shortcuts(self, recall: float) -> float:
        return recall * (1 - self._loss * min(self._survey.vector_count / SHORTCUTS_FROM, 1))

    def _route_for(self, codec: Codec) -> Route | None:
        if not self._in_database:
            return None
        return choose_route(codec) if codec.name == "clark" else replace(self._route, codec=codec)

    @cached_property
    def _route(self) -> Route:
        """It depends on the data, and is the same for every codec but Clark Hash."""
        survey = self._survey
        return choose_route(codecs.codec("float32", survey.dim, survey.metric), survey.sample, survey.vector_count)

    def _query_ms(self, description: Description, codes: Bytes, place: Location, plain: bool) -> float:
        """The median, in a real store that reranks as many candidates as the whole one would."""
        vectors, route = self._near.pool[self._timed], description.route
        adapter = connect(place, **{"plain": True} if plain else {}) if self._in_database else connect(None)
        adapter.create(description)
        with Store(adapter, candidates=ranking.candidate_count(description, 10, self._survey.vector_count)) as store:
            rows = Rows([(row, None, {}) for row in range(len(codes))], codes, np.ones(len(codes), bool))
            adapter.write(rows, route.of_rows(vectors) if route else vectors)
            times = []
            for query in self._near.queries[np.arange(TIMED_QUERIES) % len(self._near.queries)]:
                start = time.perf_counter()
                store.search(query)
                times.append(time.perf_counter() - start)
        return 1000 * statistics.median(times)

    def _faiss_options(self) -> Iterator[Option]:
        """A FAISS file has no room for records, so each is charged what the local store takes for them."""
        from vecpress.adapters.faiss.quantizers import stock_options

        survey, smallest = self._survey, codecs.codec("binary", 1)
        records = self._sizes.estimate(Description(codec=smallest), survey.count, survey.contents)[1]
        for own in stock_options(self._near.pool, self._near.queries, survey.metric, self._near.k + 1):
            yield Option(
                name=f"FAISS {own.factory}",
                codec=None,
                code_size=own.code_size,
                recall=self._near.recall_of_rows(own.found),
                ram_bytes=survey.count * (own.code_size + 8),
                disk_bytes=survey.count * own.code_size + records,
                query_ms=1000 * own.seconds,
                setting=f'faiss.index_factory({survey.dim}, "{own.factory}")',
            )

    def _qdrant_options(self) -> Iterator[Option]:
        from vecpress.adapters.qdrant.quantizers import own_options

        survey = self._survey
        ram, disk = self._sizes.estimate_plain(survey.dim, survey.count, survey.contents)
        for own in own_options(self._near.pool, self._near.queries, survey.metric, self._near.k + 1):
            yield Option(
                name=f"Qdrant {own.name}",
                codec=None,
                code_size=None,
                recall=self._after_shortcuts(self._near.recall_of_rows(own.found)),
                ram_bytes=round(survey.count * own.ram_per_row),
                disk_bytes=round(survey.count * own.disk_per_row) + disk - ram,
                query_ms=1000 * own.seconds,
                setting=own.setting,
            )
