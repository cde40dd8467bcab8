"""A target that is not empty. Its records are never written, but it may be the result of the same command."""

from pathlib import Path
from typing import Any

from vecpress import codecs
from vecpress.adapters.backend import FILE, Location
from vecpress.adapters.registry import backend_of
from vecpress.codecs import Codec
from vecpress.errors import MismatchError, StorageError, VecpressError
from vecpress.migration.baseline import Baseline
from vecpress.migration.probes import Probes
from vecpress.migration.readback import Readback
from vecpress.migration.reading import Pass
from vecpress.migration.reports import Verification
from vecpress.migration.scan import Scan
from vecpress.migration.sources import (
    SourceOptions,
    StoreSource,
    flag,
    holds_plain_collection,
    left_behind,
    open_existing,
)
from vecpress.migration.targets.base import PLAIN, Choices, LastPass, Target, file_figures
from vecpress.migration.targets.stores import new_baseline, store_figures
from vecpress.migration.verification import check
from vecpress.sources.base import Source


class FinishedTarget(Target):
    """Passes if it holds exactly the source's records, in the way that was asked for. Anything else is refused."""

    was_finished = True

    def __init__(self, location: Location, choices: Choices) -> None:
        super().__init__(location, choices)
        try:
            self._readback = Readback.open(self.location)
        except StorageError:
            raise
        except VecpressError:
            raise self._not_empty() from None

    def admit(self, source: Source, origin: Location, options: SourceOptions) -> None:
        super().admit(source, origin, options)
        held, store, choices = self._readback.source, self._readback.store, self.choices
        header = getattr(held, "header", None) or {}
        is_plain = holds_plain_collection(self.location)
        if not (store or header) or (is_plain and choices.codec != PLAIN):
            raise self._not_empty()
        if len(held) > len(source) or (len(held) < len(source) and not left_behind(options)) or held.dim != source.dim:
            raise self._differs(f"it holds {len(held):,} records of {held.dim:,} dimensions")
        in_database = self.location.scheme != FILE and backend_of(self.location).has_collections
        if choices.codec == PLAIN and in_database and not is_plain:
            raise self._not_empty("it is no plain collection")
        codec, manifest = choices.store_options["codec"], store.manifest if store else None
        self._require_codec(
            "codec", codec, store.codec if store else self._file_codec, manifest.codec if manifest else None
        )
        self._require_codec(
            "refine", choices.refine, store.refine if store else None, manifest.refine if manifest else None
        )
        self._require("layout", choices.layout, header.get("layout"))
        self._require("index", choices.index, manifest and manifest.index)
        self._require("recall", choices.recall, manifest and manifest.recall)
        self._require("route_width", choices.route_width, manifest and manifest.route and manifest.route.width)
        self._require("model", None if is_plain else choices.model, held.model)
        if isinstance(source, StoreSource) and isinstance(held, StoreSource):
            self.copies_codes = self._can_copy_codes(source) and source.tags <= held.tags

    def prepare(self, scan: Scan) -> None:
        self._require("metric", scan.metric, self._readback.source.metric)

    def copy(self, scan: Scan) -> None:
        self.resumed = scan.count

    def verify(self, probes: Probes, min_recall: float) -> Verification:
        self._reading, self.last_pass = Pass(probes.scan, "Verifying"), LastPass()
        report = check(probes, self._reading, self._readback, min_recall, self.extras)
        if not report.intact:
            raise self._differs(f"it differs from the source: {report.problems[0]}")
        if self.choices.sync and report.ok:  # a store that no migration has left a baseline in gets one
            self._readback.close()
            self._readback = Readback(target := open_existing(self.location, read_only=False))
            new_baseline(self, probes.scan, self._reading, target, report).save(target.store)
        return report

    def finish(self, verification: Verification) -> list[Path]:
        return getattr(self._readback.source, "files", [])

    def figures(self, vector_count: int) -> dict[str, Any]:
        if isinstance(held := self._readback.source, StoreSource):
            return store_figures(held, vector_count, searched=True)
        return file_figures(self._file_codec, held.disk_bytes(), vector_count)

    def close(self) -> None:
        self._readback.close()

    @property
    def _file_codec(self) -> Codec:
        held = self._readback.source
        return held.codec or codecs.codec("float32", held.dim, held.metric)

    def _differs(self, reason: str) -> MismatchError:
        store = self._readback.store
        if store is not None and Baseline.of(store.carried):
            return self._not_empty(reason, "To bring it up to date, pass --sync")
        return self._not_empty(reason)

    def _require_codec(self, option: str, choice: Codec | str | None, held: Codec | None, named: str | None) -> None:
        """`named` is the spec of a store whose rows may all still wait for their codec."""
        if choice is not None:
            dim, metric = self._readback.source.dim, self._readback.source.metric
            asked = codecs.codec(choice, dim, metric)
            self._require(option, asked.spec, codecs.codec(named, dim, metric).spec if named else held and held.spec)
            if asked.is_fitted and asked != held:
                raise self._not_empty(f"it has another fit of {asked.spec}")

    def _require(self, option: str, asked: object, held: object) -> None:
        if asked not in (None, held):
            raise self._not_empty(f"it was not made with {flag(option)} {asked}")
