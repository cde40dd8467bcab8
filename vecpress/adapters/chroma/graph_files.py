"""The files in which Chroma saves a collection's graph, how they are read, and how a cut save is undone.

Chroma overwrites them in place: the header, the changed nodes, their upper links, and last the map of ids. Only then
does it drop the saved writes from its log. So it can replay the log once the files are consistent with the old map.
These formats are private. pyproject.toml bounds Chroma's version, and the tests run on its real files.
"""

import io
import pickle
import struct
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from vecpress.adapters.common.folders import stamp_of
from vecpress.arrays import Floats, Ints
from vecpress.errors import FormatError

HEADER, NODES, UPPER_LINKS, ID_MAP = "header.bin", "data_level0.bin", "link_lists.bin", "index_metadata.pickle"
LENGTHS = "length.bin"  # in the cosine space, whose nodes have length 1
LABEL_CHUNK_BYTES = 2**24
_HEADER = struct.Struct("<i16xQQQ16xQQ24x")
_LINK_COUNT, _DELETED = 0xFFFF, 1 << 16  # in the word before a list of links


class Saved(NamedTuple):
    """The two small files of a finished save. Both are empty before the first."""

    header: bytes
    id_map: bytes


class SavedVectors:
    """The vectors in a saved graph, as far as its files hold them. Raises `FormatError` if they don't fit together."""

    def __init__(self, graph: Path, is_cosine: bool) -> None:
        self._graph, self._is_cosine = graph, is_cosine
        self.labels: dict[str, int] = {}  # by id
        self.position = 0  # in Chroma's log, from releases that keep it here
        self._nodes = np.empty(0, np.int64)  # by label; -1 for none
        if not (graph / ID_MAP).exists():
            return
        ids = _parsed((graph / ID_MAP).read_bytes())
        if ids is None:
            raise FormatError(f"{graph / ID_MAP} is cut short")
        self.labels, self.position = ids["id_to_label"], ids.get("max_seq_id") or 0
        if self.labels:
            _, count, self._node_bytes, self._label_offset, _, _ = _read_header(graph)
            found = self._stored_labels(min(count, _size(graph / NODES) // self._node_bytes))
            self._nodes = np.full(max(self.labels.values()) + 1, -1, np.int64)
            known = np.flatnonzero(found < len(self._nodes))
            self._nodes[found[known]] = known

    def read(self, ids: list[str], dim: int) -> Floats:
        """The vectors [n, dim], with NaN for one that is not there."""
        vectors = np.full((len(ids), dim), np.nan, "<f4")
        nodes = [self._nodes.item(self.labels[id]) if id in self.labels else -1 for id in ids]
        rows = [row for row, node in enumerate(nodes) if node >= 0]
        if not rows:
            return vectors
        with (self._graph / NODES).open("rb", buffering=0) as file:
            for row in rows:
                file.seek(nodes[row] * self._node_bytes + self._label_offset - 4 * dim)
                file.readinto(vectors[row])
        if self._is_cosine and _size(self._graph / LENGTHS) > 4 * max(nodes):
            vectors[rows] *= np.memmap(self._graph / LENGTHS, "<f4", "r")[[nodes[row] for row in rows], None]
        return vectors

    def _stored_labels(self, count: int) -> Ints:
        parts, step = [np.empty(0, np.int64)], LABEL_CHUNK_BYTES // self._node_bytes + 1
        for start in range(0, count, step):  # one part is mapped at a time, so that memory stays flat
            shape = min(step, count - start), self._node_bytes // 4
            words = np.memmap(self._graph / NODES, "<u4", "r", start * self._node_bytes, shape)
            parts.append(words[:, self._label_offset // 4].astype(np.int64))
        return np.concatenate(parts)


def node_count(graph: Path) -> int:
    """How many nodes were last saved. Those of deleted records stay for good."""
    return int(_read_header(graph)[1]) if (graph / ID_MAP).exists() else 0


def check_whole(graph: Path, was_saved: bool) -> None:
    """Refuse files that Chroma would crash on, or take for an empty graph and overwrite."""
    if not (graph / ID_MAP).exists():
        if was_saved:
            raise FormatError(f"{graph / ID_MAP} is missing")
        return
    _, count, node_bytes, _, _, _ = _read_header(graph)
    for name, each in (NODES, node_bytes), (LENGTHS, 4), (UPPER_LINKS, 4):
        if _size(graph / name) < count * each:
            raise FormatError(f"{graph / name} is missing or cut short")
    data, at = (graph / UPPER_LINKS).read_bytes() if count else b"", 0
    words = memoryview(data)[: len(data) // 4 * 4].cast("I")
    with suppress(IndexError):
        for _ in range(count):
            at += 1 + (words[at] >> 2)
        if at <= len(words):
            return
    raise FormatError(f"{graph / UPPER_LINKS} is cut short")


def read_saved(graph: Path) -> Saved:
    if not (graph / ID_MAP).exists():
        return Saved(b"", b"")
    return Saved((graph / HEADER).read_bytes(), (graph / ID_MAP).read_bytes())


def was_saved_since(graph: Path, before: Saved) -> bool:
    """Whether a later save has finished."""
    id_map = read_saved(graph).id_map
    return id_map != before.id_map and _parsed(id_map) is not None


def roll_back(graph: Path, before: Saved) -> None:
    """Undo what an unfinished save changed, as far as replaying the log will not. It can be cut short and repeated."""
    if not before.id_map:
        (graph / ID_MAP).unlink(missing_ok=True)
        return
    ids = _parsed(before.id_map)
    if ids is None:
        raise FormatError(f"the journal of {graph} is damaged")
    if ids["label_to_id"]:  # or else Chroma starts a new graph
        _repair(graph, before.header, list(ids["label_to_id"]))
    (graph / ID_MAP).write_bytes(before.id_map)


def _repair(graph: Path, header: bytes, live_labels: list[int]) -> None:
    """Cut the graph back to the nodes that `header` counts. Those that were live then are so again."""
    version, count, node_bytes, label_offset, upper_width, width = _HEADER.unpack(header)
    if version != 1:
        raise FormatError(f"Chroma's graph in {graph} has format {version}, which vecpress cannot repair")
    nodes = np.memmap(graph / NODES, "<u4", "r+", shape=(count, node_bytes // 4))
    nodes[np.isin(nodes[:, label_offset // 4], live_labels) & (nodes[:, 0] & _DELETED > 0), 0] ^= _DELETED
    lists = nodes[:, : width + 1]
    for node in np.flatnonzero((lists[:, 1:] >= count).any(axis=1)).tolist():
        _keep_links(lists[node], lists[node, 1:] < count)

    words, at = np.memmap(graph / UPPER_LINKS, "<u4", "r+"), 0
    upper = {}  # the lists [levels, upper_width + 1] of each node that has any
    levels = np.zeros(count + 1, np.intp)  # the last stands for every node beyond
    for node in range(count):
        at += 1
        if size := words.item(at - 1) // 4:
            upper[node] = words[at : at + size].reshape(-1, upper_width + 1)
            levels[node], at = len(upper[node]), at + size
    for node_lists in upper.values():
        for level, links in enumerate(node_lists, 1):
            _keep_links(links, levels[np.minimum(links[1:], count)] >= level)
    nodes.flush()
    words.flush()
    (graph / HEADER).write_bytes(header)


def _keep_links(links: Any, valid: Any) -> None:
    """`links` is a count with flags, and then its slots."""
    used = int(links[0]) & _LINK_COUNT
    kept = links[1 : used + 1][valid[:used]]
    links[1 : len(kept) + 1] = kept
    links[0] = int(links[0]) - used + len(kept)


def _size(path: Path) -> int:
    return stamp_of(path)[0]


def _read_header(graph: Path) -> tuple[int, ...]:
    if _size(graph / HEADER) == _HEADER.size:
        header = _HEADER.unpack((graph / HEADER).read_bytes())
        if header[0] == 1 and header[2] > header[3] > 0:
            return header
    raise FormatError(f"{graph / HEADER} is missing, damaged or of an unknown format")


class _OlderIdMap:
    """Stands in for the class in which Chroma kept the map before 1.0."""


class _PlainValues(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if (module, name) == ("chromadb.segment.impl.vector.local_persistent_hnsw", "PersistentData"):
            return _OlderIdMap
        raise pickle.UnpicklingError(f"it names {module}.{name}")


def _parsed(id_map: bytes) -> Any:
    """None if it is not whole."""
    try:
        loaded = _PlainValues(io.BytesIO(id_map)).load()
    except (EOFError, ValueError, pickle.UnpicklingError):
        return None
    return vars(loaded) if isinstance(loaded, _OlderIdMap) else loaded
