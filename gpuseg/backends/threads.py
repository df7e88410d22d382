"""One shared pool of host threads.

Numba's ``parallel=True`` aborts under concurrent callers or after a fork, so compiled functions release the
GIL and run on ordinary threads.
"""

import functools
import math
import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path, PurePosixPath
from typing import Any, TypeVar

T = TypeVar("T")
R = TypeVar("R")


def available_threads() -> int:
    """The number of cores that this process may use, within its container's quota."""
    n_cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return math.ceil(min(n_cores, cpu_quota()))


@functools.cache
def cpu_quota(groups: Path = Path("/proc/self/cgroup"), root: Path = Path("/sys/fs/cgroup")) -> float:
    """The least CPU time, in cores, that Linux allows any control group that holds this process."""
    quotas = [math.inf]
    for line in _read(groups).splitlines():
        _, controllers, group = line.split(":", 2)
        if controllers and "cpu" not in controllers.split(","):
            continue
        # A container sees its own group at the root, whatever the group's name is.
        inner = PurePosixPath(group.lstrip("/"))
        for folder in (root / controllers / level for level in (inner, *inner.parents)):
            version_1 = f"{_read(folder / 'cpu.cfs_quota_us')} {_read(folder / 'cpu.cfs_period_us')}"
            limit = (_read(folder / "cpu.max") or version_1).split()
            if limit and limit[0].isdigit():  # No limit is "max" or -1.
                quotas.append(int(limit[0]) / int(limit[1]))
    return min(quotas)


def _read(path: Path) -> str:
    try:
        return path.read_text()
    except OSError:
        return ""


@functools.cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(max(32, available_threads()), thread_name_prefix="gpuseg")


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pool.cache_clear)


def thread_map(function: Callable[[T], R], items: Sequence[T], threads: int) -> list[R]:
    """``function`` of each item, in order. The caller works too, so nested calls cannot deadlock."""
    if threads == 1 or len(items) < 2:
        return [function(item) for item in items]
    results: list[Any] = [None] * len(items)
    waiting = list(reversed(range(len(items))))

    def work() -> None:
        while True:
            try:
                index = waiting.pop()
            except IndexError:
                return
            try:
                results[index] = function(items[index])
            except BaseException:
                waiting.clear()
                raise

    helpers = [_pool().submit(work) for _ in range(min(threads, len(items)) - 1)]
    try:
        work()
    finally:
        for helper in helpers:
            if not helper.cancel():
                helper.result()
    return results
