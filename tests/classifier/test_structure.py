"""The default features, and those of spectra."""

import numpy as np
import pytest
from scipy import ndimage

from gpuseg import PixelClassifier
from gpuseg.features.catalogue import build_features
from tests.classifier.scenes import MULTISCALE, extract

STRUCTURE = {"name": "multiscale-2"}


def noise(*shape):
    return np.random.default_rng(0).random(shape, np.float32)


def named(backend, specification, image):
    names = build_features(specification, image.shape[2]).names
    assert len(set(names)) == len(names)
    return dict(zip(names, extract(backend, specification, image), strict=True))


@pytest.mark.parametrize("n_channels", [1, 2, 3, 11, 17, 100])
def test_tiles_have_the_bits_of_the_whole_and_names_their_levels(cpu, n_channels):
    image = noise(5, 420, n_channels)
    np.testing.assert_array_equal(extract(cpu, STRUCTURE, image, tile=150), extract(cpu, STRUCTURE, image))
    built = build_features(STRUCTURE, n_channels)
    channels = noise(n_channels, 2, 9, 5)
    layers = built.detail(cpu, channels) + built.context(cpu, channels)
    assert [layer.level for layer in layers for _ in layer.planes] == [each.level for each in built.features]


def test_the_features_that_are_kept_keep_their_names(cpu):
    image = noise(30, 41, 3)
    old, new = named(cpu, MULTISCALE, image), named(cpu, STRUCTURE, image)
    assert len(new) <= len(old) < 16 + len(old.keys() & new.keys())
    for name in old.keys() & new.keys():
        np.testing.assert_array_equal(new[name], old[name])


def test_the_steps_of_a_spectrum_are_what_their_names_say(cpu):
    image = noise(20, 24, 96)
    features = named(cpu, STRUCTURE, image)
    step = image[..., 4:6].mean(axis=2) - image[..., 2:4].mean(axis=2)
    np.testing.assert_allclose(features["step to channels 5 to 6"], step, atol=1e-6)
    blurred = ndimage.gaussian_filter(step, 1.5, radius=3)
    np.testing.assert_allclose(features["step to channels 5 to 6, sigma 1.5"], blurred, atol=1e-4)


@pytest.mark.parametrize("n_channels", [3, 20])
def test_backends_give_the_same_bits(cpu, cuda, n_channels):
    image = noise(19, 35, n_channels)
    np.testing.assert_array_equal(extract(cuda, STRUCTURE, image), extract(cpu, STRUCTURE, image))


def test_a_narrow_dip_in_a_spectrum_is_learnt_under_uneven_light(quick):
    def scene(seed):
        random = np.random.default_rng(seed)
        light, field = ndimage.gaussian_filter(random.normal(size=(2, 40, 40)), (0, 3, 3))
        image = (1 + 3 * light[..., None]) * np.ones(120) + random.normal(0, 0.01, (40, 40, 120))
        image[field > 0, 70:72] -= 0.03
        return image, (field > 0).astype(int)

    image, mask = scene(1)
    assert (PixelClassifier(device="cpu").fit(*scene(0)).predict(image) == mask).mean() > 0.9
