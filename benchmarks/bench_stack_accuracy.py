"""How accurate the stack is: on three real data sets, and from scribbles on BSDS photographs."""

import functools
from collections.abc import Callable

import numpy as np

import gpuseg
from benchmarks.harness import Suite
from benchmarks.stack_model import can_train
from benchmarks.stack_peers import DATA_SETS, FOREST, ForestPeer, PlainXgboost, load_split, scribble
from gpuseg import metrics

Predict = Callable[[np.ndarray], np.ndarray]
_MEASURES = ("iou", "dice", "cc", "ssim", "sam", "uqi", "covering")


def run(suite: Suite) -> None:
    if suite.data is None or not can_train(suite):
        return
    for name in ["isbi"] if suite.quick else DATA_SETS:
        score_data_set(suite, name)
    score_photographs(suite, 2 if suite.quick else 20)


def score_data_set(suite: Suite, name: str) -> None:
    """Train on ``train``, and pool every labelled pixel of ``test``."""
    assert suite.data is not None
    images, masks = load_split(suite.data, name, "train")
    test_images, test_masks = load_split(suite.data, name, "test")
    truth = np.concatenate([mask[mask >= 0] for mask in test_masks])
    random = np.random.default_rng(0)
    cases = {"scribbles": [scribble(mask, random) for mask in masks]} | (
        {} if suite.quick else {"dense": masks}
    )
    for kind, labels in cases.items():
        share = sum(int((mask >= 0).sum()) for mask in labels) / sum(mask.size for mask in labels)
        scores = {}
        for tool, predict in train_all(suite, images, labels).items():
            found = [predict(image)[mask >= 0] for image, mask in zip(test_images, test_masks, strict=True)]
            scores[tool] = float(metrics.iou(np.concatenate(found)[None], truth[None]))
        suite.record("Mean IoU", f"{name}, {kind}", "gpuseg", share_labelled=share, **scores)


def score_photographs(suite: Suite, n_images: int) -> None:
    """Scribble on the largest regions of one person's segmentation, and score the rest of those regions."""
    assert suite.data is not None
    scores: dict[str, list[list[float]]] = {}
    for path in sorted((suite.data / "bsds" / "images" / "val").glob("*.jpg"))[:n_images]:
        image = gpuseg.read_image(path)
        regions = gpuseg.read_labels(suite.data / "bsds" / "groundTruth" / "val" / f"{path.stem}.mat")[0]
        values, areas = np.unique(regions, return_counts=True)
        kept = values[areas >= min(0.01 * regions.size, np.sort(areas)[-2])]
        truth = np.where(np.isin(regions, kept), np.searchsorted(kept, regions) + 1, -1)
        strokes = scribble(truth, np.random.default_rng(0))
        unseen = (strokes < 0) & (truth > 0)
        for tool, predict in train_all(suite, [image], [strokes]).items():
            labels = predict(image)
            scores.setdefault(tool, []).append(
                [getattr(metrics, name)(labels, truth.clip(0), mask=unseen) for name in _MEASURES]
            )
    for tool, rows in scores.items():
        means = dict(zip(_MEASURES, np.mean(rows, axis=0).tolist(), strict=True))
        suite.record("Other scores", f"scribbles on {n_images} BSDS images", tool, **means)


def train_all(suite: Suite, images: list[np.ndarray], masks: list[np.ndarray]) -> dict[str, Predict]:
    """Each tool's predictor."""
    model = gpuseg.PixelClassifier(ignore=(), **suite.options).fit(images, masks)
    tools = {"gpuseg": model.predict}
    for learner in ("lightgbm", "svm"):
        tools[f"{learner} alone"] = functools.partial(model.predict, learner=learner)
    peers = {
        "paper preset": gpuseg.PixelClassifier(ignore=(), preset="paper", **suite.options),
        "plain xgboost": PlainXgboost(**suite.options),
        FOREST: ForestPeer(suite.threads),
    }
    for tool, peer in peers.items():
        peer.fit(images, masks)
        tools[tool] = peer.predict
    return tools
