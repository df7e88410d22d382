"""Random forests for the evaluator's tests, and the obvious way to evaluate them."""

import numpy as np

from gpuseg.backends.forest import Forest


def random_forest(rng, n_trees, n_leaves, n_features, n_classes, max_depth=255, n_thresholds=63):
    """Trees grown by splitting random leaves, with thresholds drawn from a normal distribution."""
    thresholds = rng.normal(size=n_thresholds).astype(np.float32)
    left, roots = [], []
    for _ in range(n_trees):
        roots.append(len(left))
        open_leaves = [(len(left), 0)]
        left.append(-1)
        for choice in rng.random(min(n_leaves, 2**max_depth) - 1):
            node, depth = open_leaves.pop(int(choice * len(open_leaves)))
            left[node] = len(left)
            if depth + 1 < max_depth:
                open_leaves += [(len(left), depth + 1), (len(left) + 1, depth + 1)]
            left += [-1, -1]
    left = np.array(left, np.int32)
    return Forest(
        feature=rng.integers(n_features, size=len(left)),
        threshold=rng.choice(thresholds, len(left)),
        left=left,
        right=np.where(left < 0, -1, left + 1),
        value=rng.normal(0, 0.1, len(left)).astype(np.float32),
        roots=np.array(roots, np.int32),
        classes=rng.integers(n_classes, size=n_trees),
        bias=rng.normal(size=n_classes),
    )


def walk_forest(forest, features):
    """(n_classes, n_pixels) float64 scores, tree by tree and level by level."""
    pixels = np.arange(features.shape[1])
    scores = np.tile(np.asarray(forest.bias, float)[:, None], len(pixels))
    for root, label in zip(forest.roots, forest.classes, strict=True):
        node = np.full(len(pixels), root)
        while (splits := forest.left[node] >= 0).any():
            right = features[forest.feature[node] * splits, pixels] > forest.threshold[node]
            node = np.where(splits, np.where(right, forest.right[node], forest.left[node]), node)
        scores[label] += forest.value[node]
    return scores
