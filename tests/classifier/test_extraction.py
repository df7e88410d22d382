import numpy as np
import pytest
from scipy import ndimage

from gpuseg.classifier.extraction import Extractor
from gpuseg.core.box import Box
from gpuseg.features.catalogue import build_features
from gpuseg.features.planes import measure_scaling
from tests.classifier.scenes import MULTISCALE, PAPER, extract

both_sets = pytest.mark.parametrize("features", [MULTISCALE, PAPER], ids=lambda features: features["name"])


def noise(*shape):
    return np.random.default_rng(0).random(shape, np.float32)


@both_sets
@pytest.mark.parametrize("n_channels", [1, 2, 3, 8, 11])
def test_each_feature_has_a_name_of_its_own_and_its_level(cpu, features, n_channels):
    built = build_features(features, n_channels)
    channels = noise(n_channels, 2, 9, 5)
    layers = built.detail(cpu, channels) + built.context(cpu, channels)
    levels = [layer.level for layer in layers for _ in layer.planes]
    assert levels == [feature.level for feature in built.features]
    assert len(set(built.names)) == len(levels)


def test_names_say_what_the_features_are(cpu):
    image = noise(40, 50, 3)
    named = dict(zip(build_features(MULTISCALE, 3).names, extract(cpu, MULTISCALE, image), strict=True))
    brightness = ndimage.gaussian_filter(image.mean(axis=2), 1, radius=3)
    np.testing.assert_allclose(named["brightness, sigma 1"], brightness, atol=1e-5)
    np.testing.assert_allclose(named["red less blue"], image[..., 0] - image[..., 2], atol=1e-6)
    rise = ndimage.maximum_filter(brightness, 7) - brightness
    np.testing.assert_allclose(named["rise within 3"], rise, atol=1e-5)


@both_sets
@pytest.mark.parametrize("holes", [False, True])
@pytest.mark.parametrize("turn", [False, True])
def test_tiles_have_the_bits_of_the_whole(cpu, features, holes, turn):
    image = noise(21, 900, 3)
    if holes:
        image[:, 270:440] = image[4:9, 610:700] = np.nan
    image = image.transpose(1, 0, 2) if turn else image
    np.testing.assert_array_equal(extract(cpu, features, image, tile=45), extract(cpu, features, image))


def test_a_long_faint_edge_with_one_strong_end_is_the_same_in_tiles(cpu):
    image = np.zeros((40, 300, 1), np.float32)
    image[20:, :, 0] = np.interp(np.arange(300), [0, 30, 40], [0.3, 0.3, 0.06])
    image[19] = image[20] / 2
    whole = extract(cpu, PAPER, image)
    assert whole[-2, :, 45].any() and not whole[-2, :, 200].any()
    np.testing.assert_array_equal(extract(cpu, PAPER, image, tile=64), whole)


def test_backends_give_the_same_bits(cpu, cuda):
    image = noise(37, 45, 3)
    image[:9, :11] = np.nan
    np.testing.assert_array_equal(extract(cuda, MULTISCALE, image), extract(cpu, MULTISCALE, image))


@both_sets
def test_holes_leave_no_edge(cpu, features):
    image = np.full((40, 50, 1), 0.9, np.float32)
    clean = extract(cpu, features, image)
    image[:15, :20] = np.nan
    image[30, 30] = np.inf
    np.testing.assert_allclose(extract(cpu, features, image), clean, atol=1e-3)


def test_a_narrow_image_is_cut_within_the_limits_of_a_cuda_grid(cuda):
    blocks = Extractor(build_features(PAPER, 1), None).blocks(cuda, Box.whole((1, 10**6, 1)))
    assert max(block.shape[1] for block in blocks) < 8 * 65535


def test_scaling_passes_over_outliers_and_flat_channels():
    pixels = np.stack([np.linspace(1000, 1100, 1001), np.full(1001, 5.0)], axis=1)
    pixels[::20, 0], pixels[501, 0] = -3e38, 9000
    offset, gain = measure_scaling(pixels)
    np.testing.assert_allclose([offset, 1 / gain], [[1001, 5], [98, 98]], atol=0.2)
