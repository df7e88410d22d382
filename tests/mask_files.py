"""Masks in the forms that other programs save."""

import numpy as np
from PIL import Image
from scipy.io import savemat

BLOCKS = np.array([[0, 1, 2], [3, 2, 0]], np.uint8).repeat(12, axis=0).repeat(10, axis=1)


def to_rgb(packed):
    return (np.asarray(packed)[..., None] >> np.array([16, 8, 0])).astype(np.uint8)


def grey_file(path, values):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(values if values.dtype == bool else values.astype(np.uint8)).save(path)
    return path


def rgb_file(path, packed):
    return grey_file(path, to_rgb(packed))


def palette_file(path, indices, colours):
    """``colours`` is a list, or a dict by index."""
    entries = colours if isinstance(colours, dict) else dict(enumerate(colours))
    picture = Image.fromarray(indices.astype(np.uint8))
    picture.putpalette(to_rgb([entries.get(index, 0) for index in range(max(entries) + 1)]).tobytes())
    path.parent.mkdir(parents=True, exist_ok=True)
    picture.save(path)
    return path


def save_mat(path, variable, maps):
    cells = np.empty((1, len(maps)), object)
    for index, one in enumerate(np.asarray(maps, np.uint16)):
        cells[0, index] = one if variable == "segs" else {"Segmentation": one, "Boundaries": one == 0}
    path.parent.mkdir(parents=True, exist_ok=True)
    savemat(path, {variable: cells})
    return path
