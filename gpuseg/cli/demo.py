"""Run both pipelines on a sample photograph, and write pictures of the results."""

import argparse
import subprocess
import sys
from pathlib import Path
from typing import TYPE_CHECKING

from gpuseg.cli.console import printable, say
from gpuseg.cli.options import add_device_options, add_overwrite_option

if TYPE_CHECKING:
    import numpy as np

    from gpuseg.backends import Backend

_PICTURES = {
    "segment": ("image.png", "regions.png"),
    "fuse": ("fused.png",),
    "train": ("scribbles.png", "classes.png"),
}

# Strokes through (x, y) points of scikit-image's `coffee`: the cup, table, red glaze, coffee and spoon.
_STROKES = {
    1: [
        [(182, 120), (200, 60), (285, 23), (370, 60), (398, 120), (365, 175), (290, 201), (215, 178)],
        [(205, 100), (240, 65), (310, 55), (375, 110)],
    ],
    2: [
        [(20, 20), (70, 30), (30, 130), (66, 210), (75, 290), (160, 382), (230, 394)],
        [
            (100, 100),
            (215, 30),
            (285, 9),
            (360, 28),
            (440, 60),
            (590, 10),
            (480, 150),
            (488, 240),
            (410, 375),
        ],
    ],
    3: [
        [(168, 88), (100, 165), (92, 240), (130, 310), (280, 378), (420, 330), (471, 220), (425, 122)],
        [(190, 200), (250, 260), (215, 300), (300, 335), (365, 335), (310, 290), (300, 220), (370, 205)],
    ],
    4: [[(213, 138), (240, 112), (290, 104), (345, 122), (350, 160), (280, 180), (240, 150), (285, 116)]],
    5: [[(412, 75), (411, 100)], [(380, 240), (340, 275), (345, 310), (385, 305), (398, 270), (360, 280)]],
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "-o", "--output", type=Path, default="gpuseg-demo", metavar="DIR", help="default: gpuseg-demo"
    )
    parser.add_argument("--only", nargs="+", choices=_PICTURES, help="run these parts (default: all)")
    add_overwrite_option(parser)
    add_device_options(parser)


def run(options: argparse.Namespace) -> int:
    from gpuseg.backends import resolve
    from gpuseg.runs.origin import Origin, check_replaceable

    parts = options.only or list(_PICTURES)
    for part in parts:
        for name in _PICTURES[part]:
            check_replaceable(options.output / name, Origin("demo", ()), "", options.overwrite)
    backend = resolve(options.device, options.threads)
    say(f"Running on {backend.describe()}. The first run compiles code, and later ones start at once.")
    if not options.only and backend.name == "cpu" and backend.threads > 1:
        return _side_by_side(backend, options)
    steps = {"segment": _segment, "fuse": _fuse, "train": _train}
    for part in parts:
        steps[part](backend, options.output)
    return 0


def _side_by_side(backend: "Backend", options: argparse.Namespace) -> int:
    """Numba compiles one function at a time, so a second process shares a first run.

    It begins with ``fuse``, whose code is then in the cache when ``segment`` comes to need it.
    """
    line = [sys.executable, "-m", "gpuseg", "demo", "--only", "fuse", "train", f"--output={options.output}"]
    line += ["--device=cpu", f"--threads={backend.threads}", *["--overwrite"] * options.overwrite]
    with subprocess.Popen(line, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as second:
        try:
            _segment(backend, options.output)
            captions, messages = second.communicate()
        finally:
            second.terminate()
    print(captions, end="")
    for message in messages.splitlines()[1:]:  # The first names the device again.
        say(message)
    return second.returncode


def _segment(backend: "Backend", folder: Path) -> None:
    from skimage.data import coffee

    import gpuseg
    from gpuseg.files.overlay import draw_overlay

    image = coffee()
    _save(folder / "image.png", image, "scikit-image's sample 'coffee', by Rachel Michetti (CC0)")
    result = gpuseg.segment(image, device=backend)
    caption = f"{result.n_regions} regions, with no training"
    _save(folder / "regions.png", draw_overlay(image, result.labels), caption)


def _fuse(backend: "Backend", folder: Path) -> None:
    import numpy as np
    from PIL import Image
    from skimage.data import coffee
    from skimage.segmentation import slic

    import gpuseg
    from gpuseg.files.overlay import draw_overlay

    image = np.asarray(Image.fromarray(coffee()).reduce(2))
    maps = [slic(image, n_segments) for n_segments in (12, 16, 20, 30, 40, 60)]
    result = gpuseg.fuse(maps, device=backend)
    caption = f"{result.n_regions} regions, fused from {len(maps)} runs of scikit-image's SLIC"
    _save(folder / "fused.png", draw_overlay(image, result.labels), caption)


def _train(backend: "Backend", folder: Path) -> None:
    import numpy as np
    from skimage.data import coffee

    import gpuseg
    from gpuseg.files.legend import Legend
    from gpuseg.files.overlay import draw_overlay

    image = coffee()
    scribbles = _scribbles(image.shape[0], image.shape[1])
    legend = Legend(tuple(_STROKES))
    is_drawn = scribbles > 0
    overlay = draw_overlay(image, np.where(is_drawn, scribbles, -1), legend)
    caption = f"strokes of {len(_STROKES)} classes on {is_drawn.mean():.0%} of it"
    _save(folder / "scribbles.png", np.where(is_drawn[..., None], overlay, image), caption)
    model = gpuseg.PixelClassifier(ignore=0, device=backend).fit(image, scribbles)
    overlay = draw_overlay(image, model.predict(image), legend)
    _save(folder / "classes.png", overlay, "the classes learnt from them")


def _save(path: Path, picture: "np.ndarray", caption: str) -> None:
    from gpuseg.files.writers import write_picture
    from gpuseg.runs.origin import Origin

    write_picture(path, picture, "demo", Origin("demo", ()).fields)
    print(printable(f"{path}: {caption}"), flush=True)


def _scribbles(height: int, width: int) -> "np.ndarray":
    import numpy as np
    from PIL import Image, ImageDraw

    canvas = Image.new("L", (width, height))
    for value, strokes in _STROKES.items():
        for stroke in strokes:
            ImageDraw.Draw(canvas).line(stroke, fill=value, width=3)
    return np.asarray(canvas, np.int32)
