"""The CPU twin of ``resample.cu``."""

import numpy as np

from gpuseg.backends.base import Backend
from gpuseg.backends.cpu.jit import inline, jit
from gpuseg.backends.primitives.resample import COLOUR_FLOOR

_F = np.float32


def shrink(backend: Backend, images: np.ndarray, height: int, width: int) -> np.ndarray:
    out = np.empty((len(images), images.shape[3], height, width), _F)
    spans = backend.spans(height, grain=1 + height * 300_000 // images[0].size)
    tasks = [(image, span) for image in range(len(images)) for span in spans]
    backend.map(lambda task: _shrink_rows(images[task[0]], *task[1], out[task[0]]), tasks)
    return out


def refine(backend: Backend, labels: np.ndarray, coarse: np.ndarray, fine: np.ndarray) -> np.ndarray:
    out = np.empty((len(fine), *fine.shape[2:]), np.int32)
    spans = backend.spans(out.shape[1], grain=1 + 30_000 // out.shape[2])
    for i in range(len(fine)):
        backend.map(lambda span, i=i: _refine_rows(labels[i], coarse[i], fine[i], *span, out[i]), spans)  # type: ignore[misc]
    return out


@inline
def _overlap(source: int, target: int, n_sources: int, n_targets: int) -> int:
    return min((source + 1) * n_targets, (target + 1) * n_sources) - max(
        source * n_targets, target * n_sources
    )


@jit
def _shrink_rows(image: np.ndarray, start: int, stop: int, out: np.ndarray) -> None:
    full_height, full_width, n_channels = image.shape
    height, width = out.shape[1:]
    if height == full_height and width == full_width:
        for y in range(start, stop):
            for c in range(n_channels):
                given, row = image[y, :, c], out[c, y]
                for x in range(width):
                    row[x] = given[x]
        return
    sums, areas = np.empty(full_width * n_channels), np.empty(full_width * n_channels)
    firsts = np.arange(width + 1) * full_width // width
    for y in range(start, stop):
        sums[:] = areas[:] = 0
        for source in range(y * full_height // height, -(-(y + 1) * full_height // height)):
            values, weight = image[source].reshape(-1), float(_overlap(source, y, full_height, height))
            for i in range(len(values)):
                value = float(values[i])
                sums[i] += weight * value if value == value else 0.0
                areas[i] += weight if value == value else 0.0
        for x in range(width):
            for c in range(n_channels):
                total = area = 0.0
                for source in range(firsts[x], min(firsts[x + 1] + 1, full_width)):
                    weight, i = (
                        float(_overlap(source, x, full_width, width)),
                        np.uint64(source * n_channels + c),
                    )
                    total += weight * sums[i]
                    area += weight * areas[i]
                out[c, y, x] = total / area


@inline
def _locate(index: int, n_fine: int, n_coarse: int) -> tuple[int, float]:
    """The first of the four coarse pixels around a fine one, and the fine one's distance from it."""
    twice = (2 * index + 1) * n_coarse + n_fine
    return twice // (2 * n_fine) - 2, _F(1) + _F(twice % (2 * n_fine)) / _F(2 * n_fine)


@jit
def _refine_rows(
    labels: np.ndarray, coarse: np.ndarray, fine: np.ndarray, start: int, stop: int, out: np.ndarray
) -> None:
    n_channels, height, width = coarse.shape
    lefts, from_left = np.empty(out.shape[1], np.int64), np.empty(out.shape[1], _F)
    for x in range(out.shape[1]):
        lefts[x], from_left[x] = _locate(x, out.shape[1], width)
    colours = coarse.reshape(n_channels, -1)
    voters, places = np.empty(16, np.int32), np.empty(16, np.uint64)
    tents, weights = np.empty(16, _F), np.empty(16, _F)
    agreed, surveyed = np.empty(width + 1, np.int32), -3
    for y in range(start, stop):
        top, from_top = _locate(y, out.shape[0], height)
        if top != surveyed:
            _survey(labels[max(top, 0) : top + 4], agreed)
            surveyed = top
        for x in range(out.shape[1]):
            left = lefts[x]
            out[y, x] = -1 if np.isnan(fine[0, y, x]) else agreed[left + 2]
            if out[y, x] != -2:
                continue
            n = 0
            for i in range(max(0, -top), min(4, height - top)):
                for j in range(max(0, -left), min(4, width - left)):
                    voters[n], places[n] = labels[top + i, left + j], (top + i) * width + left + j
                    tents[n] = (_F(2.5) - abs(_F(i) - from_top)) * (_F(2.5) - abs(_F(j) - from_left[x]))
                    weights[n] = 0
                    n += voters[n] >= 0
            for c in range(n_channels):
                colour, plane = fine[c, y, x], colours[c]
                for i in range(n):
                    weights[i] += (plane[places[i]] - colour) * (plane[places[i]] - colour)
            total = _F(1e-30)
            for i in range(n):
                total += weights[i]
            mean = total / _F(n)
            for i in range(n):
                root = tents[i] / (weights[i] / mean + _F(COLOUR_FLOOR))
                weights[i] = root * root
            out[y, x] = _elect(voters, weights, n)


@inline
def _survey(rows: np.ndarray, agreed: np.ndarray) -> None:
    """The one label of each window along ``rows``, or -2 where it needs a vote."""
    for window in range(len(agreed)):
        first, stop = max(window - 2, 0), min(window + 2, rows.shape[1])
        same = True
        for i in range(len(rows)):
            for j in range(first, stop):
                same &= rows[i, j] == rows[0, first]
        agreed[window] = rows[0, first] if same else -2


@inline
def _elect(voters: np.ndarray, weights: np.ndarray, n: int) -> int:
    winner, best = -1, _F(-1)
    for i in range(n):
        label, total = voters[i], _F(0)
        if label < 0:
            continue
        for j in range(i, n):
            total += weights[j] if voters[j] == label else _F(0)
            voters[j] = -1 if voters[j] == label else voters[j]
        if total > best:
            winner, best = label, total
    return winner
