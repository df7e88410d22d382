"""Scores against scikit-learn and scikit-image, and the Berkeley benchmark's own check."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from benchmarks.harness import SIZES, Suite, make_image
from gpuseg import metrics, read_labels

FIVE = (metrics.nmi, metrics.anmi, metrics.covering, metrics.rand_index, metrics.variation_of_information)
PUBLISHED = {"ods": (0.654023, 0.826926, 1.36877), "ois": (0.725074, 0.898299, 1.11563)}


def run(suite: Suite) -> None:
    for case, shape, kind in suite.cases():
        image = make_image(kind, shape)
        # Two quantisations of one picture: label maps whose edges are as ragged as the picture's.
        labels, truth = (image[:, :, 0] // 16).astype(np.int32), (image[:, :, 1] // 40).astype(np.int32)
        with_peers = labels.size < 1e6 or not (suite.quick or suite.on_gpu)
        _regions(suite, case, labels, truth, with_peers)
        _classes_and_similarity(suite, case, labels, truth, with_peers)
    rows, columns = np.indices((1280, 1280), np.int32)
    _regions(suite, "102,400 regions", rows // 4 * 320 + columns // 4, rows // 5 * 256 + columns // 5, True)
    if suite.data:
        _berkeley(suite)


def _compare(
    suite: Suite, task: str, case: str, ours: Callable[..., Any], peers: dict[str, Callable[[], Any]]
) -> None:
    """Check ``ours`` against the CPU backend and each peer, and time them all."""
    answer = ours(**suite.options)
    on_cpu = partial(ours, device="cpu")
    for tool, call in ({"gpuseg cpu": on_cpu} if suite.on_gpu else {}).items() | peers.items():
        results: list[Any] = []
        suite.time(task, case, tool, lambda call=call, results=results: results.append(call()))
        expected = np.atleast_1d(results[0])
        np.testing.assert_allclose(np.atleast_1d(answer)[: len(expected)], expected, atol=1e-7)
    suite.time(task, case, "gpuseg", partial(ours, **suite.options))


def _regions(suite: Suite, case: str, labels: np.ndarray, truth: np.ndarray, with_peers: bool) -> None:
    sklearn, skimage = suite.peer("sklearn.metrics"), suite.peer("skimage.metrics")

    def libraries() -> list[float]:
        return [
            sklearn.normalized_mutual_info_score(truth.ravel(), labels.ravel(), average_method="geometric"),
            sklearn.rand_score(truth.ravel(), labels.ravel()),
            skimage.variation_of_information(truth, labels).sum(),
        ]

    def together(**options: Any) -> list[float]:
        scores = metrics.region_scores(labels, truth, **options)
        return [scores.anmi, scores.pri, scores.vi, scores.covering]

    def one_by_one(**options: Any) -> list[float]:
        nmi, anmi, covering, pri, vi = (score(labels, truth, **options) for score in FIVE)
        return [nmi, pri, vi, covering, anmi]

    peers = {"scikit-learn + scikit-image": libraries} if with_peers and sklearn and skimage else {}
    _compare(suite, "region scores", case, together, peers)
    _compare(suite, "region scores, five calls", case, one_by_one, peers if labels.size < 1e6 else {})


def _classes_and_similarity(
    suite: Suite, case: str, labels: np.ndarray, truth: np.ndarray, with_peers: bool
) -> None:
    sklearn, skimage = suite.peer("sklearn.metrics"), suite.peer("skimage.metrics")
    flat = truth.ravel(), labels.ravel()
    peers: dict[Any, dict[str, Callable[[], Any]]] = {}
    if with_peers and sklearn and skimage:
        peers = {
            metrics.iou: {"scikit-learn": partial(sklearn.jaccard_score, *flat, average="macro")},
            metrics.dice: {"scikit-learn": partial(sklearn.f1_score, *flat, average="macro")},
            metrics.ssim: {
                "scikit-image": partial(skimage.structural_similarity, labels, truth, data_range=15)
            },
        }
    for score in (metrics.iou, metrics.dice, metrics.cc, metrics.sam, metrics.ssim, metrics.uqi):
        options = {"data_range": 15} if score is metrics.ssim else {}
        _compare(suite, score.__name__, case, partial(score, labels, truth, **options), peers.get(score, {}))


def _berkeley(suite: Suite) -> None:
    assert suite.data is not None
    images = [
        (read_labels(path), read_labels(path.parents[1] / "groundTruth" / path.name))
        for path in sorted(suite.data.glob("bsds-metrics/segs/*.mat"))
    ]
    if not images:
        return
    scores = [
        [metrics.region_scores(one, truth, **suite.options) for one in scales] for scales, truth in images
    ]
    for rule, published in PUBLISHED.items():
        ours = getattr(metrics, rule)(scores)
        assert all(math.isclose(a, b, abs_tol=1e-5) for a, b in zip(ours[1:4], published, strict=True)), ours
        for tool, (covering, pri, vi) in (("gpuseg", ours[1:4]), ("published", published)):
            suite.record("BSDS benchmark check", rule.upper(), tool, covering=covering, pri=pri, vi=vi)
    height, width = SIZES["usual"]
    _regions(suite, f"BSDS {width}x{height}", images[0][0][0], images[0][1][0], True)
