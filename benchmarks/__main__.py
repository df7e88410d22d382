"""Run the benchmarks and write their results as JSON."""

import argparse
import importlib
import importlib.metadata
import json
import pkgutil
import platform
import re
import sys
import traceback
from functools import partial
from pathlib import Path

import benchmarks
import gpuseg
from benchmarks.harness import SIZES, TOY_SIZES, Suite
from gpuseg.backends import resolve
from gpuseg.core.atomic import replacing

_LIBRARIES = re.compile(r"numpy$|scipy|numba$|scikit-(image|learn)|lightgbm|xgboost|cupy|cucim|opencv|pyamg")


def _processor() -> str:
    listing = Path("/proc/cpuinfo")
    found = re.search(r"model name\s*: (.*)", listing.read_text()) if listing.exists() else None
    return found[1] if found else platform.processor()


def _suite(options: argparse.Namespace) -> Suite:
    if options.toy:
        SIZES.update(TOY_SIZES)
    if options.device == "host":
        from benchmarks.host_runner import import_module
        from tests.host import host_backend

        return Suite(host_backend(), 1, options.quick, options.data, options.toy, import_module)
    backend = resolve(options.device, options.threads)
    return Suite(backend.name, backend.threads, options.quick, options.data, options.toy)


def main() -> None:
    names = [m.name[6:] for m in pkgutil.iter_modules(benchmarks.__path__) if m.name.startswith("bench_")]
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument(
        "only",
        nargs="*",
        metavar="NAME",
        help=f"any of {', '.join(names)}, or NAME.FUNCTION for a part (default: all)",
    )
    parser.add_argument("--quick", action="store_true", help="fewer cases and repeats")
    parser.add_argument("--data", type=Path, help="a folder with bsds/, sandstone/, dubai/ and isbi/")
    parser.add_argument("--toy", action="store_true", help="tiny inputs, to see that everything runs")
    parser.add_argument("--device", default="auto", help="as for gpuseg, or host for the tests' host runner")
    parser.add_argument("--threads", type=int)
    parser.add_argument("-o", "--output", type=Path, default=Path("benchmark-results.json"))
    options = parser.parse_args()
    if unknown := {name.partition(".")[0] for name in options.only} - set(names):
        parser.error(f"no benchmark is named {', '.join(sorted(unknown))}")

    suite = _suite(options)
    backend = resolve(**suite.options)
    installed = {d.name.lower(): d.version for d in importlib.metadata.distributions()}
    flags = ["--quick"] * options.quick + ["--toy"] * options.toy + ["--data DATA"] * bool(options.data)
    report = {
        "command": " ".join(["python -m benchmarks", *options.only, *flags, f"--threads {backend.threads}"]),
        "device": backend.describe(),
        "processor": _processor(),
        "gpuseg": gpuseg.__version__,
        "python": platform.python_version(),
        "versions": {name: version for name, version in sorted(installed.items()) if _LIBRARIES.match(name)},
    }
    failed: dict[str, str] = {}

    def save(benchmark: str) -> None:
        for row in suite.rows:
            row.setdefault("benchmark", benchmark)
        results = {
            **report,
            "missing_peers": sorted(suite.missing),
            "failed": list(failed),
            "rows": suite.rows,
        }
        with replacing(options.output) as temporary:
            temporary.write_text(json.dumps(results).replace('{"task"', '\n{"task"') + "\n")

    for chosen in options.only or names:
        name, _, part = chosen.partition(".")
        suite.after_row = partial(save, name)  # A run that is cut short keeps what it has measured.
        try:
            with backend.active():
                getattr(importlib.import_module(f"benchmarks.bench_{name}"), part or "run")(suite)
        except Exception:  # The other benchmarks are still worth their time on the machine.
            failed[name] = traceback.format_exc()
            print(failed[name], file=sys.stderr, flush=True)
        save(name)
    if suite.missing:
        print("Peers that are not installed:", ", ".join(sorted(suite.missing)), file=sys.stderr)
    if failed:
        sys.exit("\n".join(f"{name} failed: {trace.splitlines()[-1]}" for name, trace in failed.items()))


if __name__ == "__main__":
    main()
