"""Reading a file as the picture that it shows."""

import functools
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from gpuseg.backends import resolve
from gpuseg.core.box import Box
from gpuseg.core.census import block_boxes
from gpuseg.core.source import Source
from gpuseg.files.errors import PathLike, Refusal, blaming
from gpuseg.files.formats import open_samples
from gpuseg.files.grid import Reading
from gpuseg.files.samples import Samples, holds

_SURVEY_BYTES = 1 << 24
_KEPT_BYTES = 1 << 26  # A file up to this size is not decoded again after its alpha has been looked at.


def read_image(
    path: PathLike,
    *,
    axes: str | None = None,
    series: int | str | None = None,
    level: int | None = None,
    bands: str | Sequence[int] | None = None,
    nodata: float | None = None,
    threads: int | None = None,
) -> np.ndarray:
    """Read an image file as the array that the commands work on.

    Parameters
    ----------
    path : str or path
        A picture, a TIFF, a map that GDAL reads, a ``.npy``, HDF5, NIfTI or MRC file, a Zarr, or a folder of
        slices.
    axes : str, optional
        The stored axes, such as ``"ZYX"`` or ``"CYX"``, if the file does not name them or names them wrongly.
    series : int or str, optional
        Which image of a file with several, by name or counted from 0.
    level : int, optional
        Which level of a pyramid; 0 is the full size.
    bands : sequence of int or str, optional
        The channels to read, counted from 1, as a list or as in ``"1,2,4-9"``. By default, all that have data.
    nodata : float, optional
        The value that marks no data, in place of the file's.
    threads : int, optional
        Threads for a large file; by default, one for each core.

    Returns
    -------
    ndarray
        ``(H, W)`` or ``(H, W, C)`` in the file's own type, upright as a viewer shows it. A stack has its
        planes in front, such as ``(T, Z, H, W, C)``. Palette, CMYK and 1-bit files become RGB or grey, and
        transparent areas white. A file that declares no-data comes as float, with NaN there.

    Raises
    ------
    ValueError
        If the file is damaged, not an image, over the limits, or can be read in several ways.

    Examples
    --------
    >>> import numpy as np, gpuseg, pathlib, tempfile
    >>> path = pathlib.Path(tempfile.mkdtemp(), "cube.npy")
    >>> np.save(path, np.zeros((30, 48, 64)))
    >>> gpuseg.read_image(path, axes="CYX", bands="1,4-6").shape
    (48, 64, 4)
    """
    reading = Reading(axes, series, level, bands, nodata)  # type: ignore[arg-type]
    with open_image(path, reading, threads=resolve("cpu", threads).threads) as image:
        pixels = image.read(image.bounds)
    return pixels[..., 0] if image.n_channels == 1 else pixels


@contextmanager
def open_image(
    path: PathLike,
    reading: Reading = Reading(),  # noqa: B008
    *,
    n_channels: int | None = None,
    threads: int = 1,
) -> Iterator["OpenImage"]:
    """Open an image by its header, refusing what exceeds the limits.

    ``n_channels`` is the number that a model needs. It settles whether a last band is alpha, and the axes of
    an array that names none.
    """
    stored = None if reading.bands else n_channels
    with open_samples(path, reading, n_channels=stored, threads=threads) as samples:
        with blaming(path):
            image = OpenImage(path, samples, reading.bands, stored)
        yield image


class OpenImage(Source):
    """An open image file, whose boxes are decoded on demand."""

    bands: tuple[int, ...]
    """The number of each channel in the file, counted from 1."""
    left_out: tuple[int, ...] = ()
    """The bands that have no data anywhere."""

    def __init__(
        self, path: PathLike, samples: Samples, bands: tuple[int, ...] | None, needed: int | None
    ) -> None:
        self.path = path
        self.grid = samples.grid
        self.files = samples.files
        self.shape = samples.shape
        self.axes = samples.axes
        self.spacing = samples.spacing
        self.unit = samples.grid.unit
        self.chunks = samples.chunks
        self._samples = samples
        self._kept: np.ndarray | None = None
        self._table = _colour_table(samples, needed)
        self._full = 1.0 if samples.dtype.kind == "f" else (1 << samples.bits) - 1

        count = samples.n_channels if self._table is None else self._table.shape[1]
        count -= samples.model == "cmyk"
        self._alpha = self._settle_alpha(count, bands, needed)
        count -= self._alpha is not None
        if bands and max(bands) > count:
            planes = f", or --axes (axes=) if its {self.axes[0]} axis holds them" * (self.ndim > 2)
            raise Refusal(
                f"the image has no band {max(bands)}; pass --bands (bands=) from 1 to {count}{planes}"
            )
        if not bands and count not in (1, needed) and self._table is None:
            self.left_out = self._empty_bands(count)
        self.bands = bands or tuple(band for band in range(1, count + 1) if band not in self.left_out)
        is_all = self.bands == tuple(range(1, count + 1))
        self._chosen: slice | list[int] = slice(count) if is_all else [band - 1 for band in self.bands]
        self.n_channels = len(self.bands)

        # In a map, as opposed to a picture, transparency means that nothing was measured.
        self._is_map = self.grid.georeference is not None
        has_holes = self._is_map and self._alpha is not None and self._alpha_survey.n_clear > 0
        plain = np.dtype(np.uint8) if samples.dtype == bool or self._table is not None else samples.dtype
        has_nodata = has_holes or samples.masked or samples.nodata is not None
        self._has_holes = has_holes
        self.dtype = np.result_type(plain, np.float32) if has_nodata else plain
        if self.dtype.itemsize > 8:  # Neither CuPy nor Numba has long doubles.
            self.dtype = np.dtype(np.float64)

    def read(self, box: Box) -> np.ndarray:
        with blaming(self.path):
            stored = self._samples.read(box) if self._kept is None else self._kept[box.slices]
            picture, alpha = self._develop(stored)
            missing = self._samples.missing(box, stored, None if self._table is not None else self._chosen)
        picture = picture[..., self._chosen]
        if self._has_holes:
            clear = alpha[..., 0] == 0
            missing = clear if missing is None else clear | missing
        # Bands that are stored one after the other stay so: putting them side by side costs more than reading.
        order: Any = "K" if picture[..., 0].flags.c_contiguous else "C"
        if missing is None:
            return np.asarray(picture, self.dtype, order)
        picture = picture.astype(self.dtype, order)
        np.copyto(picture, np.nan, where=missing[..., None])
        return picture

    def _develop(self, stored: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Stored samples as grey, RGB or measured channels, and the last channel, which may be alpha."""
        picture = self._expand(stored)
        alpha = picture[..., -1:]
        if self._alpha:
            picture = picture[..., :-1]
        if self._samples.model == "inverted" and picture.dtype.kind in "bu":
            picture = ~picture if picture.dtype == bool else self._full - picture
        elif self._samples.model == "cmyk":
            light = self._full - picture.astype(np.float32)
            picture = _rounded(light[..., :3] * light[..., 3:] / self._full, picture.dtype)
        if picture.dtype == bool:
            picture = picture * np.uint8(255)
        if self._alpha and not self._is_map and self._alpha_survey.varies:
            opacity = alpha / np.float32(self._full)
            colour = picture if self._alpha == "premultiplied" else picture * opacity
            picture = _rounded(np.minimum(colour + self._full * (1 - opacity), self._full), picture.dtype)
        return picture, alpha

    def _expand(self, stored: np.ndarray) -> np.ndarray:
        return stored if self._table is None else self._table.take(stored[..., 0], axis=0, mode="clip")

    def _pieces(self) -> Iterator[np.ndarray]:
        """All the stored samples, a piece at a time."""
        if self._kept is not None:
            return iter([self._kept])
        size = _SURVEY_BYTES // (self._samples.n_channels * self._samples.dtype.itemsize)
        return map(self._samples.read, block_boxes(self._samples, max(size, 1)))

    def _settle_alpha(self, count: int, bands: tuple[int, ...] | None, needed: int | None) -> str | None:
        """What kind of alpha the last of ``count`` channels is, if it is no measured band."""
        alpha = self._samples.alpha
        if self._table is not None:
            return "straight" if count in (2, 4) else None
        if bands and count in bands:
            return None
        if alpha != "doubtful":
            return alpha
        if needed in (count, count - 1):
            return None if needed == count else "straight"
        n_clear, n_opaque, varies = self._alpha_survey
        size = self.grid.size
        # A scene that is mostly collar is mostly 0 in its infrared too, but the rest of that is not opaque.
        looks_like_alpha = n_clear + n_opaque >= 0.75 * size and n_opaque >= 0.1 * (size - n_clear)
        return "straight" if looks_like_alpha or not varies else None

    @functools.cached_property
    def _alpha_survey(self) -> "_AlphaSurvey":
        if self.grid.size * self._samples.n_channels * self._samples.dtype.itemsize <= _KEPT_BYTES:
            self._kept = self._samples.read(self.bounds)
        ends = set()
        n_clear = 0
        n_opaque = 0
        for piece in self._pieces():
            alpha = np.ascontiguousarray(self._expand(piece)[..., -1])
            high = alpha.max().item()
            ends |= {alpha.min().item(), high}
            n_clear += int(np.count_nonzero(alpha == 0))
            if high in (255, self._full):  # GDAL's alpha may end at 255 in a wider type.
                n_opaque += int(np.count_nonzero(alpha == high))
        return _AlphaSurvey(n_clear, n_opaque, len(ends) > 1)

    def _empty_bands(self, count: int) -> tuple[int, ...]:
        """Those of the first ``count`` bands that have no data anywhere, if others have some."""
        samples = self._samples
        is_colour = count == 3 and samples.dtype == np.uint8  # Pure red has no blue, and has data.
        if is_colour or (samples.nodata is None and samples.dtype.kind != "f"):
            return ()
        centre = Box.whole((1,) * self.ndim).moved([length // 2 for length in self.shape])
        seen = _has_data(samples.read(centre), samples.nodata)[:count]  # One pixel mostly settles it.
        pieces = self._pieces()
        while not seen.all() and (piece := next(pieces, None)) is not None:
            seen |= _has_data(piece, samples.nodata)[:count]
        return tuple((np.flatnonzero(~seen) + 1).tolist()) if seen.any() else ()


class _AlphaSurvey(NamedTuple):
    n_clear: int
    n_opaque: int
    varies: bool


def _has_data(piece: np.ndarray, nodata: float | None) -> np.ndarray:
    """Whether each band has any."""
    blank = np.isnan(piece) if nodata is None else np.isnan(piece) | holds(piece, nodata)
    return np.asarray(~blank.all(axis=tuple(range(piece.ndim - 1))))


def _rounded(values: np.ndarray, dtype: np.dtype) -> np.ndarray:
    return (values if dtype.kind == "f" else np.rint(values)).astype(dtype)


def _colour_table(samples: Samples, needed: int | None) -> np.ndarray | None:
    """What each palette index shows, or None if the samples are intensities themselves."""
    table = samples.palette
    if table is None:
        return None
    if samples.grid.container != "picture":
        colours = table[:, :3].astype(int)
        steps = np.abs(np.diff(colours, axis=0)).max(axis=1)
        is_smooth = steps.max() <= 24 and np.count_nonzero(steps) > 127
        # Electron microscopes give some entries of a grey ramp to the colours of their annotations.
        is_grey = (colours == np.arange(len(colours))[:, None]).all(axis=1).mean() > 0.75
        if is_smooth or (is_grey and needed != 3):
            return None
    return table[:, 2:] if (table[:, :2] == table[:, 2:3]).all() else table
