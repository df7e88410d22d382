"""Training images with their objects and zones, checked and held in memory."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from gpuseg.backends import Backend
from gpuseg.backends.primitives.regions import connected
from gpuseg.classifier.inputs import Example, read_on_host
from gpuseg.core.box import Box
from gpuseg.core.masks import UNLABELLED, MaskChecker
from gpuseg.core.source import ArraySource, Source
from gpuseg.objects.shapes import pixel_shape
from gpuseg.objects.zones import find_zones

MAX_VALUES = 1 << 29
"""Of the labelled parts of all training images together, counting each channel."""


class Lesson(NamedTuple):
    """One plane or volume."""

    image: Source
    objects: np.ndarray
    """int32: connected objects from 1, the background as 0, and ``UNLABELLED``."""
    zones: np.ndarray
    depths: np.ndarray
    """Of each object, in pixels of the finest axis."""


def read_lessons(host: Backend, examples: Iterable[Example], ndim: int, *, skip_empty: bool) -> list[Lesson]:
    """Each plane or volume that has labels, as far as they reach. With ``skip_empty``, each that has objects."""
    checker = MaskChecker((), objects=True)
    lessons = []
    n_values = 0
    most_pieces = 0
    for example in examples:
        for image, mask in _sections(example, ndim):
            blocks = list(checker.blocks(mask, f"masks{example.subscript}"))
            if not blocks or (skip_empty and not any(block.max() > 0 for _, block in blocks)):
                continue
            corners = np.array([box for box, _ in blocks])
            labelled = Box(
                tuple(corners[:, 0].min(axis=0).tolist()), tuple(corners[:, 1].max(axis=0).tolist())
            )
            n_values += labelled.size * image.n_channels
            if n_values > MAX_VALUES:
                raise ValueError(
                    f"with images{example.subscript} the labelled images hold over {MAX_VALUES:,} values, which is "
                    "the limit for objects; train on fewer images, or on parts of them"
                )
            ids = np.full(labelled.shape, UNLABELLED, np.int32)
            for box, block in blocks:
                ids[box.within(labelled).slices] = block
            pixels = ArraySource(np.array(read_on_host(image, labelled)), ndim, example.spacing)
            pixels.unit = image.unit
            lessons.append(_lesson(host, pixels, ids))
            most_pieces = max(most_pieces, len(lessons[-1].depths))
    _require_objects(checker, most_pieces)
    return lessons


def _sections(example: Example, ndim: int) -> Iterator[tuple[Source, Source]]:
    for (_, image), (_, mask) in zip(example.image.sections(ndim), example.mask.sections(ndim), strict=True):
        yield image, mask


def _lesson(host: Backend, image: ArraySource, ids: np.ndarray) -> Lesson:
    """Pieces that do not touch are objects of their own, since tools use a number or a colour again."""
    if image.dtype.kind == "f":
        ids[~np.isfinite(image.array).all(axis=-1)] = UNLABELLED
    pieces, _ = connected(host, ids[None] - 1)
    objects = np.where(ids > 0, pieces[0] + 1, ids)
    return Lesson(image, objects, *find_zones(host, objects, pixel_shape(image.spacing, image.ndim)))


def _require_objects(checker: MaskChecker, most_pieces: int) -> None:
    ids = [value for value in checker.seen if value > 0]
    if not ids or not most_pieces:
        raise ValueError(
            "masks hold no object where the images have data; number the objects from 1, on zeros"
        )
    if len(ids) == 1 < most_pieces:
        raise ValueError(
            f"masks mark every object with {ids[0]}, so nothing shows where those that touch part; give each "
            "object a number of its own, or train a PixelClassifier and use split_objects (predict --split)"
        )
