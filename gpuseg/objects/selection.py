"""Choosing objects among fragments. One forest joins them round by round, and another rates all that arises."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from gpuseg.backends import Array, Backend
from gpuseg.backends.primitives.trees import forest_scores, prepare_forest
from gpuseg.classifier.model import Learner
from gpuseg.core.box import Box
from gpuseg.objects.graph import Graph, join_best, lowest_members
from gpuseg.objects.priors import PRIORS
from gpuseg.objects.traits import Description, Traits

Judge: TypeAlias = Callable[[Backend, Traits], Array]
"""A probability for each fragment or border."""

_SURE = 0.85
"""The probability that the first joins need. They are final, while those of later rounds only offer a choice."""
_LIKELY = 0.5
_MOST_ROUNDS = 12
_WORTH_KEEPING = 0.35
_CUT_COST = 0.25
_ROWS_AT_ONCE = 1 << 18


def judge_by(backend: Backend, name: str, learner: Learner, small_size: float) -> Judge:
    """The forest that corrects the prior of this ``name``, ready on a device."""
    prepared = prepare_forest(backend, learner.forest)
    backend.to_host(backend.xp.zeros(1))  # Waits for the uploads, which other streams may read next.

    def judge(worker: Backend, traits: Traits) -> Array:
        xp = worker.xp
        if unknown := [name for name in learner.inputs if name not in traits]:
            raise ValueError(
                f"the model reads {unknown[0]!r}, which is newer than this release; upgrade gpuseg"
            )
        odds = PRIORS[name](xp, traits, small_size)
        for start in range(0, len(odds) if learner.inputs else 0, _ROWS_AT_ONCE):
            rows = slice(start, start + _ROWS_AT_ONCE)
            features = xp.stack([traits[trait][rows] for trait in learner.inputs]).astype(np.float32)
            scores = xp.empty((2, features.shape[1]), np.float32)
            forest_scores(worker, prepared, features, scores)
            odds[rows] += scores[1]
        return 1 / (1 + xp.exp(-odds))

    return judge


class Round(NamedTuple):
    numbers: Array
    """What each fragment of the round before has become."""
    description: Description


def offer_rounds(
    backend: Backend, graph: Graph, bounds: Box, spacing: Sequence[float], joining: Judge
) -> Iterator[Round]:
    """The fragments after the sure joins, and then after each later round that joins any."""
    xp = backend.xp
    description = Description(xp, graph, bounds, spacing)
    for index in range(_MOST_ROUNDS):
        borders = description.borders
        chances = joining(backend, description.of_borders()) if len(borders.first) else xp.zeros(0)
        joined, numbers = join_best(backend, graph, borders, chances - (_LIKELY if index else _SURE))
        if joined is not graph:
            graph = joined
            description = Description(xp, graph, bounds, spacing)
        elif index:
            return
        yield Round(numbers, description)


def select_objects(
    backend: Backend, graph: Graph, bounds: Box, spacing: Sequence[float], joining: Judge, keeping: Judge
) -> Array:
    """For each fragment, the lowest fragment of its object, or -1.

    The rounds form a tree. Of its sets of objects that do not overlap, this is the one with the most that are
    expected to be right, where each costs ``_WORTH_KEEPING``. Parting what the first forest would join costs
    ``_CUT_COST``, since either half of an object has about even odds to match it.
    """
    xp = backend.xp
    groups = xp.arange(graph.n_fragments, dtype=np.int32)
    chosen = xp.full(graph.n_fragments, -1, np.int32)
    best = xp.zeros(graph.n_fragments)
    for numbers, description in offer_rounds(backend, graph, bounds, spacing, joining):
        groups = numbers.take(groups)
        as_one = keeping(backend, description.of_fragments()) - _WORTH_KEEPING
        n_cuts = xp.maximum(xp.bincount(numbers, xp.sign(best)) - 1, 0)
        in_parts = xp.maximum(xp.bincount(numbers, best) - _CUT_COST * n_cuts, 0)
        best = xp.maximum(as_one, in_parts)
        chosen = xp.where((as_one > in_parts).take(groups), lowest_members(xp, groups), chosen)
    return chosen
