"""The log odds that the forests start from, and correct as far as the training images bear them out.

They are logistic models of a few traits that have no unit, fitted to fluorescent and stained nuclei. Saved models
depend on them.
"""

from typing import Any

from gpuseg.backends import Array
from gpuseg.objects.traits import Traits
from gpuseg.objects.zones import FULL


def joining_prior(xp: Any, traits: Traits, small_size: float) -> Array:
    """Two fragments are one object if no contact is seen between them, and one ellipse fits as well as two."""
    fill_apart = traits["united fill"] - traits["gain in fill"]
    return (
        -2.45
        - 0.42 * xp.log(traits["dip"] / FULL + 0.02)
        - 1.16 * xp.log(traits["border contact"] / FULL + 0.01)
        - 0.75 * _misfit(xp, traits["united fill"])
        + 1.16 * _misfit(xp, fill_apart)
        + 0.15 * xp.log(traits["ratio of sizes"])
    )


def keeping_prior(xp: Any, traits: Traits, small_size: float) -> Array:
    """An object is certain, round, apart from its neighbours, and not far smaller than those that were labelled."""
    return (
        -7.33
        + 6.29 * traits["mean object"] / FULL
        + 0.81 * traits["highest core"] / FULL
        - 1.09 * _misfit(xp, traits["fill"])
        - 1.91 * traits["saddle over peak"]
        + 2.47 * xp.clip(xp.log(traits["size"] / small_size), -3, 0)
    )


PRIORS = {"joining": joining_prior, "keeping": keeping_prior}


def _misfit(xp: Any, fill: Array) -> Array:
    return xp.log(0.01 + xp.maximum(1 - fill, 0))
