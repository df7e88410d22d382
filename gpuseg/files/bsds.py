"""The .mat files of the Berkeley segmentation benchmark."""

import numpy as np
from scipy.io import loadmat, whosmat

from gpuseg.files.errors import PathLike, Refusal

_VARIABLES = ("groundTruth", "segs")


def read_segmentations(path: PathLike) -> np.ndarray:
    """(N, H, W): each person's map from ``groundTruth``, or each scale's map from ``segs``."""
    with open(path, "rb") as file:
        content = loadmat(file, variable_names=_VARIABLES)
        name = next((name for name in _VARIABLES if name in content), None)
        if name is None:
            found = ", ".join(name for name, _, _ in whosmat(file)) or "nothing"
            raise Refusal(f"the file holds {found}; a BSDS file has a cell array 'groundTruth' or 'segs'")
    cells = content[name]
    if cells.dtype.names:  # A struct array, where BSDS has a cell array of structs.
        maps = list(cells["Segmentation"].flat)
    else:
        maps = [cell["Segmentation"].item() if cell.dtype.names else cell for cell in cells.flat]
    if len({one.shape for one in maps}) != 1 or maps[0].ndim != 2 or not maps[0].size:
        raise Refusal(f"'{name}' must be a cell array of label maps of one size")
    return np.ascontiguousarray(np.stack(maps))
