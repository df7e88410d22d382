"""The default preset's stages, in order."""

from collections.abc import Sequence

import numpy as np

from gpuseg.backends import Array, Backend
from gpuseg.backends.primitives.regions import look_up
from gpuseg.backends.primitives.resample import shrink
from gpuseg.consensus.atoms import find_atoms, pack_atoms
from gpuseg.consensus.canvas import Canvas, Shape
from gpuseg.consensus.default.basins import likeliest_seeds
from gpuseg.consensus.default.dendrogram import Dendrogram, Evidence, link_images
from gpuseg.consensus.default.ensemble import build_ensemble
from gpuseg.consensus.default.levels import as_levels
from gpuseg.consensus.default.scale import Scale, choose_scale
from gpuseg.consensus.preset import Preset
from gpuseg.consensus.seeds import choose_seeds


class DefaultPreset(Preset):
    needs_image_again = False

    def scale(self, shape: Shape) -> Scale:
        return choose_scale(shape, self.n_regions, self.min_size)

    def working_shape(self, shape: Shape) -> Shape:
        return self.scale(shape).working_shape

    def bytes_per_pixel(self, n_channels: int) -> int:
        return 2000 + 40 * n_channels

    def as_samples(self, backend: Backend, images: Array) -> Array:
        return as_levels(backend, images)

    def prepare(self, backend: Backend, samples: Array, shape: Shape) -> Array:
        return shrink(backend, samples, *shape)

    def run(self, backend: Backend, planes: Array, shapes: Sequence[Shape]) -> tuple[Array, list[Evidence]]:
        """The walker's basins, named by their seeds."""
        scales = [self.scale(shape) for shape in shapes]
        maps = build_ensemble(backend, planes, scales)
        atoms = find_atoms(backend, maps, np.ones(maps.shape[1], np.uint16))
        del maps
        packed = pack_atoms(backend, atoms)
        if atoms.starts[-1] == 0:
            return atoms.regions, [Evidence(*own, np.zeros((1, 1), np.int32)) for own in packed]
        seeds = choose_seeds(backend, atoms, np.array([scale.n_seeds for scale in scales]))
        evidence = [Evidence(*own, seeds.signatures[i].copy()) for i, own in enumerate(packed)]
        return look_up(backend, likeliest_seeds(backend, atoms, seeds), atoms.regions, -1), evidence

    def finish(
        self, canvas: Canvas, working: Array, states: Sequence[Evidence]
    ) -> list[tuple[Array, int, Dendrogram]]:
        scale = self.scale(canvas.shape)
        return link_images(canvas, working, states, scale, self.n_regions, self.min_size)
