"""The journal that lets a collection in a folder survive a process that is killed while Chroma saves its graph."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from vecpress.adapters.chroma import graph_files
from vecpress.adapters.chroma.graph_files import ID_MAP, Saved
from vecpress.adapters.common.folders import stamp_of


class Journal:
    """A copy of the last save's header and id map, under the name `.writing` for as long as a write lasts.

    Between writes it waits as `.kept`, until the next save outdates it. The caller keeps other writers out.
    """

    def __init__(self, graph: Path, collection_id: str) -> None:
        self._graph = graph
        self._draft, self._writing, self._kept = (
            graph.parent / f"vecpress-{collection_id}.{state}" for state in ("draft", "writing", "kept")
        )

    def is_open(self) -> bool:
        """Whether a write is under way, or was cut short."""
        return self._writing.exists()

    def recover(self, replay: Callable[[], object]) -> None:
        """Call before an engine first reads the collection. `replay` must make it do so."""
        if self.is_open():
            if before := self._unfinished():
                graph_files.roll_back(self._graph, before)
            with self.writing():
                replay()

    def discard(self) -> None:
        """Give the kept copy's room back."""
        self._kept.unlink(missing_ok=True)

    @contextmanager
    def writing(self) -> Iterator[None]:
        """Wrap each change. A write that fails leaves the journal as a killed one does."""
        stamp = self._stamp()
        if self._kept.exists():
            self._kept.replace(self._writing)
        if not self._writing.exists() or (self._copied_at() != stamp and not self._unfinished()):
            header, id_map = graph_files.read_saved(self._graph)
            self._draft.write_bytes(b"\n".join([stamp, header.hex().encode(), id_map]))
            self._draft.replace(self._writing)
        yield
        if self._stamp() == stamp:
            self._writing.replace(self._kept)
        else:
            self._writing.unlink()

    def _unfinished(self) -> Saved | None:
        """The copy, unless a later save has finished."""
        _, header, id_map = self._writing.read_bytes().split(b"\n", 2)
        before = Saved(bytes.fromhex(header.decode()), id_map)
        return None if graph_files.was_saved_since(self._graph, before) else before

    def _copied_at(self) -> bytes:
        with self._writing.open("rb") as file:
            return file.readline().rstrip()

    def _stamp(self) -> bytes:
        return b"%d %d" % stamp_of(self._graph / ID_MAP)
