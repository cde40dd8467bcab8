"""An index as a header and arrays, for `blobs`. Kernels trust their arrays, so all that is read is checked."""

from dataclasses import replace
from typing import Any

import numpy as np

from vecpress.arrays import checked_int
from vecpress.blobs import Arrays, Header, checked_array
from vecpress.codecs import Codec
from vecpress.index.partitions import Centroids
from vecpress.index.segment import Segment, packed
from vecpress.index.state import State
from vecpress.index.tuning import Shortcuts
from vecpress.kernels.blocks import BLOCK

MAX_ROWS = 2**32 - BLOCK


def to_parts(state: State) -> tuple[Header, Arrays]:
    header: Header = {"main": state.main.count, "tail": state.tail.count}
    arrays: Arrays = {"codec": np.frombuffer(state.codec.to_bytes(), np.uint8)}
    for name, segment in zip(("main", "tail"), state.segments, strict=True):
        arrays |= {f"{name}.{key}": array for key, array in segment.arrays.items()}
    if state.main.order is not None:
        arrays["order"] = state.main.order
    if state.lists and state.shortcuts:
        centroids = Centroids.of(state.lists, True)
        header["lists"] = {
            **state.shortcuts._asdict(),
            "trained_rows": state.trained_rows,
            "added_rows": state.added_rows,
        }
        arrays |= {"starts": state.lists.starts, "centre": centroids.centre}
        arrays |= {"centroids": centroids.entries, "centroid_terms": centroids.terms}
    return header, arrays


def from_parts(header: Header, arrays: Arrays, codec: Codec) -> State:
    """Raises the errors that `blobs.malformed` reports."""
    state = State.empty(codec)
    columns, order = state.main.columns, None
    if state.heads:
        order = checked_array(arrays, "order", np.uint32, columns)
        state.heads.check_order(order)
    main, tail = (_segment(name, header[name], arrays, columns, order) for name in ("main", "tail"))
    state = replace(state, main=main, tail=tail)
    if "lists" not in header or not state.codec.linear_form:
        return state
    fields, count, width = header["lists"], len(arrays["centroids"]), len(state.codec.linear_form.grid.stretch)
    starts = checked_array(arrays, "starts", np.int64, count + 1)
    if starts[0] or starts[-1] != main.count or not main.count or starts.min() < 0 or (np.diff(starts) < 0).any():
        raise ValueError("its lists do not cover its rows")
    centroids = Centroids(
        checked_array(arrays, "centroids", np.int8, count, width),
        checked_array(arrays, "centroid_terms", np.float32, 5, count),
        checked_array(arrays, "centre", np.float32, width + 1),
        True,
    )
    margin, ratio, share = (float(fields[name]) for name in ("margin", "ratio", "share"))
    if not (0 <= margin <= 100 and 0 <= ratio <= 1 and 0 <= share <= 1):
        raise ValueError("its shortcuts are impossible")
    head = checked_int("columns", fields["columns"], 1, columns)
    main.transpose(head, stored=True)
    return replace(
        state,
        lists=centroids.lists(starts),
        shortcuts=Shortcuts(head, margin, ratio, share),
        trained_rows=int(fields["trained_rows"]),
        added_rows=int(fields["added_rows"]),
    )


def _segment(name: str, count: Any, arrays: Arrays, columns: int, order: Any) -> Segment:
    blocks, wide_ids = len(arrays[f"{name}.alive"]), arrays[f"{name}.ids"].dtype == np.int64
    layout = Segment.layout(columns, order is not None, blocks, wide_ids)
    own = {key: checked_array(arrays, f"{name}.{key}", dtype, *shape) for key, (dtype, shape) in layout.items()}
    count = checked_int("the row count", count, 0, blocks * BLOCK)
    if (own["alive"] & ~packed(np.ones(count, np.bool_), blocks)).any():
        raise ValueError("it has rows beyond its row count")
    return Segment(columns, order, count, own)
