"""What holds for every preset, and the paper's own."""

import itertools
import pickle

import numpy as np
import pytest

import gpuseg
from gpuseg.backends import on_gpu
from gpuseg.consensus import paper
from tests.consensus_reference import photo

pytestmark = pytest.mark.filterwarnings("error")
presets = pytest.mark.parametrize("preset", ["default", "paper"])
PAPER = {"preset": "paper", "min_size": 30}


def test_the_paper_preset_fuses_the_papers_ensemble(cpu):
    image = photo(110, 90, 0, 100)
    maps = gpuseg.ensemble(image, device=cpu)
    for member, (sigma, scale) in zip(maps, itertools.product(paper.SIGMAS, paper.SCALES), strict=True):
        np.testing.assert_array_equal(member, gpuseg.felzenszwalb(image, scale, sigma, 1500, device=cpu))
    np.testing.assert_array_equal(
        gpuseg.segment(image, preset="paper", device=cpu).labels, gpuseg.fuse(maps, device=cpu).labels
    )


def test_devices_agree_on_a_mixed_batch(cpu, cuda):
    images = [
        photo(20, 26),
        photo(24, 21) / 255,
        photo(20, 26, left=9),
        np.full((9, 9, 3), np.nan),
        photo(12, 9)[..., 0],
    ]
    np.testing.assert_array_equal(
        *(gpuseg.ensemble(images[0] // 64, min_size=9, device=device) for device in (cpu, cuda))
    )
    for result, image in zip(gpuseg.segment_many(images, device=cuda, **PAPER), images, strict=True):
        alone = gpuseg.segment(image, device=cpu, **PAPER)
        np.testing.assert_array_equal(result.labels, alone.labels)
        assert (result.n_regions, result.anmi) == (alone.n_regions, pytest.approx(alone.anmi))
    np.testing.assert_allclose(result.confidence, alone.confidence, atol=1e-5)


def test_gpu_images_give_gpu_results(cuda):
    (result,) = gpuseg.segment_many([cuda.to_device(photo(12, 14))], device=cuda, **PAPER)
    assert isinstance(result.labels, cuda.xp.ndarray) and isinstance(result.confidence, cuda.xp.ndarray)


@presets
def test_results_can_be_pickled(backend, preset):
    result = gpuseg.segment(photo(12, 14), preset=preset, min_size=9, device=backend)
    twin = pickle.loads(pickle.dumps(result))
    np.testing.assert_array_equal(twin.cut(result.n_regions), result.labels)


def test_each_result_of_a_mixed_stream_lies_where_its_image_did(cuda):
    image = np.eye(4)
    results = gpuseg.segment_many([image, image, cuda.to_device(image), image], device=cuda)
    assert [on_gpu(result.labels) for result in results] == [False, False, True, False]


@presets
@pytest.mark.parametrize("shape", [(1, 1), (1, 50), (50, 1), (5, 5), (60, 70, 3)])
def test_degenerate_images(preset, shape):
    for image, constant in ((np.full(shape, 7.0), True), (np.indices(shape).sum(axis=0) % 2 == 0, False)):
        result = gpuseg.segment(image, preset=preset, device="cpu")
        assert result.labels.shape == result.confidence.shape == result.boundaries.shape == shape[:2]
        assert (
            result.labels.min() == 1
            and np.isfinite([result.anmi, result.confidence.sum(), result.boundaries.sum()]).all()
        )
        assert result.n_regions == 1 or not constant


@presets
def test_threads_batches_and_reused_buffers_do_not_change_results(preset):
    images = [photo(60, 70, left=left) for left in (0, 50, 100, 150, 200)]
    buffer = np.empty_like(images[0])

    def frames():
        for image in images:
            buffer[...] = image
            yield buffer

    options = {"preset": preset, "min_size": 30, "device": "cpu"}
    for result, image in zip(list(gpuseg.segment_many(frames(), threads=3, **options)), images, strict=True):
        for threads in (1, 4):
            alone = gpuseg.segment(image, threads=threads, **options)
            np.testing.assert_array_equal(result.labels, alone.labels)
        np.testing.assert_array_equal(result.cut(2), alone.cut(2))


def test_a_stream_is_lazy_and_yields_what_came_before_a_bad_image():
    endless = gpuseg.segment_many(itertools.repeat(np.eye(6)), device="cpu", threads=2, **PAPER)
    assert len(list(itertools.islice(endless, 5))) == 5
    results = gpuseg.segment_many([np.eye(6), np.eye(7), np.zeros(4)], device="cpu", **PAPER)
    assert [next(results).labels.shape for _ in range(2)] == [(6, 6), (7, 7)]
    with pytest.raises(ValueError, match=r"images\[2\] has shape \(4,\)"):
        next(results)


@pytest.mark.parametrize("shape", [(6, 7), (6, 7, 3), (6, 7, 4)])
def test_one_image_is_not_taken_for_a_stream_of_its_rows(shape):
    with pytest.raises(TypeError, match="call segment"):
        gpuseg.segment_many(np.zeros(shape), device="cpu")
    assert len(list(gpuseg.segment_many(np.zeros((2, *shape)), device="cpu"))) == 2


def test_masked_pixels_are_no_data():
    image = np.ma.masked_equal(np.eye(9), 1)
    np.testing.assert_array_equal(gpuseg.segment(image, device="cpu").labels == 0, image.mask)


def test_large_images_are_shrunk_and_get_exact_boundaries_back(backend, monkeypatch):
    monkeypatch.setattr(paper, "LARGEST", 1000)
    monkeypatch.setattr(paper, "PIXELS", 500)
    y, x = np.indices((70, 90))
    disc = (y - 33) ** 2 + (x - 47) ** 2 < 600
    image = np.where(x + y < 9, np.nan, disc * 0.6)
    result = gpuseg.segment(image, preset="paper", min_size=1500, device=backend)
    assert np.mean(result.labels == np.where(x + y < 9, 0, 1 + disc)) > 0.995
    np.testing.assert_array_equal(result.cut(result.n_regions), result.labels)
    np.testing.assert_array_equal(result.confidence > 0, x + y >= 9)


@pytest.mark.parametrize(
    ("image", "options", "named"),
    [
        (np.zeros((3, 300, 400)), {}, "channel_axis"),
        (np.zeros((0, 4)), {}, "image has shape"),
        ("photo.jpg", {}, "image is a str"),
        (np.ma.masked_equal(np.eye(3, dtype=np.uint8), 1), {}, "masked array of uint8"),
        (np.eye(3) * 1j, {}, "complex"),
        (np.broadcast_to(0, (20_000, 20_000)), {}, "400,000,000 pixels"),
        (np.eye(3), {"preset": "fast"}, "preset"),
        (np.eye(3), {"preset": ["paper"]}, "preset"),
        (np.eye(3), {"n_regions": 1001, "preset": "paper"}, "n_regions"),
        (np.eye(3), {"min_size": 0.5}, "min_size"),
    ],
)
def test_errors_name_the_cause(image, options, named):
    with pytest.raises((ValueError, TypeError), match=named):
        gpuseg.segment(image, device="cpu", **options)
