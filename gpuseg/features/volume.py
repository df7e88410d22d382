"""Features that look across planes: smoothing, gradients, Hessians, structure tensors and texture in 3-D.

They are added to a set for planes. Lengths are in pixels of a plane, and become numbers of planes by the spacing.
Coarse scales halve the rows and columns but keep every plane, so any spacing, and any one plane, comes cheap.
"""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from gpuseg.backends import Array, Backend
from gpuseg.backends.primitives.multiscale import Layer, energies, smooth
from gpuseg.backends.primitives.voxels import derivatives, eigenvalues, gradient_products, smooth_across
from gpuseg.core.axes import as_spacing
from gpuseg.core.box import Box
from gpuseg.features.multiscale import DOUBLING, SIGMA_1, SIGMA_2
from gpuseg.features.planes import HALVING, band_names, mix_bands
from gpuseg.features.sets import Feature, FeatureSet
from gpuseg.ops.gaussian import gaussian_taps

_LEVELS = {1: 0, 2: 1, 4: 1, 8: 2}
"""Each sigma, and how often its grid is halved."""
_TENSOR_WINDOWS = {1: 2, 2: 4}
"""The sigma of a structure tensor's gradients, and that of its window across planes."""
_TEXTURE_WINDOW = 4
_TEXTURE_LEVEL = 2
_TRUNCATE = 2.5
_MOST_PLANES_PER_PIXEL = 4  # Bounds the halo.
_HALO = 64  # Rows and columns: what sigma 8 needs, with room to spare.

_SLOPES = ("gradient", "slope along z", "slope along y", "slope along x", "curvature along z")
_HESSIAN = (
    "curvature along y",
    "curvature along x",
    "twist of z and y",
    "twist of z and x",
    "twist of y and x",
)
_CURVATURES = ("largest curvature", "middle curvature", "smallest curvature")
_TENSOR = ("strongest direction", "middle direction", "weakest direction")
_TEXTURE = ("gradient", "valleys", "ridges", "noise")


def volume(planar: FeatureSet, n_channels: int, spacing: Sequence[float]) -> FeatureSet:
    """``planar``, and then the features in 3-D for voxels of this ``spacing``."""
    sizes = as_spacing(spacing, 3)
    assert sizes is not None
    pixel = math.sqrt(sizes[1] * sizes[2])
    return planar._replace(
        specification={"name": "volume-1", "planar": planar.specification, "spacing": list(sizes)},
        features=(*planar.features, *_name(band_names(n_channels))),
        halo=max(planar.halo, _HALO),
        density=tuple(pixel / size for size in sizes),
    )


def _name(bands: list[str]) -> list[Feature]:
    features = []
    for sigma, level in _LEVELS.items():
        names = ["brightness", *bands, *_SLOPES, *_HESSIAN, *_CURVATURES]
        if sigma == 1:
            names = ["brightness", *_SLOPES, *_CURVATURES]
        if sigma == 2:
            names += [f"{name} of {band}" for band in bands for name in ("gradient", *_CURVATURES)]
        features += [Feature(f"3-D {name}, sigma {sigma}", level) for name in names]
    features[0] = features[0]._replace(is_intensity=True)
    for sigma in _TENSOR_WINDOWS:
        features += [Feature(f"3-D {name}, sigma {sigma}", _LEVELS[sigma] + 1) for name in _TENSOR]
    return features + [Feature(f"3-D {name}, mean over 4", _TEXTURE_LEVEL) for name in _TEXTURE]


class Ruler(NamedTuple):
    """Turns lengths into steps on a grid with so many planes, rows and columns for each unit of length."""

    density: tuple[float, ...]

    @property
    def reach(self) -> int:
        """The planes on either side that a voxel's features depend on."""
        return max(
            self.radius(8) + self.stride(8),
            self.radius(_TENSOR_WINDOWS[2]) + self.stride(2) + self.radius(2),
        )

    def radius(self, sigma: float) -> int:
        return round(_TRUNCATE * self._planes(sigma))

    def taps(self, sigma: float) -> np.ndarray:
        return gaussian_taps(self._planes(sigma), self.radius(sigma)).astype(np.float32)

    def stride(self, sigma: int) -> int:
        """The planes that come nearest to one pixel of that sigma's grid."""
        return max(round(self._planes(1 << _LEVELS[sigma])), 1)

    def steps(self, sigma: int) -> tuple[int, tuple[float, float, float]]:
        """The stride and the factors for derivatives in units of that sigma's pixel."""
        planes, rows, columns = self.density
        stride = self.stride(sigma)
        return stride, (planes * (1 << _LEVELS[sigma]) / stride, rows, columns)

    def _planes(self, length: float) -> float:
        return length * min(self.density[0], _MOST_PLANES_PER_PIXEL)


class _Held(NamedTuple):
    """Some planes of a volume, (..., len(span), h, w)."""

    planes: Array
    span: range

    def local(self, span: range) -> range:
        return range(span.start - self.span.start, span.stop - self.span.start)

    def only(self, span: range) -> "_Held":
        """Without the other planes, so that their memory is free."""
        local = self.local(span)
        return self if span == self.span else _Held(self.planes[:, local.start : local.stop].copy(), span)

    def layer(self, level: int, span: range) -> Layer:
        return Layer(self.planes, level, (self.local(span).start, 0, 0))


class Surroundings:
    """What the features of some planes need to know of the planes around them.

    ``read`` gives the scaled channels, (C, B, H, W), of up to ``run`` planes of a volume of ``depth`` planes.
    """

    def __init__(
        self,
        backend: Backend,
        ruler: Ruler,
        read: Callable[[range], Array],
        depth: int,
        span: range,
        run: int,
    ) -> None:
        self._backend = backend
        self._ruler = ruler
        self._depth = depth
        self._run = run

        def halved(planes: range) -> list[Array]:
            return [smooth(backend, mix_bands(backend, read(planes)), SIGMA_2, 2)]

        def fine_and_texture(planes: range) -> list[Array]:
            brightness = mix_bands(backend, read(planes))[:1]
            fine = smooth(backend, brightness, SIGMA_1, 1)
            strengths = smooth(backend, energies(backend, fine[0])[2:], HALVING, 2)
            noise = smooth(backend, backend.xp.abs(brightness - fine), HALVING, 2)
            return [fine, smooth(backend, backend.xp.concatenate([strengths, noise]), HALVING, 2)]

        # Each scale is smoothed within the planes, and then across them.
        near = self._grown(span, max(ruler.radius(_TEXTURE_WINDOW), self._needed(1) + ruler.radius(1)))
        fine, texture = self._gather(fine_and_texture, near)
        self._texture = self._across(texture, _TEXTURE_WINDOW, span)
        self._smoothed = {1: self._scale(fine, 1, span)}
        del fine, texture
        self._structure = {1: self._structure_at(1, span)}
        self._smoothed[1] = self._smoothed[1].only(self._grown(span, ruler.stride(1)))
        [held] = self._gather(halved, self._grown(span, ruler.reach))
        self._smoothed[2] = self._scale(held, 2, span)
        held = held._replace(planes=smooth(backend, held.planes, DOUBLING, 1))
        self._smoothed[4] = self._scale(held, 4, span)
        quartered = backend.xp.ascontiguousarray(held.planes[..., ::2, ::2])
        held = held._replace(planes=smooth(backend, quartered, DOUBLING, 1))
        self._smoothed[8] = self._scale(held, 8, span)
        self._structure[2] = self._structure_at(2, span)

    def detail(self, backend: Backend, block: Box) -> list[Layer]:
        """The features at full resolution, from the corner of a block on."""
        held = self._smoothed[1]
        stride, factors = self._ruler.steps(1)
        block = block.moved((-held.span.start, 0, 0))
        patch = block.grown((stride, 1, 1), Box.whole(held.planes.shape[1:]))
        values = backend.xp.ascontiguousarray(held.planes[0][patch.slices])
        inner = block.within(patch)
        slopes = derivatives(backend, values, range(*inner.spans[0]), stride, factors)
        corner = (0, *inner.start[1:])
        return [
            Layer(values[None], 0, inner.start),
            Layer(slopes[: len(_SLOPES)], 0, corner),
            Layer(eigenvalues(backend, slopes[4:]), 0, corner),
        ]

    def context(self, span: range) -> list[Layer]:
        """The other features, for whole planes."""
        backend = self._backend
        ruler = self._ruler
        layers = []
        for sigma in (2, 4, 8):
            held = self._smoothed[sigma]
            level = _LEVELS[sigma]
            local = held.local(span)
            layers.append(held.layer(level, span))
            for index, values in enumerate(held.planes if sigma == 2 else held.planes[:1]):
                slopes = derivatives(backend, values, local, *ruler.steps(sigma))
                layers.append(Layer(slopes[:1] if index else slopes, level))
                layers.append(Layer(eigenvalues(backend, slopes[4:]), level))
        layers += [held.layer(_LEVELS[sigma] + 1, span) for sigma, held in self._structure.items()]
        layers.append(self._texture.layer(_TEXTURE_LEVEL, span))
        return layers

    def _needed(self, sigma: int) -> int:
        """How many more planes of a smoothed volume its derivatives and its structure tensor read."""
        return self._ruler.stride(sigma) + self._ruler.radius(_TENSOR_WINDOWS.get(sigma, 0))

    def _scale(self, held: _Held, sigma: int, span: range) -> _Held:
        return self._across(held, sigma, self._grown(span, self._needed(sigma)))

    def _structure_at(self, sigma: int, span: range) -> _Held:
        """The roots of the eigenvalues of the brightness's structure tensor, halved once more than its gradients."""
        held = self._smoothed[sigma]

        def averaged(planes: range) -> list[Array]:
            steps = self._ruler.steps(sigma)
            products = gradient_products(self._backend, held.planes[0], held.local(planes), *steps)
            return [smooth(self._backend, products, HALVING, 2)]

        window = _TENSOR_WINDOWS[sigma]
        [tensors] = self._gather(averaged, self._grown(span, self._ruler.radius(window)))

        def roots(planes: range) -> list[Array]:
            squares = eigenvalues(self._backend, self._across(tensors, window, planes).planes)
            return [self._backend.xp.sqrt(self._backend.xp.abs(squares))]

        return self._gather(roots, span)[0]

    def _across(self, held: _Held, sigma: float, span: range) -> _Held:
        return _Held(
            smooth_across(self._backend, held.planes, self._ruler.taps(sigma), held.local(span)), span
        )

    def _grown(self, span: range, margin: int) -> range:
        return range(max(span.start - margin, 0), min(span.stop + margin, self._depth))

    def _gather(self, make: Callable[[range], list[Array]], span: range) -> list[_Held]:
        """What ``make`` gives for a span, made a few planes at a time."""
        if len(span) <= self._run:
            return [_Held(planes, span) for planes in make(span)]
        wholes: list[Array] = []
        for start in range(0, len(span), self._run):
            run = slice(start, start + self._run)
            parts = make(span[run])
            shapes = ((len(part), len(span), *part.shape[2:]) for part in parts)
            wholes = wholes or [self._backend.xp.empty(shape, np.float32) for shape in shapes]
            for whole, part in zip(wholes, parts, strict=True):
                whole[:, run] = part
        return [_Held(whole, span) for whole in wholes]
