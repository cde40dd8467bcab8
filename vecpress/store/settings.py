"""What the user asked of a store: it decides a new store's manifest, and must agree with an existing one's."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Self, TypedDict, get_args

from numpy.typing import ArrayLike

from vecpress import codecs
from vecpress.adapters.backend import migrate_command
from vecpress.adapters.manifest import IndexKind, Manifest
from vecpress.arrays import MAX_DIM, MAX_K, Floats, Metric, as_vectors, checked_int
from vecpress.codecs import Codec
from vecpress.errors import InputError, MismatchError
from vecpress.index.vector_index import checked_recall
from vecpress.records import MigrationState, checked_value
from vecpress.store.coder import Coder
from vecpress.store.fitting import DEFAULT_CODEC

if TYPE_CHECKING:
    from vecpress.store.store import Store


class Options(TypedDict, total=False):
    """The keywords of `vecpress.open`. An existing store needs none of them, and refuses any that it contradicts.

    Attributes:
        codec: A spec such as "int4", which the store fits, or a fitted `Codec`, which it uses alone. By default
            `trellis`, of a size that follows from `recall`.
        refine: A finer codec, stored beside the first, for the final ranking.
        recall: The share of the true top ten that the store aims to keep, from 0.5 to 1. By default 0.95, with at
            least 4 bits a dimension.
        sample: Vectors [n, dim] to which a new store fits at once. Without them it fits itself to its rows.
        dim: The vectors' dimension. By default that of the sample, the codec or the first vectors.
        metric: "cosine", which is the default, "dot" or "l2".
        model: The embedding model's name. Another is refused later.
        index: "memory" searches an index in this process, and "database" the database's own index of routes. By
            default "memory" wherever vecpress can see every write.
        route_width: With index="database", the dimensions that the database indexes.
        expected_rows: The size for which a route is chosen, and for which fitting to `sample` must pay.
        candidates: How many codes a search reranks. By default they grow with k, with the store and with need.
        create: False refuses a store that does not exist.
        read_only: True refuses every write, and leaves the store's files as they are.
        migration: Used by `migrate`: marks a new store as unfinished, and opens one that is.
        carried: Used by `migrate` and the drop-in clients: a new store's `Manifest.carried`.
        like: Used by `migrate` and `save`: a store whose choices and codecs a new one takes over.
    """

    codec: Codec | str | None
    refine: Codec | str | None
    recall: float | None
    sample: ArrayLike | None
    dim: int | None
    metric: Metric | None
    model: str | None
    index: IndexKind | None
    route_width: int | None
    expected_rows: int | None
    candidates: int | None
    create: bool
    read_only: bool
    migration: MigrationState | None
    carried: Mapping[str, Any] | None
    like: "Store | None"


@dataclass(frozen=True)
class Settings:
    """The checked options. None leaves the choice to the store."""

    codec: Codec | str | None
    refine: Codec | str | None
    recall: float | None
    dim: int | None
    metric: Metric | None
    model: str | None
    index: IndexKind | None
    route_width: int | None
    expected_rows: int | None
    candidates: int | None
    migration: MigrationState | None
    carried: Mapping[str, Any] | None

    @classmethod
    def of(cls, options: Options) -> tuple[Self, Floats | None]:
        """The settings, with the dimension and metric that a `Codec` or the sample implies, and the sample [n, dim]."""
        if unknown := options.keys() - Options.__annotations__.keys():
            raise InputError(f"unknown option {min(unknown)!r}; a store takes {', '.join(Options.__annotations__)}")
        given: dict[str, Any] = {name: options.get(name) for name in cls.__dataclass_fields__}
        for name, most in ("dim", MAX_DIM), ("route_width", MAX_DIM), ("expected_rows", 2**48), ("candidates", MAX_K):
            given[name] = None if given[name] is None else checked_int(name, given[name], 1, most)
        for name, choices in ("metric", get_args(Metric)), ("index", get_args(IndexKind)):
            if given[name] not in (None, *choices):
                raise InputError(f"the {name} must be one of {', '.join(choices)}; got {given[name]!r}")
        if not isinstance(given["model"], str | None):
            raise InputError(f"model must be the embedding model's name, not {type(given['model']).__name__}")
        given["recall"] = None if given["recall"] is None else checked_recall(given["recall"])
        given["carried"] = checked_value(given["carried"])
        for choice in (given["codec"], given["refine"]):
            if isinstance(choice, Codec):
                codecs.codec(choice, given["dim"], given["metric"])
                given.update(dim=choice.dim, metric=choice.metric)
            elif choice is not None:
                codecs.check_spec(choice)
        sample = None
        if (values := options.get("sample")) is not None:
            sample = as_vectors(values, given["dim"], name="sample")
            if not sample.size:
                raise InputError("the sample is empty")
            given["dim"] = sample.shape[1]
        return cls(**given), sample

    @property
    def needs_routes(self) -> bool:
        """Whether an option makes sense only with index="database"."""
        spec = _spec(self.codec)
        return self.route_width is not None or (spec is not None and codecs.parse_spec(spec)[0] == "routed")

    def over(self, manifest: Manifest) -> Manifest:
        """The manifest of a store that has no dimension yet, with these choices in place of its own."""
        chosen: dict[str, Any] = {"codec": _spec(self.codec), "refine": _spec(self.refine)}
        chosen |= {name: getattr(self, name) for name in ("recall", "metric", "model", "expected_rows")}
        return replace(manifest, **{name: choice for name, choice in chosen.items() if choice is not None})

    def check(self, stored: Manifest, location: str) -> None:
        """Refuse a store that is not what was asked for. Its codecs are checked by `check_codecs`."""
        if stored.migration is not None and self.migration is None:
            raise MismatchError(
                f"{location} is the target of an unfinished migration and lacks records. "
                "Run the same vecpress migrate command again to finish it"
            )
        if self.index == "database" != stored.index:
            raise _differs(location, "no routes", "--index", "database")
        if stored.dim is None:
            return
        for what, asked, held in ("dimension", self.dim, stored.dim), ("model", self.model, stored.model):
            if asked is not None and held is not None and asked != held:
                raise MismatchError(
                    f"{location} holds vectors of {what} {held!r}, not {asked!r}. Embed the documents again, then "
                    f"run: {migrate_command('NEW_VECTORS', target=f'{location}-new')}"
                )
        if self.metric not in (None, stored.metric):
            raise _differs(location, f"the metric {stored.metric}", "--metric", str(self.metric))
        if stored.route and self.route_width not in (None, stored.route.width):
            raise _differs(location, f"routes of width {stored.route.width}", "--route-width", str(self.route_width))

    def check_codecs(self, stored: Manifest, coders: list[Coder], location: str) -> None:
        """Refuse a store unless it has, or plans to fit, the codecs that were asked for."""
        fitted = [coder.codec for coder in coders], [coder.refine for coder in coders if coder.refine]
        asked = zip(
            ("--codec", "--refine"), (self.codec, self.refine), (stored.codec, stored.refine), fitted, strict=True
        )
        for flag, choice, planned, held in asked:
            if choice is None:
                continue
            wanted = codecs.codec(choice, stored.dim, stored.metric)
            specs = [each.spec for each in held]
            if planned or flag == "--codec":
                planned = planned or DEFAULT_CODEC
                specs.append(planned if specs or planned == wanted.spec else codecs.codec(planned, stored.dim).spec)
            if wanted.spec not in specs:
                raise _differs(location, f"the codec {specs[0]}" if specs else "no refining codec", flag, wanted.spec)
            if wanted.is_fitted and wanted not in held:
                raise _differs(location, f"another fit of {wanted.spec}", flag, wanted.spec)


def _spec(choice: Codec | str | None) -> str | None:
    return choice.spec if isinstance(choice, Codec) else choice


def _differs(location: str, held: str, flag: str, value: str) -> MismatchError:
    return MismatchError(
        f"{location} has {held}, not the {flag[2:]} {value} that was passed. Leave that argument out to open it as it "
        f"is, or convert it: {migrate_command(location, flag, value)}"
    )
