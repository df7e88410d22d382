"""What gpuseg's estimators share: scikit-learn's conventions, and a fitted model that can be saved."""

import functools
import inspect
import os
from typing import Any, Self

from gpuseg.classifier.inputs import model_input
from gpuseg.classifier.model import Model
from gpuseg.classifier.storage import save_model
from gpuseg.core.arguments import one_of
from gpuseg.core.axes import ChannelAxis
from gpuseg.core.source import Source


class Estimator:
    """It stands in for scikit-learn's ``BaseEstimator``, whose import would slow the start of every prediction."""

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model to one file, which appears whole or not at all."""
        save_model(self.to_model(), path)

    def to_model(self) -> Model:
        """For gpuseg's own pipelines: all that was learnt, as plain data."""
        if not hasattr(self, "_model"):
            from sklearn.exceptions import NotFittedError

            name = type(self).__name__
            raise NotFittedError(f"this {name} is not fitted yet; call fit, or {name}.load")
        return self._model

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """The arguments of the constructor."""
        return {name: getattr(self, name) for name in self._defaults()}

    def set_params(self, **parameters: Any) -> Self:
        """Change arguments of the constructor. ``device`` and ``threads`` take effect without a new fit."""
        for name in parameters:
            one_of(name, "a parameter's name", tuple(self._defaults()))
        vars(self).update(parameters)
        return self

    def __repr__(self) -> str:
        defaults = self._defaults()
        shown = {name: repr(value) for name, value in self.get_params().items()}
        changed = (f"{name}={text}" for name, text in shown.items() if text != repr(defaults[name]))
        return f"{type(self).__name__}({', '.join(changed)})"

    def __getstate__(self) -> dict[str, Any]:
        """Without what was prepared for a device, which another process may not have."""
        return {name: {} if name == "_on_devices" else value for name, value in vars(self).items()}

    @classmethod
    @functools.cache
    def _defaults(cls) -> dict[str, Any]:
        return {name: parameter.default for name, parameter in inspect.signature(cls).parameters.items()}

    def _adopt(self, model: Model) -> Self:
        self._model = model
        self._on_devices: dict[str, Any] = {}
        self.report_ = model.report
        self.n_channels_ = model.form.n_channels
        self.bands_ = model.bands
        self.spacing_ = model.spacing
        self.unit_ = model.unit
        self.normalize_ = model.normalize
        return self

    def _source(self, image: Any, channel_axis: ChannelAxis, name: str = "image") -> Source:
        """Every input of a prediction passes through here."""
        model = self.to_model()
        n_channels = model.form.n_channels
        return model_input(
            image, channel_axis, name, ndim=model.ndim, n_channels=n_channels, bands=model.bands
        )
