"""The public face of the stack."""

import itertools
import os
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Self

import numpy as np

from gpuseg.backends import Array, Device, resolve
from gpuseg.classifier.model import LEARNERS, Evaluator, Model
from gpuseg.classifier.prediction import OUTPUTS, Outputs, Predictor
from gpuseg.classifier.presets import PRESETS
from gpuseg.classifier.storage import load_model, save_model
from gpuseg.core.arguments import as_image, ignored_values, whole_number

_PARAMETERS = ("ignore", "preset", "tune", "random_state", "device", "threads")


class PixelClassifier:
    """Learns classes from labelled pixels, and labels every pixel of other images.

    LightGBM and an RBF support vector machine learn from image features, and XGBoost learns from their
    out-of-fold scores [1]_. It follows scikit-learn's conventions for estimators.

    Parameters
    ----------
    ignore : int or sequence of int, optional
        Mask values that mean "unlabelled", as negative values always do. Pass ``0`` for scribbles on a
        background of zeros, and ``()`` to say that 0 is a class in masks that are mostly zeros.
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
        ``"mean_iou"``, and the ``"device"`` that it trained on. Other keys describe the training data.
    colours_ : bool
        Whether the classes are packed 0xRRGGBB colours.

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
        preset: str = "default",
        tune: bool = False,
        random_state: int | None = 0,
        device: Device = "auto",
        threads: int | None = None,
    ) -> None:
        self.ignore = ignore
        self.preset = preset
        self.tune = tune
        self.random_state = random_state
        self.device = device
        self.threads = threads

    def fit(self, images: Any, masks: Any, *, colours: bool = False, channel_axis: int | None = -1) -> Self:
        """Train on one image and its mask, or on any number of them.

        Parameters
        ----------
        images : (H, W) or (H, W, C) array, or an iterable of them
            Each is read once and then let go, so a generator may stream thousands. Pixels that are not
            finite have no data, and are not trained on.
        masks : (H, W) array of whole numbers, or an iterable of them
            Dense masks or scribbles.
        colours : bool
            Record that the class values are packed 0xRRGGBB colours.
        channel_axis : int
            The axis of the channels in images that have them.
        """
        from gpuseg.classifier.training import train, training_pairs

        _one_of(self.preset, "preset", tuple(PRESETS))
        _one_of(self.tune, "tune", (False, True))
        ignore = None if self.ignore is None else ignored_values(self.ignore)
        seed = None if self.random_state is None else whole_number(self.random_state, "random_state", 0)
        pairs = training_pairs(images, masks, channel_axis)
        first = list(itertools.islice(pairs, 1))
        if not first:
            raise ValueError("images is empty; pass at least one image and its mask")
        backend = resolve(self.device, self.threads, first[0][0])
        stream = itertools.chain(first, pairs)
        model = train(
            backend,
            stream,
            preset=self.preset,
            ignore=ignore,
            tune=bool(self.tune),
            colours=bool(colours),
            seed=seed,
        )
        return self._adopt(model)

    def predict(
        self, image: Array, *, learner: str = "stack", channel_axis: int | None = -1, tile: int | None = None
    ) -> Array:
        """The class of each pixel: (H, W) int32 in the masks' own values, and -1 where there is no data.

        ``learner`` is ``"stack"``, or ``"lightgbm"`` or ``"svm"`` for one base learner alone. Large images,
        memory maps included, are worked through in tiles whose side is ``tile`` or fits the free memory. The
        result does not depend on it.
        """
        return self._one(image, "labels", learner, channel_axis, tile)

    def predict_proba(
        self, image: Array, *, learner: str = "stack", channel_axis: int | None = -1, tile: int | None = None
    ) -> Array:
        """(H, W, n_classes) float32 in the order of ``classes_``; all 0 where there is no data.

        :meth:`predict` gives the class with the highest. They favour rare classes as far as that raised the
        held-out IoU.
        """
        return self._one(image, "probabilities", learner, channel_axis, tile)

    def predict_many(
        self, images: Iterable[Array], *, learner: str = "stack", channel_axis: int | None = -1
    ) -> Iterator[Array]:
        """The labels of any iterable of images of any sizes: lazy, batched and in order."""
        results = self.predict_outputs(images, ("labels",), learner=learner, channel_axis=channel_axis)
        return (result["labels"] for result in results)

    def predict_outputs(
        self,
        images: Iterable[Array],
        outputs: Sequence[str] = OUTPUTS,
        *,
        learner: str = "stack",
        channel_axis: int | None = -1,
    ) -> Iterator[Outputs]:
        """As :meth:`predict_many`, giving a dict of ``outputs`` for each image, all made in one pass.

        ``"confidence"`` is the highest probability, (H, W) float32.
        """
        self._check_request(learner, outputs)
        checked = (as_image(image, channel_axis) for image in images)

        def results() -> Iterator[Outputs]:
            for first in checked:
                yield from self._predictor(learner, outputs, first).many(itertools.chain([first], checked))

        return results()

    def predict_tiles(
        self, source: Any, outputs: Sequence[str] = OUTPUTS, tile: int = 512, *, learner: str = "stack"
    ) -> Iterator[tuple[int, int, Outputs]]:
        """The top row, left column and ``outputs`` of each ``tile`` x ``tile`` square, in raster order.

        ``source`` is anything with ``shape``, ``dtype`` and slicing by rows and columns, with its channels
        last. The results are those of the whole image, in memory that does not depend on its size.
        """
        if not (hasattr(source, "shape") and hasattr(source, "dtype")):
            raise TypeError(
                f"source is a {type(source).__name__}; pass something with shape, dtype and slicing"
            )
        as_image(np.broadcast_to(np.zeros((), source.dtype), source.shape), -1, "source")
        return self._predictor(learner, outputs, source).tiles(source, whole_number(tile, "tile", 1))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model to one file, which appears whole or not at all."""
        save_model(self._fitted(), path)

    @classmethod
    def load(
        cls, path: str | os.PathLike[str], *, device: Device = "auto", threads: int | None = None
    ) -> Self:
        """A saved model, for any device. The file holds no code; a damaged or newer one is a ValueError."""
        model = load_model(path)
        return cls(preset=model.preset, device=device, threads=threads)._adopt(model)

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """The arguments of the constructor."""
        return {name: getattr(self, name) for name in _PARAMETERS}

    def set_params(self, **parameters: Any) -> Self:
        """Change arguments of the constructor. ``device`` and ``threads`` take effect without a new fit."""
        for name in parameters:
            _one_of(name, "a parameter's name", _PARAMETERS)
        vars(self).update(parameters)
        return self

    def __repr__(self) -> str:
        defaults = PixelClassifier().get_params()
        changed = (f"{k}={v!r}" for k, v in self.get_params().items() if repr(v) != repr(defaults[k]))
        return f"{type(self).__name__}({', '.join(changed)})"

    def __getstate__(self) -> dict[str, Any]:
        """Without what was prepared for a device, which another process may not have."""
        return {name: {} if name == "_evaluators" else value for name, value in vars(self).items()}

    def __sklearn_tags__(self) -> Any:
        from sklearn.utils import ClassifierTags, Tags, TargetTags

        return Tags("classifier", TargetTags(required=True), classifier_tags=ClassifierTags())

    def _adopt(self, model: Model) -> Self:
        self._model = model
        self._evaluators: dict[str, Evaluator] = {}
        self.classes_ = model.classes.copy()
        self.report_ = model.report
        self.colours_ = model.colours
        return self

    def _fitted(self) -> Model:
        if not hasattr(self, "_model"):
            from sklearn.exceptions import NotFittedError

            raise NotFittedError("this PixelClassifier is not fitted yet; call fit, or PixelClassifier.load")
        return self._model

    def _check_request(self, learner: str, outputs: Sequence[str]) -> Model:
        _one_of(learner, "learner", LEARNERS)
        if isinstance(outputs, str) or not outputs or not set(outputs) <= set(OUTPUTS):
            raise ValueError(f"outputs is {outputs!r}; pass a list with some of {OUTPUTS}")
        return self._fitted()

    def _predictor(self, learner: str, outputs: Sequence[str], image: Any) -> Predictor:
        model = self._check_request(learner, outputs)
        backend = resolve(self.device, self.threads, image)
        if backend.describe() not in self._evaluators:
            with backend.active():
                self._evaluators[backend.describe()] = Evaluator(backend, model.stack)
        return Predictor(backend, model, self._evaluators[backend.describe()], learner, outputs)

    def _one(
        self, image: Array, output: str, learner: str, channel_axis: int | None, tile: int | None
    ) -> Array:
        image = as_image(image, channel_axis)
        tile = None if tile is None else whole_number(tile, "tile", 1)
        return self._predictor(learner, (output,), image).one(image, tile)[output]


def _one_of(value: Any, name: str, choices: tuple) -> None:
    if value not in choices:
        raise ValueError(f"{name} is {value!r}; pass one of {', '.join(map(repr, choices))}")
