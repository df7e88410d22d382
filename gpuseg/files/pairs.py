"""Which mask, or which slices of masks, belong to each image or volume."""

import itertools
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple, TypeAlias

from gpuseg.files.errors import PathLike
from gpuseg.files.grid import Grid, Reading
from gpuseg.files.labels import open_stored
from gpuseg.files.mask_files import Mask
from gpuseg.files.pairing import Pairing, bare_name, is_folder, pair_files
from gpuseg.files.placing import transform_of
from gpuseg.files.slices import natural_key
from gpuseg.files.vectors import is_in_pixels, is_vector

GridOf: TypeAlias = Callable[[Path, Reading], Grid | None]
"""Opens an image. It may give None for one that is to be passed over."""


class Pair(NamedTuple):
    image: Path
    """A file, or a folder of slices."""
    grid: Grid
    masks: list[Mask | None]
    """One for the whole image, or one for each slice, with None for a slice without labels."""
    in_slices: bool = False
    axes: str | None = None
    """Of an image whose file leaves them open, if its mask settles them."""

    @property
    def mask_path(self) -> Path:
        """What names the masks in a message."""
        path = next(mask.path for mask in self.masks if mask)
        return path.parent if self.in_slices else path


class Pairs(NamedTuple):
    pairs: list[Pair]
    lone_images: list[Path]
    lone_masks: list[Path]


def find_pairs(
    images: PathLike,
    masks: PathLike,
    grid_of: GridOf,
    reading: Reading,
    *,
    field: str | None = None,
    mask_series: int | str | None = None,
    volumes: bool = False,
    predictions: bool = False,
) -> Pairs:
    """Pair images, or ``predictions``, with their masks by name, and else by place or as slices of ``volumes``."""
    pairing = pair_files(images, masks, predictions=predictions)
    if mask_series is not None and not pairing.pairs and Path(images).samefile(masks):
        pairing = Pairing([(path, path) for path in pairing.lone_images], [], [])  # Each holds its own mask.
    lone_masks = pairing.lone_masks
    shared = not pairing.pairs and not is_folder(Path(masks)) and _is_placed(Path(masks))
    if shared:
        pairing = Pairing([(image, Path(masks)) for image in pairing.lone_images], [], [])
    elif volumes:
        pairing = with_folders(pairing)
    readings = _mask_readings(reading, mask_series, predictions)

    def mask_of(path: Path, image: Path, grid: Grid) -> Mask:
        full = grid_of(image, replace(reading, level=0)) if reading.level and is_vector(path) else None
        downsample = (full or grid).shape[-1] / grid.shape[-1]
        return Mask(path, image, grid, readings, field, downsample, shared)

    pairs = []
    slices: dict[Path, dict[Path, Path]] = defaultdict(dict)
    for image, path in pairing.pairs:
        axes = None
        try:
            grid = grid_of(image, reading)
        except ValueError:
            axes = (
                None if reading.axes else _axes_by_mask(image, _mask_shape(path, readings), grid_of, reading)
            )
            if axes is None and not (volumes and _is_slice(image, grid_of, reading)):
                raise
            grid = grid_of(image, replace(reading, axes=axes))
        if grid is None:
            continue
        if shared and transform_of(grid) is None:
            pairing.lone_images.append(image)
        elif is_folder(path):
            files = _slices_in(path, lone_masks)
            if grid.shape[:-2] != (len(files),):
                raise ValueError(f"{path} holds {len(files):,} slices, but {image} has shape {grid.shape}")
            plane = Grid(grid.shape[-2:])
            pairs.append(Pair(image, grid, [mask_of(file, image, plane) for file in files], True))
        elif volumes and len(grid.shape) == 2 and is_folder(Path(images)):
            slices[image.parent][image] = path
        else:
            pairs.append(Pair(image, grid, [mask_of(path, image, grid)], axes=axes))
    for folder, mask_paths in slices.items():
        if grid := grid_of(folder, reading):
            files = _slices_in(folder, [*mask_paths, *pairing.lone_images])
            plane = Grid(grid.shape[-2:])
            parts = [mask_of(mask_paths[file], file, plane) if file in mask_paths else None for file in files]
            pairs.append(Pair(folder, grid, parts, True))
    lone_images = [path for path in pairing.lone_images if path.parent not in slices]
    return Pairs(pairs, lone_images, pairing.lone_masks)


def _is_slice(image: Path, grid_of: GridOf, reading: Reading) -> bool:
    """Whether axes that do not fit a file may be those of its folder."""
    with suppress(ValueError):
        grid = grid_of(image, replace(reading, axes=None))
        return grid is not None and grid.ndim == 2 and "Z" in (reading.axes or "")
    return False


def _mask_shape(mask: Path, readings: tuple[Reading, ...]) -> tuple[int, ...] | None:
    for reading in readings:
        with suppress(ValueError), open_stored(mask, reading) as labels:
            return labels.shape
    return None


def _axes_by_mask(
    image: Path, shape: tuple[int, ...] | None, grid_of: GridOf, reading: Reading
) -> str | None:
    """The one way to read an array that gives it the ``shape`` of its mask, if there is one."""
    fitting = []
    for axes in ("ZYX", "YXC", "CYX", "TZYX", "ZYXC", "CZYX"):
        with suppress(ValueError):
            grid = grid_of(image, replace(reading, axes=axes))
            if grid and grid.shape == shape:
                fitting.append(axes)
    return fitting[0] if len(fitting) == 1 else None


def _is_placed(mask: Path) -> bool:
    """Whether a mask may have a place on the earth, and so serve a whole folder of images."""
    if is_vector(mask):
        return not is_in_pixels(mask)
    try:
        with open_stored(mask) as stored:
            return transform_of(stored.grid) is not None
    except ValueError:
        return False


def _slices_in(folder: Path, paths: list[Path]) -> list[Path]:
    return sorted((path for path in paths if path.parent == folder), key=lambda path: natural_key(path.name))


def with_folders(pairing: Pairing) -> Pairing:
    """Also pair folders of slices whose files found no partner: by the folder's name, or as the only two left."""
    pairs = list(pairing.pairs)
    left = pairing.lone_images
    right = pairing.lone_masks
    if not pairs and all(len({path.parent for path in side}) == 1 for side in (left, right)):
        image, mask = (side[0] if len(side) == 1 else side[0].parent for side in (left, right))
        if len(left) + len(right) > 2:
            return Pairing([(image, mask)], [], [])
    used = {path.parent for pair in pairs for path in pair}
    images, masks = (
        {bare_name(unit): unit for unit in itertools.chain(side, {path.parent for path in side} - used)}
        for side in (left, right)
    )
    found = [(images[name], masks[name]) for name in sorted(images.keys() & masks.keys()) if name]
    taken = {path for pair in found for path in pair}
    left, right = ([path for path in side if not taken & {path, path.parent}] for side in (left, right))
    return Pairing(pairs + found, left, right)


def _mask_readings(reading: Reading, series: int | str | None, predictions: bool) -> tuple[Reading, ...]:
    """A mask may be laid out as its image is, or be a plain file. Only a truth has the options for itself."""
    axes = reading.axes and reading.axes.replace("C", "").replace("S", "")
    nodata = reading.nodata if predictions else None
    all_series = (reading.series, None) if series is None else (series,)
    choices = itertools.product(all_series, (reading.level, None), (axes, reading.axes, None))
    return tuple(
        dict.fromkeys(Reading(axes, series, level, nodata=nodata) for series, level, axes in choices)
    )
