"""What a check is, and the ways in which two answers may be asked to agree."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from gpuseg import metrics
from gpuseg.backends import Backend
from gpuseg.check.scene import Scene


class Rule(NamedTuple):
    """Two answers agree if ``score``, which lies in 0..1, is at least ``least``."""

    score: Callable[[np.ndarray, np.ndarray], float]
    least: float

    def apply(self, found: Any, wanted: Any) -> float:
        """The score of an array, or the lowest among a list or dict of them."""
        if isinstance(wanted, dict):
            return min(self.apply(found[name], part) for name, part in wanted.items())
        if isinstance(wanted, list | tuple):
            return min(self.apply(*pair) for pair in zip(found, wanted, strict=True))
        return (
            self.score(np.asarray(found), np.asarray(wanted)) if np.shape(found) == np.shape(wanted) else 0.0
        )


def same_values(least: float = 1.0) -> Rule:
    """At least this share of the values are equal."""
    return Rule(lambda found, wanted: float(np.mean(found == wanted)), least)


def close_values(tolerance: float = 1e-4, least: float = 1.0) -> Rule:
    """At least this share of the values differ by no more than ``tolerance`` of the largest."""

    def score(found: np.ndarray, wanted: np.ndarray) -> float:
        largest = np.max(abs(wanted), initial=0, where=np.isfinite(wanted))
        return float(np.isclose(found, wanted, 0, tolerance * largest, equal_nan=True).mean())

    return Rule(score, least)


def same_regions(least: float = 0.999) -> Rule:
    """The regions cover those that are wanted this well, whatever their numbers."""
    return Rule(lambda found, wanted: metrics.covering(found, wanted, device="cpu"), least)


Call = Callable[[Scene, Backend], Any]


class Check(NamedTuple):
    name: str
    call: Call
    rule: Rule
    """How a device's answer must agree with the CPU's."""
    truth: Callable[[Scene], Any] | None
    """The right answer, from the scene's making or from another library."""
    truth_rule: Rule


CHECKS: list[Check] = []


def check(
    name: str, rule: Rule, truth: Callable[[Scene], Any] | None = None, truth_rule: Rule | None = None
) -> Callable[[Call], Call]:
    """Add a function to ``CHECKS``. Its answer is held against ``truth`` by ``truth_rule``, or else by ``rule``."""

    def add(call: Call) -> Call:
        CHECKS.append(Check(name, call, rule, truth, truth_rule or rule))
        return call

    return add
