"""Image and mask files as training examples, read only where they are asked for."""

import threading
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path

from gpuseg.backends import Array
from gpuseg.core.box import Box
from gpuseg.core.source import Source
from gpuseg.files.errors import PathLike
from gpuseg.files.grid import Grid, Reading
from gpuseg.files.images import open_image
from gpuseg.files.masks import MaskSet
from gpuseg.files.pairs import find_pairs

_Opener = Callable[[], AbstractContextManager[Source]]


class Examples:
    """The ``images`` and ``masks`` for ``fit``, from two folders or files. One of each is open at a time."""

    def __init__(
        self,
        images: PathLike,
        masks: PathLike,
        reading: Reading,
        *,
        ignore: list[str] | None = None,
        field: str | None = None,
        mask_series: int | str | None = None,
        ndim: int = 2,
        objects: bool = False,
        threads: int = 1,
        say: Callable[[str], object] = print,
    ) -> None:
        bands: dict[Path, tuple[int, ...]] = {}
        empty_bands: dict[Path, tuple[int, ...]] = {}

        def grid_of(path: Path, reading: Reading) -> Grid:
            with open_image(path, reading) as image:
                bands[path] = image.bands
                empty_bands[path] = image.left_out
                return image.grid

        found = find_pairs(
            images, masks, grid_of, reading, field=field, mask_series=mask_series, volumes=ndim == 3
        )
        for path in found.lone_images:
            say(f"left out: {path} has no mask")
        for path in found.lone_masks:
            say(f"left out: {path} has no image")
        if not found.pairs:
            raise ValueError(f"no image in {images} has a mask of the same name in {masks}")
        mask_set = MaskSet(found.pairs, ignore, objects=objects, threads=threads)
        self.pairs = mask_set.pairs
        self.legend = mask_set.legend
        self.ignore = () if mask_set.is_settled else None
        """For ``PixelClassifier``. The masks come with -1 for what is ignored."""
        for note in mask_set.notes:
            say(note)
        mask_set.check()

        # Whether a fourth band is alpha is a guess for each file. Where some have it as a band, all have.
        counts = {len(bands[pair.image]) + len(empty_bands[pair.image]) for pair in self.pairs}
        n_channels = max(counts) if max(counts) - min(counts) == 1 else None
        self.bands = reading.bands
        """The bands that a model has to remember."""
        if left_out := {band for pair in self.pairs for band in empty_bands[pair.image]}:
            self.bands = tuple(band for band in range(1, max(counts) + 1) if band not in left_out)
            say(f"left out: bands with no data anywhere in an image: {', '.join(map(str, sorted(left_out)))}")
        reading = replace(reading, bands=self.bands)
        self.unit = next((pair.grid.unit for pair in self.pairs if pair.grid.spacing), None)
        """Of every image's spacing."""
        self._image_slot = _Slot()
        self._mask_slot = _Slot()
        self.images: list[Source] = []
        self.masks: list[Source] = []
        for pair in self.pairs:
            own = replace(reading, axes=pair.axes or reading.axes)
            opener = partial(open_image, pair.image, own, n_channels=n_channels, threads=threads)
            image = _FileSource(self._image_slot, opener)
            image.spacing = image.spacing and pair.grid.spacing_in(self.unit)
            image.unit = self.unit
            self.images.append(image)
            self.masks.append(_FileSource(self._mask_slot, partial(mask_set.open, pair)))

    def close(self) -> None:
        self._image_slot.close()
        self._mask_slot.close()


class _Slot(ExitStack):
    """Holds one file open, since opening a stack goes through all of its pages."""

    def __init__(self) -> None:
        super().__init__()
        self.lock = threading.Lock()
        self._held: tuple[_Opener, Source] | None = None

    def source(self, opener: _Opener) -> Source:
        if self._held is None or self._held[0] is not opener:
            self.close()
            self._held = opener, self.enter_context(opener())
        return self._held[1]

    def close(self) -> None:
        self._held = None
        super().close()


class _FileSource(Source):
    """A file that is opened again whenever another has taken its slot."""

    def __init__(self, slot: _Slot, opener: _Opener) -> None:
        self._slot = slot
        self._opener = opener
        self.describe_like(slot.source(opener))

    def read(self, box: Box) -> Array:
        with self._slot.lock:
            return self._slot.source(self._opener).read(box)
