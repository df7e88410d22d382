"""Checks of the pipelines and of their learners."""

import copy
from typing import Any

import numpy as np

import gpuseg
from gpuseg.backends import Backend
from gpuseg.check.rules import check, close_values, same_regions, same_values
from gpuseg.check.scene import Scene, scribbles


@check("segment", same_regions(), lambda scene: scene.objects, same_regions(0.8))
def _(scene: Scene, device: Backend) -> Any:
    return gpuseg.segment(scene.photo, n_regions=scene.objects.max() + 1, device=device).labels


@check("segment, preset paper", same_regions(), lambda scene: scene.objects, same_regions(0.7))
def _(scene: Scene, device: Backend) -> Any:
    return gpuseg.segment(scene.photo, preset="paper", min_size=scene.grey.size // 100, device=device).labels


@check("segment, large image", same_regions())
def _(scene: Scene, device: Backend) -> Any:
    """It is large enough to be shrunk, so its labels are carried back to full resolution."""
    return gpuseg.segment(scene.enlarged((200, 300)), device=device).labels


@check("segment, volume", same_regions(), lambda scene: scene.volume_objects, same_regions(0.8))
def _(scene: Scene, device: Backend) -> Any:
    n_regions = scene.volume_objects.max() + 1
    return gpuseg.segment(scene.volume, n_regions=n_regions, channel_axis=None, device=device).labels


@check("segment, with a mask and an embedding", same_regions())
def _(scene: Scene, device: Backend) -> Any:
    embedding = np.eye(3)[scene.classes[::4, ::4]]
    return gpuseg.segment(scene.photo, mask=scene.objects != 1, embedding=embedding, device=device).labels


@check("segment, fine regions", same_regions())
def _(scene: Scene, device: Backend) -> Any:
    image = gpuseg.segment(scene.photo, size=40, device=device)
    volume = gpuseg.segment(scene.volume, size=100, channel_axis=None, device=device)
    return [image.labels, volume.labels]


@check("segment_many", same_regions())
def _(scene: Scene, device: Backend) -> Any:
    images = [scene.photo, scene.photo.swapaxes(0, 1), scene.grey[3:, 5:]]
    return [result.labels for result in gpuseg.segment_many(images, device=device)]


@check("fuse", same_regions(), lambda scene: scene.objects, same_regions(0.9))
def _(scene: Scene, device: Backend) -> Any:
    return gpuseg.fuse(scene.members(scene.objects), device=device).labels


@check("fuse, volumes, solver cg", same_regions(), lambda scene: scene.volume_objects, same_regions(0.9))
def _(scene: Scene, device: Backend) -> Any:
    return gpuseg.fuse(scene.members(scene.volume_objects), solver="cg", device=device).labels


@check("fuse, classes", same_values(0.999), lambda scene: scene.classes, same_values(0.98))
def _(scene: Scene, device: Backend) -> Any:
    return gpuseg.fuse(scene.members(scene.classes), classes=True, device=device).labels


@check(
    "split_objects", same_regions(), lambda scene: [scene.objects, scene.volume_objects], same_regions(0.98)
)
def _(scene: Scene, device: Backend) -> Any:
    return [
        gpuseg.split_objects(objects > 0, device=device) for objects in (scene.objects, scene.volume_objects)
    ]


@check("confidence and boundaries", close_values(0.01, 0.999))
def _(scene: Scene, device: Backend) -> Any:
    result = gpuseg.fuse(scene.members(scene.objects), device=device)
    return [result.confidence, result.boundaries]


@check("PixelClassifier.fit", same_values(0.98), lambda scene: scene.classes + 1, same_values(0.97))
def _(scene: Scene, device: Backend) -> Any:
    model = gpuseg.PixelClassifier(ignore=0, device=device)
    return model.fit(scene.photo, scribbles(scene.classes)).predict(scene.photo)


@check("PixelClassifier.features", close_values(1e-3, 0.999))
def _(scene: Scene, device: Backend) -> Any:
    return _each_feature(_on(device, scene.model()).features(scene.photo))


@check(
    "PixelClassifier.predict_many",
    same_values(0.999),
    lambda scene: [scene.classes + 1] * 3,
    same_values(0.97),
)
def _(scene: Scene, device: Backend) -> Any:
    return list(_on(device, scene.model()).predict_many([scene.photo] * 3))


@check(
    "PixelClassifier.predict_proba, preset paper",
    close_values(0.01, 0.999),
    lambda scene: np.eye(3)[scene.classes],
    close_values(0.5, 0.95),
)
def _(scene: Scene, device: Backend) -> Any:
    return _on(device, scene.model("paper")).predict_proba(scene.photo)


@check("PixelClassifier.features, volume", close_values(1e-3, 0.999))
def _(scene: Scene, device: Backend) -> Any:
    return _each_feature(_on(device, scene.volume_model).features(scene.weave))


@check(
    "PixelClassifier.predict, volume",
    same_values(0.999),
    lambda scene: scene.weave_classes + 1,
    same_values(0.8),
)
def _(scene: Scene, device: Backend) -> Any:
    return _on(device, scene.volume_model).predict(scene.weave)


@check("LiveClassifier.update", same_values(0.98), lambda scene: scene.classes + 1, same_values(0.97))
def _(scene: Scene, device: Backend) -> Any:
    return gpuseg.LiveClassifier(scene.photo, device=device).update(scribbles(scene.classes))


@check("ObjectSegmenter.predict", same_regions(), lambda scene: scene.objects, same_regions(0.95))
def _(scene: Scene, device: Backend) -> Any:
    return _on(device, scene.segmenter).predict(scene.photo)


def _on(device: Backend, model: Any) -> Any:
    return copy.copy(model).set_params(device=device)


def _each_feature(features: np.ndarray) -> list[np.ndarray]:
    """So that a faint feature is judged on its own scale."""
    return list(np.moveaxis(features, -1, 0))
