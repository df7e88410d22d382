import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import ndimage
from skimage import data
from skimage.measure import label

from gpuseg.core.box import Box
from gpuseg.core.source import as_source
from gpuseg.regions import fine
from gpuseg.regions import goal as planning
from gpuseg.regions.fine import Goal, find_regions, stream_regions, write_regions

PHOTO = data.astronaut()


@pytest.fixture
def tile_side(monkeypatch):
    """Call it to have even small images go through tiles of that side."""

    def use(side):
        monkeypatch.setattr(fine, "ONE_TILE", 0)
        monkeypatch.setattr(planning, "TILE_PIXELS", {2: side**2, 3: side**3})

    return use


def texture(shape, n_channels=1, seed=0):
    noise = np.random.default_rng(seed).random((*shape, n_channels))
    return ndimage.gaussian_filter(noise, (1.5,) * len(shape) + (0,))


def find(backend, image, mask=None, spacing=None, **goal):
    mask = None if mask is None else as_source(mask, None)
    return find_regions(backend, as_source(image, -1, spacing), Goal(**goal), mask)


def check_regions(labels, valid=True):
    """Ids are 1..K, each connected, and cover just the valid pixels. Returns their sizes."""
    np.testing.assert_array_equal(labels > 0, np.broadcast_to(valid, labels.shape))
    sizes = np.bincount(labels.ravel())[1:]
    assert labels.dtype == np.int32 and sizes.all()
    assert label(labels, connectivity=1).max() == len(sizes)
    return sizes


def nests(finer, coarser):
    return len(np.unique(finer.astype(np.int64) << 32 | coarser)) == len(np.unique(finer))


def discs(shape, pitch, radius):
    offsets = [(axis % pitch - pitch // 2) ** 2 for axis in np.ogrid[tuple(map(slice, shape))]]
    return sum(offsets) < radius**2


shapes = st.tuples(st.integers(1, 40), st.integers(1, 40)) | st.tuples(*[st.integers(1, 14)] * 3)


@given(shape=shapes, share=st.floats(0, 1), tiled=st.booleans(), holes=st.booleans(), seed=st.integers(0, 9))
@settings(max_examples=60)
def test_any_number_of_regions_is_met_and_cuts_nest(cpu, shape, share, tiled, holes, seed):
    image = texture(shape, 2, seed)
    valid = np.random.default_rng(seed).random(shape) > 0.2 * holes
    wanted = max(round(share**3 * valid.sum()), 1)
    with pytest.MonkeyPatch.context() as patch:
        if tiled:
            patch.setattr(fine, "ONE_TILE", 0)
            patch.setattr(planning, "TILE_PIXELS", {2: 13**2, 3: 6**3})
        result = find(cpu, image, valid, n_regions=wanted)
    n_islands = label(valid, connectivity=1).max()
    assert result.min_regions == n_islands
    assert (
        len(check_regions(result.labels, valid)) == result.n_regions == max(wanted, n_islands) * valid.any()
    )
    counts = sorted({n_islands, result.n_regions, result.max_regions, (n_islands + result.max_regions) // 2})
    cuts = [result.cut(count) for count in counts]
    assert [len(check_regions(cut, valid)) for cut in cuts] == counts
    assert all(map(nests, cuts[1:], cuts))
    np.testing.assert_array_equal(result.cut(result.n_regions), result.labels)


@pytest.mark.parametrize("side", [None, 24])
@pytest.mark.parametrize(
    ("shape", "goal"),
    [((37, 50), {"size": 30, "min_size": 9}), ((9, 30, 11), {"n_regions": 12}), ((30, 33), {"min_size": 5})],
)
def test_every_device_gives_the_same_regions(cuda, cpu, tile_side, side, shape, goal):
    if side:
        tile_side(side if len(shape) == 2 else side // 2)
    image = texture(shape, 3)
    image[3:6, 4:9] = np.nan
    expected = find(cpu, image, **goal)
    on_device = cuda.to_device(image)
    for result, fetch in (
        (pickle.loads(pickle.dumps(find(cuda, image, **goal))), np.asarray),
        (find(cuda.for_inputs(on_device), on_device, **goal), cuda.to_host),
    ):
        np.testing.assert_array_equal(fetch(result.labels), expected.labels)
        np.testing.assert_array_equal(fetch(result.cut(3)), expected.cut(3))
        np.testing.assert_array_equal(fetch(result.boundaries()), expected.boundaries())


@pytest.mark.parametrize("side", [None, 100])
@pytest.mark.parametrize("size", [3, 40, 500, 6000])
@pytest.mark.parametrize(
    "image", [PHOTO[:300, :400], np.zeros((300, 400, 1), np.uint8)], ids=["photo", "flat"]
)
def test_size_and_min_size_are_met(cpu, tile_side, image, side, size):
    if side:
        tile_side(side)
    sizes = check_regions(find(cpu, image, size=size, min_size=size // 3).labels)
    assert sizes.mean() == pytest.approx(size, rel=0.1)
    assert sizes.min() >= size // 3


@pytest.mark.parametrize(("shape", "side", "size"), [((600, 600), 60, 60), ((96, 96, 96), 24, 60)])
@pytest.mark.parametrize("contrast", [0, 1])
def test_tiles_leave_no_seam(cpu, tile_side, shape, side, size, contrast):
    tile_side(side)
    labels = find(cpu, contrast * texture(shape), size=size).labels
    check_regions(labels)
    for axis in range(len(shape)):
        rates = (np.diff(labels, axis=axis) != 0).swapaxes(0, axis).reshape(shape[axis] - 1, -1).mean(axis=1)
        by_place = np.append(rates, rates.mean()).reshape(-1, side).mean(axis=0)
        assert by_place[-1] < 1.08 * rates.mean()
        assert by_place.max() < 1.2 * rates.mean()  # Nor where a halo ends.


@pytest.mark.parametrize("goal", [Goal(size=50), Goal(n_regions=30), Goal(min_size=20)])
def test_streams_give_the_labels_in_memory_however_they_run(cpu, tile_side, goal):
    tile_side(50)
    source = as_source(PHOTO[:130, :170])
    expected = find_regions(cpu.with_threads(1), source, goal)
    out = np.zeros(source.shape, np.uint16)
    assert write_regions(cpu.with_threads(3).with_memory(1 << 10), source, goal, out) == expected.n_regions
    np.testing.assert_array_equal(out, expected.labels)

    def elsewhere(work, tiles):
        return [pickle.loads(pickle.dumps(work))(cpu, tile) for tile in reversed(tiles)][::-1]

    boxes = list(stream_regions(cpu, source, goal, chunks=(64, 32), run=elsewhere))
    assert [box for box, _ in boxes] == list(Box.whole(source.shape).grid((64, 32)))
    for box, labels in boxes:
        np.testing.assert_array_equal(labels, expected.labels[box.slices], strict=True)


def test_an_out_that_is_too_narrow_is_refused(cpu):
    with pytest.raises(ValueError, match="uint8, which cannot hold over 255 regions"):
        write_regions(cpu, as_source(PHOTO[:64, :64]), Goal(size=10), np.zeros((64, 64), np.uint8))


@pytest.mark.parametrize("side", [None, 110])
@pytest.mark.parametrize("goal", [{"n_regions": 101}, {"min_size": 20}])
def test_plain_objects_are_found_as_they_are(cpu, tile_side, side, goal):
    if side:
        tile_side(side)
    cells = discs((400, 400), 40, 7)
    image = 30 + 170 * cells + np.random.default_rng(0).normal(0, 5, cells.shape)
    result = find(cpu, image[..., None], **goal)
    assert result.n_regions == 101
    np.testing.assert_array_equal(result.labels != result.labels[0, 0], cells)
    assert result.boundaries()[cells != np.roll(cells, -1, 0)].min() > 0.5


@pytest.mark.parametrize(
    "convert",
    [
        lambda image: image.astype(np.uint16) * 16,
        lambda image: image.astype(np.int64) + 2**40,
        lambda image: (image * 2.0**-100).astype(np.float32),
        lambda image: image * 2.0**300,
        lambda image: np.dstack([image, np.full(image.shape[:2], 255, np.uint8)]),
    ],
)
def test_type_range_and_an_opaque_alpha_change_nothing(cpu, convert):
    image = PHOTO[100:180, 200:300]
    np.testing.assert_array_equal(find(cpu, convert(image), size=60).labels, find(cpu, image, size=60).labels)


@pytest.mark.parametrize("n_bands", [2, 3, 7, 200])
def test_a_difference_in_one_faint_band_is_seen(cpu, n_bands):
    image = np.random.default_rng(0).normal(0, 1, (40, 40, n_bands))
    inside = discs((40, 40), 40, 12)
    image[..., -1] = (inside + 0.01 * image[..., -1]) * 1e-4
    image[..., :-1] = image[..., :1] * 100
    labels = find(cpu, image, n_regions=2).labels
    assert np.mean((labels == 2) == inside) > 0.95


def test_an_object_that_no_sample_meets_is_found(cpu, tile_side):
    tile_side(300)
    image = np.zeros((900, 900, 1), np.float32)
    image[131:137, 131:137] = 1e-9
    np.testing.assert_array_equal(find(cpu, image, n_regions=2).labels == 2, image[..., 0] > 0)


def test_a_hot_pixel_does_not_hide_the_picture(cpu):
    inside = discs((80, 80), 80, 25)
    image = inside + np.random.default_rng(0).normal(0, 0.05, inside.shape)
    image[5, 5] = 1e30
    labels = find(cpu, image[..., None], n_regions=3).labels
    np.testing.assert_array_equal(labels == labels[40, 40], inside)


@pytest.mark.parametrize(
    ("spacing", "least", "most"), [(None, 0.8, 1.25), ((4, 1, 1), 3, 10), ((1, 4, 4), 0.2, 0.7)]
)
def test_supervoxels_follow_the_spacing(cpu, spacing, least, most):
    labels = find(cpu, np.zeros((48, 48, 48, 1)), spacing=spacing, size=300).labels
    sides = [[side.stop - side.start for side in box] for box in ndimage.find_objects(labels)]
    planes, rows, _ = np.mean(sides, axis=0)
    assert least < rows / planes < most


@pytest.mark.parametrize("side", [None, 70])
def test_specks_in_a_mask_do_not_make_the_other_regions_larger(cpu, tile_side, side):
    if side:
        tile_side(side)
    valid = np.zeros((200, 200), bool)
    valid[::2, ::2] = valid[:, 150:] = True
    labels = find(cpu, PHOTO[:200, :200], valid, size=100).labels
    check_regions(labels, valid)
    assert len(np.unique(labels[:, 150:])) == pytest.approx(100, rel=0.2)


@pytest.mark.parametrize("goal", [{"n_regions": 9}, {"min_size": 20}])
def test_balls_are_found_across_tiles(cpu, tile_side, goal):
    tile_side(30)
    balls = discs((48, 48, 48), 24, 6)
    volume = balls + np.random.default_rng(0).normal(0, 0.05, balls.shape)
    labels = find(cpu, volume[..., None], **goal).labels
    np.testing.assert_array_equal(labels - 1, label(balls))


@pytest.mark.parametrize("side", [None, 30])
def test_an_image_with_no_data_has_no_regions(backend, tile_side, side):
    if side:
        tile_side(side)
    result = find(backend, np.full((40, 40, 2), np.nan), size=10)
    assert result.n_regions == 0
    assert not result.labels.any() and not result.boundaries().any()


def test_many_small_objects_outlast_the_halves_of_a_large_background(cpu, tile_side):
    tile_side(150)
    cells = discs((690, 690), 23, 4.2)
    image = cells + np.random.default_rng(0).normal(0, 0.05, cells.shape)
    np.testing.assert_array_equal(find(cpu, image[..., None], n_regions=901).labels > 1, cells)
