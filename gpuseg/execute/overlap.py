"""Running one stage of a stream on threads, a bounded distance ahead of the next."""

import math
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor, Future
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")


def ahead(
    function: Callable[[T], R],
    items: Iterable[T],
    pool: Executor,
    length: int,
    *,
    weigh: Callable[[T], int] = lambda item: 0,
    budget: float = math.inf,
    prompt: bool = False,
    quick: Callable[[T], bool] = lambda item: False,
) -> Iterator[R]:
    """``function`` of each item, in order, computed on ``pool``.

    Up to ``length`` items are under way while the caller holds a result, and fewer (but at least one) if
    their weights add up to more than ``budget``. The window is filled before the first result is given,
    unless ``prompt`` asks for each result as soon as it is there. ``quick`` items are not worth a thread.
    """
    window: deque[tuple[Future[R], int]] = deque()
    load = 0
    for item in items:
        weight = weigh(item)
        window.append((_finished(function(item)) if quick(item) else pool.submit(function, item), weight))
        load += weight
        while len(window) > length or (len(window) > 1 and load > budget) or (prompt and _ready(window)):
            load -= window[0][1]
            yield window.popleft()[0].result()
    while window:
        yield window.popleft()[0].result()


def _finished(result: R) -> Future[R]:
    future: Future[R] = Future()
    future.set_result(result)
    return future


def _ready(window: deque[tuple[Future[R], int]]) -> bool:
    return bool(window) and window[0][0].done()
