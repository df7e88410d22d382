"""Telling a mask whose edges were smoothed, or that was once a JPEG, from one that has many classes."""

import numpy as np

from gpuseg.files.legend import translate, unpack

_MIN_BLENDS = 3
_MIN_SPECKS = 24


def blended_values(mask: np.ndarray, values: np.ndarray, colours: bool) -> int:
    """How many of the sorted ``values`` of an (H, W) mask are mixtures and not classes; 0 for a sound mask.

    A mixture is a value that mostly lies between two opposite neighbours, as along a smoothed edge, or that
    mostly stands alone, as in compression noise. It takes a majority of such values, on a minority of pixels.
    """
    if len(values) < _MIN_BLENDS + 2:
        return 0
    between, joined = np.zeros(mask.shape, bool), np.zeros(mask.shape, bool)
    for flags, pairs, plane in ((between, joined, mask), (between.T, joined.T, mask.T)):
        same = plane[1:] == plane[:-1]
        pairs[1:] |= same
        pairs[:-1] |= same
        rows, columns = np.nonzero(~(same[1:] | same[:-1]))
        trio = [plane[rows + shift, columns] for shift in range(3)]
        before, here, after = (unpack(one) if colours else one[:, None] for one in trio)
        inside = (np.minimum(before, after) <= here) & (here <= np.maximum(before, after))
        flags[rows + 1, columns] |= inside.all(axis=1)
    if not between.any():
        return 0
    codes = translate(mask, values, np.arange(len(values), dtype=np.int32))
    sizes = np.bincount(codes.ravel(), minlength=len(values))
    for flags, least in ((between, _MIN_BLENDS), (between | ~joined, _MIN_SPECKS)):
        mixtures = 2 * np.bincount(codes[flags], minlength=len(values)) > sizes
        count = int(mixtures.sum())
        if count >= least and 2 * count > len(values) and 2 * sizes[mixtures].sum() < mask.size:
            return count
    return 0
