"""An ordinary Chroma collection, as a migration reads it."""

import logging
import tempfile
from abc import abstractmethod
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

import numpy as np

from vecpress.adapters.backend import Location
from vecpress.adapters.chroma import bookkeeping, carrier, copies, names, settings
from vecpress.adapters.chroma.connect import connection_to
from vecpress.adapters.chroma.connection import Collection, Connection, checked_name
from vecpress.adapters.chroma.database_file import has_database, process_lock
from vecpress.adapters.chroma.embedded import Folder, open_file
from vecpress.adapters.chroma.fields import to_content
from vecpress.adapters.chroma.folder_reader import FolderReader
from vecpress.adapters.chroma.ids import SPELLINGS
from vecpress.adapters.chroma.records import CONTENT, EMBEDDINGS, Page, Records
from vecpress.adapters.common.folders import allocated_bytes
from vecpress.adapters.common.format_1_note import Note
from vecpress.arrays import Floats
from vecpress.errors import FormatError, InputError, MismatchError, VecpressError
from vecpress.records import Batch, Id
from vecpress.sources.base import Picks, Source

SIGNATURE_ROWS = 32  # that are looked at, to tell embeddings from routes and codes
MAX_SEARCHED_BYTES = 256 * 2**20  # of a folder's vectors. Chroma would take them all into memory to search them
_logger = logging.getLogger(__name__)


def open_source(location: Location, picks: Picks) -> Source:
    checked_name(location.name)
    for option, value in vars(picks).items():
        if value is not None and option != "text_column":
            flag = f"--{option.replace('_', '-')}"
            raise InputError(f"{flag} cannot be used with {location}: a Chroma record has one id and one embedding")
    with ExitStack() as opened:
        connection = opened.enter_context(closing(connection_to(location, read_only=True)))
        with connection.failures.during("read"):
            source = (_FolderSource if location.path else _ServerSource)(connection, str(location.name), opened)
            source.describe(picks.text_column)
        source.opened = opened.pop_all()
        return source


def real_space(connection: Connection, collection: Collection) -> str:
    """Chroma shows `l2` for a collection from before 1.0, whatever it searches by. So its distances are looked at."""
    shown = settings.space_of(collection.configuration_json)
    if shown != "l2":
        return shown
    stored = Records(connection, collection).first(SIGNATURE_ROWS).embeddings
    usable = stored[np.vecdot(stored, stored) > 0]
    if not len(usable):
        return str((collection.metadata or {}).get(settings.SPACE_KEY, shown))
    query = -3 * usable[0].astype(np.float64)
    found = connection.call(collection.query, query[None], n_results=4, include=["embeddings", "distances"])
    vectors = np.reshape(found["embeddings"][0], (-1, len(query)))
    lengths = np.linalg.norm(vectors, axis=1) * np.linalg.norm(query)
    distances = {
        "l2": np.square(vectors - query).sum(axis=1),
        "cosine": 1 - vectors @ query / np.maximum(lengths, 1e-300),
        "ip": 1 - vectors @ query,
    }
    return min(distances, key=lambda space: np.abs(distances[space] - found["distances"][0]).sum())


class _ChromaSource(Source):
    """LangChain, LlamaIndex and Haystack all keep the text as the document, and flat metadata beside it."""

    opened: ExitStack
    _id: str
    _metadata: Mapping[str, Any] | None

    def __init__(self, connection: Connection) -> None:
        self._connection, self._failures, self.location = connection, connection.failures, connection.failures.location

    @abstractmethod
    def _pages(self, size: int) -> Iterator[Page]:
        """Every record, with all its columns."""

    @abstractmethod
    def _first_embeddings(self) -> Floats:
        """Those [n, dim] of a few records."""

    def describe(self, text_column: str | None) -> None:
        kept = bookkeeping.read_companion(self._connection, self._id) or bookkeeping.note_of(self._metadata)
        if not bookkeeping.is_plain(kept):
            raise MismatchError(f"{self.location} is a vecpress store, not a plain collection")
        if kept is None and carrier.is_ours(self._first_embeddings()):
            raise FormatError(
                f"{self.location} holds a vecpress store's codes, not embeddings, and has lost its manifest. Restore "
                f"the collection {names.companion_name(self._id)} or, for a store of format 1, the key 'vecpress' of "
                "its own metadata"
            )
        if kept:
            said = kept if isinstance(kept, Note) else kept.manifest
            self.migration, self.dim = said.migration, self.dim or said.dim or 0
        self._spelling = SPELLINGS.get(bookkeeping.plain_ids(kept), SPELLINGS["text"])
        self._text_column = text_column
        self.columns = {"id": "ids", "text": text_column or "documents", "vector": "embeddings"}
        fields = (own for page in self._pages(SIGNATURE_ROWS**2) for own in page.fields)
        if text_column and len(self) and not any(type((own or {}).get(text_column)) is str for own in fields):
            raise InputError(f"no record of {self.location} has text under the metadata key {text_column!r}")

    def batches(self, batch_size: int) -> Iterator[Batch]:
        pages = self._pages(batch_size)
        while True:
            with self._failures.during("read"):
                page = next(pages, None)
            if page is None:
                return
            if page.ids:
                contents = map(to_content, map(self._spelling.from_text, page.ids), page.documents, page.fields)
                ids, documents, metadata = map(list, zip(*contents, strict=True))
                vectors = np.broadcast_to(page.embeddings, (len(ids), self.dim)).copy()
                yield Batch(ids, vectors, list(map(self._text, ids, documents, metadata)), metadata)

    def close(self) -> None:
        self.opened.close()

    def _text(self, id: Id, document: str | None, metadata: Mapping[str, Any]) -> str | None:
        text = metadata.get(self._text_column) if self._text_column else None
        if not isinstance(text, str):
            return document
        if document and document != text:
            raise InputError(
                f"--text-column {self._text_column} would replace the document of the record {id!r} in {self.location}"
            )
        return text

    def _top(self, records: Records, queries: Floats, k: int) -> list[list[Id]]:
        return [list(map(self._spelling.from_text, page.ids)) for page in records.query(queries, k, None, [])]


class _ServerSource(_ChromaSource):
    reads_slowly = True

    def __init__(self, connection: Connection, name: str, opened: ExitStack) -> None:
        super().__init__(connection)
        if not (collection := connection.find(name)):
            raise InputError(f"there is no collection at {self.location}")
        self._records, self._id, self._metadata = (
            Records(connection, collection),
            str(collection.id),
            collection.metadata,
        )
        model, space = collection.get_model(), real_space(connection, collection)
        self.dim, self.metric = model.dimension or 0, settings.METRICS[space]
        configuration = dict(collection.configuration_json)
        if configuration.get("hnsw") == settings.DEFAULT_GRAPH:
            older = settings.stored_configuration(None, {}, {**(self._metadata or {}), settings.SPACE_KEY: space})
            configuration["hnsw"] = older["hnsw"]
        self.carried = settings.carried(self._metadata, configuration, model.serialized_schema)

    def __len__(self) -> int:
        with self._failures.during("count"):
            return self._records.count()

    def own_top(self, queries: Floats, k: int) -> list[list[Id]] | None:
        with self._failures.during("search"):
            return self._top(self._records, queries, k)

    def _pages(self, size: int) -> Iterator[Page]:
        return self._records.pages(None, size, [*CONTENT, *EMBEDDINGS, "uris"])

    def _first_embeddings(self) -> Floats:
        return self._records.first(SIGNATURE_ROWS).embeddings


class _FolderSource(_ChromaSource):
    def __init__(self, connection: Connection, name: str, opened: ExitStack) -> None:
        super().__init__(connection)
        folder = connection.folder
        if folder is None or not has_database(folder):
            raise InputError(f"there is no collection at {self.location}")
        self._file, self._name = opened.enter_context(closing(open_file(folder, locks=True))), name
        with process_lock(folder):
            entry = self._file.entry(name)
        if entry is None:
            raise InputError(f"there is no collection at {self.location}")
        self._entry, self._reader, self._id, self._metadata = (
            entry,
            FolderReader(self._file, entry),
            entry.id,
            entry.metadata,
        )
        self.dim, self.metric = entry.dim or 0, settings.METRICS[settings.space_of(entry.configuration)]
        self.carried = settings.carried(entry.metadata, entry.configuration, entry.schema)

    def __len__(self) -> int:
        with self._failures.during("count"):
            return self._reader.count()

    def version(self) -> str:
        with self._failures.during("read"):
            return f"{self._id} {self._reader.version()} {names.key_of(repr(self.carried))}"

    def own_top(self, queries: Floats, k: int) -> list[list[Id]] | None:
        """Chroma searches a temporary copy of the graph."""
        if not 0 < 4 * self.dim * len(self) <= MAX_SEARCHED_BYTES:
            return None
        with tempfile.TemporaryDirectory(prefix="vecpress-") as copy:
            try:
                with (
                    self._failures.during("search"),
                    closing(Folder(Path(copy), self.location, may_upgrade=True)) as folder,
                ):
                    with process_lock(self._file.folder):
                        copies.copy_graph(self._file, self._entry, Path(copy))
                    return self._top(Records(folder, folder.find(self._name)), queries, k)
            except VecpressError as error:
                _logger.warning("Chroma's own search cannot be compared: %s", error)
                return None

    def disk_bytes(self) -> int | None:
        """Collections share a file, so this is known only of one that is alone in its folder."""
        with process_lock(self._file.folder):
            is_alone = len(names.listed(self._file.names())) == 1
        return allocated_bytes(self._file.folder) if is_alone else None

    def _pages(self, size: int) -> Iterator[Page]:
        return self._reader.pages(size)

    def _first_embeddings(self) -> Floats:
        return next(self._pages(SIGNATURE_ROWS), Page([])).embeddings
