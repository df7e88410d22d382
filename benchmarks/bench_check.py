"""The checks of ``gpuseg doctor --check``, as rows."""

from benchmarks.harness import Suite
from gpuseg.backends import resolve
from gpuseg.check.runner import SIDE, run_checks


def run(suite: Suite) -> None:
    failed = []
    for outcome in run_checks(resolve(**suite.options), suite.size(SIDE, 48), repeat=not suite.toy):
        figures = {key: value for key, value in outcome._asdict().items() if value is not None}
        suite.record("doctor --check", figures.pop("name"), "gpuseg", **figures)
        if outcome.failure:
            failed.append(outcome.name)
    assert not failed, f"these checks failed: {failed}"
