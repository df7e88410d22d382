"""Bands of any range, mixed into a few planes of small integers."""

from gpuseg.backends.base import Array, Backend
from gpuseg.backends.primitives import primitive

MOST_COLOURS = 16
KNEE = 0.1
"""The square root starts this far below the bulk of the values, which spaces dark tones as the eye does."""
MIDDLE = 0.7
LIMIT = 32_000


@primitive
def mix_tones(
    backend: Backend, pixels: Array, ranges: Array, weights: Array, colours: Array, valid: Array, start: int
) -> None:
    """Write (n, C) float64 ``pixels`` to (F, N) int16 ``colours``, and whether they are finite to ``valid``.

    They go to the columns from ``start``, and fill a row for each row of the float32 ``weights``. ``ranges`` is
    (2, C) float64, an offset and a gain. With ``x = (value - offset) * gain``, kept within -1e4..1e8, a tone is
    ``sqrt(max(x, 0) + KNEE) + min(x, 0) - MIDDLE`` in float32. A colour is the weighted sum of a pixel's tones
    in order, rounded and kept within ``LIMIT``.
    """
