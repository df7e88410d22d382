"""Working through a large image or volume in tiles, each with a halo of the pixels that its result depends on."""

from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple, TypeVar

from gpuseg.backends import Backend
from gpuseg.core.box import Box, PerAxis
from gpuseg.execute.jobs import run_jobs

R = TypeVar("R")

SMALLEST_SIDE = 32


class Tile(NamedTuple):
    core: Box
    """The pixels that the tile answers for."""
    window: Box
    """The core with its halo, as far as that lies in the image."""

    @property
    def inner(self) -> Box:
        """The core, counted from the corner of the window."""
        return self.core.within(self.window)


class Halo(NamedTuple):
    """How a core becomes a tile."""

    bounds: Box
    """The whole image."""
    reach: PerAxis = 0
    alignment: PerAxis = 1
    """Windows start at multiples of this, so that their coarse grids are those of the whole image."""

    def around(self, core: Box) -> Tile:
        return Tile(core, core.grown(self.reach, self.bounds, self.alignment))


def run_tiles(
    backend: Backend,
    work: Callable[[Backend, Tile], R],
    cores: Iterable[Box],
    halo: Halo,
    *,
    load: float = 0,
    divisible: bool = True,
) -> Iterator[tuple[Tile, R]]:
    """Each tile with the result of ``work`` on it, lazily and in the order of ``cores``.

    Tiles are jobs of :func:`run_jobs`, each with this ``load``. One that does not fit in memory is halved, unless
    the result depends on where the cuts lie and it is not ``divisible``.
    """

    def halves(tile: Tile) -> list[Tile]:
        if not divisible or max(tile.core.shape) <= SMALLEST_SIDE:
            return []
        return [halo.around(half) for half in tile.core.halves()]

    return run_jobs(backend, work, map(halo.around, cores), load=lambda tile: load, divide=halves)
