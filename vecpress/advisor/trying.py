"""The trials: each codec's recall, the whole store's size, and the time of a query."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from importlib import import_module
from pathlib import Path

from vecpress import codecs
from vecpress.adapters.common.plain import plain_description
from vecpress.adapters.description import Description
from vecpress.adapters.locations import Kind
from vecpress.advisor.advice import Option
from vecpress.advisor.mockups import Mockups
from vecpress.codecs import Codec
from vecpress.evaluation.trials import COARSE_RECALL, MIN_ROWS_TO_FIT, SEARCH_LOSS, each_fitted, fitted, ladder
from vecpress.migration.probes import Probes
from vecpress.migration.sources import DATABASES
from vecpress.migration.targets import PLAIN
from vecpress.routing.choice import choose_route
from vecpress.routing.routes import Route

BESIDE_THE_LADDER = ("clark", "binary", "ternary", "int4")
SHORTCUTS_FROM = 10_000  # rows; below, a store finds nearly all that a full scan would


class Trials:
    """Codecs are fitted to the sample that a migration would draw, and judged by the queries that it would use."""

    def __init__(self, probes: Probes, kind: Kind, folder: Path) -> None:
        self._probes, self._survey, self._near = probes, probes.survey, probes.neighbourhoods()
        self._kind, self._in_database = kind, kind in DATABASES
        self._mockups = Mockups(probes, self._near, kind, folder)
        self._sizes = import_module(f"vecpress.adapters.{kind.replace('faiss', 'local')}.sizes")
        own = f", and for Qdrant's own options a scan of {len(self._near.pool):,}" * (kind == "qdrant")
        self.timing_note = f"Query times are for a store of {len(self._mockups.timed_rows):,} sampled rows{own}."

    def run(self) -> Iterator[Option]:
        specs, coarse = [*ladder(self._survey.dim), *BESIDE_THE_LADDER], []
        if self._in_database:
            specs.remove("float16")  # with its route, it is about as large as floats
        for done, (spec, codec) in enumerate(each_fitted(specs, self._survey.sample, self._survey.metric)):
            self._survey.progress("Trying codecs", done, len(specs))
            option = self._try(spec, codec)
            if option.recall < COARSE_RECALL and option.codec != PLAIN and self._near.rows > len(self._near.pool):
                coarse.append((option, codec))
            else:
                yield option
        recalls = self._probes.scanned_recalls([codec for _, codec in coarse], self.search_loss)
        for (option, _), recall in zip(coarse, recalls, strict=True):
            yield replace(option, recall=recall)
        self._survey.progress("Trying the store's own quantizers", 0, None)
        yield from {"faiss": self._faiss_options, "qdrant": self._qdrant_options}.get(self._kind, list)()

    def _try(self, spec: str, codec: Codec) -> Option:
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
            recall=self._near.recall(self._near.ranking(codec, codes), self._plain_loss if plain else self.search_loss),
            ram_bytes=ram,
            disk_bytes=disk,
            query_ms=self._mockups.query_ms(description, codes, plain),
        )

    @cached_property
    def search_loss(self) -> float:
        """The share of a full scan's answers that the store's shortcuts cost. The local store tunes its own."""
        usual = SEARCH_LOSS * min(self._survey.vector_count / SHORTCUTS_FROM, 1)
        if not self._in_database or self._near.rows < MIN_ROWS_TO_FIT:
            return usual
        smallest = fitted("binary", self._survey.sample, self._survey.metric)
        return max(usual, self._mockups.graph_loss(Description(codec=smallest, route=self._route_for(smallest))))

    @cached_property
    def _plain_loss(self) -> float:
        """The same for the database's graph of floats, which is tried only on vectors that graphs find hard."""
        if self.search_loss <= 2 * SEARCH_LOSS:
            return self.search_loss
        return self._mockups.graph_loss(plain_description(self._survey.dim, self._survey.metric, None), plain=True)

    def _route_for(self, codec: Codec) -> Route | None:
        if not self._in_database:
            return None
        return choose_route(codec) if codec.name == "clark" else replace(self._route, codec=codec)

    @cached_property
    def _route(self) -> Route:
        """It depends on the data, and is the same for every codec but Clark Hash."""
        survey = self._survey
        return choose_route(codecs.codec("float32", survey.dim, survey.metric), survey.sample, survey.vector_count)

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
                recall=self._near.recall(own.found),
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
                recall=self._near.recall(own.found, self._plain_loss),
                ram_bytes=round(survey.count * own.ram_per_row),
                disk_bytes=round(survey.count * own.disk_per_row) + disk - ram,
                query_ms=1000 * own.seconds,
                setting=own.setting,
            )
