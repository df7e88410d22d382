"""Divide images into regions, with no training."""

import argparse
from functools import partial

from gpuseg.cli.options import add_preset_option, add_regions_option, add_run_options, count, run_keywords


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_run_options(parser, "overlay,confidence,boundaries")
    add_preset_option(parser)
    add_regions_option(parser)
    parser.add_argument("--min-size", type=count, metavar="PIXELS", help="the size of the smallest regions")


def run(options: argparse.Namespace) -> int:
    from gpuseg import runs
    from gpuseg.cli.progress import show

    settings = {"preset": options.preset, "n_regions": options.regions, "min_size": options.min_size}
    return show(partial(runs.segment, **settings, **run_keywords(options)))
