import copy
import itertools
import pickle
import tracemalloc

import numpy as np
import pytest
from scipy.special import softmax

from gpuseg import PixelClassifier
from gpuseg.backends import resolve
from gpuseg.classifier.model import LEARNERS, Evaluator
from gpuseg.core.source import as_source
from tests.classifier.scenes import MULTISCALE, VALUES, extract, scene
from tests.host import host_backend, streams, traffic

IMAGE, MASK = scene(50, (45, 61))


def test_outputs_agree_with_each_other_and_with_the_truth(model, backend):
    model.set_params(device=backend)
    [result] = model.predict_outputs([IMAGE])
    assert result["labels"].dtype == np.int32 and result["probabilities"].dtype == np.float32
    assert (result["labels"] == MASK).mean() > 0.93
    np.testing.assert_allclose(result["probabilities"].sum(axis=2), 1, atol=1e-5)
    np.testing.assert_array_equal(VALUES[result["probabilities"].argmax(axis=2)], result["labels"])
    np.testing.assert_array_equal(result["probabilities"].max(axis=2), result["confidence"])


@pytest.mark.parametrize("learner", LEARNERS)
def test_devices_agree(model, cuda, learner):
    expected = model.predict_proba(IMAGE, learner=learner)
    actual = model.set_params(device=cuda).predict_proba(IMAGE, learner=learner)
    assert np.isclose(actual, expected, atol=1e-3).mean() > 0.999


@pytest.mark.parametrize("certainty", [0.5, 0.9, 0.995])
def test_lightgbm_alone_decides_where_it_is_certain(model, backend, certainty):
    def scores(certainty, learner):
        stack = model._model.stack._replace(certainty=certainty, offsets=np.zeros((3, 3)))
        return backend.to_host(
            Evaluator(backend, stack).scores(backend, backend.to_device(features), learner)
        )

    features = extract(resolve("cpu"), MULTISCALE, IMAGE[:30, :40] / 255).reshape(-1, 1200)
    certain = softmax(scores(1, "lightgbm"), axis=0).max(axis=0) > certainty
    expected = np.where(certain, scores(1, "lightgbm"), scores(1, "stack"))
    np.testing.assert_array_equal(scores(certainty, "stack"), expected)


def test_the_learners_differ(model):
    assert len({model.predict_proba(IMAGE, learner=learner).tobytes() for learner in LEARNERS}) == 3


def test_a_device_array_stays_on_the_device(model, cuda):
    expected = model.set_params(device=cuda).predict(IMAGE)
    for labels in (model.predict(cuda.to_device(IMAGE)), *model.predict_many([cuda.to_device(IMAGE)] * 2)):
        assert isinstance(labels, cuda.xp.ndarray)
        np.testing.assert_array_equal(cuda.to_host(labels), expected)


def test_a_batch_gives_what_each_image_gives_alone(model, backend):
    holed = IMAGE[:20, :30].astype(np.float32)
    holed[:5] = np.nan
    images = [
        IMAGE[:20, :30],
        IMAGE | 128,
        holed,
        IMAGE[20:40, :30],
        IMAGE[:1, :1],
        holed[::-1],
        IMAGE[:1, :50],
    ]
    model.set_params(device=backend)
    for image, result in zip(images, model.predict_outputs(iter(images), ["probabilities"]), strict=True):
        np.testing.assert_array_equal(result["probabilities"], model.predict_proba(image))


@pytest.mark.parametrize("on_device", [False, True])
def test_tiles_and_batches_run_on_streams_and_change_nothing(model, cuda, monkeypatch, on_device):
    images = [IMAGE[:30, :40], IMAGE[:9, :11], IMAGE[9:18, :11], IMAGE[18:27, :11]]
    expected = list(model.set_params(device=cuda).predict_outputs(images))
    place = cuda.to_device if on_device else np.asarray
    fetch = cuda.to_host if on_device else np.asarray
    opened = []
    new_stream = cuda.driver.new_stream
    monkeypatch.setattr(cuda.driver, "new_stream", lambda: opened.append(1) or new_stream())
    monkeypatch.setattr(cuda, "grain", cuda.grain._replace(batch_pixels=150))
    tiled = model.predict_proba(place(images[0]), tile=30)
    np.testing.assert_array_equal(fetch(tiled), expected[0]["probabilities"])
    assert len(opened) == 2
    for result, alone in zip(model.predict_outputs(map(place, images)), expected, strict=True):
        np.testing.assert_equal({name: fetch(array) for name, array in result.items()}, alone)
    assert len(opened) == 2 + 3


@pytest.mark.parametrize("on_device", [False, True])
def test_boxes_and_a_gpu_out_keep_to_their_device_and_stream(model, on_device):
    backend = host_backend()
    image = IMAGE[:20, :24].astype(np.float32)
    expected = model.set_params(device=backend).predict(image, on_shift="accept")
    source = as_source(backend.to_device(image) if on_device else image)
    out = backend.xp.empty(expected.shape, np.int32)
    with streams.no_faults():
        model.predict(source, tile=12, out=out, on_shift="accept")
        predictor = model.predictor(["labels"], like=source, on_shift="accept")
        assert len(list(predictor.boxes(source, source.bounds.grid((10, 6))))) == 8
    np.testing.assert_array_equal(out.get(), expected)


def test_a_batch_asks_little_of_a_gpu(model):
    model.set_params(device=host_backend()).predict(IMAGE[:2, :2])
    with traffic.tally() as seen:
        list(model.predict_outputs([IMAGE[:8, :8]] * 5))
    counts = traffic.totals(seen)
    assert counts["waits"] == 1 and counts["kernels"] + counts["operations"] <= 80


def test_threads_tiles_and_layout_change_nothing(model):
    image = scene(51, (150, 300))[0]
    expected = model.predict_proba(image)
    np.testing.assert_array_equal(model.predict_proba(image, tile=64), expected)
    np.testing.assert_array_equal(model.predict_proba(image.transpose(2, 0, 1), channel_axis=0), expected)
    np.testing.assert_array_equal(
        model.set_params(threads=1).predict_proba(np.asfortranarray(image)), expected
    )


class Lazy:
    """An endless picture that remembers the largest piece asked of it."""

    dtype = np.dtype(np.uint8)

    def __init__(self, shape):
        self.shape, self.largest = (*shape, 3), 0

    def __getitem__(self, key):
        rows, columns = (np.arange(part.start, part.stop) for part in key)
        self.largest = max(self.largest, len(rows) * len(columns))
        return IMAGE[rows[:, None] % 45, columns % 61]


def test_predict_tiles_covers_the_grid_in_raster_order(model, backend):
    source = Lazy((40, 70))
    expected = model.set_params(device=backend).predict(source[0:40, 0:70])
    tiles = list(model.predict_tiles(source, ["labels"], tile=32))
    assert [tile[:2] for tile in tiles] == list(itertools.product((0, 32), (0, 32, 64)))
    for row, column, result in tiles:
        np.testing.assert_array_equal(result["labels"], expected[row : row + 32, column : column + 32])


def test_memory_does_not_depend_on_the_source(model):
    source = Lazy((10**6, 10**6))
    next(model.predict_tiles(Lazy((9, 9))))
    tracemalloc.start()
    next(model.predict_tiles(source, ["labels"]))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert source.largest < 2e6 and peak < 150e6 * model.threads


def test_a_memory_map_is_accepted(model, tmp_path):
    np.save(tmp_path / "image.npy", IMAGE)
    np.testing.assert_array_equal(model.predict(np.load(tmp_path / "image.npy", "r")), model.predict(IMAGE))


def test_many_is_lazy_and_copies_a_reused_buffer(model):
    def frames():
        buffer = np.empty((8, 8, 3), np.uint8)
        for index in itertools.count():
            buffer[:] = (60, 90, 150) if index % 2 else (170, 120, 70)
            yield buffer

    assert [labels[4, 4] for labels in itertools.islice(model.predict_many(frames()), 4)] == [7, 3, 7, 3]


def test_results_before_a_bad_image_are_delivered(model):
    results = model.predict_many([IMAGE, IMAGE[..., 0], IMAGE])
    assert next(results).shape == MASK.shape
    with pytest.raises(ValueError, match=r"images\[1\]"):
        next(results)


def test_no_data_is_marked_and_does_not_spread(model, backend):
    image = IMAGE.astype(np.float32)
    image[:20, :20, 1] = np.nan
    hole = np.isnan(image).any(axis=2)
    [result] = model.set_params(device=backend).predict_outputs([image])
    np.testing.assert_array_equal(result["labels"] == -1, hole)
    assert not result["probabilities"][hole].any() and not result["confidence"][hole].any()
    assert (result["labels"] == MASK)[~hole].mean() > 0.92
    assert (model.predict(np.full((5, 5, 3), np.nan)) == -1).all()


def test_running_out_of_memory_shrinks_batches_and_tiles(model, monkeypatch):
    expected, scores, room = model.predict(IMAGE), Evaluator.scores, 900

    def cramped(self, backend, features, learner):
        if features.shape[1] > room:
            raise MemoryError
        return scores(self, backend, features, learner)

    monkeypatch.setattr(Evaluator, "scores", cramped)
    np.testing.assert_array_equal(list(model.predict_many([IMAGE] * 3)), [expected] * 3)
    room = 0
    with pytest.raises(MemoryError):
        model.predict(IMAGE)


@pytest.mark.parametrize(
    "convert",
    [
        lambda image: image.astype(np.uint16) * 257,
        lambda image: image.astype(np.int64),
        lambda image: image.astype(">f4"),
        lambda image: image / 255,
        lambda image: np.dstack([image, np.full(image.shape[:2], 255, np.uint8)]),
    ],
)
def test_certain_conversions_are_made(model, backend, convert):
    image = IMAGE[:16, :24]
    model.set_params(device=backend)
    np.testing.assert_array_equal(model.predict_proba(convert(image)), model.predict_proba(image))


@pytest.mark.parametrize(
    ("image", "form"),
    [
        (IMAGE[..., 0], "uint8 grey"),
        (IMAGE.astype(np.uint16) * 16, "uint16 RGB"),
        (IMAGE / 300, "float64 RGB"),
        (np.dstack([IMAGE, IMAGE[..., 0]]), "4 channels"),
    ],
)
def test_other_forms_are_refused_by_name(model, image, form):
    with pytest.raises(ValueError, match=f"{form}.*uint8 RGB"):
        model.predict(image)


def test_bad_requests_are_named(model):
    with pytest.raises(ValueError, match="learner is 'forest'"):
        model.predict(IMAGE, learner="forest")
    with pytest.raises(ValueError, match="outputs is 'labels'"):
        model.predict_outputs([IMAGE], "labels")
    with pytest.raises(ValueError, match="source has shape"):
        model.predict_tiles(np.zeros(5))
    with pytest.raises(ValueError, match="not fitted"):
        PixelClassifier().predict(IMAGE)


def test_a_used_model_can_be_pickled_and_copied(model):
    expected = model.predict(IMAGE)
    for twin in (pickle.loads(pickle.dumps(model)), copy.deepcopy(model)):
        np.testing.assert_array_equal(twin.predict(IMAGE), expected)
