"""Other tools' superpixels at a given number of regions, and the score that they are compared by."""

import functools
import importlib
import importlib.util
import itertools
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from skimage import color, segmentation

import gpuseg

_UNLABELLED = (0x9B9B9B, 0x000000)
_NEAR = 0.05
_MOST_TRIES = 4


class Example(NamedTuple):
    image: np.ndarray
    """(H, W, 3), or a (Z, H, W) volume."""
    truths: np.ndarray
    """A map from each annotator, with classes from 0 and -1 where there is no label."""

    @property
    def is_volume(self) -> bool:
        return self.truths.ndim == 4


def examples(data: Path, name: str, training: bool, step: int = 1) -> Iterator[Example]:
    """Every ``step``-th example. Of lucchi's one volume, the left half is for training."""
    if name == "lucchi":
        volume, mask = (_read_volume(data / "lucchi/train" / part) for part in ("images", "masks"))
        half = np.s_[..., :170] if training else np.s_[..., 170:]
        yield Example(np.ascontiguousarray(volume[half]), mask[half][None].astype(np.int32))
    elif name == "bsds":
        split = "train" if training else "val"
        for path in sorted(data.glob(f"bsds/images/{split}/*.jpg"))[::step]:
            truths = gpuseg.read_labels(data / "bsds/groundTruth" / split / f"{path.stem}.mat")
            yield Example(gpuseg.read_image(path), truths.astype(np.int32))
    else:
        folder = data / name / ("train" if training else "test")
        for path in sorted(folder.glob("images/*"))[::step]:
            mask = gpuseg.read_labels(folder / "masks" / f"{path.stem}.png")
            classes = np.unique(mask, return_inverse=True)[1].reshape(mask.shape)
            yield Example(gpuseg.read_image(path), np.where(np.isin(mask, _UNLABELLED), -1, classes)[None])


def _read_volume(folder: Path) -> np.ndarray:
    return importlib.import_module("tifffile").imread(folder / "volume.tif")


def achievable_error(labels: np.ndarray, truths: np.ndarray) -> float:
    """One minus the achievable segmentation accuracy: the pixels that are outvoted in their region."""
    errors = []
    for truth in truths:
        known = truth >= 0
        shape = labels.max() + 1, truth.max() + 1
        cells = np.ravel_multi_index((labels[known], truth[known]), shape)
        table = np.bincount(cells, minlength=shape[0] * shape[1]).reshape(shape)
        errors.append(1 - table.max(axis=1).sum() / known.sum())
    return float(np.mean(errors))


def error_at(divide: Callable[[float], np.ndarray], truths: np.ndarray, n_regions: int) -> tuple[float, int]:
    """A peer's error with as near to ``n_regions`` as a search comes, and how many it had.

    ``divide`` takes a size of region, which it may miss by any factor.
    """
    size, tries = truths[0].size / n_regions, []
    for _ in range(_MOST_TRIES):
        labels = divide(size)
        count = np.count_nonzero(np.bincount(labels.ravel()))
        tries.append((abs(np.log(count / n_regions)), count, labels))
        if tries[-1][0] < _NEAR:
            break
        size *= count / n_regions
    _, count, labels = min(tries, key=lambda one: one[0])
    return achievable_error(labels, truths), count


def slic(example: Example, size: float, compactness: float, sigma: float) -> np.ndarray:
    """scikit-image's. The compactness is in Lab's units, which are a hundredth of a grey volume's."""
    return segmentation.slic(
        example.image,
        round(example.truths[0].size / size),
        compactness / 100 if example.is_volume else compactness,
        sigma=sigma,
        min_size_factor=0.25,
        channel_axis=None if example.is_volume else -1,
    )


def felzenszwalb(example: Example, size: float, scale: float, sigma: float, lab: bool) -> np.ndarray:
    """gpuseg's form gives scikit-image's labels, sooner."""
    image = color.rgb2lab(example.image) / 100 if lab else example.image
    return gpuseg.felzenszwalb(image, scale, sigma, max(round(size / 3), 1), device="cpu", threads=1)


@functools.cache
def shepherd_module() -> str | None:
    """pyshepseg, or else a port that states that it gives the same labels, and is much slower."""
    if importlib.util.find_spec("pyshepseg"):
        return "pyshepseg.shepseg"
    return "shepherd_wasm" if importlib.util.find_spec("shepherd_wasm") else None


def shepherd(example: Example, size: float, clusters: int) -> np.ndarray:
    result = importlib.import_module(str(shepherd_module())).doShepherdSegmentation(
        np.moveaxis(example.image, -1, 0),
        numClusters=clusters,
        minSegmentSize=max(round(size / 3), 1),
        maxSpectralDiff=1e6,
        fixedKMeansInit=True,
    )
    return result.segimg.astype(np.int32)


def _grid(**choices: tuple) -> list[dict[str, Any]]:
    return [dict(zip(choices, values, strict=True)) for values in itertools.product(*choices.values())]


PEERS: dict[str, tuple[Callable[..., np.ndarray], list[dict[str, Any]]]] = {
    "SLIC": (slic, _grid(compactness=(5, 10, 20), sigma=(0, 1, 2))),
    "Felzenszwalb": (felzenszwalb, _grid(scale=(1, 30, 80), sigma=(0.5, 0.8, 1.2), lab=(False, True))),
    "Shepherd": (shepherd, _grid(clusters=(30, 60))),
}
"""Each with the settings among which it is tuned."""


def tuned(tool: str, training: list[Example], n_regions: int) -> functools.partial:
    """The peer with its best settings. Errors fall about as the root of the count, which evens out a missed one."""
    function, choices = PEERS[tool]

    def mean_error(settings: dict[str, Any]) -> float:
        found = (
            error_at(functools.partial(function, one, **settings), one.truths, n_regions) for one in training
        )
        return float(np.mean([error * np.sqrt(count) for error, count in found]))

    return functools.partial(function, **min(choices, key=mean_error))
