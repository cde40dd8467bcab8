"""FAISS's id selectors. FAISS itself evaluates them, so every kind works."""

from collections.abc import Hashable
from typing import Any

import faiss
import numpy as np
import xxhash

from vecpress.arrays import Ints
from vecpress.errors import InputError


def selected(selector: Any, labels: Ints) -> Ints:
    """The `labels` that `selector` accepts."""
    points = faiss.IndexIDMap(faiss.IndexFlatL2(1))
    points.add_with_ids(np.zeros((len(labels), 1), np.float32), labels)
    found = points.range_search(np.zeros((1, 1), np.float32), 1.0, params=faiss.SearchParameters(sel=selector))
    return np.asarray(found[2], np.int64)


def selector_of(params: Any) -> Any:
    """The selector of a `faiss.SearchParameters`, as the object that the caller made if it can be found."""
    if type(params) is not faiss.SearchParameters:
        raise InputError(
            f"a CodecIndex tunes its own search, and cannot follow a {type(params).__name__}. "
            "Pass a selector as faiss.SearchParameters(sel=selector)"
        )
    selector = params.sel
    # FAISS hands back a bare proxy, and keeps the caller's object alive under a name that varies by version.
    kept = [*getattr(params, "_sp_field_refs", {}).values(), *getattr(params, "referenced_objects", ())]
    return selector and next((held for held in kept if getattr(held, "this", None) == selector.this), selector)


def fingerprint(selector: Any) -> Hashable | None:
    """A value that is equal only while the selector accepts the same labels, or None for a kind that cannot tell."""
    if type(selector) is faiss.IDSelectorRange:
        return selector.imin, selector.imax
    if type(selector) is faiss.IDSelectorBatch:  # it holds a copy of its ids
        return "batch", selector
    if type(selector) is faiss.IDSelectorBitmap:
        return "bitmap", xxhash.xxh3_128_digest(faiss.rev_swig_ptr(selector.bitmap, selector.n))
    if type(selector) is faiss.IDSelectorArray:
        return "array", xxhash.xxh3_128_digest(faiss.rev_swig_ptr(selector.ids, selector.n))
    return None
