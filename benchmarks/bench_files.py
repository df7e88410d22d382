"""Reading images and masks, writing labels, and a run that does nothing else."""

import itertools
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks.commands import photographs
from benchmarks.harness import Suite, make_image
from gpuseg import read_image, read_labels
from gpuseg.backends import Backend
from gpuseg.core.box import Box
from gpuseg.core.source import Source
from gpuseg.files.writers import write_labels
from gpuseg.runs.jobs import Engine, Job, Maps, Share
from gpuseg.runs.runner import run as run_job

_FORMATS = {
    "jpg": {"quality": 90},
    "png": {"compress_level": 1},
    "tif": {},
    "deflate.tif": {"compression": "tiff_adobe_deflate"},
}


def run(suite: Suite) -> None:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for case, shape, kind in suite.cases():
            image = make_image(kind, shape)
            for suffix, options in _FORMATS.items():
                if "compression" in options and kind != "photo":
                    continue
                path = folder / f"image.{suffix}"
                Image.fromarray(image).save(path, **options)
                _reading(
                    suite, f"read_image {suffix}", case, partial(read_image, threads=suite.threads), path
                )
            _labels(suite, case, image[:, :, 0] // 32, folder)
        _folder(suite, folder)


def _reading(suite: Suite, task: str, case: str, read: Callable[[Path], np.ndarray], path: Path) -> None:
    with Image.open(path) as picture:
        np.testing.assert_array_equal(read(path), np.asarray(picture))
    suite.time(task, case, "gpuseg", partial(read, path))
    if skimage := suite.peer("skimage.io"):
        suite.time(task, case, "scikit-image", partial(skimage.imread, path))
    if opencv := suite.peer("cv2"):
        suite.time(task, case, "OpenCV", partial(opencv.imread, str(path), opencv.IMREAD_UNCHANGED))


def _labels(suite: Suite, case: str, labels: np.ndarray, folder: Path) -> None:
    path = folder / "labels.png"
    if skimage := suite.peer("skimage.io"):
        suite.time(
            "write labels", case, "scikit-image", partial(skimage.imsave, path, labels, check_contrast=False)
        )
    suite.time("write labels", case, "gpuseg", partial(write_labels, path, labels))
    _reading(suite, "read_labels, own file", case, read_labels, path)
    Image.fromarray(labels).save(path, compress_level=1)
    _reading(suite, "read_labels, grey mask", case, read_labels, path)


class _NoWork(Job):
    """A job whose labels cost next to nothing, so that a run's rate is the bound that its files set."""

    command = "blocks"
    extras = ()

    def start(self, backend: Backend) -> Engine:
        return _Blocks(self, backend)


class _Blocks(Engine):
    def images(self, units: Iterable[Source], names: Sequence[str]) -> Iterator[Maps]:
        for unit in units:
            classes = unit.read(unit.bounds)[::16, ::16, 0].astype(np.int32) // 43 + 1
            yield {"labels": classes.repeat(16, axis=1).repeat(16, axis=0)[unit.bounds.slices]}

    def boxes(self, unit: Source, names: Sequence[str], share: Share | None) -> Iterable[tuple[Box, Maps]]:
        return zip([unit.bounds], self.images([unit], names), strict=True)


def _folder(suite: Suite, folder: Path) -> None:
    count, outputs = 96 if suite.quick else 480, (folder / f"out{index}" for index in itertools.count())
    photographs(suite, folder / "photos", count)

    def convert() -> None:
        assert run_job(_NoWork(), folder / "photos", next(outputs), **suite.options).n_done == count

    suite.time(
        "folder to folder, no segmentation", f"{count} JPEGs of 481x321", "gpuseg", convert, images=count
    )
