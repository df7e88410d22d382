"""A driver that notes what each kernel launch costs."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from gpuseg.backends.cuda.loader import signatures

# From a launch's arguments, for the kernels that arithmetic binds.
_MULTIPLY_ADDS: dict[str, Callable[..., int]] = {
    "svm.rbf_scores": lambda n_pixels, n_panels, n_read, n_outputs, **_: (
        n_pixels * 16 * n_panels * (n_read + n_outputs)
    ),
}


class Launch(NamedTuple):
    seconds: float
    n_bytes: int
    """Each array argument, once."""
    multiply_adds: int


class Meter:
    """``clock`` makes a launch, and returns its seconds."""

    def __init__(self, driver: Any, clock: Callable[[Callable[[], Any]], float]) -> None:
        self._clock = clock
        self._driver = driver
        self.launches: dict[str, list[Launch]] = defaultdict(list)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._driver, name)

    def run(self, stem: str, name: str, grid: tuple, block: tuple, args: Sequence, shared: int) -> None:
        seconds = self._clock(partial(self._driver.run, stem, name, grid, block, args, shared))
        named = {parameter.name: value for parameter, value in zip(signatures(stem)[name], args, strict=True)}
        scalars = {key: value.item() for key, value in named.items() if isinstance(value, np.generic)}
        n_bytes = sum(value.nbytes for key, value in named.items() if key not in scalars)
        count = _MULTIPLY_ADDS.get(f"{stem}.{name}")
        self.launches[f"{stem}.{name}"].append(Launch(seconds, n_bytes, count(**scalars) if count else 0))

    def record(self, launches: Callable[[], None]) -> Callable[[], None]:
        return launches  # A graph's kernels cannot be timed one by one.
