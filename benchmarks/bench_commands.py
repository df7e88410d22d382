"""Each command in a new process, start-up included, beside a script that uses the peers.

Compiled code is cached, except where a case says otherwise. ``fuse`` has no peer. At 4096x4096 the peers'
ensemble is cut to one member, and their forest, which needs minutes there, is left out.
"""

import json
import os
import shutil
import statistics
import sys
import tempfile
import time
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

import gpuseg
from benchmarks.commands import CHECKOUT, command_line, device_flags, run_process, scribbles_on
from benchmarks.harness import KINDS, SIZES, Suite, make_image
from benchmarks.stack_model import can_train

_FOLDER_SIZES = {"small": 100, "usual": 8, "large": 2}
_FOREST = "scikit-image + forest"


class Case(NamedTuple):
    """A file of each sort, or a folder of each."""

    name: str
    size: str
    images: Path
    scribbles: Path
    predictions: Path
    truths: Path

    @property
    def is_folder(self) -> bool:
        return self.images.is_dir()

    @property
    def is_large_folder(self) -> bool:
        """What is slow for one large file is not repeated for a folder of them."""
        return self.is_folder and self.size == "large"


class Clock:
    """Times processes that write to ``output``. They are slow, so each runs once to three times."""

    def __init__(self, suite: Suite, output: Path) -> None:
        self.suite, self.output = suite, output
        self._warm: set[str] = set()

    def ours(self, case: str, command: str, *arguments: object, task: str = "") -> str:
        """Time a command, and return what it printed."""
        line, task = command_line(command, *arguments, *device_flags(self.suite)), task or command
        if task not in self._warm:
            self._warm.add(task)
            self._once(line)
        return self.time(f"gpuseg {task}", case, "gpuseg", line)

    def peer(self, case: str, task: str, tool: str, script: str, *arguments: object) -> None:
        line = [sys.executable, "-m", "benchmarks.peer_commands", script, self.suite.threads, *arguments]
        self.time(f"gpuseg {task}", case, tool, list(map(str, line)))

    def time(self, task: str, case: str, tool: str, line: list[str], **variables: str) -> str:
        times: list[float] = []
        while len(times) < (1 if self.suite.quick else 3) and sum(times) < 1.8:
            seconds, printed = self._once(line, **variables)
            times.append(seconds)
        spread = {"low": min(times), "high": max(times)} if len(times) > 1 else {}
        self.suite.record(task, case, tool, seconds=statistics.median(times), **spread)
        return printed

    def _once(self, line: list[str], **variables: str) -> tuple[float, str]:
        shutil.rmtree(self.output, ignore_errors=True)
        started = time.perf_counter()
        printed = run_process(line, os.environ | variables)
        return time.perf_counter() - started, printed


def run(suite: Suite) -> None:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        clock, make = Clock(suite, folder / "out"), partial(_make_case, folder)
        clock.time("gpuseg --help", "new process", "gpuseg", command_line("--help"))
        usual = make("photo", "usual", 1)
        cases = [usual]
        if not suite.quick:
            cases = [make("photo", "small", 1), usual, make("photo", "large", 1)]
            cases += [make("photo", size, count) for size, count in _FOLDER_SIZES.items()]
        for case in cases:
            _segment(clock, case)
        _segment(clock, usual, "paper")
        for case in cases:
            _evaluate(clock, case)
        for case in cases:
            if not case.is_folder:
                clock.ours(
                    case.name.replace("one file", "two maps"),
                    "fuse",
                    case.predictions,
                    case.truths,
                    "-o",
                    clock.output / "a.png",
                )
        if suite.quick:
            return
        for case in (make(kind, "usual", 1) for kind in KINDS[1:]):
            clock.ours(case.name, "segment", case.images, "-o", clock.output)
        _from_nothing(clock, f"{usual.name}, nothing compiled yet", "segment", usual.images)
        if can_train(suite):
            _train_and_predict(clock, cases, usual, folder)
            clock.time("gpuseg doctor", "new process", "gpuseg", command_line("doctor", *device_flags(suite)))
            clock.ours("new process", "demo", "-o", clock.output)
            _from_nothing(clock, "nothing compiled yet", "demo")


def _from_nothing(clock: Clock, case: str, command: str, *arguments: object) -> None:
    """From a copy of the package, since a cache beside the source would be used wherever the new one is."""
    with tempfile.TemporaryDirectory() as name:
        for part in ("gpuseg", "kernels"):
            shutil.copytree(CHECKOUT / part, Path(name, part), ignore=shutil.ignore_patterns("__pycache__"))
        line = command_line(command, *arguments, "-o", clock.output, *device_flags(clock.suite))
        caches = dict.fromkeys(("NUMBA_CACHE_DIR", "CUPY_CACHE_DIR"), str(Path(name, "cache")))
        clock.time(f"gpuseg {command}", case, "gpuseg", line, PYTHONPATH=name, PYTHONSAFEPATH="1", **caches)


def _segment(clock: Clock, case: Case, preset: str = "default") -> None:
    task = "segment" if preset == "default" else f"segment --preset {preset}"
    on_cpu = gpuseg.segment(gpuseg.read_image(_first(case.images)), preset=preset, device="cpu").labels
    clock.ours(case.name, "segment", case.images, "-o", clock.output, "--preset", preset, task=task)
    _check(clock, on_cpu)
    if clock.suite.quick or preset != "default" or case.is_large_folder:
        return
    n_members = 1 if case.size == "large" else 24
    arguments = (case.images, clock.output, n_members)
    if clock.suite.peer("cv2.ximgproc"):
        clock.peer(case.name, task, f"OpenCV, {n_members} of 24 members", "segment_opencv", *arguments)
    if case.size != "large" and not case.is_folder:
        clock.peer(case.name, task, "scikit-image, 24 members", "segment_skimage", *arguments)


def _evaluate(clock: Clock, case: Case) -> None:
    printed = clock.ours(case.name, "evaluate", case.predictions, case.truths, "--json", "--ignore", "none")
    pair = (gpuseg.read_labels(_first(path)) for path in (case.predictions, case.truths))
    assert json.loads(printed)["images"][0]["mean_iou"] == gpuseg.metrics.iou(*pair, device="cpu")
    if not clock.suite.quick and not case.is_large_folder:
        clock.peer(
            case.name, "evaluate", "scikit-image + scikit-learn", "evaluate", case.predictions, case.truths
        )


def _train_and_predict(clock: Clock, cases: list[Case], usual: Case, folder: Path) -> None:
    cases = [case for case in cases if not case.is_large_folder]
    for case in cases:
        name = "usual" if case is usual else "other"
        clock.ours(case.name, "train", case.images, case.scribbles, "-o", folder / name, "--ignore", 0)
        if case.size != "large":
            clock.peer(
                case.name, "train", _FOREST, "train", case.images, case.scribbles, folder / f"{name}.pkl"
            )
    model = gpuseg.PixelClassifier.load(folder / "usual", device="cpu")
    for case in cases:
        clock.ours(case.name, "predict", folder / "usual", case.images, "-o", clock.output)
        if case.size != "large":
            _check(clock, model.predict(gpuseg.read_image(_first(case.images))))
            clock.peer(
                case.name, "predict", _FOREST, "predict", folder / "usual.pkl", case.images, clock.output
            )


def _check(clock: Clock, on_cpu: np.ndarray) -> None:
    assert np.mean(gpuseg.read_labels(clock.output / "000.png") == on_cpu) >= 0.999


def _first(path: Path) -> Path:
    return min(path.iterdir()) if path.is_dir() else path


def _make_case(root: Path, kind: str, size: str, count: int) -> Case:
    """JPEG files, scribbles on them, and two class maps of each from the brightness of two channels."""
    height, width = SIZES[size]
    name = f"{kind} {width}x{height}, " + ("one file" if count == 1 else f"{count} files")
    folders = [root / name / sort for sort in Case._fields[2:]]
    for folder in folders:
        folder.mkdir(parents=True)
    for index in range(count):
        image = make_image(kind, (height, width), index)
        blocks = (image[::8, ::8] // 43).repeat(8, axis=0).repeat(8, axis=1)[:height, :width]
        Image.fromarray(image).save(folders[0] / f"{index:03}.jpg", quality=90)
        for folder, labels in zip(
            folders[1:], (scribbles_on(image), blocks[..., 0], blocks[..., 1]), strict=True
        ):
            Image.fromarray(labels).save(folder / f"{index:03}.png", compress_level=1)
    return Case(name, size, *(folders if count > 1 else map(_first, folders)))
