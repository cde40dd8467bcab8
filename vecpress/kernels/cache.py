"""Where compiled kernels are kept: in Numba's files, found by rules that suit a container image.

Numba's own cache serves only the processor model that wrote it, is not read from a folder that it cannot write to,
and does not notice a change to a callee in another file. tests/kernels/test_cache.py pins the private calls used here.
"""

import logging
import os
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import numba
import xxhash
from numba.core.caching import IndexDataCacheFile, NullCache
from numba.core.compiler import CompileResult
from numba.misc.appdirs import AppDirs

from vecpress.kernels.processors import BASELINES, HOST, LEVEL, TRIPLE, Processor

logger = logging.getLogger(__name__)

_PACKAGE = Path(__file__).parent
_sources = b"".join(path.read_bytes() for path in sorted(_PACKAGE.glob("*.py")))
_BUILD = xxhash.xxh3_64_hexdigest(_sources), TRIPLE, sys.implementation.cache_tag, bool(numba.config.BOUNDSCHECK)


@cache
def folders() -> tuple[list[Path], Path | None]:
    """The folders to read, in order, and the one to write to: the first that allows it, which ends the list."""
    chosen = [Path(numba.config.CACHE_DIR, "vecpress")] if numba.config.CACHE_DIR else []
    places = [*chosen, _PACKAGE / "__pycache__", Path(AppDirs("numba", False).user_cache_dir, "vecpress")]
    for count, folder in enumerate(places, 1):
        with suppress(OSError):
            folder.mkdir(parents=True, exist_ok=True)
            if os.access(folder, os.W_OK):
                return places[:count], folder
    return places, None


class KernelCache(NullCache):  # type: ignore[misc]
    """The compiled forms of one kernel. Each has files of its own, so that processes do not race for an index."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._name = f"{function.__module__.rpartition('.')[2]}.{function.__name__}"

    def load_overload(self, signature: Any, context: Any) -> Any:
        """The code for this processor, or else that which `warmup` compiled for its whole level.

        Unlike Numba, it does not refresh `context`: that imports all of Numba's NumPy support, which no kernel calls.
        """
        for folder in folders()[0]:
            for processor in (HOST, BASELINES[LEVEL]):
                with suppress(OSError):
                    if stored := self._file(folder, signature, processor).load(signature):
                        return CompileResult._rebuild(context, *stored)
        return None

    def save_overload(self, signature: Any, compiled: Any) -> None:
        """Keep what was `compiled` for arguments of this `signature`, if there is a folder for it."""
        folder = folders()[1]
        logger.info("Compiled the kernel %s; the cache is %s", self._name, folder or "read-only")
        try:
            if folder:
                self._file(folder, signature, HOST).save(signature, compiled._reduce())
        except OSError as error:
            logger.warning("Cannot cache the kernel %s, so the next process compiles it again: %s", self._name, error)

    def _file(self, folder: Path, signature: Any, processor: Processor) -> Any:
        key = xxhash.xxh3_64_hexdigest(repr((_BUILD, tuple(processor), str(signature))).encode())
        return IndexDataCacheFile(str(folder), f"{self._name}-{key}", _BUILD)
