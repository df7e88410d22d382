"""Classify the pixels of images with a trained model."""

import argparse
from functools import partial

from gpuseg.cli.options import add_run_options, add_spacing_option, run_keywords


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="a file that `gpuseg train` wrote")
    add_run_options(parser, "overlay,probabilities,confidence,table,polygons")
    parser.add_argument(
        "--split", metavar="CLASS", help="write the objects of this class, with touching ones parted"
    )
    parser.add_argument(
        "--on-shift",
        choices=("refuse", "match", "accept"),
        help="for a gain or offset that training did not cover (default: refuse; objects match up to 2x)",
    )
    add_spacing_option(parser)


def run(options: argparse.Namespace) -> int:
    from gpuseg import runs
    from gpuseg.cli.progress import show

    settings = {"on_shift": options.on_shift, "split": options.split}
    return show(partial(runs.predict, options.model, **settings, **run_keywords(options)), "object")
