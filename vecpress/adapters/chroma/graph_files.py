"""The files in which Chroma saves a collection's graph, and how a save that was cut short is undone.

Chroma overwrites them in place: the header, the changed nodes, their upper links, and last the map of ids. Only then
does it drop the saved writes from its log. So it can replay the log once the files are consistent with the old map.
These formats are private. pyproject.toml bounds Chroma's version, and test_chroma_recovery.py runs on its real files.
"""

import io
import pickle
import sqlite3
import struct
from contextlib import closing
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from vecpress.errors import FormatError

DATABASE_FILE = "chroma.sqlite3"
HEADER, NODES, UPPER_LINKS, ID_MAP = "header.bin", "data_level0.bin", "link_lists.bin", "index_metadata.pickle"
_HEADER = struct.Struct("<i16xQQQ16xQQ24x")
_LINK_COUNT, _DELETED = 0xFFFF, 1 << 16  # in the word before a list of links


class Saved(NamedTuple):
    """The two small files of a finished save. Both are empty before the first."""

    header: bytes
    id_map: bytes


def graph_folder(database: Path, collection_id: str) -> Path:
    """Chroma's API does not tell. This SQLite cannot see the locks of Chroma's own, so it must take none."""
    with closing(sqlite3.connect(f"{(database / DATABASE_FILE).as_uri()}?immutable=1", uri=True)) as connection:
        query = "SELECT id FROM segments WHERE collection = ? AND scope = 'VECTOR'"
        segments = connection.execute(query, [collection_id]).fetchall()
    if not segments:
        raise LookupError("the collection does not exist")
    return database / str(segments[0][0])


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


class _PlainValues(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        raise pickle.UnpicklingError(f"it names {module}.{name}")


def _parsed(id_map: bytes) -> Any:
    """None if it is not whole."""
    try:
        return _PlainValues(io.BytesIO(id_map)).load()
    except (EOFError, pickle.UnpicklingError):
        return None
