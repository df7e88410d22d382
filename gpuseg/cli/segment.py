"""Divide images into regions, with no training."""

import argparse
from functools import partial

from gpuseg.cli.options import (
    add_preset_option,
    add_regions_option,
    add_run_options,
    add_solver_option,
    add_volume_options,
    count,
    run_keywords,
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_run_options(parser, "overlay,confidence,boundaries,table,polygons")
    add_preset_option(parser)
    add_regions_option(parser)
    parser.add_argument("--min-size", type=count, metavar="PIXELS", help="the size of the smallest regions")
    parser.add_argument("--size", type=float, metavar="PIXELS", help="the mean size of fine regions")
    add_solver_option(parser)
    add_volume_options(parser)


def run(options: argparse.Namespace) -> int:
    from gpuseg import runs
    from gpuseg.cli.progress import show

    settings = {name: getattr(options, name) for name in ("preset", "min_size", "size", "solver", "ndim")}
    return show(partial(runs.segment, n_regions=options.regions, **settings, **run_keywords(options)))
