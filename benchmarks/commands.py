"""Running ``gpuseg`` in a new process, and making the files that it is given."""

import subprocess
import sys
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks.harness import SIZES, Suite, make_image

CHECKOUT = Path(__file__).resolve().parents[1]

# A child inherits the peak memory of its parent, so a small process stands between it and the benchmarks.
_MEASURE = """import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * (1 if sys.platform == "darwin" else 1024))"""


def device_flags(suite: Suite) -> list[str]:
    return ["--device", suite.device, "--threads", str(suite.threads)]


def command_line(*arguments: object) -> list[str]:
    return [sys.executable, "-m", "gpuseg", *map(str, arguments)]


def run_command(*arguments: object) -> str:
    """Run a command that has to succeed, and return what it printed."""
    return run_process(command_line(*arguments))


def peak_megabytes(*arguments: object) -> float:
    """Run a command that has to succeed, and return its peak resident memory."""
    return int(run_process([sys.executable, "-S", "-c", _MEASURE, *command_line(*arguments)])) / 1e6


def run_process(line: list[str], variables: dict[str, str] | None = None) -> str:
    done = subprocess.run(line, cwd=CHECKOUT, env=variables, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(f"{' '.join(line)} failed:\n{done.stderr}")
    return done.stdout


def photographs(suite: Suite, folder: Path, count: int) -> list[Path]:
    """``count`` JPEG files of 481x321 pixels in a new folder: BSDS images if there is data, else samples."""
    folder.mkdir()
    originals = sorted(suite.data.glob("bsds/images/*/*.jpg")) if suite.data else []
    paths = [folder / f"{index:06}.jpg" for index in range(count)]
    for index, path in enumerate(paths):
        if originals:
            path.write_bytes(originals[index % len(originals)].read_bytes())
        elif index >= 48:
            path.write_bytes(paths[index % 48].read_bytes())
        else:
            Image.fromarray(make_image("photo", SIZES["usual"], index)).save(path, quality=90)
    return paths


def scribbles_on(image: np.ndarray) -> np.ndarray:
    """A few lines across an image, in three classes of brightness; 0 elsewhere."""
    mask, rows = np.zeros(image.shape[:2], np.uint8), slice(10, None, len(image) * 100 // 321)
    mask[rows] = 1 + image[rows].mean(axis=2) // 86
    return mask


def training_pair(folder: Path) -> tuple[Path, Path]:
    """A photograph, and scribbles on 1% of it for three classes of brightness."""
    image = make_image("photo", SIZES["usual"])
    paths = folder / "image.png", folder / "scribbles.png"
    for path, array in zip(paths, (image, scribbles_on(image)), strict=True):
        Image.fromarray(array).save(path)
    return paths
