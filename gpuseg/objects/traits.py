"""What the forests see of a fragment, and of two that might be one. Models store these names."""

import math
from collections.abc import Sequence
from typing import Any, TypeAlias

from gpuseg.backends import Array
from gpuseg.backends.primitives.moments import HIGH, LOW, Moments
from gpuseg.core.box import Box
from gpuseg.objects.graph import OUTSIDE, Contacts, Graph, sum_rows
from gpuseg.objects.shapes import PIXEL_VARIANCE, ellipse_fill, united
from gpuseg.objects.zones import MAPS
from gpuseg.regions.measure_properties import Properties
from gpuseg.regions.measure_sums import Sums

Traits: TypeAlias = dict[str, Array]

_LEAST_SPREAD = 4  # One grey level of 255.


class Description:
    """The traits of the fragments of a graph. Lengths are in the units of ``spacing``."""

    def __init__(self, xp: Any, graph: Graph, bounds: Box, spacing: Sequence[float]) -> None:
        self._xp = xp
        self._graph = graph
        self._bounds = bounds
        self._spacing = spacing
        contacts = graph.contacts
        self.borders = graph.borders
        count = graph.n_fragments
        self._outlines = sum_rows(xp, contacts.second, contacts.sums, count)
        self._outlines += sum_rows(xp, self.borders.first, self.borders.sums, count)
        free = xp.bincount(contacts.second, contacts.sums[:, 0] * (contacts.first == OUTSIDE), count)
        self._own = self._describe(graph.moments, self._outlines)
        self._own["free outline"] = free / self._outlines[:, 0]

    def of_fragments(self) -> Traits:
        xp = self._xp
        saddles = xp.zeros(self._graph.n_fragments)
        xp.maximum.at(saddles, self.borders.first, self.borders.saddles)
        xp.maximum.at(saddles, self.borders.second, self.borders.saddles)
        return self._own | {"saddle": saddles, "saddle over peak": saddles / self._graph.peaks}

    def of_borders(self) -> Traits:
        xp = self._xp
        borders = self.borders
        counts = self._graph.moments.counts
        first_is_larger = counts.take(borders.first) > counts.take(borders.second)
        smaller = xp.where(first_is_larger, borders.second, borders.first)
        larger = xp.where(first_is_larger, borders.first, borders.second)
        table = xp.stack(list(self._own.values()))
        small = dict(zip(self._own, table.take(smaller, axis=1), strict=True))
        large = dict(zip(self._own, table.take(larger, axis=1), strict=True))
        outline = (
            self._outlines.take(smaller, axis=0) + self._outlines.take(larger, axis=0) - 2 * borders.sums
        )
        both = self._describe(united(xp, self._graph.moments, smaller, larger), outline)
        traits = self._of_pairs(borders, small, large, both)
        for name, fragment, index in (("smaller", small, smaller), ("larger", large, larger)):
            traits[f"share of the {name} outline"] = borders.sums[:, 0] / self._outlines[:, 0].take(index)
            traits |= {f"{name} {trait}": values for trait, values in fragment.items()}
        return traits | {f"united {trait}": values for trait, values in both.items()}

    def _of_pairs(self, borders: Contacts, small: Traits, large: Traits, both: Traits) -> Traits:
        xp = self._xp
        length = self._as_surface(borders.sums[:, 0])
        means, steps = _along(xp, borders.sums)
        peak = xp.minimum(small["highest height"], large["highest height"])
        fill_apart = (small["fill"] * small["size"] + large["fill"] * large["size"]) / both["size"]
        return {
            "length": length,
            "length for the size": length / self._face(small["size"]),
            "length for the width": length / both["width"] ** (len(self._spacing) - 1),
            "saddle": borders.saddles,
            "dip": peak - borders.saddles,
            "saddle over peak": borders.saddles / peak,
            "ratio of sizes": small["size"] / large["size"],
            "gain in fill": both["fill"] - fill_apart,
            "gap in brightness": xp.abs(small["mean brightness"] - large["mean brightness"]),
            "step in brightness": steps["brightness"],
            **{f"border {name}": means[name] for name in MAPS},
            **{f"border {name} above the mean": means[name] - both[f"mean {name}"] for name in MAPS},
        }

    def _describe(self, moments: Moments, outlines: Array) -> Traits:
        xp = self._xp
        found = Properties(xp, Sums(None, moments), self._spacing)
        blur = PIXEL_VARIANCE * min(self._spacing) ** 2
        widest, *_, narrowest = (variance + blur for variance in found.principal_variances)
        at_edge = sum(
            (moments.spreads[:, axis, LOW] == 0) | (moments.spreads[:, axis, HIGH] == side - 1)
            for axis, side in enumerate(self._bounds.shape)
        )
        mean, spread, highest = (
            dict(zip(MAPS, values, strict=True))
            for values in (found.intensity_mean, found.intensity_std, found.intensity_max)
        )
        around, steps = _along(xp, outlines)
        contrast = mean["brightness"] - around["brightness"]
        return {
            "size": found.area,
            "fill": ellipse_fill(xp, moments),
            "roundness": narrowest / widest,
            "width": xp.sqrt(narrowest),
            "roughness": self._as_surface(outlines[:, 0]) / self._face(found.area),
            "at the edge": at_edge,
            **{f"mean {name}": mean[name] for name in MAPS},
            **{f"spread of {name}": spread[name] for name in MAPS},
            **{f"highest {name}": highest[name] for name in ("height", "object", "core")},
            **{f"outline {name}": around[name] for name in ("height", "contact", "rim")},
            **{f"outline step in {name}": steps[name] for name in ("object", "brightness")},
            "contrast": contrast,
            "contrast over spread": contrast / (spread["brightness"] + _LEAST_SPREAD),
        }

    def _as_surface(self, n_pairs: Array) -> Array:
        return n_pairs * self._face(math.prod(self._spacing))

    def _face(self, size: Array) -> Array:
        """The side of a square, or the face of a cube, of this size."""
        return size ** (1 - 1 / len(self._spacing))


def _along(xp: Any, sums: Array) -> tuple[Traits, Traits]:
    """The mean of each map along contacts, and its mean step across them."""
    means = sums[:, 1:].T / xp.maximum(sums[:, 0], 1)
    return dict(zip(MAPS, means[: len(MAPS)] / 2, strict=True)), dict(
        zip(MAPS, means[len(MAPS) :], strict=True)
    )
