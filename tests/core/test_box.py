import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpuseg.core.box import Box

shapes = st.lists(st.integers(1, 12), min_size=1, max_size=4).map(tuple)


def coverage(shape, boxes):
    counts = np.zeros(shape, int)
    for box in boxes:
        assert counts[box.slices].shape == box.shape
        counts[box.slices] += 1
    return counts


@given(shapes, st.integers(1, 200), st.integers(1, 12))
def test_pieces_cover_a_box_once_within_their_limits(shape, size, longest):
    whole = Box.whole(shape)
    pieces = list(whole.split(size, longest))
    assert all(piece.size <= size and max(piece.shape) <= longest for piece in pieces)
    for boxes in (pieces, whole.grid(longest), whole.halves()):
        assert (coverage(shape, boxes) == 1).all()


@given(shapes, st.integers(0, 5), st.integers(1, 4))
def test_a_grown_box_is_aligned_and_holds_its_margin(shape, margin, alignment):
    whole = Box.whole(shape)
    values = np.arange(whole.size).reshape(shape)
    for core in whole.grid(5):
        window = core.grown(margin, whole, alignment)
        assert all(start % alignment == 0 for start in window.start)
        assert window.overlap(core.grown(margin, whole)) == core.grown(margin, whole)
        np.testing.assert_array_equal(values[window.slices][core.within(window).slices], values[core.slices])


def test_boxes_apart_overlap_in_nothing():
    assert Box((0, 0), (2, 2)).overlap(Box((5, 5), (7, 7))).size == 0


def test_slices_become_a_box():
    assert Box.from_slices(np.s_[-3:, 2:99], (10, 8, 4)) == Box((7, 2, 0), (10, 8, 4))
    with pytest.raises(ValueError, match="step"):
        Box.from_slices([slice(0, 4, 2)], (10,))
