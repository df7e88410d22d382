"""Looking closer where the main parts explain little of a picture: at cells, at ink, or at one small object."""

import math
from collections.abc import Sequence
from itertools import accumulate, pairwise

import numpy as np

from gpuseg.backends import Array, Backend
from gpuseg.backends.primitives.regions import borders, measure
from gpuseg.consensus.default.dendrogram import Dendrogram, Joins, joins_in_order
from gpuseg.consensus.default.figures import Figures, Objects, find_objects
from gpuseg.consensus.default.ground import find_ground, may_be_plain, sample_places
from gpuseg.consensus.resample import downsample
from gpuseg.consensus.result import Segmentation
from gpuseg.ops.gaussian import smooth

_SAMPLE = (64, 16)  # Blocks, and pixels in each.
_LITTLE = 0.9  # Of the variance: with more explained, the main parts stand.
_NOTHING = 0.1  # With less, even objects that the sample missed are looked for.
# How uneven the ground may be where nothing is explained. The more is, the plainer it must be.
_ROUGHEST = 0.12
_MISSED = 0.1  # The share of the objects' pixels that the main parts must have missed.
_THUMBNAIL = 64 * 64  # Up to this size, nothing is too small for the main parts.
_DOUBT = 1.15  # So small a sample gets the benefit of the doubt.
_SIGMAS = (0, 1.5)  # Faint objects get a second try, with the noise smoothed.


def look_closer(
    backend: Backend, results: Sequence[Segmentation], levels: Sequence[Array], small: Sequence[Array]
) -> list[Segmentation]:
    """``results``, with objects on a plain ground in place of main parts that missed them.

    ``levels`` are the (b, *grid, C) stacks of their images, and ``small`` the same as planes of the working size.
    A thousand pixels of each image decide whether all are looked at, so most photographs cost next to nothing.
    """
    samples = backend.download_all(*(_sampled(backend, stack) for stack in levels))
    labels = [result.labels.take(_places(backend, result.labels)) for result in results]
    if backend.results_on_gpu:
        labels = backend.download_all(*labels)
    final = list(results)
    bounds = pairwise(accumulate(map(len, levels), initial=0))
    for stack, planes, sample, (start, stop) in zip(levels, small, samples, bounds, strict=True):
        if math.prod(stack.shape[1:-1]) <= _THUMBNAIL:
            continue
        explained, shows_objects = judge_samples(sample, np.stack(labels[start:stop]))
        for i in np.flatnonzero(shows_objects | (explained < _NOTHING)).tolist():
            roughest = _ROUGHEST * (1 - explained[i])
            if shows_objects[i] or _has_a_peak(backend, planes[i], roughest):
                parts = results[start + i]
                final[start + i] = _objects_instead(backend, parts, stack[i], roughest) or parts
    return final


def judge_samples(samples: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For (B, *blocks, per_block, C) pixels: the variance that their labels explain, and whether they show objects."""
    planes = np.moveaxis(samples, -1, 1).astype(np.float32, order="C")
    explained = _explained(planes.reshape(*planes.shape[:2], -1), labels.reshape(len(labels), -1))
    roughest = _ROUGHEST * (1 - explained)
    shows_objects = (explained < _LITTLE) & may_be_plain(planes, roughest)
    for i in np.flatnonzero(shows_objects):
        shows_objects[i] = _shows_objects(samples[i], roughest[i])
    return explained, shows_objects


def _sampled(backend: Backend, images: Array) -> Array:
    """(B, *grid, C) -> (B, *blocks, per_block, C)."""
    places = backend.to_device(sample_places(images.shape[1:-1], *_SAMPLE))
    return images.reshape(len(images), -1, images.shape[-1]).take(places, axis=1)


def _places(backend: Backend, labels: Array) -> Array:
    places = sample_places(labels.shape, *_SAMPLE)
    return backend.to_device(places) if backend.results_on_gpu else places


def _explained(values: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """The share of the variance of each image's (C, n) values that lies between their regions; 1 without data."""
    n_images = len(labels)
    n_labels = labels.max() + 1
    keys = (labels + n_labels * np.arange(n_images)[:, None]).ravel()

    def by_region(weights: np.ndarray | None) -> np.ndarray:
        return np.bincount(keys, weights, n_images * n_labels).reshape(n_images, n_labels)[:, 1:]

    counts = by_region(None)
    n_valid = counts.sum(axis=1)
    sums = np.array([by_region(channel.ravel()) for channel in values.swapaxes(0, 1)])
    of_regions = (np.square(sums).sum(axis=0) / np.maximum(counts, 1)).sum(axis=1)
    of_whole = np.square(sums.sum(axis=2)).sum(axis=0) / np.maximum(n_valid, 1)
    of_pixels = by_region(np.einsum("bcn,bcn->bn", values, values, dtype=float).ravel()).sum(axis=1)
    # The last term keeps rounding from passing for variance.
    shares = (of_regions - of_whole) / (of_pixels - of_whole + 1e-10 * (of_pixels + 1))
    return np.where(n_valid > 0, shares, 1)


def _shows_objects(sample: np.ndarray, roughest: float) -> bool:
    """Whether several of its pixels stand out from a plain ground."""
    if (ground := find_ground(sample)) is None:
        return False
    reach = ground.reach(ground.distances[-1])
    standing_out = ground.distances[ground.distances > reach]
    return len(standing_out) > 2 and ground.is_plain(_DOUBT * standing_out.mean(), reach, roughest)


def _has_a_peak(backend: Backend, planes: Array, roughest: float) -> bool:
    """Whether any pixel of (C, *grid) planes stands out. Shrinking has calmed their noise, so faint objects show."""
    xp = backend.xp
    values = planes.reshape(len(planes), -1)
    sample, lows, highs = backend.download_all(
        values.take(backend.to_device(sample_places(planes.shape[1:], *_SAMPLE)), axis=1),
        xp.fmin(values, np.float32("inf")).min(axis=1),
        xp.fmax(values, np.float32("-inf")).max(axis=1),
    )
    if (ground := find_ground(np.moveaxis(sample, 0, -1))) is None:
        return False
    grounds = ground.values.reshape(-1, len(planes))
    peak = float(np.linalg.norm(np.maximum(highs - grounds.max(axis=0), grounds.min(axis=0) - lows)))
    return peak > 0 and ground.is_plain(peak, ground.reach(peak), roughest)


def _objects_instead(
    backend: Backend, parts: Segmentation, image: Array, roughest: float
) -> Segmentation | None:
    planes = downsample(backend, image[None], image.shape[:-1])
    for sigma in _SIGMAS:
        calmed = smooth(backend, planes, [sigma], None)[0] if sigma else planes
        if (objects := find_objects(backend, calmed[0], roughest)) is not None:
            return _as_result(backend, objects) if _missed(backend, objects, parts) >= _MISSED else None
    return None


def _missed(backend: Backend, objects: Objects, parts: Segmentation) -> float:
    """The share of the objects' pixels that lie in parts which are mostly ground."""
    keys = backend.to_device(parts.labels) * np.int32(2) + (objects.mask == 1)
    counts, _ = measure(backend, keys, 2 * parts.n_regions + 2)
    on_ground, in_objects = backend.to_host(counts).reshape(-1, 2).T
    return in_objects[in_objects < on_ground].sum() / max(in_objects.sum(), 1)


def _as_result(backend: Backend, objects: Objects) -> Segmentation:
    """Each piece is a region. In coarser cuts, the smallest are the first to go."""
    xp = backend.xp
    n_regions = len(objects.sizes)
    no_values = xp.zeros((1, objects.regions.ndim, *objects.regions.shape), np.uint16)
    touching = borders(backend, objects.regions[None], no_values, xp.arange(n_regions, dtype=np.int32))
    indptr, columns, sizes = backend.download_all(touching.indptr, touching.columns, objects.sizes)
    edges = np.stack([np.repeat(np.arange(n_regions), np.diff(indptr)), columns], axis=1)
    order = np.lexsort((edges[:, 1], edges[:, 0], sizes[edges].min(axis=1)))
    pairs = joins_in_order(edges[order] + 1, n_regions + 1)
    joins = Joins(n_regions, pairs, np.ones(len(pairs)), n_regions, n_regions)
    labels = objects.regions + np.int32(1)
    leaves = backend.deliver(labels.astype(np.min_scalar_type(n_regions)))
    dendrogram = Dendrogram(leaves, joins, Figures(backend.deliver(objects.figures.votes)))
    return Segmentation(backend.deliver(labels), n_regions, dendrogram, backend)
