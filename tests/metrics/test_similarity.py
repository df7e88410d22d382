import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from numpy.lib.stride_tricks import sliding_window_view
from scipy.spatial.distance import cosine
from skimage.metrics import structural_similarity

from gpuseg import metrics
from gpuseg.backends.cpu.backend import CpuBackend
from gpuseg.backends.cuda.backend import CudaBackend

RNG = np.random.default_rng(0)
X = RNG.integers(0, 200, (70, 33, 3), np.uint8)
Y = X + RNG.integers(0, 50, X.shape, np.uint8)
MASK = RNG.random(X.shape[:2]) < 0.5
MEASURES = (metrics.cc, metrics.ssim, metrics.uqi, metrics.sam)


@pytest.fixture(autouse=True)
def several_bands(monkeypatch):
    for kind in (CpuBackend, CudaBackend):
        monkeypatch.setattr(kind, "grain", kind.grain._replace(sweep_pixels=4000))


def test_cc(backend):
    assert metrics.cc(X, Y, device=backend) == pytest.approx(np.corrcoef(X.ravel(), Y.ravel())[0, 1])
    expected = np.corrcoef(X[MASK].ravel(), Y[MASK].ravel())[0, 1]
    assert metrics.cc(X + 1e9, Y, mask=MASK, device=backend) == pytest.approx(expected)


def test_sam(backend):
    x, y = X.astype(float), Y.astype(float)
    angles = [np.arccos(1 - cosine(a, b)) for a, b in zip(x[MASK], y[MASK], strict=True)]
    assert metrics.sam(X, Y, mask=MASK, device=backend) == pytest.approx(np.mean(angles))
    whole = np.arccos(1 - cosine(x[:, :, 0].ravel(), y[:, :, 0].ravel()))
    assert metrics.sam(X[:, :, 0], Y[:, :, 0], device=backend) == pytest.approx(whole)


@pytest.mark.parametrize("size", [3, 7, 11])
def test_ssim(backend, size):
    expected, local = structural_similarity(X, Y, win_size=size, channel_axis=2, full=True)
    assert metrics.ssim(X, Y, win_size=size, device=backend) == pytest.approx(expected)
    assert metrics.ssim(X / 255, Y / 255, win_size=size, data_range=1, device=backend) == pytest.approx(
        expected
    )
    inner = (slice(size // 2, -(size // 2)),) * 2
    masked = metrics.ssim(X, Y, win_size=size, mask=MASK, device=backend)
    assert masked == pytest.approx(local[inner][MASK[inner]].mean())


def test_uqi(backend):
    x, y = (sliding_window_view(a[:, :, 0].astype(float), (8, 8)).reshape(-1, 64) for a in (X, Y))
    mx, my = x.mean(axis=1), y.mean(axis=1)
    index = (
        4 * ((x * y).mean(axis=1) - mx * my) * mx * my / ((x.var(axis=1) + y.var(axis=1)) * (mx**2 + my**2))
    )
    assert metrics.uqi(X[:, :, 0], Y[:, :, 0], device=backend) == pytest.approx(index.mean())


@given(level=st.floats(0.01, 1e4), size=st.integers(2, 15))
def test_rounding_is_no_texture(level, size):
    flat = np.full((15, 15), level)
    assert metrics.uqi(flat, 3 * flat, win_size=size) == pytest.approx(0.6)


def test_flat_maps():
    flat = np.full((9, 9), 0.1)
    assert metrics.uqi(flat, 3 * flat) == pytest.approx(0.6)
    assert metrics.cc(flat, 3 * flat) == metrics.cc(flat, np.eye(9)) == 0
    assert metrics.sam(0 * flat, flat) == pytest.approx(np.pi / 2)


@given(arrays(np.int32, st.tuples(st.integers(1, 12), st.integers(1, 12)), elements=st.integers(-1, 3)))
@pytest.mark.filterwarnings("error")
def test_a_map_matches_itself(labels):
    assert [measure(labels, labels) for measure in MEASURES] == pytest.approx([1, 1, 1, 0], abs=1e-7)


@pytest.mark.parametrize("measure", MEASURES)
@pytest.mark.filterwarnings("error")
def test_no_data_is_left_out(backend, measure):
    holed = X.astype(np.float32)
    holed[:20] = np.nan
    assert measure(holed, Y, device=backend) == pytest.approx(measure(holed[20:], Y[20:], device="cpu"))
    with pytest.raises(ValueError, match="none of the same pixels"):
        measure(holed[:20], Y[:20], device=backend)
    with pytest.raises(ValueError, match="truth has shape"):
        measure(X, Y[1:], device=backend)


def test_volumes(backend):
    x, y = (RNG.integers(0, 99, (40, 9, 20), np.uint8) for _ in range(2))
    expected, local = structural_similarity(x, y, full=True)
    assert metrics.ssim(x, y, channel_axis=None, device=backend) == pytest.approx(expected)
    assert metrics.ssim(x[None], y[None], channel_axis=0, device=backend) == pytest.approx(expected)
    mask = x > 50
    inner = (slice(3, -3),) * 3
    assert metrics.ssim(x, y, mask=mask, device=backend) == pytest.approx(local[inner][mask[inner]].mean())
    assert metrics.cc(x, y, device=backend) == pytest.approx(np.corrcoef(x.ravel(), y.ravel())[0, 1])


@pytest.mark.parametrize("measure", MEASURES)
def test_a_volume_of_one_plane_scores_as_that_plane(measure):
    x, y = X[..., 0], Y[..., 0]
    assert measure(x[None], y[None], channel_axis=None) == pytest.approx(measure(x, y))


@pytest.mark.parametrize("measure", MEASURES[1:])
def test_a_long_last_axis_must_be_named(measure):
    cube = RNG.random((9, 9, 1024))
    with pytest.raises(ValueError, match="channel_axis"):
        measure(cube, cube + 1)
    named = measure(cube, cube + 1, channel_axis=-1)
    assert measure(cube, cube + 1, mask=np.ones((9, 9), bool)) == pytest.approx(named)


def test_long_rows_are_summed_whole(backend):
    x, y = RNG.integers(0, 99, (2, 2, 20_000))
    assert metrics.sam(x, y, device=backend) == pytest.approx(np.arccos(1 - cosine(x.ravel(), y.ravel())))
