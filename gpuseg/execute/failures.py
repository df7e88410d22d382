"""Finding the one item that makes a batch fail, so that the others still get their results."""

import traceback
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

from gpuseg.execute.jobs import until_error

T = TypeVar("T")
R = TypeVar("R")


def isolate_failures(
    apply: Callable[[Iterable[T]], Iterable[R]], items: Iterable[T]
) -> Iterator[tuple[T, R | Exception]]:
    """Each item with its result from ``apply``, which is lazy and keeps their order, or with its error.

    When ``apply`` raises, the items that it held are halved until the one at fault is alone. An error in
    ``items`` is no item's fault, and is raised once the results before it are out.
    """
    errors: list[Exception] = []
    remaining = until_error(items, errors)
    held: deque[T] = deque()

    def feed() -> Iterator[T]:
        for item in remaining:
            held.append(item)
            yield item

    while True:
        try:
            for result in apply(feed()):
                yield held.popleft(), result
            break
        except Exception as error:
            raise_if_interrupt(error)
            if not held:
                raise
            traceback.clear_frames(error.__traceback__)  # They hold the batch's device memory.
            failure = error
        suspects = list(held)
        held.clear()
        if len(suspects) == 1:
            yield suspects.pop(), failure
        else:
            yield from isolate_failures(apply, suspects[: len(suspects) // 2])
            yield from isolate_failures(apply, suspects[len(suspects) // 2 :])
    if errors:
        raise errors[0]


def raise_if_interrupt(error: BaseException | None) -> None:
    """Ctrl-C inside compiled code comes out as the cause of a SystemError; it is no fault of an input."""
    while error is not None:
        if isinstance(error, KeyboardInterrupt):
            raise KeyboardInterrupt(*error.args) from None
        error = error.__cause__
