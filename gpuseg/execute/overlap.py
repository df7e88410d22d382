"""Running a host stage of a stream, such as reading or writing files, a bounded distance ahead of the next."""

import math
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")


class Stage:
    """Threads for one stage. With none, the work is done on the caller's thread when its result is due."""

    def __init__(self, n_threads: int, name: str) -> None:
        self._pool = ThreadPoolExecutor(n_threads, f"gpuseg-{name}") if n_threads else None

    def map(
        self,
        function: Callable[[T], R],
        items: Iterable[T],
        length: int,
        *,
        weigh: Callable[[T], int] = lambda item: 0,
        budget: float = math.inf,
        prompt: bool = False,
        quick: Callable[[T], bool] = lambda item: False,
    ) -> Iterator[R]:
        """``function`` of each item, in order.

        Up to ``length`` items are under way while the caller holds a result, and fewer (but at least one) if
        their weights add up to more than ``budget``. The window is filled before the first result is given,
        unless ``prompt`` asks for each result as soon as it is there. ``quick`` items are not worth a thread.
        """
        if self._pool is None:
            yield from map(function, items)
            return
        window: deque[tuple[Future[R], int]] = deque()
        load = 0
        for item in items:
            weight = weigh(item)
            future = _finished(function(item)) if quick(item) else self._pool.submit(function, item)
            window.append((future, weight))
            load += weight
            while len(window) > length or (len(window) > 1 and load > budget) or (prompt and _ready(window)):
                load -= window[0][1]
                yield window.popleft()[0].result()
        while window:
            yield window.popleft()[0].result()

    def close(self) -> None:
        """Drop what has not started, and wait for the rest."""
        if self._pool is not None:
            self._pool.shutdown(cancel_futures=True)


def _finished(result: R) -> Future[R]:
    future: Future[R] = Future()
    future.set_result(result)
    return future


def _ready(window: deque[tuple[Future[R], int]]) -> bool:
    return bool(window) and window[0][0].done()
