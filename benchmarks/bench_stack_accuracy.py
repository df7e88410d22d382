"""How accurate the stack is: on real data sets, under shifts of intensity, and from scribbles on photographs."""

import functools
import time
from collections.abc import Callable, Iterable

import numpy as np

import gpuseg
from benchmarks.harness import Suite
from benchmarks.stack_model import can_train
from benchmarks.stack_peers import DATA_SETS, FOREST, ForestPeer, PlainXgboost, load_split, scribble
from gpuseg import metrics

Predict = Callable[[np.ndarray], np.ndarray]
_NUCLEI = ("nuclei-fluorescent", "nuclei-stained")
_MEASURES = ("iou", "dice", "cc", "ssim", "sam", "uqi", "covering")


def run(suite: Suite) -> None:
    if suite.data is None or not can_train(suite):
        return
    data_sets(suite)
    if not suite.quick:
        count_false_alarms(suite)
    score_spectra(suite)
    score_photographs(suite, 2 if suite.quick else 20)


def data_sets(suite: Suite) -> None:
    for name in ["isbi"] if suite.quick else DATA_SETS:
        score_data_set(suite, name)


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
        model = gpuseg.PixelClassifier(ignore=(), **suite.options).fit(images, labels)
        for tool, predict in with_peers(suite, model, images, labels).items():
            found = pooled(map(predict, test_images), test_masks)
            scores[tool] = float(metrics.iou(found[None], truth[None]))
            if tool == "gpuseg" and kind == "dense":
                record_areas(suite, name, found, truth)
        suite.record("Mean IoU", f"{name}, {kind}", "gpuseg", share_labelled=share, **scores)
        if (name, kind) == ("sandstone", "dense"):
            score_shifts(suite, model, test_images, test_masks)


def pooled(maps: Iterable[np.ndarray], masks: list[np.ndarray]) -> np.ndarray:
    return np.concatenate([labels[mask >= 0] for labels, mask in zip(maps, masks, strict=True)])


def record_areas(suite: Suite, name: str, found: np.ndarray, truth: np.ndarray) -> None:
    """The predicted area over the true one, for the classes that cover over 1%."""
    values, areas = np.unique(truth, return_counts=True)
    ratios = np.array([np.count_nonzero(found == value) for value in values]) / areas
    ratios = ratios[areas > 0.01 * truth.size]
    suite.record("Areas", name, "gpuseg", least=float(ratios.min()), greatest=float(ratios.max()))


def score_shifts(
    suite: Suite, model: gpuseg.PixelClassifier, images: list[np.ndarray], masks: list[np.ndarray]
) -> None:
    """A gain of 1/16 leaves 8-bit images only 16 levels, so it is also tried without rounding."""
    truth = pooled(masks, masks)[None]
    shifts = {
        "gain 0.9": lambda image: image * 0.9,
        "gain 0.7": lambda image: image * 0.7,
        "gain 1/16": lambda image: image / 16,
        "offset 20": lambda image: image + 20.0,
    }
    cases = {
        case: [np.rint(f(each)).clip(0, 255).astype(np.uint8) for each in images]
        for case, f in shifts.items()
    }
    cases["gain 1/16, unrounded"] = [image / np.float32(16) for image in images]
    for case, shifted in cases.items():
        scores = {
            remedy: float(
                metrics.iou(pooled(model.predict_many(shifted, on_shift=remedy), masks)[None], truth)
            )
            for remedy in ("accept", "match")
        }
        refused = sum(is_refused(model, image) for image in shifted) / len(shifted)
        suite.record("Shifted images", f"sandstone, {case}", "gpuseg", share_refused=refused, **scores)


def is_refused(model: gpuseg.PixelClassifier, image: np.ndarray) -> bool:
    try:
        next(model.predict_tiles(image, ["labels"], tile=32))
    except ValueError as error:
        assert "on_shift" in str(error), error
        return True
    return False


def count_false_alarms(suite: Suite) -> None:
    """On every test image, and on a corner and the middle of each, with one scale of intensities for all."""
    assert suite.data is not None
    for name in (*DATA_SETS, *_NUCLEI):
        images, masks = load_split(suite.data, name, "train")
        tests, _ = load_split(suite.data, name, "test")
        masks = [
            scribble(np.minimum(mask, 1) if name in _NUCLEI else mask, np.random.default_rng(0))
            for mask in masks
        ]
        model = gpuseg.PixelClassifier(ignore=(), normalize="fixed", **suite.options).fit(images, masks)
        tiles = [
            image[at : at + 64, at : at + 64] for image in tests for at in (0, min(image.shape[:2]) // 2)
        ]
        counts = {
            "n_images": len(tests),
            "images_refused": sum(is_refused(model, image) for image in tests),
            "n_tiles": len(tiles),
            "tiles_refused": sum(is_refused(model, tile) for tile in tiles),
        }
        suite.record("False alarms", name, "gpuseg", **counts)


def score_spectra(suite: Suite) -> None:
    """Indian Pines, whose training and test pixels lie in separate fields."""
    assert suite.data is not None
    scene = np.load(suite.data / "indian-pines" / "scene.npz")
    start = time.perf_counter()
    model = gpuseg.PixelClassifier(ignore=0, **suite.options).fit(scene["image"], scene["train"])
    is_right = (model.predict(scene["image"]) == scene["test"])[scene["test"] > 0]
    figures = {"overall_accuracy": float(is_right.mean()), "fit_and_predict_s": time.perf_counter() - start}
    suite.record("Hyperspectral", "Indian Pines", "gpuseg", **figures)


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
        model = gpuseg.PixelClassifier(ignore=(), **suite.options).fit(image, strokes)
        for tool, predict in with_peers(suite, model, [image], [strokes]).items():
            labels = predict(image)
            scores.setdefault(tool, []).append(
                [getattr(metrics, name)(labels, truth.clip(0), mask=unseen) for name in _MEASURES]
            )
    for tool, rows in scores.items():
        means = dict(zip(_MEASURES, np.mean(rows, axis=0).tolist(), strict=True))
        suite.record("Other scores", f"scribbles on {n_images} BSDS images", tool, **means)


def with_peers(
    suite: Suite, model: gpuseg.PixelClassifier, images: list[np.ndarray], masks: list[np.ndarray]
) -> dict[str, Predict]:
    """Each tool's predictor, once the peers have learnt from what ``model`` did."""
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
