import numpy as np
import pytest

from gpuseg.backends.primitives.neighbourhoods import lines, medians

SHAPES = [(1, 1), (1, 9), (2, 3, 2), (2, 1, 21, 35)]


def planes_of(shape):
    return np.random.default_rng(0).normal(size=shape).round(1).astype(np.float32)


def shifted(planes, rows, columns, reach=16):
    padded = np.pad(planes, [(0, 0)] * (planes.ndim - 2) + [(reach, reach)] * 2, "symmetric")
    return np.roll(padded, (-rows, -columns), (-2, -1))[..., reach:-reach, reach:-reach]


@pytest.mark.parametrize("step", [1, 4])
@pytest.mark.parametrize("shape", SHAPES)
def test_medians(backend, shape, step):
    planes = planes_of(shape)
    offsets = step * np.arange(-2, 3)
    columns = np.median([shifted(planes, offset, 0) for offset in offsets], axis=0)
    expected = np.median([shifted(columns, 0, offset) for offset in offsets], axis=0)
    np.testing.assert_array_equal(
        backend.to_host(medians(backend, backend.to_device(planes), step)), expected
    )


@pytest.mark.parametrize("radius", [3, 5])
@pytest.mark.parametrize("shape", SHAPES)
def test_lines(backend, cpu, shape, radius):
    planes = planes_of(shape)
    means = []
    for angle in np.arange(8) * np.pi / 8:
        direction = np.array([np.sin(angle), np.cos(angle)])
        steps = np.rint(np.outer(np.arange(-radius, radius + 1), direction / abs(direction).max())).astype(
            int
        )
        means.append(np.mean([shifted(planes, *step) for step in steps], axis=0))
    least, greatest, mean = np.min(means, axis=0), np.max(means, axis=0), np.mean(means, axis=0)
    found = backend.to_host(lines(backend, backend.to_device(planes), radius))
    np.testing.assert_allclose(found, [least - mean, greatest - mean, least], atol=1e-6)
    np.testing.assert_array_equal(found, lines(cpu, planes, radius))
