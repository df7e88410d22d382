"""The primitives of the features and of the scores, against SciPy and across backends."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage, special

from gpuseg.backends.primitives import multiscale, scores

SHAPES = [(1, 1), (1, 50), (5, 2), (37, 70)]
TAPS = (0.3, 0.2, 0.08, 0.04, 0.02, 0.01)


def planes(*shape):
    return np.random.default_rng(0).random(shape, np.float32)


def run(backend, primitive, *args):
    on_device = (backend.to_device(arg) if isinstance(arg, np.ndarray) else arg for arg in args)
    return backend.to_host(primitive(backend, *on_device))


def close(actual, expected):
    np.testing.assert_allclose(actual, expected, atol=2e-6)  # Rounding in float32.


@pytest.mark.parametrize("shape", SHAPES)
def test_smooth(backend, shape):
    images = planes(2, *shape)
    for taps, step in ((TAPS, 1), (TAPS, 2), (TAPS[:3], 1)):
        kernel = np.array(taps[:0:-1] + taps)
        expected = ndimage.correlate1d(ndimage.correlate1d(images, kernel, 1), kernel, 2)
        close(run(backend, multiscale.smooth, images, taps, step), expected[:, ::step, ::step])


@pytest.mark.parametrize("shape", SHAPES)
def test_slopes_and_energies(backend, shape):
    image = planes(*shape)
    dy, dx = (ndimage.correlate1d(image, [-1, 0, 1], axis) for axis in (0, 1))
    yy, xx = (ndimage.correlate1d(image, [1, -2, 1], axis) for axis in (0, 1))
    xy = ndimage.correlate1d(dx, [-1, 0, 1], 0) / 4
    smaller, larger = np.linalg.eigvalsh(np.array([[xx, xy], [xy, yy]]).transpose(2, 3, 0, 1)).transpose(
        2, 0, 1
    )
    size, angle = np.hypot(dx, dy), 2 * np.arctan2(dy, dx)
    close(run(backend, multiscale.slopes, image), [size, larger, smaller, dx, dy])
    expected = [size * np.cos(angle), size * np.sin(angle), size, larger.clip(0), (-smaller).clip(0)]
    close(run(backend, multiscale.energies, image), expected)


@pytest.mark.parametrize("shape", SHAPES)
def test_extremes(backend, shape):
    image = planes(*shape)
    expected = [ndimage.minimum_filter(image, 7) - image, ndimage.maximum_filter(image, 7) - image]
    np.testing.assert_array_equal(run(backend, multiscale.extremes, image, 3), expected)


@pytest.mark.parametrize("shape", SHAPES)
def test_probe(backend, shape):
    image, angle = (
        planes(*shape),
        np.random.default_rng(1).uniform(0.1, 1.4, shape) * (-1) ** np.arange(shape[1]),
    )
    doubled = np.array([np.cos(2 * angle), np.sin(2 * angle)], np.float32)

    def towards(turn):
        places = np.indices(shape) + 2.5 * np.array([np.sin(angle + turn), np.cos(angle + turn)])
        return ndimage.map_coordinates(image, places, order=1, mode="nearest") - image

    across = np.sort([towards(0), towards(np.pi)], axis=0)
    expected = [*across, (towards(np.pi / 2) + towards(-np.pi / 2)) / 2]
    np.testing.assert_allclose(run(backend, multiscale.probe, image, doubled, 2.5), expected, atol=1e-5)


@given(level=st.integers(0, 5), top=st.integers(0, 40), left=st.integers(0, 40), size=st.integers(1, 45))
def test_expand(backend, level, top, left, size):
    coarse = planes(2, 3, -(-(top + size) >> level), -(-(left + size) >> level))
    fine = planes(3, 2, size + 1, size + 2)
    layers = [
        multiscale.Layer(backend.to_device(fine), 0, (0, 1, 2)),
        multiscale.Layer(backend.to_device(coarse), level, (1, top, left)),
    ]
    out = backend.xp.empty((5, 2, size, size), np.float32)
    multiscale.expand(backend, layers, out)
    out = backend.to_host(out)
    np.testing.assert_array_equal(out[:3], fine[..., 1:, 2:])
    p, b, y, x = np.indices(out[3:].shape)
    places = [p, b + 1, (y + top) / 2**level, (x + left) / 2**level]
    close(out[3:], ndimage.map_coordinates(coarse, places, order=1, mode="nearest"))


def test_mix(backend):
    red, green, blue = rgb = planes(3, 2, 9, 30)
    close(run(backend, multiscale.mix, rgb, 2), [rgb.mean(axis=0), red - blue, green - rgb.mean(axis=0)])
    many = planes(11, 2, 9, 30)
    expected = [part.mean(axis=0) for part in (many, *np.split(many, [2, 5, 8]))]
    close(run(backend, multiscale.mix, many, 4), expected)


def test_coherence(backend):
    means = planes(5, 2, 9, 30)
    close(run(backend, multiscale.coherence, means, 0.5), [np.hypot(*means[:2]) / (means[2] + 0.5)])


@pytest.mark.parametrize("certainty", [0.7, 1])
def test_blend(backend, certainty):
    start, first, second, chances = planes(4, 3, 300)
    out, *inputs, on_device = map(backend.to_device, (start.copy(), first, second, chances))
    scores.blend(backend, out, *inputs, np.float32([0.3, 2]), on_device, certainty)
    expected = np.where((chances > certainty).any(axis=0), first, start + first * 0.3 + second * 2)
    np.testing.assert_array_equal(backend.to_host(out), expected)


def test_scores(backend):
    values = (planes(11, 300) - 0.5) * 300
    values[:, 0] = 1
    out = backend.xp.empty(values.shape, np.float32)
    scores.softmax(backend, backend.to_device(values), out)
    close(backend.to_host(out), special.softmax(values, axis=0))
    classes = np.arange(11, dtype=np.int32) * 7
    np.testing.assert_array_equal(
        run(backend, scores.best_class, values, classes), classes[values.argmax(axis=0)]
    )
