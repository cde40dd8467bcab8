"""The thread pool on which the serial, GIL-free kernels run."""

import os
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache

from vecpress.arrays import checked_int

MAX_THREADS = 1024

_chosen: int | None = None
_inside = threading.local()


def set_threads(count: int | None) -> None:
    """Set the threads for encoding and search.

    Args:
        count: From 1 to 1,024. None restores the default: `VECPRESS_NUM_THREADS`, or else the usable cores.

    Raises:
        InputError: The count is out of range.
    """
    global _chosen
    _chosen = None if count is None else checked_int("the thread count", count, 1, MAX_THREADS)


def thread_count() -> int:
    return _chosen or _default_count()


def run_split(job: Callable[[int, int], object], count: int, grain: int) -> None:
    """Call `job(start, stop)` for each `grain` of `count` items, on all threads. Raises the earliest item's error."""
    starts = iter(range(0, count, grain))
    errors: dict[int, BaseException] = {}

    def work() -> None:
        nested = getattr(_inside, "job", False)
        _inside.job = True
        for start in starts:
            try:
                job(start, min(start + grain, count))
            except BaseException as error:
                errors[start] = error
            if errors:
                break
        _inside.job = nested

    spare = 0 if count <= grain or getattr(_inside, "job", False) else min(thread_count() - 1, (count - 1) // grain)
    helpers = [_pool().submit(work) for _ in range(spare)]
    work()
    for helper in helpers:
        if not helper.cancel():
            helper.result()
    if errors:
        raise errors[min(errors)]


@cache
def _default_count() -> int:
    if setting := os.environ.get("VECPRESS_NUM_THREADS"):
        return checked_int("VECPRESS_NUM_THREADS", int(setting) if setting.isdecimal() else setting, 1, MAX_THREADS)
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(MAX_THREADS, "vecpress")  # threads start only as they are needed


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pool.cache_clear)
