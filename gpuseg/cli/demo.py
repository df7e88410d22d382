"""Run both pipelines on a sample photograph, and write pictures of the results."""

import argparse
from pathlib import Path
from typing import TYPE_CHECKING

from gpuseg.cli.console import printable, say
from gpuseg.cli.options import add_device_options, add_overwrite_option

if TYPE_CHECKING:
    import numpy as np

_PICTURES = ("image.png", "regions.png", "scribbles.png", "classes.png")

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
    add_overwrite_option(parser)
    add_device_options(parser)


def run(options: argparse.Namespace) -> int:
    import numpy as np
    from skimage.data import coffee

    import gpuseg
    from gpuseg.backends import resolve
    from gpuseg.files.legend import Legend
    from gpuseg.files.overlay import draw_overlay
    from gpuseg.files.writers import write_picture
    from gpuseg.runs.origin import Origin, check_replaceable

    for name in _PICTURES:
        check_replaceable(options.output / name, Origin("demo", ()), "", options.overwrite)
    backend = resolve(options.device, options.threads)
    say(f"Running on {backend.describe()}. The first run compiles code, and later ones start at once.")

    def save(name: str, picture: np.ndarray, caption: str) -> None:
        write_picture(options.output / name, picture, "demo", Origin("demo", ()).fields)
        print(printable(f"{options.output / name}: {caption}"), flush=True)

    image = coffee()
    save("image.png", image, "scikit-image's sample 'coffee', by Rachel Michetti (CC0)")
    result = gpuseg.segment(image, device=backend)
    save("regions.png", draw_overlay(image, result.labels), f"{result.n_regions} regions, with no training")

    scribbles = _scribbles(image.shape[0], image.shape[1])
    legend = Legend(tuple(_STROKES))
    drawn = np.where(
        scribbles[..., None] > 0, draw_overlay(image, scribbles - (scribbles == 0), legend), image
    )
    save("scribbles.png", drawn, f"strokes of {len(_STROKES)} classes on {np.mean(scribbles > 0):.0%} of it")
    model = gpuseg.PixelClassifier(ignore=0, device=backend).fit(image, scribbles)
    save("classes.png", draw_overlay(image, model.predict(image), legend), "the classes learnt from them")
    return 0


def _scribbles(height: int, width: int) -> "np.ndarray":
    import numpy as np
    from PIL import Image, ImageDraw

    canvas = Image.new("L", (width, height))
    for value, strokes in _STROKES.items():
        for stroke in strokes:
            ImageDraw.Draw(canvas).line(stroke, fill=value, width=3)
    return np.asarray(canvas, np.int32)
