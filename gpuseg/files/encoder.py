"""From the arrays of a pipeline to the samples of an output."""

from dataclasses import dataclass

import numpy as np

from gpuseg.core.box import Box
from gpuseg.files import finding
from gpuseg.files.errors import Refusal
from gpuseg.files.grid import Grid
from gpuseg.files.label_codes import LabelCode, class_code, region_code
from gpuseg.files.legend import Legend


@dataclass(frozen=True)
class Encoder:
    """The ids of regions and objects stay as they are, since their type is known only at the end."""

    kind: str
    dtype: np.dtype
    channels: tuple[int, ...] = ()
    code: LabelCode | None = None
    classes: tuple[str, ...] = ()

    @classmethod
    def of(cls, kind: str, legend: Legend | None, suffix: str, grid: Grid) -> "Encoder":
        is_png = suffix == ".png"
        if kind == "overlay":
            return cls(kind, np.dtype(np.uint8), (3,))
        if kind == "probabilities":
            if legend is None:
                raise ValueError("legend is None; probabilities need the classes of their channels")
            names = tuple(map(legend.name, legend.classes))
            return cls(kind, np.dtype(np.float32), (len(names),) if len(names) > 1 else (), classes=names)
        if kind != "labels":
            return cls(kind, np.dtype(np.uint16 if is_png else np.float32))
        if legend is None:
            return cls(kind, np.dtype(np.int32))
        one_sample = grid.georeference is not None or suffix not in finding.TIFF_SUFFIXES
        code = class_code(legend, not is_png, one_sample)
        return cls(kind, code.dtype, code.encode(np.array([-1])).shape[1:], code)

    def __call__(self, box: Box, array: np.ndarray) -> np.ndarray:
        given = box.shape if self.kind == "labels" else box.shape + self.channels
        if array.shape not in (given, (*given, 1)):
            raise ValueError(f"the {self.kind} have shape {array.shape}, where their box needs {given}")
        array = array.reshape(given)
        if self.kind == "labels":
            if array.dtype.kind not in "biu":
                raise TypeError(f"labels has dtype {array.dtype}; pass whole numbers")
            return array if self.code is None else self.code.encode(array)
        if self.dtype == np.uint16:
            return (np.fmin(np.fmax(array, 0), 1) * np.float32(65535) + 0.5).astype(np.uint16)  # NaN is 0.
        return array.astype(self.dtype, casting="safe" if self.kind == "overlay" else "unsafe", copy=False)


def object_code(low: int, high: int, is_png: bool) -> LabelCode:
    """Plain numbers, with 0 for the background and -1 for no data, which in a PNG wraps round to the largest."""
    has_gaps = low < 0
    if low < -1:
        raise Refusal(f"the objects have the id {low}; number them from 1, with -1 for no data")
    if is_png and high >= 0xFFFFFF:
        raise Refusal(f"a PNG cannot hold the id {high:,}; save the input as a TIFF")
    if is_png and high > 0xFFFF - has_gaps:
        return LabelCode("packed", np.dtype(np.uint8), False, 0xFFFFFF)
    if is_png and has_gaps:
        return LabelCode("numbers", np.dtype(np.uint16), False, 0xFFFF)
    return LabelCode("numbers", region_code(low, high, True).dtype, False, -1)
