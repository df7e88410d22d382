"""Scoring a folder of predictions against a folder of truth."""

import math
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from gpuseg import metrics
from gpuseg.backends import Backend, Device, resolve
from gpuseg.classifier.empty_planes import DrawnPlanes
from gpuseg.core.box import Box
from gpuseg.core.source import as_source
from gpuseg.files.errors import MAX_PIXELS, PathLike
from gpuseg.files.grid import Grid, Reading
from gpuseg.files.label_source import LabelSource, look_up
from gpuseg.files.labels import open_stored
from gpuseg.files.legend import Legend
from gpuseg.files.mask_files import as_ids
from gpuseg.files.mask_rule import Contents
from gpuseg.files.masks import MaskSet
from gpuseg.files.pairs import Pair, find_pairs
from gpuseg.files.stamps import read_kind, read_note
from gpuseg.runs.scores import Row, similarity, summary
from gpuseg.runs.sparse_truth import EmptyPlanes, empty_planes, refuse_empty_planes, refuse_scribbles

MAX_SCORED_CLASSES = 4096
_PIXELS_AT_ONCE = 1 << 24  # Larger stacks are read a plane or a volume at a time.


def evaluate(
    predictions: PathLike,
    truth: PathLike,
    *,
    ignore: Iterable[str | int] | None = None,
    empty: str | None = None,
    field: str | None = None,
    objects: bool = False,
    ndim: int | None = None,
    reading: Reading = Reading(),  # noqa: B008
    device: Device = "auto",
    threads: int | None = None,
) -> dict[str, Any]:
    """Pair two folders (or two files) by name and score them; return what ``gpuseg evaluate --json`` prints.

    A truth with no prediction, and a pair that cannot be read or differs in size, is listed under
    ``"failures"``. Raises ValueError if nothing at all pairs up, or if the truth seems to mean something else.
    """
    backend = resolve(device, threads)
    failures: dict[Path, str] = {}

    def grid_of(path: Path, reading: Reading) -> Grid | None:
        try:
            with _open_prediction(path, reading) as labels:
                return Grid(labels.shape[1:]) if labels.coding.alternatives else labels.grid
        except (ValueError, OSError) as error:
            failures[path] = str(error)
            return None

    pair_up = partial(find_pairs, predictions, truth, grid_of, reading, field=field, predictions=True)
    pairs, lone_predictions, lone_truths = pair_up(volumes=ndim == 3)
    if not pairs and any((read_note(path) or {}).get("ndim") == 3 for path in lone_predictions):
        pairs, lone_predictions, lone_truths = pair_up(volumes=True)
    if not pairs and not failures:
        raise ValueError(_why_nothing_pairs(predictions, truth, len(lone_predictions), len(lone_truths)))
    masks = MaskSet(pairs, ignore, objects=objects, threads=backend.threads, keep_going=True)
    notes = [*masks.notes, *(f"{path}: there is no truth of this name" for path in lone_predictions)]
    failures |= {path: f"{path}: there is no prediction for it" for path in lone_truths}
    failures |= {mask.path: error for mask, error in masks.failures.items()}

    checker = masks.checker()
    for census, name in masks.censuses():
        checker.add(census, name)
    checker.refuse_mixed_whites()
    if sign := checker.sign_of_objects():
        notes.append(f"there are no class scores: {sign}; pass --objects to score them as objects")
    by_class = not (objects or sign) and len(masks.legend.classes) <= MAX_SCORED_CLASSES
    scorer = _Scorer(masks, backend, reading, ndim, by_class, skips_empty=empty == "unlabelled")

    rows: list[Row] = []
    readable = [pair for pair in masks.pairs if not masks.failures.keys() & pair.masks]
    for pair, outcome in zip(readable, backend.map(scorer.attempt, readable), strict=True):
        if isinstance(outcome, str):
            failures[pair.image] = outcome
        elif outcome:
            rows += outcome
        else:
            notes.append(f"{pair.mask_path}: no pixel is labelled, so there is nothing to score")
    notes += sorted(scorer.notes)
    _check_scales(rows)
    with_classes = _share_classes(rows, masks.legend, notes, scorer.by_name)
    if not (masks.is_settled or objects or sign):
        refuse_scribbles(masks, checker.canvas, [row.classes for row in rows if row.classes and with_classes])
    if empty is None and (objects or with_classes):
        refuse_empty_planes([row.empty_planes for row in rows if row.empty_planes], truth)
    return {
        **(summary(rows, masks.legend, with_classes) if rows else {}),
        "n_images": len(rows),
        "n_failed": len(failures),
        "device": backend.describe(),
        "failures": [{"file": str(path), "error": error} for path, error in failures.items()],
        "notes": notes,
        "images": [row.names() | summary([row], masks.legend, with_classes) for row in rows],
    }


class _Scorer:
    """Scores each plane or volume of a pair."""

    def __init__(
        self,
        masks: MaskSet,
        backend: Backend,
        reading: Reading,
        ndim: int | None,
        by_class: bool,
        skips_empty: bool,
    ) -> None:
        self.notes: list[str] = []
        self.by_name = False
        """Whether a prediction has the names of the truth's classes."""
        self._masks = masks
        self._backend = backend
        self._reading = reading
        self._ndim = ndim
        self._by_class = by_class
        self._skips_empty = skips_empty

    def attempt(self, pair: Pair) -> list[Row] | str:
        """The rows, or why there are none."""
        try:
            with _open_prediction(pair.image, self._reading) as prediction, self._masks.open(pair) as truth:
                return list(self._rows(pair, prediction, truth))
        except (ValueError, OSError, MemoryError) as error:
            return str(error) or f"{pair.image}: out of memory"

    def _rows(self, pair: Pair, prediction: LabelSource, truth: LabelSource) -> Iterator[Row]:
        if prediction.bounds.size <= _PIXELS_AT_ONCE:
            prediction = prediction.loaded()
            truth = truth.loaded()
        objects = self._masks.objects
        prediction = as_ids(prediction) if objects else prediction
        ndim = self._ndim or self._ndim_of(pair, prediction)
        by_class = self._by_class and not any(
            one.coding.regions or one.coding.objects for one in (prediction, truth)
        )
        table = {}
        if by_class:
            if self._masks.rule.shares_names(prediction.coding):
                self.by_name = True
            table = self._masks.rule.conform(
                Contents(pair.image, prediction.coding, prediction.held_values())
            )
        sections = zip(_sections(prediction, ndim), _sections(truth, ndim), strict=True)
        for index, (scales, truths) in enumerate(sections):
            if self._skips_empty:
                truths = _without_empty_planes(truths)
            if truths.max() < 0:
                continue
            row = Row(pair.image, pair.mask_path, index if len(pair.grid.shape) > ndim else None)
            row.scales = [
                metrics.region_scores(one, truths, ignore=-1, device=self._backend) for one in scales
            ]
            if objects:
                row.objects = metrics.matching(scales[0], list(truths), device=self._backend)
                row.empty_planes = _count_empty_planes(scales[0], truths[0])
            elif by_class:
                said = look_up(scales[0], table)
                ignored = sorted(self._masks.rule.ignored)
                row.classes = metrics.class_scores(said, truths[0], ignore=ignored, device=self._backend)
                row.similarity = similarity(said, truths[0], self._masks.legend, self._backend)
                row.empty_planes = _count_empty_planes(said, truths[0])
            yield row

    def _ndim_of(self, pair: Pair, prediction: LabelSource) -> int:
        """As the prediction was made. Another program's objects in a Z stack are taken to be solid."""
        ndim = prediction.coding.ndim or (3 if self._masks.objects and "Z" in pair.grid.axes else 2)
        if ndim == 3 and math.prod(pair.grid.shape[-3:]) > MAX_PIXELS and not self._masks.objects:
            self.notes.append(
                f"{pair.image} is scored plane by plane, since it has over {MAX_PIXELS:,} voxels"
            )
            return 2
        return ndim


@contextmanager
def _open_prediction(path: Path, reading: Reading) -> Iterator[LabelSource]:
    """What gpuseg wrote needs no options. Nor has a prediction the series or the levels of its image."""
    with ExitStack() as stack:
        own = Reading() if read_kind(path) else replace(reading, bands=None)
        try:
            labels = stack.enter_context(open_stored(path, own))
        except ValueError:
            labels = stack.enter_context(open_stored(path, Reading(nodata=own.nodata)))
        yield labels


def _sections(labels: LabelSource, ndim: int) -> Iterator[np.ndarray]:
    """Each plane or volume, after an axis of its alternatives."""
    if labels.coding.alternatives:
        yield labels.read(labels.bounds).reshape(-1, *labels.shape[-2:])
        return
    for _, section in labels.sections(ndim):
        yield section.read(section.bounds)[None, ..., 0]


def _without_empty_planes(truths: np.ndarray) -> np.ndarray:
    """With -1 outside the planes that were drawn on. In a volume those may lie across any axes, as in training."""
    if truths.ndim == 3:
        return np.where(empty_planes(truths)[:, None, None], -1, truths)
    [volume] = truths
    drawn = DrawnPlanes(as_source(volume, None), None, 3)
    return np.where(drawn.cover(Box.whole(volume.shape)), truths, -1)


def _count_empty_planes(said: np.ndarray, true: np.ndarray) -> EmptyPlanes:
    """In a volume, across the first axis that has drawn planes. Those across the others are left out."""
    if true.ndim == 2:
        return EmptyPlanes.of(said, true)
    drawn = DrawnPlanes(as_source(true, None), None, 3).drawn
    first, *others = [axis for axis in range(3) if drawn[axis].any()] or [0]
    for axis in others:
        said = said.compress(~drawn[axis], axis)
        true = true.compress(~drawn[axis], axis)
    return EmptyPlanes.of(np.moveaxis(said, first, 0), np.moveaxis(true, first, 0))


def _why_nothing_pairs(predictions: PathLike, truth: PathLike, n_predictions: int, n_truths: int) -> str:
    if not (n_predictions and n_truths):
        return f"there is no label file in {truth if n_predictions else predictions}"
    return (
        f"none of the {n_predictions:,} files in {predictions} has the name of one of the {n_truths:,} in "
        f"{truth}; a prediction and its truth share a stem, as a.png and a.mat do, and --ndim 3 takes a "
        "folder of slices for one volume"
    )


def _check_scales(rows: list[Row]) -> None:
    """ODS takes one scale for all images, so they need the same number."""
    if odd := next((row for row in rows if len(row.scales) != len(rows[0].scales)), None):
        raise ValueError(
            f"{rows[0].prediction} and {odd.prediction} hold {len(rows[0].scales)} and {len(odd.scales)} "
            "scales; give every prediction the same number"
        )


def _share_classes(rows: list[Row], legend: Legend, notes: list[str], by_name: bool) -> bool:
    """Whether the predictions name the truth's classes, as most of their values then do."""
    scores = [row.classes for row in rows if row.classes is not None]
    if not scores:
        return False
    if len(scores) < len(rows):
        notes.append("there are no class scores, since some of the files hold regions and not classes")
        return False
    total = metrics.pool_classes(scores)
    predicted = sorted(total.predicted)
    foreign = sorted(set(predicted) - set(legend.classes))
    if foreign and 2 * len(foreign) >= len(predicted) and not by_name:
        notes.append(
            f"there are no class scores, since the predictions hold {_some(predicted, Legend.of(predicted))} "
            f"and the truth holds {_some(list(legend.classes), legend)}"
        )
        return False
    if n_blank := total.actual.total() - total.predicted.total():
        notes.append(
            f"the predictions give no class to {n_blank:,} of the {total.actual.total():,} labelled pixels, "
            "which count as wrong"
        )
    return True


def _some(values: list[int], legend: Legend) -> str:
    return ", ".join(map(legend.name, values[:6])) + (", ..." if len(values) > 6 else "")
