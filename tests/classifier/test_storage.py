import dataclasses
import io
import json
import subprocess
import sys
import zipfile

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpuseg import PixelClassifier
from gpuseg.classifier.model import Learner
from gpuseg.classifier.storage import load_model, save_model
from tests.classifier.scenes import DATA

FILE = DATA / "version-1.gpuseg"
with np.load(FILE) as archive:
    ARRAYS = [name for name in archive if name != "model.json"]


def rewritten(folder, name, change):
    """The fixture with one member replaced by ``change`` of its header or array."""
    with zipfile.ZipFile(FILE) as source, zipfile.ZipFile(folder / "model", "w") as target:
        for member in source.namelist():
            content = source.read(member)
            if member == name == "model.json":
                content = json.dumps({**json.loads(content), **change})
            elif member == f"{name}.npy":
                stream = io.BytesIO()
                np.save(stream, change(np.load(io.BytesIO(content))))
                content = stream.getvalue()
            target.writestr(member, content)
    return folder / "model"


@pytest.mark.parametrize("name", ["version-1", "version-1-paper"])
def test_version_1_files_give_what_they_gave_when_they_were_written(backend, name):
    with np.load(DATA / "version-1-results.npz") as results:
        image, expected = results["image"], results[name]
    actual = PixelClassifier.load(DATA / f"{name}.gpuseg", device=backend).predict_proba(image)
    assert np.isclose(actual, expected, atol=2e-3).mean() > 0.995  # Rounding can cross a threshold.
    assert (actual.argmax(axis=2) == expected.argmax(axis=2)).mean() >= 0.999


@pytest.mark.parametrize("name", ["version-2", "version-2-spectra"])
def test_version_2_files_give_what_they_gave_when_they_were_written(backend, name):
    with np.load(DATA / "version-2-results.npz") as results:
        image, expected = results[f"{name}-image"], results[name]
    # The first image has 0.7 times the gain of training, and the second model scales each image by itself.
    model = PixelClassifier.load(DATA / f"{name}.gpuseg", device=backend)
    actual = model.predict_proba(image, on_shift="match")
    assert np.isclose(actual, expected, atol=2e-2).mean() > 0.99  # Rounding can move the matched gain.
    assert (actual.argmax(axis=2) == expected.argmax(axis=2)).mean() >= 0.998


def test_every_part_of_a_model_survives_saving(tmp_path):
    old = load_model(FILE)
    extras = {
        "kind": "objects",
        "spacing": (0.5, 0.25),
        "bands": (4, 2, 9),
        "class_names": {3: "water", 200: "forêt"},
        "palette": {7: 0xFF8000},
        "codes": {7: 1},
        "normalize": "image",
        "histograms": {"classes": np.arange(12.0).reshape(3, 4)},
        "learners": {"joins": Learner(old.stack.xgboost, tuple("abcdef"))},
        "settings": {"threshold": 0.4},
    }
    save_model(dataclasses.replace(old, **extras), tmp_path / "model")
    loaded = load_model(tmp_path / "model")
    np.testing.assert_equal({name: getattr(loaded, name) for name in extras}, extras)
    np.testing.assert_equal(loaded.stack, old.stack)
    with pytest.raises(ValueError, match=r"ObjectSegmenter\.load"):
        PixelClassifier.load(tmp_path / "model")


def test_predicting_imports_no_learner():
    code = (
        "import sys, numpy, gpuseg;"
        "gpuseg.PixelClassifier.load(sys.argv[1], device='cpu').predict(numpy.zeros((9, 9, 3), 'u1'));"
        "assert not {'lightgbm', 'xgboost', 'cuml', 'sklearn'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code, FILE], check=True, cwd=DATA.parents[2])


@pytest.mark.parametrize("change", [{"version": 3}, {"features": "multiscale-9"}])
def test_a_newer_file_asks_for_an_upgrade(tmp_path, change):
    with pytest.raises(ValueError, match=r"newer.*upgrade gpuseg"):
        PixelClassifier.load(rewritten(tmp_path, "model.json", change))


@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("model.json", {"features": "paper-1"}),
        ("model.json", {"colours": 7}),
        ("model.json", {"input": {}}),
        ("model.json", {"report": {}}),
        ("lightgbm/feature", lambda a: a + 500),
        ("lightgbm/feature", lambda a: a - 500),
        ("lightgbm/left", lambda a: np.minimum(a, 0)),
        ("lightgbm/right", lambda a: a * 9),
        ("lightgbm/classes", lambda a: a + 1),
        ("xgboost/feature", lambda a: a + 6),
        ("svm/vectors", lambda a: a * np.nan),
        ("svm/gamma", lambda a: -a),
        ("classes", lambda a: a[::-1]),
        ("classes", lambda a: a.astype(object)),
        *((name, lambda a: np.atleast_1d(a)[:-1]) for name in ARRAYS),
    ],
)
def test_inconsistent_contents_are_refused(tmp_path, name, change):
    with pytest.raises(ValueError, match="damaged"):
        PixelClassifier.load(rewritten(tmp_path, name, change))


@given(place=st.floats(0, 1, exclude_max=True), cut=st.booleans())
def test_damaged_bytes_are_refused_or_harmless(model, tmp_path, place, cut):
    content = bytearray(FILE.read_bytes())
    index = int(place * len(content))
    content[index] ^= 0x55
    (tmp_path / "model").write_bytes(content[:index] if cut else content)
    try:
        loaded = PixelClassifier.load(tmp_path / "model")
    except ValueError as error:
        assert "damaged" in str(error)
    else:
        np.testing.assert_equal(loaded._model.stack, model._model.stack)


def test_a_method_that_unpacks_without_bound_is_refused(tmp_path):
    with zipfile.ZipFile(tmp_path / "model", "w", zipfile.ZIP_BZIP2) as archive:
        archive.writestr("model.json", "{}")
    with pytest.raises(ValueError, match="neither stored nor deflated"):
        PixelClassifier.load(tmp_path / "model")


def test_a_failed_save_keeps_the_old_file(model, tmp_path, monkeypatch):
    def full(*args, **kwargs):
        raise OSError("No space left on device")

    (tmp_path / "model").write_text("old")
    monkeypatch.setattr(np, "save", full)
    with pytest.raises(OSError, match="No space"):
        model.save(tmp_path / "model")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]
