"""Measure the objects, regions or classes of label files into one table."""

import argparse
from pathlib import Path

from gpuseg.cli.console import counted, printable, reassure, say
from gpuseg.cli.options import (
    add_device_options,
    add_overwrite_option,
    add_reading_options,
    add_spacing_option,
    reading_of,
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("labels", type=Path, metavar="LABELS", help="a label file, or a folder of them")
    parser.add_argument(
        "images", nargs="?", type=Path, metavar="IMAGES", help="the images of the same names, for intensities"
    )
    parser.add_argument("-o", "--output", required=True, type=Path, metavar="FILE", help="a .csv")
    parser.add_argument(
        "--kind", choices=("objects", "classes"), help="what the values are (default: what the files show)"
    )
    parser.add_argument(
        "--ndim",
        type=int,
        choices=(2, 3),
        help="2 measures a volume plane by plane (default: as it was made)",
    )
    add_spacing_option(parser)
    parser.add_argument(
        "--unit", help="the unit of the table and of --spacing: nm, um, mm, ... (default: the files')"
    )
    add_overwrite_option(parser)
    add_reading_options(parser)
    add_device_options(parser)


def run(options: argparse.Namespace) -> int:
    from gpuseg.backends import resolve
    from gpuseg.files.grid import METRES, length_unit
    from gpuseg.files.note import make_note
    from gpuseg.files.side_notes import replacing_with_note
    from gpuseg.files.tables import write_csv
    from gpuseg.runs.measurement import Options, find_inputs, measure_files
    from gpuseg.runs.origin import Origin, check_replaceable

    output = options.output
    if output.suffix.lower() != ".csv":
        raise ValueError(f"the output is {output}; name a .csv file")
    unit = options.unit and length_unit(options.unit)
    if options.unit and not unit:
        raise ValueError(f"--unit is {options.unit!r}; pass one of {', '.join(METRES)}")
    origin = Origin(
        "measure", tuple(str(path.resolve()) for path in (options.labels, options.images) if path)
    )
    check_replaceable(output, origin, "", options.overwrite)
    pairs, failures = find_inputs(options.labels, options.images)
    if not pairs and not failures:
        raise ValueError(f"there is no label file in {options.labels}")
    backend = resolve(options.device, options.threads)
    say(f"{counted(len(pairs), 'file')} on {backend.describe()}")
    reassurance = reassure()
    chosen = Options(options.kind, options.ndim, options.spacing, unit, reading_of(options))
    result = measure_files(backend, options.labels, pairs, chosen)
    reassurance.cancel()
    failures += result.failures
    for failure in failures:
        say(f"failed: {failure}")
    if not result.n_files:
        raise ValueError("no file could be measured")
    with replacing_with_note(output, make_note("table", "table", origin.fields)) as temporary:
        write_csv(temporary, result.tables)
    n_rows = sum(len(table["file"]) for table in result.tables)
    files = counted(result.n_files, "file")
    print(printable(f"{counted(n_rows, 'row')} for the {result.kind} of {files}; table in {output}"))
    return 1 if failures else 0
