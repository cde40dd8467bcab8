"""A store's codebook: its manifest, and the codecs and the route that the manifest names."""

import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import chain

import numpy as np

from vecpress.adapters.manifest import Manifest, RouteSpec, States
from vecpress.adapters.protocol import Adapter, StaleManifestError
from vecpress.adapters.rows import FLOAT_TAG, TAG_BYTES, Code, tagged
from vecpress.arrays import Bytes, Floats, Ints, Mask
from vecpress.codecs import Codec
from vecpress.errors import FormatError, MismatchError
from vecpress.records import Id
from vecpress.routing.routes import Route, load_route
from vecpress.store import fitting
from vecpress.store.coder import Coder

MAX_DAMAGED = 1000  # ids kept for `Store.info`
log = logging.getLogger(__name__)


class Codebook:
    """Turns vectors into stored codes and back, whichever of the store's codecs they have. Threads may share it."""

    def __init__(self, adapter: Adapter, manifest: Manifest) -> None:
        self._adapter, self.manifest = adapter, manifest
        self._coders: dict[bytes, Coder] = {}
        self._route: tuple[RouteSpec, Route] | None = None
        self._errors: dict[str, Floats] = {}  # by codec: those of the last rows that it was tried on, the latest first
        self.damaged: dict[Id, None] = {}  # the records whose codes were found unreadable

    def reload(self) -> Manifest:
        """Take up what other handles have saved."""
        manifest = self._adapter.load()
        if manifest is None:
            raise StaleManifestError(f"the store {self._adapter.location} has been deleted")
        if manifest.uid != self.manifest.uid and self.manifest.dim:
            raise MismatchError(f"{self._adapter.location} was replaced by another store; open it again")
        if manifest.uid != self.manifest.uid or self.manifest.dim not in (None, manifest.dim):
            raise StaleManifestError(f"{self._adapter.location} was rolled back or replaced; repeat the call")
        self.manifest = manifest
        return manifest

    def update(self, change: Callable[[Manifest], Manifest], states: States | None = None) -> None:
        """Save what `change` makes of the manifest as it stands now, after the new `states` that it may name."""
        with self._adapter.transaction(write=True):
            before = self.reload()
            manifest = change(before)
            if manifest != before:
                self._adapter.save(manifest, states or {})
        self.manifest = manifest

    def add(self, fit: fitting.Fit, measures: Mapping[str, float] = {}) -> None:
        """Save a codec, or what has been measured of it anew, and any `measures`. Only then may rows have its tag."""
        coder, name, spec = fit.coder, fit.coder.tag.hex(), fit.spec
        if (known := self._coders.get(coder.tag)) and known.parts != coder.parts:
            raise MismatchError(f"{self._adapter.location} has another codec under the tag {name}")
        states = {} if name in self.reload().codecs else {name: coder.to_state()}
        self.update(
            lambda now: replace(now, codecs=now.codecs | {name: spec}, measures={**now.measures, **measures}), states
        )
        self.keep(coder)

    def adopt(self, source: "Codebook", codes: Sequence[Code]) -> None:
        """Save those codecs of another store that its `codes` need."""
        for coder, _, _ in source.by_coder(codes):
            if coder.tag != FLOAT_TAG and coder.tag.hex() not in self.manifest.codecs:
                spec = source.manifest.codecs.get(coder.tag.hex())
                self.add(fitting.Fit(coder, spec.usual_error, spec.loss or 0) if spec else fitting.Fit(coder))

    def keep(self, coder: Coder) -> None:
        """Spare a coder that has just been saved its loading."""
        self._coders.setdefault(coder.tag, coder)

    @property
    def dim(self) -> int:
        assert self.manifest.dim is not None
        return self.manifest.dim

    @property
    def coders(self) -> list[Coder]:
        """Those that the manifest lists, the oldest first."""
        coders = [self.coder(bytes.fromhex(name)) for name in self.manifest.codecs]
        if None in coders:
            raise FormatError(f"{self._adapter.location} is damaged: the state of one of its codecs is missing")
        return [coder for coder in coders if coder]

    @property
    def codecs(self) -> list[Codec]:
        """The first codec of each of `coders`."""
        return [coder.codec for coder in self.coders]

    @property
    def loaded(self) -> list[Coder]:
        """Those that take memory."""
        return list(self._coders.values())

    def coder(self, tag: bytes) -> Coder | None:
        """The coder of a stored code's tag, which another client may just have fitted. None if there is none."""
        if known := self._coders.get(tag):
            return known
        if len(tag) < TAG_BYTES:
            return None
        if self.manifest.dim is None or (tag != FLOAT_TAG and tag.hex() not in self.manifest.codecs):
            self.reload()
        if self.manifest.dim is None:
            return None
        if tag == FLOAT_TAG:
            return self._coders.setdefault(tag, Coder.for_floats(self.dim, self.manifest.metric))
        if (state := self._adapter.read_state(tag.hex())) is None:
            return None
        coder = Coder.from_state(tag, state)
        if any((part.dim, part.metric) != (self.dim, self.manifest.metric) for part in coder.parts):
            raise FormatError(f"{self._adapter.location} is damaged: a codec contradicts its manifest")
        return self._coders.setdefault(tag, coder)

    @property
    def route(self) -> Route | None:
        """None unless the database indexes routes."""
        spec = self.manifest.route
        if spec is None:
            return None
        if self._route is None or self._route[0] != spec:
            if spec.kind == Route.kind:
                self._route = spec, Route(self.route_codec)
            elif (state := self._adapter.read_state(spec.name)) is None:
                raise FormatError(f"{self._adapter.location} is damaged: the state of its route is missing")
            else:
                self._route = spec, load_route(state, self.route_codec)
        if self._route[1].width != spec.width:
            raise FormatError(f"{self._adapter.location} is damaged: its route contradicts its manifest")
        return self._route[1]

    @property
    def route_codec(self) -> Codec:
        """A route serves all codecs, unless there is only one, which may change the vectors or bring its own."""
        return self.codecs[0] if self.manifest.pinned else Coder.for_floats(self.dim, self.manifest.metric).codec

    def encode(self, vectors: Floats) -> list[bytes]:
        """The stored codes of checked `vectors` [n, dim]. Those that no codec suits stay floats."""
        return self.with_floats(self.encode_suited(vectors), vectors)

    def encode_suited(self, vectors: Floats) -> list[Code]:
        """The same, with None for the rows that no codec suits."""
        manifest = self.manifest
        if manifest.pinned:
            coder = self.coders[0]
            return list(tagged(coder.tag, coder.encode(vectors)))
        codes: list[Code] = [None] * len(vectors)
        left = np.arange(len(vectors))
        for name, spec in reversed(manifest.codecs.items()):
            if spec.usual_error is None or not len(left) or not (suiting := self.coder(bytes.fromhex(name))):
                continue
            rows = vectors if len(left) == len(vectors) else vectors[left]
            encoded = suiting.encode(rows)
            errors = suiting.errors(rows, encoded)
            earlier = self._errors.get(name, errors[:0])
            suits = fitting.suited(errors, spec.usual_error, earlier)
            self._errors[name] = np.append(errors[: -fitting.CONTEXT_ROWS - 1 : -1], earlier)[: fitting.CONTEXT_ROWS]
            if len(left) == len(vectors) and suits.all():
                return list(tagged(suiting.tag, encoded))
            for position, code in zip(left[suits].tolist(), tagged(suiting.tag, encoded[suits]), strict=True):
                codes[position] = code
            left = left[~suits]
        return codes

    @staticmethod
    def with_floats(codes: list[Code], vectors: Floats) -> list[bytes]:
        """`codes`, with the rows of `vectors` [n, dim] themselves in place of each None."""
        return [code or FLOAT_TAG + vectors[row].tobytes() for row, code in enumerate(codes)]

    def by_coder(self, codes: Sequence[Code]) -> Iterator[tuple[Coder, Ints, Bytes]]:
        """Each coder, the positions [m] of its codes, and those codes [m, size]. Damaged codes are left out."""
        first = codes[0] if codes else None
        if first and None not in codes and len(set(map(len, codes))) == 1:  # type: ignore[arg-type]
            matrix = np.frombuffer(bytearray().join(codes), np.uint8).reshape(len(codes), -1)  # type: ignore[arg-type]
            coder = self.coder(first[:TAG_BYTES])
            if (
                coder
                and len(first) == TAG_BYTES + coder.size
                and matrix[:, :TAG_BYTES].tobytes() == coder.tag * len(codes)
            ):
                yield coder, np.arange(len(codes)), matrix[:, TAG_BYTES:]
                return
        groups: dict[tuple[bytes, int], list[int]] = {}
        for position, code in enumerate(codes):
            if code:
                groups.setdefault((code[:TAG_BYTES], len(code)), []).append(position)
        for (tag, length), positions in groups.items():
            if (coder := self.coder(tag)) and length == TAG_BYTES + coder.size:
                data = bytearray().join(codes[position] or b"" for position in positions)
                yield coder, np.array(positions), np.frombuffer(data, np.uint8).reshape(-1, length)[:, TAG_BYTES:]

    def decode(self, codes: Sequence[Code]) -> Floats:
        """The best estimates [n, dim] of the vectors behind stored codes; NaN for None and for a damaged code."""
        parts = [(at, coder.finest.decode(coder.finest_part(found))) for coder, at, found in self.by_coder(codes)]
        if len(parts) == 1 and len(parts[0][0]) == len(codes):
            return parts[0][1]
        vectors = np.full((len(codes), self.manifest.dim or 0), np.nan, np.float32)
        for positions, decoded in parts:
            vectors[positions] = decoded
        return vectors

    def score(self, queries: Floats, codes: Sequence[Code]) -> Floats:
        """The scores [n_queries, n] of stored codes, by their finest codecs; -inf for None and for a damaged code."""
        scores = np.full((len(queries), len(codes)), -np.inf, np.float32)
        for coder, positions, found in self.by_coder(codes):
            scores[:, positions] = coder.finest.score(queries, coder.finest_part(found))
        return scores

    def score_each(self, queries: Floats, codes: Sequence[Sequence[Code]]) -> list[Floats]:
        """The same, for each of `queries` [n_queries, dim] against codes of its own."""
        counts = [len(own) for own in codes]
        owners = np.arange(len(queries)).repeat(counts)
        scores = np.full(len(owners), -np.inf, np.float32)
        for coder, positions, found in self.by_coder(list(chain.from_iterable(codes))):
            query = owners[positions]
            place = np.arange(len(query)) - query.searchsorted(query)
            padded = np.zeros((len(queries), place.max() + 1, coder.finest.code_size), np.uint8)
            padded[query, place] = coder.finest_part(found)
            scores[positions] = coder.finest.score_candidates(queries, padded)[query, place]
        return np.split(scores, np.cumsum(counts[:-1], dtype=np.intp))

    def encode_like(self, vectors: Floats, codes: Sequence[Code]) -> list[Code]:
        """`vectors` [n, dim], each by the codec of its one of the stored `codes`; None where that gives no codec."""
        fresh: list[Code] = [None] * len(codes)
        for coder, positions, _ in self.by_coder(codes):
            for position, code in zip(
                positions.tolist(), tagged(coder.tag, coder.encode(vectors[positions])), strict=True
            ):
                fresh[position] = code
        return fresh

    def routes_of(self, codes: Sequence[Code]) -> Floats | None:
        """The routes [n, width] of stored codes, with zeros for those without a vector; None if there is no route."""
        return self.routes_under(route, codes) if (route := self.route) else None

    def routes_under(self, route: Route, codes: Sequence[Code]) -> Floats:
        vectors = self.decode(codes)
        readable = ~np.isnan(vectors[:, 0])
        return spread(route.of_rows(vectors[readable]), readable)

    def note_damage(self, ids: Sequence[Id], codes: Sequence[Code], unread: Mask) -> None:
        """Report the records that have a code although it could not be read, each once."""
        for position in np.flatnonzero(unread).tolist():
            if codes[position] is not None and ids[position] not in self.damaged and len(self.damaged) < MAX_DAMAGED:
                self.damaged[ids[position]] = None
                log.warning("%s: searches skip id %r, whose code is damaged", self._adapter.location, ids[position])


def spread(present: Floats, has_vector: Mask) -> Floats:
    """`present` [m, width] in the places of `has_vector` [n] that are true, with zeros between."""
    if len(present) == len(has_vector):
        return present
    whole = np.zeros((len(has_vector), present.shape[1]), np.float32)
    whole[has_vector] = present
    return whole
