"""Telling a mask whose edges were smoothed, or that was once a JPEG, from one that has many classes."""

import numpy as np

from gpuseg.files.legend import translate, unpack

_MIN_BLENDS = 3
_FAINT_STEP = 9


def blended_values(mask: np.ndarray, values: np.ndarray, colours: bool) -> int:
    """How many of the sorted ``values`` of an (H, W) mask are artefacts and not classes; 0 for a sound mask."""
    if len(values) < _MIN_BLENDS + 2:
        return 0
    codes = translate(mask, values, np.arange(len(values), dtype=np.int32))
    sizes = np.bincount(codes.ravel(), minlength=len(values))
    shades = unpack(np.maximum(values, 0)).astype(np.int16) if colours else values[:, None]
    between, on_edge = np.zeros(mask.shape, bool), np.zeros(mask.shape, bool)
    n_edges = n_faint = 0
    for ramp, rim, plane in ((between, on_edge, codes), (between.T, on_edge.T, codes.T)):
        differs = plane[1:] != plane[:-1]
        rim[1:] |= differs
        rim[:-1] |= differs
        steps = np.abs(shades[plane[1:][differs]] - shades[plane[:-1][differs]]).max(axis=1)
        n_edges, n_faint = n_edges + len(steps), n_faint + int(np.count_nonzero(steps <= _FAINT_STEP))
        rows, columns = np.nonzero(differs[1:] & differs[:-1])
        before, here, after = (shades[plane[rows + shift, columns]] for shift in range(3))
        inside = (np.minimum(before, after) <= here) & (here <= np.maximum(before, after))
        ramp[rows + 1, columns] |= inside.all(axis=1)

    def mostly(flags: np.ndarray, share: float) -> np.ndarray:
        return np.bincount(codes[flags], minlength=len(values)) > share * sizes

    # Smoothing: most values lie between their neighbours, along a fair part of the edges and not all over.
    blends = mostly(between, 0.5)
    if (
        blends.sum() >= max(_MIN_BLENDS, len(values) / 2)
        and n_edges / 10 < sizes[blends].sum() < mask.size / 2
    ):
        return int(blends.sum())
    # Compression: many edges are faint, and most values have no inside. Ids that count up, as those of small
    # regions and thin scribbles do, look the same, but leave no gaps or keep to the low end of the range.
    specks = mostly(on_edge, 0.75)
    span = int(values[-1]) - int(values[0])
    like_ids = (
        len(values) > 0.75 * span or np.count_nonzero(values[specks] > values[0] + span // 2) < _MIN_BLENDS
    )
    noisy = 3 * n_faint > n_edges and 2 * specks.sum() > len(values) and (colours or values[-1] <= 255)
    return int(specks.sum()) if noisy and not like_ids else 0
