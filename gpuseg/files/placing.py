"""Putting a mask on the grid of its image."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from gpuseg.core.box import Box
from gpuseg.files.errors import Refusal
from gpuseg.files.grid import Grid
from gpuseg.files.label_source import Decoded, LabelSource, from_planes

_WINDOW_PIXELS = 1 << 24
_SAME_PLACE = 0.01  # Of a pixel.


class NoOverlap(ValueError):
    """A mask that lies somewhere else than its image."""


def transform_of(grid: Grid) -> Any:
    """The ``Affine`` from columns and rows to map coordinates, if the grid has one."""
    if grid.georeference is None or grid.georeference.transform is None:
        return None
    from rasterio import Affine

    return Affine(*grid.georeference.transform)


def crs_of(grid: Grid) -> str | None:
    return None if grid.georeference is None else grid.georeference.crs


def on_grid(labels: LabelSource, grid: Grid) -> LabelSource | None:
    """A mask as the pixels of ``grid`` see it; None if only its shape could place it, and that differs."""
    if transform_of(grid) and transform_of(labels.grid) and not _same_place(labels.grid, grid):
        if max(labels.ndim, len(grid.shape)) > 2:
            raise Refusal(
                "the mask lies on another grid than its image, and stacks are not warped; resample it"
            )
        return _warped(labels, grid)
    if grid.affine and labels.grid.affine and labels.ndim == len(grid.shape):
        labels = _reoriented(labels, grid)
    if labels.shape == grid.shape:
        return labels
    if labels.shape[-2:] != grid.shape[-2:] or labels.bounds.size != math.prod(grid.shape):
        return None
    # The same planes under other axes, as when an editor has flattened T and Z.
    planes = [plane for _, plane in labels.sections(2)]
    decode = from_planes(grid.shape, lambda number, box: planes[number].read(box)[..., 0])
    return LabelSource(grid, decode, labels.coding)


def _same_place(first: Grid, second: Grid) -> bool:
    if first.shape[-2:] != second.shape[-2:] or len({crs_of(first), crs_of(second)} - {None}) > 1:
        return False
    to_second = ~transform_of(second) * transform_of(first)
    return all(math.dist(to_second * corner, corner) < _SAME_PLACE for corner in _corners(first.shape))


def _corners(shape: tuple[int, ...]) -> list[tuple[int, int]]:
    return [(column, row) for column in (0, shape[-1]) for row in (0, shape[-2])]


def _reoriented(labels: LabelSource, grid: Grid) -> LabelSource:
    """If the affines say that a mask stores the voxels of a scan in another order, the mask in the scan's."""
    to_mask = np.linalg.pinv(np.array(labels.grid.affine)) @ np.array(grid.affine)
    n_spatial = min(labels.ndim, 3)  # Time lies in front, and stays as it is.
    xyz = slice(n_spatial - 1, None, -1)  # From x, y, z to the order of the axes.
    turn = np.eye(labels.ndim)
    turn[-n_spatial:, -n_spatial:] = to_mask[xyz, xyz]
    offset = np.zeros(labels.ndim)
    offset[-n_spatial:] = to_mask[xyz, 3]
    order = np.abs(turn).argmax(axis=0).tolist()  # For each axis of the scan, that of the mask.
    signs = np.sign(turn[order, range(labels.ndim)])
    backwards = signs < 0
    corner = np.where(backwards, np.array(grid.shape) - 1, 0)
    is_same_box = (
        tuple(labels.shape[axis] for axis in order) == grid.shape
        and np.allclose(turn[order], np.diag(signs), atol=1e-3)
        and np.allclose(offset[order], corner, atol=0.1)
    )
    if not is_same_box:
        return labels

    def decode(box: Box) -> Decoded:
        start = np.where(backwards, np.subtract(grid.shape, box.stop), box.start)[np.argsort(order)]
        stop = start + np.array(box.shape)[np.argsort(order)]
        values = labels.decode(Box(tuple(start.tolist()), tuple(stop.tolist())))[0]
        return np.flip(values.transpose(order), tuple(np.flatnonzero(backwards))), None

    return LabelSource(grid, decode, labels.coding)


def _warped(labels: LabelSource, grid: Grid) -> LabelSource:
    """Each pixel takes the value under its centre, and is unlabelled where the mask does not reach."""
    from rasterio import Affine
    from rasterio.warp import Resampling, reproject, transform_bounds

    # A world file names no projection. With one and the same on both sides, which it is does not matter.
    image_crs = crs_of(grid) or crs_of(labels.grid) or "EPSG:3857"
    mask_crs = crs_of(labels.grid) or image_crs

    def transform_at(of: Grid, box: Box) -> Any:
        return transform_of(of) * Affine.translation(box.start[1], box.start[0])

    def window_under(box: Box) -> Box:
        xs, ys = zip(*(transform_at(grid, box) * corner for corner in _corners(box.shape)), strict=True)
        left, bottom, right, top = transform_bounds(image_crs, mask_crs, min(xs), min(ys), max(xs), max(ys))
        if not np.isfinite([left, bottom, right, top]).all():
            return Box.whole((0, 0))
        corners = [(~transform_of(labels.grid) * (x, y))[::-1] for x in (left, right) for y in (bottom, top)]
        start = tuple(math.floor(low) for low in np.min(corners, axis=0))
        stop = tuple(math.ceil(high) for high in np.max(corners, axis=0))
        return Box(start, stop).overlap(labels.bounds)

    def decode(box: Box) -> Decoded:
        values = np.full(box.shape, -1, np.int32)
        window = window_under(box)
        if window.size > _WINDOW_PIXELS and box.size > 1:
            for half in box.halves():
                values[half.within(box).slices] = decode(half)[0]
        elif window.size:
            window = window.grown(1, labels.bounds)
            stored = labels.decode(window)[0]
            values = values.astype(stored.dtype)
            reproject(
                stored,
                values,
                src_transform=transform_at(labels.grid, window),
                src_crs=mask_crs,
                dst_transform=transform_at(grid, box),
                dst_crs=image_crs,
                resampling=Resampling.nearest,
                init_dest_nodata=False,
            )
        return values, None

    if not window_under(Box.whole(grid.shape)).size:
        raise NoOverlap
    return replace(labels, grid=grid, decode=decode, chunks=None)
