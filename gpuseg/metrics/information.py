"""The formula of normalised mutual information, which the scores and the choice of K share."""

from typing import Any

from gpuseg.backends import Array

# A constant map's entropy is 0 up to rounding; one stray pixel in 10^10 already gives 2e-9.
_CONSTANT = 1e-11


def nmi_from_entropies(xp: Any, first: Array, second: Array, joint: Array) -> Array:
    """NMI with the geometric mean, from float64 entropies in one unit. The arguments broadcast.

    A constant map shares no information with anything: NMI is 1 if both maps are constant, and else 0.
    """
    flat_first, flat_second = first < _CONSTANT, second < _CONSTANT
    ratio = (first + second - joint) / xp.sqrt(xp.maximum(first * second, _CONSTANT**2))
    return xp.where(
        flat_first | flat_second, flat_first & flat_second, xp.minimum(xp.maximum(ratio, 0.0), 1.0)
    )
