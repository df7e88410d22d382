"""Boosted trees as plain arrays."""

from typing import NamedTuple

import numpy as np

MAX_LEAVES = 256


class Forest(NamedTuple):
    """Host arrays. The first five have one entry per node, and node numbers run across all trees."""

    feature: np.ndarray
    threshold: np.ndarray
    """float32. A pixel goes left if its feature is at most this."""
    left: np.ndarray
    """Negative for a leaf."""
    right: np.ndarray
    value: np.ndarray
    """What a leaf adds to the score of its tree's class."""
    roots: np.ndarray
    """(n_trees,)"""
    classes: np.ndarray
    """(n_trees,), each below n_classes."""
    bias: np.ndarray
    """(n_classes,)"""
