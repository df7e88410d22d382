"""Reading a file as a map of regions or classes."""

import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from gpuseg.core.box import Box
from gpuseg.core.masks import whole_numbers
from gpuseg.files.bsds import read_segmentations
from gpuseg.files.errors import PathLike, Refusal, blaming, check_decoding
from gpuseg.files.formats import open_samples
from gpuseg.files.grid import Grid, Reading
from gpuseg.files.label_source import Coding, Decoded, LabelSource, from_array
from gpuseg.files.labkit import LABKIT_SUFFIX, read_labeling, with_label_sets
from gpuseg.files.legend import GREY, all_grey, pack
from gpuseg.files.samples import Samples
from gpuseg.files.stamps import read_note
from gpuseg.files.written import as_written

_PLAINLY = Reading()


@dataclass(frozen=True)
class LabelFile:
    """A whole label file."""

    values: np.ndarray
    """As :func:`read_labels` gives them."""
    grid: Grid
    valid: np.ndarray | None
    """False where the file has no data; None if that is nowhere."""
    coding: Coding
    """Of the values that the file stores."""


def read_labels(
    path: PathLike, *, axes: str | None = None, series: int | str | None = None, level: int | None = None
) -> np.ndarray:
    """Read a mask or a segmentation as the array that the commands work on.

    Parameters
    ----------
    path : str or path
        A lossless file of any format that :func:`read_image` takes, a BSDS ``.mat`` file, or a LABKIT
        ``.labeling`` file.
    axes, series, level : optional
        As for :func:`read_image`.

    Returns
    -------
    ndarray
        ``(H, W)`` int32, or int64 where values need it, with the planes in front for a stack or a ``.mat``
        file. Files that gpuseg wrote give the values that were written. Other palette and RGB files give
        packed 0xRRGGBB, or grey values if every colour is grey; a georeferenced file with a colour table
        gives its codes. No-data and transparent pixels are -1, except in gpuseg's region maps, where they
        are 0.

    Raises
    ------
    ValueError
        If the file is damaged, was saved with lossy compression, or holds fractions.

    Warns
    -----
    UserWarning
        If two palette indices share a colour. The indices are then returned, so their classes stay apart.
    """
    return load_labels(path, Reading(axes=axes, series=series, level=level)).values


def load_labels(path: PathLike, reading: Reading = _PLAINLY) -> LabelFile:
    """A label file by itself, as :func:`read_labels` describes."""
    with open_stored(path, reading) as stored:
        with blaming(path):
            check_decoding(stored.bounds.size, 4)
        labels = _by_itself(stored.loaded(), path)
        values, missing = labels.decode(labels.bounds)
    valid = ~missing if missing is not None and missing.any() else None
    if stored.coding.regions and valid is not None:
        values = np.where(valid, values, 0)
    values = np.require(values, requirements=["C", "W"])
    return LabelFile(values, labels.grid, valid, stored.coding)


@contextmanager
def open_labels(path: PathLike, reading: Reading = _PLAINLY) -> Iterator[LabelSource]:
    """The values of :func:`read_labels` a box at a time, with -1 for no data in region maps too."""
    with open_stored(path, reading) as stored:
        yield _by_itself(stored, path)


@contextmanager
def open_stored(
    path: PathLike, reading: Reading = _PLAINLY, zero_is_data: bool = False
) -> Iterator[LabelSource]:
    """The numbers, colours or indices of a file. With ``zero_is_data``, a no-data value of 0 does not count."""
    suffix = Path(path).suffix.lower() if isinstance(path, str | Path) else ""
    if suffix in (".mat", LABKIT_SUFFIX):
        with blaming(path):
            labels = read_segmentations(path) if suffix == ".mat" else read_labeling(path)
        yield labels
        return
    with open_samples(path, reading, labels=True) as samples:
        note = read_note(samples.files[0])  # Of a folder of slices, the first speaks for all.
        with blaming(path):
            labels = _from_samples(samples, path, note, zero_is_data)
            labels = as_written(labels, note, zero_is_data) if note else with_label_sets(labels, path)
        yield labels


def shared_colour(palette: Mapping[int, int]) -> str | None:
    """In words, two indices that have one colour, if there are any."""
    first: dict[int, int] = {}
    for index, colour in palette.items():
        if first.setdefault(colour, index) != index:
            return f"palette indices {first[colour]} and {index} share the colour #{colour:06X}"
    return None


def _by_itself(stored: LabelSource, path: PathLike) -> LabelSource:
    """Numbers or colours, as far as one file can tell."""
    coding = stored.coding
    if coding.kind not in ("colours", "indices") or coding.as_written:
        return stored
    colours = {value: coding.palette.get(value, value) for value in stored.held_values()}
    if clash := shared_colour(colours):
        warnings.warn(f"{path}: {clash}, so the file is read by index and not by colour", stacklevel=4)
        return replace(stored, coding=replace(coding, kind="numbers"))
    if all_grey(np.array([*colours.values()])):
        greys = {value: colour // GREY for value, colour in colours.items()}
        return replace(stored.translated(greys), coding=Coding())
    return replace(stored.translated(colours), coding=Coding("colours"))


def _from_samples(
    samples: Samples, path: PathLike, note: dict[str, Any] | None, zero_is_data: bool
) -> LabelSource:
    if samples.lossy:
        raise Refusal(
            f"the mask was saved as {samples.lossy}, whose compression smears each class into many values; "
            "export it again from its source as PNG or TIFF"
        )
    n_bands = samples.n_channels - (samples.alpha is not None)
    if n_bands not in (1, 3) or samples.model == "cmyk":
        raise Refusal(
            f"the mask has {samples.n_channels} channels; save one value or one RGB colour per pixel, or name "
            "its axes with --axes"
        )
    # A note has its own word for no data, and -1 may be an id there.
    heeds_nodata = note is None and not (zero_is_data and samples.nodata == 0)

    def read(box: Box) -> Decoded:
        with blaming(path):
            block = samples.read(box)
            missing = samples.missing(box, block) if heeds_nodata else None
        if block.dtype.kind == "f":
            missing = _either(missing, ~np.isfinite(block).all(axis=-1))
        if samples.alpha:
            missing = _either(missing, _unpainted(block))
        block = block[..., :n_bands]
        return block if missing is None else np.where(missing[..., None], block.dtype.type(0), block), missing

    # What alpha and wide colours mean depends on the whole file.
    if samples.alpha or (n_bands == 3 and samples.dtype != np.uint8):
        check_decoding(samples.bounds.size, samples.n_channels * samples.dtype.itemsize)
        whole, holes = read(samples.bounds)
        whole = _as_bytes(whole, path) if n_bands == 3 else whole
        in_rgb = whole.shape[-1] == 3
        read_block = from_array(whole, holes)
    else:
        in_rgb = n_bands == 3
        read_block = read

    def decode(box: Box) -> Decoded:
        block, missing = read_block(box)
        values = pack(block) if in_rgb else whole_numbers(block[..., 0], str(path))
        return values if missing is None else np.where(missing, np.int32(-1), values), missing

    coding = Coding("colours") if in_rgb else _one_channel_coding(samples)
    return LabelSource(samples.grid, decode, coding, samples.chunks)


def _one_channel_coding(samples: Samples) -> Coding:
    if samples.palette is None:
        return Coding(names=samples.class_names, bilevel=samples.dtype == bool)
    palette = dict(enumerate(pack(samples.palette).tolist()))
    # To a GIS, the samples are the classes and the colour table only shows them.
    if samples.grid.georeference is not None:
        return Coding("numbers", palette)
    clear = np.flatnonzero((samples.palette[:, 3:] == 0).any(axis=1))
    return Coding("indices", palette, clear=int(clear[0]) if len(clear) else None)


def _either(first: np.ndarray | None, second: np.ndarray) -> np.ndarray:
    return second if first is None else first | second


def _unpainted(layer: np.ndarray) -> np.ndarray:
    """Where a layer is clear, or holds only the faint fringe of a stroke. Strokes may be faint themselves."""
    alpha = layer[..., -1]
    if not alpha.any():  # Nothing was painted, unless there are colours and the alpha is mere padding.
        return np.full(alpha.shape, (layer == layer[(0,) * alpha.ndim]).all())
    clear = alpha == 0
    if (clear | (alpha >= alpha.max() / 2)).all():
        return clear
    from scipy.ndimage import maximum_filter

    return clear | (alpha < maximum_filter(alpha.astype(np.float32), 5, axes=(-2, -1)) / 2)


def _as_bytes(rgb: np.ndarray, path: PathLike) -> np.ndarray:
    """Colours of any type as bytes, if that keeps them apart, or as one channel if they are wide greys."""
    if rgb.dtype == np.uint8:
        return rgb
    if (rgb == rgb[..., :1]).all():
        return rgb[..., :1]
    rgb = whole_numbers(rgb, str(path))
    if rgb.max() > 255 and not (rgb % 257).any():
        rgb = rgb // 257
    if rgb.min() < 0 or rgb.max() > 255:
        raise Refusal("the mask has colours of more than 8 bits; save it as 8-bit RGB or as one channel")
    return rgb.astype(np.uint8)
