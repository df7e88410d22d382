import pytest

from gpuseg import PixelClassifier
from gpuseg.classifier.presets import PRESETS
from tests.classifier.scenes import DATA


@pytest.fixture
def learners():
    """The training libraries, which a machine that only predicts may lack."""
    return pytest.importorskip("lightgbm"), pytest.importorskip("xgboost")


@pytest.fixture
def quick(learners, monkeypatch):
    """Smaller learners, for the tests of everything around them."""
    for preset in PRESETS.values():
        monkeypatch.setitem(preset.settings, "lightgbm", {**preset.settings["lightgbm"], "rounds": 8})
        monkeypatch.setitem(preset.settings, "svm", {**preset.settings["svm"], "vectors": 24})
        monkeypatch.setitem(preset.settings, "xgboost", {**preset.settings["xgboost"], "rounds": 8})


@pytest.fixture(scope="session")
def _saved():
    return PixelClassifier.load(DATA / "version-1.gpuseg")


@pytest.fixture
def model(_saved):
    """A model of the scenes, on the CPU."""
    return _saved.set_params(device="cpu", threads=2)
