"""A target that is not empty. It is never written to, but it may be the result of the same command."""

from pathlib import Path

from vecpress import codecs
from vecpress.adapters.locations import Location
from vecpress.codecs import Codec
from vecpress.errors import VecpressError
from vecpress.migration.readback import Readback
from vecpress.migration.reports import Verification
from vecpress.migration.sources import DATABASES, holds_plain_collection
from vecpress.migration.survey import Survey
from vecpress.migration.targets.base import PLAIN, Choices, Target
from vecpress.sources.base import Source


class FinishedTarget(Target):
    """Passes if it holds exactly the source's records, in the way that was asked for. Anything else is refused."""

    was_finished = True

    def __init__(self, location: Location, choices: Choices) -> None:
        super().__init__(location, choices)
        try:
            self._readback = Readback.open(self.location)
        except VecpressError:
            raise self._not_empty() from None

    def admit(self, source: Source, leaves_behind: bool) -> None:
        held, store, choices = self._readback.source, self._readback.store, self.choices
        header = getattr(held, "header", None) or {}
        is_plain = self.location.kind in DATABASES and holds_plain_collection(self.location)
        if not (store or header) or (is_plain and choices.codec != PLAIN):
            raise self._not_empty()
        if len(held) > len(source) or (len(held) < len(source) and not leaves_behind) or held.dim != source.dim:
            raise self._not_empty(f"it holds {len(held):,} records of {held.dim:,} dimensions")
        description = store and store.description
        self.codec = description.codec if description else held.codec or codecs.codec("float32", held.dim, held.metric)
        self.refine = description.refine if description else None
        if choices.codec == PLAIN and self.location.kind in DATABASES and not is_plain:
            raise self._not_empty("it is no plain collection")
        self._require_codec("codec", "float32" if choices.codec == PLAIN else choices.codec, self.codec)
        self._require_codec("refine", choices.refine, self.refine)
        self._require("layout", choices.layout, header.get("layout"))
        self._require("route-width", choices.route_width, description and description.route and description.route.width)
        self._require("model", None if is_plain else choices.model, held.model)

    def prepare(self, survey: Survey) -> None:
        self._require("metric", survey.metric, self._readback.source.metric)

    def copy(self, survey: Survey) -> None:
        self.resumed = survey.count

    def read_back(self) -> Readback:
        return self._readback

    def finish(self, verification: Verification) -> list[Path]:
        if not verification.intact:
            raise self._not_empty(f"it differs from the source: {verification.problems[0]}")
        return getattr(self._readback.source, "files", [])

    def close(self) -> None:
        self._readback.close()

    def _require_codec(self, option: str, choice: Codec | str | None, held: Codec | None) -> None:
        if choice is not None:
            asked = codecs.codec(choice, self.codec.dim, self.codec.metric)
            self._require(option, asked.spec, held and held.spec)
            if asked.is_fitted and asked != held:
                raise self._not_empty(f"it has another fit of {asked.spec}")

    def _require(self, option: str, asked: object, held: object) -> None:
        if asked not in (None, held):
            raise self._not_empty(f"it was not made with --{option} {asked}")
