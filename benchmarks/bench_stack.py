"""How fast the stack predicts, trains, saves and loads."""

import copy
import math
import pickle
import tempfile
import time
import tracemalloc
from collections import deque
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import gpuseg
from benchmarks.harness import KINDS, SIZES, Suite, make_image
from benchmarks.stack_model import can_train, labelled_photograph, load_or_train, train
from benchmarks.stack_peers import (
    DATA_SETS,
    FOREST,
    ForestPeer,
    LibraryStack,
    PlainXgboost,
    load_split,
    scribble,
)
from gpuseg.backends import resolve

_TASK = "PixelClassifier.predict"
# The forest is timed on a corner of larger images, whose features would fill many gigabytes.
_PEER_SIDE = 1024
_AGREEMENT = 0.999


def run(suite: Suite) -> None:
    model = load_or_train(suite)
    if model is None:
        return
    image, mask = labelled_photograph(SIZES["usual"])
    tools: dict[str, Any] = {"gpuseg": model}
    if suite.on_gpu:
        tools["gpuseg cpu"] = on_cpu(model)
    else:
        tools[FOREST] = ForestPeer(suite.threads, 20_000 if suite.quick else 100_000).fit([image], [mask])
    time_images(suite, tools)
    time_batches(suite, tools)
    time_other_outputs(suite, model)
    time_files(suite, model, tools.get(FOREST))
    if not suite.on_gpu:
        measure_memory(suite, model)
    elif (xgboost := suite.peer("xgboost")) and xgboost.build_info()["USE_CUDA"]:
        time_xgboost_predictor(suite, model, PlainXgboost(**suite.options).fit([image], [mask]))
    if not can_train(suite):
        return
    time_training(suite)
    if suite.on_gpu:
        check_gpu_training(suite)
    elif not suite.quick:
        time_many_classes(suite)
        time_library_stack(suite, model, image, mask)
        for name in DATA_SETS if suite.data else ():
            time_data_set(suite, name)


def on_cpu(model: gpuseg.PixelClassifier) -> gpuseg.PixelClassifier:
    return copy.copy(model).set_params(device="cpu")


def amount(*shape: int) -> dict[str, Any]:
    """The figures by which tools that were given different numbers of pixels are compared."""
    return {"pixels": math.prod(shape), "megapixels": math.prod(shape) / 1e6}


def time_images(suite: Suite, tools: dict[str, Any]) -> None:
    """Probabilities come from the same pass as labels, so only photographs are timed for both."""
    model, reference = tools["gpuseg"], on_cpu(tools["gpuseg"])
    for case, shape, kind in suite.cases():
        is_large = max(shape) > _PEER_SIDE
        if is_large and suite.quick and not suite.on_gpu:
            continue
        image = make_image(kind, shape)
        corner = image[:512, :512]
        agreement = (model.predict(corner, tile=200) == reference.predict(corner)).mean()
        assert agreement >= (_AGREEMENT if suite.on_gpu else 1), (
            f"{case}: {agreement:.2%} of the labels agree"
        )
        if is_large and suite.on_gpu:  # From the host it passes in pieces, on several streams.
            assert np.array_equal(
                model.predict(image), model.predict(resolve(suite.device).to_device(image)).get()
            )
        for method in ("predict", "predict_proba") if kind == "photo" else ("predict",):
            for tool, timed in tools.items():
                cut = is_large and (tool == FOREST or (tool != "gpuseg" and suite.quick))
                given = image[:_PEER_SIDE, :_PEER_SIDE] if cut else image
                note = {"timed_on": f"{_PEER_SIDE}x{_PEER_SIDE}"} if cut else {}
                call = partial(getattr(timed, method), given)
                suite.time(f"PixelClassifier.{method}", case, tool, call, **amount(*given.shape[:2]), **note)


def time_batches(suite: Suite, tools: dict[str, Any]) -> None:
    """The forest gets a quarter of the images."""
    for size, count in (("small", 1000 if suite.on_gpu else 100), ("usual", 100 if suite.on_gpu else 8)):
        height, width = SIZES[size]
        n_repeats = suite.size(count // 4, 1)
        for kind in KINDS if size == "usual" and not suite.quick else ("photo",):
            images = [make_image(kind, (height, width), index) for index in range(4)] * n_repeats
            model = tools["gpuseg"]
            assert np.array_equal(list(model.predict_many(images))[-1], model.predict(images[-1]))
            for tool, timed in tools.items():
                given = images[: count // 4] if tool == FOREST else images
                suite.time(
                    "PixelClassifier.predict_many",
                    f"{kind} {width}x{height}, {count} images",
                    tool,
                    lambda timed=timed, given=given: list(timed.predict_many(given)),
                    **amount(len(given), height, width),
                    **({} if given is images else {"timed_on": f"{len(given)} images"}),
                )


def time_other_outputs(suite: Suite, model: gpuseg.PixelClassifier) -> None:
    """Labels, probabilities and confidence together."""
    height, width = SIZES["usual"]
    images = [make_image("photo", (height, width), index) for index in range(4)] * suite.size(
        25 if suite.on_gpu else 1, 1
    )
    suite.time(
        "PixelClassifier.predict_outputs",
        f"photo {width}x{height}, {len(images)} images",
        "gpuseg",
        lambda: deque(model.predict_outputs(images), 0),
        **amount(len(images), height, width),
    )
    side = suite.size(4096 if suite.on_gpu else 1024, 40)
    image = make_image("photo", (side, side))
    suite.time(
        "PixelClassifier.predict_tiles",
        f"photo {side}x{side}",
        "gpuseg",
        lambda: deque(model.predict_tiles(image), 0),
        **amount(side, side),
    )


def time_files(suite: Suite, model: gpuseg.PixelClassifier, peer: ForestPeer | None) -> None:
    with tempfile.TemporaryDirectory() as folder:
        ours, theirs = Path(folder) / "model.gpuseg", Path(folder) / "forest.pickle"
        calls = {"gpuseg": (ours, partial(model.save, ours), partial(model.load, ours, **suite.options))}
        if peer:
            calls["pickled forest"] = (
                theirs,
                lambda: theirs.write_bytes(pickle.dumps(peer.forest, pickle.HIGHEST_PROTOCOL)),
                lambda: pickle.loads(theirs.read_bytes()),
            )
        for tool, (path, save, load) in calls.items():
            case = "RGB, five classes"
            suite.time("PixelClassifier.save", case, tool, save)
            suite.time("PixelClassifier.load", case, tool, load, megabytes=path.stat().st_size / 1e6)


def measure_memory(suite: Suite, model: gpuseg.PixelClassifier) -> None:
    """The peak of what is allocated, less the labels themselves."""
    for side in suite.size((2048,) if suite.quick else (2048, 4096), (40,)):
        image = make_image("photo", (side, side))
        tracemalloc.start()
        labels = model.predict(image)
        working = tracemalloc.get_traced_memory()[1] - labels.nbytes
        tracemalloc.stop()
        suite.record(f"{_TASK} memory", f"photo {side}x{side}", "gpuseg", working_megabytes=working / 1e6)


def time_xgboost_predictor(suite: Suite, model: gpuseg.PixelClassifier, peer: PlainXgboost) -> None:
    """The peer reads gpuseg's features on the device, and has one learner where the stack has three."""
    for height, width in SIZES.values():
        image = make_image("photo", (height, width))
        for tool, timed in {"gpuseg": model, "gpuseg's features + XGBoost": peer}.items():
            task, case = f"{_TASK}, beside XGBoost's predictor", f"photo {width}x{height}"
            suite.time(task, case, tool, partial(timed.predict, image), **amount(height, width))


def time_training(suite: Suite) -> None:
    learners: dict[str, Any] = {"gpuseg": gpuseg.PixelClassifier(ignore=(), **suite.options)}
    if not suite.on_gpu:
        learners[FOREST] = ForestPeer(suite.threads)
    elif not suite.quick:
        learners["gpuseg cpu"] = on_cpu(learners["gpuseg"])
    for height, width in [
        *([] if suite.quick else [SIZES["small"], SIZES["usual"]]),
        suite.size((1000, 1000), (100, 100)),
    ]:
        image, mask = labelled_photograph((height, width))
        kind = "dense mask" if (height, width) == SIZES["small"] else "scribbles"
        mask = scribble(mask, np.random.default_rng(0)) if kind == "scribbles" else mask
        for tool, learner in learners.items():
            fit = partial(learner.fit, [image], [mask])
            suite.time("PixelClassifier.fit", f"{kind} on {width}x{height}", tool, fit)


def time_many_classes(suite: Suite) -> None:
    """The same 65,536 labelled pixels, in squares that each have a colour and a class."""
    squares = np.arange(16 * 16).reshape(16, 16).repeat(16, axis=0).repeat(16, axis=1)
    random = np.random.default_rng(0)
    for n_classes in suite.size((4, 32, 255), (4,)):
        mask = squares % n_classes
        colours = random.uniform(40, 215, (n_classes, 3))
        image = random.normal(colours[mask], 10).clip(0, 255).astype(np.uint8)
        ours = gpuseg.PixelClassifier(ignore=(), **suite.options)
        for tool, learner in {"gpuseg": ours, FOREST: ForestPeer(suite.threads)}.items():
            fit = partial(learner.fit, [image], [mask])
            suite.time("PixelClassifier.fit", f"{n_classes} classes on 256x256", tool, fit)


def check_gpu_training(suite: Suite) -> None:
    """Where each learner trained, and the share of the labels that the model also gives on the CPU."""
    model = train(**suite.options)
    images = [make_image("photo", SIZES["usual"], index) for index in range(4)]
    same = float(np.equal(list(model.predict_many(images)), list(on_cpu(model).predict_many(images))).mean())
    places = {learner: model.report_[learner]["device"] for learner in ("lightgbm", "svm")}
    figures = {"same_labels_on_cpu": same, **places, "xgboost": model.report_["stack"]["device"]}
    suite.record("trained on the GPU", "4 photos 481x321", "gpuseg", **figures)
    assert same >= _AGREEMENT, f"{same:.3%} of the labels agree"


def time_library_stack(
    suite: Suite, model: gpuseg.PixelClassifier, image: np.ndarray, mask: np.ndarray
) -> None:
    tools = {
        "gpuseg": model,
        "gpuseg paper": gpuseg.PixelClassifier(ignore=(), preset="paper", **suite.options).fit(image, mask),
        "scikit-image Gabor + library predictors": LibraryStack(suite.threads).fit(image, mask),
    }
    for tool, timed in tools.items():
        suite.time(f"{_TASK}, beside the plain stack", "photo 481x321", tool, partial(timed.predict, image))


def time_data_set(suite: Suite, name: str) -> None:
    assert suite.data is not None
    images, masks = load_split(suite.data, name, "train")
    image = load_split(suite.data, name, "test")[0][0]
    tools = {"gpuseg": gpuseg.PixelClassifier(ignore=(), **suite.options), FOREST: ForestPeer(suite.threads)}
    for tool, model in tools.items():
        start = time.perf_counter()
        model.fit(images, masks)
        suite.record("PixelClassifier.fit", name, tool, seconds=time.perf_counter() - start)
        suite.time(_TASK, name, tool, partial(model.predict, image), **amount(*image.shape[:2]))
