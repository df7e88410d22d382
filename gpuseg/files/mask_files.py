"""Opening a mask of any kind on the grid of its image."""

from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from gpuseg.core.census import WHITE, block_boxes, tally
from gpuseg.core.masks import UNLABELLED
from gpuseg.files.errors import Refusal
from gpuseg.files.grid import Grid, Reading
from gpuseg.files.label_source import LabelSource
from gpuseg.files.labels import open_stored
from gpuseg.files.placing import NoOverlap, on_grid
from gpuseg.files.vectors import is_vector, open_vectors


@dataclass(frozen=True, eq=False)
class Mask:
    """A mask file, and the image that it belongs to."""

    path: Path
    image: Path
    grid: Grid
    """Of the image."""
    readings: tuple[Reading, ...] = (Reading(),)
    """The ways to read the file. The first that fits the image is taken."""
    field: str | None = None
    downsample: float = 1.0
    """How much smaller the image is than the first level of its pyramid."""
    shared: bool = False
    """Whether the file serves several images, and so need not overlap this one."""

    @contextmanager
    def open(self, objects: bool = False, zero_is_data: bool = False) -> Iterator[LabelSource]:
        """The stored values. With ``zero_is_data``, a no-data value of 0 and the space around polygons are 0.

        The ids of ``objects`` are plain numbers on a background of 0, whatever colours they are shown in.
        """
        zero_is_data |= objects
        with ExitStack() as stack:
            try:
                if is_vector(self.path):
                    outside = 0 if zero_is_data else -1
                    labels = open_vectors(
                        self.path,
                        self.grid,
                        self.field,
                        objects=objects,
                        outside=outside,
                        downsample=self.downsample,
                    )
                else:
                    labels = self._open_raster(stack, zero_is_data)
            except NoOverlap:
                raise NoOverlap(
                    f"{self.path} does not overlap {self.image}; check that they show the same place, and that "
                    "each names its projection rightly"
                ) from None
            except Refusal as error:
                raise ValueError(f"{self.path}: {error}") from None
            yield as_ids(labels) if objects else labels

    def _open_raster(self, stack: ExitStack, zero_is_data: bool) -> LabelSource:
        readings = list(self.readings)
        if len(self.grid.shape) > 2:
            readings.append(Reading("ZYX"))  # napari saves three or four planes as if they were colours.
        errors = []
        shapes = []
        for reading in readings:
            try:
                stored = stack.enter_context(open_stored(self.path, reading, zero_is_data))
            except ValueError as error:
                errors.append(error)
                continue
            if placed := on_grid(stored, self.grid):
                return placed
            if stored.coding.alternatives and stored.shape[1:] == self.grid.shape:
                return stored
            shapes.append(stored.shape)
            stack.close()
        if not shapes:
            raise errors[len(self.readings) - 1]
        raise ValueError(
            f"{self.path} has shape {shapes[0]} but {self.image} has {self.grid.shape}; "
            + _remedy(shapes[0], self.grid.shape)
        )


def as_ids(labels: LabelSource) -> LabelSource:
    """Palette indices and colours as the ids of objects. Their background is index 0, or black, white or clear."""
    if labels.coding.kind == "colours" and 0 not in labels.held_values():
        pixels: Counter[int] = Counter()
        for box in block_boxes(labels):
            pixels.update(tally(labels.decode(box)[0]))
        labels = labels.translated({WHITE if pixels[WHITE] >= pixels[UNLABELLED] else UNLABELLED: 0})
    return replace(labels, coding=replace(labels.coding, kind="numbers", palette={}, names={}))


def _remedy(mask: tuple[int, ...], image: tuple[int, ...]) -> str:
    if sorted(mask) == sorted(image):
        return "it seems to be transposed or turned, so save it with the axes of its image"
    if mask == image[1:] and len(image) <= 4:
        return f"if the first axis of the image holds channels, pass --axes C{'ZYX'[-len(mask) :]}"
    if len(mask) == len(image) and mask[-2:] != image[-2:]:
        scale = mask[-1] / image[-1]
        if abs(mask[-2] - scale * image[-2]) <= max(scale, 1):
            return f"it seems to have been resized by {scale:.3g}, so export it at the size of its image"
    return "a mask needs one value for each pixel of its image"
