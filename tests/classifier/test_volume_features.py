"""The features that look across planes."""

import numpy as np
import pytest
from scipy import ndimage
from skimage.feature import hessian_matrix_eigvals

from gpuseg.classifier import extraction
from gpuseg.features.catalogue import build_features
from tests.classifier.scenes import MULTISCALE, PAPER, extract


def specification(spacing=(1, 1, 1), planar=PAPER):
    return {"name": "volume-1", "planar": planar, "spacing": list(spacing)}


def named(backend, volume, spacing=(1, 1, 1)):
    names = build_features(specification(spacing), volume.shape[3]).names
    assert len(set(names)) == len(names)
    return dict(zip(names, extract(backend, specification(spacing), volume), strict=True))


def noise(*shape):
    return np.random.default_rng(0).random(shape, np.float32)


def test_the_finest_scale_is_scipys_and_scikit_images(cpu):
    volume = noise(14, 18, 20, 1)
    features = named(cpu, volume, (2, 1, 1))
    smoothed = ndimage.gaussian_filter(volume[..., 0], (0.5, 1, 1), radius=(1, 3, 3))
    np.testing.assert_allclose(features["3-D brightness, sigma 1"], smoothed, atol=1e-5)
    inner = (slice(1, -1),) * 3
    gradient = np.gradient(smoothed, 2, 1, 1)
    length = np.linalg.norm(gradient, axis=0)
    np.testing.assert_allclose(features["3-D gradient, sigma 1"][inner], length[inner], atol=1e-5)
    hessian = [
        ndimage.correlate1d(smoothed, [1, -2, 1], one) / (2, 1, 1)[one] ** 2
        if one == other
        else np.gradient(gradient[one], (2, 1, 1)[other], axis=other)
        for one in range(3)
        for other in range(one, 3)
    ]
    for rank, expected in zip(
        ("largest", "middle", "smallest"), hessian_matrix_eigvals(hessian), strict=True
    ):
        np.testing.assert_allclose(
            features[f"3-D {rank} curvature, sigma 1"][inner], expected[inner], atol=1e-4
        )


@pytest.mark.parametrize("step", [0.5, 1, 2])
def test_a_round_blob_is_round_at_every_scale_and_spacing(cpu, step):
    offsets = np.meshgrid(np.arange(-32, 33, step), *[np.arange(-32, 33)] * 2, indexing="ij", sparse=True)
    blob = np.exp(-sum(offset**2 for offset in offsets) / (2 * 7**2)).astype(np.float32)
    centre = {
        name: plane[int(32 / step), 32, 32]
        for name, plane in named(cpu, blob[..., None], (step, 1, 1)).items()
    }
    for sigma, pixel in ((1, 1), (2, 2), (4, 2), (8, 4)):
        variance = 7**2 + sigma**2
        height = (7**2 / variance) ** 1.5
        assert centre[f"3-D brightness, sigma {sigma}"] == pytest.approx(height, rel=0.03)
        for rank in ("largest", "smallest"):
            curvature = centre[f"3-D {rank} curvature, sigma {sigma}"]
            assert curvature == pytest.approx(-height / variance * pixel**2, rel=0.08)


def test_the_structure_tensor_of_a_ramp_has_its_slope(cpu):
    ramp = np.tensordot([0.02, 0.01, 0.02], np.indices((36, 48, 48)), 1).astype(np.float32)
    centre = {name: plane[18, 24, 24] for name, plane in named(cpu, ramp[..., None]).items()}
    assert centre["3-D strongest direction, sigma 1"] == pytest.approx(0.03, rel=1e-3)
    assert centre["3-D strongest direction, sigma 2"] == pytest.approx(0.06, rel=1e-3)
    assert centre["3-D middle direction, sigma 1"] < 1e-3


@pytest.mark.parametrize("spacing", [(1, 1, 1), (0.7, 1, 1), (3, 1, 2)])
@pytest.mark.parametrize("holes", [False, True])
def test_tiles_and_sections_have_the_bits_of_the_whole(cpu, monkeypatch, spacing, holes):
    volume = noise(75, 5, 150, 2)
    if holes:
        volume[30:40, :, 60:90] = volume[50] = np.nan
    whole = extract(cpu, specification(spacing), volume)
    assert np.isfinite(whole).all()
    monkeypatch.setattr(extraction, "_LARGEST_SECTION", 1)
    monkeypatch.setattr(cpu, "grain", cpu.grain._replace(batch_pixels=2000))
    np.testing.assert_array_equal(extract(cpu, specification(spacing), volume, tile=37), whole)


def test_backends_give_the_same_bits(cpu, cuda):
    volume = noise(5, 9, 35, 3)
    features = specification((1.3, 1, 1), MULTISCALE)
    np.testing.assert_array_equal(extract(cuda, features, volume), extract(cpu, features, volume))
