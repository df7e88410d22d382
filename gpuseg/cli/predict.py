"""Classify the pixels of images with a trained model."""

import argparse
from functools import partial

from gpuseg.cli.options import add_run_options, run_keywords


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="a file that `gpuseg train` wrote")
    add_run_options(parser, "overlay,probabilities,confidence")


def run(options: argparse.Namespace) -> int:
    from gpuseg import runs
    from gpuseg.cli.progress import show

    return show(partial(runs.predict, options.model, **run_keywords(options)))
