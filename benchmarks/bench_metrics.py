"""Scores against scikit-learn and scikit-image, and the Berkeley benchmark's own check.

On a GPU the maps start on the device, for gpuseg and cuCIM alike.
"""

import math
import statistics
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from scipy.spatial import distance

from benchmarks.harness import SIZES, Suite, make_image
from gpuseg import metrics, read_labels

FIVE = (metrics.nmi, metrics.anmi, metrics.covering, metrics.rand_index, metrics.variation_of_information)
PUBLISHED = {"ods": (0.654023, 0.826926, 1.36877), "ois": (0.725074, 0.898299, 1.11563)}


Peer = tuple[str, Callable[[], Any]]


def run(suite: Suite) -> None:
    for case, shape, kind in suite.cases():
        image = make_image(kind, shape)
        # Two quantisations of one picture: label maps whose edges are as ragged as the picture's.
        labels, truth = (image[:, :, 0] // 16).astype(np.int32), (image[:, :, 1] // 40).astype(np.int32)
        contest = _Contest(suite, case, labels, truth)
        contest.regions(each=not suite.quick or case == "photo 481x321")
        contest.classes_and_similarity(each=not suite.quick or kind == "photo")
    rows, columns = np.indices(suite.size((1280, 1280), (40, 40)), np.int32)
    labels, truth = rows // 4 * 320 + columns // 4, rows // 5 * 256 + columns // 5
    _Contest(suite, "102,400 regions", labels, truth).regions(each=False)
    if suite.data:
        _berkeley(suite)


def _together(labels: Any, truth: Any, **options: Any) -> list[float]:
    scores = metrics.region_scores(labels, truth, **options)
    return [scores.anmi, scores.pri, scores.vi, scores.covering]


def _one_by_one(labels: Any, truth: Any, **options: Any) -> list[float]:
    nmi, anmi, covering, pri, vi = (score(labels, truth, **options) for score in FIVE)
    return [nmi, pri, vi, covering, anmi]


def _class_scores(labels: Any, truth: Any, **options: Any) -> list[float]:
    scores = metrics.class_scores(labels, truth, **options)
    return [scores.mean_iou, scores.mean_dice, scores.accuracy]


class _Contest:
    """The scores of one pair of maps. A peer is timed once, however many tasks it stands beside."""

    def __init__(self, suite: Suite, case: str, labels: np.ndarray, truth: np.ndarray) -> None:
        self.suite, self.case, self.maps = suite, case, (labels, truth)
        self.placed = tuple(map(suite.peer("cupy").asarray, self.maps)) if suite.on_gpu else self.maps
        self.flat = truth.ravel(), labels.ravel()
        self.sklearn, self.skimage = suite.peer("sklearn.metrics"), suite.peer("skimage.metrics")
        self.with_peers = self.sklearn and self.skimage and (labels.size < 2e6 or not suite.quick)
        self.timed: dict[Peer, tuple[float, float]] = {}

    def regions(self, each: bool) -> None:
        sklearn, flat = self.sklearn, self.flat
        nmi = "scikit-learn", lambda: sklearn.normalized_mutual_info_score(*flat, average_method="geometric")
        rand = "scikit-learn", lambda: sklearn.rand_score(*flat)
        vi = "scikit-image", lambda: self.skimage.variation_of_information(*self.maps).sum()
        self._compare("region scores", _together, nmi, rand, vi)
        self._compare("region scores, five calls", _one_by_one, nmi, rand, vi)
        if each:
            for score, peers in zip(FIVE, ([nmi], [nmi], [], [rand], [vi]), strict=True):
                self._compare(score.__name__, score, *peers)

    def classes_and_similarity(self, each: bool) -> None:
        sklearn, flat = self.sklearn, self.flat
        iou = "scikit-learn", lambda: sklearn.jaccard_score(*flat, average="macro")
        dice = "scikit-learn", lambda: sklearn.f1_score(*flat, average="macro")
        accuracy = "scikit-learn", lambda: sklearn.accuracy_score(*flat)
        ssim = "scikit-image", lambda: self.skimage.structural_similarity(*self.maps, data_range=15)
        cc = "NumPy", lambda: np.corrcoef(*flat)[0, 1]
        sam = "SciPy", lambda: math.acos(1 - distance.cosine(*(one.astype(float) for one in flat)))
        self._compare("class scores", _class_scores, iou, dice, accuracy)
        self._compare("ssim", partial(metrics.ssim, data_range=15), ssim)
        if self.suite.on_gpu and (cucim := self.suite.peer("cucim.skimage.metrics")):
            call = partial(cucim.structural_similarity, *self.placed, data_range=15)
            self.suite.time("ssim", self.case, "cuCIM", call)
        if each:
            peers = {"iou": [iou], "dice": [dice], "accuracy": [accuracy], "sam": [sam], "uqi": []}
            peers["cc"] = [cc] if np.ptp(flat[0]) else []  # NumPy has no answer for a constant map.
            for name, own in peers.items():
                self._compare(name, getattr(metrics, name), *own)

    def _compare(self, task: str, score: Callable[..., Any], *peers: Peer) -> None:
        """Check and time ``score`` beside the CPU backend, and beside the peers that give its first values."""
        suite, ours = self.suite, partial(score, *self.placed, **self.suite.options)
        answer = np.atleast_1d(ours())
        if suite.on_gpu:
            on_cpu = partial(score, *self.maps, device="cpu", threads=suite.threads)
            np.testing.assert_allclose(answer, on_cpu(), atol=1e-7)
            if not suite.quick:
                suite.time(task, self.case, "gpuseg cpu", on_cpu)
        if peers and self.with_peers:
            expected, seconds = zip(*map(self._time_peer, peers), strict=True)
            np.testing.assert_allclose(answer[: len(peers)], expected, atol=1e-7)
            suite.record(task, self.case, " + ".join(dict(peers)), seconds=sum(seconds))
        suite.time(task, self.case, "gpuseg", ours)

    def _time_peer(self, peer: Peer) -> tuple[float, float]:
        """Its answer, and the median time of its calls within a third of a second."""
        if peer not in self.timed:
            times: list[float] = []
            while sum(times) < self.suite.size(0.05 if self.suite.quick else 0.3, 1e-9):
                start = time.perf_counter()
                answer = peer[1]()
                times.append(time.perf_counter() - start)
            self.timed[peer] = answer, statistics.median(times)
        return self.timed[peer]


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
        over_images = partial(getattr(metrics, rule), scores)
        suite.time(rule, f"{len(scores)} images at {len(scores[0])} scales", "gpuseg", over_images)
    height, width = SIZES["usual"]
    _Contest(suite, f"BSDS {width}x{height}", images[0][0][0], images[0][1][0]).regions(each=False)
