"""The decorators that compile kernels.

Kernels run without the GIL and without reference counts, so they cannot allocate: callers pass outputs and scratch.
"""

from collections.abc import Callable
from typing import Any, cast

import numba
from numba.core import event

from vecpress.kernels import compile_listeners
from vecpress.kernels.cache import KernelCache

OPTIONS = {"nogil": True, "_nrt": False, "error_model": "numpy", "no_cfunc_wrapper": True}


def kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """A function that Python calls. It is compiled on first use and cached on disk."""
    compiled = numba.njit(**OPTIONS)(function)
    compiled._cache = KernelCache(function)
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
