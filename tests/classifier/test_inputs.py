"""Axes, bands, stacks and lazy arrays, in training and in prediction."""

import numpy as np
import pytest

from gpuseg import PixelClassifier, read_labels, runs
from gpuseg.classifier.inputs import model_input, training_examples
from gpuseg.core.box import Box
from gpuseg.core.source import as_source
from tests.classifier.scenes import Watched, scene

IMAGES, MASKS = map(np.stack, zip(*(scene(seed, (36, 44)) for seed in range(3)), strict=True))


def blank(shape):
    return np.broadcast_to(np.uint8(0), shape)


@pytest.mark.parametrize(
    ("image", "mask", "options", "expected"),
    [
        ((40, 50, 200), (40, 50), {}, [((40, 50), 200)]),
        ((200, 40, 50), (40, 50), {}, [((40, 50), 200)]),
        ((30, 40, 50), (30, 40, 50), {}, [((30, 40, 50), 1)]),
        ((30, 40, 3), (30, 40, 3), {"ndim": 3}, [((30, 40, 3), 1)]),
        ((30, 2, 40, 50), (30, 40, 50), {"ndim": 3}, [((30, 40, 50), 2)]),
        ((2, 30, 40, 50), (2, 30, 40, 50), {"ndim": 3}, [((2, 30, 40, 50), 1)]),
        ((40, 50, 3), (40, 50, 1), {}, [((40, 50), 3)]),
        ((2, 2, 40, 50), (2, 40, 50), {"channel_axis": 0}, [((40, 50), 2)] * 2),
        ((3, 2, 40, 50), (2, 40, 50), {"channel_axis": 0}, [((2, 40, 50), 3)]),
    ],
)
def test_the_mask_settles_the_axes(image, mask, options, expected):
    examples = training_examples(blank(image), blank(mask), **options)
    assert [(example.image.shape, example.image.n_channels) for example in examples] == expected


@pytest.mark.parametrize(
    ("image", "mask", "ndim", "message"),
    [((40, 40, 40), (40, 40), 2, "channel_axis"), ((40, 50, 3), (40, 50), 3, "plane.*ndim is 3")],
)
def test_what_the_mask_does_not_settle_is_refused(image, mask, ndim, message):
    with pytest.raises(ValueError, match=message):
        list(training_examples(blank(image), blank(mask), ndim=ndim))


@pytest.mark.parametrize(
    ("shape", "ndim", "n_channels", "grid"),
    [
        ((30, 40, 50), 2, 1, (30, 40, 50)),
        ((30, 40, 50), 2, 50, (30, 40)),
        ((3, 40, 50), 2, 3, (40, 50)),
        ((30, 40, 5), 3, 1, (30, 40, 5)),
        ((30, 2, 40, 50), 3, 2, (30, 40, 50)),
        ((3, 3, 40, 50), 2, 3, None),
        ((30, 40, 50), 2, 3, None),
    ],
)
def test_the_model_settles_the_axes(shape, ndim, n_channels, grid):
    options = {"ndim": ndim, "n_channels": n_channels, "bands": None}
    if grid is None:
        with pytest.raises(ValueError, match="channel_axis"):
            model_input(blank(shape), "auto", "image", **options)
    else:
        assert model_input(blank(shape), "auto", "image", **options).shape == grid


def test_a_flat_model_takes_volumes_and_series_plane_by_plane(model, backend):
    model.set_params(device=backend)
    stack = IMAGES[:, :12, :20]
    planes = np.stack(list(model.predict_many(stack)))
    np.testing.assert_array_equal(model.predict(stack), planes)
    np.testing.assert_array_equal(model.predict(np.stack([stack, stack[::-1]])), [planes, planes[::-1]])


def test_boxes_come_in_order_with_the_results_of_the_whole(model):
    source = as_source(IMAGES)
    boxes = [*source.bounds.grid((2, 20, 15)), Box((1, 5, 6), (2, 7, 9))]
    whole = model.predict_proba(IMAGES)
    for box, result in zip(boxes, model.predictor().boxes(source, boxes), strict=True):
        np.testing.assert_array_equal(result["probabilities"], whole[box.slices])


def test_out_is_written_in_whole_chunks(model):
    out = Watched(np.zeros(MASKS.shape, np.uint8), chunks=(2, 16, 16))
    assert model.predict(Watched(IMAGES), out=out, tile=40) is out
    np.testing.assert_array_equal(out.array, model.predict(IMAGES))
    assert len(out.boxes) > 1 and not np.any([np.mod(box.start, out.chunks) for box in out.boxes])


def test_an_out_that_cannot_hold_the_labels_is_refused(model):
    holed = np.where(np.arange(44)[:, None] < 9, np.nan, IMAGES[0])
    for image, out, message in [
        (IMAGES[0], np.zeros((36, 45)), "out has shape"),
        (IMAGES[0], np.zeros((36, 44), np.int8), "cannot hold the label 200"),
        (holed, np.zeros((36, 44), np.uint8), "-1 for no data"),
    ]:
        with pytest.raises(ValueError, match=message):
            model.predict(image, out=out)


def test_a_lazy_float_source_is_not_read_before_its_first_tile(model):
    source = Watched(np.tile(IMAGES[0].astype(np.float32) / 255, (60, 50, 1)))
    _, _, first = next(model.set_params(threads=1).predict_tiles(source, ["labels"], tile=32))
    assert source.n_read < 0.2 * source.array[..., 0].size
    np.testing.assert_array_equal(first["labels"], model.predict(source.array[:256, :256])[:32, :32])


def test_a_conversion_that_excerpts_suggest_is_confirmed_in_every_tile(model):
    source = Watched(np.tile(IMAGES[0].astype(np.float32), (40, 30, 1)))
    source.array[0, 0] = 1000.5
    with pytest.raises(ValueError, match="256 levels in some parts"):
        next(model.predict_tiles(source))


def test_a_stack_trains_as_its_planes_do(quick):
    together = PixelClassifier(device="cpu").fit(Watched(IMAGES), Watched(MASKS))
    assert together.report_["n_images"] == 3
    assert (together.predict(IMAGES) == MASKS).mean() > 0.9


def test_training_reads_only_near_the_labels(quick):
    volume = Watched(np.tile(IMAGES[:1], (40, 6, 6, 1)))
    masks = np.full(volume.shape[:3], -1)
    masks[[5, 30], :36, :44] = MASKS[0]
    PixelClassifier(device="cpu").fit(volume, masks)
    assert volume.n_read < 0.35 * masks.size


@pytest.mark.parametrize("bands", [(3, 2, 1), (6, 5, 4)])
def test_bands_mean_the_same_in_an_array_as_in_its_file(bands, quick, tmp_path):
    images = np.concatenate([IMAGES // 2] * (max(bands) > 3) + [IMAGES[..., ::-1]], axis=-1)
    model = PixelClassifier(device="cpu").fit(images, MASKS, bands=bands)
    model.save(tmp_path / "model")
    np.save(tmp_path / "a.npy", images[0])
    runs.predict(tmp_path / "model", tmp_path / "a.npy", tmp_path / "out", device="cpu")
    expected = PixelClassifier(device="cpu").fit(IMAGES, MASKS).predict(IMAGES[0])
    np.testing.assert_array_equal(model.predict(images[0]), expected)
    np.testing.assert_array_equal(read_labels(tmp_path / "out/a.png"), expected)
    if max(bands) > 3:
        np.testing.assert_array_equal(model.predict(IMAGES[0]), expected)


def test_a_model_remembers_its_bands_and_its_legend(quick, tmp_path):
    wide = np.concatenate([IMAGES[..., ::-1], IMAGES // 2], axis=-1)
    legend = {"class_names": {3: "water", 9: "absent"}, "palette": {7: 0xFF0000}, "codes": {7: 2}}
    PixelClassifier(device="cpu").fit(wide, MASKS, bands=[3, 2, 1], spacing=0.5, **legend).save(
        tmp_path / "m"
    )
    model = PixelClassifier.load(tmp_path / "m", device="cpu")
    assert (model.bands_, model.n_channels_, model.spacing_) == ((3, 2, 1), 3, (0.5, 0.5))
    assert (model.class_names_, model.palette_, model.codes_) == ({3: "water"}, {7: 0xFF0000}, {7: 2})
    np.testing.assert_array_equal(model.predict(wide[0]), model.predict(wide[0, ..., :3]))
    with pytest.raises(ValueError, match="2 channels, but the bands"):
        model.predict(wide[0, ..., :2])


def test_features_come_with_their_names(model, backend):
    features = model.set_params(device=backend).features(IMAGES[0])
    assert features.shape == (36, 44, len(model.feature_names_)) and features.dtype == np.float32
    brightness = features[..., model.feature_names_.index("brightness")]
    np.testing.assert_allclose(brightness, IMAGES[0].mean(axis=2) / 255, atol=1e-6)
