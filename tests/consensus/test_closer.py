"""Where the main parts explain little, the default looks closer."""

import numpy as np
import pytest
from scipy import ndimage
from skimage import data, draw, measure

import gpuseg

pytestmark = pytest.mark.filterwarnings("error")
SIDE = 420
Y, X = np.indices((SIDE, SIDE))
NOISE = np.random.default_rng(0).normal(size=(SIDE, SIDE))
CELLS = (Y % 42 - 21) ** 2 + (X % 42 - 21) ** 2 < 36
SPECK = (abs(Y - 100) < 3) & (abs(X - 300) < 3)
RINGS = CELLS & ((Y % 42 - 21) ** 2 + (X % 42 - 21) ** 2 > 12)


def segment(image, **options):
    return gpuseg.segment(image, **{"device": "cpu", **options})


@pytest.mark.parametrize("objects", [CELLS, SPECK, RINGS], ids=["cells", "speck", "ink"])
@pytest.mark.parametrize(
    "paint",
    [
        lambda objects: np.uint8(40 + 160 * objects + 5 * NOISE),
        lambda objects: ~objects,
        lambda objects: 0.9 - 0.6 * objects - X / 3000 + 0.02 * NOISE,
        lambda objects: np.where(objects[..., None], [200, 120, 90], [90, 160, 160]) + 4 * NOISE[..., None],
    ],
    ids=["bright", "binary", "uneven light", "colour"],
)
def test_small_objects_on_a_plain_ground_are_found_exactly(objects, paint):
    result = segment(paint(objects))
    np.testing.assert_array_equal(result.labels, measure.label(objects + 1, background=-1, connectivity=1))
    assert result.n_regions == result.labels.max()


def test_faint_cells_are_found():
    result = segment(4 * CELLS + NOISE)
    assert result.n_regions == 101 and np.mean((result.labels > 1) != CELLS) < 0.01


@pytest.mark.parametrize(("n_cells", "radii"), [(25, (4, 13)), (600, (4, 7))], ids=["uneven", "crowded"])
def test_cells_that_the_main_parts_find_only_in_part(n_cells, radii):
    rng = np.random.default_rng(0)
    cells = np.zeros((SIDE, SIDE), bool)
    for centre, radius in zip(rng.integers(0, SIDE, (n_cells, 2)), rng.uniform(*radii, n_cells), strict=True):
        cells[draw.disk(centre, radius, shape=cells.shape)] = True
    labels = segment(25 * cells + NOISE).labels
    assert gpuseg.metrics.nmi(labels, measure.label(cells + 1, connectivity=1)) > 0.99


def test_a_scanned_page_gives_its_letters():
    labels = segment(data.page()).labels
    assert labels.max() > 200 and np.bincount(labels.ravel()).max() > 0.75 * labels.size


def test_small_balls_are_found_in_a_volume():
    z, y, x = np.indices((80, 80, 80)) % 20 - 10
    balls = z**2 + y**2 + x**2 < 10
    volume = 20 * balls + np.random.default_rng(0).normal(size=balls.shape)
    np.testing.assert_array_equal(segment(volume, channel_axis=None).labels, measure.label(balls) + 1)


@pytest.mark.parametrize(
    "image",
    [
        NOISE,
        NOISE > 1.7,
        ndimage.gaussian_filter(NOISE, 1.5),
        np.random.default_rng(0).poisson(0.5, NOISE.shape),
        np.random.default_rng(0).standard_t(3, NOISE.shape),
        data.gravel(),
    ],
    ids=["white", "salt", "blurred", "photons", "heavy tails", "gravel"],
)
def test_noise_and_even_textures_stay_one_region(image):
    assert segment(image).n_regions == 1


def test_the_result_answers_as_any_other():
    sizes = np.where(X < 210, 16, 36)
    cells = sizes > (Y % 42 - 21) ** 2 + (X % 42 - 21) ** 2
    image = np.where(Y < 5, np.nan, 10 * ndimage.gaussian_filter(cells * 1.0, 1) + 0.2 * NOISE)
    result = segment(image)
    assert result.n_regions == result.max_regions == 101 and not result.labels[:5].any()
    half = result.cut(51)
    assert (half[5:, :210] == 1).all() and half.max() == 51
    edges = result.boundaries > 0.55
    assert ndimage.binary_dilation(edges)[cells ^ ndimage.binary_erosion(cells)].mean() > 0.9
    assert result.confidence[edges].mean() < 0.9 < result.confidence[5:].mean() and result.anmi > 0.8


def test_confidence_is_low_where_the_members_disagree_with_the_result():
    image = 100 * (X > 300) + 3 * NOISE
    assert segment(image).confidence.mean() > 0.9
    assert segment(image, n_regions=1).confidence[:, 301:].mean() < 0.5


def test_devices_agree(cpu, cuda, monkeypatch):
    monkeypatch.setattr("gpuseg.consensus.default.scale.PIXELS", 300)
    image = (20 * CELLS + NOISE)[:80, :83]
    image[21, 21] = np.nan
    ours, theirs = segment(cuda.to_device(image), device=cuda), segment(image)
    assert theirs.n_regions == theirs.max_regions == 5
    for answer in (lambda r: r.labels, lambda r: r.cut(3), lambda r: r.confidence, lambda r: r.boundaries):
        np.testing.assert_array_equal(cuda.to_host(answer(ours)), answer(theirs))
