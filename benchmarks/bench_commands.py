"""Each command in a new process, start-up included, with compiled code already cached."""

import shutil
import tempfile
from pathlib import Path

import numpy as np

import gpuseg
from benchmarks.commands import can_train, device_flags, photographs, run_command, training_pair
from benchmarks.harness import Suite


def run(suite: Suite) -> None:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        flags = device_flags(suite)

        def time(case: str, *arguments: object, fresh: str | None = None) -> None:
            def call() -> None:
                if fresh:
                    shutil.rmtree(folder / fresh, ignore_errors=True)
                run_command(*arguments)

            suite.time(f"gpuseg {arguments[0]}", case, "gpuseg", call)

        time("new process", "--help")
        (photo,) = photographs(suite, folder / "photos", 1)
        for preset in ("default", "paper"):
            arguments = ("segment", photo, "-o", folder / preset, "--preset", preset, *flags)
            time(f"one JPEG, {preset}", *arguments, fresh=preset)
            on_cpu = gpuseg.segment(gpuseg.read_image(photo), preset=preset, device="cpu").labels
            assert np.mean(gpuseg.read_labels(folder / preset / "000000.png") == on_cpu) >= 0.999
        maps = (folder / "default", folder / "paper")
        time("two maps", "fuse", *maps, "-o", folder / "fused.png", *flags)
        time("one pair", "evaluate", *maps, *flags)
        if suite.quick or not can_train(suite):
            return
        time("new process", "doctor", *flags)
        model = folder / "model.gpuseg"
        time("scribbles on 481x321", "train", *training_pair(folder), "-o", model, "--ignore", 0, *flags)
        time("one JPEG", "predict", model, photo, "-o", folder / "classes", *flags, fresh="classes")
        time("new process", "demo", "-o", folder / "demo", *flags)
