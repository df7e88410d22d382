"""What a network's grid of features says about the walker's basins."""

import math

import numpy as np

from gpuseg.backends import Array, Backend
from gpuseg.backends.primitives.product import matrix_product
from gpuseg.backends.primitives.regions import measure
from gpuseg.consensus.numbering import fill_no_data
from gpuseg.consensus.resample import downsample, nearest, scaled_shape

_MOST_PATCHES = 4096
_LEAST_SPREAD = 0.75  # Of the features about their mean, in lengths of that mean. DINOv2's is seldom less.
_CONSTANT = 1e-5


def feature_products(backend: Backend, embedding: Array, basins: Array, n_seeds: int) -> np.ndarray | None:
    """(n_seeds, n_seeds) on the host: the dot products of the basins' summed features. None if those are constant.

    ``embedding`` is (*any shape, D), and ``basins`` holds each working pixel's seed or -1.
    """
    xp = backend.xp
    shape = embedding.shape[:-1]
    embedding = backend.to_device(embedding, np.float32)
    if math.prod(shape) > _MOST_PATCHES:
        shape = scaled_shape(shape, _MOST_PATCHES)
        embedding = xp.moveaxis(downsample(backend, embedding[None], shape)[0], 0, -1)
    features = _directions(backend, embedding.reshape(-1, embedding.shape[-1]))
    if features is None:
        return None
    n_patches = len(features)
    patches = nearest(xp, xp.arange(n_patches, dtype=np.int32).reshape(1, *shape), basins.shape)
    pairs = basins * np.int32(n_patches) + patches
    fill_no_data(pairs, basins < 0)
    overlaps = measure(backend, pairs, n_seeds * n_patches)[0].reshape(n_seeds, n_patches).astype(np.float32)
    # A patch that lies across a boundary says less about either side.
    purities = overlaps / xp.maximum(overlaps.sum(axis=0), np.float32(1))
    sums = matrix_product(backend, overlaps * purities, features)
    return backend.to_host(matrix_product(backend, sums, sums.T))


def _directions(backend: Backend, features: Array) -> Array | None:
    """(n, D) features at unit length.

    Those of some networks all point much the same way. Their mean is first shortened, so that they differ enough.
    """
    xp = backend.xp
    mean = features.mean(axis=0)
    centred = features - mean
    mean_square, variance = backend.download_all((mean * mean).sum(), (centred * centred).sum(axis=1).mean())
    if not np.isfinite(mean_square + variance):
        raise ValueError("embedding holds NaN, infinity or numbers too large to square; pass finite features")
    if variance <= _CONSTANT**2 * mean_square:
        return None
    if variance < _LEAST_SPREAD**2 * mean_square:
        features = centred + mean * np.float32(np.sqrt(variance / mean_square) / _LEAST_SPREAD)
    lengths = xp.sqrt((features * features).sum(axis=1, keepdims=True))
    return features / xp.maximum(lengths, np.finfo(np.float32).tiny)
