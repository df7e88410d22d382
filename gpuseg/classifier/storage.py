"""The model file: a ZIP archive of one JSON header and plain ``.npy`` arrays. See docs/model-format.md."""

import io
import json
import math
import os
import zipfile
from collections.abc import Iterator
from typing import Any, BinaryIO

import numpy as np

import gpuseg
from gpuseg.backends.forest import Forest
from gpuseg.backends.primitives.svm import RbfMachine
from gpuseg.classifier import crowding
from gpuseg.classifier.blur import WIDEST_WITHIN
from gpuseg.classifier.extraction import Extractor
from gpuseg.classifier.forms import BYTE_STEPS, Form
from gpuseg.classifier.inputs import as_bands
from gpuseg.classifier.model import KINDS, LEARNERS, NORMALIZATIONS, Learner, Model, Stack
from gpuseg.classifier.report import format_report
from gpuseg.classifier.shift import Profile
from gpuseg.core.arguments import real_number
from gpuseg.core.atomic import replacing
from gpuseg.core.axes import MAX_CHANNELS, as_spacing
from gpuseg.core.masks import MAX_CLASSES
from gpuseg.features.catalogue import UnknownFeaturesError, build_features
from gpuseg.features.planes import Scaling

FORMAT = "gpuseg-model"
VERSION = 2
MAX_BYTES = 256 << 20
_HEADER = "model.json"
_OPENERS = {"pixels": "PixelClassifier.load", "objects": "ObjectSegmenter.load"}

# The type of each array in a group.
_FOREST = dict(zip(Forest._fields, ("i4", "f4", "i4", "i4", "f4", "i4", "i4", "f4"), strict=True))
_SVM = {name: "f8" if name == "gamma" else "f4" for name in RbfMachine._fields}
_SCALING = dict.fromkeys(Scaling._fields, "f8")
_STACK = dict.fromkeys(("blend", "offsets", "certainty", "smoothing"), "f4")
_CLASSES = {"classes": "i4"}

_NEW_IN_VERSION_2: dict[str, Any] = {
    "kind": "pixels",
    "ndim": 2,
    "spacing": None,
    "unit": None,
    "blur": [0, 0],
    "bands": None,
    "class_names": {},
    "palette": {},
    "codes": {},
    "normalize": "fixed",
    "histograms": [],
    "learners": {},
    "settings": {},
}


class _NewerError(Exception):
    """The file is sound, but this release cannot use it."""


def save_model(model: Model, path: str | os.PathLike[str]) -> None:
    header = {
        "format": FORMAT,
        "version": VERSION,
        "written_by": f"gpuseg {gpuseg.__version__}",
        "kind": model.kind,
        "preset": model.preset,
        "ndim": model.ndim,
        "spacing": model.spacing,
        "unit": model.unit,
        "blur": model.blur,
        "bands": model.bands,
        "input": model.form._asdict(),
        "normalize": model.normalize,
        "features": model.extractor.features.specification,
        "colours": model.colours,
        "class_names": model.class_names,
        "palette": model.palette,
        "codes": model.codes,
        "histograms": list(model.histograms),
        "learners": {name: learner.inputs for name, learner in model.learners.items()},
        "settings": model.settings,
        "report": model.report,
    }
    with replacing(path) as temporary, open(temporary, "wb") as file:
        with zipfile.ZipFile(file, "w") as archive:
            # A bare ZipInfo has a fixed date, so equal models are equal files.
            archive.writestr(zipfile.ZipInfo(_HEADER), json.dumps(header, indent=1, allow_nan=False))
            for name, values, code in _arrays(model):
                content = io.BytesIO()
                np.save(content, np.asarray(values, f"<{code}", order="C"), allow_pickle=False)
                archive.writestr(zipfile.ZipInfo(f"{name}.npy"), content.getvalue(), zipfile.ZIP_DEFLATED)
        file.flush()
        os.fsync(file.fileno())


def _arrays(model: Model) -> Iterator[tuple[str, Any, str]]:
    """The name, the values and the type of each array in the file."""
    groups = [
        ("", model, _CLASSES),
        ("scaling/", model.extractor.scaling, _SCALING),
        ("lightgbm/", model.stack.lightgbm, _FOREST),
        ("svm/", model.stack.svm, _SVM),
        ("xgboost/", model.stack.xgboost, _FOREST),
        ("", model.stack, _STACK),
        *((f"learners/{name}/", learner.forest, _FOREST) for name, learner in model.learners.items()),
    ]
    for prefix, owner, types in groups:
        for name, code in types.items():
            yield prefix + name, getattr(owner, name), code
    for name, histogram in model.histograms.items():
        yield f"histograms/{name}", histogram, "f8"


def load_model(path: str | os.PathLike[str], kind: str | None = None) -> Model:
    """The model in a file of any version. One of another ``kind`` is refused, if that is given."""
    with open(path, "rb") as file:
        try:
            model = _read(file)
        except _NewerError as error:
            raise ValueError(f"{path} {error}; upgrade gpuseg to use it") from None
        except UnknownFeaturesError as error:
            newer = f"uses the features '{error}', which are newer than this release"
            raise ValueError(f"{path} {newer}; upgrade gpuseg to use it") from None
        except Exception as error:  # Damage surfaces in zipfile, zlib, json and NumPy as a dozen types.
            reason = str(error).strip("\"'") or type(error).__name__
            raise ValueError(f"{path} is damaged or is not a gpuseg model: {reason}") from error
    if kind not in (None, model.kind):
        raise ValueError(
            f"{path} is a model of {model.kind}, not of {kind}; open it with {_OPENERS[model.kind]}"
        )
    return model


def _read(file: BinaryIO) -> Model:
    with zipfile.ZipFile(file) as archive:
        n_bytes = sum(entry.file_size for entry in archive.infolist())
        _require(n_bytes <= MAX_BYTES, "it unpacks to over 256 MiB")
        header = _header(archive)
        form = Form(**header["input"])
        scaling = Scaling(**_group(archive, "scaling/", _SCALING))
        _check_input(form, scaling)
        model = Model(
            preset=str(header["preset"]),
            form=form,
            extractor=Extractor(build_features(header["features"], form.n_channels), scaling),
            stack=_stack(archive),
            classes=_group(archive, "", _CLASSES)["classes"],
            colours=header["colours"],
            report=dict(header["report"]),
            kind=header["kind"],
            ndim=header["ndim"],
            spacing=as_spacing(header["spacing"], header["ndim"]),
            unit=header["unit"] and str(header["unit"]),
            blur=_blur(*header["blur"]),
            bands=as_bands(header["bands"]),
            class_names=_by_class(header["class_names"]),
            palette=_by_class(header["palette"]),
            codes=_by_class(header["codes"]),
            normalize=header["normalize"],
            histograms=_group(archive, "histograms/", dict.fromkeys(header["histograms"], "f8")),
            learners={
                name: Learner(Forest(**_group(archive, f"learners/{name}/", _FOREST)), tuple(inputs))
                for name, inputs in header["learners"].items()
            },
            settings=dict(header["settings"]),
        )
    _require(model.bands is None or len(model.bands) == form.n_channels, "its bands are not its channels")
    _require(model.ndim == 3 or not model.extractor.features.density, "its features are those of volumes")
    _check_classes(model)
    if Profile.is_in(model.histograms):
        Profile.from_arrays(model.histograms).check(form.n_channels)
    ends = model.histograms.get(crowding.NAME)
    _require(ends is None or ends.shape == (2, form.n_channels), "its ends are not those of its channels")
    format_report(model.report)  # Raises unless the report is whole.
    _check_stack(model.stack, model.extractor.n_features, len(model.classes))
    for learner in model.learners.values():
        learner.forest.check(len(learner.inputs))
    return model


def _header(archive: zipfile.ZipFile) -> dict[str, Any]:
    """The header, in the terms of the present version."""
    header = json.loads(_member(archive, _HEADER))
    _require(header["format"] == FORMAT, "its header names another format")
    version = header["version"]
    _require(type(version) is int and version >= 1, "its version is not a number from 1 up")
    if version > VERSION:
        raise _NewerError(f"has the newer format version {version}, and this release reads {VERSION}")
    if version == 1:
        header |= _NEW_IN_VERSION_2 | {"features": {"name": header["features"]}}
    for key, known in (("kind", KINDS), ("normalize", NORMALIZATIONS), ("ndim", (2, 3))):
        if header[key] not in known:
            raise _NewerError(f"has {key} {header[key]!r}, which is newer than this release")
    return header


def _blur(across: float, within: float) -> tuple[float, float]:
    return real_number(across, "its blur", 0), real_number(within, "its blur", 0, WIDEST_WITHIN)


def _by_class(entries: dict[str, Any]) -> dict[int, Any]:
    return {int(value): entry for value, entry in entries.items()}


def _stack(archive: zipfile.ZipFile) -> Stack:
    svm = RbfMachine(**_group(archive, "svm/", _SVM))
    rest = _group(archive, "", _STACK)
    return Stack(
        lightgbm=Forest(**_group(archive, "lightgbm/", _FOREST)),
        svm=svm._replace(gamma=float(svm.gamma)),
        xgboost=Forest(**_group(archive, "xgboost/", _FOREST)),
        blend=rest["blend"],
        offsets=rest["offsets"],
        certainty=float(rest["certainty"]),
        smoothing=float(rest["smoothing"]),
    )


def _group(archive: zipfile.ZipFile, prefix: str, types: dict[str, str]) -> dict[str, Any]:
    return {name: _array(archive, prefix + name, code) for name, code in types.items()}


def _member(archive: zipfile.ZipFile, name: str) -> bytes:
    """No more than its declared size is unpacked, which ``zipfile`` can promise only for these methods."""
    entry = archive.getinfo(name)
    methods = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)
    _require(entry.compress_type in methods, f"{name} is neither stored nor deflated")
    with archive.open(entry) as member:
        return member.read(entry.file_size + 1)


def _array(archive: zipfile.ZipFile, name: str, code: str) -> np.ndarray:
    """Parsed here because ``np.load`` would allocate whatever size the array's header claims."""
    content = _member(archive, f"{name}.npy")
    stream = io.BytesIO(content)
    _require(np.lib.format.read_magic(stream) == (1, 0), f"{name} is not in .npy version 1.0")
    shape, fortran_order, dtype = np.lib.format.read_array_header_1_0(stream)
    _require(dtype == f"<{code}" and not fortran_order, f"{name} has the wrong type")
    array = np.frombuffer(content, dtype, offset=stream.tell()).reshape(shape).astype(code)
    _require(name.endswith("threshold") or np.isfinite(array).all(), f"{name} is not finite")
    return array


def _check_input(form: Form, scaling: Scaling) -> None:
    _require(
        type(form.n_channels) is int and 1 <= form.n_channels <= MAX_CHANNELS, "its channels are out of range"
    )
    _require(
        isinstance(form.dtype, str) and np.dtype(form.dtype).kind in "biuf", "its images have no real type"
    )
    _require(all(map(math.isfinite, (form.low, form.high, form.dimmest))), "its value range is not finite")
    _require(form.byte_step in (None, *BYTE_STEPS), "its byte_step is unknown")
    _require(
        scaling.offset.shape == scaling.gain.shape == (form.n_channels,), "its scaling has the wrong shape"
    )
    _require((scaling.gain > 0).all(), "its scaling is not positive")


def _check_classes(model: Model) -> None:
    classes = model.classes
    _require(classes.ndim == 1 and 2 <= len(classes) <= MAX_CLASSES, "its number of classes is out of range")
    _require(classes[0] >= 0 and (classes[1:] > classes[:-1]).all(), "its classes do not rise from 0 or more")
    _require(type(model.colours) is bool, "colours is not true or false")
    _require(all(type(name) is str for name in model.class_names.values()), "its class names are not text")
    is_colour = (type(colour) is int and 0 <= colour <= 0xFFFFFF for colour in model.palette.values())
    _require(all(is_colour), "its palette is not of 0xRRGGBB")
    _require(
        all(type(code) is int and code >= 0 for code in model.codes.values()), "its codes are not indices"
    )


def _check_stack(stack: Stack, n_features: int, n_classes: int) -> None:
    svm = stack.svm
    shapes = {
        "lightgbm/bias": (stack.lightgbm.bias, (n_classes,)),
        "xgboost/bias": (stack.xgboost.bias, (n_classes,)),
        "svm/vectors": (svm.vectors, (max(len(svm.vectors), 1), n_features)),
        "svm/weights": (svm.weights, (len(svm.vectors), n_classes)),
        "svm/bias": (svm.bias, (n_classes,)),
        "svm/center": (svm.center, (n_features,)),
        "svm/scale": (svm.scale, (n_features,)),
        "blend": (stack.blend, (2,)),
        "offsets": (stack.offsets, (len(LEARNERS), n_classes)),
    }
    for name, (array, shape) in shapes.items():
        _require(array.shape == shape, f"{name} has shape {array.shape}, not {shape}")
    _require(svm.gamma > 0, "svm/gamma is not positive")
    _require(0 <= stack.smoothing < 0.5, "smoothing is out of range")
    _require(0 <= stack.certainty <= 1, "certainty is out of range")
    stack.lightgbm.check(n_features)
    stack.xgboost.check(2 * n_classes)


def _require(condition: Any, fault: str) -> None:
    if not condition:
        raise ValueError(fault)
