"""From images and masks to a model."""

import itertools
from collections.abc import Iterator, Sized
from typing import Any

import numpy as np

from gpuseg.backends import Array, Backend, on_gpu
from gpuseg.classifier.base_learners import BaseLearners
from gpuseg.classifier.folds import make_folds
from gpuseg.classifier.masks import as_mask
from gpuseg.classifier.model import Model
from gpuseg.classifier.placement import place
from gpuseg.classifier.presets import PRESETS
from gpuseg.classifier.report import make_report
from gpuseg.classifier.sampling import survey
from gpuseg.classifier.stacking import train_stack
from gpuseg.core.arguments import as_image

_WHITE = 0xFFFFFF
_SCRIBBLES = 0.25  # Masks that label less of their images than this are taken for scribbles.


def train(
    backend: Backend,
    pairs: Iterator[tuple[Array, Array, str]],
    *,
    preset: str,
    ignore: tuple[int, ...] | None,
    tune: bool,
    colours: bool,
    seed: int | None,
) -> Model:
    import sklearn.svm  # noqa: F401  (Loads every BLAS before their threads are limited.)
    from threadpoolctl import threadpool_limits

    random = np.random.default_rng(seed)
    with backend.active():
        found = survey(backend, pairs, PRESETS[preset].features, ignore, random)
        if colours and found.classes.max() > _WHITE:
            raise ValueError(
                f"colours is True, but the masks hold {found.classes.max()}, which is no 0xRRGGBB"
            )
        folds = make_folds(found.samples, random)
        traits = found.extractor.traits(backend)
        placement, learner_seed = place(backend), int(random.integers(2**31 - 1))
        # BLAS rounds differently with its number of threads, so the folds are what runs side by side.
        with threadpool_limits(1, "blas"):
            learners = BaseLearners(backend, placement, found.samples, traits, folds.folds, learner_seed)
            trained = train_stack(learners, PRESETS[preset], tune, found.labelled_share < _SCRIBBLES)
    report = make_report(
        found, folds, trained, preset=preset, tuned=tune, colours=colours, device=backend.name
    )
    return Model(preset, found.form, found.extractor, trained.stack, found.classes, colours, report)


def training_pairs(images: Any, masks: Any, channel_axis: int | None) -> Iterator[tuple[Array, Array, str]]:
    """Each image with its mask, checked, and the subscript that names them. Each is read once, when due."""
    for name, value in (("images", images), ("masks", masks)):
        if isinstance(value, str) or not (hasattr(value, "__iter__") or hasattr(value, "__getitem__")):
            raise TypeError(
                f"{name} is {value!r}; pass an array or a list of arrays, as gpuseg's readers give"
            )
    single = _is_one_mask(images, masks)
    if single:
        images, masks = images if isinstance(images, (list, tuple)) else [images], [masks]
    elif _is_array(images) and isinstance(masks, (list, tuple)) and len(masks) == 1 != len(images):
        images = [images]
    if isinstance(images, Sized) and isinstance(masks, Sized) and len(images) != len(masks):
        raise ValueError(
            f"there are {len(images)} images and {len(masks)} masks; pass one mask for each image"
        )
    missing = object()
    for index, (image, mask) in enumerate(itertools.zip_longest(images, masks, fillvalue=missing)):
        if image is missing or mask is missing:
            shorter = "images" if image is missing else "masks"
            raise ValueError(f"{shorter} ends after {index} items; pass one mask for each image")
        subscript = "" if single else f"[{index}]"
        image = as_image(image, channel_axis, f"images{subscript}")
        yield image, as_mask(mask, image.shape[:2], f"masks{subscript}"), subscript


def _is_array(value: Any) -> bool:
    return on_gpu(value) or any(hasattr(value, a) for a in ("__array__", "__array_interface__"))


def _is_one_mask(images: Any, masks: Any) -> bool:
    """Arrays of three axes are a stack of masks, unless they are a mask with channels."""
    if not _is_array(masks):
        return False
    shape = np.shape(masks)
    return len(shape) != 3 or (_is_array(images) and len(np.shape(images)) <= 3 and shape[2] <= 4)
