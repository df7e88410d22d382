"""One pass over the training examples: their form, their scaling, and samples with features."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from gpuseg.backends import Backend
from gpuseg.classifier.extraction import Extractor, Planes, stacks_in
from gpuseg.classifier.forms import Form, extend_form
from gpuseg.classifier.inputs import Example, read_excerpts, read_on_host
from gpuseg.classifier.sampling import Reservoir, Samples, features_at
from gpuseg.core.box import Box
from gpuseg.core.masks import UNLABELLED, MaskChecker
from gpuseg.core.source import Source
from gpuseg.features.catalogue import build_features
from gpuseg.features.planes import measure_scaling
from gpuseg.features.sets import Specification

N_SAMPLES = 120_000
_FEATURE_VALUES = 20_000_000  # Images with very many features give fewer samples.
_TYPICAL_PIXELS = 1 << 14
_STRIP_VALUES = 1 << 22


class Survey(NamedTuple):
    """What a pass over the training data found."""

    samples: Samples
    form: Form
    extractor: Extractor
    classes: np.ndarray
    counts: np.ndarray
    labelled_share: float
    n_images: int
    """Planes for a model of two dimensions, and volumes for one of three."""
    notes: list[str]
    spacing: tuple[float, ...] | None


def survey(
    backend: Backend,
    examples: Iterable[Example],
    specification: Specification,
    ignore: tuple[int, ...] | None,
    random: np.random.Generator,
    ndim: int = 2,
) -> Survey:
    """The first example with labels sets the scaling and the spacing."""
    checker = MaskChecker(ignore)
    reservoir = Reservoir(N_SAMPLES, ndim)
    form = extractor = spacing = None
    n_images = n_pixels = 0
    for example in examples:
        extended, conversion = extend_form(backend, form, example.image, f"images{example.subscript}")
        if extractor is None:
            spacing = example.spacing
            features = build_features(specification, extended.n_channels)
            reservoir.n_samples = min(N_SAMPLES, _FEATURE_VALUES // len(features.features))
        for (_, image), (_, mask) in zip(example.image.sections(3), example.mask.sections(3), strict=True):
            planes = Planes([image], conversion)
            n_pixels += image.bounds.size
            for box, labels in checker.blocks(mask, f"masks{example.subscript}"):
                n_pixels -= _unlabel_holes(image, box, labels)
                [(_, _, part)] = stacks_in(image, box)
                reservoir.offer(part, labels, random)
            if reservoir.counts:
                form = extended
                extractor = extractor or Extractor(
                    features, measure_scaling(_typical(image, reservoir.fresh))
                )
                reservoir.store(features_at(backend, extractor, planes, reservoir.fresh["place"]), n_images)
            n_images += planes.bounds.shape[0] if ndim == 2 else 1
    notes = checker.finish()
    classes = np.array(sorted(reservoir.counts), np.int32)
    if len(classes) < 2 or form is None or extractor is None:
        found = f"only the class {classes[0]}" if len(classes) else "no pixel"
        raise ValueError(f"masks label {found} where the images have data; label two classes or more")
    notes += [f"class {value} lies wholly on no-data" for value in checker.classes() if value not in classes]
    counts = np.array([reservoir.counts[value] for value in classes.tolist()])
    samples = reservoir.draw(classes, counts)
    return Survey(
        samples, form, extractor, classes, counts, counts.sum() / n_pixels, n_images, notes, spacing
    )


def _unlabel_holes(image: Source, box: Box, labels: np.ndarray) -> int:
    """Take the labels off pixels without data, and count those. Parts without labels are not read."""
    if image.dtype.kind != "f":
        return 0
    n_holes = 0
    for strip in box.split(_STRIP_VALUES // image.n_channels, (*(1,) * (box.ndim - 2), *box.shape[-2:])):
        own = labels[strip.within(box).slices]
        if (own != UNLABELLED).any():
            holes = ~np.isfinite(read_on_host(image, strip)).all(axis=-1)
            own[holes] = UNLABELLED
            n_holes += int(holes.sum())
    return n_holes


def _typical(image: Source, points: np.ndarray) -> np.ndarray:
    """Some thousands of pixels with data: from all over the image, and one from each class that it has."""
    spread = np.concatenate([piece.reshape(-1, image.n_channels) for piece in read_excerpts(image)])
    parts = [spread[:: len(spread) // _TYPICAL_PIXELS | 1]]
    for place in points["place"][np.unique(points["value"], return_index=True)[1], -image.ndim :]:
        pixel = Box(tuple(place.tolist()), tuple((place + 1).tolist()))
        parts.append(read_on_host(image, pixel).reshape(1, -1))
    pixels = np.concatenate(parts)
    return pixels[np.isfinite(pixels).all(axis=1)]
