"""Carries out the fit policy for one store: its first vectors, the rows that wait, and its route."""

import logging
import threading
from dataclasses import replace
from functools import cached_property

import numpy as np
import xxhash

from vecpress.adapters.manifest import Manifest, RouteSpec, States
from vecpress.adapters.protocol import SCAN_BATCH, Edit
from vecpress.adapters.rows import FLOAT_TAG, TAG_BYTES, Code, Rows, as_floats
from vecpress.arrays import Floats, sample_rows
from vecpress.errors import InputError
from vecpress.records import Id
from vecpress.routing import choice
from vecpress.routing.routes import CodeRoute, PrincipalRoute, Route, own_route
from vecpress.store import fitting
from vecpress.store.codebook import Codebook
from vecpress.store.coder import Coder
from vecpress.store.finder import Finder
from vecpress.store.fitting import Fit, Plan
from vecpress.store.settings import Settings
from vecpress.store.watcher import Watcher

SAMPLE_ALLOWANCE = 2**20  # the bytes of fitted state that `sample=` may cost before any row pays for them
LARGER = 1.15  # times a new codec's bytes, beyond which an old one is not used again
MAX_RAISE = 1.5  # of an old codec's usual error, when it turns out to keep the recall of new rows
GROWTH_NOISE = 0.03  # between two trials of one route on rows of one kind
RECODING = "recoding"  # among the manifest's measures, from a fit until the rows that waited for it are coded
log = logging.getLogger(__name__)


def plan_of(manifest: Manifest, settings: Settings, dim: int) -> Plan:
    """A codec that was passed is taken as it is, since its class need not be registered."""
    named = [asked if asked and not isinstance(asked, str) else None for asked in (settings.codec, settings.refine)]
    recall = settings.recall or manifest.recall
    return Plan(dim, manifest.metric, named[0] or manifest.codec, named[1] or manifest.refine, recall)


def with_dimension(
    manifest: Manifest, settings: Settings, dim: int, sample: Floats | None, is_given: bool
) -> tuple[Manifest, States, Coder | None]:
    """The manifest of a store that has just learnt its dimension, the states that it names, and its codec if any.

    `sample` [n, dim] is the user's if it `is_given`, and otherwise the store's first rows.
    """
    plan, found = plan_of(manifest, settings, dim), None
    rows = max(0 if sample is None else len(sample), manifest.expected_rows or 0)
    allowance = SAMPLE_ALLOWANCE / (4 * dim) if is_given and not manifest.expected_rows else 0
    pays = sample is not None and len(sample) >= fitting.MIN_SAMPLE and rows + allowance >= plan.paying_rows
    if sample is not None and (plan.is_named or pays):
        found = plan.fit(sample)
    elif plan.is_fixed:
        found = Fit(Coder.of(plan.codec, plan.refine))
    coder = found.coder if found and found.coder.tag != FLOAT_TAG else None
    manifest, states = replace(manifest, dim=dim, code_size=TAG_BYTES + (coder.size if coder else plan.room)), {}
    if found and coder:
        brings_route = manifest.index == "database" and isinstance(own_route(coder.codec), CodeRoute)
        specs = {coder.tag.hex(): found.spec}
        manifest = replace(manifest, codecs=specs, pinned=plan.stays_alone or brings_route)
        states[coder.tag.hex()] = coder.to_state()
    if manifest.index == "database":
        codec = coder.codec if coder and manifest.pinned else Coder.for_floats(dim, manifest.metric).codec
        spec, state = route_spec(choice.choose_route(codec, sample, manifest.expected_rows, settings.route_width))
        manifest, states = replace(manifest, route=spec), states | state
    return manifest, states, coder


def route_spec(route: Route) -> tuple[RouteSpec, dict[str, bytes]]:
    """What the manifest says of a route, and its state if it needs one."""
    state = route.to_bytes()
    name = f"route-{xxhash.xxh3_64_hexdigest(state + route.codec.fingerprint.encode())[: 2 * TAG_BYTES]}"
    spec = RouteSpec(name=name, kind=route.kind, width=route.width, space=route.space, bounded=route.bounded)
    return spec, {} if route.kind == Route.kind else {name: state}


class Fitter:
    """The thread whose write makes a fit due does the work. It holds no lock meanwhile that others wait for.

    A codec is saved before any row uses it, and rows are coded in place, so a kill at any moment loses nothing.
    """

    def __init__(self, codebook: Codebook, finder: Finder, settings: Settings) -> None:
        self._codebook, self._finder, self._settings = codebook, finder, settings
        self._adapter = finder.adapter
        self._waiting: int | None = None  # counted once; then this handle's writes are added
        self._left = 0  # still waiting after the last fit. The next is tried when twice as many do
        self._fitting = threading.Lock()
        self.watcher = Watcher(self._adapter, codebook)

    @cached_property
    def plan(self) -> Plan:
        return plan_of(self._codebook.manifest, self._settings, self._codebook.dim)

    def encode(self, vectors: Floats, is_bulk: bool = False) -> list[bytes]:
        """The stored codes of `vectors` [n, dim]. If they make a fit due, it is done first."""
        if RECODING in self._codebook.manifest.measures:
            self.recode_waiting()
        codes = self._codebook.encode_suited(vectors)
        if self._codebook.manifest.pinned:
            self.watcher.note(vectors)
        elif None in codes:
            unsuited = np.flatnonzero([code is None for code in codes])
            if self._is_due(len(unsuited), is_bulk):
                again = self._fit(vectors[unsuited], is_bulk)
                for position, code in zip(unsuited.tolist(), again, strict=True):
                    codes[position] = code
            self._waiting = (self._waiting or 0) + codes.count(None)
        return self._codebook.with_floats(codes, vectors)

    def fit_now(self) -> None:
        """Code the waiting rows, with a new codec if they are as many as a bulk load needs."""
        self._waiting = None
        if not self._codebook.manifest.pinned and self._is_due(0, True):
            self._fit(np.empty((0, self._codebook.dim), np.float32), True)
        elif self._waiting and self._codebook.manifest.codecs:
            self.recode_waiting()

    def recode_waiting(self) -> None:
        """Code the waiting rows that the store's codecs suit, such as those that a killed fit has left."""
        if not self._adapter.is_busy() and self._fitting.acquire(blocking=False):
            try:
                self._waiting = self._recode(self._finder.waiting())
            finally:
                self._fitting.release()

    def renew_route(self, sample: Floats | None = None) -> None:
        """Fit a route to `sample` [n, dim] or the stored rows, where the database can change it and it is better."""
        search, route = self._adapter.routes, self._codebook.route
        if search is None or route is None or search.reroutes == "none" or route.kind not in ("full", "principal"):
            return
        is_full, codec = route.kind == Route.kind, self._codebook.route_codec
        if (is_full and search.reroutes != "any") or self._codebook.manifest.codec == "float32":
            return
        sample = self._stored_sample(choice.MAX_SAMPLE) if sample is None else sample
        rows = max(search.rough_count(), self._codebook.manifest.expected_rows or 0)
        if len(sample) < fitting.MIN_LOAD or (isinstance(route, PrincipalRoute) and choice.suits(route, sample, rows)):
            return
        width = route.width if search.reroutes == "same_width" else self._settings.route_width
        better = choice.choose_route(codec, sample, rows, width)
        if better.kind == Route.kind and (is_full or search.reroutes != "any"):
            return
        log.info("%s: giving every record a route of %d dimensions", self._adapter.location, better.width)
        spec, states = route_spec(better)
        self._reroute(replace(self._codebook.reload(), route=spec), states, better)

    def finish_rerouting(self) -> None:
        """Finish a change of the route that a kill has cut short."""
        if self._adapter.routes and self._adapter.routes.unfinished and (route := self._codebook.route):
            self._reroute(self._codebook.manifest, {}, route)

    def fitted_route(self, rows: int, width: int | None) -> Route:
        """A route for a copy of this store, which has that many rows."""
        return choice.choose_route(self._codebook.route_codec, self._stored_sample(choice.MAX_SAMPLE), rows, width)

    def _reroute(self, manifest: Manifest, states: States, route: Route) -> None:
        assert self._adapter.routes
        self._adapter.routes.reroute(manifest, states, lambda rows: self._codebook.routes_under(route, rows.codes))
        self._codebook.reload()

    def _is_due(self, arriving: int, is_bulk: bool) -> bool:
        if self.plan.is_fixed or self.plan.paying_rows == np.inf:
            return False
        if self._waiting is None:
            self._waiting = len(self._finder.waiting())
        return self._waiting + arriving >= max(self._enough(is_bulk), 2 * self._left)

    def _enough(self, is_bulk: bool) -> float:
        if is_bulk and not self._codebook.manifest.codecs:
            return fitting.MIN_SAMPLE if self.plan.is_named else max(fitting.MIN_LOAD, self.plan.paying_rows)
        return max(fitting.MIN_WAITING, self.plan.paying_rows)

    def _fit(self, arriving: Floats, is_bulk: bool) -> list[Code]:
        """Fit to the waiting rows, which it codes in place, and to those `arriving` [n, dim], whose codes it gives."""
        if self._adapter.is_busy() or not self._fitting.acquire(blocking=False):
            return [None] * len(arriving)
        try:
            known, ids = self._codebook.manifest.codecs, self._finder.waiting()
            is_fitted_elsewhere = self._codebook.reload().codecs != known
            if not is_fitted_elsewhere and len(ids) + len(arriving) < self._enough(is_bulk):  # some were replaced
                self._waiting = len(ids)
                return [None] * len(arriving)
            if not is_fitted_elsewhere:
                sample = np.vstack([self._floats(ids), sample_rows(arriving, fitting.MAX_SAMPLE)])
                self._choose(sample)
                self._measure_route(sample)
            self._waiting = self._recode(ids)
            codes = self._codebook.encode_suited(arriving)
            self._left = 0 if is_fitted_elsewhere else self._waiting + codes.count(None)
            return codes
        finally:
            self._fitting.release()

    def _choose(self, sample: Floats) -> None:
        """Save a new codec for `sample` [n, dim], or widen an old one's claim, unless neither keeps its recall."""
        location, coders = self._adapter.location, self._codebook.coders
        if len(sample) < fitting.MIN_SAMPLE:
            return
        try:
            if coders:
                room = self._codebook.manifest.code_size - TAG_BYTES
                new = self.plan.refit(sample, self._stored_sample(len(sample), coded=True), room)
            else:
                new = self.plan.fit(sample)
        except InputError as error:
            log.warning("%s: rows stay floats, as the codec cannot be fitted to them: %s", location, error)
            return
        trial, _ = self.plan.split(sample)
        is_full = len(coders) >= fitting.MAX_CODECS
        as_small = [coder for coder in coders if is_full or new is None or coder.size <= LARGER * new.coder.size]
        old = min(map(trial.run, as_small), key=lambda tried: tried.loss, default=None)
        tolerated = (new.loss if new else 0) + (self.plan.allowed_loss if is_full else fitting.REUSE_LOSS)
        if old and old.usual_error is not None and old.loss <= tolerated:
            usual = self._codebook.manifest.codecs[old.coder.tag.hex()].usual_error or old.usual_error
            raised = old.usual_error if is_full else min(old.usual_error, MAX_RAISE * usual)
            self._codebook.add(old._replace(usual_error=max(usual, raised)))
        elif new and not is_full:
            log.info("%s: fitted %s to %d rows", location, new.coder.codec.spec, len(sample))
            self._codebook.add(new, {RECODING: 1})
            if self.plan.stays_alone and self._codebook.route is None:
                self._codebook.update(lambda manifest: replace(manifest, pinned=True))
            if not coders:
                self.renew_route(sample)
                if advice := self._finder.advice():
                    log.warning("%s: %s", location, advice)
        else:
            log.warning("%s: %d rows stay floats, as no code would keep their recall", location, len(sample))

    def _measure_route(self, sample: Floats) -> None:
        """Tell every client how many candidates the route needs for rows like `sample` [n, dim], if that is more."""
        route, spec = self._codebook.route, self._codebook.manifest.route
        if spec and isinstance(route, PrincipalRoute) and len(sample) >= fitting.MIN_SAMPLE:
            growth = choice.Trial(route.codec, sample).measured(route).growth
            if growth > self._codebook.manifest.measures.get(spec.name, route.growth + GROWTH_NOISE):
                self._codebook.update(lambda now: replace(now, measures=now.measures | {spec.name: growth}))

    def _recode(self, ids: list[Id]) -> int:
        """Code those of the records that still wait, and now can be. Returns how many cannot."""
        left: set[Id] = set()

        def change(_: list[Id], stored: Rows) -> Edit:
            rows = stored.take([at for at, code in enumerate(stored.codes) if self._is_waiting(code)])
            vectors = as_floats([code for code in rows.codes if code], self._codebook.dim)
            route = self._codebook.route
            rows = Rows(rows.contents, self._codebook.encode_suited(vectors), route.of_rows(vectors) if route else None)
            left.update(id for id, code in zip(rows.ids, rows.codes, strict=True) if code is None)
            return Edit(rows.take([at for at, code in enumerate(rows.codes) if code]))

        for start in range(0, len(ids), SCAN_BATCH):
            self._finder.edit(ids[start : start + SCAN_BATCH], change)
        if RECODING in self._codebook.manifest.measures:
            self._codebook.update(
                lambda now: replace(now, measures={k: v for k, v in now.measures.items() if k != RECODING})
            )
        return len(left)

    def _is_waiting(self, code: Code) -> bool:
        return code is not None and code.startswith(FLOAT_TAG) and len(code) == TAG_BYTES + 4 * self._codebook.dim

    def _floats(self, ids: list[Id]) -> Floats:
        picked = sample_rows(np.arange(len(ids)), fitting.MAX_SAMPLE).tolist()
        stored = self._adapter.read([ids[position] for position in picked]).codes if ids else []
        return as_floats([code for code in stored if code and self._is_waiting(code)], self._codebook.dim)

    def _stored_sample(self, count: int, coded: bool = False) -> Floats:
        """Up to `count` decoded rows [n, dim]; with `coded`, none that waits."""
        codes = [code for code in self._finder.sample(count) if not (coded and code.startswith(FLOAT_TAG))]
        vectors = self._codebook.decode(codes)
        return np.asarray(vectors[np.vecdot(vectors, vectors) > 0])
