"""What a caller of ``segment`` asks for, and of which image."""

from typing import Any, NamedTuple

from gpuseg.backends import Array
from gpuseg.consensus.resample import Shape
from gpuseg.core.arguments import real_number, whole_number

PRESETS = ("default", "paper")
SOLVERS = ("auto", "cg", "direct")
MAX_PAPER_REGIONS = 1000


class Request(NamedTuple):
    """The options of ``segment`` that hold for every image."""

    preset: str = "default"
    n_regions: int | None = None
    min_size: int | None = None
    size: float | None = None
    solver: str = "auto"


class Image(NamedTuple):
    """An image or a volume in memory."""

    pixels: Array
    """(*shape, C)."""
    spacing: tuple[float, ...] | None = None
    embedding: Array | None = None
    """(*any shape, D)."""

    @property
    def shape(self) -> Shape:
        return self.pixels.shape[:-1]


def as_request(preset: Any, n_regions: Any, min_size: Any, size: Any, solver: Any) -> Request:
    preset = one_of(preset, "preset", PRESETS)
    if size is not None and n_regions is not None:
        raise ValueError(f"size is {size!r} and n_regions is {n_regions!r}; pass one of them")
    if size is not None and preset == "paper":
        raise ValueError(f"size is {size!r}, which the paper preset does not take; pass n_regions instead")
    if n_regions is not None:
        n_regions = whole_number(n_regions, "n_regions", 1)
        if preset == "paper":
            whole_number(n_regions, "n_regions of the paper preset", 1, MAX_PAPER_REGIONS)
    if min_size is not None:
        min_size = min(whole_number(min_size, "min_size", 0), 2**30)
    if size is not None:
        size = real_number(size, "size", 1)
        if size < (min_size or 0):
            raise ValueError(
                f"size is {size:g} but min_size is {min_size}; pass a min_size below the mean size"
            )
    return Request(preset, n_regions, min_size, size, one_of(solver, "solver", SOLVERS))


def one_of(value: Any, name: str, choices: tuple[str, ...]) -> str:
    if not isinstance(value, str) or value not in choices:
        *others, last = map(repr, choices)
        raise ValueError(f"{name} is {value!r}; pass {', '.join(others)} or {last}")
    return value
