"""What a migration asks of any target."""

import shutil
from abc import ABC, abstractmethod
from dataclasses import dataclass
from pathlib import Path

from vecpress.adapters.locations import Location
from vecpress.codecs import Codec
from vecpress.errors import MismatchError, StorageError, UnsupportedError
from vecpress.migration.readback import Readback
from vecpress.migration.survey import VECTORLESS, Survey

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

    def __init__(self, location: Location, choices: Choices) -> None:
        self.location, self.choices = location, choices

    @abstractmethod
    def prepare(self, survey: Survey) -> None:
        """Fit the codec, and refuse what the target cannot hold."""

    @abstractmethod
    def copy(self, survey: Survey) -> None: ...

    @abstractmethod
    def read_back(self) -> Readback: ...

    @abstractmethod
    def finish(self) -> list[Path]:
        """Returns the files that make up the target, if it is a file."""

    @abstractmethod
    def close(self) -> None: ...

    def _refuse(self, *options: str) -> None:
        for option in options:
            if getattr(self.choices, option) is not None:
                raise UnsupportedError(f"--{option.replace('_', '-')} does not apply to {self.location}")

    def _occupied(self) -> MismatchError:
        return MismatchError(
            f"{self.location} is not empty, and a migration never overwrites. Choose another target; or, if this is "
            "the result of an earlier run, check it with vecpress verify"
        )

    def _require_vectors(self, survey: Survey) -> None:
        if survey.without_vector:
            raise UnsupportedError(
                f"{survey.without_vector:,} records of {survey.source.location} have no vector, and {self.location} "
                f"cannot hold such records. To go on without them, pass --leave-behind {VECTORLESS}"
            )

    def _require_room(self, survey: Survey, code_size: int) -> None:
        if path := self.location.path:
            folder = next(parent for parent in (path.absolute(), *path.absolute().parents) if parent.exists())
            if (free := shutil.disk_usage(folder).free) < (needed := survey.vector_count * code_size):
                raise StorageError(f"{self.location} needs more than {needed:,} bytes, and its disk has {free:,} free")
