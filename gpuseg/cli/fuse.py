"""Merge label maps of one image, from any source, into their consensus."""

import argparse
from pathlib import Path

from gpuseg.cli.console import counted, printable, reassure, say
from gpuseg.cli.options import (
    add_device_options,
    add_layout_options,
    add_overwrite_option,
    add_regions_option,
    add_solver_option,
    index,
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("maps", nargs="+", metavar="MAP", help="a label file, or a folder of them")
    parser.add_argument("-o", "--output", required=True, type=Path, metavar="FILE", help="a .png or .tif")
    add_regions_option(parser)
    parser.add_argument("--beta", type=float, default=30.0, help="the walker's edge contrast (default: 30)")
    parser.add_argument("--weights", type=weights, metavar="W,W,...", help="one weight for each map")
    parser.add_argument(
        "--classes",
        action="store_true",
        help="the values are classes, and are kept (default for gpuseg's own)",
    )
    parser.add_argument(
        "--level",
        type=level,
        default="atoms",
        help="the nodes of the walker's graph, atoms or pixels; or a number, for a level of the files' pyramids",
    )
    add_solver_option(parser)
    add_overwrite_option(parser)
    add_layout_options(parser)
    add_device_options(parser)


def level(text: str) -> str | int:
    return text if text in ("atoms", "pixels") else index(text)


def weights(text: str) -> list[float]:
    return [float(part) for part in text.split(",")]


def run(options: argparse.Namespace) -> int:
    from gpuseg.backends import resolve
    from gpuseg.files.finding import split_suffix
    from gpuseg.files.grid import Reading
    from gpuseg.files.writers import OUTPUT_SUFFIXES, write_labels
    from gpuseg.runs.fusing import Members, map_files
    from gpuseg.runs.identity import digest_of
    from gpuseg.runs.origin import Origin, check_replaceable, stamp_of

    output = options.output
    if split_suffix(output.name)[1].lower() not in OUTPUT_SUFFIXES:
        raise ValueError(
            f"the output is {output}; name a .png or .tif file, or another that holds labels exactly"
        )
    paths = map_files(options.maps, output)
    origin = Origin("fuse", tuple(sorted(str(path.resolve()) for path in paths)), options.series)
    digest = digest_of([str(path) for path in paths])
    check_replaceable(output, origin, digest, options.overwrite)
    backend = resolve(options.device, options.threads)

    is_pyramid_level = isinstance(options.level, int)
    members = Members(
        paths, Reading(options.axes, options.series, options.level if is_pyramid_level else None)
    )
    classes = options.classes or (members.are_own_classes and options.regions is None)
    objects = members.are_objects and not classes
    kind = "classes" if classes else "objects" if objects else "regions"
    say(f"{counted(len(members.maps), 'map')} of {kind} on {backend.describe()}")
    reassurance = reassure()
    labels, n_regions, anmi = members.fuse(
        beta=options.beta,
        weights=options.weights,
        n_regions=options.regions,
        classes=classes,
        level="atoms" if is_pyramid_level else options.level,
        solver=options.solver,
        device=backend,
    )
    reassurance.cancel()
    found = "classes fused" if classes else counted(n_regions, "region")
    if objects:
        labels = members.objects_among(labels, options.weights)
        found = counted(max(int(labels.max()), 0), "object")
    legend = members.legend() if classes else None
    stamp = stamp_of("labels", "-", digest, "-")
    fields = origin.fields | {"ndim": members.ndim}
    write_labels(output, labels, members.grid, legend, stamp, fields, objects=objects)
    print(printable(f"{found}, ANMI {anmi:.3f}; labels in {output}"))
    return 0
