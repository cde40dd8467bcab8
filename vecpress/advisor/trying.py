"""The trials on one collection: each codec's recall, the whole store's size, and the time of a query."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from vecpress.adapters.backend import Location
from vecpress.adapters.manifest import Manifest
from vecpress.adapters.registry import backend_of
from vecpress.advisor.advice import Option
from vecpress.advisor.mockups import Mockups
from vecpress.advisor.sizes import PYTHON_BYTES, Size, plain_size, store_size
from vecpress.codecs import Codec
from vecpress.evaluation.trials import COARSE_RECALL, SEARCH_LOSS, each_fitted
from vecpress.migration.probes import Probes
from vecpress.migration.targets import PLAIN
from vecpress.routing.choice import choose_route
from vecpress.store.fitting import MIN_SAMPLE

SHORTCUTS_FROM = 10_000  # rows; below, a store finds nearly all that a full scan would


class Trials:
    """Codecs are fitted to the sample that a migration would draw, and judged by the queries that it would use."""

    def __init__(self, probes: Probes, target: Location, folder: Path) -> None:
        self._probes, self._scan, self._near = probes, probes.scan, probes.neighbourhoods()
        self._target, self._backend = target, backend_of(target)
        self._mockups = Mockups(probes, self._near, target, folder)
        self._usual_loss = SEARCH_LOSS * min(self._scan.vector_count / SHORTCUTS_FROM, 1)  # of our own index
        where = "" if self._backend.has_folders else ", in memory and so without the round trip to the server"
        self.timing_note = f"Query times are for a store of {len(self._mockups.timed_rows):,} sampled rows{where}."

    def run(self, specs: Sequence[str], local: Location | None) -> Iterator[tuple[Location, Option]]:
        """The options in the target, and those in a `local` store, which are not timed."""
        coarse = []
        for done, (spec, codec) in enumerate(each_fitted(specs, self._scan.sample, self._scan.metric)):
            self._scan.progress("Trying codecs", done, len(specs))
            ranking = self._near.ranking(codec)
            if spec == "float32" and self._backend.has_collections:
                size, recall = plain_size(self._scan, self._target), self._near.recall(ranking, self._plain_loss)
                yield self._target, self._option(PLAIN, codec, recall, size, self._mockups.query_ms(codec, True))
                continue
            option = self._try(spec, codec, self._near.recall(ranking, self.search_loss))
            if option.recall < COARSE_RECALL and self._near.rows > len(self._near.pool):
                coarse.append((option, codec))
                continue
            yield self._target, option
            if local:
                size, recall = store_size(self._scan, local, codec, None), self._near.recall(ranking, self._usual_loss)
                yield local, self._option(spec, codec, recall, size, 0)
        recalls = self._probes.scanned_recalls([codec for _, codec in coarse], self.search_loss)
        for (option, _), recall in zip(coarse, recalls, strict=True):
            yield self._target, replace(option, recall=recall)
        self._scan.progress("Trying the store's own quantizers", 0, None)
        yield from ((self._target, option) for option in self._own_options())

    @cached_property
    def search_loss(self) -> float:
        """The share of a full scan's answers that the store's shortcuts cost."""
        has_graph = self._mockups.route is not None and self._can_try_graph
        return max(self._usual_loss, self._mockups.graph_loss()) if has_graph else self._usual_loss

    @cached_property
    def _plain_loss(self) -> float:
        """The same for the database's graph of floats."""
        is_easy = self._mockups.route is not None and self.search_loss <= 2 * SEARCH_LOSS
        return self._mockups.graph_loss(plain=True) if self._can_try_graph and not is_easy else self.search_loss

    @property
    def _can_try_graph(self) -> bool:
        return self._mockups.in_database and self._near.rows >= MIN_SAMPLE

    def _try(self, spec: str, codec: Codec, recall: float) -> Option:
        route = self._mockups.route and (choose_route(codec) if codec.name == "clark" else self._mockups.route)
        size = store_size(self._scan, self._target, codec, route)
        return self._option(spec, codec, recall, size, self._mockups.query_ms(codec, False))

    @staticmethod
    def _option(spec: str, codec: Codec, recall: float, size: Size, query_ms: float) -> Option:
        return Option(
            name=f"{PLAIN} (plain floats)" if spec == PLAIN else spec,
            codec=spec,
            code_size=codec.code_size,
            recall=recall,
            ram_bytes=size.ram,
            disk_bytes=size.disk,
            library_bytes=size.libraries,
            query_ms=query_ms,
        )

    def _own_options(self) -> Iterator[Option]:
        """Each is charged for the text and the metadata too, as an ordinary collection or else a store holds them."""
        scan, near = self._scan, self._near
        if self._backend.has_collections:
            size, loss = plain_size(scan, self._target), self._plain_loss
        else:
            bare = self._backend.footprint(Manifest(), scan.count, scan.contents, False)
            size, loss = Size(*bare, PYTHON_BYTES + self._backend.process_bytes), 0
        for own in self._backend.own_options(self._target, near.pool, near.queries, scan.metric, near.k + 1):
            yield Option(
                name=own.name,
                codec=None,
                code_size=None,
                recall=near.recall(own.found, loss),
                ram_bytes=round(scan.count * own.ram_per_row),
                disk_bytes=round(scan.count * own.disk_per_row) + max(size.disk - size.ram, 0),
                library_bytes=size.libraries,
                query_ms=1000 * own.seconds,
                setting=own.setting,
            )
