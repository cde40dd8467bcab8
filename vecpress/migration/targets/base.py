"""What a migration asks of any target."""

import shutil
import time
from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from vecpress.adapters.backend import NO_EXTRAS, Extras, Location
from vecpress.adapters.manifest import IndexKind
from vecpress.codecs import Codec
from vecpress.errors import MismatchError, StorageError, UnsupportedError
from vecpress.migration.cleaning import VECTORLESS
from vecpress.migration.probes import Probes
from vecpress.migration.reports import Verification
from vecpress.migration.scan import Scan
from vecpress.migration.sources import SourceOptions, StoreSource, flag
from vecpress.migration.writing import extras_for
from vecpress.sources.base import Source

PLAIN = "none"


@dataclass(frozen=True)
class Choices:
    """What the user asked of the target. None leaves it to the target."""

    codec: Codec | str | None = None
    refine: Codec | str | None = None
    index: IndexKind | None = None
    recall: float | None = None
    layout: str | None = None
    route_width: int | None = None
    model: str | None = None
    restart: bool = False
    sync: bool = False

    @property
    def store_options(self) -> dict[str, Any]:
        """The keywords for `vecpress.open`."""
        options = {name: getattr(self, name) for name in ("codec", "refine", "index", "recall", "route_width", "model")}
        return options | ({"codec": "float32"} if self.codec == PLAIN else {})

    def refuse(self, target: Location, *options: str) -> None:
        """Raise `UnsupportedError` if one of those was asked for."""
        for option in options:
            if getattr(self, option) is not None:
                raise UnsupportedError(f"{flag(option)} does not apply to {target}")


@dataclass
class LastPass:
    """The latest pass over the source, and the changes that it carried."""

    number: int = 1
    changes: int = 0
    deleted: int = 0
    start: float = field(default_factory=time.perf_counter)

    def figures(self) -> dict[str, Any]:
        lag = time.perf_counter() - self.start
        return {"passes": self.number, "behind": self.changes, "deleted": self.deleted, "lag_seconds": lag}


class Target(ABC):
    """Making one checks what it can and writes nothing. `finish` lets the result be used."""

    origin: Location
    options: SourceOptions
    extras: Extras = NO_EXTRAS
    resumed = 0
    is_occupied = was_finished = copies_codes = False

    def __init__(self, location: Location, choices: Choices) -> None:
        self.location, self.choices, self.last_pass = location, choices, LastPass()

    def stash_folder(self, source: Source, origin: Location) -> Path | None:
        """A folder on the target's disk, if a temporary copy of the source is worth keeping there."""
        return None

    def admit(self, source: Source, origin: Location, options: SourceOptions) -> None:
        """Meet the source, and refuse what can be told before it is read."""
        self.origin, self.options = origin, options
        self.extras = extras_for(source, self.location, options, plain=self.choices.codec == PLAIN)

    @abstractmethod
    def prepare(self, scan: Scan) -> None:
        """Fit the codec, and refuse what the target cannot hold."""

    @abstractmethod
    def copy(self, scan: Scan) -> None: ...

    @abstractmethod
    def verify(self, probes: Probes, min_recall: float) -> Verification:
        """Compare the copy with the source, and carry what has changed there if the target can take it."""

    @abstractmethod
    def finish(self, verification: Verification) -> list[Path]:
        """Does nothing if that says `unfinished`. Returns the files that make up the target, if it is a file."""

    @abstractmethod
    def figures(self, vector_count: int) -> dict[str, Any]:
        """The fields of `MigrationReport` that tell its codec and sizes."""

    @abstractmethod
    def close(self) -> None: ...

    def _can_copy_codes(self, source: Source) -> bool:
        """Whether the user has asked for nothing that would need a store's vectors coded again."""
        asked = self.choices.codec, self.choices.refine, self.choices.recall
        same_metric = self.options.get("metric") in (None, source.metric)
        return isinstance(source, StoreSource) and same_metric and asked == (None, None, None)

    def _not_empty(self, reason: str = "", remedy: str = "Choose another target") -> MismatchError:
        return MismatchError(
            f"{self.location} is not empty{reason and f' ({reason})'}, and a migration never overwrites. {remedy}"
        )

    def _require_vectors(self, scan: Scan) -> None:
        if scan.without_vector:
            raise UnsupportedError(
                f"{scan.without_vector:,} records of {scan.source.location} have no vector, and {self.location} "
                f"cannot hold such records. To go on without them, pass --leave-behind {VECTORLESS}"
            )

    def _require_room(self, scan: Scan, code_size: int) -> None:
        folder, needed = nearest_folder(self.location), scan.vector_count * code_size
        if folder and (free := shutil.disk_usage(folder).free) < needed:
            raise StorageError(f"{self.location} needs more than {needed:,} bytes, and its disk has {free:,} free")


def nearest_folder(location: Location) -> Path | None:
    """The folder that exists at or above a location; None for a server."""
    path = location.path and location.path.absolute()
    return path and next(parent for parent in (path, *path.parents) if parent.is_dir())


def file_figures(codec: Codec, disk_bytes: int | None, vector_count: int) -> dict[str, Any]:
    """`Target.figures` for a file."""
    size = codec.code_size
    return {
        "codec": codec.spec,
        "code_size": size,
        "bytes_after": disk_bytes,
        "vector_bytes_after": size * vector_count,
    }
