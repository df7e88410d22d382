"""Train a pixel classifier from images and their masks or scribbles."""

import argparse
import os
import re
from pathlib import Path

from gpuseg.cli.console import counted, printable, reassure, say
from gpuseg.cli.options import add_device_options, add_ignore_option, add_preset_option


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("images", metavar="IMAGES", help="a folder of images, or one image")
    parser.add_argument(
        "masks", metavar="MASKS", help="a folder of masks named after the images, or one mask"
    )
    parser.add_argument("-o", "--output", required=True, type=Path, metavar="MODEL", help="the model file")
    add_ignore_option(parser)
    add_preset_option(parser)
    parser.add_argument("--tune", action="store_true", help="search the learners' settings, which is slower")
    parser.add_argument("--seed", type=int, default=0, metavar="N", help="the random seed (default: 0)")
    add_device_options(parser)


def run(options: argparse.Namespace) -> int:
    from gpuseg import PixelClassifier
    from gpuseg.backends import resolve
    from gpuseg.classifier.report import format_report
    from gpuseg.files.masks import MaskSet
    from gpuseg.files.pairing import pair_files
    from gpuseg.runs.examples import Examples

    _check_destination(options.output)
    backend = resolve(options.device, options.threads)
    pairing = pair_files(options.images, options.masks)
    for path in pairing.lone_images:
        say(f"left out: {path} has no mask")
    for path in pairing.lone_masks:
        say(f"left out: {path} has no image")
    if not pairing.pairs:
        raise ValueError(f"no image in {options.images} has a mask of the same name in {options.masks}")
    masks = MaskSet([mask for _, mask in pairing.pairs], options.ignore, threads=backend.threads)
    for note in masks.notes:
        say(note)
    examples = Examples(pairing.pairs, masks)
    say(f"{counted(len(examples.images), 'image')} on {backend.describe()}")
    model = PixelClassifier(
        ignore=(), preset=options.preset, tune=options.tune, random_state=options.seed, device=backend
    )
    reassurance = reassure()
    try:
        model.fit(examples.images, examples.masks, colours=masks.legend.colours)
    except ValueError as error:
        raise ValueError(_with_file_names(str(error), examples.paths)) from error
    finally:
        reassurance.cancel()
        examples.close()
    options.output.parent.mkdir(parents=True, exist_ok=True)
    model.save(options.output)
    print(format_report(model.report_))
    print(printable(f"model in {options.output}"))
    return 0


def _check_destination(path: Path) -> None:
    """Refuse before training a path that cannot be written, or that holds anything but a model."""
    from gpuseg import PixelClassifier

    if os.path.lexists(path):
        try:
            PixelClassifier.load(path, device="cpu")
        except (ValueError, OSError) as error:
            raise ValueError(
                f"{path} is not a model that this gpuseg can read, and will not be replaced; "
                "move it, or name another file"
            ) from error
    folder = next(parent for parent in path.absolute().parents if parent.exists())
    if not folder.is_dir() or not os.access(folder, os.W_OK):
        raise ValueError(f"{path} cannot be written, since {folder} is not a folder that may be written to")


def _with_file_names(message: str, paths: list[tuple[Path, Path]]) -> str:
    """``images[3]`` and ``masks[3]`` in a message from ``fit`` become the names of those files."""
    return re.sub(r"\b(images|masks)\[(\d+)\]", lambda m: str(paths[int(m[2])][m[1] == "masks"]), message)
