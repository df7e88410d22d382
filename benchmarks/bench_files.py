"""Reading images and masks, writing labels, and the evaluate command."""

import json
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks.commands import device_flags, photographs, run_command
from benchmarks.harness import Suite, make_image
from gpuseg import metrics, read_image, read_labels
from gpuseg.backends.threads import thread_map
from gpuseg.files.legend import Legend
from gpuseg.files.writers import write_labels


def run(suite: Suite) -> None:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for case, shape, kind in suite.cases():
            image = make_image(kind, shape)
            for suffix, options in (("jpg", {"quality": 90}), ("png", {"compress_level": 1}), ("tif", {})):
                path = folder / f"image.{suffix}"
                Image.fromarray(image).save(path, **options)
                _reading(suite, f"read_image {suffix}", case, read_image, path)
            _labels(suite, case, image[:, :, 0] // 32, folder)
        _folders(suite, folder)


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


def _folders(suite: Suite, folder: Path) -> None:
    """JPEG in and PNG out with no segmentation between, which bounds any run; then scoring those outputs."""
    paths = photographs(suite, folder / "photos", 48 if suite.quick else 240)
    legend = Legend(tuple(range(6)))

    def classes(path: Path, channel: int) -> np.ndarray:
        return (read_image(path)[::8, ::8, channel] // 43).repeat(8, axis=0).repeat(8, axis=1)

    def convert(path: Path, name: str = "predictions", channel: int = 0) -> None:
        write_labels(folder / name / f"{path.stem}.png", classes(path, channel), legend=legend)

    case = f"{len(paths)} files"
    seconds = suite.time(
        "JPEG in, PNG out", case, "gpuseg", partial(thread_map, convert, paths, suite.threads)
    )
    suite.record("JPEG in, PNG out, rate", case, "gpuseg", images_per_second=len(paths) / seconds)
    thread_map(partial(convert, name="truth", channel=1), paths, suite.threads)
    arguments = ("evaluate", folder / "predictions", folder / "truth", "--json", "--ignore", "none")
    command = partial(run_command, *arguments, *device_flags(suite))
    expected = metrics.pool_classes(
        metrics.class_scores(classes(p, 0), classes(p, 1), device="cpu") for p in paths
    )
    assert json.loads(command())["mean_iou"] == expected.mean_iou
    suite.time("gpuseg evaluate", case, "gpuseg", command)
