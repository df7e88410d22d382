"""Live training: the time of a round, and its accuracy, beside a forest on cached scikit-image features."""

import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

import gpuseg
from benchmarks.harness import Suite, make_image
from benchmarks.stack_model import can_train
from benchmarks.stack_peers import DATA_SETS, FOREST, ForestPeer, load_split, scribble
from gpuseg import metrics

_N_LABELLED = 4000
_FIRST_ROUND = """
import sys, time, numpy as np
image, scribbles = np.load(sys.argv[1]).values()
start = time.perf_counter()
import gpuseg
gpuseg.LiveClassifier(image, device=sys.argv[2], threads=int(sys.argv[3])).update(scribbles)
print(time.perf_counter() - start)
"""


def run(suite: Suite) -> None:
    if not can_train(suite):
        return
    for side in suite.size((1024,) if suite.quick else (256, 1024), (40,)):
        time_rounds(suite, side)
    if suite.data is not None and not suite.quick:
        for name in DATA_SETS:
            score(suite, name, "test")


def time_rounds(suite: Suite, side: int) -> None:
    """The classes are three bands of brightness."""
    image = make_image("photo", (side, side))
    brightness = image.mean(axis=2)
    scribbles = _strokes(np.digitize(brightness, np.quantile(brightness, (1 / 3, 2 / 3))))
    case = f"RGB {side}x{side}"
    live = gpuseg.LiveClassifier(image, **suite.options)
    suite.time("live round", case, "gpuseg", lambda: live.update(scribbles))
    if suite.toy:
        return
    peer = ForestPeer(suite.threads)
    features = peer.features(image)
    suite.time("live round", case, FOREST, lambda: _forest_round(peer, features, scribbles))
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "inputs.npz")
        np.savez(path, image, scribbles)
        line = [sys.executable, "-c", _FIRST_ROUND, path, suite.device, str(suite.threads)]
        seconds = np.median([float(subprocess.check_output(line)) for _ in range(3)])
    suite.record("first live round, with imports", case, "gpuseg", seconds=float(seconds))


def score(suite: Suite, name: str, split: str) -> None:
    """Each image is scribbled on by itself, and scored on its other labelled pixels."""
    assert suite.data is not None
    scores: dict[str, list[float]] = {"gpuseg": [], FOREST: []}
    images, masks = load_split(suite.data, name, split)
    for image, mask in list(zip(images, masks, strict=True))[:4]:
        truth = np.where(mask < 0, -1, np.searchsorted(np.unique(mask[mask >= 0]), mask))
        scribbles = _strokes(truth)
        unseen = (truth >= 0) & (scribbles == 0)
        peer = ForestPeer(suite.threads)
        found = {
            "gpuseg": gpuseg.LiveClassifier(image, **suite.options).update(scribbles),
            FOREST: _forest_round(peer, peer.features(image), scribbles),
        }
        for tool, labels in found.items():
            scores[tool].append(float(metrics.iou(labels, truth + 1, mask=unseen)))
    means = {tool: float(np.mean(values)) for tool, values in scores.items()}
    suite.record("Mean IoU of a live round", name, "gpuseg", **means)


def _strokes(truth: np.ndarray) -> np.ndarray:
    """Classes from 1, on a canvas of zeros."""
    return scribble(truth, np.random.default_rng(0), min(_N_LABELLED / truth.size, 0.1)) + 1


def _forest_round(peer: ForestPeer, features: np.ndarray, scribbles: np.ndarray) -> np.ndarray:
    peer.forest.fit(features[scribbles > 0], scribbles[scribbles > 0])
    return peer.forest.predict(features.reshape(-1, features.shape[-1])).reshape(scribbles.shape)
