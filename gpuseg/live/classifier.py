"""The public face of live training."""

import functools
import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import CancelledError
from typing import Any

import numpy as np

from gpuseg.backends import Array, Device, resolve
from gpuseg.classifier.estimator import PixelClassifier
from gpuseg.classifier.extraction import Extractor, stacks_in
from gpuseg.classifier.forms import extend_form
from gpuseg.classifier.inputs import read_excerpts
from gpuseg.classifier.presets import PRESETS
from gpuseg.classifier.zoom import NO_ZOOM, Spacing, find_zoom
from gpuseg.core.arguments import ignored_values, whole_number
from gpuseg.core.axes import ChannelAxis
from gpuseg.core.box import Box
from gpuseg.core.masks import MAX_CLASSES
from gpuseg.core.source import Source, as_source
from gpuseg.features.catalogue import features_for
from gpuseg.features.planes import measure_scaling
from gpuseg.live.cache import FeatureCache
from gpuseg.live.learner import QuickLearner
from gpuseg.live.painted import PaintedImage
from gpuseg.live.scribbles import Scribbles

Window = tuple[slice, ...]
_HOST_BUDGET = 2 << 30


class LiveClassifier:
    """Keeps the features of an image, and learns from its scribbles again each time that they change.

    Any thread may call it. A call that is under way when a newer round starts ends with
    ``concurrent.futures.CancelledError``.

    Parameters
    ----------
    image : (H, W) or (Z, H, W) array, with or without channels
        It may be lazy, and larger than memory: only the tiles that are painted or labelled are read. It must not
        change while it is open.
    ignore : int or sequence of int
        The values of the scribbles that mean "unlabelled", as negative values always do.
    ndim : {2, 3}
        With 2, a volume is taken plane by plane.
    spacing, channel_axis, device, threads
        As in :class:`PixelClassifier`.
    memory : int, optional
        The bytes of features to keep: by default 2 GiB, or half of what a GPU has free.

    Examples
    --------
    >>> import numpy as np, skimage.data, gpuseg
    >>> live = gpuseg.LiveClassifier(skimage.data.coins())
    >>> scribbles = np.zeros((303, 384), np.uint8)
    >>> scribbles[[5, 90, 160, 230], :] = 1
    >>> scribbles[55, 30:60] = scribbles[125, 260:285] = 2
    >>> live.update(scribbles, window=np.s_[:100, :200]).shape
    (100, 200)
    >>> live.finish().classes_.tolist()
    [1, 2]
    """

    def __init__(
        self,
        image: Any,
        ignore: int | Sequence[int] = 0,
        *,
        ndim: int = 2,
        spacing: Any = None,
        channel_axis: ChannelAxis = "auto",
        memory: int | None = None,
        device: Device = "auto",
        threads: int | None = None,
    ) -> None:
        self._ignore = ignored_values(ignore)
        self._ndim = whole_number(ndim, "ndim", 2, 3)
        self._settings: dict[str, Any] = {"ndim": ndim, "device": device, "threads": threads}
        source = self._as_source(image, spacing, channel_axis)
        self._backend = backend = resolve(device, threads, source, many=True)
        if memory is None:
            memory = backend.free_bytes() // 2 if backend.grain.has_own_memory else _HOST_BUDGET
        self._memory = whole_number(memory, "memory", 0)
        self._lock = threading.RLock()
        self._round = object()
        self._images: list[PaintedImage] = []
        self._form: Any = None
        self._learner: QuickLearner | None = None
        self.open(image, spacing=spacing, channel_axis=channel_axis)

    def open(
        self, image: Any, scribbles: Any = None, *, spacing: Any = None, channel_axis: ChannelAxis = "auto"
    ) -> None:
        """Go on to another image, or back to the same object again. The strokes on every image count."""
        with self._lock, self._backend.active():
            painted = next((own for own in self._images if own.given is image), None)
            if painted is None:
                source = self._as_source(image, spacing, channel_axis)
                self._form, conversion = extend_form(self._backend, self._form, source, "image")
                painted = PaintedImage(image, source, conversion, self._zoom(source))
                self._images.append(painted)
            self._current = painted
            if scribbles is not None:
                painted.scribbles = self._as_scribbles(scribbles)

    def update(self, scribbles: Any, window: Window | None = None) -> Array:
        """Train again, and label the ``window`` (slices) or everything: int32, with -1 where there is no data."""
        this_round = self._learn(scribbles)
        box = self._as_box(window)
        backend = self._backend.for_inputs(self._current.source)
        with backend.active():
            labels = (backend.xp if backend.results_on_gpu else np).empty(box.shape, np.int32)
            for part, values, _ in self._sweep(this_round, self._current, box, box):
                labels[part.within(box).slices] = values
        return labels

    def learn(self, scribbles: Any = None) -> None:
        """Train again: on the open image's ``scribbles``, an array or :class:`Scribbles`, and those of the others."""
        self._learn(scribbles)

    def sweep(
        self, window: Window | None = None, *, first: Window | None = None
    ) -> Iterator[tuple[Window, Array, Array]]:
        """The slices, labels and uncertainty of each tile of ``window``, from those in ``first`` outwards.

        Uncertainty is float32, from 0 for a sure class to 1 where all classes are as likely.
        """
        if self._learner is None:
            raise ValueError("nothing has been learnt yet; call learn or update first")
        parts = self._sweep(self._round, self._current, self._as_box(window), self._as_box(first or window))
        return ((box.slices, labels, uncertainty) for box, labels, uncertainty in parts)

    def cancel(self) -> None:
        """End the round that is under way."""
        self._round = object()

    def finish(self, **options: Any) -> PixelClassifier:
        """The whole stack, trained on every image that was painted. ``options`` go to ``fit``."""
        with self._lock:
            painted = [image for image in self._images if image.scribbles.values.size]
            masks = [as_source(_with_blank(image.scribbles), None) for image in painted]
        if not painted:
            raise ValueError("there are no scribbles; pass some to update first")
        model = PixelClassifier(ignore=(), **self._settings)
        return model.fit([image.source for image in painted], masks, **options)

    def _learn(self, scribbles: Any) -> object:
        this_round = self._round = object()
        go_on = functools.partial(self._require_latest, this_round)
        with self._lock, self._backend.active():
            go_on()
            if scribbles is not None:
                self._current.scribbles = self._as_scribbles(scribbles)
            rows: list[np.ndarray] = []
            values: list[int] = []
            for image in self._images:
                own_rows, own_values = image.samples(self._backend, self._cache, go_on)
                rows += own_rows
                values += own_values
            self._learner = QuickLearner.train(
                self._backend, np.array(rows), np.array(values), self._cache.levels, go_on
            )
        return this_round

    def _sweep(
        self, this_round: object, image: PaintedImage, box: Box, first: Box
    ) -> Iterator[tuple[Box, Array, Array]]:
        parts = []
        for step in range(*box.spans[0]) if box.ndim == 4 else [0]:
            planes = image.stacks[step]
            [(_, _, wanted), *_] = stacks_in(image.source, box)
            for tile in self._cache.tiles_in(planes, wanted):
                part = tile.overlap(wanted)
                place = Box((step, *part.start)[-box.ndim :], (step + 1, *part.stop)[-box.ndim :])
                parts.append((_distance(place, first), planes, tile, part, place))
        for distance, planes, tile, part, place in sorted(parts, key=lambda entry: entry[0]):
            with self._lock, self._backend.active():
                self._require_latest(this_round)
                labels, uncertainty = self._classify(image, planes, tile, part, urgent=distance == 0)
            yield place, labels.reshape(place.shape), uncertainty.reshape(place.shape)

    def _classify(self, image: PaintedImage, planes: Any, tile: Box, part: Box, urgent: bool) -> list[Array]:
        """The labels and the uncertainty of ``part`` of a tile."""
        assert self._learner is not None
        backend = self._backend.for_inputs(image.source)
        blocks = [
            block for block in self._cache.blocks(planes, tile, urgent=urgent) if block.box.overlap(part).size
        ]
        results = [backend.xp.empty(part.shape, dtype) for dtype in (np.int32, np.float32)]
        for block, outputs in zip(blocks, backend.share(self._learner.classify, blocks), strict=True):
            common = block.box.overlap(part)
            for result, output in zip(results, outputs, strict=True):
                result[common.within(part).slices] = output[common.within(block.box).slices]
        return [backend.deliver(result) for result in results]

    @functools.cached_property
    def _cache(self) -> FeatureCache:
        """The first image sets the scaling of all."""
        source = self._images[0].source
        pixels = np.concatenate([piece.reshape(-1, source.n_channels) for piece in read_excerpts(source)])
        pixels = pixels[np.isfinite(pixels).all(axis=1)]
        if not len(pixels):
            raise ValueError("image has no pixel with data")
        features = features_for(PRESETS["default"].features, source.n_channels, self._ndim, source.spacing)
        return FeatureCache(
            self._backend, Extractor(features, measure_scaling(pixels)), self._ndim, self._memory
        )

    def _zoom(self, source: Source) -> tuple[float, ...]:
        """What brings the voxels of a volume to the size of the first one's."""
        first = self._images[0].source if self._images else source
        if self._ndim == 2 or not (source.spacing and first.spacing):
            return NO_ZOOM
        return find_zoom(Spacing(source.spacing, source.unit), Spacing(first.spacing, first.unit), "image")

    def _require_latest(self, this_round: object) -> None:
        if this_round is not self._round:
            raise CancelledError("a newer round has started")

    def _as_source(self, image: Any, spacing: Any, channel_axis: ChannelAxis) -> Source:
        if self._ndim == 3 and channel_axis == "auto" and len(getattr(image, "shape", ())) == 3:
            channel_axis = None
        source = as_source(image, channel_axis, spacing)
        if source.ndim < self._ndim:
            raise ValueError(
                f"image is a plane of shape {source.shape}, but ndim is 3; pass a (Z, H, W) volume"
            )
        return source

    def _as_scribbles(self, scribbles: Any) -> Scribbles:
        if not isinstance(scribbles, Scribbles):
            scribbles = Scribbles.from_mask(
                as_source(scribbles, None, name="scribbles"), self._ignore, -1, np.int32
            )
        shape = self._current.source.shape
        if scribbles.shape != shape:
            raise ValueError(
                f"scribbles has shape {scribbles.shape} but the image has {shape}; pass one value per pixel"
            )
        if len(scribbles.classes) > MAX_CLASSES:
            raise ValueError(
                f"scribbles holds {len(scribbles.classes):,} classes, and the limit is {MAX_CLASSES}"
            )
        return scribbles.copy()

    def _as_box(self, window: Window | None) -> Box:
        shape = self._current.source.shape
        slices = () if window is None else np.index_exp[window]
        if len(slices) > len(shape) or not all(isinstance(span, slice) for span in slices):
            raise TypeError(
                f"window is {window!r}; pass a slice for each axis of the image, such as np.s_[:99, 50:]"
            )
        return Box.from_slices(slices, shape)


def _with_blank(scribbles: Scribbles) -> Scribbles:
    """The same strokes, with -1 between them."""
    return Scribbles(scribbles.shape, -1, np.int32) | scribbles


def _distance(box: Box, other: Box) -> int:
    """0 if the boxes meet, and else the most steps between them along an axis."""
    gaps = (max(a - d, c - b) + 1 for (a, b), (c, d) in zip(box.spans, other.spans, strict=True))
    return max(0, *gaps)
