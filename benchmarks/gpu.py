"""Do all that needs a GPU within a time limit, the most valuable first, and save the results as they come.

Each step is a process of its own, so one that crashes or hangs costs only its share of the time.
"""

import argparse
import importlib.util
import json
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

_ROOT = Path(__file__).parents[1]
_SANITIZERS = ("memcheck", "racecheck", "initcheck")
# The benchmarks whose branch for a GPU also runs on the host runner.
_QUICK = (
    "filters",
    "walker",
    "consensus",
    "stack",
    "volumes",
    "regions",
    "objects",
    "metrics",
    "evaluators",
    "leaks",
)


class Step(NamedTuple):
    name: str
    command: list[str]
    share: float
    """Of the time, against the later steps. What a step does not use goes to those."""


def plan(device: str, toy: bool, folder: Path) -> list[Step]:
    def benchmarks(step: str, *names: str, small: bool = toy) -> list[str]:
        options = ["--quick", "--device", device, "--output", str(folder / f"{step}.json")]
        return [sys.executable, "-m", "benchmarks", *names, *options, *["--toy"] * small]

    tests = [sys.executable, "-m", "pytest", "-q", "-k", "host" if device == "host" else "gpu and not host"]
    if toy:
        tests.append("tests/ops/test_roberts.py")
    elif importlib.util.find_spec("xdist"):
        tests += ["-n", "auto", "--maxprocesses", "8"]
    sanitizer = shutil.which("compute-sanitizer", path=f"{os.environ['PATH']}{os.pathsep}/usr/local/cuda/bin")

    def sanitize(tool: str) -> Step:
        wrapper = [sanitizer or "compute-sanitizer", "--tool", tool, "--error-exitcode", "1"]
        return Step(tool, [*wrapper, *benchmarks(tool, "check", small=True)], 30)

    return [
        Step("check", benchmarks("check", "check"), 200),  # It compiles for both devices.
        Step("headlines", benchmarks("headlines", "headlines"), 90),
        Step("kernels", benchmarks("kernels", "kernels"), 30),
        Step("tests", tests, 80),
        *(map(sanitize, _SANITIZERS) if device != "host" else []),
        Step("quick", benchmarks("quick", *_QUICK), 5),
    ]


def run_step(command: list[str], seconds: float, log: Path) -> str:
    """``"passed"``, ``"failed"``, ``"out of time"`` or ``"not installed"``."""
    if not shutil.which(command[0]):
        return "not installed"
    with log.open("w") as output:
        process = subprocess.Popen(command, cwd=_ROOT, stdout=output, stderr=output, start_new_session=True)
        try:
            return "failed" if process.wait(seconds) else "passed"
        except subprocess.TimeoutExpired:
            return "out of time"
        finally:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)
                process.wait()


def run_steps(steps: list[Step], seconds: float, folder: Path) -> dict[str, str]:
    """The state of each step. ``summary.json`` has them as they come."""
    deadline = time.monotonic() + seconds
    summary = {step.name: {"state": "not started", "seconds": 0} for step in steps}
    for index, step in enumerate(steps):
        start = time.monotonic()
        allowed = (deadline - start) * step.share / sum(later.share for later in steps[index:])
        log = folder / f"{step.name}.log"
        state = run_step(step.command, allowed, log)
        taken = round(time.monotonic() - start)
        summary[step.name] = {"state": state, "seconds": taken}
        (folder / "summary.json").write_text(json.dumps(summary, indent=1) + "\n")
        print(f"{step.name}: {state}, {taken} s", flush=True)
        if state == "failed":
            print(*log.read_text(errors="replace").splitlines()[-30:], sep="\n", flush=True)
    return {name: str(entry["state"]) for name, entry in summary.items()}


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.gpu", description=__doc__)
    parser.add_argument("-o", "--output", type=Path, default=Path("gpu-results"), help="a folder")
    parser.add_argument("--minutes", type=float, default=8)
    parser.add_argument("--device", default="cuda", help="cuda, cuda:N, or host for the tests' host runner")
    parser.add_argument("--toy", action="store_true", help="tiny inputs, to see that everything runs")
    options = parser.parse_args()
    if options.device != "host":
        from gpuseg.backends import DeviceError, resolve

        try:
            print(resolve(options.device).describe(), flush=True)
        except DeviceError as error:
            parser.error(str(error))
    folder = options.output.resolve()
    folder.mkdir(parents=True, exist_ok=True)
    states = run_steps(plan(options.device, options.toy, folder), 60 * options.minutes, folder)
    print(f"Results and logs are in {folder}")
    if not options.toy and states["quick"] == "out of time":  # They only fill the time that is left.
        del states["quick"]
    return int(any(state in ("failed", "out of time") for state in states.values()))


if __name__ == "__main__":
    sys.exit(main())
