"""The public face of learned objects."""

import functools
import itertools
import os
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Self

import numpy as np

from gpuseg.backends import Array, Backend, Device, resolve
from gpuseg.classifier.conventions import Estimator
from gpuseg.classifier.estimator import PixelClassifier
from gpuseg.classifier.inputs import as_bands, training_examples
from gpuseg.classifier.model import Model
from gpuseg.classifier.storage import load_model
from gpuseg.core.arguments import check_out, whole_number
from gpuseg.core.axes import ChannelAxis
from gpuseg.core.box import Box, PerAxis
from gpuseg.core.source import Source
from gpuseg.execute.jobs import run_jobs
from gpuseg.objects.learned import ByModel, admit_if_near
from gpuseg.objects.lessons import read_lessons
from gpuseg.objects.pipeline import Objects, find_objects
from gpuseg.objects.priors import PRIORS
from gpuseg.objects.selection import judge_by
from gpuseg.objects.zones import ZONES

_SETTING_LIMITS = {"sigma": 16, "depth_limit": 1024, "small_size": 1e18}


class ObjectSegmenter(Estimator):
    """Learns from masks that number their objects, and numbers the objects of other images.

    A :class:`PixelClassifier` learns how deep in its object each pixel lies. A watershed cuts that depth into
    fragments, one forest joins them, and another chooses the objects among all that this offers.

    Parameters
    ----------
    ndim : {2, 3}
        With 3, objects are solids. With 2, a volume is taken plane by plane.
    normalize : {"auto", "fixed", "image"}
        As for :class:`PixelClassifier`.
    random_state : int or None
        On the CPU, one seed gives one model.
    device : {"auto", "cpu", "cuda", "cuda:N"}
        Where it runs.
    threads : int, optional
        The number of CPU threads; by default, one for each core.

    Attributes
    ----------
    report_ : dict
        That of the pixel classifier, and ``"n_objects"``.
    n_channels_, bands_, spacing_, unit_, normalize_
        As for :class:`PixelClassifier`.

    Examples
    --------
    >>> import numpy as np, gpuseg
    >>> y, x = np.mgrid[:64, :64]
    >>> inside = np.hypot(y % 16 - 8, x % 16 - 8) < 6
    >>> mask = inside * (1 + y // 16 * 4 + x // 16)
    >>> image = inside + np.random.default_rng(0).normal(0, 0.1, (64, 64))
    >>> int(gpuseg.ObjectSegmenter().fit(image, mask).predict(image).max())
    16
    """

    def __init__(
        self,
        *,
        ndim: int = 2,
        normalize: str = "auto",
        random_state: int | None = 0,
        device: Device = "auto",
        threads: int | None = None,
    ) -> None:
        self.ndim = ndim
        self.normalize = normalize
        self.random_state = random_state
        self.device = device
        self.threads = threads

    def fit(
        self,
        images: Any,
        masks: Any,
        *,
        channel_axis: ChannelAxis = "auto",
        empty: str | None = None,
        spacing: Any = None,
        unit: str | None = None,
        bands: Sequence[int] | None = None,
    ) -> Self:
        """Train on one image or volume and its mask, or on any number of them.

        Parameters
        ----------
        images : array with or without channels, or an iterable of them
            Their labelled parts are held in memory.
        masks : array of whole numbers with one value for each pixel, or an iterable of them
            0 is the background, objects that touch have different numbers, and negative pixels are unlabelled.
        channel_axis, empty, spacing, unit, bands
            As for :meth:`PixelClassifier.fit`.
        """
        from gpuseg.objects.training import train

        ndim = whole_number(self.ndim, "ndim", 2, 3)
        seed = None if self.random_state is None else whole_number(self.random_state, "random_state", 0)
        bands = as_bands(bands)
        examples = training_examples(
            images, masks, ndim=ndim, channel_axis=channel_axis, spacing=spacing, bands=bands
        )
        resolve(self.device, self.threads)
        host = resolve("cpu", self.threads)
        lessons = read_lessons(host, examples, ndim, skip_empty=empty == "unlabelled")
        stack = PixelClassifier((), **self.get_params())
        images = [lesson.image for lesson in lessons]
        stack.fit(images, [lesson.zones for lesson in lessons], empty=empty, unit=unit, bands=bands)
        return self._adopt(train(host, lessons, stack, np.random.default_rng(seed)))

    def predict(
        self,
        image: Any,
        *,
        channel_axis: ChannelAxis = "auto",
        on_shift: str | None = None,
        spacing: Any = None,
        tile: int | None = None,
        out: Any = None,
    ) -> Array:
        """The object of each pixel: int32 from 1 up, 0 for the background, and -1 where there is no data.

        The options are those of :meth:`PixelClassifier.predict`, but without ``on_shift`` a moderate shift is
        matched, and only a large one refused. Objects that cross tiles are whole, and the result does not depend
        on ``tile``. In a stack of planes or volumes, the numbers run on from one to the next.
        """
        source = self._source(image, channel_axis)
        check_out(out, source.shape, image)
        tile = None if tile is None else whole_number(tile, "tile", 1)
        return self._find(*self._method(source, on_shift, spacing), tile).whole(out)

    def predict_many(
        self,
        images: Iterable[Any],
        *,
        channel_axis: ChannelAxis = "auto",
        on_shift: str | None = None,
        spacing: Any = None,
    ) -> Iterator[Array]:
        """The objects of any iterable of images of any sizes: lazily and in order."""
        self.to_model()
        sources = (self._source(image, channel_axis) for image in images)
        limit = resolve(self.device, self.threads, many=True).grain.tile_side ** 2

        def results() -> Iterator[Array]:
            for is_small, group in itertools.groupby(sources, lambda source: source.bounds.size <= limit):
                if is_small:
                    yield from self._side_by_side(group, on_shift, spacing)
                else:
                    yield from (self.predict(source, on_shift=on_shift, spacing=spacing) for source in group)

        return results()

    def predict_boxes(
        self, source: Source, chunks: PerAxis, *, on_shift: str | None = None, spacing: Any = None
    ) -> Iterator[tuple[Box, Array]]:
        """For gpuseg's own pipelines: each box of a grid of ``chunks`` with its labels, in raster order."""
        yield from self._find(*self._method(self._source(source, "auto"), on_shift, spacing)).boxes(chunks)

    @classmethod
    def load(
        cls, path: str | os.PathLike[str], *, device: Device = "auto", threads: int | None = None
    ) -> Self:
        """A saved model, for any device. The file holds no code; a damaged or newer one is a ValueError."""
        return cls.from_model(
            load_model(path, "objects"), device=device, threads=threads, name=os.fspath(path)
        )

    @classmethod
    def from_model(
        cls, model: Model, *, device: Device = "auto", threads: int | None = None, name: str = "the model"
    ) -> Self:
        """For gpuseg's own pipelines: the inverse of :meth:`to_model`."""
        if not _is_whole(model):
            raise ValueError(f"{name} is damaged: it lacks a part of a model of objects")
        return cls(ndim=model.ndim, device=device, threads=threads)._adopt(model)

    def _adopt(self, model: Model) -> Self:
        self._stack = PixelClassifier.from_model(model)
        return super()._adopt(model)

    def _method(
        self, source: Source, on_shift: str | None, spacing: Any, *, many: bool = False
    ) -> tuple[Backend, ByModel]:
        model = self.to_model()
        self._stack.set_params(device=self.device, threads=self.threads)
        ready = functools.partial(
            self._stack.predictor, ["probabilities"], spacing=spacing, like=source, many=many
        )
        predictor = ready(on_shift=on_shift or "refuse")
        image = (
            predictor.check(source) if on_shift else admit_if_near(predictor, ready(on_shift="match"), source)
        )
        backend = predictor.backend
        if backend.describe() not in self._on_devices:
            with backend.active():
                small_size = model.settings["small_size"]
                judges = [judge_by(backend, name, model.learners[name], small_size) for name in PRIORS]
            self._on_devices[backend.describe()] = judges
        return backend, ByModel(predictor, image, *self._on_devices[backend.describe()])

    def _find(self, backend: Backend, method: ByModel, tile: int | None = None) -> Objects:
        source = method.image.source
        return find_objects(backend.for_inputs(source), method, source.shape, tile)

    def _side_by_side(self, sources: Iterable[Source], on_shift: str | None, spacing: Any) -> Iterator[Array]:
        def take(source: Source) -> ByModel:
            # A copy, since the caller may reuse its buffer for the next.
            with resolve(self.device, self.threads, source, many=True).active():
                copy = source.copy()
            return self._method(copy, on_shift, spacing, many=True)[1]

        def work(worker: Backend, method: ByModel) -> Array:
            return self._find(worker, method).whole()

        methods = map(take, sources)
        for first in methods:
            done = run_jobs(first.predictor.backend, work, itertools.chain([first], methods))
            yield from (labels for _, labels in done)


def _is_whole(model: Model) -> bool:
    return (
        all(name in model.learners and len(model.learners[name].forest.bias) == 2 for name in PRIORS)
        and all(isinstance(model.settings.get(name), float) for name in _SETTING_LIMITS)
        and all(0 < model.settings[name] <= limit for name, limit in _SETTING_LIMITS.items())
        and set(model.classes.tolist()) <= set(ZONES)
        and isinstance(model.report.get("n_objects"), int)
    )
