"""Folds whose held-out pixels have no neighbours among the training pixels."""

import itertools
from typing import NamedTuple

import numpy as np

from gpuseg.classifier.sampling import Samples

N_FOLDS = 3
_WHOLE_IMAGES = 1 << 31
_BLOCK_SIDES = (_WHOLE_IMAGES, 256, 128, 64, 32, 16, 8)
_PATCH_SIDE = 32
_LOPSIDED = 0.8  # A class with more than this share in one fold cannot be learnt without it.


class Fold(NamedTuple):
    train: np.ndarray
    held_out: np.ndarray
    """Only samples of classes that the training part has."""


class Folds(NamedTuple):
    folds: list[Fold]
    description: str


def make_folds(samples: Samples, random: np.random.Generator) -> Folds:
    """Split by image, or else by the largest squares or cubes that spread the most classes over the folds."""
    candidates = []
    for side in _BLOCK_SIDES:
        fold_of, n_spread = _deal(_cells(samples.places, side), samples, random)
        candidates.append((n_spread, side, fold_of))
        if n_spread == len(samples.weights):
            break
    _, side, fold_of = max(candidates, key=lambda candidate: candidate[:2])
    gap = 0 if side == _WHOLE_IMAGES else min(max(side // 8, 2), 16)
    folds = []
    for fold in range(N_FOLDS):
        held = fold_of == fold
        train = np.flatnonzero(~(_near(samples.places, held, gap) if gap else held))
        known = np.unique(samples.labels[train])
        held_out = np.flatnonzero(held & np.isin(samples.labels, known))
        if len(known) > 1 and len(held_out):
            folds.append(Fold(train, held_out))
    how = f"blocks of {side} pixels, kept {gap} apart" if gap else "whole images"
    return Folds(folds, f"{len(folds)} folds of {how}" if folds else "no folds, as there are too few labels")


def _cells(places: np.ndarray, side: int) -> np.ndarray:
    """The image of each sample, then the position of its block along each axis."""
    cells = places.astype(np.int64)
    cells[:, 1:] //= side
    return cells


def _keys(cells: np.ndarray, extent: np.ndarray) -> np.ndarray:
    """One number for each cell, which is linear in its position."""
    return cells @ np.cumprod([1, *extent[:0:-1]])[::-1]


def _deal(cells: np.ndarray, samples: Samples, random: np.random.Generator) -> tuple[np.ndarray, int]:
    """Each sample's fold, and the number of classes that no single fold has most of."""
    _, group = np.unique(_keys(cells, cells.max(axis=0) + 1), return_inverse=True)
    n_groups, n_classes = group.max() + 1, len(samples.weights)
    shares = np.zeros((n_groups, n_classes), np.float32)
    np.add.at(shares, (group, samples.labels), 1)
    shares /= shares.sum(axis=0)
    filled = np.zeros((N_FOLDS, n_classes))
    fold_of = np.empty(n_groups, np.int64)
    # The weightiest group first, each to the fold that has least of its classes.
    for index in np.argsort(-shares.max(axis=1) * random.uniform(0.5, 1, n_groups), kind="stable"):
        fold_of[index] = fold = np.argmin(filled @ shares[index] + 1e-9 * filled.sum(axis=1))
        filled[fold] += shares[index]
    return fold_of[group], int((filled.max(axis=0) <= _LOPSIDED).sum())


def _near(places: np.ndarray, held: np.ndarray, gap: int) -> np.ndarray:
    """Marks at least every sample within ``gap`` pixels, along each axis, of a held-out one."""
    cells = _cells(places, gap)
    cells[:, 1:] += 1
    extent = cells.max(axis=0) + 2
    keys = _keys(cells, extent)
    steps = itertools.product([0], *[(-1, 0, 1)] * (places.shape[1] - 1))
    around = _keys(np.array(list(steps)), extent)
    return np.isin(keys, np.unique(keys[held])[:, None] + around)


def patches_of(places: np.ndarray) -> np.ndarray:
    """The number of each sample's patch: a block whose pixels are too alike to count as separate evidence."""
    cells = _cells(places, _PATCH_SIDE)
    return np.unique(_keys(cells, cells.max(axis=0, initial=0) + 1), return_inverse=True)[1]


def count_patches(places: np.ndarray, labels: np.ndarray, n_classes: int) -> np.ndarray:
    """For each class, the number of equally filled patches that its samples are worth."""
    pairs, sizes = np.unique(patches_of(places) * n_classes + labels, return_counts=True)
    squares = np.bincount(pairs % n_classes, sizes.astype(np.float64) ** 2, n_classes)
    return np.bincount(labels, minlength=n_classes) ** 2 / np.maximum(squares, 1)
