"""The form of a model's images (channels and value range), and the conversions into it that are certain."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from gpuseg.backends import Array, Backend
from gpuseg.classifier.boxes import Box
from gpuseg.core.arguments import as_array

BYTE_STEPS = (1.0, 257.0, 1 / 255)
"""8-bit pictures are commonly stored as multiples of these."""
_FAR_ABOVE_ONE = 8
_SCAN_PIXELS = 1 << 22


class Form(NamedTuple):
    """What all the training images had in common."""

    dtype: str
    n_channels: int
    low: float
    high: float
    whole: bool
    """Every value was a whole number."""
    byte_step: float | None
    """Every value was this times a whole number from 0 to 255."""
    takes_grey: bool
    """Some image was grey, so a model of three channels knows what to do with one."""
    dimmest: float = 0.0
    """The least of the images' mean values."""

    def __str__(self) -> str:
        return _words(self.dtype, self.n_channels, self.low, self.high)


class Conversion(NamedTuple):
    """The channels to take, and the step of the 8-bit levels before and after."""

    channels: tuple[int, ...] | None = None
    steps: tuple[float, float] | None = None


class Batch(NamedTuple):
    """Images of one shape and type. Each is an array, or anything that gives one when it is sliced."""

    images: Sequence[Any]
    conversion: Conversion = Conversion()

    @property
    def bounds(self) -> Box:
        return Box.whole(self.images[0].shape)

    def read(self, backend: Backend, box: Box) -> Array:
        """(B, height, width, C) on the device, converted."""
        xp = backend.xp
        parts = [as_array(image[box.slices], "image") for image in self.images]
        pixels = backend.stack(parts).reshape(len(parts), *box.shape, -1)
        channels, steps = self.conversion
        if channels is not None:
            pixels = pixels[..., np.array(channels)]
        if steps is not None:
            pixels = xp.rint(pixels.astype(np.float32) / np.float32(steps[0])) / np.float32(1 / steps[1])
            pixels = xp.rint(pixels) if steps[1] > 1 else pixels
        return pixels


class _Scan:
    """Questions about all the pixels of an image. Each reads only as far as it must."""

    def __init__(self, backend: Backend, image: Any, conversion: Conversion) -> None:
        self.backend, self.xp, self.batch = backend, backend.xp, Batch([image], conversion)
        self.dtype = np.dtype(image.dtype).newbyteorder("=")

    def blocks(self) -> Iterator[Array]:
        """The pixels that have data, as (n, C) arrays."""
        for box in self.batch.bounds.split(_SCAN_PIXELS // count_channels(self.batch.images[0]), 2048):
            pixels = self.batch.read(self.backend, box)
            pixels = pixels.reshape(-1, pixels.shape[3])
            if pixels.dtype.kind == "f" and not self.xp.isfinite(pixels).all():
                pixels = pixels[self.xp.isfinite(pixels).all(axis=1)]
            if len(pixels):
                yield pixels

    def everywhere(self, holds: Callable[[Array], Array]) -> bool:
        return all(holds(pixels).all() for pixels in self.blocks())

    def within(self, low: float, high: float) -> bool:
        return all(low <= float(pixels.min()) and float(pixels.max()) <= high for pixels in self.blocks())

    def whole(self) -> bool:
        return self.dtype.kind != "f" or self.everywhere(lambda pixels: pixels == self.xp.rint(pixels))

    def grey(self) -> bool:
        return self.everywhere(lambda pixels: pixels[:, 1:3] == pixels[:, :1])

    def opaque(self) -> bool:
        alphas = {(float(pixels[:, -1].min()), float(pixels[:, -1].max())) for pixels in self.blocks()}
        return any(alphas <= {(255 * step, 255 * step)} for step in BYTE_STEPS)

    def byte_step(self, likeliest: float | None) -> float | None:
        def on_levels(pixels: Array, step: float) -> Array:
            with np.errstate(all="ignore"):
                levels = pixels.astype(np.float32) / np.float32(step)
                return abs(levels - self.xp.clip(self.xp.rint(levels), 0, 255)) <= (1e-4 if step < 1 else 0)

        if self.dtype.itemsize == 1 and self.dtype.kind != "i":
            return 1.0
        for step in sorted(BYTE_STEPS, key=lambda step: step != likeliest):
            # A few pixels rule most steps out.
            if (step >= 1 or self.dtype.kind == "f") and all(
                on_levels(pixels[:: len(pixels) // 999 + 1], step).all() and on_levels(pixels, step).all()
                for pixels in self.blocks()
            ):
                return step
        return None

    def mean(self, of: Callable[[Array], Array] = lambda pixels: pixels) -> float:
        """An estimate from every so many pixels."""
        parts = [of(pixels[:: len(pixels) // 9973 + 1]).astype(np.float64) for pixels in self.blocks()]
        return sum(float(part.sum()) for part in parts) / max(sum(part.size for part in parts), 1)

    def span(self) -> tuple[float, float]:
        spans = [(float(pixels.min()), float(pixels.max())) for pixels in self.blocks()]
        return min((s[0] for s in spans), default=math.inf), max((s[1] for s in spans), default=-math.inf)


def count_channels(image: Any) -> int:
    return math.prod(image.shape[2:])


def extend_form(backend: Backend, form: Form | None, image: Any, name: str) -> tuple[Form, Conversion]:
    """The form once a training image has been added to it, and that image's conversion."""
    conversion = Conversion()
    if form is not None:
        conversion = find_conversion(backend, form._replace(takes_grey=True), image, name)
    scan = _Scan(backend, image, conversion)
    low, high = scan.span()
    if form is None:
        step = scan.byte_step(1 / 255)
        form = Form(scan.dtype.name, count_channels(image), low, high, True, step, False, math.inf)
    elif form.byte_step is not None and scan.byte_step(form.byte_step) != form.byte_step:
        form = form._replace(byte_step=None)
    form = form._replace(
        low=min(low, form.low),
        high=max(high, form.high),
        dimmest=min(scan.mean(), form.dimmest) if low <= high else form.dimmest,
        whole=form.whole and scan.whole(),
        takes_grey=form.takes_grey or (form.n_channels == 3 and scan.grey()),
    )
    return form, conversion


def find_conversion(backend: Backend, form: Form, image: Any, name: str) -> Conversion:
    """How to bring ``image`` into ``form``; a ValueError that names both forms if that is not certain."""
    scan, n_channels = _Scan(backend, image, Conversion()), count_channels(image)

    def refusal(remedy: str) -> ValueError:
        found = _words(scan.dtype.name, n_channels, *scan.span())
        return ValueError(f"{name} is {found}, but the model's training images are {form}; {remedy}")

    channels = None
    if n_channels != form.n_channels:
        colours = n_channels - 1 if n_channels in (2, 4) and scan.opaque() else n_channels
        if colours == form.n_channels or (colours == 3 and form.n_channels == 1 and scan.grey()):
            channels = tuple(range(form.n_channels))
        elif colours == 1 and form.n_channels == 3 and form.takes_grey:
            channels = (0, 0, 0)
        else:
            raise refusal("pass the same channels, or train on images like this one")

    values = _Scan(backend, image, Conversion(channels))
    if values.dtype == form.dtype and values.dtype.kind != "f":
        return Conversion(channels)
    if form.byte_step is not None and (step := values.byte_step(form.byte_step)) is not None:
        return Conversion(channels, None if step == form.byte_step else (step, form.byte_step))
    if _same_units(form, values):
        return Conversion(channels)
    raise refusal("scale its values as theirs were, or train on images like this one")


def _same_units(form: Form, values: _Scan) -> bool:
    """Whether the values of an image of another type, or of any floats, can be taken as they stand."""
    trained = np.dtype(form.dtype)
    if trained.kind == values.dtype.kind == "f":
        # Floats have no fixed range, but pictures are commonly kept in 0..1 or in 0..255, and get mixed up.
        if form.high <= 1.5:
            counts = form.low >= 0 and values.whole() and not values.within(-1, 1)
            return not counts and values.mean(lambda pixels: pixels > _FAR_ABOVE_ONE) < 0.02
        bright = form.whole or form.dimmest > _FAR_ABOVE_ONE
        return not (bright and values.within(0, 1)) or values.whole()
    if not (form.whole and values.whole()) or values.dtype.itemsize == 1 or trained.itemsize == 1:
        return False
    if form.byte_step == 1 and trained.name not in ("uint16", "int16", "float32"):
        return False  # Wide types mostly hold 8-bit pictures by accident; these hold counts.
    return trained.kind == "f" or values.within(np.iinfo(trained).min, np.iinfo(trained).max)


def _words(dtype: str, n_channels: int, low: float, high: float) -> str:
    channels = {1: "grey", 3: "RGB"}.get(n_channels, "multichannel")
    values = f", values {low:g} to {high:g}" if low <= high else ""
    return f"{dtype} {channels} ({n_channels} channel{'s' * (n_channels > 1)}{values})"
