"""Telling a mask whose edges were smoothed, or that was once a JPEG, from one that has many classes."""

import numpy as np

from gpuseg.files.legend import translate, unpack

_MIN_BLENDS = 3
_FAINT_STEP = 9


def blended_values(mask: np.ndarray, values: np.ndarray, colours: bool) -> int:
    """How many of the sorted ``values`` of an (H, W) mask are artefacts and not classes; 0 for a sound mask."""
    if len(values) < _MIN_BLENDS + 2:
        return 0
    codes = translate(mask, values, np.arange(len(values), dtype=np.int32)).ravel()
    sizes = np.bincount(codes, minlength=len(values))
    shades = unpack(np.maximum(values, 0)).T.astype(np.int16) if colours else values[None]
    between, on_edge = np.zeros(mask.size, bool), np.zeros(mask.size, bool)
    n_edges = n_faint = 0
    width = mask.shape[1]
    for step, along_rows in ((1, True), (width, False)):
        differs = np.zeros(mask.size, bool)  # From the pixel `step` further on.
        np.not_equal(codes[:-step], codes[step:], out=differs[:-step])
        if along_rows:
            differs[width - 1 :: width] = False
        first = np.flatnonzero(differs)
        second = first + step
        on_edge[first] = on_edge[second] = True
        rises = shades.take(codes[second], axis=1) - shades.take(codes[first], axis=1)
        n_edges += len(first)
        n_faint += int(np.count_nonzero(np.abs(rises).max(axis=0) <= _FAINT_STEP))
        thin = differs[second]
        middle = second[thin]
        onward = shades.take(codes[middle + step], axis=1) - shades.take(codes[middle], axis=1)
        between[middle[(np.sign(rises[:, thin]) * np.sign(onward) >= 0).all(axis=0)]] = True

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
