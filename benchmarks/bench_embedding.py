"""What DINOv2's features add to ``segment`` on BSDS ``val``. Needs ``--data``, PyTorch and transformers."""

from functools import partial
from typing import Any

import numpy as np
from PIL import Image

import gpuseg
from benchmarks.harness import Suite
from gpuseg import metrics

_NETWORK = "facebook/dinov2-with-registers-small"
_PATCH = 14
_MEAN = (0.485, 0.456, 0.406)
_DEVIATION = (0.229, 0.224, 0.225)


def run(suite: Suite) -> None:
    if not (suite.data and (torch := suite.peer("torch")) and (transformers := suite.peer("transformers"))):
        return
    torch.set_num_threads(suite.threads)
    network = transformers.AutoModel.from_pretrained(_NETWORK).eval()
    paths = sorted(suite.data.glob("bsds/images/val/*.jpg"))[:: 10 if suite.quick else 1]
    images = list(map(gpuseg.read_image, paths))
    truths = [gpuseg.read_labels(suite.data / "bsds/groundTruth/val" / f"{path.stem}.mat") for path in paths]
    grids = [_features(torch, network, image) for image in images]
    for case, embeddings in (("default", None), (f"with {_NETWORK}", grids)):
        call = partial(_labels, images, embedding=embeddings, **suite.options)
        pooled = metrics.pool_regions(list(map(metrics.region_scores, call(), truths)))
        scores = {name: getattr(pooled, name) for name in ("covering", "pri", "vi")}
        suite.record("Embeddings on BSDS val", case, "gpuseg", **scores)
        suite.time("Embeddings, without the network's time", case, "gpuseg", call, images=len(images))


def _labels(images: list[np.ndarray], **options: Any) -> list[np.ndarray]:
    return [result.labels for result in gpuseg.segment_many(images, **options)]


def _features(torch: Any, network: Any, image: np.ndarray) -> np.ndarray:
    rows, columns = (round(length / _PATCH) for length in image.shape[:2])
    resized = Image.fromarray(image).resize((_PATCH * columns, _PATCH * rows), Image.Resampling.BICUBIC)
    pixels = torch.tensor(np.float32((np.asarray(resized) / 255 - _MEAN) / _DEVIATION))
    with torch.no_grad():
        tokens = network(pixel_values=pixels.permute(2, 0, 1)[None]).last_hidden_state[0]
    return tokens[-rows * columns :].reshape(rows, columns, -1).numpy()
