"""Each member's skill and each cell's class, estimated together (Dawid and Skene, 1979). It runs on the host."""

from typing import NamedTuple

import numpy as np

from gpuseg.backends.jit import jit

_ROUNDS = 30
_SETTLED = 1e-4
_FEW_DISPUTES = 4


class Verdicts(NamedTuple):
    """For each cell, the two likeliest of the classes that a member gives it. They are equal if there is one."""

    classes: np.ndarray
    """(2, n_cells) int32."""
    probabilities: np.ndarray
    """(2, n_cells) float32."""


def judge_cells(
    said: np.ndarray, counted: np.ndarray, votes: np.ndarray, n_classes: int, n_disputes: float
) -> Verdicts:
    """Expectation maximisation, from the (n_cells, N) int32 class that each member gives each cell.

    ``counted`` has the pixels of each cell from which skills are learned, and ``n_disputes`` is the number of places
    where the members differ. With few, skill and luck cannot be told apart, so the result stays near a plain vote.
    """
    trust = n_disputes / (n_disputes + _FEW_DISPUTES)
    say = (votes / votes.mean())[:, None, None]
    right = np.eye(n_classes)
    # The first round is a soft vote. After it, evidence is the log of each member's confusion matrix.
    evidence = say * right
    prior = np.zeros(n_classes)
    verdicts = Verdicts(np.empty((2, len(said)), np.int32), np.zeros((2, len(said)), np.float32))
    for _ in range(_ROUNDS):
        before = verdicts.probabilities[0].copy()
        confusions = _weigh_cells(said, counted, evidence, prior, *verdicts)
        if abs(verdicts.probabilities[0] - before).max() < _SETTLED:
            break
        prior = trust * np.log(confusions[0].sum(axis=1) + 1)
        confusions += 0.5 + right
        learned = np.log(confusions / confusions.sum(axis=2, keepdims=True))
        accuracy = (confusions * right).sum() / confusions.sum()
        plain = right * max(np.log(accuracy * max(n_classes - 1, 1) / max(1 - accuracy, 1e-9)), 1)
        evidence = say * (trust * learned + (1 - trust) * plain)
    return verdicts


@jit
def _weigh_cells(
    said: np.ndarray,
    counted: np.ndarray,
    evidence: np.ndarray,
    prior: np.ndarray,
    classes: np.ndarray,
    probabilities: np.ndarray,
) -> np.ndarray:
    """Fill the verdicts, and return the expected pixels by member, true class and class said, like ``evidence``."""
    n_cells, n_members = said.shape
    confusions = np.zeros_like(evidence)
    candidates = np.empty(n_members, np.int64)
    scores = np.empty(n_members)
    seen_in = np.full(len(prior), -1)
    for cell in range(n_cells):
        n_candidates = best = 0
        for candidate in said[cell]:
            if seen_in[candidate] != cell:
                seen_in[candidate] = cell
                candidates[n_candidates] = candidate
                scores[n_candidates] = prior[candidate]
                for member in range(n_members):
                    scores[n_candidates] += evidence[member, candidate, said[cell, member]]
                best = n_candidates if scores[n_candidates] > scores[best] else best
                n_candidates += 1
        highest = scores[best]
        total = 0.0
        second = best
        for i in range(n_candidates):
            scores[i] = np.exp(scores[i] - highest)
            total += scores[i]
            if i != best and (second == best or scores[i] > scores[second]):
                second = i
        for i in range(n_candidates):
            for member in range(n_members):
                confusions[member, candidates[i], said[cell, member]] += counted[cell] * scores[i] / total
        for rank, i in enumerate((best, second)):
            classes[rank, cell] = candidates[i]
            probabilities[rank, cell] = scores[i] / total
    return confusions
