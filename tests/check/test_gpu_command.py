import json
import sys

from benchmarks import gpu


def python(code):
    return [sys.executable, "-c", code]


def test_a_step_that_fails_or_hangs_does_not_stop_the_others(tmp_path):
    steps = [
        gpu.Step("hangs", python("import time; time.sleep(600)"), 0.001),
        gpu.Step("fails", python("print('half done'); raise SystemExit(3)"), 1),
        gpu.Step("absent", [str(tmp_path / "no-such-tool")], 1),
        gpu.Step("passes", python("pass"), 1),
    ]
    states = gpu.run_steps(steps, 300, tmp_path)
    assert list(states.values()) == ["out of time", "failed", "not installed", "passed"]
    assert json.loads((tmp_path / "summary.json").read_text())["fails"]["state"] == "failed"
    assert (tmp_path / "fails.log").read_text() == "half done\n"


def test_the_sanitizers_wrap_a_small_form_of_the_checks(tmp_path):
    steps = {step.name: step.command for step in gpu.plan("cuda:1", False, tmp_path)}
    assert list(steps)[:4] == ["check", "headlines", "kernels", "tests"]
    assert steps["racecheck"][1:3] == ["--tool", "racecheck"]
    assert {"check", "cuda:1", "--toy"} <= set(steps["racecheck"]) and "--toy" not in steps["check"]
