"""The form of a model's images (channels and value range), and the conversions into it that are certain."""

import functools
import math
import weakref
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import numpy as np

from gpuseg.backends import Array, Backend
from gpuseg.classifier.inputs import is_in_memory, read_excerpts
from gpuseg.core.box import Box
from gpuseg.core.source import Source

BYTE_STEPS = (1.0, 257.0, 1 / 255)
"""8-bit pictures are commonly stored as multiples of these."""
_ABOUT_ONE = 1.5
_FAR_ABOVE_ONE = 8
_SCAN_VALUES = 1 << 22
_SMALL_PIXELS = 1 << 20  # A lazy source of more is judged by its excerpts.
_OPAQUE = "opaque"
_GREY = "grey"
_LEVELS = "on 256 levels"
_EXCERPTS: weakref.WeakKeyDictionary[Source, list[np.ndarray]] = weakref.WeakKeyDictionary()


class ScaleError(ValueError):
    """The values of an image are in other units than a model's."""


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
    """How the pixels of an image are brought into a model's form."""

    channels: tuple[int, ...] | None = None
    """The channels to take."""
    steps: tuple[float, float] | None = None
    """The step of the 8-bit levels, before and after."""
    premises: tuple[str, ...] = ()
    """What only excerpts of the image have shown, so that every piece that is read must bear it out."""
    gain: tuple[float, ...] = ()
    offset: tuple[float, ...] = ()
    """Last comes ``gain * value + offset``, with one number for all the channels or one for each."""

    def apply(self, backend: Backend, pixels: Array) -> Array:
        """(..., C) on the device, converted."""
        xp = backend.xp
        for premise in self.premises:
            self._confirm(backend, pixels, premise)
        if self.channels is not None:
            pixels = pixels[..., np.array(self.channels)]
        if self.steps is not None and self.steps[0] != self.steps[1]:
            before, after = self.steps
            pixels = xp.rint(pixels.astype(np.float32) / np.float32(before)) / np.float32(1 / after)
            pixels = xp.rint(pixels) if after > 1 else pixels
        if self.gain:
            exact = np.result_type(pixels.dtype, np.float32)
            pixels = pixels.astype(exact)
            with np.errstate(over="ignore"):
                pixels *= backend.to_device(np.array(self.gain, exact))
            pixels += backend.to_device(np.array(self.offset, exact))
        return pixels

    def _confirm(self, backend: Backend, pixels: Array, premise: str) -> None:
        scan = _Scan(backend, pixels.dtype, lambda: [pixels])
        if premise == _LEVELS:
            assert self.steps is not None
            holds = scan.of_channels(self.channels).on_levels(self.steps[0])
        else:
            holds = scan.grey() if premise == _GREY else scan.opaque()
        if not holds:
            raise ValueError(
                f"the image is {premise} in some parts but not in others, so it cannot be brought into the form "
                "of the model's training images; convert it as they were, or train on images like this one"
            )


class _Scan:
    """Questions about the pixels of an image. Each reads only as far as it must."""

    def __init__(self, backend: Backend, dtype: np.dtype, pieces: Callable[[], Iterable[Array]]) -> None:
        self.backend = backend
        self.xp = backend.xp
        self.dtype = dtype
        self._pieces = pieces

    @classmethod
    def of(cls, backend: Backend, source: Source) -> "_Scan":
        """Of all its pixels where that is cheap, and else of its excerpts."""

        def everything() -> Iterator[Array]:
            return (backend.to_device(source.read(box)) for box in _sweep(source))

        if is_in_memory(source):
            return cls(backend, source.dtype, everything)
        pieces = (lambda: excerpts_of(source)) if _is_sampled(source) else everything
        return cls(backend, source.dtype, functools.cache(lambda: list(map(backend.to_device, pieces()))))

    def converted(self, conversion: Conversion) -> "_Scan":
        def pieces() -> Iterator[Array]:
            return (conversion.apply(self.backend, piece) for piece in self._pieces())

        return _Scan(self.backend, self.dtype, pieces)

    def of_channels(self, channels: tuple[int, ...] | None) -> "_Scan":
        return self.converted(Conversion(channels))

    def blocks(self) -> Iterator[Array]:
        """The pixels that have data, as (n, C) arrays."""
        for piece in self._pieces():
            pixels = piece.reshape(-1, piece.shape[-1])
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

    def on_levels(self, step: float) -> bool:
        def holds(pixels: Array) -> bool:
            with np.errstate(all="ignore"):
                levels = pixels.astype(np.float32) / np.float32(step)
                errors = abs(levels - self.xp.clip(self.xp.rint(levels), 0, 255))
            return bool((errors <= (1e-4 if step < 1 else 0)).all())

        # A few pixels rule most steps out.
        return all(holds(pixels[:: len(pixels) // 999 + 1]) and holds(pixels) for pixels in self.blocks())

    def byte_step(self, likeliest: float | None) -> float | None:
        if self.dtype.itemsize == 1 and self.dtype.kind != "i":
            return 1.0
        steps = [step for step in BYTE_STEPS if step >= 1 or self.dtype.kind == "f"]
        return next(filter(self.on_levels, sorted(steps, key=lambda step: step != likeliest)), None)

    def mean(self, of: Callable[[Array], Array] = lambda pixels: pixels) -> float:
        """An estimate from every so many pixels."""
        parts = [of(pixels[:: len(pixels) // 9973 + 1]).astype(np.float64) for pixels in self.blocks()]
        return sum(float(part.sum()) for part in parts) / max(sum(part.size for part in parts), 1)

    def span(self) -> tuple[float, float]:
        spans = [(float(pixels.min()), float(pixels.max())) for pixels in self.blocks()]
        return min((s[0] for s in spans), default=math.inf), max((s[1] for s in spans), default=-math.inf)


def excerpts_of(source: Source) -> list[np.ndarray]:
    """The pieces that stand for a source. Those of a lazy one are read once for all the questions about it."""
    if is_in_memory(source):
        return read_excerpts(source)
    if source not in _EXCERPTS:
        _EXCERPTS[source] = read_excerpts(source)
    return _EXCERPTS[source]


def extend_form(
    backend: Backend, form: Form | None, image: Source, name: str, any_scale: bool = False
) -> tuple[Form, Conversion]:
    """The form once a training image has been added to it, and that image's conversion."""
    conversion = Conversion()
    if form is not None:
        find = find_channels if any_scale or _is_just_brighter(backend, form, image) else find_conversion
        conversion = find(backend, form._replace(takes_grey=True), image, name)
    scan = _Scan.of(backend, image).converted(conversion)
    low, high = scan.span()
    if form is None:
        step = scan.byte_step(1 / 255)
        form = Form(scan.dtype.name, image.n_channels, low, high, True, step, False, math.inf)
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


def _is_just_brighter(backend: Backend, form: Form, image: Source) -> bool:
    """Whether a training image of floats follows dim ones, such as empty fields, that it would have taken.

    Which comes first must not matter. Only pictures in 0..1 and in 0..255 are told apart.
    """
    if not (np.dtype(form.dtype).kind == image.dtype.kind == "f" and form.high <= _ABOUT_ONE):
        return False
    scan = _Scan.of(backend, image)
    if form.byte_step is not None and scan.byte_step(form.byte_step) is not None:
        return False
    may_be_pictures = form.low >= 0 and not form.whole
    return not (may_be_pictures and (scan.whole() or scan.mean() > _FAR_ABOVE_ONE))


def find_conversion(backend: Backend, form: Form, image: Source, name: str) -> Conversion:
    """How to bring ``image`` into ``form``; a ValueError that names both forms if that is not certain."""
    scan = _Scan.of(backend, image)
    conversion = _find_channels(scan, form, image, name)
    values = scan.of_channels(conversion.channels)
    is_same_type = values.dtype == form.dtype and values.dtype.kind != "f"
    step = None if form.byte_step is None else values.byte_step(form.byte_step)
    if form.byte_step is None or step is None:
        if is_same_type or _same_units(form, values):
            return conversion
        remedy = "scale its values as theirs were, or train on images like this one"
        raise ScaleError(_difference(scan, form, image, name) + remedy)
    if _is_sampled(image) and (step != form.byte_step or not (is_same_type or _same_units(form, values))):
        conversion = conversion._replace(premises=(*conversion.premises, _LEVELS))
    elif step == form.byte_step:
        return conversion
    return conversion._replace(steps=(step, form.byte_step))


def find_channels(backend: Backend, form: Form, image: Source, name: str) -> Conversion:
    """As :func:`find_conversion`, but the values stay on whatever scale they have."""
    return _find_channels(_Scan.of(backend, image), form, image, name)


def _find_channels(scan: _Scan, form: Form, image: Source, name: str) -> Conversion:
    n_colours = image.n_channels
    if n_colours == form.n_channels:
        return Conversion()
    premises = []
    if n_colours in (2, 4) and scan.opaque():
        n_colours -= 1
        premises.append(_OPAQUE)
    if n_colours == 3 and form.n_channels == 1 and scan.grey():
        n_colours = 1
        premises.append(_GREY)
    if n_colours == form.n_channels:
        channels = tuple(range(n_colours))
    elif n_colours == 1 and form.n_channels == 3 and form.takes_grey:
        channels = (0, 0, 0)
    else:
        remedy = "pass the same channels, or train on images like this one"
        raise ValueError(_difference(scan, form, image, name) + remedy)
    return Conversion(channels, premises=tuple(premises) if _is_sampled(image) else ())


def _difference(scan: _Scan, form: Form, image: Source, name: str) -> str:
    found = _words(scan.dtype.name, image.n_channels, *scan.span())
    return f"{name} is {found}, but the model's training images are {form}; "


def _is_sampled(source: Source) -> bool:
    return not is_in_memory(source) and source.bounds.size > _SMALL_PIXELS


def _sweep(source: Source) -> Iterator[Box]:
    return source.bounds.split(_SCAN_VALUES // source.n_channels, 2048)


def _same_units(form: Form, values: _Scan) -> bool:
    """Whether the values of an image of another type, or of any floats, can be taken as they stand."""
    trained = np.dtype(form.dtype)
    if trained.kind == values.dtype.kind == "f":
        # Floats have no fixed range, but pictures are commonly kept in 0..1 or in 0..255, and get mixed up.
        if form.high <= _ABOUT_ONE:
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
