"""A job that is quick, needs no compiling, and misbehaves when an image's first pixel tells it to."""

import functools
import json
import os
import signal
import time
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import numpy as np
from PIL import Image

from gpuseg.files.legend import Legend
from gpuseg.runs.jobs import Engine, Job
from gpuseg.runs.runner import run

REFUSED, TOO_LARGE, LETHAL = 251, 252, 253


def expected(image, step=64):
    return (image // step).astype(np.int32) + 1


@dataclass(frozen=True)
class Bands(Job):
    """Labels a grey image by bands of brightness, in batches, as the pipelines do."""

    step: int = 64
    batch: int = 4
    pause: float = 0.0
    command = "bands"
    extras = ("overlay", "confidence")

    def settings(self):
        return {"step": self.step}

    def start(self, backend):
        return _Engine(self, backend)

    def maps(self, image, names):
        if self.pause:
            time.sleep(self.pause)
        if image.flat[0] == REFUSED:
            raise ValueError("image is refused")
        if image.flat[0] == TOO_LARGE:
            raise MemoryError("on the device")
        if image.flat[0] == LETHAL:
            os.kill(os.getpid(), signal.SIGKILL)
        maps = {"labels": expected(image, self.step), "confidence": (image / 255).astype(np.float32)}
        return {name: maps[name] for name in names}


class Signing(Bands):
    """Gives the number of the process that did the work as its confidence."""

    def maps(self, image, names):
        return super().maps(image, names) | {"confidence": np.full(image.shape, os.getpid(), np.float32)}


class _Engine(Engine):
    content = "classes"

    def __init__(self, job, backend):
        super().__init__(job, backend)
        self.legend = Legend(tuple(range(1, 256 // job.step + 1)))

    def unit_ndim(self, image):
        return 2

    def images(self, units, names):
        units = iter(units)
        while batch := list(islice(units, self.job.batch)):
            yield from [_maps_in(self.job, unit, names, None, unit.bounds) for unit in batch]

    def boxes(self, unit, names, share):
        boxes = list(unit.bounds.grid(512))
        work = functools.partial(_maps_in, self.job, unit, names)
        return zip(boxes, share(work, boxes) if share else (work(None, box) for box in boxes), strict=True)


def _maps_in(job, unit, names, backend, box):
    return job.maps(unit.read(box)[..., 0], names)


def run_bands(inputs, output, job=None, **options):
    return run(job or Bands(), inputs, output, **{"device": "cpu", "threads": 2, **options})


def picture(path, seed=0, first=None, shape=(12, 20)):
    """Write a random grey image and return it."""
    image = np.random.default_rng(seed).integers(0, 250, shape, np.uint8)
    if first is not None:
        image.flat[0] = first
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(image).save(path)
    return image


def pictures(folder, count):
    return {f"{index:03}.png": picture(folder / f"{index:03}.png", index) for index in range(count)}


def contents(folder):
    """The bytes of every file below a folder, hidden ones too, apart from the records."""
    files = (path for path in folder.rglob("*") if path.is_file() and path.suffix != ".jsonl")
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in files}


def record_lines(path):
    return [json.loads(line) for line in Path(path).read_text().splitlines()]


def totals(summary):
    return summary.n_done, summary.n_skipped, summary.n_failed
