"""Train a pixel classifier from images and their masks or scribbles."""

import argparse
import math
import os
import re
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Any

from gpuseg.cli.console import counted, printable, reassure, say
from gpuseg.cli.options import (
    add_device_options,
    add_ignore_option,
    add_preset_option,
    add_reading_options,
    add_volume_options,
    reading_of,
    series,
)

if TYPE_CHECKING:
    from gpuseg.backends import Backend
    from gpuseg.files.pairs import Pair
    from gpuseg.runs.examples import Examples


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("images", metavar="IMAGES", help="a folder of images, or one image")
    parser.add_argument(
        "masks",
        metavar="MASKS",
        help="a folder of masks or polygons named after the images, or one such file",
    )
    parser.add_argument("-o", "--output", required=True, type=Path, metavar="MODEL", help="the model file")
    parser.add_argument("--overwrite", action="store_true", help="replace a file that is not a model")
    add_mask_options(parser)
    parser.add_argument(
        "--mask-series", type=series, metavar="S", help="as --series, for masks (default: that of the images)"
    )
    add_volume_options(parser)
    add_preset_option(parser)
    parser.add_argument(
        "--normalize",
        choices=("auto", "fixed", "image"),
        default="auto",
        help="one scale of intensities for all images, or each image's own (default: auto, whichever scores better)",
    )
    parser.add_argument("--tune", action="store_true", help="search the learners' settings, which is slower")
    parser.add_argument("--seed", type=int, default=0, metavar="N", help="the random seed (default: 0)")
    add_reading_options(parser)
    add_device_options(parser)


def add_mask_options(parser: argparse.ArgumentParser) -> None:
    """What says how masks are meant."""
    add_ignore_option(parser)
    parser.add_argument(
        "--empty", choices=("unlabelled", "background"), help="what planes or masks with only zeros are"
    )
    parser.add_argument(
        "--field", metavar="NAME", help="the attribute of polygons or points that holds the class"
    )
    parser.add_argument(
        "--objects", action="store_true", help="the masks number objects on a background of 0"
    )


def run(options: argparse.Namespace) -> int:
    from gpuseg.backends import resolve
    from gpuseg.runs.examples import Examples

    if options.objects and (options.tune or options.preset != "default"):
        raise ValueError("--tune and --preset are for classes; leave them out with --objects")
    _check_destination(options)
    backend = resolve(options.device, options.threads)
    examples = Examples(
        options.images,
        options.masks,
        reading_of(options),
        ignore=options.ignore,
        field=options.field,
        mask_series=options.mask_series,
        ndim=options.ndim,
        objects=options.objects,
        threads=backend.threads,
        say=say,
    )
    with closing(examples):
        _announce(examples.pairs, options.ndim, backend)
        reassurance = reassure()
        try:
            model, report = _fit(examples, options, backend)
        except ValueError as error:
            raise ValueError(_with_file_names(str(error), examples.pairs)) from error
        finally:
            reassurance.cancel()
    options.output.parent.mkdir(parents=True, exist_ok=True)
    model.save(options.output)
    print(*map(printable, report.splitlines()), sep="\n")
    print(printable(f"model in {options.output}"))
    return 0


def _fit(examples: "Examples", options: argparse.Namespace, backend: "Backend") -> tuple[Any, str]:
    """The model, and its report."""
    settings = {
        "ndim": options.ndim,
        "normalize": options.normalize,
        "random_state": options.seed,
        "device": backend,
    }
    facts = {
        "empty": options.empty,
        "spacing": options.spacing,
        "unit": examples.unit,
        "bands": examples.bands,
    }
    if options.objects:
        from gpuseg import ObjectSegmenter
        from gpuseg.objects.report import format_report as format_objects

        segmenter = ObjectSegmenter(**settings).fit(examples.images, examples.masks, **facts)
        return segmenter, format_objects(segmenter.report_)
    from gpuseg import PixelClassifier
    from gpuseg.classifier.report import format_report

    legend = examples.legend
    facts |= {
        "colours": legend.colours,
        "class_names": legend.names,
        "palette": legend.palette,
        "codes": legend.codes,
    }
    model = PixelClassifier(ignore=examples.ignore, preset=options.preset, tune=options.tune, **settings)
    model.fit(examples.images, examples.masks, **facts)
    return model, format_report(model.report_)


def _announce(pairs: list["Pair"], ndim: int, backend: "Backend") -> None:
    count = sum(math.prod(pair.grid.shape[:-ndim]) for pair in pairs)
    say(f"{counted(count, 'volume' if ndim == 3 else 'image')} on {backend.describe()}")
    if ndim == 2 and (stack := next((pair.image for pair in pairs if "Z" in pair.grid.axes), None)):
        say(f"{stack} is a Z stack, and is learnt plane by plane; --ndim 3 also looks across the planes")


def _check_destination(options: argparse.Namespace) -> None:
    """Refuse before training a path that cannot be written, or that holds anything but a model."""
    from gpuseg.classifier.storage import load_model

    path = options.output
    if os.path.lexists(path):
        inputs = (Path(given).resolve() for given in (options.images, options.masks))
        is_spare = path.is_file() and not any(path.resolve().is_relative_to(given) for given in inputs)
        try:
            if not (options.overwrite and is_spare):
                load_model(path, kind=None)
        except (ValueError, OSError) as error:
            raise ValueError(
                f"{path} is not a model that this gpuseg can read, and will not be replaced; move it, "
                f"{'pass --overwrite, ' * is_spare}or name another file"
            ) from error
    folder = next(parent for parent in path.absolute().parents if parent.exists())
    if not folder.is_dir() or not os.access(folder, os.W_OK):
        raise ValueError(f"{path} cannot be written, since {folder} is not a folder that may be written to")


def _with_file_names(message: str, pairs: list["Pair"]) -> str:
    """``images[3]`` and ``masks[3]`` in a message from ``fit`` become the names of those files."""

    def name(match: re.Match[str]) -> str:
        pair = pairs[int(match[2])]
        return str(pair.mask_path if match[1] == "masks" else pair.image)

    return re.sub(r"\b(images|masks)\[(\d+)\]", name, message)
