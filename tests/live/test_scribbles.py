import numpy as np
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st

import gpuseg
from gpuseg import Scribbles

SHAPE = (4, 9, 11)
spans = st.builds(slice, st.integers(-12, 12), st.integers(-12, 12))
windows = st.lists(spans, min_size=1, max_size=3).map(tuple)


@given(st.lists(st.tuples(windows, st.integers(0, 3))), windows)
def test_they_are_painted_and_sliced_like_an_array(strokes, window):
    scribbles = Scribbles(SHAPE)
    array = np.zeros(SHAPE, np.uint8)
    for place, value in strokes:
        scribbles[place] = array[place] = value
    np.testing.assert_array_equal(scribbles[window], array[window])
    assert len(scribbles.values) == np.count_nonzero(array)


def test_a_copy_keeps_its_strokes_and_later_ones_lie_on_top():
    first = Scribbles((3, 4))
    first[:1] = 1
    second = first.copy()
    assert second == first
    second[:] = 0
    second[:, :1] = 2
    assert (first | second)[:2].tolist() == [[2, 1, 1, 1], [2, 0, 0, 0]]
    with pytest.raises(ValueError, match="do not fit"):
        first | Scribbles((4, 3))


@pytest.mark.parametrize("value", [256, 0.5, np.nan])
def test_a_value_that_would_change_is_refused(value):
    with pytest.raises(ValueError, match="whole numbers up to 255"):
        Scribbles((3, 4))[:1] = value


@pytest.mark.parametrize("shape", [(300, 600), (3, 270, 40), (2, 4, 20, 3)])
def test_a_saved_file_is_an_ordinary_mask(tmp_path, shape):
    array = np.random.default_rng(0).choice([0, 0, 0, 1, 7], shape).astype(np.uint8)
    array[..., :256, :256] *= len(shape) > 2
    scribbles = Scribbles(shape)
    scribbles[:] = array
    path = tmp_path / "a.tif"
    scribbles.save(path, {7: "=nucleus µ"})
    np.testing.assert_array_equal(tifffile.imread(path), array)
    np.testing.assert_array_equal(gpuseg.read_labels(path), np.where(array, array, np.int32(-1)))
    assert Scribbles.load(path) == (scribbles, {7: "=nucleus µ"})
