"""How fast the stack predicts and trains.

The model has three channels and five classes, and is trained on the spot. On a machine without LightGBM or
XGBoost, name a folder that holds ``default.gpuseg`` in the environment variable ``GPUSEG_BENCH_MODELS``. If
the folder lacks the file and the libraries are there, it is written.
"""

import copy
import functools
import os
import time
import tracemalloc
from pathlib import Path

import numpy as np
from scipy import ndimage

import gpuseg
from benchmarks.harness import SIZES, Suite, make_image
from benchmarks.stack_peers import DATA_SETS, FOREST, ForestPeer, LibraryStack, load_split, scribble

_TASK = "PixelClassifier.predict"
_PEER_PIXELS = 1 << 20  # The forest is not run on more.


def run(suite: Suite) -> None:
    can_train = all([suite.peer("lightgbm"), suite.peer("xgboost")])
    image, mask = labelled_photograph(SIZES["usual"])
    saved = Path(folder) / "default.gpuseg" if (folder := os.environ.get("GPUSEG_BENCH_MODELS")) else None
    if saved and saved.exists():
        model = gpuseg.PixelClassifier.load(saved, **suite.options)
    elif can_train:
        model = gpuseg.PixelClassifier(ignore=(), **suite.options).fit(image, mask)
        if saved:
            model.save(saved)
    else:
        return
    forest = (
        None
        if suite.on_gpu
        else ForestPeer(suite.threads, 20_000 if suite.quick else 100_000).fit([image], [mask])
    )
    time_prediction(suite, model, forest)
    if not suite.on_gpu:
        measure_memory(suite, model)
    if can_train:
        time_scribble_training(suite)
    if can_train and not (suite.quick or suite.on_gpu):
        time_library_stack(suite, image, mask)
        for name in DATA_SETS if suite.data else ():
            time_data_set(suite, name)


def labelled_photograph(shape: tuple[int, int]) -> tuple[np.ndarray, np.ndarray]:
    """Five classes that follow colour at a coarse scale, with enough chance in them to need full-grown trees."""
    image = make_image("photo", shape)
    chance = ndimage.gaussian_filter(np.random.default_rng(0).normal(size=shape), 4)
    warmth = ndimage.gaussian_filter(image @ np.array([1.0, 0.5, -1.0]), 3)
    value = warmth / warmth.std() + 0.25 * chance / chance.std()
    return image, np.digitize(value, np.quantile(value, (0.2, 0.4, 0.6, 0.8)))


def time_prediction(suite: Suite, model: gpuseg.PixelClassifier, forest: ForestPeer | None) -> None:
    on_cpu = copy.copy(model).set_params(device="cpu")
    for case, shape, kind in suite.cases():
        image = make_image(kind, shape)
        megapixels = shape[0] * shape[1] / 1e6
        if suite.quick and not suite.on_gpu and megapixels > 1:
            continue
        corner = image[:512, :512]
        agreement = (model.predict(corner, tile=200) == on_cpu.predict(corner)).mean()
        assert agreement >= (0.999 if suite.on_gpu else 1), f"{case}: {agreement:.2%} of the labels agree"
        suite.time(_TASK, case, "gpuseg", functools.partial(model.predict, image), megapixels=megapixels)
        if suite.on_gpu:
            suite.time(
                _TASK, case, "gpuseg cpu", functools.partial(on_cpu.predict, image), megapixels=megapixels
            )
        elif forest and image.size <= 3 * _PEER_PIXELS:
            suite.time(_TASK, case, FOREST, functools.partial(forest.predict, image), megapixels=megapixels)

    image = make_image("photo", SIZES["usual"])
    suite.time("PixelClassifier.predict_proba", "photo 481x321", "gpuseg", lambda: model.predict_proba(image))
    for size, count in (("small", 1000 if suite.on_gpu else 100), ("usual", 100 if suite.on_gpu else 8)):
        height, width = SIZES[size]
        images = [make_image("photo", (height, width), index) for index in range(4)] * (count // 4)
        assert np.array_equal(list(model.predict_many(images))[-1], model.predict(images[-1]))
        for tool, timed in {"gpuseg": model, **({"gpuseg cpu": on_cpu} if suite.on_gpu else {})}.items():
            suite.time(
                "PixelClassifier.predict_many",
                f"{count} photos {width}x{height}",
                tool,
                lambda timed=timed, images=images: list(timed.predict_many(images)),
                megapixels=count * height * width / 1e6,
            )


def measure_memory(suite: Suite, model: gpuseg.PixelClassifier) -> None:
    """The peak of what is allocated, less the labels themselves."""
    for side in (2048,) if suite.quick else (2048, 4096):
        image = make_image("photo", (side, side))
        tracemalloc.start()
        labels = model.predict(image)
        working = tracemalloc.get_traced_memory()[1] - labels.nbytes
        tracemalloc.stop()
        suite.record(f"{_TASK} memory", f"photo {side}x{side}", "gpuseg", working_megabytes=working / 1e6)


def time_scribble_training(suite: Suite) -> None:
    image, mask = labelled_photograph((1000, 1000))
    strokes = scribble(mask, np.random.default_rng(0))
    task, case = "PixelClassifier.fit", "scribbles on 1000x1000"
    suite.time(
        task, case, "gpuseg", lambda: gpuseg.PixelClassifier(ignore=(), **suite.options).fit(image, strokes)
    )
    if not suite.on_gpu:
        suite.time(task, case, FOREST, lambda: ForestPeer(suite.threads).fit([image], [strokes]))


def time_library_stack(suite: Suite, image: np.ndarray, mask: np.ndarray) -> None:
    peer = LibraryStack(suite.threads).fit(image, mask)
    tools = {
        "gpuseg": gpuseg.PixelClassifier(ignore=(), **suite.options).fit(image, mask),
        "gpuseg paper": gpuseg.PixelClassifier(ignore=(), preset="paper", **suite.options).fit(image, mask),
        "scikit-image Gabor + library predictors": peer,
    }
    for tool, model in tools.items():
        suite.time(
            f"{_TASK}, beside the plain stack", "photo 481x321", tool, functools.partial(model.predict, image)
        )


def time_data_set(suite: Suite, name: str) -> None:
    assert suite.data is not None
    images, masks = load_split(suite.data, name, "train")
    image = load_split(suite.data, name, "test")[0][0]
    megapixels = image.shape[0] * image.shape[1] / 1e6
    tools = {"gpuseg": gpuseg.PixelClassifier(ignore=(), **suite.options), FOREST: ForestPeer(suite.threads)}
    for tool, model in tools.items():
        start = time.perf_counter()
        model.fit(images, masks)
        suite.record("PixelClassifier.fit", name, tool, seconds=time.perf_counter() - start)
        suite.time(_TASK, name, tool, functools.partial(model.predict, image), megapixels=megapixels)
