"""The life of a store: opening or creating it, what it says of itself, and closing it."""

import threading
from dataclasses import replace
from typing import Any, Self, Unpack

from vecpress.adapters.description import Description, MigrationState
from vecpress.adapters.protocol import Adapter
from vecpress.arrays import MAX_K, Floats, Metric
from vecpress.codecs import Codec
from vecpress.errors import InputError, StorageError, UnsupportedError
from vecpress.store.settings import Options, Settings, optional_count


class Handle:
    """The part of `Store` that touches no record. Unless an option tells the dimension, the first vectors do."""

    def __init__(self, adapter: Adapter, **options: Unpack[Options]) -> None:
        self.adapter = adapter
        self._description: Description | None = None
        self._planned = self._closed = False
        self._creating = threading.Lock()
        try:
            self._settings = Settings.of(options)
            self._candidates = optional_count("candidates", options.get("candidates"), MAX_K)
            sample = self._settings.checked_sample(options.get("sample"))
            if sample is not None:
                self._settings = replace(self._settings, dim=sample.shape[1])
            if self.description is None:
                self._begin(sample, options.get("create", True))
        except BaseException:
            adapter.close()
            raise

    @property
    def description(self) -> Description | None:
        """How the store's codes are read; None until its dimension is known."""
        if self._closed:
            raise StorageError(f"the store {self.location} is closed")
        if self._description is None and (stored := self.adapter.load()):
            self._settings.check(stored, self.location)
            self._description = stored
        return self._description

    @property
    def location(self) -> str:
        return self.adapter.location

    @property
    def codec(self) -> Codec | None:
        return self.description.codec if self.description else None

    @property
    def refine(self) -> Codec | None:
        return self.description.refine if self.description else None

    @property
    def dim(self) -> int | None:
        return self.description.dim if self.description else None

    @property
    def metric(self) -> Metric:
        return (self.description or self._settings).metric or "cosine"

    @property
    def model(self) -> str | None:
        return (self.description or self._settings).model

    @property
    def migration(self) -> MigrationState | None:
        """The state of the migration that is still filling this store, if one is."""
        return (self.description or self._settings).migration

    def save_migration(self, state: MigrationState | None) -> None:
        """Record a migration's progress; None marks the store as finished."""
        self._settings = replace(self._settings, migration=state if state is not None else self._settings.migration)
        if description := self.description:
            self.adapter.save_migration(state)
            self._description = replace(description, migration=state)
        else:
            self._settings = replace(self._settings, migration=state)
            self.adapter.save_plan(self._settings.plan)

    def close(self) -> None:
        """Release the store. Writes do not wait for this to become durable."""
        if not self._closed:
            self._closed = True
            self.adapter.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.location}>"

    def __reduce__(self) -> Any:
        raise UnsupportedError("a store cannot be pickled; pass its location to the other process and open it there")

    def _begin(self, sample: Floats | None, create: bool) -> None:
        """Create the store, or plan it if its dimension is not known yet."""
        plan = self.adapter.load_plan()
        if plan is not None:
            self._settings.check_finished(plan.get("migration"), self.location)
            self._settings = self._settings.following(plan)
        elif not create:
            raise InputError(f"there is no store at {self.location}")
        if self._settings.dim:
            self._create(self._settings.dim, sample)
            return
        if plan != self._settings.plan:
            self.adapter.save_plan(self._settings.plan)
        self._planned = self.adapter.load_plan() is not None

    def _create(self, dim: int, sample: Floats | None) -> None:
        with self._creating:
            if self.description is None:
                stands = self.adapter.create(self._settings.describe(dim, sample, self.adapter.uses_route))
                replace(self._settings, dim=dim).check(stands, self.location)
                self._description = stands

    def _exists(self) -> bool:
        return self.description is not None or self._planned
