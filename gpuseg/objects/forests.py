"""Training the forest that joins fragments, and the one that rates what it offers."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import csr_array

from gpuseg.backends import Backend
from gpuseg.backends.forest import Forest
from gpuseg.classifier.boosters import export_lightgbm, no_trees
from gpuseg.classifier.guest import LIGHTGBM_THREADS, Stop, run_apart
from gpuseg.classifier.model import Learner
from gpuseg.classifier.placement import lightgbm_options
from gpuseg.core.box import Box
from gpuseg.objects.fragments import find_pieces
from gpuseg.objects.graph import Graph, join_best
from gpuseg.objects.priors import PRIORS
from gpuseg.objects.selection import Judge, judge_by, offer_rounds
from gpuseg.objects.traits import Description, Traits

_PRACTICE_ROUNDS = 4
_PRACTICE_SHARE = 0.6
_SOFTNESS = 0.6
_FEWEST_TREES = 10
_USUAL_TREES = 30
_MOST_TREES = 200
_PATIENCE = 15
_LIGHTGBM = {
    "objective": "cross_entropy",
    "learning_rate": 0.12,
    "num_leaves": 12,
    "feature_fraction": 0.25,
    "min_data_in_leaf": 15,
    "lambda_l2": 5.0,
    "max_bin": 63,
    "extra_trees": True,
    "use_missing": False,
    "verbosity": -1,
    "num_threads": 1,
}


class Case(NamedTuple):
    """The fragments of a training window, and the truth about them."""

    graph: Graph
    bounds: Box
    spacing: tuple[float, ...]
    overlaps: csr_array
    """(n_fragments, 1 + n_objects): the pixels that each shares with the background and with each object."""
    sizes: np.ndarray
    """Of the background and of each object."""
    fold: int
    """The cases of one image share it."""


class Examples(NamedTuple):
    traits: Traits
    answers: np.ndarray
    """From 0 to 1."""
    weights: np.ndarray
    fold: int


def make_case(
    host: Backend, maps: np.ndarray, objects: np.ndarray, spacing: tuple[float, ...], fold: int
) -> Case:
    bounds = Box.whole(objects.shape)
    fragments, pieces = find_pieces(host, maps, bounds, bounds, spacing)
    sizes = np.bincount(objects[objects >= 0], minlength=2)
    known = (fragments >= 0) & (objects >= 0)
    cells = (fragments[known], objects[known])
    overlaps = csr_array((np.ones(len(cells[0])), cells), (len(pieces.ends), len(sizes)))
    return Case(Graph(pieces.moments, pieces.contacts), bounds, spacing, overlaps, sizes, fold)


def fit_forests(
    host: Backend, cases: Sequence[Case], small_size: float, random: np.random.Generator
) -> dict[str, Learner]:
    joins = [examples for case in cases for examples in _joins(host, case, random)]
    joining = _fit_forest(host, "joining", joins, small_size, random)
    judge = judge_by(host, "joining", joining, small_size)
    offers = [examples for case in cases for examples in _offers(host, case, judge)]
    return {"joining": joining, "keeping": _fit_forest(host, "keeping", offers, small_size, random)}


def _joins(host: Backend, case: Case, random: np.random.Generator) -> Iterator[Examples]:
    """Whether two fragments are of one object, as they stand and after some of the right joins have been made."""
    graph = case.graph
    overlaps = case.overlaps
    for _ in range(_PRACTICE_ROUNDS):
        description = Description(np, graph, case.bounds, case.spacing)
        borders = description.borders
        if not len(borders.first):
            return
        shares = csr_array(overlaps[:, 1:] / graph.moments.counts[:, None])
        in_objects = shares.sum(axis=1)
        weights = in_objects[borders.first] * in_objects[borders.second]
        same = (shares[borders.first] * shares[borders.second]).sum(axis=1) / (weights + 1e-9)
        yield Examples(description.of_borders(), same, weights + 1e-3, case.fold)
        made = (same > 0.5) & (weights > 0.1) & (random.random(len(same)) < _PRACTICE_SHARE)
        graph, numbers = join_best(host, graph, borders, made * (borders.saddles + 1))
        overlaps = _regrouped(overlaps, numbers)


def _offers(host: Backend, case: Case, joining: Judge) -> Iterator[Examples]:
    """How well each fragment that the rounds offer matches an object. The answer passes 0.5 where its IoU does."""
    overlaps = case.overlaps
    for index, (numbers, description) in enumerate(
        offer_rounds(host, case.graph, case.bounds, case.spacing, joining)
    ):
        overlaps = _regrouped(overlaps, numbers)
        labelled = overlaps.sum(axis=1)
        cells = overlaps[:, 1:].tocoo()
        iou = np.zeros(len(labelled))
        np.maximum.at(
            iou, cells.row, cells.data / (labelled[cells.row] + case.sizes[1:][cells.col] - cells.data)
        )
        traits = description.of_fragments()
        share = labelled * np.prod(case.spacing) / traits["size"]
        is_new = np.bincount(numbers) > (index > 0)
        answers = np.clip((iou - 0.5) / _SOFTNESS + 0.5, 0, 1)
        yield Examples(
            {name: values[is_new] for name, values in traits.items()},
            answers[is_new],
            share[is_new],
            case.fold,
        )


def _regrouped(overlaps: csr_array, numbers: np.ndarray) -> csr_array:
    return csr_array((np.ones(len(numbers)), (numbers, np.arange(len(numbers))))) @ overlaps


def _fit_forest(
    host: Backend, name: str, parts: Sequence[Examples], small_size: float, random: np.random.Generator
) -> Learner:
    """It corrects the prior of this ``name``, with as many trees as help on images that it has not seen."""
    import lightgbm

    if sum(part.weights.sum() for part in parts) < 1:
        return Learner(no_trees(2), ())
    traits = {trait: np.concatenate([part.traits[trait] for part in parts]) for trait in parts[0].traits}
    weights = np.concatenate([part.weights for part in parts])
    folds = np.concatenate([np.full(len(part.weights), part.fold) for part in parts])
    splits = [(np.flatnonzero(folds != fold), np.flatnonzero(folds == fold)) for fold in np.unique(folds)]
    data = lightgbm.Dataset(
        np.stack(list(traits.values()), axis=1).astype(np.float32),
        np.concatenate([part.answers for part in parts]).clip(0, 1),
        weight=weights,
        init_score=PRIORS[name](np, traits, small_size),
    )
    options = {**_LIGHTGBM, **lightgbm_options("cpu"), "seed": int(random.integers(2**31 - 1))}

    def boost(stop: Stop) -> Forest:
        with LIGHTGBM_THREADS.at_most(1, stop):
            n_trees = _USUAL_TREES
            if len(splits) > 1 and all(weights[held_out].sum() >= 1 for _, held_out in splits):
                patience = lightgbm.early_stopping(_PATIENCE, verbose=False)
                losses: Any = lightgbm.cv(
                    options, data, _MOST_TREES, splits, callbacks=[stop.check, patience]
                )
                n_trees = max(len(losses["valid cross_entropy-mean"]), _FEWEST_TREES)
            return export_lightgbm(lightgbm.train(options, data, n_trees, callbacks=[stop.check]))

    return Learner(run_apart(host, boost), tuple(traits))
