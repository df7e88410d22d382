"""Checks of the building blocks and the scores."""

from typing import Any

import numpy as np
from skimage import feature, filters, measure, segmentation
from skimage import metrics as their_metrics

import gpuseg
from gpuseg import metrics
from gpuseg.backends import Backend
from gpuseg.backends.forest import Forest
from gpuseg.backends.primitives.trees import forest_scores, prepare_forest
from gpuseg.check.rules import check, close_values, same_regions, same_values
from gpuseg.check.scene import Scene

_PROPERTIES = ("label", "area", "centroid", "bbox", "intensity_mean", "axis_major_length", "perimeter")


@check(
    "felzenszwalb",
    same_values(),
    lambda scene: segmentation.felzenszwalb(scene.photo, 300, 0.8, 30),
    same_regions(0.95),
)
def _(scene: Scene, device: Backend) -> Any:
    return gpuseg.felzenszwalb(scene.photo, 300, 0.8, 30, device=device)


@check("felzenszwalb, volume", same_values(), lambda scene: scene.volume_objects, same_regions(0.9))
def _(scene: Scene, device: Backend) -> Any:
    return gpuseg.felzenszwalb(
        scene.volume, 1000, 0.5, 200, channel_axis=None, spacing=(2, 1, 1), device=device
    )


@check("coassociation", same_values())
def _(scene: Scene, device: Backend) -> Any:
    ensembles = map(scene.members, (scene.objects, scene.volume_objects))
    return [gpuseg.coassociation(members, device=device) for members in ensembles]


@check("gabor", close_values(), lambda scene: [filters.gabor(scene.grey, 0.3, 0.5, sigma_y=3)] * 2)
def _(scene: Scene, device: Backend) -> Any:
    return [gpuseg.gabor(grey, 0.3, 0.5, sigma_y=3, device=device) for grey in _both_precisions(scene)]


@check("gabor_bank", close_values())
def _(scene: Scene, device: Backend) -> Any:
    return gpuseg.gabor_bank(scene.grey, [0.2, 0.4], np.arange(4) * np.pi / 4, device=device)


@check("canny", same_values(), lambda scene: [feature.canny(scene.grey)] * 2, same_values(0.999))
def _(scene: Scene, device: Backend) -> Any:
    return [gpuseg.canny(grey, device=device) for grey in _both_precisions(scene)]


@check("roberts", close_values(), lambda scene: [filters.roberts(scene.grey)] * 2)
def _(scene: Scene, device: Backend) -> Any:
    return [gpuseg.roberts(grey, device=device) for grey in _both_precisions(scene)]


@check(
    "random_walker", close_values(2e-4), lambda scene: np.eye(3)[:, scene.classes], close_values(0.5, 0.99)
)
def _(scene: Scene, device: Backend) -> Any:
    return gpuseg.random_walker(
        scene.photo, scene.seeds, return_full_prob=True, channel_axis=-1, device=device
    )


@check(
    "metrics", close_values(1e-9), lambda scene: {"ssim": their_metrics.structural_similarity(*_pair(scene))}
)
def _(scene: Scene, device: Backend) -> Any:
    scores = (metrics.covering, metrics.nmi, metrics.iou, metrics.cc, metrics.sam, metrics.ssim, metrics.uqi)
    found = {score.__name__: score(*_pair(scene), device=device) for score in scores}
    return found | {"f1": metrics.matching(scene.members(scene.objects)[0], scene.objects, device=device).f1}


@check(
    "measure",
    close_values(1e-6),
    lambda scene: measure.regionprops_table(scene.objects, scene.photo, _PROPERTIES),
)
def _(scene: Scene, device: Backend) -> Any:
    return gpuseg.measure(scene.objects, scene.photo, _PROPERTIES, device=device)


@check("trees over hundreds of features", same_values())
def _(scene: Scene, device: Backend) -> Any:
    """A model of hyperspectral images takes a kernel of its own, but would take long to train."""
    rng = np.random.default_rng(0)
    n_trees = 300
    nodes = np.arange(3 * n_trees)
    stumps = Forest(
        feature=nodes // 3,
        threshold=rng.random(len(nodes), np.float32),
        left=np.where(nodes % 3, -1, nodes + 1),
        right=np.where(nodes % 3, -1, nodes + 2),
        value=rng.random(len(nodes), np.float32),
        roots=nodes[::3],
        classes=np.arange(n_trees) % 2,
        bias=np.zeros(2),
    )
    with device.active():
        features = device.to_device(rng.random((n_trees, scene.grey.size // 4), np.float32))
        scores = device.xp.empty((2, features.shape[1]), np.float32)
        forest_scores(device, prepare_forest(device, stumps), features, scores)
        return device.to_host(scores)


def _both_precisions(scene: Scene) -> list[np.ndarray]:
    return [scene.grey, scene.grey.astype(np.float64)]


def _pair(scene: Scene) -> tuple[np.ndarray, np.ndarray]:
    return scene.photo[..., 0] // 16, scene.photo[..., 1] // 16
