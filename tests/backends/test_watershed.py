import numpy as np
import pytest

from gpuseg.backends.primitives.watershed import climbing_moves, find_basins


def peak_of(heights, pixel, spacing):
    """The contract, followed one step at a time."""
    flat = heights.ravel().astype(int)
    moves = climbing_moves(heights.shape, spacing).tolist()
    inner = np.pad(np.ones([side - 2 for side in heights.shape], bool), 1).ravel()
    while inner[pixel]:
        opened = [move for move in moves if flat[pixel + move[1]] or flat[pixel + move[2]]]
        slopes = {offset: (flat[pixel + offset] - flat[pixel]) * factor for offset, _, _, factor in opened}
        best = max([*sorted([0, *slopes])], key=lambda offset: slopes.get(offset, 0))
        if not best:
            break
        pixel += best
    return pixel


@pytest.mark.parametrize(("shape", "spacing"), [((21, 40), (1, 1)), ((3, 3), (1, 1)), ((6, 9, 8), (3, 1, 1))])
@pytest.mark.parametrize("top", [3, 65535])
def test_every_pixel_reaches_its_peak(backend, shape, spacing, top):
    random = np.random.default_rng(0)
    heights = random.integers(1, top, shape, np.uint16, endpoint=True) * (random.random(shape) > 0.3)
    found = find_basins(backend, backend.to_device(heights), climbing_moves(shape, spacing))
    basins, peaks = map(backend.to_host, found)
    assert np.array_equal(basins < 0, heights == 0)
    assert (np.diff(peaks) > 0).all()
    inside = np.flatnonzero(heights)
    assert peaks[basins.ravel()[inside]].tolist() == [peak_of(heights, pixel, spacing) for pixel in inside]
