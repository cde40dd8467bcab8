"""A stock FAISS file, a saved `CodecIndex`, a Parquet file or a framework's folder as a target."""

import os
import shutil
from abc import abstractmethod
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any

from vecpress import blobs, codecs
from vecpress.adapters.backend import Location
from vecpress.codecs import Codec
from vecpress.errors import InputError, MismatchError, StorageError, UnsupportedError
from vecpress.migration.probes import Probes
from vecpress.migration.readback import Readback
from vecpress.migration.reading import Pass
from vecpress.migration.reports import Verification
from vecpress.migration.scan import Scan
from vecpress.migration.sources import is_file
from vecpress.migration.targets.base import PLAIN, Choices, Target, file_figures, nearest_folder
from vecpress.migration.verification import check, record_losses
from vecpress.records import Batch
from vecpress.sources.base import Source
from vecpress.sources.files import open_file
from vecpress.sources.files.base import FOLDER_KEY, FORMAT_VERSION, FileWriter
from vecpress.store.fitting import fit

LAYOUTS = ("flat", "ivf", "hnsw")


class FileTarget(Target):
    """Written in a hidden folder beside its place, and moved there once it has been verified."""

    def __init__(self, location: Location, choices: Choices) -> None:
        super().__init__(location, choices)
        choices.refuse(location, "refine", "route_width", "index", "recall")
        self._path = Path(location.path or "")
        self._draft = self._path.with_name(f".{self._path.name}.unfinished") / self._path.name
        self._readback: Readback | None = None
        self._disk_bytes: int | None = None
        self.is_occupied = self._path.exists() and (self._path.is_dir() or self._path.stat().st_size > 0)

    @abstractmethod
    def _choose_codec(self, scan: Scan) -> Codec: ...

    @abstractmethod
    def _writer(self, scan: Scan, header: dict[str, Any]) -> FileWriter: ...

    def stash_folder(self, source: Source, origin: Location) -> Path | None:
        """A database may change meanwhile, and a file must be written from one state of it."""
        return nearest_folder(self.location) if source.reads_slowly or not is_file(origin) else None

    def prepare(self, scan: Scan) -> None:
        self.codec = self._choose_codec(scan)
        self._require_room(scan, self.codec.code_size)

    def copy(self, scan: Scan) -> None:
        lossy = scan.source.lossy if self.codec.name == "float32" else self.codec.spec
        model = self.choices.model or scan.source.model
        header = {"format": FORMAT_VERSION, "dim": scan.dim, "metric": scan.metric, "model": model, "lossy": lossy}
        with self._writing():
            self._draft.parent.mkdir(parents=True, exist_ok=True)
            with closing(self._writer(scan, header)) as writer:
                for batch in self._unchanged(scan):
                    writer.write(batch)
                scan.progress("Indexing", 0, None)
                writer.finish()

    def verify(self, probes: Probes, min_recall: float) -> Verification:
        """A file cannot be mended, so it is compared with the state of the source that it was written from."""
        self._readback = Readback(open_file(self._draft, faiss=isinstance(self, FaissFileTarget)))
        self._disk_bytes, scan = self._readback.source.disk_bytes(), probes.scan
        report = check(
            probes, reading := Pass(scan, "Verifying", batches=scan.stash.batches()), self._readback, min_recall
        )
        if scan.stash.batches() is None and reading.digest != scan.digest:
            raise _changed(scan)
        record_losses(report, scan, scan.cleaner)
        return report

    def figures(self, vector_count: int) -> dict[str, Any]:
        return file_figures(self.codec, self._disk_bytes, vector_count)

    def _unchanged(self, scan: Scan) -> Iterator[Batch]:
        """The writers have planned for the records that the scan saw."""
        count = 0
        for batch in scan.batches_to_copy():
            if (count := count + len(batch)) > scan.count:
                break
            yield batch
        if count != scan.count:
            raise _changed(scan)

    def finish(self, verification: Verification) -> list[Path]:
        if verification.unfinished:
            return []
        self._release()
        drafts = sorted(self._draft.parent.iterdir(), key=lambda file: file == self._draft)  # the main file last
        with self._writing():
            files = [draft.replace(self._path.with_name(draft.name)) for draft in drafts]
        blobs.sync_folder(self._path.parent)
        return files[::-1]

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
        choices.refuse(location, "layout")
        if choices.codec not in (None, PLAIN, "float32"):
            raise UnsupportedError("a Parquet file holds plain floats, which any program can read; leave --codec out")

    def _choose_codec(self, scan: Scan) -> Codec:
        return codecs.codec("float32", scan.dim, scan.metric)

    def _writer(self, scan: Scan, header: dict[str, Any]) -> FileWriter:
        from vecpress.sources.files.parquet import ParquetWriter

        ids = "int" if scan.ids.fit_int64 else "str" if scan.ids.types == {str} else "json"
        return ParquetWriter(self._draft, header | {"ids": ids})


class FaissFileTarget(FileTarget):
    def __init__(self, location: Location, choices: Choices) -> None:
        super().__init__(location, choices)
        self._layout: Any = choices.layout or "flat"
        if self._layout not in LAYOUTS:
            raise InputError(f"the layout must be one of {', '.join(LAYOUTS)}; got {self._layout!r}")

    def _choose_codec(self, scan: Scan) -> Codec:
        from vecpress.adapters.faiss.native import check_native

        self._require_vectors(scan)
        choice = "float32" if self.choices.codec == PLAIN else self.choices.codec or "int4"
        codec = fit(scan.sample, choice, metric=scan.metric).codec
        check_native(codec, self._layout)
        return codec

    def _writer(self, scan: Scan, header: dict[str, Any]) -> FileWriter:
        from vecpress.adapters.faiss.writers import FaissWriter

        header |= _labelling(scan) | {"layout": self._layout}
        return FaissWriter(self._draft, header, self.codec, self._layout, scan.count)


class CodecIndexTarget(FileTarget):
    """A file that `CodecIndex.load` opens."""

    def __init__(self, location: Location, choices: Choices) -> None:
        super().__init__(location, choices)
        choices.refuse(location, "layout")

    def _choose_codec(self, scan: Scan) -> Codec:
        self._require_vectors(scan)
        choice = "float32" if self.choices.codec == PLAIN else self.choices.codec
        return fit(scan.sample, choice, metric=scan.metric).codec

    def _writer(self, scan: Scan, header: dict[str, Any]) -> FileWriter:
        from vecpress.adapters.faiss.writers import CodecIndexWriter

        return CodecIndexWriter(self._draft, header | _labelling(scan), self.codec, scan.count)


class FolderTarget(FileTarget):
    """The framework's own folder again, for records that came from one."""

    def __init__(self, location: Location, choices: Choices) -> None:
        super().__init__(location, choices)
        choices.refuse(location, "layout")
        self.is_occupied = self._path.exists() and (not self._path.is_dir() or any(self._path.iterdir()))

    def _choose_codec(self, scan: Scan) -> Codec:
        if FOLDER_KEY not in scan.source.carried:
            raise UnsupportedError(
                f"{scan.source.location} did not come from a framework's folder, so vecpress cannot tell what to write "
                f"at {self._path}. Name a FILE.faiss, a FILE.parquet or a database's collection"
            )
        if scan.source.carried[FOLDER_KEY]["framework"] != "haystack":
            self._require_vectors(scan)
        return codecs.codec("float32", scan.dim, scan.metric)

    def _writer(self, scan: Scan, header: dict[str, Any]) -> FileWriter:
        from vecpress.sources.files.folder_writers import WRITERS

        origin = scan.source.carried[FOLDER_KEY]
        return WRITERS[origin["framework"]](self._draft, origin, scan.dim, scan.metric)

    def finish(self, verification: Verification) -> list[Path]:
        with suppress(OSError):  # Windows does not rename a folder onto an empty one
            self._path.rmdir()
        return super().finish(verification)


def _labelling(scan: Scan) -> dict[str, Any]:
    """Whether an index's labels are the ids, and whether records must go beside it."""
    return {"labels": "ids" if scan.ids.are_labels else "rows", "records": scan.has_contents or not scan.ids.ascend}


def _changed(scan: Scan) -> MismatchError:
    return MismatchError(
        f"{scan.source.location} changed while it was being read, and the target's disk has no room for a temporary "
        "copy of it. Pause its writers, or migrate into a store"
    )
