"""Running the checks, and putting their outcomes into words."""

import time
from collections.abc import Iterator
from typing import Any, NamedTuple

from gpuseg.backends import Backend, resolve
from gpuseg.check import blocks, pipelines  # noqa: F401  # They fill CHECKS.
from gpuseg.check.rules import CHECKS, Check
from gpuseg.check.scene import Scene

SIDE = 256
HEADING = f"{'':44}{'agreement':>10}{'truth':>9}{'device':>12}{'cpu':>12}"


class Outcome(NamedTuple):
    name: str
    agreement: float | None = None
    """The score of the device's answers against the CPU's."""
    accuracy: float | None = None
    """Their score against the right answer, where that is known."""
    seconds: float | None = None
    cpu_seconds: float | None = None
    failure: str | None = None
    missing: str | None = None
    """The module for want of which it could not run."""

    def __str__(self) -> str:
        if self.missing:
            return f"{self.name:44}not checked: {self.missing} cannot be imported"
        agreement, accuracy = (
            "" if score is None else f"{score:.2%}" for score in (self.agreement, self.accuracy)
        )
        own, cpu = (
            "" if taken is None else f"{1e3 * taken:,.1f} ms" for taken in (self.seconds, self.cpu_seconds)
        )
        verdict = f"FAILED: {self.failure}" if self.failure else "ok"
        return f"{self.name:44}{agreement:>10}{accuracy:>9}{own:>12}{cpu:>12}  {verdict}"


def run_checks(backend: Backend, side: int = SIDE, repeat: bool = True) -> Iterator[Outcome]:
    """The outcome of each check on a scene of ``side`` rows. One that raises does not stop the others."""
    scene = Scene(side)
    for check in CHECKS:
        yield run_check(check, scene, backend, repeat)


def run_check(check: Check, scene: Scene, backend: Backend, repeat: bool = True) -> Outcome:
    """Hold a GPU against the CPU, or the CPU's threads against one thread, and either against the truth.

    With ``repeat``, each runs once more with its code compiled, and is timed. Both answers count.
    """
    cpu = resolve("cpu", 1 if backend.name == "cpu" else backend.threads)
    try:
        answers, seconds = _answers(check, scene, backend, repeat)
        # On a CPU the first calls have compiled the code already.
        expected, cpu_seconds = _answers(check, scene, cpu, repeat and backend.name != "cpu")
        agreement = min(check.rule.apply(answer, expected[0]) for answer in answers)
        accuracy = check.truth_rule.apply(answers[0], check.truth(scene)) if check.truth else None
    except ModuleNotFoundError as error:
        return Outcome(check.name, missing=error.name)
    except Exception as error:  # Whatever a device raises is the finding.
        return Outcome(check.name, failure=f"{type(error).__name__}: {error}")
    failure = None
    if agreement < check.rule.least:
        failure = f"it must agree with the CPU on {check.rule.least:.1%}"
    elif accuracy is not None and accuracy < check.truth_rule.least:
        failure = f"it must agree with the truth on {check.truth_rule.least:.1%}"
    return Outcome(check.name, agreement, accuracy, seconds, cpu_seconds, failure)


def _answers(check: Check, scene: Scene, backend: Backend, repeat: bool) -> tuple[list[Any], float]:
    """The answer of each call, and the seconds of the last."""
    answers = [check.call(scene, backend)] if repeat else []
    start = time.perf_counter()
    answers.append(check.call(scene, backend))
    return answers, time.perf_counter() - start
