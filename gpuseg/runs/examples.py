"""Image and mask files as training examples, read only when they are asked for."""

import functools
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np

from gpuseg.core.box import Box
from gpuseg.files.images import OpenImage, open_image
from gpuseg.files.masks import MaskSet


class Examples:
    """One example for each plane of each pair of files: ``images[i]``, ``masks[i]`` and ``paths[i]``."""

    def __init__(self, pairs: Sequence[tuple[Path, Path]], masks: MaskSet) -> None:
        self.paths: list[tuple[Path, Path]] = []
        self._planes: list[tuple[int, ...]] = []
        self._headers = {}
        for pair in pairs:
            with open_image(pair[0]) as image:
                self._headers[pair[0]] = image.grid
                planes = list(np.ndindex(image.shape[:-2]))
                self.paths += [pair] * len(planes)
                self._planes += planes
        self._open = ExitStack()
        self._current: OpenImage | None = None
        self._read_masks = functools.lru_cache(maxsize=1)(masks.read)
        self.images = _Lazy(self._image, len(self.paths))
        self.masks = _Lazy(self._mask, len(self.paths))

    def close(self) -> None:
        self._open.close()
        self._current = None

    def _image(self, index: int) -> np.ndarray:
        path = self.paths[index][0]
        # A stack stays open between its planes, since opening it goes through all of its pages.
        if self._current is None or self._current.path != path:
            self.close()
            self._current = self._open.enter_context(open_image(path))
        at = self._planes[index]
        size = self._current.shape[-2:]
        plane = self._current.read(Box.whole((1,) * len(at) + size).moved((*at, 0, 0))).reshape(*size, -1)
        return plane[..., 0] if plane.shape[2] == 1 else plane

    def _mask(self, index: int) -> np.ndarray:
        image, path = self.paths[index]
        header, masks = self._headers[image], self._read_masks(path)
        size = header.shape[-2:]
        if masks.shape[-2:] != size or masks.size != header.size:
            raise ValueError(
                f"{path} has shape {masks.shape} but {image} has {header.shape}; "
                "a mask needs one value for each pixel of its image"
            )
        return masks.reshape(header.shape)[self._planes[index]]


class _Lazy(Sequence[np.ndarray]):
    def __init__(self, read: Callable[[int], np.ndarray], length: int) -> None:
        self._read = read
        self._length = length

    def __len__(self) -> int:
        return self._length

    def __getitem__(self, index: Any) -> Any:
        return self._read(index)
