"""What `Store.info` says of a store's codecs, its memory and its recall."""

from typing import Any

from vecpress.adapters.backend import migrate_command
from vecpress.adapters.rows import FLOAT_TAG
from vecpress.store import fitting
from vecpress.store.coder import Coder
from vecpress.store.estimate import estimate_recall
from vecpress.store.finder import Finder
from vecpress.store.memory import MemoryFinder
from vecpress.store.settings import Settings


def summary(finder: Finder, first: Coder, settings: Settings) -> dict[str, Any]:
    """JSON values, for a store that has a dimension. `first` is its first coder, or the one that it plans."""
    codebook, rows = finder.codebook, finder.rows_by_tag()
    manifest, coders, in_memory = codebook.manifest, codebook.coders, isinstance(finder, MemoryFinder)
    codec, refine = first.codec, first.refine
    floats_wait = codec.name != "float32" or refine is not None
    return {
        "codec": codec.spec,
        "refine": refine.spec if refine else None,
        "fitted": codec.is_fitted,
        "code_size": codec.code_size + (refine.code_size if refine else 0),
        "codecs": [
            {
                "codec": each.codec.spec,
                "code_size": each.size,
                "rows": rows.get(each.tag, 0),
                "fitted": each.codec.is_fitted,
            }
            for each in coders
        ],
        "waiting": rows.get(FLOAT_TAG, 0) * floats_wait,
        "vectors": sum(rows.values()),
        "index": "memory" if in_memory else manifest.index,
        "recall": settings.recall or manifest.recall,
        "estimated_recall": estimate_recall(finder, rows, can_scan=in_memory),
        "route_width": manifest.route.width if manifest.route else None,
        "candidates": settings.candidates or finder.candidates(10),
        "ram_bytes": finder.nbytes() + sum(part.nbytes for coder in codebook.loaded for part in coder.parts),
        "damaged": list(codebook.damaged),
        "advice": _unsuited(finder) or finder.advice(),
    }


def _unsuited(finder: Finder) -> str | None:
    manifest = finder.codebook.manifest
    usual = next((spec.usual_error for spec in manifest.codecs.values()), None)
    if not usual or manifest.measures.get("recent_error", 0) <= fitting.ALIKE_ERROR * usual:
        return None
    command = migrate_command("ORIGINAL_VECTORS", target=f"{finder.adapter.location}-new")
    return (
        f"New rows no longer suit the codec that this store was given: their squared error is "
        f"{manifest.measures['recent_error'] / usual:.1f} times the usual. For a store that fits itself, run: {command}"
    )
