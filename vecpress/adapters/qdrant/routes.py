"""Qdrant's graph over a store's routes, and the change from one route to another while others use the collection."""

import logging
from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING

from vecpress.adapters.common.batches import by_count
from vecpress.adapters.common.filter_translation import Condition
from vecpress.adapters.manifest import Manifest, States
from vecpress.adapters.protocol import SCAN_BATCH, Candidates, FilterCost, RouteSearch, StaleManifestError
from vecpress.adapters.qdrant.catalog import ROUTE_KEY, read_again, with_graph
from vecpress.adapters.qdrant.placement import RouteVector
from vecpress.adapters.qdrant.transport import Point, PointEdit, PointId, Search, editable, id_of
from vecpress.adapters.rows import DAMAGED, Rows
from vecpress.arrays import Floats
from vecpress.records import Filter
from vecpress.records.filters import named_ids

if TYPE_CHECKING:
    from vecpress.adapters.qdrant.adapter import QdrantAdapter

CANDIDATES_PER_REQUEST = 8192
# A store that has no fitted route yet is meant to give up no answers, so it is searched more widely than the usual 100.
FULL_ROUTE_BREADTH = 160
_logger = logging.getLogger(__name__)


class QdrantRoutes(RouteSearch):
    def __init__(self, adapter: "QdrantAdapter") -> None:
        self._adapter, self._transport = adapter, adapter.transport

    @property
    def reroutes(self) -> str:  # type: ignore[override]
        entry = self._adapter.view.entry
        is_the_code = entry.route and entry.code_vector and entry.code_vector.name == entry.route.name
        return "none" if entry.codes == "plain" or is_the_code else "any"

    @property
    def unfinished(self) -> bool:  # type: ignore[override]
        entry = self._adapter.view.entry
        routes = set(filter(entry.owns_route, self._adapter.catalog.schema.vectors))
        return self._has_gaps or (entry.route is not None and bool(routes - {entry.route.name}))

    @property
    def _has_gaps(self) -> bool:
        """Whether some points may lack the route."""
        route = self._adapter.view.entry.route
        return route is not None and not (route.settled and route.name in self._adapter.catalog.schema.vectors)

    @property
    def _route(self) -> RouteVector:
        route = self._adapter.view.entry.route
        assert route
        return route

    def nearest(self, routes: Floats, count: int, where: Filter | None) -> list[Candidates]:
        adapter, transport, route = self._adapter, self._transport, self._route
        entry, layout = adapter.view
        condition = adapter.translator.allowed(where)
        found: list[list[Point]] = [[] for _ in routes]
        # These come first: a point that gets its route in between is then seen twice, and not never.
        unrouted = self._unrouted(condition) if condition is not False and self._has_gaps else []
        if condition is not False and route.name in adapter.catalog.schema.vectors:
            breadth = FULL_ROUTE_BREADTH if route.spec.kind == "full" else None
            search = Search(
                route.name, count, None if condition is True else condition, adapter.view.keys, entry.with_code, breadth
            )
            queries, parts = route.values(routes), by_count(len(routes), CANDIDATES_PER_REQUEST // count)
            with adapter.watching(), transport.failures.during("search"):
                found = [points for part in parts for points in transport.search(search, queries[part])]
        if unrouted:
            found = [list({id_of(point): point for point in points + unrouted}.values()) for points in found]
        return [
            Candidates(list(map(layout.record_id, points)), [entry.code_of(point) or DAMAGED for point in points])
            for points in found
        ]

    def rough_count(self) -> int:
        with self._transport.failures.during("count"):
            return self._transport.rough_count()

    def filter_cost(self, where: Filter, rows: int) -> FilterCost:
        """Without an index, the engine reads a payload for each point that it considers. No server was measured."""
        condition = self._adapter.translator.allowed(where)
        if self._transport.folder is None or isinstance(condition, bool) or named_ids(where) is not None:
            return FilterCost()
        return FilterCost(per_query=0 if self._adapter.translator.is_indexed(condition) else min(rows / 25, 700))

    def reroute(self, manifest: Manifest, states: States, routes_of: Callable[[Rows], Floats]) -> None:
        """The new route is a further named vector, which is filled before it is published.

        Clients that still write the old one leave points without it. So deleting the old vector comes next, which
        makes them load the manifest, and then a second pass. Until that ends, searches also read those points.
        """
        adapter, transport, header = self._adapter, self._transport, self._adapter.writable()
        assert manifest.route
        entry = adapter.view.entry
        route = self._route if manifest.route == self._route.spec else entry.route_for(manifest.route)
        _logger.info("%s gets a route of width %d", adapter.location, route.spec.width)
        with transport.failures.during("reroute", " Every record is kept."):
            transport.save_states(header.states_at, states)
            if route.name not in read_again(transport).schema.vectors:
                transport.add_vector(route.name, with_graph(route.params, header.vectors.get(entry.vector, {})))
            self._fill(route, routes_of)
            with transport.lock:
                adapter.save(manifest, {})
                self._publish(replace(route, settled=False))
                self.drop_other_routes()
            self._fill(route, routes_of)
            if (standing := read_again(transport).entries[entry.vector].route) and standing.name == route.name:
                self._publish(replace(route, settled=True))

    def drop_other_routes(self) -> None:
        catalog = read_again(self._transport)
        entry = catalog.entries[self._adapter.view.entry.vector]
        if entry.route and not entry.route.settled:
            for name in filter(entry.owns_route, catalog.schema.vectors.keys() - {entry.route.name}):
                with self._transport.failures.during("reroute", " Every record is kept."):
                    self._transport.drop_vector(name)

    def _publish(self, route: RouteVector) -> None:
        """This adapter goes on with the old route too, until its store loads the manifest."""
        self._transport.set_metadata({ROUTE_KEY + self._adapter.view.entry.suffix: route.to_json()})

    def _fill(self, route: RouteVector, routes_of: Callable[[Rows], Floats]) -> None:
        view, uid = self._adapter.view, self._adapter.writable().uid

        def add_routes(_: list[PointId], points: list[Point]) -> PointEdit:
            coded = [point for point in points if view.entry.code_of(point)]
            written = list(map(editable, coded))
            for point, values in zip(written, route.values(routes_of(view.rows(coded))) if coded else (), strict=True):
                point.vector[route.name] = values
            return PointEdit(written)

        for points in self._transport.pages({"must_not": [{"has_vector": route.name}]}, SCAN_BATCH, False):
            self._transport.edit(uid, list(map(id_of, points)), add_routes)

    def _unrouted(self, condition: Condition) -> list[Point]:
        """The points that an unfinished change of route has left out of the graph."""
        route, entry = self._route, self._adapter.view.entry
        catalog = read_again(self._transport)
        standing = catalog.entries[entry.vector].route
        if standing is None or standing.name != route.name:
            raise StaleManifestError(f"another client has changed the route of {self._adapter.location}")
        lacking = self._adapter.translator.all_of([condition, {"must_not": [{"has_vector": route.name}]}])
        assert isinstance(lacking, dict)
        pages = self._transport.pages(lacking, SCAN_BATCH, True, entry.with_code)
        points = [point for page in pages for point in page if entry.code_of(point)]
        if standing.settled:
            self._adapter.adopt(catalog, entry.routed(standing))
        return points
