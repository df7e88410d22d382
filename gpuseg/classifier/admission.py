"""Whether a model can take an image, and how its pixels are converted for it."""

import numpy as np

from gpuseg.backends import Backend
from gpuseg.classifier import crowding
from gpuseg.classifier.forms import Conversion, Form, ScaleError, excerpts_of, find_channels, find_conversion
from gpuseg.classifier.glimpse import in_model_units, is_padding, spread_pixels
from gpuseg.classifier.histograms import Bins
from gpuseg.classifier.model import Model
from gpuseg.classifier.normalization import own_scale
from gpuseg.classifier.shift import CLOSE, FEWEST_PIXELS, Profile, Shift, simplest
from gpuseg.core.source import Source

ON_SHIFT = ("refuse", "match", "accept")
_MATCH = "pass on_shift='match' (--on-shift match) to undo that"
_OTHERWISE = (
    "pass on_shift='accept' to take it as it is, or train on images like it or with normalize='image'"
)


def admit(backend: Backend, model: Model, source: Source, name: str, on_shift: str = "refuse") -> Conversion:
    """Raises ValueError if the model would get ``source`` wrong. Only its excerpts are read to judge its values."""
    if model.normalize == "image":
        return _by_itself(backend, model, source, name, on_shift)
    other_units = None
    try:
        conversion = find_conversion(backend, model.form, source, name)
    except ScaleError as error:
        if on_shift == "refuse":
            raise ScaleError(f"{error}, or pass on_shift='match' (--on-shift match)") from None
        conversion = find_channels(backend, model.form, source, name)
        other_units = error
    if on_shift == "accept":
        return conversion

    pieces = in_model_units(excerpts_of(source), conversion)
    profile = Profile.from_arrays(model.histograms) if Profile.is_in(model.histograms) else None
    if profile and profile.explains(pieces):
        return conversion
    pixels = spread_pixels(pieces, CLOSE[0])
    if len(pixels) < FEWEST_PIXELS:
        if other_units and len(pixels):
            raise ScaleError(f"{other_units}; it shows too little to be matched")
        return conversion
    bins = Bins.of(pixels, CLOSE[1])
    shift = profile.find_shift(bins, source.bounds.size) if profile else None
    if shift is None:
        if not other_units and not _lies_outside(model.form, pixels):
            return conversion
        shift = _best_shift(profile, bins) if profile else _other_bit_depth(model.form, pixels)
    if shift and on_shift == "match":
        return _undoing(conversion, shift)
    raise ValueError(_refusal(name, model.form, profile, bins, shift))


def _by_itself(backend: Backend, model: Model, source: Source, name: str, on_shift: str) -> Conversion:
    channels = find_channels(backend, model.form, source, name)
    least_contrast = model.settings.get("least_contrast", 0.0)
    least = model.histograms.get(crowding.NAME)
    if least is None or not crowding.is_sparse(least).any():
        return own_scale(source, channels, least_contrast, with_ends=False).conversion
    scale = own_scale(source, channels, least_contrast)
    if on_shift == "refuse" and crowding.crowding_of(scale, least).max() > crowding.TOO_CROWDED:
        raise ValueError(
            f"{name} is far fuller than any of the model's training images, so its labels may be wrong; "
            "train on images like it too, or pass on_shift='accept' (--on-shift accept)"
        )
    return crowding.as_if_sparse(scale, least)


def _lies_outside(form: Form, pixels: np.ndarray) -> bool:
    """Whether most values are well beyond any that training saw."""
    values = pixels[~is_padding(pixels)].astype(np.float64)
    span = form.high - form.low
    lowest = max(form.low - span / 4, form.low / 2) if form.low > 0 else form.low - span / 4
    outside = (values < lowest) | (values > form.high + span / 4)
    return 2 * np.count_nonzero(outside) > outside.size


def _best_shift(profile: Profile, bins: Bins) -> Shift | None:
    """For an image that is known to be on another scale, or in other units."""
    as_it_is = Shift(profile.histograms.misfit(bins), np.ones(1))
    shift = simplest([as_it_is, *profile.shifts(bins)])
    return shift if shift.misfit < max(profile.limits.part, as_it_is.misfit / 2) else None


def _other_bit_depth(form: Form, pixels: np.ndarray) -> Shift | None:
    """All that a range can tell: the power of two that takes the brightest value to about that of training."""
    brightest = float(pixels.max())
    if min(brightest, form.high) <= 0:
        return None
    power = np.log2(form.high / brightest)
    return Shift(0, 2 ** np.rint([power])) if abs(power) > 1.5 and abs(power - round(power)) < 0.3 else None


def _undoing(conversion: Conversion, shift: Shift) -> Conversion:
    if shift.order:
        channels = conversion.channels or range(len(shift.order))
        return conversion._replace(channels=tuple(channels[index] for index in shift.order))
    return conversion._replace(gain=tuple(shift.gain.tolist()), offset=(shift.offset,))


def _refusal(name: str, form: Form, profile: Profile | None, bins: Bins, shift: Shift | None) -> str:
    low, high = (profile.usual[:, 0].min(), profile.usual[:, 2].max()) if profile else (form.low, form.high)
    scales = (
        f"most of its values lie from {bins.quantiles[:, 0].min():.4g} to {bins.quantiles[:, 2].max():.4g}, "
        f"and theirs from {low:.4g} to {high:.4g}"
    )
    if shift is None or not str(shift):
        return f"{name} is on another scale than the model's training images: {scales}; {_OTHERWISE}"
    return (
        f"{name} differs from the model's training images, and seems to have {shift}: {scales}; "
        f"{_MATCH}, or {_OTHERWISE}"
    )
