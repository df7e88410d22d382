"""Options that several commands share."""

import argparse
import re
from typing import Any

_RUN_OPTIONS = ("save", "device", "threads", "workers", "scheduler", "shard")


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


def add_regions_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--regions", type=count, metavar="K", help="how many regions (default: chosen)")


def add_run_options(parser: argparse.ArgumentParser, extras: str) -> None:
    """The inputs, the output folder and the choice of workers of a data set run."""
    parser.add_argument(
        "inputs", nargs="+", metavar="INPUT", help="a file, a folder (searched recursively) or @list.txt"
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


def shard(text: str) -> tuple[int, int]:
    found = re.fullmatch(r"\s*([0-9]{1,9})\s*/\s*([0-9]{1,9})\s*", text)
    if not found:
        raise argparse.ArgumentTypeError(f"{text!r} is not of the form I/N, such as 0/8")
    return int(found[1]), int(found[2])
