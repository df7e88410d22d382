import dataclasses
import pickle

import numpy as np
import pytest
from scipy import ndimage

import gpuseg
from gpuseg.backends import on_gpu
from gpuseg.classifier.storage import save_model
from gpuseg.core.source import as_source
from gpuseg.objects.report import format_report
from gpuseg.objects.zones import find_zones
from tests.host import host_backend, streams
from tests.objects.scenes import balls, photograph

TRUTH = balls((90, 110), 7, 40, seed=9)
IMAGE = photograph(TRUTH, 9)


@pytest.fixture(scope="module")
def model():
    masks = [balls((64, 64), 7, 16, seed) for seed in range(2)]
    return gpuseg.ObjectSegmenter(device="cpu").fit(map(photograph, masks), iter(masks))


def on(model, backend):
    return pickle.loads(pickle.dumps(model)).set_params(device=backend)


def test_two_images_teach_it_to_part_what_touches(model):
    assert gpuseg.metrics.matching(ndimage.label(TRUTH)[0], TRUTH).f1 < 0.6
    labels = model.predict(IMAGE)
    assert gpuseg.metrics.matching(labels, TRUTH).f1 > 0.93
    assert np.array_equal(np.unique(labels), np.arange(labels.max() + 1))


def test_it_learns_solids_from_partly_labelled_volumes():
    spacing = (2, 1, 1)
    *masks, truth = (balls((10, 24, 24), 5, 8, seed, spacing) for seed in range(3))
    images = list(map(photograph, masks))
    masks[0][:, :12] = -1
    model = gpuseg.ObjectSegmenter(ndim=3, device="cpu").fit(images, masks, spacing=spacing)
    labels = model.predict(photograph(truth, 7))
    assert gpuseg.metrics.matching(labels, truth).f1 > 0.85
    assert np.array_equal(model.predict(photograph(truth, 7), tile=13), labels)


def test_more_images_are_held_out_in_turn_and_empty_ones_may_be_skipped():
    masks = [balls((32, 32), 6, 5, seed) for seed in range(4)]
    images = [*map(photograph, masks), IMAGE]
    model = gpuseg.ObjectSegmenter(device="cpu").fit(images, [*masks, TRUTH * 0], empty="unlabelled")
    assert (model.report_["n_images"], model.report_["n_objects"]) == (4, 20)
    assert gpuseg.metrics.matching(model.predict(IMAGE), TRUTH).f1 > 0.9


def test_a_moderate_change_of_gain_is_undone_and_a_large_one_refused(model):
    assert gpuseg.metrics.matching(model.predict((IMAGE * 0.65).astype(np.uint8)), TRUTH).f1 > 0.93
    with pytest.raises(ValueError, match="on_shift='match'"):
        model.predict(IMAGE // 4)


def test_tiles_and_streams_change_nothing(model, monkeypatch):
    monkeypatch.setattr("gpuseg.objects.assembly.PIECES_AT_ONCE", 1)
    labels = model.predict(IMAGE)
    assert np.array_equal(model.predict(IMAGE, tile=37, out=np.zeros(IMAGE.shape, np.uint16)), labels)
    for box, part in model.predict_boxes(as_source(IMAGE), 64):
        assert np.array_equal(part, labels[box.slices])
    first, second, third = model.predict_many([IMAGE, IMAGE[:30], IMAGE])
    assert np.array_equal(first, labels) and np.array_equal(third, labels)
    assert np.array_equal(second, model.predict(IMAGE[:30]))


@pytest.mark.parametrize("on_device", [False, True])
def test_streams_and_a_gpu_out_keep_to_their_device(model, on_device):
    backend = host_backend()
    image = backend.to_device(IMAGE[:30, :30]) if on_device else IMAGE[:30, :30]
    out = backend.xp.empty(image.shape, np.uint16)
    with streams.no_faults():
        on(model, backend).predict(image, out=out)
        first, _ = on(model, backend).predict_many([image, image])
    assert np.array_equal(out.get(), backend.to_device(first).get())


def test_devices_agree_and_keep_their_arrays(model, cuda):
    labels = on(model, cuda).predict(cuda.to_device(IMAGE[:40, :50]), tile=30)
    assert on_gpu(labels)
    assert gpuseg.metrics.matching(labels.get(), model.predict(IMAGE[:40, :50]), 0.95).f1 == 1


def test_no_data_and_stacks(model):
    stack = np.stack([IMAGE, IMAGE]).astype(np.float32)
    stack[:, 40:44] = np.nan
    first, second = model.predict(stack)
    assert np.array_equal(first < 0, np.isnan(stack[0]))
    assert np.array_equal(second, first + first.max() * (first > 0))
    assert not model.predict(photograph(TRUTH * 0)).any()


def test_a_file_holds_the_whole_model_and_says_which_kind(model, tmp_path):
    path = tmp_path / "balls.gpuseg"
    model.save(path)
    loaded = gpuseg.ObjectSegmenter.load(path, device="cpu")
    assert np.array_equal(loaded.predict(IMAGE), model.predict(IMAGE))
    assert format_report(gpuseg.ObjectSegmenter.load(path).report_) == format_report(model.report_)
    with pytest.raises(ValueError, match="ObjectSegmenter"):
        gpuseg.PixelClassifier.load(path)
    save_model(dataclasses.replace(model.to_model(), learners={}), path)
    with pytest.raises(ValueError, match=r"balls\.gpuseg is damaged"):
        gpuseg.ObjectSegmenter.load(path)


def test_zones_are_bands_of_each_objects_own_depth(cpu):
    objects = np.array([[0] + [1] * 9 + [2] * 3 + [0, -1]], np.int32)
    zones, depths = find_zones(cpu, objects, (1, 1))
    assert zones.tolist() == [[0, 2, 3, 3, 4, 4, 4, 3, 3, 1, 3, 4, 3, 0, -1]]
    assert depths.tolist() == [4.5, 1.5]


@pytest.mark.parametrize(
    ("mask", "message"),
    [(TRUTH > 0, "mark every object with 1"), (TRUTH * 0, "no object"), (TRUTH[:5], "has shape")],
)
def test_masks_that_number_no_objects_are_refused(mask, message):
    with pytest.raises(ValueError, match=message):
        gpuseg.ObjectSegmenter().fit(IMAGE, mask)
