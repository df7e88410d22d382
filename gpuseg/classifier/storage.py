"""The model file: a ZIP archive of one JSON header and plain ``.npy`` arrays. See docs/model-format.md."""

import io
import json
import math
import os
import zipfile
from typing import Any, BinaryIO

import numpy as np

import gpuseg
from gpuseg.backends.forest import Forest
from gpuseg.backends.primitives.svm import RbfMachine
from gpuseg.classifier.extraction import Extractor
from gpuseg.classifier.features import FEATURE_SETS
from gpuseg.classifier.forms import BYTE_STEPS, Form
from gpuseg.classifier.model import LEARNERS, MAX_CLASSES, Model, Stack
from gpuseg.classifier.planes import Scaling
from gpuseg.classifier.report import format_report
from gpuseg.core.atomic import replacing
from gpuseg.core.axes import MAX_CHANNELS

FORMAT = "gpuseg-model"
VERSION = 1
MAX_BYTES = 256 << 20
_HEADER = "model.json"
_FOREST_TYPES = dict(zip(Forest._fields, ("i4", "f4", "i4", "i4", "f4", "i4", "i4", "f4"), strict=True))
_TYPES = {
    **{
        f"{booster}/{name}": code
        for booster in ("lightgbm", "xgboost")
        for name, code in _FOREST_TYPES.items()
    },
    **{f"svm/{name}": "f8" if name == "gamma" else "f4" for name in RbfMachine._fields},
    **{f"scaling/{name}": "f8" for name in Scaling._fields},
    "blend": "f4",
    "offsets": "f4",
    "certainty": "f4",
    "smoothing": "f4",
    "classes": "i4",
}


class _NewerError(Exception):
    """The file is sound, but this release cannot use it."""


def save_model(model: Model, path: str | os.PathLike[str]) -> None:
    stack = model.stack
    groups = {
        "lightgbm": stack.lightgbm,
        "svm": stack.svm,
        "xgboost": stack.xgboost,
        "scaling": model.extractor.scaling,
    }
    arrays = {f"{group}/{k}": v for group, part in groups.items() for k, v in part._asdict().items()}  # type: ignore[attr-defined]
    arrays.update(
        blend=stack.blend,
        offsets=stack.offsets,
        certainty=stack.certainty,
        smoothing=stack.smoothing,
        classes=model.classes,
    )
    header = {
        "format": FORMAT,
        "version": VERSION,
        "written_by": f"gpuseg {gpuseg.__version__}",
        "preset": model.preset,
        "features": model.extractor.features.name,
        "input": model.form._asdict(),
        "colours": model.colours,
        "report": model.report,
    }
    with replacing(path) as temporary, open(temporary, "wb") as file:
        with zipfile.ZipFile(file, "w") as archive:
            # A bare ZipInfo has a fixed date, so equal models are equal files.
            archive.writestr(zipfile.ZipInfo(_HEADER), json.dumps(header, indent=1, allow_nan=False))
            for name, code in _TYPES.items():
                content = io.BytesIO()
                np.save(content, np.asarray(arrays[name], f"<{code}", order="C"), allow_pickle=False)
                archive.writestr(zipfile.ZipInfo(f"{name}.npy"), content.getvalue(), zipfile.ZIP_DEFLATED)
        file.flush()
        os.fsync(file.fileno())


def load_model(path: str | os.PathLike[str]) -> Model:
    with open(path, "rb") as file:
        try:
            return _read(file)
        except _NewerError as error:
            raise ValueError(f"{path} {error}; upgrade gpuseg to use it") from None
        except Exception as error:  # Damage surfaces in zipfile, zlib, json and NumPy as a dozen types.
            reason = str(error).strip("\"'") or type(error).__name__
            raise ValueError(f"{path} is damaged or is not a gpuseg model: {reason}") from error


def _read(file: BinaryIO) -> Model:
    with zipfile.ZipFile(file) as archive:
        _require(
            sum(entry.file_size for entry in archive.infolist()) <= MAX_BYTES, "it unpacks to over 256 MiB"
        )
        header = json.loads(_member(archive, _HEADER))
        _require(header["format"] == FORMAT, "its header names another format")
        _require(
            type(header["version"]) is int and header["version"] >= 1, "its version is not a number from 1 up"
        )
        if header["version"] > VERSION:
            raise _NewerError(
                f"has the newer format version {header['version']}, and this release reads {VERSION}"
            )
        if header["features"] not in FEATURE_SETS:
            raise _NewerError(f"uses the features {header['features']!r}, which are newer than this release")
        arrays = {name: _array(_member(archive, f"{name}.npy"), name) for name in _TYPES}

    def group(prefix: str, kind: Any) -> Any:
        return kind(*(arrays[f"{prefix}/{name}"] for name in kind._fields))

    svm = group("svm", RbfMachine)
    svm = svm._replace(gamma=float(svm.gamma))
    model = Model(
        str(header["preset"]),
        Form(**header["input"]),
        Extractor(FEATURE_SETS[header["features"]], group("scaling", Scaling)),
        Stack(
            group("lightgbm", Forest),
            svm,
            group("xgboost", Forest),
            arrays["blend"],
            arrays["offsets"],
            float(arrays["certainty"]),
            float(arrays["smoothing"]),
        ),
        arrays["classes"],
        header["colours"],
        dict(header["report"]),
    )
    _check_input(model.form, model.extractor.scaling)
    _check_classes(model)
    format_report(model.report)  # Raises unless the report is whole.
    _check_stack(model.stack, model.extractor.n_features, len(model.classes))
    return model


def _member(archive: zipfile.ZipFile, name: str) -> bytes:
    """No more than its declared size is unpacked, which ``zipfile`` can promise only for these methods."""
    entry = archive.getinfo(name)
    methods = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)
    _require(entry.compress_type in methods, f"{name} is neither stored nor deflated")
    with archive.open(entry) as member:
        return member.read(entry.file_size + 1)


def _array(content: bytes, name: str) -> np.ndarray:
    """Parsed here because ``np.load`` would allocate whatever size the array's header claims."""
    stream = io.BytesIO(content)
    _require(np.lib.format.read_magic(stream) == (1, 0), f"{name} is not in .npy version 1.0")
    shape, fortran_order, dtype = np.lib.format.read_array_header_1_0(stream)
    _require(dtype == f"<{_TYPES[name]}" and not fortran_order, f"{name} has the wrong type")
    array = np.frombuffer(content, dtype, offset=stream.tell()).reshape(shape).astype(_TYPES[name])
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
