"""The steps of ``fuse`` for maps whose ids mean nothing outside their own map."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from gpuseg.backends import Array, Backend
from gpuseg.consensus.fusion import Rules, fuse_batch
from gpuseg.consensus.fusion_in_parts import WHOLE_UP_TO, fuse_parts
from gpuseg.consensus.members import dense_members, find_strays
from gpuseg.consensus.numbering import renumber
from gpuseg.consensus.result import Hierarchy, Segmentation


def fuse_regions(
    backend: Backend, members: Sequence[Array], mask: Any, rules: Rules, n_regions: int | None
) -> Segmentation:
    maps, n_labels = dense_members(backend, members, mask)
    if (strays := find_strays(backend, maps, rules.votes)).any():
        maps = maps[backend.to_device(~strays)]
        n_labels = n_labels[~strays]
        rules = replace(rules, votes=rules.votes[~strays])
    result = _combine(backend, maps, n_labels, rules, n_regions)
    few, typical, many = np.quantile(
        n_labels.repeat(rules.votes), [0.25, 0.5, 0.75], method="nearest"
    ).tolist()
    agree_on_the_count = few > 1 and few >= 0.8 * many
    if (
        n_regions is None
        and agree_on_the_count
        and result.n_regions >= max(2 * typical - 1, n_labels.max() + 1)
    ):
        # The members draw the same objects with other outlines, and ANMI has rewarded each sliver between those.
        result = _combine(backend, maps, n_labels, replace(rules, settle=True), typical)
    return result


def _combine(
    backend: Backend, maps: Array, n_labels: np.ndarray, rules: Rules, n_regions: int | None
) -> Segmentation:
    state: Hierarchy
    if min(np.median(n_labels), n_regions or np.inf) > WHOLE_UP_TO:
        ids, state = fuse_parts(backend, maps, n_labels, rules, n_regions)
    else:
        ids, (state,) = fuse_batch(backend, maps[None], n_labels[None], rules, n_regions)
    labels, (n_found,) = renumber(backend, ids)
    return Segmentation(backend.deliver(labels[0]), n_found, state, backend)
