"""The classifier on volumes: its accuracy, its speed beside the peers', and its memory from Zarr to Zarr."""

import importlib
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from scipy import ndimage
from sklearn.ensemble import RandomForestClassifier

import gpuseg
from benchmarks.harness import Suite
from benchmarks.stack_model import can_train
from benchmarks.stack_peers import FOREST, ForestPeer

_TASK = "PixelClassifier(ndim=3)"
_CHUNK = 64
_ZARR_TO_ZARR = """
import re, sys, time, zarr, gpuseg
folder, device, threads = sys.argv[1:]
model = gpuseg.PixelClassifier.load(f"{folder}/model", device=device, threads=int(threads))
source = zarr.open_array(f"{folder}/volume")
out = zarr.create_array(f"{folder}/labels", shape=source.shape, chunks=source.chunks, dtype="uint8")
model.predict(source[:32, :64, :64], on_shift="accept")
start = time.perf_counter()
model.predict(source, out=out)
# Unlike getrusage's, this peak does not begin at the size of the parent.
print(time.perf_counter() - start, re.search("VmHWM:[^0-9]*([0-9]+)", open("/proc/self/status").read())[1])
"""


class Case(NamedTuple):
    """Volumes with their true classes."""

    name: str
    train: list[tuple[np.ndarray, np.ndarray]]
    test: list[tuple[np.ndarray, np.ndarray]]
    spacing: tuple[float, ...] | None = None


class VolumePeer(ForestPeer):
    """scikit-image's ``multiscale_basic_features`` in 3-D, and a learner with scikit-learn's interface."""

    channel_axis = None

    def __init__(self, threads: int, learner: Any) -> None:
        super().__init__(threads)
        self.forest = learner


def run(suite: Suite) -> None:
    if not can_train(suite):
        return
    accuracy(suite)
    speed(suite)


def accuracy(suite: Suite) -> None:
    for case in cases(suite):
        score(suite, case)


def speed(suite: Suite) -> None:
    side = suite.size(128, 16)
    volume, truth = grains((side,) * 3)
    model = gpuseg.PixelClassifier(ndim=3, **suite.options).fit(volume, scribble(truth))
    time_prediction(suite, model, volume, truth)
    time_training(suite, volume, truth)
    if not suite.toy:
        time_zarr_to_zarr(suite, model, volume)


def scribble(truth: np.ndarray) -> np.ndarray:
    """Lines on three planes: every 16th row and column of class 0, and every 4th of the others. -1 elsewhere."""
    scribbles = np.full(truth.shape, -1, np.int8)
    rows, columns = np.indices(truth.shape[1:])
    for plane in (len(truth) * quarter // 4 for quarter in (1, 2, 3)):
        period = np.where(truth[plane] == 0, 16, 4)
        drawn = (rows % period == 2) | (columns % period == 2)
        scribbles[plane][drawn] = truth[plane][drawn]
    return scribbles


def grains(shape: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray]:
    """Three noisy phases, as in a CT scan of a rock. Copies of it join without a seam."""
    random = np.random.default_rng(0)
    fields = ndimage.gaussian_filter(random.normal(size=(3, *shape)), (0, 4, 4, 4), mode="wrap")
    truth = fields.argmax(axis=0).astype(np.uint8)
    volume = ndimage.gaussian_filter(80 + 45.0 * truth, 1, mode="wrap") + random.normal(0, 35, shape)
    return volume.clip(0, 255).astype(np.uint8), truth


def tubes(seed: int, shape: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray]:
    """Winding tubes, three voxels wide, in noise as strong as they are bright."""
    random = np.random.default_rng(seed)
    axes = np.zeros(shape, bool)
    for _ in range(max(np.prod(shape) // 20_000, 2)):
        headings = random.normal(size=3) + 0.1 * random.normal(size=(300, 3)).cumsum(axis=0)
        steps = 0.5 * headings / np.linalg.norm(headings, axis=1, keepdims=True)
        path = (random.random(3) * shape + steps.cumsum(axis=0)) % shape
        axes[tuple(path.astype(int).T)] = True
    truth = ndimage.binary_dilation(axes).astype(np.uint8)
    volume = ndimage.gaussian_filter(1.0 * truth, 0.5) + random.normal(size=shape)
    return volume.astype(np.float32), truth


def cases(suite: Suite) -> Iterator[Case]:
    shape = suite.size((48, 128, 128), (12, 24, 24))
    yield Case("thin tubes in noise", [tubes(0, shape)], [tubes(1, shape)])
    if suite.data is None:
        return

    def read(name: str, split: str) -> list[tuple[np.ndarray, np.ndarray]]:
        assert suite.data is not None
        images, masks = (sorted((suite.data / name / split / part).iterdir()) for part in ("images", "masks"))
        return list(zip(map(gpuseg.read_image, images), map(gpuseg.read_labels, masks), strict=True))

    yield Case("hippocampus", read("hippocampus", "train"), read("hippocampus", "test"))
    if suite.quick:
        return
    lucchi = read("lucchi", "train")
    yield Case("lucchi", lucchi, lucchi)
    sections, masks = map(np.stack, zip(*read("isbi", "train"), strict=True))
    isbi = [(sections, (masks == 0).astype(np.uint8))]
    yield Case("isbi, 50x4x4 nm", isbi, isbi, (50, 4, 4))
    yield Case("isbi, no spacing given", isbi, isbi)


def score(suite: Suite, case: Case) -> None:
    """Train from scribbles, and pool every voxel of the test volumes. Pieces are those of class 1, joined by faces."""
    volumes = [volume for volume, _ in case.train]
    scribbles = [scribble(truth) for _, truth in case.train]
    truths = [truth for _, truth in case.test]
    for tool, ndim in (("gpuseg", 3), ("gpuseg, plane by plane", 2)):
        model = gpuseg.PixelClassifier(ignore=(), ndim=ndim, **suite.options)
        model.fit(volumes, scribbles, spacing=case.spacing)
        found = [model.predict(volume) for volume, _ in case.test]
        pooled = (np.concatenate([each.ravel() for each in maps])[None] for maps in (found, truths))
        pieces = [sum(ndimage.label(each == 1)[1] for each in maps) for maps in (found, truths)]
        mean_iou = float(gpuseg.metrics.iou(*pooled))
        suite.record(
            "Volumes from scribbles",
            case.name,
            tool,
            mean_iou=mean_iou,
            pieces=pieces[0],
            true_pieces=pieces[1],
        )


def time_prediction(
    suite: Suite, model: gpuseg.PixelClassifier, volume: np.ndarray, truth: np.ndarray
) -> None:
    """One channel and three classes. The peers' features take 100 bytes a voxel, so they get the small volume."""
    task = f"{_TASK}.predict"
    large = np.tile(volume, suite.size((4, 4, 4) if suite.on_gpu else (1, 4, 4), (1, 1, 2)))
    for each in (volume, large):
        suite.time(task, _name(each.shape), "gpuseg", partial(model.predict, each), **_amount(each))
    if suite.on_gpu:
        time_gpu_features(suite, model, np.tile(volume, suite.size(2, 1) * np.ones(3, int)))
        return
    learners = {
        FOREST: RandomForestClassifier(100, n_jobs=suite.threads, random_state=0),
        "scikit-image + LightGBM": importlib.import_module("lightgbm").LGBMClassifier(
            n_jobs=suite.threads, verbosity=-1
        ),
    }
    for tool, learner in learners.items():
        peer = VolumePeer(suite.threads, learner).fit([volume], [scribble(truth)])
        suite.time(task, _name(volume.shape), tool, partial(peer.predict, volume), **_amount(volume))


def time_gpu_features(suite: Suite, model: gpuseg.PixelClassifier, volume: np.ndarray) -> None:
    """From device memory to device memory."""
    volume = suite.peer("cupy").asarray(volume)
    time_tool = partial(suite.time, f"{_TASK}.features", _name(volume.shape), **_amount(volume))
    time_tool("gpuseg", partial(model.features, volume))
    if cucim := suite.peer("cucim.skimage.feature"):
        time_tool("cuCIM", partial(cucim.multiscale_basic_features, volume, sigma_min=1, sigma_max=16))


def time_training(suite: Suite, volume: np.ndarray, truth: np.ndarray) -> None:
    repeats = (suite.size(2 if suite.quick else 4, 1),) * 3
    volume = np.tile(volume, repeats)
    scribbles = scribble(np.tile(truth, repeats))
    fit = gpuseg.PixelClassifier(ndim=3, **suite.options).fit
    suite.time(
        f"{_TASK}.fit", f"three planes of {_name(volume.shape)}", "gpuseg", partial(fit, volume, scribbles)
    )


def time_zarr_to_zarr(suite: Suite, model: gpuseg.PixelClassifier, volume: np.ndarray) -> None:
    """In a process of its own, beside the speed in memory on one slab of the same volume."""
    if not (zarr := suite.peer("zarr")):
        return
    repeats = 2 if suite.quick else 8
    slab = np.tile(volume, (1, repeats, repeats))
    shape = (repeats * len(slab), *slab.shape[1:])
    with tempfile.TemporaryDirectory() as folder:
        model.save(Path(folder) / "model")
        stored = zarr.create_array(
            Path(folder) / "volume", shape=shape, chunks=(_CHUNK,) * 3, dtype=slab.dtype
        )
        for start in range(0, shape[0], len(slab)):
            stored[start : start + len(slab)] = slab
        command = [sys.executable, "-c", _ZARR_TO_ZARR, folder, str(suite.device), str(suite.threads)]
        seconds, kilobytes = map(float, subprocess.check_output(command, text=True).split())
    start = time.perf_counter()
    model.predict(slab)
    in_memory = slab.size / (time.perf_counter() - start)
    speed = np.prod(shape) / seconds
    figures = {
        "megavoxels_per_s": speed / 1e6,
        "of_speed_in_memory": speed / in_memory,
        "peak_mb": kilobytes / 1e3,
    }
    suite.record("Zarr to Zarr", _name(shape), "gpuseg", **figures)


def _name(shape: tuple[int, ...]) -> str:
    return "x".join(map(str, shape))


def _amount(volume: np.ndarray) -> dict[str, Any]:
    return {"pixels": volume.size, "megapixels": volume.size / 1e6}
