"""The default preset's stages, and the scale at which it looks at an image."""

import math
from collections.abc import Sequence

import numpy as np

from gpuseg.backends import Array, Backend
from gpuseg.backends.primitives.blur import blur
from gpuseg.backends.primitives.cuts import winners
from gpuseg.backends.primitives.resample import shrink
from gpuseg.consensus.atoms import find_atoms, pack_atoms
from gpuseg.consensus.canvas import Canvas, Shape, scaled_shape
from gpuseg.consensus.connect import look_up
from gpuseg.consensus.default import ensemble
from gpuseg.consensus.default.colour import opponent_planes
from gpuseg.consensus.default.dendrogram import Dendrogram, Evidence, Wishes, link_images
from gpuseg.consensus.default.levels import as_levels
from gpuseg.consensus.preset import Preset
from gpuseg.consensus.seeds import choose_seeds
from gpuseg.consensus.walk import walk
from gpuseg.ops.felzenszwalb import half_gaussian

PIXELS = 240 * 160
SEEDS = 200
SMALLEST = 1 / 1000  # Of the image: the smallest region when the caller names none.
FEW_REGIONS = 24  # Up to this many are cut from the usual ensemble.
MAX_DETAIL = 16
_SMOOTH = 0.35


class DefaultPreset(Preset):
    needs_image_again = False

    def detail(self, shape: Shape) -> float:
        """How many times smaller than usual, by area, the regions are that the caller asks for."""
        by_size = 0 if self.min_size is None else SMALLEST * math.prod(shape) / max(self.min_size, 1)
        return min(max(1, by_size, (self.n_regions or 0) / SEEDS * 2), MAX_DETAIL)

    def working_shape(self, shape: Shape) -> Shape:
        return scaled_shape(shape, min(round(PIXELS * self.detail(shape)), max(PIXELS, math.prod(shape))))

    def bytes_per_pixel(self, n_channels: int) -> int:
        return 1200 + 40 * n_channels

    def as_samples(self, backend: Backend, images: Array) -> Array:
        return as_levels(backend, images)

    def prepare(self, backend: Backend, samples: Array, shape: Shape) -> Array:
        planes = shrink(backend, samples, *shape)
        if (growth := math.sqrt(math.prod(shape) / math.prod(samples.shape[1:3]))) > 1:
            planes = blur(backend, planes, [half_gaussian(_SMOOTH * math.sqrt(growth**2 - 1))])[:, 0]
        return opponent_planes(backend, planes)

    def run(
        self, backend: Backend, planes: Array, shapes: Sequence[Shape], to_gpu: bool
    ) -> tuple[Array, list[Evidence]]:
        """The walker's basins, one for each seed."""
        details = np.array([self.detail(shape) for shape in shapes])
        areas = np.array([math.prod(self.working_shape(shape)) for shape in shapes])
        n_wanted = self.n_regions if self.n_regions and self.n_regions > FEW_REGIONS else 0
        maps = ensemble.build_ensemble(backend, planes, areas / (PIXELS * details), n_wanted)
        atoms = find_atoms(backend, maps, np.ones(maps.shape[1], np.uint16))
        del maps
        packed = pack_atoms(backend, atoms, to_gpu)
        if atoms.starts[-1] == 0:
            return atoms.regions, [Evidence(*own, np.zeros((1, 1), np.int32)) for own in packed]
        seeds = choose_seeds(backend, atoms, np.rint(SEEDS * details).astype(np.int64))
        n_images, n_seeds = seeds.sizes.shape
        alone = backend.to_device(np.tile(np.arange(n_seeds, dtype=np.int16)[:, None], (n_images, 1, 1)))
        basins = winners(backend, walk(backend, atoms, seeds), atoms.owners, alone)[0]
        signatures = backend.to_host(atoms.signatures[:, seeds.atoms])
        states = [Evidence(*own, signatures[:, i]) for i, own in enumerate(packed)]
        return look_up(backend, basins.astype(np.int32), atoms.regions, -1), states

    def finish(
        self, canvas: Canvas, working: Array, states: Sequence[Evidence], to_gpu: bool
    ) -> list[tuple[Array, int, Dendrogram]]:
        detail = self.detail(canvas.shape)
        unit = math.prod(canvas.shape) / detail
        wishes = Wishes(self.n_regions, self.min_size or 0, unit * SMALLEST, round(SEEDS * detail))
        return link_images(canvas, working, states, wishes, to_gpu)
