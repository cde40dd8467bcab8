"""The decorators that compile kernels.

Kernels run without the GIL and without reference counts, so they cannot allocate: callers pass outputs and scratch.
"""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, cast

import numba
import xxhash
from numba.core import event
from numba.core.caching import FunctionCache

from vecpress.kernels import compile_listeners

OPTIONS = {"nogil": True, "_nrt": False, "error_model": "numpy", "no_cfunc_wrapper": True}

# Numba's cache key leaves out callees in other files, and the bounds-check setting.
_sources = b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py")))
_CACHE_KEY = xxhash.xxh32_hexdigest(_sources + str(numba.config.BOUNDSCHECK).encode())


class _Unrefreshed:
    """Numba's target context, without the refresh that imports all of its NumPy support, and SciPy."""

    def __init__(self, context: Any) -> None:
        self._context = context

    def __getattr__(self, name: str) -> Any:
        return (lambda: None) if name == "refresh" else getattr(self._context, name)


class _Cache(FunctionCache):  # type: ignore[misc]
    """Compiled kernels call none of that, so they load without it, in a fraction of the time."""

    def load_overload(self, signature: Any, context: Any) -> Any:
        return super().load_overload(signature, _Unrefreshed(context))


def kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """A function that Python calls. It is compiled on first use and cached on disk."""
    function.__qualname__ += f"_{_CACHE_KEY}"
    compiled = numba.njit(**OPTIONS)(function)
    with suppress(RuntimeError):  # no folder is writable
        compiled._cache = _Cache(function)
    return cast(Callable[..., Any], compiled)


def step(function: Callable[..., Any]) -> Callable[..., Any]:
    """A function that only kernels call."""
    return cast(Callable[..., Any], numba.njit(no_cpython_wrapper=True, **OPTIONS)(function))


def inlined(function: Callable[..., Any]) -> Callable[..., Any]:
    """A step of a hot loop, which is compiled into its caller."""
    return cast(Callable[..., Any], numba.njit(no_cpython_wrapper=True, forceinline=True, **OPTIONS)(function))


def entry_point(compiled: Any, *arguments: Any) -> Callable[..., Any]:
    """A kernel for arguments of exactly these types. It skips Numba's dispatch, which takes microseconds on tuples."""
    return cast(Callable[..., Any], compiled.compile(tuple(map(numba.typeof, arguments))))


class _Announcer(event.Listener):  # type: ignore[misc]
    def on_start(self, _: object) -> None:
        while compile_listeners:
            compile_listeners.pop()()

    def on_end(self, _: object) -> None:
        """Only the start is announced."""


event.register("numba:compile", _Announcer())
