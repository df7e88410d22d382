"""The scribbles that LABKIT saves: a ``.labeling`` file, or a TIFF with a ``.labels`` file beside it."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np

from gpuseg.core.box import Box
from gpuseg.core.source import AXES
from gpuseg.files.errors import PathLike
from gpuseg.files.grid import Grid
from gpuseg.files.label_source import Coding, Decoded, LabelSource

LABKIT_SUFFIX = ".labeling"


def read_labeling(path: PathLike) -> LabelSource:
    """JSON that lists the pixels of each label, as x, y and then z or t. A pixel with two labels has none."""
    labeling = json.loads(Path(path).read_bytes())
    corner = np.array(labeling["interval"]["min"][::-1])
    shape = tuple((np.array(labeling["interval"]["max"][::-1]) - corner + 1).tolist())
    names = dict(enumerate(labeling["labels"], 1))
    pixels = {
        value: np.array(labeling["labels"][name], np.int64).reshape(-1, len(shape))[:, ::-1] - corner
        for value, name in names.items()
    }
    colours = labeling.get("colors", {})
    palette = {value: int(colours[name].lstrip("#"), 16) for value, name in names.items() if name in colours}

    def decode(box: Box) -> Decoded:
        values = np.zeros(box.shape, np.int32)
        for value, points in pixels.items():
            inside = ((points >= box.start) & (points < box.stop)).all(axis=1)
            places = tuple((points[inside] - box.start).T)
            values[places] = np.where(values[places] == 0, value, -1)
        missing = values <= 0
        values[missing] = -1
        return values, missing

    return LabelSource(Grid(shape, AXES[-len(shape) :]), decode, Coding("names", palette, names))


def with_label_sets(labels: LabelSource, path: PathLike) -> LabelSource:
    """If a ``.labels`` file lies beside ``path``, each value stands for the set of labels that it lists."""
    sidecar = Path(f"{path}.labels")
    if not sidecar.is_file():
        return labels
    sets = json.loads(sidecar.read_bytes())["labelSets"]
    names = dict(enumerate(sorted({name for members in sets for name in members}), 1))
    numbers = {name: number for number, name in names.items()}
    table = {value: numbers[members[0]] if len(members) == 1 else -1 for value, members in enumerate(sets)}
    return replace(labels.translated(table), coding=Coding("names", names=names))
