"""Images of touching balls, with their truth."""

import numpy as np
from scipy import ndimage


def balls(shape, radius, n_balls, seed=0, spacing=None):
    """Numbered balls of about this radius. They overlap a little, and share what they overlap."""
    random = np.random.default_rng(seed)
    spacing = np.array(spacing or [1] * len(shape))
    places = np.moveaxis(np.indices(shape), 0, -1) * spacing
    labels = np.zeros(shape, np.int32)
    nearest = np.ones(shape)
    placed = []
    for _ in range(20 * n_balls):
        centre = random.uniform(0, shape) * spacing
        size = radius * random.uniform(0.8, 1.2)
        if len(placed) < n_balls and all(np.linalg.norm(centre - c) > 0.85 * (size + s) for c, s in placed):
            placed.append((centre, size))
            distance = np.linalg.norm(places - centre, axis=-1) / size
            labels[distance < nearest] = len(placed)
            nearest = np.minimum(nearest, distance)
    return labels


def photograph(labels, seed=0):
    """Bright objects with darker rims, and noise."""
    rims = ndimage.maximum_filter(labels, 3) != ndimage.minimum_filter(labels, 3)
    clean = ndimage.gaussian_filter((labels > 0) * np.where(rims, 90.0, 150.0), 0.7)
    return (clean + np.random.default_rng(seed).normal(40, 8, labels.shape)).clip(0, 255).astype(np.uint8)
