"""Numba kernels: arrays in, arrays out. Numba is imported with the first of these modules, not with this package."""

from collections.abc import Callable

compile_listeners: list[Callable[[], object]] = []


def on_compile(callback: Callable[[], object]) -> None:
    """Call `callback` once, before the next kernel that is not in Numba's cache compiles."""
    compile_listeners.append(callback)
