"""Wattuya and Jiang's experiments on BSDS300, beside their published values. Needs ``--data``."""

import numpy as np
from skimage import segmentation

import gpuseg
from benchmarks.harness import Suite
from gpuseg import metrics
from gpuseg.consensus.paper import MIN_SIZE

_TABLE_1 = [(0.5716, 0.5936, 0.6252), (0.5887, 0.5921, 0.6208), (0.6144, 0.5793, 0.6078)]
_COLUMNS = ("trained parameters, training set", "trained parameters, test set", "combination, test set")
_BETAS = (10, 30, 60, 90, 120)


def run(suite: Suite) -> None:
    if not suite.data:
        return
    paths = sorted(suite.data.glob("bsds/images/*/*.jpg"))[:: 20 if suite.quick else 1]
    of_members, of_consensus, of_betas, likeness = [], [], [], []
    for i, path in enumerate(paths):
        image = gpuseg.read_image(path)
        truth = gpuseg.read_labels(path.parents[2] / "groundTruth" / path.parent.name / f"{path.stem}.mat")
        maps = gpuseg.ensemble(image, **suite.options)
        of_members.append([metrics.anmi(member, truth) for member in maps])
        of_consensus.append(
            metrics.anmi(gpuseg.segment(image, preset="paper", **suite.options).labels, truth)
        )
        if i % 3 == 0:
            of_betas.append(
                [metrics.anmi(gpuseg.fuse(maps, beta, **suite.options).labels, truth) for beta in _BETAS]
            )
            ours = gpuseg.felzenszwalb(image, 300, 0.8, MIN_SIZE, **suite.options)
            likeness.append(metrics.nmi(ours, segmentation.felzenszwalb(image, 300, 0.8, MIN_SIZE)))
    members, consensus = np.array(of_members), np.array(of_consensus)

    def report(case: str, value: float, published: float | None = None) -> None:
        suite.record("Wattuya and Jiang", case, "gpuseg", value=value, published=published)

    report(f"ANMI on {len(paths)} images", float(consensus.mean()), 0.6179)
    # The paper's three groups were drawn at random and are not listed, so only their means compare closely.
    groups = np.random.default_rng(0).permutation(len(paths)) % 3
    table = []
    for group in range(3):
        training = groups == group
        best = members[training].mean(axis=0).argmax()
        table.append(
            [members[training, best].mean(), members[~training, best].mean(), consensus[~training].mean()]
        )
    for name, row, published in zip(
        (1, 2, 3, "mean"), [*table, np.mean(table, 0)], [*_TABLE_1, np.mean(_TABLE_1, 0)], strict=True
    ):
        for column, value, theirs in zip(_COLUMNS, row, published, strict=True):
            report(f"Table 1, set {name}: {column}", float(value), round(float(theirs), 4))
    n_better = (members > consensus[:, None]).sum(axis=1)
    report("f(0): images where no member is better", int((n_better == 0).sum()), 78)
    report("f(0) + ... + f(5): at most five members are better", int((n_better <= 5).sum()), 210)
    for beta, value in zip(_BETAS, np.mean(of_betas, axis=0), strict=True):
        report(f"ANMI at beta {beta} on {len(of_betas)} images", float(value))
    report("mean standard deviation of ANMI over beta", float(np.std(of_betas, axis=1).mean()), 0.005)
    report("NMI of felzenszwalb with scikit-image's", float(np.mean(likeness)))
