"""Which images a model takes, for each kind of training image."""

import numpy as np
import pytest

from gpuseg.classifier.forms import extend_form, find_conversion
from gpuseg.core.source import as_source

BYTES = np.arange(256, dtype=np.uint8).reshape(16, 16, 1)
COUNTS = BYTES.astype(np.uint16) * 13 + 100
REALS = np.sqrt(BYTES / 255)
HOT = np.where(BYTES == 7, 200, REALS)
RGB = np.dstack([BYTES, BYTES[::-1], BYTES])


def holed(image):
    image = image.astype(np.float32)
    image[3, 3] = np.nan
    return image


def converted(backend, training, image):
    form = None
    for example in training:
        form, _ = extend_form(backend, form, as_source(example), "images")
    conversion = find_conversion(backend, form, as_source(image), "image")
    return backend.to_host(conversion.apply(backend, backend.to_device(image)))


@pytest.mark.parametrize(
    ("training", "image", "expected"),
    [
        ([COUNTS], holed(COUNTS), holed(COUNTS)),
        ([holed(COUNTS)], COUNTS, COUNTS),
        ([COUNTS, holed(COUNTS)], COUNTS.astype(np.int32), COUNTS),
        ([holed(BYTES), COUNTS], COUNTS, COUNTS),
        ([-COUNTS.astype(np.int16)], holed(-1.0 * COUNTS), holed(-1.0 * COUNTS)),
        ([BYTES.astype(np.uint16) * 257], BYTES, BYTES.astype(int) * 257),
        ([BYTES / 255], BYTES, BYTES / 255),
        ([BYTES / 255], BYTES * 1.0, BYTES / 255),
        ([BYTES / 255], REALS, REALS),
        ([REALS], REALS.astype(np.float32) * 1.2, REALS * 1.2),
        ([REALS], HOT, HOT),
        ([HOT], REALS, REALS),
        ([BYTES], np.dstack([BYTES] * 3), BYTES),
        ([RGB, BYTES], BYTES, np.dstack([BYTES] * 3)),
    ],
)
def test_taken(backend, training, image, expected):
    np.testing.assert_allclose(converted(backend, training, image), expected, rtol=1e-6)


@pytest.mark.parametrize(
    ("training", "image"),
    [
        (COUNTS, BYTES),
        (COUNTS, COUNTS / 65535),
        (COUNTS, -COUNTS.astype(np.int16)),
        (holed(COUNTS), REALS),
        (REALS, BYTES),
        (REALS, BYTES * 1.0),
        (REALS, REALS * 255),
        (BYTES / 255, REALS * 255),
        (REALS * 255, REALS),
        (REALS * 255, BYTES / 255),
        (BYTES.astype(np.int64), COUNTS),
        (BYTES, RGB),
    ],
)
def test_refused(cpu, training, image):
    with pytest.raises(ValueError, match=f"image is {image.dtype}.*training images are {training.dtype}"):
        converted(cpu, [training], image)


@pytest.mark.parametrize(
    ("dim", "bright"),
    [
        (0 * REALS, REALS * 700),
        (0 * REALS, COUNTS * 1.0),
        (REALS - 0.5, REALS * 60 - 0.5),
        (REALS / 2, np.where(BYTES > 200, 15 + REALS, REALS)),
    ],
)
def test_an_empty_field_of_floats_may_come_first_or_last(cpu, dim, bright):
    for training in ([dim, bright], [bright, dim]):
        np.testing.assert_array_equal(converted(cpu, training, bright), bright)


@pytest.mark.parametrize("bright", [REALS * 255, BYTES * 1.0])
def test_pictures_on_two_scales_are_not_trained_on_together(cpu, bright):
    with pytest.raises(ValueError, match="scale its values"):
        converted(cpu, [REALS, bright], bright)
