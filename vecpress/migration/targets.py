"""Where a migration writes: a store, a database's plain collection, a stock FAISS file or a Parquet file."""

import os
import shutil
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from vecpress import codecs, store
from vecpress.adapters.connecting import connect
from vecpress.adapters.files import FAISS_SUFFIXES, PARQUET_SUFFIXES, open_file
from vecpress.adapters.files.base import FORMAT_VERSION, FileWriter
from vecpress.adapters.locations import Location
from vecpress.codecs import Codec
from vecpress.errors import InputError, MismatchError, StorageError, UnsupportedError
from vecpress.evaluation.trials import MIN_ROWS_TO_FIT, fitted
from vecpress.migration.comparison import Comparison
from vecpress.migration.readback import Readback
from vecpress.migration.sources import DATABASES, StoreSource, holds_plain_collection
from vecpress.migration.survey import VECTORLESS, Survey, take

PLAIN = "none"
LAYOUTS = ("flat", "ivf", "hnsw")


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


def is_stock_file(location: Location) -> bool:
    """Whether a target is to be a FAISS file rather than a store's folder."""
    if location.kind in DATABASES or (path := location.path) is None or path.is_dir():
        return False
    return path.suffix.lower() in FAISS_SUFFIXES or (location.kind == "faiss" and path.exists())


def choose_target(location: Location, choices: Choices) -> Target:
    if is_stock_file(location):
        return FaissFileTarget(location, choices)
    if location.kind != "file" or (path := location.path) is None:
        return StoreTarget(location, choices)
    if path.suffix.lower() in PARQUET_SUFFIXES:
        return ParquetTarget(location, choices)
    raise InputError(
        f"cannot tell what to write at {path}. A target is faiss:DIR, faiss:FILE.faiss, FILE.parquet, "
        "qdrant:DIR_OR_URL#name or chroma:DIR_OR_URL#name"
    )


class StoreTarget(Target):
    """From its creation until `finish`, the store carries a note of the run, and refuses to be opened."""

    def __init__(self, location: Location, choices: Choices) -> None:
        super().__init__(location, choices)
        in_database = location.kind in DATABASES
        self._refuse("layout", *(("refine", "route_width") if choices.codec == PLAIN else ()))
        self._refuse(*() if in_database else ("route_width",))
        self._adapter_options = {"plain": True} if in_database and choices.codec == PLAIN else {}
        self._store: store.Store | None = None
        if not self._adapter_options and in_database and holds_plain_collection(location):
            raise self._occupied()
        if not in_database and location.path and _holds_other_files(location.path):
            raise self._occupied()
        with closing(connect(location, **self._adapter_options)) as adapter:
            try:
                self._existing = adapter.load()
            except MismatchError:
                raise self._occupied() from None
            self._earlier_run = self._existing and self._existing.migration
            if not self._earlier_run and (self._existing or adapter.load_plan()) and adapter.count(None):
                raise self._occupied()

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
        for batch in survey.batches("Copying"):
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
            codec = fitted(codec or codecs.default_spec(fitted=enough), survey.sample, survey.metric)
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
                raise self._occupied()  # another process created it meanwhile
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

    def finish(self) -> list[Path]:
        self._opened.save_migration(None)
        return []

    def close(self) -> None:
        if self._store is not None:
            self._store.close()

    @property
    def _opened(self) -> store.Store:
        assert self._store is not None
        return self._store


class FileTarget(Target):
    """Written in a hidden folder beside its place, and moved there once it has been verified."""

    def __init__(self, location: Location, choices: Choices) -> None:
        super().__init__(location, choices)
        self._refuse("refine", "route_width")
        self._path = Path(location.path or "")
        self._draft = self._path.with_name(f".{self._path.name}.unfinished") / self._path.name
        self._readback: Readback | None = None
        if self._path.exists() and (self._path.is_dir() or self._path.stat().st_size):
            raise self._occupied()

    @abstractmethod
    def _choose_codec(self, survey: Survey) -> Codec: ...

    @abstractmethod
    def _writer(self, survey: Survey, header: dict[str, Any]) -> FileWriter: ...

    def prepare(self, survey: Survey) -> None:
        self.codec = self._choose_codec(survey)
        self._require_room(survey, self.codec.code_size)

    def copy(self, survey: Survey) -> None:
        lossy = survey.source.lossy if self.codec.name == "float32" else self.codec.spec
        model = self.choices.model or survey.source.model
        header = {"format": FORMAT_VERSION, "dim": survey.dim, "metric": survey.metric, "model": model, "lossy": lossy}
        with self._writing():
            self._draft.parent.mkdir(parents=True, exist_ok=True)
            with closing(self._writer(survey, header)) as writer:
                for batch in survey.batches("Copying"):
                    writer.write(batch)
                survey.progress("Indexing", 0, None)
                writer.finish()

    def read_back(self) -> Readback:
        self._readback = Readback(open_file(self._draft, faiss=isinstance(self, FaissFileTarget)))
        return self._readback

    def finish(self) -> list[Path]:
        self._release()
        drafts = sorted(self._draft.parent.iterdir(), key=lambda file: file == self._draft)  # the main file last
        with self._writing():
            return [draft.replace(self._path.with_name(draft.name)) for draft in drafts][::-1]

    def close(self) -> None:
        self._release()
        shutil.rmtree(self._draft.parent, ignore_errors=True)

    def _release(self) -> None:
        if self._readback:
            self._readback.close()

    @contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            cause = os.strerror(error.errno) if error.errno else error
            raise StorageError(f"cannot write {self._path}, so it was not created: {cause}") from error


class ParquetTarget(FileTarget):
    def __init__(self, location: Location, choices: Choices) -> None:
        super().__init__(location, choices)
        self._refuse("layout")
        if choices.codec not in (None, PLAIN, "float32"):
            raise UnsupportedError("a Parquet file holds plain floats, which any program can read; leave --codec out")

    def _choose_codec(self, survey: Survey) -> Codec:
        return codecs.codec("float32", survey.dim, survey.metric)

    def _writer(self, survey: Survey, header: dict[str, Any]) -> FileWriter:
        from vecpress.adapters.files.parquet import ParquetWriter

        ids = "int" if survey.ids_fit_int64 else "str" if survey.id_types == {str} else "json"
        return ParquetWriter(self._draft, header | {"ids": ids})


class FaissFileTarget(FileTarget):
    def __init__(self, location: Location, choices: Choices) -> None:
        super().__init__(location, choices)
        self._layout: Any = choices.layout or "flat"
        if self._layout not in LAYOUTS:
            raise InputError(f"the layout must be one of {', '.join(LAYOUTS)}; got {self._layout!r}")

    def _choose_codec(self, survey: Survey) -> Codec:
        from vecpress.adapters.faiss.native import check_native

        self._require_vectors(survey)
        choice = "float32" if self.choices.codec == PLAIN else self.choices.codec or "int4"
        codec = fitted(choice, survey.sample, survey.metric)
        check_native(codec, self._layout)
        return codec

    def _writer(self, survey: Survey, header: dict[str, Any]) -> FileWriter:
        from vecpress.adapters.files.faiss_file import FaissWriter

        labels = "ids" if survey.ids_are_labels else "rows"
        header |= {"labels": labels, "records": survey.has_contents or not survey.ids_ascend}
        return FaissWriter(self._draft, header, self.codec, self._layout, survey.count)


def _holds_other_files(folder: Path) -> bool:
    """Hidden files don't count, nor what a kill left of a store's creation."""
    from vecpress.adapters.faiss.database import FILE_NAME

    names = [path.name for path in folder.glob("*")]
    return FILE_NAME not in names and not all(name.startswith((".", FILE_NAME, "lost+found")) for name in names)


def _name(codec: Codec | str | None) -> str | None:
    return f"{codec.spec} {codec.fingerprint[:16]}" if isinstance(codec, Codec) else codec
