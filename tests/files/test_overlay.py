import numpy as np
import pytest

from gpuseg.core.source import as_source
from gpuseg.files.legend import Legend, label_colours
from gpuseg.files.overlay import display_limits, draw_overlay
from tests.mask_files import BLOCKS, to_rgb

RAMP = np.linspace(0, 1, BLOCKS.size).reshape(BLOCKS.shape)


def test_outlines_have_the_label_colour_and_insides_are_tinted():
    colours = np.array([-1, 0xFF0000, 0x00FF00, 0x0000FF])
    grey = np.full(BLOCKS.shape, 80, np.uint8)
    picture = draw_overlay(grey, colours[BLOCKS], Legend.of(colours[1:]))
    assert picture[5, [5, 10, 15]].tolist() == [[50, 50, 50], [255, 0, 0], [145, 50, 50]]
    np.testing.assert_array_equal(
        draw_overlay(grey, BLOCKS.astype(int) * 256)[5, 10], to_rgb(label_colours()[1])
    )


@pytest.mark.parametrize("channels", [1, 2, 3, 7])
def test_any_range_is_stretched_alike(channels):
    image = RAMP[:, :, None].repeat(channels, axis=2)
    expected = draw_overlay(RAMP, BLOCKS)
    for other in (image, (image * 4095).astype(np.uint16), (image * 6e4 - 3e4).astype(np.int16)):
        np.testing.assert_allclose(draw_overlay(other, BLOCKS), expected, atol=1)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("value", [np.nan, np.inf, 5.0])
def test_flat_and_empty_images(value):
    assert draw_overlay(np.full((3, 3), value), np.zeros((3, 3), int)).shape == (3, 3, 3)


def test_the_background_of_objects_is_not_tinted():
    image = (RAMP * 255).astype(np.uint8)
    picture = draw_overlay(image, BLOCKS, objects=True)
    assert (picture[BLOCKS == 0] == image[BLOCKS == 0, None]).all()
    np.testing.assert_array_equal(picture[BLOCKS > 0], draw_overlay(image, BLOCKS)[BLOCKS > 0])


def test_a_tile_matches_the_whole_given_its_limits():
    tile = draw_overlay(RAMP[:8, :8], BLOCKS[:8, :8], limits=display_limits(as_source(RAMP)))
    np.testing.assert_array_equal(tile, draw_overlay(RAMP, BLOCKS)[:8, :8])
