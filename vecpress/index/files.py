"""An index as a header and arrays, for `blobs`. Kernels trust their arrays, so all that is read is checked."""

from dataclasses import replace
from typing import Any

import numpy as np

from vecpress.arrays import Bytes, checked_int
from vecpress.blobs import Arrays, Header, checked_array
from vecpress.codecs import Codec
from vecpress.index.partitions import Centroids
from vecpress.index.segment import Segment, packed
from vecpress.index.state import State
from vecpress.index.tuning import Shortcuts
from vecpress.kernels.blocks import BLOCK, SPAN
from vecpress.kernels.matrix import aligned_zeros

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
        shortcuts = state.shortcuts._asdict()
        header["lists"] = {
            "head": shortcuts.pop("columns"),
            **shortcuts,
            "trained_rows": state.trained_rows,
            "added_rows": state.added_rows,
        }
        arrays |= {"starts": state.lists.starts, "centre": centroids.centre}
        arrays |= {"centroids": centroids.entries, "centroid_terms": centroids.terms}
    if state.links is not None:
        arrays["links"] = state.links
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
    linked_ratio, near = float(fields.get("linked_ratio", 0)), float(fields.get("near", 1))
    if not (0 <= margin <= 100 and 0 <= ratio <= 1 and 0 <= share <= 1 and 0 <= linked_ratio <= 1 and near > 0):
        raise ValueError("its shortcuts are impossible")
    links = checked_array(arrays, "links", np.uint16, main.count, arrays["links"].shape[-1]) if linked_ratio else None
    if links is not None and links.max() >= count:
        raise ValueError("it links to lists that it lacks")
    is_format_1 = "columns" in fields
    head = checked_int("the head's length", fields["columns" if is_format_1 else "head"], 1, columns)
    if is_format_1:
        main = Segment(columns, order, main.count, main.arrays | {"data": _data_of_format_1(main, head)})
    main.set_head(head)
    return replace(
        state,
        main=main,
        lists=centroids.lists(starts),
        shortcuts=Shortcuts(head, margin, ratio, share, linked_ratio, near),
        links=links,
        trained_rows=int(fields["trained_rows"]),
        added_rows=int(fields["added_rows"]),
    )


def _data_of_format_1(main: Segment, head: int) -> Bytes:
    """Format 1 transposed each span past the head by itself. A row's parts of those spans now lie together."""
    old, data = main.rows.data, aligned_zeros(main.rows.data.shape, np.uint8)
    data[:] = old
    slots, first, whole = len(main.ids), -(-head // SPAN), main.columns // SPAN
    if first < whole:
        part = slice(first * slots * SPAN, whole * slots * SPAN)
        data[part].reshape(slots, -1, SPAN)[:] = old[part].reshape(-1, slots, SPAN).transpose(1, 0, 2)
    return data


def _segment(name: str, count: Any, arrays: Arrays, columns: int, order: Any) -> Segment:
    blocks, wide_ids = len(arrays[f"{name}.alive"]), arrays[f"{name}.ids"].dtype == np.int64
    layout = Segment.layout(columns, order is not None, blocks, wide_ids)
    own = {key: checked_array(arrays, f"{name}.{key}", dtype, *shape) for key, (dtype, shape) in layout.items()}
    count = checked_int("the row count", count, 0, blocks * BLOCK)
    if (own["alive"] & ~packed(np.ones(count, np.bool_), blocks)).any():
        raise ValueError("it has rows beyond its row count")
    return Segment(columns, order, count, own)
