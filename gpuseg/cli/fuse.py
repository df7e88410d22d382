"""Merge label maps of one image, from any source, into their consensus."""

import argparse
from dataclasses import replace
from pathlib import Path

from gpuseg.cli.console import counted, printable, reassure, say
from gpuseg.cli.options import add_device_options, add_regions_option


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("maps", nargs="+", metavar="MAP", help="a label file, or a folder of them")
    parser.add_argument("-o", "--output", required=True, type=Path, metavar="FILE", help="a .png or .tif")
    add_regions_option(parser)
    parser.add_argument("--beta", type=float, default=30.0, help="the walker's edge contrast (default: 30)")
    parser.add_argument("--weights", type=weights, metavar="W,W,...", help="one weight for each map")
    parser.add_argument(
        "--level", choices=("atoms", "pixels"), default="atoms", help="the nodes of the walker's graph"
    )
    add_device_options(parser)


def weights(text: str) -> list[float]:
    return [float(part) for part in text.split(",")]


def run(options: argparse.Namespace) -> int:
    import numpy as np

    import gpuseg
    from gpuseg.backends import resolve
    from gpuseg.files.finding import TIFF_SUFFIXES
    from gpuseg.files.labels import load_labels
    from gpuseg.files.writers import write_labels
    from gpuseg.runs.resume import check_replaceable

    output = options.output
    if output.suffix.lower() not in (".png", *TIFF_SUFFIXES):
        raise ValueError(f"the output is {output}; name a .png or .tif file, which hold labels exactly")
    paths = _map_files(options.maps, output)
    check_replaceable(output, *paths)
    backend = resolve(options.device, options.threads)
    files = [load_labels(path) for path in paths]
    shape = files[0].maps[0].shape
    for path, file in zip(paths, files, strict=True):
        if file.maps[0].shape != shape:
            raise ValueError(
                f"{path} has shape {file.maps[0].shape} but {paths[0]} has {shape}; pass maps of one image"
            )
    maps = [member for file in files for member in file.maps]
    masks = [file.valid.reshape(-1, *shape).all(axis=0) for file in files if file.valid is not None]
    say(f"{counted(len(maps), 'map')} on {backend.describe()}")
    reassurance = reassure()
    result = gpuseg.fuse(
        maps,
        beta=options.beta,
        mask=np.logical_and.reduce(masks) if masks else None,
        weights=options.weights,
        n_regions=options.regions,
        level=options.level,
        device=backend,
    )
    reassurance.cancel()
    write_labels(output, result.labels, replace(files[0].grid, shape=shape, axes="YX"))
    print(printable(f"{counted(result.n_regions, 'region')}, ANMI {result.anmi:.3f}; labels in {output}"))
    return 0


def _map_files(given: list[str], output: Path) -> list[Path]:
    """The files that were named, and those in the folders that were, apart from extras and an earlier result."""
    from gpuseg.files.finding import EXTRAS, LABEL_SUFFIXES, find_files
    from gpuseg.files.stamps import read_kind

    paths: list[Path] = []
    for path in map(Path, given):
        if path.is_dir():
            maps = (file for file in find_files(path, LABEL_SUFFIXES) if read_kind(file) not in EXTRAS)
            paths += [file for file in maps if file.resolve() != output.resolve()]
        else:
            paths.append(path)
    if not paths:
        raise ValueError(f"there is no label file in {', '.join(given)}")
    return paths
