from concurrent.futures import CancelledError

import numpy as np
import pytest
from scipy.ndimage import gaussian_filter

from gpuseg import LiveClassifier, Scribbles
from gpuseg.backends import on_gpu, resolve

pytest.importorskip("lightgbm")


def scene(shape=(90, 120), seed=0):
    """Bright blobs in noise, their classes 1 and 2, and scribbles on every ninth row."""
    random = np.random.default_rng(seed)
    field = gaussian_filter(random.normal(size=shape), 5)
    truth = (field > np.median(field)).astype(np.uint8) + 1
    image = (60 * truth + random.normal(0, 12, shape)).clip(0, 255).astype(np.uint8)
    scribbles = np.zeros_like(truth)
    scribbles[..., ::9, :] = truth[..., ::9, :]
    return image, truth, scribbles


class Watched:
    """A lazy array that counts the pixels that are read."""

    def __init__(self, shape):
        self.shape = shape
        self.dtype = np.dtype(np.uint8)
        self.n_read = 0

    def __getitem__(self, key):
        rows, columns = (np.arange(span.start, span.stop) for span in key)
        self.n_read += len(rows) * len(columns)
        return (np.add.outer(rows % 7, columns // 40 % 2 * 150)).astype(np.uint8)


def test_a_round_learns_the_strokes_and_a_window_is_part_of_the_whole(backend):
    image, truth, scribbles = scene((40, 70))
    live = LiveClassifier(backend.to_device(image), device=backend)
    labels = live.update(scribbles)
    assert on_gpu(labels) == (backend.kind == "cuda")
    labels = backend.to_host(labels)
    assert (labels == truth).mean() > 0.93
    np.testing.assert_array_equal(
        backend.to_host(live.update(scribbles, np.s_[9:30, -20:])), labels[9:30, -20:]
    )


def test_the_budget_of_memory_changes_no_label():
    image, _, scribbles = scene((150, 200))
    expected = LiveClassifier(image, device="cpu").update(scribbles)
    for memory in (0, 3 << 20):
        live = LiveClassifier(image, memory=memory, device="cpu")
        np.testing.assert_array_equal(live.update(scribbles), expected)
        assert live._cache.n_bytes <= memory


def test_a_slide_is_read_only_where_it_is_painted_or_looked_at_and_only_once():
    slide = Watched((200_000, 300_000))
    scribbles = Scribbles(slide.shape)
    scribbles[100_000:100_020, 80_005:80_035] = 1
    scribbles[100_000:100_020, 80_045:80_075] = 2
    live = LiveClassifier(slide, device="cpu")
    window = np.s_[100_050:100_060, 80_000:80_080]
    labels = live.update(scribbles, window)
    assert (labels[:, 8:32] == 1).all() and (labels[:, 48:72] == 2).all()
    n_read = slide.n_read
    assert n_read < 4_000_000
    scribbles[100_030:100_031, 80_005:80_035] = 1
    live.update(scribbles, window)
    assert slide.n_read == n_read


def test_the_visible_tiles_come_first_and_a_newer_round_cancels_the_rest():
    image, _, scribbles = scene((150, 200))
    live = LiveClassifier(image, memory=0, device="cpu")
    live.learn(scribbles)
    covered = np.zeros(image.shape, int)
    for window, labels, uncertainty in live.sweep(first=np.s_[140:, 195:]):
        assert covered.any() or window == np.s_[128:150, 192:200]
        assert labels.shape == uncertainty.shape and 0 <= uncertainty.min() <= uncertainty.max() <= 1
        covered[window] += 1
    assert (covered == 1).all()
    older = live.sweep()
    next(older)
    live.learn(scribbles)
    with pytest.raises(CancelledError):
        next(older)


def test_uncertainty_is_highest_where_the_labels_are_wrong():
    image, truth, scribbles = scene()
    live = LiveClassifier(image, device="cpu")
    live.learn(scribbles)
    [(_, labels, uncertainty)] = live.sweep()
    assert uncertainty[labels != truth].mean() > 5 * uncertainty[labels == truth].mean()


def test_the_strokes_on_every_image_count():
    first, _, on_first = scene()
    second, truth, on_second = scene(seed=1)
    live = LiveClassifier(first, ignore=(0, 2), device="cpu")
    with pytest.raises(ValueError, match="only the class 1"):
        live.update(on_first)
    live.open(second)
    labels = live.update(np.where(on_second == 2, 5, 0))
    assert ((labels == 5) == (truth == 2)).mean() > 0.93
    model = live.finish(class_names={5: "bright"})
    assert (model.classes_.tolist(), model.class_names_) == ([1, 5], {5: "bright"})
    assert ((model.predict(second) == 5) == (truth == 2)).mean() > 0.93


@pytest.mark.parametrize(("shape", "ndim"), [((5, 40, 50), 2), ((12, 40, 50), 3), ((2, 9, 30, 40), 3)])
def test_volumes_and_series_of_them(shape, ndim):
    image, truth, scribbles = scene(shape)
    live = LiveClassifier(image, ndim=ndim, channel_axis=None, device=resolve("cpu", 2))
    labels = live.update(scribbles)
    assert (labels == truth).mean() > 0.9
    np.testing.assert_array_equal(live.update(scribbles, np.s_[1:2, 3:]), labels[1:2, 3:])


def test_pixels_without_data_are_not_learnt_from_and_get_no_class():
    image, truth, scribbles = scene()
    image = image.astype(np.float32)
    image[:20] = np.nan
    scribbles[:20] = 3
    labels = LiveClassifier(image, device="cpu").update(scribbles)
    assert (labels[:20] == -1).all() and (labels == truth)[20:].mean() > 0.93


def test_bad_input_is_named():
    image, _, scribbles = scene()
    live = LiveClassifier(image, device="cpu")
    with pytest.raises(ValueError, match=r"scribbles has shape \(120, 90\)"):
        live.update(scribbles.T)
    with pytest.raises(TypeError, match="window is"):
        live.update(scribbles, (3, 4))
    with pytest.raises(ValueError, match="channel_axis"):
        LiveClassifier(np.zeros((20, 30, 40)))


@pytest.mark.parametrize("first_is_fine", [True, False])
def test_a_volume_of_another_pixel_size_is_painted_in_its_own_pixels(first_is_fine):
    image, truth, scribbles = scene((4, 48, 160))
    fine = (image.astype(np.float32), truth, scribbles, (1, 1, 1))
    coarse = (*(array[:, ::2, ::2].copy() for array in fine[:3]), (1, 2, 2))
    first, (volume, truth, scribbles, spacing) = (fine, coarse) if first_is_fine else (coarse, fine)
    volume[1, 3, 5] = np.nan
    live = LiveClassifier(first[0], ndim=3, spacing=first[3], memory=1 << 26, device="cpu", threads=1)
    live.open(volume, spacing=spacing)
    labels = live.update(scribbles)
    assert (labels == truth).mean() > 0.85
    assert np.argwhere(labels == -1).tolist() == [[1, 3, 5]]
    np.testing.assert_array_equal(live.update(scribbles, np.s_[1:, 5:, 60:]), labels[1:, 5:, 60:])


def test_nan_is_unlabelled_as_in_fit():
    image, _, scribbles = scene()
    live = LiveClassifier(image, device="cpu", threads=1)
    np.testing.assert_array_equal(live.update(np.where(scribbles, scribbles, np.nan)), live.update(scribbles))
