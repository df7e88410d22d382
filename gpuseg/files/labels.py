"""Reading a file as a map of regions or classes."""

import warnings
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from gpuseg.files.errors import PathLike, Refusal, blaming, check_decoding
from gpuseg.files.formats import open_samples
from gpuseg.files.grid import Grid
from gpuseg.files.legend import GREY, all_grey, distinct, label_colours, pack, translate
from gpuseg.files.note import NOTE_FORMAT
from gpuseg.files.samples import Samples
from gpuseg.files.stamps import read_note


@dataclass(frozen=True)
class LabelFile:
    """A label file, and how it held its values."""

    values: np.ndarray
    """``grid.shape`` integers: numbers, or packed colours if ``colours``."""
    grid: Grid
    valid: np.ndarray | None = None
    """False where the file has no data; None if that is nowhere."""
    colours: bool = False
    regions: bool = False
    """Whether the file is known to number regions, as opposed to naming classes."""
    indices: np.ndarray | None = None
    """The palette index of each pixel, for a palette file that gpuseg did not write."""
    palette: dict[int, int] | None = None
    """The packed colour of each of those indices that occurs."""
    palette_id: int = 0
    """Equal for files that have the same whole palette."""
    canvas: int = 0
    """What scribbles would be painted on, if not on 0: a palette's transparent colour, or else white."""
    bilevel: bool = False
    alternatives: bool = False
    """Whether the planes are several segmentations of one image, as in a BSDS .mat file."""

    @property
    def maps(self) -> list[np.ndarray]:
        """Each (H, W) map of the file."""
        return list(self.values.reshape(-1, *self.grid.shape[-2:]))


def read_labels(path: PathLike) -> np.ndarray:
    """Read a mask or a segmentation as the array that the commands work on.

    Parameters
    ----------
    path : str or path
        A lossless image file, a ``.npy`` file, or a BSDS ``.mat`` file.

    Returns
    -------
    ndarray
        ``(H, W)`` int32, or int64 where values need it; ``(N, H, W)`` for a stack or a ``.mat`` file. Files
        that gpuseg wrote give the values that were written. Other palette and RGB files give packed 0xRRGGBB,
        or grey values if every colour is grey. No-data and transparent pixels are -1, except in gpuseg's
        region maps, where they are 0.

    Raises
    ------
    ValueError
        If the file is damaged, was saved with lossy compression, or holds fractions.

    Warns
    -----
    UserWarning
        If two palette indices share a colour. The indices are then returned, so their classes stay apart.
    """
    return load_labels(path).values


def load_labels(path: PathLike) -> LabelFile:
    """A label file by itself, as :func:`read_labels` describes."""
    file = decode_labels(path)
    if file.indices is not None and (clash := shared_colour(file.palette or {})):
        warnings.warn(f"{path}: {clash}, so the file is read by index and not by colour", stacklevel=3)
        return replace(file, values=by_index(file), colours=False)
    return file


def by_index(file: LabelFile) -> np.ndarray:
    """The indices of a palette file, with -1 for no data."""
    assert file.indices is not None
    return np.where(file.values < 0, np.int32(-1), file.indices)


def shared_colour(palette: dict[int, int]) -> str | None:
    """In words, two indices that have one colour, if there are any."""
    first: dict[int, int] = {}
    for index, colour in palette.items():
        if first.setdefault(colour, index) != index:
            return f"palette indices {first[colour]} and {index} share the colour #{colour:06X}"
    return None


def decode_labels(path: PathLike) -> LabelFile:
    """As :func:`load_labels`, but palette files are always read by colour."""
    if isinstance(path, str | Path) and Path(path).suffix.lower() == ".mat":
        from gpuseg.files.bsds import read_segmentations

        with blaming(path):
            maps = _whole_numbers(read_segmentations(path))
        header = Grid(maps.shape, "IYX")
        return LabelFile(maps, header, regions=True, alternatives=True)
    with open_samples(path, labels=True) as raster, blaming(path):
        note = read_note(path)
        if note is None:
            return _in_greys(_decode(raster))
        if note["kind"] != "labels":
            raise Refusal(f"the file holds gpuseg's {note['kind']} output, not labels")
        return _as_written(raster, note)


def _in_greys(file: LabelFile) -> LabelFile:
    """A palette file whose colours are all grey, as grey values."""
    # RGB files that are grey have been read as numbers already.
    if file.palette is not None and all_grey(np.array([*file.palette.values()], np.int32)):
        return replace(file, values=file.values // GREY, colours=False)  # -1 stays -1.
    return file


def _decode(raster: Samples) -> LabelFile:
    """The numbers or the packed colours of a file, with -1 for no data."""
    header = raster.grid
    if raster.lossy:
        raise Refusal(
            f"the mask was saved as {raster.lossy}, whose compression smears each class into many values; "
            "export it again from its source as PNG or TIFF"
        )
    bands = raster.n_channels - (raster.alpha is not None)
    if bands not in (1, 3) or raster.model == "cmyk":
        raise Refusal(
            f"the mask has {raster.n_channels} channels; save one value or one RGB colour per pixel"
        )
    samples = _samples(raster)
    missing = np.zeros(samples.shape[:2], bool)
    if raster.alpha:
        samples, missing = samples[:, :, :-1], _unpainted(samples)
    if (marked := raster.missing(raster.bounds, samples.reshape(*header.shape, -1))) is not None:
        missing |= marked.reshape(missing.shape)
    if samples.dtype.kind == "f":
        missing |= ~np.isfinite(samples).all(axis=2)
        samples = np.where(missing[:, :, None], 0, samples)

    shape = header.shape
    colours = raster.palette is not None or (bands == 3 and not _equal_bands(samples, missing))
    canvas = 255 * GREY if colours else 0
    if raster.palette is not None:
        table, indices = pack(raster.palette), samples.astype(np.uint8, copy=False).reshape(shape)
        canvas = int(next(iter(table[(raster.palette[:, 3:] == 0).any(axis=1)]), canvas))
        values = table.take(indices)
        shown = indices[~missing.reshape(shape)] if missing.any() else indices
        palette = {int(index): int(table[index]) for index in distinct(shown)}
    else:
        values = (pack(_bytes(samples)) if colours else _whole_numbers(samples[:, :, 0])).reshape(shape)
    valid = ~missing.reshape(shape) if missing.any() else None
    if valid is not None:
        values[~valid] = -1
    file = LabelFile(values, header, valid, colours, canvas=canvas, bilevel=raster.dtype == bool)
    if raster.palette is None:
        return file
    return replace(file, indices=indices, palette=palette, palette_id=hash(table.tobytes()))


def _unpainted(layer: np.ndarray) -> np.ndarray:
    """Where a layer is clear, or holds only the faint fringe of a stroke. Strokes may be faint themselves."""
    alpha = layer[:, :, -1]
    if not alpha.any():  # Nothing was painted, unless there are colours and the alpha is mere padding.
        return np.full(alpha.shape, (layer == layer[0, 0]).all())
    clear = alpha == 0
    if (clear | (alpha >= alpha.max() / 2)).all():
        return clear
    from scipy.ndimage import maximum_filter

    return clear | (alpha < maximum_filter(alpha.astype(np.float32), 5) / 2)


def _samples(raster: Samples) -> np.ndarray:
    """(planes * H, W, C): all planes, one below the other."""
    check_decoding(raster.grid.size, 4)
    return raster.read(raster.bounds).reshape(-1, raster.shape[-1], raster.n_channels)


def _equal_bands(samples: np.ndarray, missing: np.ndarray) -> bool:
    return all(((samples[:, :, 0] == samples[:, :, band]) | missing).all() for band in (1, 2))


def _bytes(rgb: np.ndarray) -> np.ndarray:
    """Colours of any type as bytes, if that keeps them apart."""
    if rgb.dtype == np.uint8:
        return rgb
    rgb = _whole_numbers(rgb)
    if rgb.max() > 255 and not (rgb % 257).any():
        rgb //= 257
    if rgb.min() < 0 or rgb.max() > 255:
        raise Refusal("the mask has colours of more than 8 bits; save it as 8-bit RGB or as one channel")
    return rgb.astype(np.uint8)


def _whole_numbers(array: np.ndarray) -> np.ndarray:
    """A copy of ``array`` as int32, or int64 if that is too narrow."""
    if np.can_cast(array.dtype, np.int32):
        return array.astype(np.int32)
    if array.dtype.kind == "f" and (fractions := array[array != np.rint(array)]).size:
        raise Refusal(
            f"the mask holds fractions such as {fractions[0]:g}, as after smoothing or resizing; "
            "save whole numbers, and resize masks by nearest neighbour"
        )
    low, high = int(array.min()), int(array.max())
    if low < -(1 << 63) or high >= 1 << 63:
        raise Refusal(f"the mask holds values from {low} to {high}; use values that fit in int64")
    return array.astype(np.int32 if low >= -(1 << 31) and high < 1 << 31 else np.int64)


def _as_written(raster: Samples, note: dict[str, Any]) -> LabelFile:
    """Undo ``label_codes``. An editor may have changed the palette or the mode and kept the note."""
    if note["gpuseg"] > NOTE_FORMAT:
        raise Refusal("the file was written by a newer gpuseg; upgrade to read it")
    header, form, regions = raster.grid, note["form"], note["regions"]
    blank = 0 if regions else -1
    raster.nodata = None  # The note says it, and -1 may be an id.
    if form == "palette" and raster.palette is not None and (pack(raster.palette) == label_colours()).all():
        values = _samples(raster).astype(np.int32).reshape(header.shape)
    else:
        file = _decode(raster)
        values = file.values
        if form != "numbers" and not file.colours:
            values = np.maximum(values * GREY, -1)
        if form == "palette":
            colours = distinct(values)
            known = dict(zip(label_colours().tolist(), range(256), strict=True)) | {-1: note["nodata"]}
            if not known.keys() >= set(colours.tolist()):
                return _in_greys(file)
            values = translate(values, colours, np.array([known[c] for c in colours.tolist()], np.int32))
        elif file.valid is not None:
            values[~file.valid] = note["nodata"]
    missing = values == note["nodata"]
    if "table" in note:
        values = _whole_numbers(np.array(note["table"], np.int64)).take(values)
    if not missing.any():
        return LabelFile(values, header, None, form == "colours", regions)
    values[missing] = blank
    return LabelFile(values, header, ~missing, form == "colours", regions)
