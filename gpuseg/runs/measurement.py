"""Measuring many label files into one table."""

import itertools
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from gpuseg.backends import Backend
from gpuseg.core.axes import as_spacing
from gpuseg.core.census import Census, block_boxes
from gpuseg.execute.jobs import run_jobs
from gpuseg.files.finding import EXTRAS, LABEL_SUFFIXES, find_files
from gpuseg.files.grid import Grid, Reading
from gpuseg.files.images import OpenImage, open_image
from gpuseg.files.label_source import LabelSource
from gpuseg.files.labels import open_labels, open_stored
from gpuseg.files.mask_files import as_ids
from gpuseg.files.pairing import is_folder, pair_files
from gpuseg.files.pairs import with_folders
from gpuseg.files.placing import NoOverlap, on_grid
from gpuseg.files.stamps import read_kind, read_note
from gpuseg.files.tables import Table, Tabulator

_BOX_VALUES = 1 << 24
_BOX_SIDE = 4096
_MOSTLY = 0.75
_SEVERAL_FILES = 3
_FEW_CLASSES = 16
_NESTED_CLASSES = 8  # Up to this many single pieces with holes may be layers of one thing.
_SHOWINGS_TRIED = 64


class Options(NamedTuple):
    kind: str | None = None
    """``"objects"`` or ``"classes"``; by default, what the files show."""
    ndim: int | None = None
    spacing: tuple[float, ...] | None = None
    unit: str | None = None
    """That of ``spacing``, and the one that the sizes of all files are brought to."""
    reading: Reading = Reading()


class Pair(NamedTuple):
    labels: Path
    image: Path | None


class Measurement(NamedTuple):
    tables: list[Table]
    kind: str
    n_files: int
    failures: list[str]


def find_inputs(labels: Path, images: Path | None) -> tuple[list[Pair], list[str]]:
    """Each label file with its image, and what is wrong with those that have none."""
    if images is not None:
        pairing = pair_files(images, labels)
        if any((read_note(path) or {}).get("ndim") == 3 for path in pairing.lone_masks):
            pairing = with_folders(pairing)
        pairs = sorted(Pair(path, image) for image, path in pairing.pairs if _holds_labels(path))
        lone = filter(_holds_labels, pairing.lone_masks)
        return pairs, [f"{path}: there is no image of this name in {images}" for path in lone]
    if not labels.exists():
        raise ValueError(f"{labels}: there is no such file or folder")
    if not is_folder(labels):
        return [Pair(labels, None)], []
    paths = list(filter(_holds_labels, find_files(labels, LABEL_SUFFIXES)))
    inputs = _inputs_among(paths)
    return [Pair(path, None) for path in paths if path not in inputs], []


def _inputs_among(paths: list[Path]) -> set[Path]:
    """The images that lie beside gpuseg's labels of them, which have their stem or their whole name."""
    own = set(filter(read_note, paths))
    stems = {path.with_suffix("") for path in own}
    return {path for path in paths if path not in own and stems & {path, path.with_suffix("")}}


def measure_files(backend: Backend, root: Path, pairs: list[Pair], options: Options) -> Measurement:
    """The tables of all the files, whose first column names each from ``root``."""
    kind = options.kind or _kind_of(pairs, options.reading)
    options = options._replace(kind=kind, unit=options.unit or _first_unit(pairs, options))

    def attempt(worker: Backend, pair: Pair) -> list[Table] | str:
        name = pair.labels.relative_to(root).as_posix() if is_folder(root) else root.name
        try:
            tables = _measure_pair(worker, pair, options)
        except (ValueError, OSError) as error:
            return str(error) if str(error).startswith(tuple(map(str, pair))) else f"{pair.labels}: {error}"
        return [{"file": np.full(len(next(iter(table.values()))), name, object)} | table for table in tables]

    outcomes = [outcome for _, outcome in run_jobs(backend, attempt, pairs)]
    failures = [outcome for outcome in outcomes if isinstance(outcome, str)]
    tables = [table for outcome in outcomes if not isinstance(outcome, str) for table in outcome]
    return Measurement(tables, kind, len(pairs) - len(failures), failures)


def _measure_pair(backend: Backend, pair: Pair, options: Options) -> list[Table]:
    assert options.kind is not None
    with _opened(pair, options) as (labels, image):
        grid = _stated(_grid_of(labels, image), options)
        # Labels that gpuseg made plane by plane do not number solids.
        is_volume = "Z" in grid.axes and not (labels.coding.as_written or labels.coding.alternatives)
        ndim = options.ndim or labels.coding.ndim or 2 + is_volume
        if options.spacing and len(grid.spacing or ()) < min(ndim, labels.ndim):
            raise ValueError(f"spacing is {options.spacing}; pass Z,Y,X for a volume, or --ndim 2")
        names = dict(labels.coding.names)
        if labels.coding.kind == "colours":
            names = {value: f"#{value:06X}" for value in labels.held_values()} | names
        tabulator = Tabulator(backend, grid, image, options.kind, names, ndim)
        sides = (*(1,) * (labels.ndim - ndim), *(_BOX_SIDE,) * min(ndim, labels.ndim))
        for box in labels.bounds.split(_BOX_VALUES // (image.n_channels if image else 1), sides):
            tabulator.add(box, labels.read(box)[..., 0])
        return list(tabulator.tables().values())


@contextmanager
def _opened(pair: Pair, options: Options) -> Iterator[tuple[LabelSource, OpenImage | None]]:
    with ExitStack() as stack:
        image = stack.enter_context(open_image(pair.image, options.reading)) if pair.image else None
        labels = stack.enter_context(_open_labels(pair, options.reading, options.kind == "objects"))
        yield _placed(labels, image, pair) if image else labels, image


def _placed(labels: LabelSource, image: OpenImage, pair: Pair) -> LabelSource:
    """The labels where the image's pixels lie. A map or a scan may store the same ones in another order."""
    try:
        placed = on_grid(labels, image.grid) if sorted(labels.shape) == sorted(image.shape) else None
    except NoOverlap:
        raise ValueError(f"{pair.labels} does not overlap {pair.image}; pass labels of that image") from None
    if placed is None:
        remedy = "; pass --axes if the image's axes are misread" * (labels.ndim != image.ndim)
        raise ValueError(f"{pair.labels} has shape {labels.shape} but {pair.image} has {image.shape}{remedy}")
    return placed


@contextmanager
def _open_labels(pair: Pair, reading: Reading, as_objects: bool) -> Iterator[LabelSource]:
    """The options are those of the images, where there are any. gpuseg's own labels need none."""
    if pair.image or read_kind(pair.labels):
        axes = None if read_kind(pair.labels) else reading.axes
        reading = Reading(axes and axes.replace("C", "").replace("S", ""))
    with (open_stored if as_objects else open_labels)(pair.labels, replace(reading, bands=None)) as labels:
        yield as_ids(labels) if as_objects and not labels.coding.as_written else labels


def _grid_of(labels: LabelSource, image: OpenImage | None) -> Grid:
    """Labels from another program often lack the calibration of their image."""
    knows_more = image and (image.grid.unit or image.grid.georeference or not labels.grid.spacing)
    return image.grid if image and knows_more and not labels.grid.georeference else labels.grid


def _stated(grid: Grid, options: Options) -> Grid:
    if options.spacing:
        n_axes = min(len(grid.shape), 3 if len(options.spacing) != 2 else 2)
        spacing = as_spacing(options.spacing, n_axes)
        return replace(grid, spacing=spacing, unit=options.unit or grid.unit, georeference=None)
    return replace(grid, spacing=grid.spacing_in(options.unit), unit=grid.unit and options.unit)


def _first_unit(pairs: list[Pair], options: Options) -> str | None:
    for pair in pairs:
        try:
            with _opened(pair, options) as (labels, image):
                if unit := _grid_of(labels, image).unit:
                    return unit
        except (ValueError, OSError):
            continue  # It fails again when it is measured.
    return None


def _kind_of(pairs: list[Pair], reading: Reading) -> str:
    """What gpuseg wrote says what it is. Other files number objects if their values are mostly single pieces."""
    stated = {
        "objects" if note.get("objects") or note.get("regions") else "classes": pair.labels
        for pair in pairs
        if (note := read_note(pair.labels))
    }
    if len(stated) > 1:
        raise ValueError(
            f"{stated['objects']} numbers objects or regions but {stated['classes']} holds classes; "
            "measure each kind by itself, or pass --kind"
        )
    if stated:
        return stated.popitem()[0]
    n_showings = 0
    n_in_one_piece = 0.0
    value_sets = set()
    for pair in pairs:
        census = Census()
        try:
            with _open_labels(pair, reading, as_objects=False) as labels:
                for box in block_boxes(labels):
                    census.add(labels.read(box)[..., 0])
                values = [value for value in census.pixels if value > 0]
                own_showings = sum(census.showings[value] for value in values)
                own_pieces: float = sum(census.in_one_piece[value] for value in values)
                if len(values) > _NESTED_CLASSES and own_pieces <= _MOSTLY * own_showings:
                    tried = list(itertools.islice(_are_joined(labels), _SHOWINGS_TRIED))
                    own_pieces = own_showings * sum(tried) / len(tried)
        except (ValueError, OSError):
            continue
        value_sets.add(frozenset(values))
        if len(values) > 1 and not labels.coding.names:
            n_showings += own_showings
            n_in_one_piece += own_pieces
    if len(pairs) >= _SEVERAL_FILES and len(value_sets) == 1 and len(value_sets.pop()) <= _FEW_CLASSES:
        return "classes"  # Organs, say, of which each file has one.
    return "objects" if n_in_one_piece > _MOSTLY * n_showings else "classes"


def _are_joined(labels: LabelSource) -> Iterator[bool]:
    """Whether each value of each plane is one piece, if holes (a ring) and corners (a fibre) do not break it."""
    from scipy.ndimage import label

    for box in block_boxes(labels):
        for plane in labels.read(box).reshape(-1, *box.shape[-2:]):
            for value in np.unique(plane[plane > 0]):
                yield label(plane == value, np.ones((3, 3)))[1] == 1


def _holds_labels(path: Path) -> bool:
    return read_kind(path) not in (*EXTRAS, "polygons", "table")
