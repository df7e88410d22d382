from contextlib import closing

import numpy as np
import tifffile

from gpuseg.files.masks import MaskSet
from gpuseg.runs import examples


def test_a_stack_is_not_opened_again_for_each_plane(tmp_path, monkeypatch):
    stack = np.random.default_rng(0).integers(1, 4, (30, 8, 9), np.uint8)
    paths = tmp_path / "image.tif", tmp_path / "mask.tif"
    for path in paths:
        tifffile.imwrite(path, stack, imagej=True, metadata={"axes": "ZYX"})
    opened, open_image = [], examples.open_image
    monkeypatch.setattr(examples, "open_image", lambda path: opened.append(path) or open_image(path))
    with closing(examples.Examples([paths], MaskSet(paths[1:]))) as planes:
        np.testing.assert_array_equal(list(planes.images), stack)
        np.testing.assert_array_equal(list(planes.masks), stack)
    assert len(opened) == 2
