import numpy as np
import pytest
from skimage.segmentation import slic

import gpuseg
from gpuseg.consensus import fuse_maps, fusion_in_parts
from tests.consensus_reference import by_first_pixel, photo


def test_members_that_agree_on_70000_regions_are_returned():
    labels = np.arange(70_000).reshape(250, 280).repeat(2, axis=1)
    result = gpuseg.fuse([labels, -3 * labels], device="cpu")
    np.testing.assert_array_equal(result.labels, labels + 1)
    assert (result.n_regions, result.anmi) == (70_000, pytest.approx(1))


def test_parts_are_nearly_as_good_as_the_whole(backend, monkeypatch):
    members = [slic(photo(40, 50), n, compactness) for n in (40, 60) for compactness in (20, 40)]
    mask = np.indices((40, 50)).sum(axis=0) > 8
    whole = gpuseg.fuse(members, mask=mask, device="cpu")
    for module in (fuse_maps, fusion_in_parts):
        monkeypatch.setattr(module, "WHOLE_UP_TO", 30)
    result = gpuseg.fuse(members, mask=mask, device=backend)
    assert result.anmi == pytest.approx(whole.anmi, abs=0.01)
    np.testing.assert_array_equal(result.labels[mask], by_first_pixel(result.labels[mask]) + 1)
    np.testing.assert_array_equal(result.cut(result.n_regions), result.labels)
    np.testing.assert_array_equal(result.boundaries, whole.boundaries)
    np.testing.assert_array_equal(result.confidence > 0, mask)
    assert [result.cut(k).max() for k in (2, 11)] == [2, 11]
    assert gpuseg.fuse(members, n_regions=35, device=backend).n_regions == 35


def test_a_volume_is_fused_in_parts_too():
    labels = np.arange(1200).reshape(10, 10, 12).repeat(2, axis=0).repeat(2, axis=2)
    result = gpuseg.fuse([labels, 5 - labels], device="cpu")
    np.testing.assert_array_equal(result.labels, labels + 1)
    assert result.cut(600).max() == 600 and result.confidence.min() == 1


@pytest.mark.parametrize("radius", [4, 6.5])
def test_many_objects_on_a_background_come_back_whole(backend, radius, monkeypatch):
    y, x = np.indices((168, 168))
    truth = (np.hypot(y % 12 - 6, x % 12 - 6) < radius) * (1 + y // 12 * 14 + x // 12)
    maps = [np.roll(truth, shift, (0, 1)) for shift in ((0, 0), (1, 0), (0, 1))]
    whole = gpuseg.fuse(maps, device="cpu")
    for module in (fuse_maps, fusion_in_parts):
        monkeypatch.setattr(module, "WHOLE_UP_TO", 64)
    result = gpuseg.fuse(maps, device=backend)
    assert result.anmi == pytest.approx(whole.anmi, abs=0.01)
    assert gpuseg.metrics.matching(result.labels, truth + 1, 0.7).recall == 1
    for n_regions in (1, 5, 197, result.max_regions):
        assert result.cut(n_regions).max() == n_regions
