"""The public face of the stack."""

import dataclasses
import functools
import itertools
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, Self

from gpuseg.backends import Array, Device, resolve
from gpuseg.classifier.admission import ON_SHIFT
from gpuseg.classifier.conventions import Estimator
from gpuseg.classifier.empty_planes import EMPTY
from gpuseg.classifier.inputs import as_bands, training_examples
from gpuseg.classifier.model import LEARNERS, NORMALIZATIONS, Evaluator, Model
from gpuseg.classifier.prediction import OUTPUTS, Outputs, Request
from gpuseg.classifier.predictor import Predictor
from gpuseg.classifier.presets import PRESETS, Options
from gpuseg.classifier.storage import load_model
from gpuseg.core.arguments import ignored_values, one_of, whole_number
from gpuseg.core.axes import ChannelAxis


class PixelClassifier(Estimator):
    """Learns classes from labelled pixels, and labels every pixel of other images.

    LightGBM and an RBF support vector machine learn from image features, and XGBoost learns from their
    out-of-fold scores [1]_. It follows scikit-learn's conventions for estimators.

    Parameters
    ----------
    ignore : int or sequence of int, optional
        Mask values that mean "unlabelled", as negative values always do. Pass ``0`` for scribbles on a
        background of zeros, and ``()`` to say that 0 is a class. By default, zeros that look like the
        labelled classes are refused.
    ndim : {2, 3}
        With 3, it learns from volumes and looks along all three axes. With 2, it takes a volume plane by plane.
    normalize : {"auto", "fixed", "image"}
        ``"fixed"`` keeps one scale of intensities from training, and ``"image"`` scales each image by itself,
        as MRI needs. ``"auto"`` takes the second where held-out images show that it is better.
    preset : {"default", "paper"}
        ``"default"`` has multiscale features, and XGBoost goes on from the best blend of the base scores.
        ``"paper"`` has the raw values, a Gabor bank, Canny and Roberts, and XGBoost sees the base
        probabilities alone.
    tune : bool
        Search a grid of each learner's settings on the folds. Training takes several times as long.
    random_state : int or None
        Seeds the choice of samples and folds, and the learners. On the CPU, one seed gives one model.
    device : {"auto", "cpu", "cuda", "cuda:N"}
        Where features are made and predictions run, and where the learners train if their libraries can.
    threads : int, optional
        The number of CPU threads; by default, one for each core.

    Attributes
    ----------
    classes_ : (n_classes,) int32 array
        The class values of the masks, in rising order.
    report_ : dict
        For ``"lightgbm"``, ``"svm"`` and ``"stack"``: the held-out ``"iou"`` of each class, the
        ``"mean_iou"``, and the ``"device"`` that it trained on. ``"meaning"`` says what the scores describe,
        and ``"reliable"`` whether those of each class rest on enough. Other keys describe the training data.
    normalize_ : {"fixed", "image"}
        How it scales intensities.
    colours_ : bool
        Whether the classes are packed 0xRRGGBB colours.
    class_names_, palette_, codes_ : dict
        The name, the 0xRRGGBB colour and the palette index of each class value that was given one.
    n_channels_ : int
        The channels that it reads.
    bands_ : tuple of int or None
        Which channels of an image those are, counted from 1; None for all.
    spacing_ : tuple of float or None
        The size of a training pixel along each of the ``ndim`` axes, if that was known.
    unit_ : str or None
        The unit of ``spacing_``, if that was given.
    feature_names_ : list of str
        A name for each of the :meth:`features`.

    References
    ----------
    .. [1] Faska, Khrissi, Haddouch and El Akkad, "A robust and consistent stack generalized
       ensemble-learning framework for image segmentation", 2023.

    Examples
    --------
    >>> import numpy as np, skimage.data, gpuseg
    >>> image = skimage.data.coins()
    >>> scribbles = np.zeros(image.shape, np.uint8)
    >>> scribbles[[5, 90, 160, 230], :] = 1
    >>> scribbles[55, 30:60] = scribbles[125, 260:285] = scribbles[260, 160:190] = 2
    >>> gpuseg.PixelClassifier(ignore=0).fit(image, scribbles).predict(image).shape
    (303, 384)
    """

    def __init__(
        self,
        ignore: int | Sequence[int] | None = None,
        *,
        ndim: int = 2,
        normalize: str = "auto",
        preset: str = "default",
        tune: bool = False,
        random_state: int | None = 0,
        device: Device = "auto",
        threads: int | None = None,
    ) -> None:
        self.ignore = ignore
        self.ndim = ndim
        self.normalize = normalize
        self.preset = preset
        self.tune = tune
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
        colours: bool = False,
        class_names: Mapping[int, str] | None = None,
        palette: Mapping[int, int] | None = None,
        codes: Mapping[int, int] | None = None,
    ) -> Self:
        """Train on one image or volume and its mask, or on any number of them.

        Parameters
        ----------
        images : (H, W), (Z, H, W) or (T, Z, H, W) array with or without channels, or an iterable of them
            Each is taken once and then let go, so a generator may stream thousands. Of a Zarr, HDF5, Dask or
            memory-mapped array, only the surroundings of the labels are read. Pixels that are not finite have
            no data, and are not trained on.
        masks : array of whole numbers with one value for each pixel, or an iterable of them
            Dense masks or scribbles.
        channel_axis : int, None or "auto"
            The axis of the channels. By default it is the one that the mask lacks.
        empty : {"unlabelled", "background"}, optional
            What images and planes mean whose masks hold only zeros. By default they are background, and are
            refused if they look like those that hold labels.
        spacing : sequence of float, optional
            The size of a pixel, in the order of the axes.
        unit : str, optional
            The unit of ``spacing``, such as ``"µm"``.
        bands : sequence of int, optional
            The channels to use, counted from 1. The model takes them from every image that has them all; one
            that is too short for that, but has just as many, is taken to hold these.
        colours : bool
            Record that the class values are packed 0xRRGGBB colours.
        class_names, palette, codes : dict, optional
            A name, a 0xRRGGBB colour and a palette index for each class value, which output files then carry.
        """
        from gpuseg.classifier.training import train

        one_of(self.ndim, "ndim", (2, 3))
        one_of(self.preset, "preset", tuple(PRESETS))
        one_of(self.tune, "tune", (False, True))
        one_of(self.normalize, "normalize", ("auto", *NORMALIZATIONS))
        one_of(empty, "empty", (*EMPTY, None))
        options = Options(
            ndim=int(self.ndim),
            preset=self.preset,
            ignore=None if self.ignore is None else ignored_values(self.ignore),
            empty=empty,
            normalize=self.normalize,
            tune=bool(self.tune),
            colours=bool(colours),
            seed=None if self.random_state is None else whole_number(self.random_state, "random_state", 0),
        )
        bands = as_bands(bands)
        legend = {
            "class_names": _by_class(class_names, "class_names", lambda name, _: str(name)),
            "palette": _by_class(palette, "palette", functools.partial(whole_number, low=0, high=0xFFFFFF)),
            "codes": _by_class(codes, "codes", functools.partial(whole_number, low=0)),
        }
        examples = training_examples(
            images, masks, ndim=int(self.ndim), channel_axis=channel_axis, spacing=spacing, bands=bands
        )
        first = next(examples, None)
        if first is None:
            raise ValueError("images is empty; pass at least one image and its mask")
        backend = resolve(self.device, self.threads, first.image, many=True)
        is_held = [isinstance(each, list | tuple) or hasattr(each, "shape") for each in (images, masks)]
        model = train(backend, itertools.chain([first], examples), options, streamed=not all(is_held))
        known: dict[str, Any] = {
            name: {value: entries[value] for value in model.classes.tolist() if value in entries}
            for name, entries in legend.items()
        }
        return self._adopt(
            dataclasses.replace(model, bands=bands, unit=str(unit) if unit else model.unit, **known)
        )

    def predict(
        self,
        image: Array,
        *,
        learner: str = "stack",
        on_shift: str = "refuse",
        channel_axis: ChannelAxis = "auto",
        spacing: Any = None,
        tile: int | None = None,
        out: Any = None,
    ) -> Array:
        """The class of each pixel: int32 in the masks' own values, and -1 where there is no data.

        Parameters
        ----------
        image : (H, W), (Z, H, W) or (T, Z, H, W) array, with or without channels
            A Zarr, HDF5 or memory-mapped array is read tile by tile. A Dask array gives a lazy Dask array.
        learner : {"stack", "lightgbm", "svm"}
            The whole stack, or one base learner alone.
        on_shift : {"refuse", "match", "accept"}
            For an image whose gain, offset or order of channels is outside what training covered: raise
            ValueError, undo the difference first, or take the image as it is.
        channel_axis : int, None or "auto"
            The axis of the channels. By default it is the one that has the model's number of them.
        spacing : sequence of float, optional
            The size of a pixel, if it is not that of the training images. Features keep their physical size.
        tile : int, optional
            The longest side of a tile; by default, what fits the memory. The result does not depend on it.
        out : array, optional
            A Zarr, HDF5, memory-mapped or other array that is written chunk by chunk, and returned.
        """
        predictor = self.predictor(
            ["labels"], learner=learner, on_shift=on_shift, spacing=spacing, tile=tile, like=image
        )
        return predictor.whole(self._source(image, channel_axis), out)

    def predict_proba(
        self,
        image: Array,
        *,
        learner: str = "stack",
        on_shift: str = "refuse",
        channel_axis: ChannelAxis = "auto",
        spacing: Any = None,
        tile: int | None = None,
        out: Any = None,
    ) -> Array:
        """(..., n_classes) float32 in the order of ``classes_``; all 0 where there is no data.

        :meth:`predict` gives the class with the highest, and has the same options. They are calibrated on held-out
        pixels, and lean towards a class as far as gave it its true area there.
        """
        predictor = self.predictor(
            ["probabilities"], learner=learner, on_shift=on_shift, spacing=spacing, tile=tile, like=image
        )
        return predictor.whole(self._source(image, channel_axis), out)

    def predict_many(
        self,
        images: Iterable[Array],
        *,
        learner: str = "stack",
        on_shift: str = "refuse",
        channel_axis: ChannelAxis = "auto",
        spacing: Any = None,
    ) -> Iterator[Array]:
        """The labels of any iterable of images of any sizes: lazy, batched and in order."""
        results = self.predict_outputs(
            images,
            ("labels",),
            learner=learner,
            on_shift=on_shift,
            channel_axis=channel_axis,
            spacing=spacing,
        )
        return (result["labels"] for result in results)

    def predict_outputs(
        self,
        images: Iterable[Array],
        outputs: Sequence[str] = OUTPUTS,
        *,
        learner: str = "stack",
        on_shift: str = "refuse",
        channel_axis: ChannelAxis = "auto",
        spacing: Any = None,
    ) -> Iterator[Outputs]:
        """As :meth:`predict_many`, giving a dict of ``outputs`` for each image, all made in one pass.

        ``"confidence"`` is the highest probability, as float32.
        """
        self._check_request(learner, outputs, on_shift)
        sources = (self._source(image, channel_axis) for image in images)

        def results() -> Iterator[Outputs]:
            for first in sources:
                predictor = self.predictor(
                    outputs, learner=learner, on_shift=on_shift, spacing=spacing, like=first, many=True
                )
                yield from predictor.many(itertools.chain([first], sources))

        return results()

    def predict_tiles(
        self,
        source: Any,
        outputs: Sequence[str] = OUTPUTS,
        tile: int = 512,
        *,
        learner: str = "stack",
        on_shift: str = "refuse",
    ) -> Iterator[tuple[int, int, Outputs]]:
        """The top row, left column and ``outputs`` of each ``tile`` x ``tile`` square, in raster order.

        ``source`` is anything with ``shape``, ``dtype`` and slicing by rows and columns, with its channels
        last. The results are those of the whole image, in memory that does not depend on its size.
        """
        if not (hasattr(source, "shape") and hasattr(source, "dtype")):
            raise TypeError(
                f"source is a {type(source).__name__}; pass something with shape, dtype and slicing"
            )
        predictor = self.predictor(outputs, learner=learner, on_shift=on_shift, like=source)
        image = self._source(source, "auto", "source")
        if image.ndim != 2:
            raise ValueError(f"source has shape {source.shape}; pass a volume to predict, with out=")
        boxes, places = itertools.tee(image.bounds.grid(whole_number(tile, "tile", 1)))
        results = predictor.boxes(image, boxes, "source")
        return ((box.start[0], box.start[1], result) for box, result in zip(places, results, strict=True))

    def features(
        self,
        image: Array,
        *,
        on_shift: str = "refuse",
        channel_axis: ChannelAxis = "auto",
        spacing: Any = None,
    ) -> Array:
        """(..., n_features) float32: what the learners see of each pixel, in the order of ``feature_names_``."""
        return self.predictor(on_shift=on_shift, spacing=spacing, like=image).features(
            self._source(image, channel_axis)
        )

    def predictor(
        self,
        outputs: Sequence[str] = OUTPUTS,
        *,
        learner: str = "stack",
        on_shift: str = "refuse",
        spacing: Any = None,
        tile: int | None = None,
        like: Any = None,
        many: bool = False,
    ) -> Predictor:
        """For gpuseg's own pipelines: the model, ready on the device that an input ``like`` this one chooses."""
        model = self._check_request(learner, outputs, on_shift)
        backend = resolve(self.device, self.threads, like, many=many or like is None)
        if backend.describe() not in self._on_devices:
            with backend.active():
                self._on_devices[backend.describe()] = Evaluator(backend, model.stack)
        request = Request(model, self._on_devices[backend.describe()], learner, outputs, on_shift)
        return Predictor(backend, request, spacing, None if tile is None else whole_number(tile, "tile", 1))

    @classmethod
    def load(
        cls, path: str | os.PathLike[str], *, device: Device = "auto", threads: int | None = None
    ) -> Self:
        """A saved model, for any device. The file holds no code; a damaged or newer one is a ValueError."""
        return cls.from_model(load_model(path, "pixels"), device=device, threads=threads)

    @classmethod
    def from_model(cls, model: Model, *, device: Device = "auto", threads: int | None = None) -> Self:
        """For gpuseg's own pipelines: the inverse of :meth:`to_model`."""
        return cls(ndim=model.ndim, preset=model.preset, device=device, threads=threads)._adopt(model)

    def __sklearn_tags__(self) -> Any:
        from sklearn.utils import ClassifierTags, Tags, TargetTags

        return Tags("classifier", TargetTags(required=True), classifier_tags=ClassifierTags())

    def _adopt(self, model: Model) -> Self:
        self.classes_ = model.classes.copy()
        self.colours_ = model.colours
        self.class_names_ = dict(model.class_names)
        self.palette_ = dict(model.palette)
        self.codes_ = dict(model.codes)
        self.feature_names_ = model.extractor.features.names
        return super()._adopt(model)

    def _check_request(self, learner: str, outputs: Sequence[str], on_shift: str) -> Model:
        one_of(on_shift, "on_shift", ON_SHIFT)
        one_of(learner, "learner", LEARNERS)
        if isinstance(outputs, str) or not outputs or not set(outputs) <= set(OUTPUTS):
            raise ValueError(f"outputs is {outputs!r}; pass a list with some of {OUTPUTS}")
        return self.to_model()


def _by_class(
    entries: Mapping[int, Any] | None, name: str, check: Callable[[Any, str], Any]
) -> dict[int, Any]:
    if not isinstance(entries, Mapping | None):
        raise TypeError(f"{name} is {entries!r}; pass a dict whose keys are the class values")
    return {
        whole_number(value, f"a key of {name}", -(2**31)): check(entry, f"{name}[{value}]")
        for value, entry in (entries or {}).items()
    }
