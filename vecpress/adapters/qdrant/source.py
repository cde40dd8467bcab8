"""An ordinary Qdrant collection, as a migration reads it."""

from collections.abc import Iterator

import numpy as np

from vecpress.adapters.backend import Location
from vecpress.adapters.qdrant.adapter import LAYOUT_SAMPLE, QdrantAdapter
from vecpress.adapters.qdrant.catalog import DEFAULT_VECTOR
from vecpress.adapters.qdrant.connect import connect
from vecpress.adapters.qdrant.options import Options
from vecpress.adapters.qdrant.payloads import NODE
from vecpress.adapters.qdrant.transport import Search
from vecpress.adapters.rows import as_floats
from vecpress.arrays import Floats
from vecpress.errors import InputError
from vecpress.records import Batch, Content, Id
from vecpress.records.filters import field_value
from vecpress.sources.base import Picks, Source


class QdrantSource(Source):
    """One dense vector of the collection: the one that was picked, or else the unnamed one, or else the first."""

    reads_slowly = True

    def __init__(self, location: Location, picks: Picks) -> None:
        if picks.bytes_as:
            raise InputError("--bytes-as is for files; Qdrant says what its vectors are")
        options = Options(plain=True, vector=picks.vector, text_key=picks.text_column, read_only=True)
        self.adapter = QdrantAdapter(connect(location, read_only=True), options)
        self.location, self.id_field = self.adapter.location, picks.id_column
        try:
            self._look(picks)
        except BaseException:
            self.close()
            raise

    def __len__(self) -> int:
        return self.adapter.count(None)

    def batches(self, batch_size: int) -> Iterator[Batch]:
        for rows in self.adapter.scan(None, batch_size):
            _, documents, metadata = map(list, zip(*rows.contents, strict=True))
            has_vector = np.array([code is not None for code in rows.codes])
            vectors = np.zeros((len(rows), self.dim), np.float32)
            vectors[has_vector] = as_floats(filter(None, rows.codes), self.dim)
            ids = list(map(self._id, rows.contents))
            yield Batch(ids, vectors, documents, metadata, None if has_vector.all() else has_vector)

    def own_top(self, queries: Floats, k: int) -> list[list[Id]]:
        (entry, layout), transport = self.adapter.view, self.adapter.transport
        with transport.failures.during("search"):
            found = transport.search(Search(entry.vector, k, payload=True), queries.tolist())
        return [[self._id(layout.content(point)) for point in points] for points in found]

    def version(self) -> str | None:
        return self.adapter.transport.version

    def disk_bytes(self) -> int | None:
        return self.adapter.transport.disk_bytes()

    def close(self) -> None:
        self.adapter.close()

    def _look(self, picks: Picks) -> None:
        adapter = self.adapter
        if (manifest := adapter.load()) is None or manifest.dim is None:
            raise InputError(f"there is no collection at {self.location}")
        (entry, layout), vectors = adapter.view, adapter.catalog.schema.vectors
        self.dim, self.metric, self.model, self.migration = (
            manifest.dim,
            manifest.metric,
            manifest.model,
            manifest.migration,
        )
        self.carried, self.extras = manifest.carried, adapter.extras()
        datatype = vectors[entry.vector].get("datatype", "")
        self.lossy = datatype if datatype.startswith("turbo") else None
        sample = next(adapter.scan(None, LAYOUT_SAMPLE), None)
        contents = sample.contents if sample else []
        has_text = any(document is not None for _, document, _ in contents)
        if picks.text_column and (layout.text != picks.text_column or (contents and not has_text)):
            raise self._no_such("text", picks.text_column, contents)
        if self.id_field and any(self._field(content) is None for content in contents):
            raise self._no_such("id", self.id_field, contents)
        in_node = any(NODE in metadata for _, _, metadata in contents) and not picks.text_column
        self.columns = {"id": self.id_field or ("id" if layout.haystack else "the point's id")}
        self.columns |= {"text": NODE if in_node else layout.text} if has_text else {}
        self.columns |= {"vector": entry.vector or DEFAULT_VECTOR}
        if picks.vector is None and vectors.keys() & set(self.extras):
            names = ", ".join(map(repr, sorted(vectors)))
            self.notes = [f"The dense vectors are {names}. {entry.vector!r} is read; choose another with --vector."]

    def _id(self, content: Content) -> Id:
        if not self.id_field:
            return content[0]
        if type(id := self._field(content)) not in (str, int):
            raise InputError(f"the point {content[0]} of {self.location} has no text or integer in {self.id_field!r}")
        return id  # type: ignore[return-value]

    def _field(self, content: Content) -> object:
        """The id's field may be named by its path in the payload."""
        assert self.id_field
        return field_value(content, self.id_field.removeprefix(f"{self.adapter.view.layout.nested}."))

    def _no_such(self, what: str, key: str, contents: list[Content]) -> InputError:
        keys = ", ".join(map(repr, dict.fromkeys(key for _, _, metadata in contents for key in metadata))) or "none"
        return InputError(f"the payloads of {self.location} have no {what} under {key!r}; their other keys are {keys}")
