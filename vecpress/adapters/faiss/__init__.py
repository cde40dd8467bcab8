"""In-process FAISS: `CodecIndex`, its export to stock indexes, and the local store. `CodecIndex` loads on first use."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from vecpress.adapters.faiss.codec_index import CodecIndex

__all__ = ["CodecIndex"]


def __getattr__(name: str) -> Any:
    if name != "CodecIndex":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from vecpress.adapters.faiss.codec_index import CodecIndex

    return CodecIndex
