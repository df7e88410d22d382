import numpy as np
import pytest

from gpuseg.backends import on_gpu
from gpuseg.core.box import Box
from gpuseg.core.source import as_source

VALUES = np.arange(2 * 3 * 20 * 30).reshape(2, 3, 20, 30)


@pytest.mark.parametrize("channel_axis", [0, 1, 2, -1])
def test_channels_come_last_wherever_they_are_stored(channel_axis):
    source = as_source(VALUES, channel_axis)
    expected = np.moveaxis(VALUES, channel_axis, -1)
    box = Box((1, 0, 4), (2, 2, 9))
    assert (source.axes, source.shape, source.n_channels) == ("ZYX", expected.shape[:3], expected.shape[3])
    np.testing.assert_array_equal(source.read(box), expected[box.slices])


def test_a_long_last_axis_is_never_guessed():
    with pytest.raises(ValueError, match=r"channel_axis=None.*channel_axis=0.*channel_axis=-1"):
        as_source(VALUES[0])
    assert as_source(VALUES[0, :, :, :16]).n_channels == 16


@pytest.mark.parametrize("ndim", [2, 3])
def test_sections_are_the_planes_or_volumes(ndim):
    source = as_source(VALUES, None, spacing=(4, 1, 2))
    sections = list(source.sections(ndim))
    assert [index for index, _ in sections] == list(np.ndindex(VALUES.shape[:-ndim]))
    for index, section in sections:
        assert section.spacing == (4, 1, 2)[-ndim:]
        np.testing.assert_array_equal(section.read(section.bounds)[..., 0], VALUES[index])


def test_a_lazy_array_is_read_only_where_it_is_asked_for():
    dask = pytest.importorskip("dask.array")
    computed = []
    lazy = dask.from_array(VALUES[0, 0], 10).map_blocks(lambda x: computed.append(x) or x, meta=VALUES[0, 0])
    source = as_source(lazy)
    assert (source.chunks, computed) == ((10, 10), [])
    np.testing.assert_array_equal(source.read(Box((0, 0), (5, 5)))[..., 0], VALUES[0, 0, :5, :5])
    assert len(computed) == 1


def test_a_source_lies_where_its_array_does(cuda):
    assert not on_gpu(as_source(VALUES, None))
    assert all(on_gpu(plane) for _, plane in as_source(cuda.to_device(VALUES), None).sections(2))


@pytest.mark.parametrize("spacing", [(1, 2), (1, 0, 1), (1, np.nan, 1), "1,1,1"])
def test_a_wrong_spacing_is_refused(spacing):
    with pytest.raises(ValueError, match="3 positive numbers"):
        as_source(VALUES[0], None, spacing)
