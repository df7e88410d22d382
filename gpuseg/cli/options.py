"""Options that several commands share."""

import argparse
import re
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from gpuseg.files.grid import Reading

_READING_OPTIONS = ("axes", "series", "level", "bands", "nodata", "spacing")
_RUN_OPTIONS = ("save", "overwrite", *_READING_OPTIONS, "device", "threads", "workers", "scheduler", "shard")


def add_device_options(parser: argparse.ArgumentParser, devices: str = "auto, cpu, cuda or cuda:N") -> None:
    parser.add_argument("--device", default="auto", help=f"{devices} (default: auto, a GPU if one works)")
    parser.add_argument("--threads", type=count, metavar="N", help="CPU threads (default: every core)")


def add_ignore_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--ignore",
        action="append",
        metavar="VALUE",
        help="a mask value that means unlabelled: a number, a colour such as '#9B9B9B', or none; repeatable",
    )


def add_preset_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--preset", choices=("default", "paper"), default="default", help="paper is the method as published"
    )


def add_solver_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--solver",
        choices=("auto", "cg", "direct"),
        default="auto",
        help="for the walker (default: the faster)",
    )


def add_regions_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--regions", type=count, metavar="K", help="how many regions (default: chosen)")


def add_reading_options(parser: argparse.ArgumentParser) -> None:
    """What settles the questions that a file leaves open."""
    group = parser.add_argument_group("reading files")
    add_layout_options(group)
    group.add_argument(
        "--level", type=index, metavar="N", help="which level of a pyramid (default: 0, the finest)"
    )
    group.add_argument("--bands", metavar="1,2,4-9", help="the channels to use, counted from 1")
    group.add_argument("--nodata", type=float, metavar="V", help="the value of pixels that have no data")


def add_layout_options(parser: Any) -> None:
    parser.add_argument(
        "--axes", help="the axes of files that do not name them, or name them wrongly: ZYX, CYX, ..."
    )
    parser.add_argument(
        "--series", type=series, metavar="S", help="which image of a file: a number from 0, or a name"
    )


def reading_of(options: argparse.Namespace) -> "Reading":
    """What :func:`add_reading_options` parsed."""
    from gpuseg.files.grid import Reading, parse_bands

    bands = None if options.bands is None else parse_bands(options.bands)
    return Reading(
        axes=options.axes, series=options.series, level=options.level, bands=bands, nodata=options.nodata
    )


def add_volume_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--ndim",
        type=int,
        choices=(2, 3),
        default=2,
        help="3 works on volumes, and takes a folder of slices for one (default: 2, plane by plane)",
    )
    add_spacing_option(parser)


def add_spacing_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--spacing", type=numbers, metavar="Z,Y,X", help="the voxel size (default: the file's)"
    )


def add_overwrite_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--overwrite",
        action="store_true",
        help="replace outputs that came from another input or another command",
    )


def add_run_options(parser: argparse.ArgumentParser, extras: str) -> None:
    """The inputs, the output folder and the choice of workers of a data set run."""
    parser.add_argument(
        "inputs",
        nargs="+",
        metavar="INPUT",
        help="a file, a folder (searched recursively), a pattern or @list.txt",
    )
    parser.add_argument("-o", "--output", required=True, metavar="DIR", help="the folder for the label files")
    parser.add_argument(
        "--save",
        action="extend",
        type=lambda text: text.replace(",", " ").split(),
        default=[],
        metavar="KINDS",
        help=f"also write any of {extras}",
    )
    add_overwrite_option(parser)
    add_reading_options(parser)
    add_device_options(parser, "auto, cpu, cuda, cuda:N, or cuda:all for every GPU")
    parser.add_argument("--workers", type=count, metavar="N", help="start N worker processes")
    parser.add_argument("--scheduler", metavar="ADDRESS", help="use the workers of a Dask scheduler")
    parser.add_argument(
        "--shard", type=shard, metavar="I/N", help="do share I of N; count from 0 to N-1 or from 1 to N"
    )


def run_keywords(options: argparse.Namespace) -> dict[str, Any]:
    """What :func:`add_run_options` parsed, as keywords for ``gpuseg.runs``."""
    return {name: getattr(options, name) for name in ("inputs", "output", *_RUN_OPTIONS)}


def count(text: str) -> int:
    if not re.fullmatch(r"\s*0*[1-9][0-9]{0,17}\s*", text):
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number from 1 up")
    return int(text)


def index(text: str) -> int:
    if not re.fullmatch(r"\s*[0-9]{1,9}\s*", text):
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number from 0 up")
    return int(text)


def series(text: str) -> int | str:
    return int(text) if re.fullmatch(r"[0-9]{1,9}", text) else text


def numbers(text: str) -> tuple[float, ...]:
    return tuple(float(part) for part in text.split(","))


def shard(text: str) -> tuple[int, int]:
    found = re.fullmatch(r"\s*([0-9]{1,9})\s*/\s*([0-9]{1,9})\s*", text)
    if not found:
        raise argparse.ArgumentTypeError(f"{text!r} is not of the form I/N, such as 0/8")
    return int(found[1]), int(found[2])
