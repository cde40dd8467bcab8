"""What a migration asks of any target."""

import shutil
from abc import ABC, abstractmethod
from dataclasses import dataclass
from pathlib import Path

from vecpress.adapters.locations import Location
from vecpress.codecs import Codec
from vecpress.errors import MismatchError, StorageError, UnsupportedError
from vecpress.migration.readback import Readback
from vecpress.migration.reports import Verification
from vecpress.migration.sources import DATABASES
from vecpress.migration.survey import VECTORLESS, Survey
from vecpress.sources.base import Source

PLAIN = "none"


@dataclass(frozen=True)
class Choices:
    """What the user asked of the target. None leaves it to the target."""

    codec: Codec | str | None = None
    refine: Codec | str | None = None
    layout: str | None = None
    route_width: int | None = None
    model: str | None = None
    restart: bool = False


class Target(ABC):
    """Making one checks what it can and writes nothing. `finish` lets the result be used."""

    codec: Codec
    refine: Codec | None = None
    resumed = 0
    is_occupied = was_finished = False

    def __init__(self, location: Location, choices: Choices) -> None:
        self.location, self.choices = location, choices

    @property
    def fast_folder(self) -> Path | None:
        """A folder on the target's disk, if writing to the target is about as fast as reading a store."""
        return None if self.was_finished or self.location.kind in DATABASES else self._nearest_folder()

    def admit(self, source: Source, leaves_behind: bool) -> None:  # noqa: B027
        """Refuse what can be told before the source is read."""

    @abstractmethod
    def prepare(self, survey: Survey) -> None:
        """Fit the codec, and refuse what the target cannot hold."""

    @abstractmethod
    def copy(self, survey: Survey) -> None: ...

    @abstractmethod
    def read_back(self) -> Readback: ...

    @abstractmethod
    def finish(self, verification: Verification) -> list[Path]:
        """Does nothing unless the copy is intact. Returns the files that make up the target, if it is a file."""

    @abstractmethod
    def close(self) -> None: ...

    def _refuse(self, *options: str) -> None:
        for option in options:
            if getattr(self.choices, option) is not None:
                raise UnsupportedError(f"--{option.replace('_', '-')} does not apply to {self.location}")

    def _not_empty(self, reason: str = "") -> MismatchError:
        return MismatchError(
            f"{self.location} is not empty{reason and f' ({reason})'}, and a migration never overwrites. "
            "Choose another target"
        )

    def _require_vectors(self, survey: Survey) -> None:
        if survey.without_vector:
            raise UnsupportedError(
                f"{survey.without_vector:,} records of {survey.source.location} have no vector, and {self.location} "
                f"cannot hold such records. To go on without them, pass --leave-behind {VECTORLESS}"
            )

    def _require_room(self, survey: Survey, code_size: int) -> None:
        folder, needed = self._nearest_folder(), survey.vector_count * code_size
        if folder and (free := shutil.disk_usage(folder).free) < needed:
            raise StorageError(f"{self.location} needs more than {needed:,} bytes, and its disk has {free:,} free")

    def _nearest_folder(self) -> Path | None:
        path = self.location.path and self.location.path.absolute()
        return path and next(parent for parent in (path, *path.parents) if parent.is_dir())
