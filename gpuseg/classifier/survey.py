"""One pass over the training examples: their form, their scaling, and samples with features."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from gpuseg.backends import Backend, resolve
from gpuseg.classifier.crops import Crop, Crops
from gpuseg.classifier.drift import typical_patch
from gpuseg.classifier.empty_planes import DrawnPlanes, in_empty_planes
from gpuseg.classifier.extraction import Extractor
from gpuseg.classifier.forms import Form, excerpts_of, extend_form
from gpuseg.classifier.inputs import Example, read_on_host
from gpuseg.classifier.misplacement import MOST_THUMBNAILS, Thumbnail, make_thumbnail
from gpuseg.classifier.normalization import OwnScale, own_scale
from gpuseg.classifier.profiling import Profiler
from gpuseg.classifier.sampling import Reservoir, Samples, features_at
from gpuseg.classifier.shift import Profile
from gpuseg.classifier.stacks import Planes, stacks_in
from gpuseg.classifier.zoom import NO_ZOOM, Spacing, find_zoom
from gpuseg.core.box import Box
from gpuseg.core.masks import UNLABELLED, MaskChecker
from gpuseg.core.source import Source
from gpuseg.features.catalogue import features_for
from gpuseg.features.planes import measure_scaling
from gpuseg.features.sets import Specification

N_SAMPLES = 120_000
_SCRIBBLES = 0.25  # Masks that label less of their planes than this are taken for scribbles.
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
    """Of the planes that hold a label."""
    n_images: int
    """Planes for a model of two dimensions, and volumes for one of three."""
    notes: list[str]
    spacing: tuple[float, ...] | None
    unit: str | None
    crops: list[Crop]
    profile: Profile | None
    """None where each image is scaled by itself."""
    own_scales: list[OwnScale]
    """Of the images that are scaled by themselves."""
    canvas: int | None
    """The class that may be no more than what scribbles were drawn on."""
    in_empty_plane: np.ndarray
    """Whether each sample lies in a plane whose mask has only zeros."""
    has_lonely_planes: bool
    patch: np.ndarray
    """A small square of the first image with labels."""
    thumbnails: list[Thumbnail]

    @property
    def scribbles(self) -> bool:
        return bool(self.labelled_share < _SCRIBBLES)


def survey(
    backend: Backend,
    examples: Iterable[Example],
    specification: Specification,
    ignore: tuple[int, ...] | None,
    random: np.random.Generator,
    ndim: int = 2,
    *,
    normalize: str = "fixed",
    empty: str | None = None,
) -> Survey:
    """The first example with labels sets the scaling and the spacing."""
    checker = MaskChecker(ignore)
    reservoir = Reservoir(N_SAMPLES, ndim)
    profiler = Profiler()
    thumbnails: list[Thumbnail] = []
    drawn_by_stack: dict[int, DrawnPlanes] = {}
    own_scales: list[OwnScale] = []
    by_itself = normalize == "image"
    crops = Crops()
    form = extractor = spacing = unit = None
    n_images = n_pixels = 0
    for example in examples:
        extended, conversion = extend_form(
            backend, form, example.image, f"images{example.subscript}", by_itself
        )
        if by_itself:
            own_scales.append(own_scale(example.image, conversion))
            conversion = own_scales[-1].conversion
        n_before = reservoir.counts.total()
        if extractor is None:
            spacing = example.spacing
            unit = example.unit
            features = features_for(specification, extended.n_channels, ndim, spacing)
            reservoir.n_samples = min(N_SAMPLES, _FEATURE_VALUES // len(features.features))
        zoom: tuple[float, ...] = NO_ZOOM
        if ndim == 3 and example.spacing and spacing:
            zoom = find_zoom(
                Spacing(example.spacing, example.unit), Spacing(spacing, unit), f"images{example.subscript}"
            )
        for (_, image), (_, mask) in zip(example.image.sections(3), example.mask.sections(3), strict=True):
            planes = Planes([image], conversion, zoom)
            drawn = None
            if empty != "background" and 0 not in (ignore or ()):
                drawn = drawn_by_stack[n_images] = DrawnPlanes(mask, ignore, ndim)
            blocks = checker.blocks(mask, f"masks{example.subscript}")
            n_pixels += _offer(reservoir, image, blocks, drawn if empty == "unlabelled" else None, random)
            if reservoir.counts:
                form = extended
                if extractor is None:
                    typical = conversion.apply(resolve("cpu", 1), _typical(image, reservoir.fresh))
                    extractor = Extractor(features, measure_scaling(typical))
                    patch = typical_patch(example.image, conversion)
                if ndim == 3:
                    crops.take(backend, extractor, planes, reservoir.fresh, n_images)
                reservoir.store(features_at(backend, extractor, planes, reservoir.fresh["place"]), n_images)
            n_images += planes.bounds.shape[0] if ndim == 2 else 1
        n_labelled = reservoir.counts.total() - n_before
        if n_labelled and not by_itself:
            profiler.offer(example, conversion, ignore)
        if n_labelled > _SCRIBBLES * example.image.bounds.size and len(thumbnails) < MOST_THUMBNAILS:
            thumbnails += filter(None, [make_thumbnail(example, ignore)])
    notes = checker.finish()
    classes = np.array(sorted(reservoir.counts), np.int32)
    if len(classes) < 2 or form is None or extractor is None:
        found = f"only the class {classes[0]}" if len(classes) else "no pixel"
        raise ValueError(f"masks label {found} where the images have data; label two classes or more")
    notes += [f"class {value} lies wholly on no-data" for value in checker.classes() if value not in classes]
    counts = np.array([reservoir.counts[value] for value in classes.tolist()])
    samples = reservoir.draw(classes, counts)
    return Survey(
        samples=samples,
        form=form,
        extractor=extractor,
        classes=classes,
        counts=counts,
        labelled_share=counts.sum() / n_pixels,
        n_images=n_images,
        notes=notes,
        spacing=spacing,
        unit=unit if spacing else None,
        crops=crops.kept,
        profile=profiler.finish(),
        own_scales=own_scales,
        canvas=checker.canvas if checker.canvas in classes else None,
        in_empty_plane=in_empty_planes(samples.places, drawn_by_stack),
        has_lonely_planes=all(drawn.are_lonely for drawn in drawn_by_stack.values()),
        patch=patch,
        thumbnails=thumbnails,
    )


def _offer(
    reservoir: Reservoir,
    image: Source,
    blocks: Iterable[tuple[Box, np.ndarray]],
    drawn: DrawnPlanes | None,
    random: np.random.Generator,
) -> int:
    """Offer the labels of a stack, or only those in its ``drawn`` planes. Counts the pixels of labelled planes."""
    has_labels = np.zeros((1, *image.shape)[-3], bool)
    n_holes = 0
    for box, labels in blocks:
        [(_, _, part)] = stacks_in(image, box)
        planes = labels.reshape(part.shape)
        if drawn:
            planes[~drawn.cover(part)] = UNLABELLED
        n_holes += _unlabel_holes(image, box, labels)
        has_labels[part.slices[0]] |= (planes != UNLABELLED).any(axis=(1, 2))
        reservoir.offer(part, labels, random)
    return int(has_labels.sum()) * image.shape[-2] * image.shape[-1] - n_holes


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
    spread = np.concatenate([piece.reshape(-1, image.n_channels) for piece in excerpts_of(image)])
    parts = [spread[:: len(spread) // _TYPICAL_PIXELS | 1]]
    for place in points["place"][np.unique(points["value"], return_index=True)[1], -image.ndim :]:
        pixel = Box(tuple(place.tolist()), tuple((place + 1).tolist()))
        parts.append(read_on_host(image, pixel).reshape(1, -1))
    pixels = np.concatenate(parts)
    return pixels[np.isfinite(pixels).all(axis=1)]
