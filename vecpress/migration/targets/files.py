"""A stock FAISS file or a Parquet file as a target."""

import os
import shutil
from abc import abstractmethod
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from vecpress import codecs
from vecpress.adapters.locations import Location
from vecpress.codecs import Codec
from vecpress.errors import InputError, StorageError, UnsupportedError
from vecpress.evaluation.trials import fitted
from vecpress.migration.readback import Readback
from vecpress.migration.reports import Verification
from vecpress.migration.survey import Survey
from vecpress.migration.targets.base import PLAIN, Choices, Target
from vecpress.sources.files import open_file
from vecpress.sources.files.base import FORMAT_VERSION, FileWriter

LAYOUTS = ("flat", "ivf", "hnsw")


class FileTarget(Target):
    """Written in a hidden folder beside its place, and moved there once it has been verified."""

    def __init__(self, location: Location, choices: Choices) -> None:
        super().__init__(location, choices)
        self._refuse("refine", "route_width")
        self._path = Path(location.path or "")
        self._draft = self._path.with_name(f".{self._path.name}.unfinished") / self._path.name
        self._readback: Readback | None = None
        self.is_occupied = self._path.exists() and (self._path.is_dir() or self._path.stat().st_size > 0)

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
                for batch in survey.batches_to_copy():
                    writer.write(batch)
                survey.progress("Indexing", 0, None)
                writer.finish()

    def read_back(self) -> Readback:
        self._readback = Readback(open_file(self._draft, faiss=isinstance(self, FaissFileTarget)))
        return self._readback

    def finish(self, verification: Verification) -> list[Path]:
        if not verification.intact:
            return []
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
        from vecpress.sources.files.parquet import ParquetWriter

        ids = "int" if survey.ids.fit_int64 else "str" if survey.ids.types == {str} else "json"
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
        from vecpress.sources.files.faiss_file import FaissWriter

        labels = "ids" if survey.ids.are_labels else "rows"
        header |= {"labels": labels, "records": survey.has_contents or not survey.ids.ascend, "layout": self._layout}
        return FaissWriter(self._draft, header, self.codec, self._layout, survey.count)
