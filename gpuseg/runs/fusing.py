"""From label files to the file of their consensus."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from gpuseg.consensus.api import fuse
from gpuseg.consensus.members import as_votes
from gpuseg.files.finding import EXTRAS, LABEL_SUFFIXES, find_files, is_zarr
from gpuseg.files.grid import Grid, Reading
from gpuseg.files.label_source import LabelSource, from_array
from gpuseg.files.labels import LabelFile, load_labels
from gpuseg.files.legend import Legend, distinct
from gpuseg.files.placing import crs_of, on_grid
from gpuseg.files.stamps import read_kind
from gpuseg.runs.inputs import expand_patterns

_HALF = 0.5 - 1e-9  # Rounding must not decide a tie.


def map_files(given: Sequence[str], output: Path) -> list[Path]:
    """The files that were named, and those in the folders that were, apart from extras and an earlier result."""
    paths: list[Path] = []
    for path in map(Path, expand_patterns(given)):
        if path.is_dir() and not is_zarr(path):
            maps = (file for file in find_files(path, LABEL_SUFFIXES) if read_kind(file) not in EXTRAS)
            paths += [file for file in maps if file.resolve() != output.resolve()]
        else:
            paths.append(path)
    if not paths:
        raise ValueError(f"there is no label file in {', '.join(given)}")
    return paths


class Members:
    """The maps of some files. Several stacks give a map each; otherwise each plane is one."""

    def __init__(self, paths: Sequence[Path], reading: Reading) -> None:
        files = [load_labels(path, reading) for path in paths]
        files = [_in_order_of(files[0].grid, file) for file in files]
        self._codings = [file.coding for file in files]
        are_stacks = len(files) > 1 and all(
            file.values.ndim > 2 and not file.coding.alternatives for file in files
        )
        n_axes = files[0].values.ndim if are_stacks else 2
        shape = files[0].values.shape[-n_axes:]
        placed = next((at for at, file in enumerate(files) if file.grid.georeference), 0)
        grid = files[placed].grid
        for path, file in zip(paths, files, strict=True):
            own = file.values.shape if are_stacks else file.values.shape[-2:]
            if own != shape:
                raise ValueError(f"{path} has shape {own} but {paths[0]} has {shape}; pass maps of one image")
            _check_place(path, file.grid, paths[placed], grid)
        self.maps = [member for file in files for member in file.values.reshape(-1, *shape)]
        masks = (
            np.broadcast_to(True if file.valid is None else file.valid, file.values.shape) for file in files
        )
        self._valid = [valid for mask in masks for valid in mask.reshape(-1, *shape)]
        self.grid = replace(grid, shape=shape, axes=grid.axes[-n_axes:])
        # Ids that were given plane by plane mean nothing from one plane to the next.
        numbered = (coding for coding in self._codings if coding.regions or coding.objects)
        by_plane = any(coding.as_written and coding.ndim != 3 for coding in numbered)
        self.ndim = 3 if "Z" in self.grid.axes and not by_plane else 2

    @property
    def are_own_classes(self) -> bool:
        """Whether all are class outputs of gpuseg."""
        return all(coding.as_written and not (coding.regions or coding.objects) for coding in self._codings)

    @property
    def are_objects(self) -> bool:
        """Whether some are known to number objects on a background of 0, and the others may."""
        has_regions = any(coding.regions for coding in self._codings)
        return any(coding.objects for coding in self._codings) and not has_regions

    def legend(self) -> Legend:
        """Of all the classes, shown as the first file that has each shows it."""
        values = np.unique(np.concatenate([distinct(member) for member in self.maps]))
        classes = tuple(values[values >= 0].tolist())
        first = self._codings[0]
        palette = {value: colour for value, colour in first.palette.items() if first.kind == "numbers"}
        names = {value: name for coding in reversed(self._codings) for value, name in coding.names.items()}
        return Legend(classes, Legend.of(classes).colours or first.kind == "colours", palette, names=names)

    def fuse(self, **options: Any) -> tuple[np.ndarray, int, float]:
        """The consensus of each plane or volume, the number of all its regions, and its mean ANMI.

        A pixel has data where at least half of the members, by weight, have.
        """
        labels = np.empty(self.grid.shape, np.int32)
        votes = _shares(options.get("weights"), len(self.maps))
        classes = bool(options.get("classes"))
        results = []
        for index in np.ndindex(self.grid.shape[: -self.ndim]):
            maps = [member[index] for member in self.maps]
            valid = [own[index] for own in self._valid]
            mask = None
            if not all(own.all() for own in valid):
                present = sum(vote * own for vote, own in zip(votes, valid, strict=True))
                mask = np.greater_equal(present, _HALF)
                maps = (_filled_classes if classes else _filled_regions)(maps, valid, votes, mask)
            result = fuse(maps, mask=mask, **options)
            labels[index] = result.labels
            if classes and mask is not None:
                labels[index][~mask] = -1  # 0 may be a class.
            results.append((result.n_regions, result.anmi))
        return labels, sum(count for count, _ in results), float(np.mean([anmi for _, anmi in results]))

    def objects_among(self, regions: np.ndarray, weights: Sequence[float] | None) -> np.ndarray:
        """The fused ``regions`` that lie mostly on the members' objects, numbered on from plane to plane."""
        objects = np.empty_like(regions)
        n_objects = 0
        for index in np.ndindex(self.grid.shape[: -self.ndim]):
            ids = regions[index]
            covered = [np.bincount(ids.ravel(), member[index].ravel() > 0) for member in self.maps]
            seen = [np.bincount(ids.ravel(), own[index].ravel()) for own in self._valid]
            is_object = 2 * np.average(covered, axis=0, weights=weights) > np.average(
                seen, axis=0, weights=weights
            )
            is_object[0] = False
            numbers = (n_objects + is_object.cumsum()) * is_object
            numbers[0] = -1
            objects[index] = numbers[ids]
            n_objects += int(is_object.sum())
        return objects


def _shares(weights: Sequence[float] | None, n_members: int) -> np.ndarray:
    votes = as_votes(weights, n_members)
    shares = np.array(votes if weights is None else weights, float)
    return shares / shares.sum()


def _filled_classes(
    maps: list[np.ndarray], valid: list[np.ndarray], votes: np.ndarray, mask: np.ndarray
) -> list[np.ndarray]:
    """Where a member has no data within ``mask``, it gives the class that most of the others give."""
    gaps = mask & ~np.logical_and.reduce(valid)
    said = np.array([member[gaps] for member in maps])
    say = votes[:, None] * np.array([own[gaps] for own in valid])
    support = np.array([(say * (said == own)).sum(axis=0) for own in said]) * (say > 0)
    commonest = np.zeros(mask.shape, said.dtype)
    commonest[gaps] = np.take_along_axis(said, support.argmax(axis=0)[None], axis=0)[0]
    return [np.where(own, member, commonest) for member, own in zip(maps, valid, strict=True)]


def _filled_regions(
    maps: list[np.ndarray], valid: list[np.ndarray], votes: np.ndarray, mask: np.ndarray
) -> list[np.ndarray]:
    """Where a member has no data within ``mask``, it follows the weightiest that has, so that gaps draw no outlines."""
    ids = [np.unique(member, return_inverse=True)[1].reshape(mask.shape) for member in maps]
    filled = [member.copy() for member in ids]
    for member, own in zip(filled, valid, strict=True):
        gaps = mask & ~own
        for other in np.argsort(-votes, kind="stable"):
            if (taken := gaps & valid[other]).any():
                member[taken] = _counterparts(ids[other], member, own & valid[other])[ids[other][taken]]
                gaps &= ~taken
    return filled


def _counterparts(theirs: np.ndarray, ours: np.ndarray, shared: np.ndarray) -> np.ndarray:
    """For each of their ids, ours that overlaps it most within ``shared``, or else a new one."""
    n_ours = int(ours.max()) + 1
    pairs, sizes = np.unique(theirs[shared] * n_ours + ours[shared], return_counts=True)
    their_ids, our_ids = np.divmod(pairs[np.argsort(-sizes, kind="stable")], n_ours)
    found, largest = np.unique(their_ids, return_index=True)
    table = n_ours + np.arange(theirs.max() + 1)
    table[found] = our_ids[largest]
    return table


def _in_order_of(grid: Grid, file: LabelFile) -> LabelFile:
    """A scan's labels with their voxels in the order of ``grid``, where the affines say that it differs."""
    if not (grid.affine and file.grid.affine):
        return file

    def turned(array: np.ndarray) -> np.ndarray:
        placed = on_grid(LabelSource(file.grid, from_array(array)), grid)
        return array if placed is None else placed.decode(placed.bounds)[0]

    return replace(file, values=turned(file.values), valid=None if file.valid is None else turned(file.valid))


def _check_place(path: Path, grid: Grid, first_path: Path, first: Grid) -> None:
    own = grid.georeference and grid.georeference.transform
    theirs = first.georeference and first.georeference.transform
    if own and theirs and not np.allclose(own, theirs, rtol=1e-9, atol=1e-3 * np.hypot(own[0], own[1])):
        raise ValueError(f"{os.fspath(path)} lies on another grid than {first_path}; pass maps of one image")
    if len({_code_of(crs_of(grid)), _code_of(crs_of(first))} - {None}) > 1:
        raise ValueError(
            f"{os.fspath(path)} has another projection than {first_path}; pass maps of one image"
        )


def _code_of(crs: str | None) -> int | None:
    """Programs word one projection in many ways."""
    if not crs:
        return None
    from rasterio.crs import CRS

    return CRS.from_wkt(crs).to_epsg()
