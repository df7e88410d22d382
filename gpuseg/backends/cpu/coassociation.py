"""The CPU twin of ``coassociation.cu``."""

import numpy as np

from gpuseg.backends.base import Backend
from gpuseg.backends.jit import jit


def count_votes(backend: Backend, maps: np.ndarray, votes: np.ndarray) -> np.ndarray:
    n_images, n_members, *shape = maps.shape
    height, width = shape[-2:]
    counts = np.empty((n_images, len(shape), *shape), np.uint16)
    rows = maps.reshape(n_images, n_members, -1, width)
    row_counts = counts.reshape(n_images, len(shape), -1, width)
    spans = backend.spans(rows.shape[2], grain=1 + 500_000 // (width * n_members))
    tasks = [(image, span) for image in range(n_images) for span in spans]
    backend.map(lambda task: _count_rows(rows[task[0]], votes, height, *task[1], row_counts[task[0]]), tasks)
    return counts


@jit
def _count_rows(
    maps: np.ndarray, votes: np.ndarray, height: int, start: int, stop: int, counts: np.ndarray
) -> None:
    """``maps`` is (N, n_rows, W): the rows of one plane after those of another."""
    for y in range(start, stop):
        for axis in range(len(counts)):
            counts[axis, y].fill(0)
        for member in range(len(maps)):
            row = maps[member, y]
            _add_votes(row[1:], row, votes[member], counts[0, y])
            if (y + 1) % height:
                _add_votes(maps[member, y + 1], row, votes[member], counts[1, y])
            if y + height < maps.shape[1]:
                _add_votes(maps[member, y + height], row, votes[member], counts[2, y])


@jit
def _add_votes(neighbours: np.ndarray, labels: np.ndarray, vote: int, counts: np.ndarray) -> None:
    for x in range(len(neighbours)):
        counts[x] += vote * (neighbours[x] == labels[x])
