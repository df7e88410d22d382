"""The default preset."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from scipy import ndimage
from skimage import data, measure, transform
from sklearn.metrics import normalized_mutual_info_score

import gpuseg
from gpuseg.consensus.atoms import find_atoms
from gpuseg.consensus.batch import segment_batch
from gpuseg.consensus.default import scale
from gpuseg.consensus.default.levels import as_levels
from gpuseg.consensus.request import Image, Request
from gpuseg.consensus.seeds import choose_seeds
from gpuseg.consensus.walk import likeliest_seeds, walk
from tests.consensus_reference import by_first_pixel, photo

pytestmark = pytest.mark.filterwarnings("error")
COFFEE = data.coffee()[::2, ::2]
GREYS = np.array([[20], [200], [110], [250]])
COLOURS = np.array([[200, 30, 30], [30, 160, 40], [40, 60, 220], [230, 220, 40]])


def segment(image, **options):
    return gpuseg.segment(image, device="cpu", **options)


def nmi(first, second):
    return normalized_mutual_info_score(first.ravel(), second.ravel(), average_method="geometric")


def shapes(height, width):
    """Two halves, with a square in one and a disc in the other."""
    y, x = np.indices((height, width)) / [[[height]], [[width]]]
    square, disc = (abs(x - 0.25) < 0.13) & (abs(y - 0.3) < 0.15), (x - 0.75) ** 2 + (y - 0.7) ** 2 < 0.03
    return (x >= 0.5) + 2 * square + 2 * disc


def assert_connected_and_in_order(labels, n_regions):
    np.testing.assert_array_equal(measure.label(labels, connectivity=1), labels)
    assert labels.max() == n_regions and labels.dtype == np.int32


def members_of(backend, image):
    return gpuseg.segment(image, device=backend)._hierarchy.members.unpacked(backend)[None]


@pytest.mark.parametrize("shape", [(40, 30), (100, 100), (333, 280), (600, 900)])
@pytest.mark.parametrize("palette", [GREYS, COLOURS])
def test_flat_shapes_come_out_whole(shape, palette):
    truth = shapes(*shape)
    clean = segment(palette[truth])
    # Shrinking can leave a few pixels of a faint curved edge on the wrong side.
    assert clean.n_regions == 4 and np.sum(clean.labels != by_first_pixel(truth) + 1) <= truth.size // 12_000
    noisy = segment(palette[truth] + np.random.default_rng(0).normal(0, 6, (*shape, palette.shape[1])))
    assert noisy.n_regions == 4 and np.mean(noisy.labels == by_first_pixel(truth) + 1) > 0.999


@pytest.mark.parametrize("picture", [COFFEE, COFFEE[..., 1] // 2 + 40])
def test_type_and_range_do_not_matter(picture):
    wide, expected = picture.astype(np.int64), segment(picture).labels
    forms = [
        *(np.uint16(form) for form in (wide * 257, wide * 16, np.rint(wide * 4095 / 255))),
        *(
            picture / np.float32(255),
            picture / 255,
            picture * 1e-300,
            wide,
            wide + 10**12,
            np.int16(wide - 9000),
        ),
    ]
    for form in forms:
        np.testing.assert_array_equal(segment(form).labels, expected)


def test_hot_pixels_do_not_set_the_range():
    truth = shapes(150, 150)
    image = np.uint16(GREYS[truth] * 4 + np.random.default_rng(0).normal(0, 8, (150, 150, 1)))
    image[5, 5] = image[100, 20] = 65535
    assert nmi(segment(image).labels, truth) > 0.99


@pytest.mark.parametrize("spike", [-9999, 1e6, np.finfo(np.float32).min])
def test_spikes_of_any_height_leave_the_regions(spike):
    truth = shapes(150, 150)
    image = np.float32(GREYS[truth] / 255)
    image[5, 5] = image[100, 20] = spike
    assert nmi(segment(image).labels, truth) > 0.99


@pytest.mark.parametrize(("dtype", "spike"), [(np.uint8, 255), (np.uint16, 4095), (np.float32, -9999)])
def test_a_hot_pixel_leaves_a_dim_photograph_as_it_was(dtype, spike):
    image = (COFFEE // 6).astype(dtype)
    expected = segment(image).labels
    image[30, 40] = spike
    assert nmi(segment(image).labels, expected) > 0.95


def test_only_isolated_extremes_are_spikes(backend):
    images = np.tile(np.arange(60, dtype=np.int32)[:, None], (4, 60, 1, 1))
    images[1, 9, 9] = images[2, 9:11, 9:11] = images[3, range(9), range(9)] = 30_000
    levels = backend.to_host(as_levels(backend, backend.to_device(images)))
    assert levels[1, 9, 9] == pytest.approx(30, abs=1)
    levels[1, 9, 9] = 30_000
    np.testing.assert_array_equal(levels, images)


def test_a_faint_object_that_sampling_misses_is_not_rounded_away(cpu):
    image = np.float32(shapes(600, 600) % 2)
    image[1, 1] = 0.03
    assert as_levels(cpu, image[None, ..., None])[0, 1, 1]


@pytest.mark.parametrize("picture", [COFFEE, data.astronaut()[::2, ::2], data.camera()[::2, ::2]])
def test_an_enlargement_gives_the_same_regions(picture):
    large = transform.resize(picture, (4 * picture.shape[0], 4 * picture.shape[1]), order=1)
    assert nmi(segment(large).labels[2::4, 2::4], segment(picture).labels) >= 0.85


def test_copies_of_a_channel_and_constant_alpha_change_nothing():
    grey = COFFEE[..., 0]
    np.testing.assert_array_equal(segment(np.dstack([grey, 0 * grey + 255])).labels, segment(grey).labels)
    np.testing.assert_array_equal(segment(np.dstack([COFFEE, 0 * grey + 255])).labels, segment(COFFEE).labels)
    assert nmi(segment(np.dstack([grey] * 3)).labels, segment(grey).labels) > 0.99


@pytest.mark.parametrize("n_bands", [2, 7, 40])
def test_structure_is_found_in_any_bands(n_bands):
    truth = shapes(90, 120)
    image = np.random.default_rng(0).normal(0, 0.05, (90, 120, n_bands))
    image[..., -1] += truth % 2
    image[..., -2] = 1000 * (image[..., -2] + truth // 2)
    assert nmi(segment(image, channel_axis=-1).labels, truth) > 0.99


def test_no_data_is_label_zero_and_parts_regions():
    image = COFFEE / 255
    image[:40, :50, 1], image[:, 150], image[100, 20] = np.nan, np.inf, np.nan
    missing = ~np.isfinite(image).all(axis=2)
    result = segment(image)
    np.testing.assert_array_equal(result.labels == 0, missing)
    assert_connected_and_in_order(result.labels, result.n_regions)
    assert_connected_and_in_order(result.cut(1), 2)
    assert not result.confidence[missing].any() and not result.boundaries[missing].any()


def test_a_frame_of_no_data_changes_nothing():
    image = photo(70, 90).astype(float)
    framed = np.pad(image, ((0, 2), (0, 1), (0, 0)), constant_values=np.nan)
    assert nmi(segment(framed).labels[:70, :90], segment(image).labels) > 0.9


def test_cuts_nest_and_match_the_boundaries():
    result = segment(COFFEE)
    assert 4 <= result.n_regions <= 30 and result.max_regions >= 100
    finer = result.cut(result.max_regions)
    for n_regions in (60, 20, 5, 1):
        labels = result.cut(n_regions)
        assert_connected_and_in_order(labels, n_regions)
        assert np.unique(finer * 1000 + labels).size == finer.max()
        finer = labels
    np.testing.assert_array_equal(result.cut(result.n_regions), result.labels)
    np.testing.assert_array_equal(result.cut(5), segment(COFFEE, n_regions=5).labels)
    padded = np.pad(result.labels, ((0, 1), (0, 1)), mode="edge")
    edges = (padded[:-1, 1:] != result.labels) | (padded[1:, :-1] != result.labels)
    np.testing.assert_array_equal(result.boundaries >= 0.55, edges)
    near = ndimage.binary_dilation(edges)
    assert (
        0 <= result.confidence.min() < result.confidence[near].mean() < result.confidence[~near].mean() <= 1
    )


def test_anmi_is_the_agreement_with_the_members(cpu):
    image = photo(60, 70)
    result = segment(image)
    assert result.anmi == pytest.approx(
        np.mean([nmi(result.labels, member) for member in members_of(cpu, image)[0]])
    )


@pytest.mark.parametrize(
    ("image", "n_regions"), [(COFFEE, 1000), (COFFEE, 77), (data.gravel(), 9), (photo(), 40)]
)
def test_n_regions_is_exact(image, n_regions):
    assert_connected_and_in_order(segment(image, n_regions=n_regions).labels, n_regions)


@pytest.mark.parametrize("min_size", [20, 3000, 10**6])
def test_min_size_holds_in_every_cut(min_size):
    result = segment(COFFEE, min_size=min_size)
    for labels in (result.labels, result.cut(result.max_regions)):
        assert np.bincount(labels.ravel())[1:].min() >= min(min_size, labels.size)


def test_a_small_min_size_finds_small_objects():
    y, x = np.indices((500, 500))
    discs = (y % 25 - 12) ** 2 + (x % 25 - 12) ** 2 < 25
    result = segment(discs * 100 + np.random.default_rng(0).normal(0, 5, discs.shape), min_size=30)
    np.testing.assert_array_equal(result.labels, measure.label(discs) + 1)


def test_basins_are_those_of_the_likeliest_seeds(backend, cpu):
    maps = backend.to_device(members_of(cpu, photo()))
    atoms = find_atoms(backend, maps, np.ones(maps.shape[1], np.uint16))
    seeds = choose_seeds(backend, atoms, np.array([50]))
    probabilities = backend.to_host(walk(backend, atoms, seeds))
    found = backend.to_host(likeliest_seeds(backend, atoms, seeds, "auto"))
    np.testing.assert_allclose(
        probabilities[np.arange(len(found)), found], probabilities.max(axis=1), atol=2e-5
    )


@given(
    arrays.arrays(float, arrays.array_shapes(min_dims=3, max_dims=3, max_side=9)),
    st.none() | st.integers(1, 30),
    st.none() | st.integers(0, 9),
)
def test_any_array_gives_connected_regions(image, n_regions, min_size):
    result = segment(image, n_regions=n_regions, min_size=min_size)
    np.testing.assert_array_equal(result.labels > 0, np.isfinite(image).all(axis=2))
    assert_connected_and_in_order(result.labels, result.n_regions)
    for values in (result.confidence, result.boundaries, np.float32(result.anmi)):
        assert values.dtype == np.float32 and values.min() >= 0 and values.max() <= 1


def test_devices_agree_on_a_mixed_batch(cpu, cuda, monkeypatch):
    monkeypatch.setattr(scale, "_NEAR", 0)
    monkeypatch.setattr(scale, "scaled_shape", lambda shape, *_: (shape[0] // 2, shape[1] // 2))
    holed = photo(36, 44) / 255
    holed[:9, :11] = np.nan
    bands = np.dstack([photo(30, 30), photo(30, 30, left=0)])
    images = [photo(40, 40), holed, np.full((8, 8, 3), np.nan), photo(30, 34)[..., 0] // 64, bands]
    for result, image in zip(gpuseg.segment_many(images, device=cuda), images, strict=True):
        alone = gpuseg.segment(image, device=cpu)
        for name in ("labels", "boundaries", "confidence", "anmi", "max_regions"):
            np.testing.assert_array_equal(getattr(result, name), getattr(alone, name))
    np.testing.assert_array_equal(cuda.to_host(members_of(cuda, holed)), members_of(cpu, holed))


def test_padding_does_not_change_images_of_many_bands(cpu):
    images = [np.dstack([photo(*shape), photo(*shape, left=0)]) for shape in ((30, 41), (37, 30), (33, 33))]
    images[2][..., 3:] = 7
    for result, image in zip(segment_batch(cpu, list(map(Image, images)), Request()), images, strict=True):
        np.testing.assert_array_equal(result.boundaries, segment(image).boundaries)


def test_gpu_images_give_gpu_results(cuda):
    image = photo(14, 16)
    result, expected = gpuseg.segment(cuda.to_device(image), device=cuda), segment(image)
    for answer in (lambda r: r.labels, lambda r: r.cut(2), lambda r: r.confidence, lambda r: r.boundaries):
        assert isinstance(answer(result), cuda.xp.ndarray)
        np.testing.assert_array_equal(cuda.to_host(answer(result)), answer(expected))
