"""Data set runs: throughput, workers, kills, many files and a huge image."""

import io
import json
import os
import shutil
import subprocess
import tempfile
import time
from collections.abc import Callable
from datetime import datetime
from pathlib import Path

import numpy as np
import tifffile
from PIL import Image

import gpuseg
from benchmarks.commands import (
    CHECKOUT,
    command_line,
    device_flags,
    peak_megabytes,
    photographs,
    run_command,
    training_pair,
)
from benchmarks.harness import Suite, make_image
from benchmarks.stack_model import can_train


def _in_a_new_folder(part: Callable[[Suite, Path], None]) -> Callable[[Suite], None]:
    def run_part(suite: Suite) -> None:
        with tempfile.TemporaryDirectory() as folder:
            part(suite, Path(folder))

    return run_part


@_in_a_new_folder
def throughput(suite: Suite, folder: Path) -> None:
    """Folder to folder, against the same images from memory to memory."""
    count = (1000 if suite.quick else 5000) if suite.on_gpu else (20 if suite.quick else 100)
    paths = photographs(suite, folder / "in", count)
    images = [gpuseg.read_image(path) for path in paths]
    for preset in ("default", "paper"):
        options = {"preset": preset, **suite.options}
        warm = list(gpuseg.segment_many(images[: count // 4], **options))
        gpuseg.runs.segment(paths[:2], folder / "warm", **options)
        started = time.perf_counter()
        assert sum(result.n_regions > 0 for result in gpuseg.segment_many(images, **options)) == count
        in_memory = count / (time.perf_counter() - started)
        started = time.perf_counter()
        assert gpuseg.runs.segment(folder / "in", folder / preset, **options).n_done == count
        rate = count / (time.perf_counter() - started)
        for path, result in zip(paths, warm[:10], strict=False):
            assert np.array_equal(gpuseg.read_labels(folder / preset / f"{path.stem}.png"), result.labels)
        figures = {"images_per_s": rate, "in_memory_per_s": in_memory, "share": rate / in_memory}
        suite.record("folder to folder", f"{count:,} JPEGs, {preset}", "gpuseg", **figures)


@_in_a_new_folder
def workers(suite: Suite, folder: Path) -> None:
    """Two single-threaded workers against one, the start of the cluster included."""
    if suite.on_gpu or not suite.peer("distributed"):
        return
    count = 40 if suite.quick else 600
    paths = photographs(suite, folder / "in", count)
    gpuseg.runs.segment(paths[:2], folder / "warm", device="cpu", threads=1)
    seconds, working = {}, {}
    for n_workers in (1, 2):
        started = time.perf_counter()
        flags = ("--device", "cpu", "--threads", 1, "--workers", n_workers)
        run_command("segment", folder / "in", "-o", folder / str(n_workers), *flags)
        seconds[n_workers] = time.perf_counter() - started
        ends = _end_times(folder / str(n_workers))
        working[n_workers] = ends[-1] - ends[0]
    assert _contents(folder / "1") == _contents(folder / "2")
    figures = {"speedup": seconds[1] / seconds[2], "speedup_once_started": working[1] / working[2]}
    suite.record("two workers", f"{count} JPEGs", "gpuseg", one_s=seconds[1], two_s=seconds[2], **figures)


@_in_a_new_folder
def kills(suite: Suite, folder: Path) -> None:
    """SIGKILL at random moments of the work, then the same command to the end."""
    n_kills = 2 if suite.quick else 20
    count = n_kills * (1000 if suite.on_gpu else 50)
    _small_files(folder / "in", count, 48)
    arguments = (
        "segment",
        folder / "in",
        "--save",
        "overlay",
        "--preset",
        "paper",
        *device_flags(suite),
        "-o",
    )
    gpuseg.runs.segment(folder / "in", folder / "whole", save="overlay", preset="paper", **suite.options)
    whole, out = _contents(folder / "whole"), folder / "out"
    random = np.random.default_rng(0)
    n_killed = n_partial = 0
    for goal in np.sort(random.choice(count * 3 // 4, n_kills, replace=False)):
        goal = max(goal, _count(out)) + 1
        with subprocess.Popen(
            command_line(*arguments, out), cwd=CHECKOUT, stderr=subprocess.DEVNULL
        ) as process:
            while _count(out) < goal and process.poll() is None:
                time.sleep(0.002)
            time.sleep(random.uniform(0, 0.02))
            process.kill()
        n_killed += process.returncode < 0
        n_partial += sum(
            whole[name] != data for name, data in _contents(out).items() if name.suffix == ".png"
        )
    run_command(*arguments, out)
    after = _contents(out)
    suite.record(
        "kill and resume",
        f"{count:,} files",
        "gpuseg",
        kills=n_killed,
        partial=n_partial,
        missing=len(whole.keys() - after.keys()),
        different=sum(after[name] != whole[name] for name in whole.keys() & after.keys()),
        left_over=len(after.keys() - whole.keys()),
    )
    assert (n_partial, after) == (0, whole)


@_in_a_new_folder
def many_files(suite: Suite, folder: Path) -> None:
    """One flat folder of small files: the first output, peak memory, and a run with everything done."""
    command = ("predict", _model(suite, folder)) if can_train(suite) else ("segment", "--preset", "paper")
    for count in (100, 1000) if suite.quick else (10_000, 100_000):
        source, out = folder / f"in{count}", folder / f"out{count}"
        _small_files(source, count, 8)
        arguments = (*command, source, "-o", out, *device_flags(suite))
        started = time.time()
        peak = peak_megabytes(*arguments)
        seconds, first = time.time() - started, _end_times(out)[0] - started
        assert _count(out) == count
        started = time.time()
        assert f"{count:,} up to date" in run_command(*arguments)
        figures = {
            "first_output_s": first,
            "peak_mb": peak,
            "run_s": seconds,
            "again_s": time.time() - started,
        }
        suite.record("many files", f"{count:,} PNGs of 8x8, {command[0]}", "gpuseg", **figures)


@_in_a_new_folder
def huge_image(suite: Suite, folder: Path) -> None:
    """``predict`` from tiled TIFF to tiled TIFF. The speeds leave out start-up, timed on a tiny image."""
    if not can_train(suite):
        return
    model, flags = _model(suite, folder), device_flags(suite)
    tile, start_up = make_image("photo", (512, 512)), 0.0
    for side in (16, 1000, 2000) if suite.quick else (16, 2000, 20_000):
        path, shape = folder / f"{side}.tif", (side, side, 3)
        tiles = (tile for _ in range((-(-side // 512)) ** 2))
        tifffile.imwrite(path, tiles, shape=shape, dtype=np.uint8, tile=(512, 512), bigtiff=True)
        shutil.rmtree(folder / "out", ignore_errors=True)
        started = time.perf_counter()
        peak = peak_megabytes("predict", model, path, "-o", folder / "out", *flags)
        seconds = time.perf_counter() - started
        if side == 16:
            start_up = seconds
            continue
        figures = {"run_s": seconds, "peak_mb": peak}
        if not suite.on_gpu or seconds > 1.5 * start_up:  # A GPU's work can drown in the noise of start-up.
            figures["megapixels_per_s"] = side**2 / 1e6 / (seconds - start_up)
        suite.record("predict a tiled TIFF", f"{side}x{side}", "gpuseg", **figures)


def run(suite: Suite) -> None:
    for part in (throughput, workers, kills, many_files, huge_image):
        part(suite)


def _model(suite: Suite, folder: Path) -> Path:
    """A model whose compiled code has been cached by one prediction."""
    path, (image, mask) = folder / "model.gpuseg", training_pair(folder)
    model = gpuseg.PixelClassifier(ignore=0, **suite.options)
    model.fit(gpuseg.read_image(image), gpuseg.read_labels(mask)).save(path)
    gpuseg.runs.predict(path, image, folder / "warm", **suite.options)
    return path


def _small_files(folder: Path, count: int, side: int) -> None:
    folder.mkdir()
    forms = [io.BytesIO() for _ in range(40)]
    for index, form in enumerate(forms):
        Image.fromarray(make_image("photo", (side, side), index)).save(form, "png")
    for index in range(count):
        (folder / f"{index:06}.png").write_bytes(forms[index % len(forms)].getvalue())


def _count(folder: Path) -> int:
    return sum(name.endswith(".png") for name in os.listdir(folder)) if folder.exists() else 0


def _contents(folder: Path) -> dict[Path, bytes]:
    files = (path for path in folder.rglob("*") if path.is_file() and path.suffix != ".jsonl")
    return {path.relative_to(folder): path.read_bytes() for path in files}


def _end_times(folder: Path) -> list[float]:
    with (folder / "gpuseg-record.jsonl").open() as lines:
        return [datetime.fromisoformat(json.loads(line)["time"]).timestamp() for line in lines]
