"""How well ``segment`` agrees with people on BSDS ``val``, and with itself on enlargements. Needs ``--data``."""

import numpy as np
from PIL import Image
from scipy import sparse
from scipy.sparse.csgraph import connected_components

import gpuseg
from benchmarks.harness import Suite
from gpuseg import metrics

_TASK = "BSDS val"
_THRESHOLDS = np.arange(0.05, 1, 0.05)
# gPb-owt-ucm's maps at threshold 0.2.
_PUBLISHED = {"anmi": 0.609, "covering": 0.585, "pri": 0.792, "vi": 1.74}


def run(suite: Suite) -> None:
    if not suite.data:
        return
    paths = sorted(suite.data.glob("bsds/images/val/*.jpg"))[:: 10 if suite.quick else 1]
    default, paper, grey, hierarchies, likeness = [], [], [], [], []
    for path in paths:
        image = gpuseg.read_image(path)
        truth = gpuseg.read_labels(suite.data / "bsds/groundTruth/val" / f"{path.stem}.mat")
        picture, result = Image.fromarray(image), gpuseg.segment(image, **suite.options)
        for scores, labels in (
            (default, result.labels),
            (paper, gpuseg.segment(image, preset="paper", **suite.options).labels),
            (grey, gpuseg.segment(np.asarray(picture.convert("L")), **suite.options).labels),
        ):
            scores.append(metrics.region_scores(labels, truth))
        counts = _regions_at(result, _THRESHOLDS)
        by_count = {count: metrics.region_scores(result.cut(count), truth) for count in set(counts)}
        hierarchies.append([by_count[count] for count in counts])
        large = np.asarray(picture.resize((4 * picture.width, 4 * picture.height), Image.Resampling.BICUBIC))
        likeness.append(metrics.nmi(gpuseg.segment(large, **suite.options).labels[2::4, 2::4], result.labels))

    for case, pooled in (
        ("default", metrics.pool_regions(default)),
        ("default, hierarchy ODS", metrics.ods(hierarchies)),
        ("default, hierarchy OIS", metrics.ois(hierarchies)),
        ("default, grey input", metrics.pool_regions(grey)),
        ("paper preset", metrics.pool_regions(paper)),
    ):
        suite.record(_TASK, case, "gpuseg", **{name: getattr(pooled, name) for name in _PUBLISHED})
    suite.record(_TASK, "gPb-owt-ucm, quoted", "gPb-owt-ucm", **_PUBLISHED)
    suite.record(
        "NMI with a 4x enlargement",
        f"{len(paths)} BSDS val images",
        "gpuseg",
        mean=float(np.mean(likeness)),
        lowest=min(likeness),
        share_from_085=float(np.mean(np.array(likeness) >= 0.85)),
    )


def _regions_at(result: gpuseg.Segmentation, thresholds: np.ndarray) -> list[int]:
    """For each threshold, the regions of the finest cut whose boundaries all reach it."""
    finest = result.cut(result.max_regions)
    firsts, seconds = finest[:-1, :-1], np.stack([finest[1:, :-1], finest[:-1, 1:]])
    touching = np.broadcast_to(firsts, seconds.shape)[firsts != seconds], seconds[firsts != seconds]
    strengths = np.broadcast_to(result.boundaries[:-1, :-1], seconds.shape)[firsts != seconds]
    counts = []
    for threshold in thresholds:
        weak = strengths < threshold
        ends = touching[0][weak] - 1, touching[1][weak] - 1
        graph = sparse.coo_array((np.ones(weak.sum()), ends), shape=(result.max_regions,) * 2)
        counts.append(int(connected_components(graph, directed=False)[0]))
    return counts
