"""What the user asked of a store: it decides a new store's description, and must agree with an existing one's."""

from dataclasses import dataclass, replace
from typing import Any, Self, TypedDict, get_args

from numpy.typing import ArrayLike

from vecpress import codecs
from vecpress.adapters.description import Description, MigrationState
from vecpress.adapters.protocol import migrate_command
from vecpress.arrays import MAX_DIM, Floats, Metric, as_vectors, checked_int
from vecpress.codecs import Codec
from vecpress.codecs.trellis import MAX_FITTED_DIM
from vecpress.errors import InputError, MismatchError, NotFittedError
from vecpress.routing.choice import choose_route

MIN_ROWS_TO_FIT = 1000  # a bulk load of fewer says too little about the rows to come
MIN_ROWS_IF_NEEDED = 256  # but it beats a refusal, for a codec that cannot work unfitted


class Options(TypedDict, total=False):
    """The keywords of `vecpress.open`. An existing store needs none of them, and refuses any that it contradicts."""

    codec: Codec | str | None
    refine: Codec | str | None  # a finer codec, stored beside the first, for the final ranking
    sample: ArrayLike | None  # vectors [n, dim] to which a new store fits its codecs and its route
    dim: int | None
    metric: Metric | None
    model: str | None  # the embedding model's name
    route_width: int | None
    expected_rows: int | None  # for the choice of route
    candidates: int | None  # how many a search reranks
    create: bool  # False refuses a store that does not exist
    migration: MigrationState | None  # marks a new store as unfinished, and opens one that is


@dataclass(frozen=True)
class Settings:
    """The options that shape a description. None leaves the choice to the store."""

    codec: Codec | str | None = None
    refine: Codec | str | None = None
    dim: int | None = None
    metric: Metric | None = None
    model: str | None = None
    route_width: int | None = None
    expected_rows: int | None = None
    migration: MigrationState | None = None

    @classmethod
    def of(cls, options: Options) -> Self:
        """Checked as far as they can be without a vector, with the dimension and metric that a `Codec` implies."""
        given: dict[str, Any] = {name: options.get(name) for name in cls.__dataclass_fields__}
        for name, limit in ("dim", MAX_DIM), ("route_width", MAX_DIM), ("expected_rows", 2**48):
            given[name] = optional_count(name, given[name], limit)
        if given["metric"] not in (None, *get_args(Metric)):
            raise InputError(f"the metric must be one of {', '.join(get_args(Metric))}; got {given['metric']!r}")
        if not isinstance(given["model"], str | None):
            raise InputError(f"model must be the embedding model's name, not {type(given['model']).__name__}")
        for choice in (given["codec"], given["refine"]):
            if isinstance(choice, Codec):
                codecs.codec(choice, given["dim"], given["metric"])
                given.update(dim=choice.dim, metric=choice.metric)
            elif choice is not None:
                codecs.check_spec(choice)
        return cls(**given)

    @property
    def plan(self) -> dict[str, Any]:
        """The choices that a store keeps until its first vector."""
        return {name: getattr(self, name) for name in ("codec", "refine", "metric", "model", "migration")}

    def following(self, plan: dict[str, Any]) -> Self:
        """With the choices left open filled in from an earlier plan. No vector is bound by that plan yet."""
        return replace(self, **{name: plan.get(name) for name, choice in self.plan.items() if choice is None})

    def describe(self, dim: int, sample: Floats | None, with_route: bool) -> Description:
        """The description of a new store, fitted to `sample` [n, dim] if there is one."""
        default = codecs.default_spec(fitted=sample is not None and dim <= MAX_FITTED_DIM)
        codec = self._ready(self.codec or default, dim, sample)
        return Description(
            codec=codec,
            refine=self._ready(self.refine, dim, sample) if self.refine else None,
            route=choose_route(codec, sample, self.expected_rows, self.route_width) if with_route else None,
            model=self.model,
            migration=self.migration,
        )

    def would_fit(self, rows: int, dim: int) -> bool:
        """Whether a bulk load of that size serves as the sample."""
        needed = any(
            not codecs.codec(choice, dim, self.metric).is_ready for choice in (self.codec, self.refine) if choice
        )
        return rows >= (MIN_ROWS_IF_NEEDED if needed else MIN_ROWS_TO_FIT)

    def checked_sample(self, sample: ArrayLike | None) -> Floats | None:
        if sample is None:
            return None
        rows = as_vectors(sample, self.dim, name="sample")
        if not rows.size:
            raise InputError("the sample is empty")
        return rows

    def check(self, stored: Description, location: str) -> None:
        """Refuse a store that is not what was asked for."""
        self.check_finished(stored.migration, location)
        for what, asked, held in ("dimension", self.dim, stored.dim), ("model", self.model, stored.model):
            if asked is not None and held is not None and asked != held:
                raise MismatchError(
                    f"{location} holds vectors of {what} {held!r}, not {asked!r}. Embed the documents again, then "
                    f"run: {migrate_command('NEW_VECTORS', target=f'{location}-new')}"
                )
        if self.metric not in (None, stored.metric):
            raise _differs(location, f"the metric {stored.metric}", "--metric", str(self.metric))
        for flag, choice, codec in ("--codec", self.codec, stored.codec), ("--refine", self.refine, stored.refine):
            if choice is None:
                continue
            wanted = codecs.codec(choice, stored.dim, stored.metric)
            if codec is None or wanted.spec != codec.spec:
                raise _differs(location, f"the codec {codec.spec}" if codec else "no refining codec", flag, wanted.spec)
            if wanted.is_fitted and wanted != codec:
                raise _differs(location, f"another fit of {codec.spec}", flag, wanted.spec)
        if stored.route and self.route_width not in (None, stored.route.width):
            raise _differs(location, f"routes of width {stored.route.width}", "--route-width", str(self.route_width))

    def check_finished(self, migration: MigrationState | None, location: str) -> None:
        if migration is not None and self.migration is None:
            raise MismatchError(
                f"{location} is the target of an unfinished migration and lacks records. "
                "Run the same vecpress migrate command again to finish it"
            )

    def _ready(self, choice: Codec | str, dim: int, sample: Floats | None) -> Codec:
        codec = codecs.codec(choice, dim, self.metric)
        is_too_wide = codec.is_ready and dim > MAX_FITTED_DIM
        if sample is not None and codec.learns and not codec.is_fitted and not is_too_wide:
            codec = codec.fit(sample)
        if not codec.is_ready:
            raise NotFittedError(
                f"the codec {codec.spec} must be fitted first: pass sample= (some thousands of your vectors) when you "
                f"create the store, or begin with one bulk load of at least {MIN_ROWS_IF_NEEDED} vectors"
            )
        return codec


def optional_count(name: str, value: Any, limit: int) -> int | None:
    return None if value is None else checked_int(name, value, 1, limit)


def _differs(location: str, held: str, flag: str, value: str) -> MismatchError:
    return MismatchError(
        f"{location} has {held}, not the {flag[2:]} {value} that was passed. Leave that argument out to open it as it "
        f"is, or convert it: {migrate_command(location, flag, value)}"
    )
