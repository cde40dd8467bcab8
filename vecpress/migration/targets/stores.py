"""A store, or a database's plain collection, as a target."""

from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np

from vecpress import codecs, store
from vecpress.adapters.connecting import connect
from vecpress.adapters.locations import Location
from vecpress.codecs import Codec
from vecpress.codecs.trellis import MAX_FITTED_DIM
from vecpress.errors import MismatchError
from vecpress.evaluation.trials import MIN_ROWS_TO_FIT, fitted
from vecpress.migration.batches import take
from vecpress.migration.comparison import Comparison
from vecpress.migration.readback import Readback
from vecpress.migration.reports import Verification
from vecpress.migration.sources import DATABASES, StoreSource
from vecpress.migration.survey import Survey
from vecpress.migration.targets.base import PLAIN, Choices, Target


class StoreTarget(Target):
    """From its creation until `finish`, the store carries a note of the run, and refuses to be opened."""

    def __init__(self, location: Location, choices: Choices) -> None:
        super().__init__(location, choices)
        in_database = location.kind in DATABASES
        self._refuse("layout", *(("refine", "route_width") if choices.codec == PLAIN else ()))
        self._refuse(*() if in_database else ("route_width",))
        self._adapter_options = {"plain": True} if in_database and choices.codec == PLAIN else {}
        self._store: store.Store | None = None
        self.is_occupied = self._look()

    def _look(self) -> bool:
        """Note what an earlier run left, and say whether anything else is there."""
        location = self.location
        if location.kind not in DATABASES and location.path and _holds_other_files(location.path):
            return True
        with closing(connect(location, **self._adapter_options)) as adapter:
            try:
                self._existing = adapter.load()
            except MismatchError:  # plain, where a store was asked for, or the other way round
                return True
            self._earlier_run = self._existing and self._existing.migration
            return bool(not self._earlier_run and (self._existing or adapter.load_plan()) and adapter.count(None))

    def prepare(self, survey: Survey) -> None:
        if self.location.kind == "chroma" and self._adapter_options:
            self._require_vectors(survey)
        self._store = self._open(survey)
        assert self._store.codec is not None
        self.codec, self.refine = self._store.codec, self._store.refine

    def copy(self, survey: Survey) -> None:
        opened = self._opened
        # Records that are there already are compared, not trusted: a kill may have cut a write short.
        unchecked = len(opened)
        comparison = Comparison(survey, self.read_back()) if unchecked else None
        for batch in survey.batches_to_copy():
            if comparison and unchecked > 0:
                differing = comparison.differences(batch)
                self.resumed += len(batch) - len(differing)
                unchecked -= len(batch) - list(differing.values()).count("missing")
                batch = take(batch, np.array([id in differing for id in batch.ids]))
            if len(batch):
                opened.write(batch)
        survey.progress("Indexing", 0, None)
        opened.optimize()

    def _open(self, survey: Survey) -> store.Store:
        choices = self.choices
        codec, refine = "float32" if choices.codec == PLAIN else choices.codec, choices.refine
        model = choices.model or survey.source.model
        asked = {"codec": _name(codec), "refine": _name(refine), "metric": survey.metric, "model": model}
        run = {"source": survey.digest, "options": asked | {"route_width": choices.route_width}}
        if self._earlier_run:
            self._check_same(run, self._earlier_run)
        options: dict[str, Any] = {"dim": survey.dim, "metric": survey.metric, "model": model, "migration": run}
        if self._existing is None:
            survey.progress("Fitting", 0, None)
            enough = len(survey.sample) >= MIN_ROWS_TO_FIT
            default = codecs.default_spec(fitted=enough and survey.dim <= MAX_FITTED_DIM)
            codec = fitted(codec or default, survey.sample, survey.metric)
            refine = refine and fitted(refine, survey.sample, survey.metric)
            self._require_room(survey, codec.code_size)
            if enough and not self._adapter_options:
                options |= {"sample": survey.sample, "expected_rows": survey.vector_count}
        options |= {"codec": codec, "refine": refine, "route_width": choices.route_width} | self._adapter_options
        if self.location.kind == "qdrant":  # payload indexes, and on a server shards and replicas
            settings = getattr(survey.source, "settings", {})
            options |= {
                name: value for name, value in settings.items() if self.location.url or name == "payload_indexes"
            }
        opened = store.open(self.location, **options)
        try:
            if self._existing is None and opened.migration != run:
                raise self._not_empty()  # another process created it meanwhile
            if choices.restart:
                opened.clear()
            if opened.migration != run:
                opened.save_migration(run)
        except BaseException:
            opened.close()
            raise
        return opened

    def _check_same(self, run: dict[str, Any], earlier: dict[str, Any]) -> None:
        if run["options"] != earlier.get("options"):
            began = ", ".join(f"{key} {value or 'left out'}" for key, value in earlier.get("options", {}).items())
            raise MismatchError(
                f"{self.location} holds an unfinished migration with other options ({began}). "
                "Use those, or choose another target"
            )
        if run["source"] != earlier["source"] and not self.choices.restart:
            raise MismatchError(
                f"the source has changed since the unfinished migration into {self.location} began, or is another "
                "one. To empty the target and begin again, pass --restart"
            )

    def read_back(self) -> Readback:
        return Readback(StoreSource(self._opened))

    def finish(self, verification: Verification) -> list[Path]:
        if verification.intact:
            self._opened.save_migration(None)
        return []

    def close(self) -> None:
        if self._store is not None:
            self._store.close()

    @property
    def _opened(self) -> store.Store:
        assert self._store is not None
        return self._store


def _holds_other_files(folder: Path) -> bool:
    """Hidden files don't count, nor what a kill left of a store's creation."""
    from vecpress.adapters.local.database import FILE_NAME

    names = [path.name for path in folder.glob("*")]
    return FILE_NAME not in names and not all(name.startswith((".", FILE_NAME, "lost+found")) for name in names)


def _name(codec: Codec | str | None) -> str | None:
    return f"{codec.spec} {codec.fingerprint[:16]}" if isinstance(codec, Codec) else codec
