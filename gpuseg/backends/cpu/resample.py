"""The CPU twin of ``resample.cu``."""

from itertools import product

import numpy as np

from gpuseg.backends.base import Backend
from gpuseg.backends.jit import inline, jit
from gpuseg.backends.primitives.resample import COLOUR_FLOOR

_F = np.float32
_CHUNK = 128
_SPLIT = -2


def shrink(backend: Backend, images: np.ndarray, height: int, width: int) -> np.ndarray:
    out = np.empty((len(images), images.shape[3], height, width), _F)
    spans = backend.spans(height, grain=1 + height * 100_000 // images[0].size)
    tasks = product(range(len(images)), spans)
    backend.map(lambda task: _shrink_rows(images[task[0]], *task[1], out[task[0]]), tasks)
    return out


def refine(backend: Backend, labels: np.ndarray, coarse: np.ndarray, fine: np.ndarray) -> np.ndarray:
    out = np.empty((len(fine), *fine.shape[2:]), np.int32)
    spans = backend.spans(out.shape[1], grain=1 + 30_000 // out.shape[2])

    def run(task: tuple[int, tuple[int, int]]) -> None:
        i, span = task
        _refine_rows(labels[i], coarse[i], fine[i], *span, out[i])

    backend.map(run, product(range(len(fine)), spans))
    return out


@inline
def _overlap(source: int, target: int, n_sources: int, n_targets: int) -> int:
    end = min((source + 1) * n_targets, (target + 1) * n_sources)
    return end - max(source * n_targets, target * n_sources)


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
    n_taps = -(-full_width // width) + (full_width % width > 0)
    places, shares = np.empty((n_taps, width), np.uint32), np.empty((n_taps, width))
    for x in range(width):
        for tap in range(n_taps):
            source = x * full_width // width + tap
            places[tap, x] = min(source, full_width - 1) * n_channels
            shares[tap, x] = max(_overlap(source, x, full_width, width), 0)
    sums, areas = np.empty(full_width * n_channels), np.empty(full_width * n_channels)
    totals, whole_areas = np.empty(width), np.empty(width)
    for y in range(start, stop):
        sums[:] = 0
        has_holes = False
        sources = range(y * full_height // height, -(-(y + 1) * full_height // height))
        for source in sources:
            values, weight = image[source].reshape(-1), float(_overlap(source, y, full_height, height))
            for i in range(len(values)):
                value = float(values[i])
                sums[i] += weight * value if value == value else 0.0
                has_holes |= value != value
        if has_holes:
            areas[:] = 0
            for source in sources:
                values, weight = image[source].reshape(-1), float(_overlap(source, y, full_height, height))
                for i in range(len(values)):
                    areas[i] += weight if values[i] == values[i] else 0.0
        for c in range(n_channels):
            _sum_across(sums[c:], places, shares, totals)
            if has_holes:
                _sum_across(areas[c:], places, shares, whole_areas)
            row = out[c, y]
            for x in range(width):
                row[x] = totals[x] / (whole_areas[x] if has_holes else float(full_height * full_width))


@jit
def _sum_across(values: np.ndarray, places: np.ndarray, shares: np.ndarray, out: np.ndarray) -> None:
    out[:] = 0
    for tap in range(len(places)):
        own_places, own_shares = places[tap], shares[tap]
        for x in range(len(out)):
            out[x] += own_shares[x] * values[own_places[x]]


@inline
def _locate(index: int, n_fine: int, n_coarse: int) -> tuple[int, np.float32]:
    """The first of the four coarse pixels around a fine one, and the fine one's distance from it."""
    twice = (2 * index + 1) * n_coarse + n_fine
    return twice // (2 * n_fine) - 2, _F(1) + _F(twice % (2 * n_fine)) / _F(2 * n_fine)


@jit
def _refine_rows(
    labels: np.ndarray, coarse: np.ndarray, fine: np.ndarray, start: int, stop: int, out: np.ndarray
) -> None:
    """Rows with the same voters form a band. Its columns that need a vote are gathered, to vote in vector code."""
    n_channels, height, width = coarse.shape
    fine_height, fine_width = out.shape
    lefts, from_left = np.empty(fine_width, np.int64), np.empty(fine_width, _F)
    for x in range(fine_width):
        lefts[x], from_left[x] = _locate(x, fine_width, width)
    agreed, contested = np.empty(width + 1, np.int32), np.empty(fine_width + 1, np.uint64)
    voters, colours = np.empty((16, _CHUNK), np.int32), np.empty((n_channels, 16, _CHUNK), _F)
    own, offsets = np.empty((n_channels, _CHUNK), _F), np.empty(_CHUNK, _F)
    work, winners = np.empty((20, _CHUNK), _F), np.empty(_CHUNK, np.int32)
    while start < stop:
        top, end = _locate(start, fine_height, height)[0], start + 1
        while end < stop and _locate(end, fine_height, height)[0] == top:
            end += 1
        _survey(labels[max(top, 0) : top + 4], agreed)
        n_contested = 0
        for x in range(fine_width):
            out[start, x], contested[n_contested] = agreed[np.uint64(lefts[x] + 2)], x
            n_contested += out[start, x] == _SPLIT
        for y in range(start + 1, end):
            row, first_row = out[y], out[start]
            for x in range(fine_width):
                row[x] = first_row[x]
        for first in range(0, n_contested, _CHUNK):
            columns = contested[first : min(first + _CHUNK, n_contested)]
            _gather(labels, coarse, top, lefts[columns], voters, colours)
            for y in range(start, end):
                for i in range(len(columns)):
                    offsets[i] = from_left[columns[i]]
                    for c in range(n_channels):
                        own[c, i] = fine[c, y, columns[i]]
                _weigh(voters, colours, own, _locate(y, fine_height, height)[1], offsets, len(columns), work)
                _elect(voters, work, len(columns), winners)
                for i in range(len(columns)):
                    out[y, columns[i]] = winners[i]
        for y in range(start, end):
            row, values = out[y], fine[0, y]
            for x in range(fine_width):
                row[x] = -1 if np.isnan(values[x]) else row[x]
        start = end


@jit
def _survey(rows: np.ndarray, agreed: np.ndarray) -> None:
    """The one label of each window along ``rows``, or ``_SPLIT``."""
    width = rows.shape[1]
    columns = np.empty(width + 4, np.int32)
    inner, first = columns[2:], rows[0]
    for x in range(width):
        inner[x] = first[x]
    for row in rows[1:]:
        for x in range(width):
            inner[x] = inner[x] if row[x] == inner[x] else _SPLIT
    columns[0] = columns[1] = inner[0]
    inner[width] = inner[width + 1] = inner[width - 1]
    for x in range(width + 1):
        same = (
            (columns[x] == columns[x + 1]) & (columns[x] == columns[x + 2]) & (columns[x] == columns[x + 3])
        )
        agreed[x] = columns[x] if same else _SPLIT


@jit
def _gather(
    labels: np.ndarray,
    coarse: np.ndarray,
    top: int,
    lefts: np.ndarray,
    voters: np.ndarray,
    colours: np.ndarray,
) -> None:
    """The label and colour of each of the 16 voters of some windows; those off the image get label -1."""
    height, width = labels.shape
    places = np.empty(len(lefts), np.uint32)
    for j in range(4):
        for i in range(len(lefts)):
            places[i] = min(max(lefts[i] + j, 0), width - 1)
        for k in range(4):
            y = min(max(top + k, 0), height - 1)
            row, found = labels[y], voters[4 * k + j]
            for i in range(len(lefts)):
                found[i] = row[places[i]] | -np.int32((places[i] != lefts[i] + j) | (y != top + k))
            for c in range(len(coarse)):
                values, gathered = coarse[c, y], colours[c, 4 * k + j]
                for i in range(len(lefts)):
                    gathered[i] = values[places[i]]


@jit
def _weigh(
    voters: np.ndarray,
    colours: np.ndarray,
    own: np.ndarray,
    from_top: float,
    from_left: np.ndarray,
    n: int,
    work: np.ndarray,
) -> None:
    """Leave each voter's weight, for ``n`` pixels, in the first 16 rows of ``work``."""
    totals, counts = work[16], work[17]
    for i in range(n):
        totals[i], counts[i] = 1e-30, 0
    for v in range(16):
        distances, labels = work[v], voters[v]
        for i in range(n):
            distances[i] = 0
        for c in range(len(own)):
            theirs, ours = colours[c, v], own[c]
            for i in range(n):
                step = theirs[i] - ours[i]
                distances[i] += _F(0) if labels[i] < 0 else step * step
        for i in range(n):
            totals[i] += distances[i]
            counts[i] += _F(labels[i] >= 0)
    for i in range(n):
        totals[i] /= counts[i]
    for v in range(16):
        weights, upright, column = work[v], _F(2.5) - abs(_F(v // 4) - from_top), _F(v % 4)
        for i in range(n):
            tent = upright * (_F(2.5) - abs(column - from_left[i]))
            root = tent / (weights[i] / totals[i] + _F(COLOUR_FLOOR))
            weights[i] = root * root


@jit
def _elect(voters: np.ndarray, work: np.ndarray, n: int, winners: np.ndarray) -> None:
    votes, best = work[18], work[19]
    for i in range(n):
        winners[i], best[i] = -1, -1
    for v in range(16):
        labels = voters[v]
        for i in range(n):
            votes[i] = 0
        for later in range(v, 16):
            others, weights = voters[later], work[later]
            for i in range(n):
                weight = weights[i]
                votes[i] += weight if others[i] == labels[i] else _F(0)
        for i in range(n):
            label, vote, winner, record = labels[i], votes[i], winners[i], best[i]
            wins = (label >= 0) & (vote > record)
            winners[i], best[i] = label if wins else winner, vote if wins else record
