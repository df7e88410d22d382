"""The CPU twin of ``coassociation.cu``."""

import numpy as np

from gpuseg.backends.base import Backend
from gpuseg.backends.jit import jit


def count_votes(backend: Backend, maps: np.ndarray, votes: np.ndarray) -> np.ndarray:
    n_images, n_members, height, width = maps.shape
    counts = np.empty((n_images, 2, height, width), np.uint16)
    spans = backend.spans(height, grain=1 + 500_000 // (width * n_members))
    tasks = [(image, span) for image in range(n_images) for span in spans]
    backend.map(lambda task: _count_rows(maps[task[0]], votes, *task[1], counts[task[0]]), tasks)
    return counts


@jit
def _count_rows(maps: np.ndarray, votes: np.ndarray, start: int, stop: int, counts: np.ndarray) -> None:
    for y in range(start, stop):
        right, down = counts[0, y], counts[1, y]
        right[:] = down[:] = 0
        for member in range(len(maps)):
            row = maps[member, y]
            _add_votes(row[1:], row, votes[member], right)
            if y + 1 < maps.shape[1]:
                _add_votes(maps[member, y + 1], row, votes[member], down)


@jit
def _add_votes(neighbours: np.ndarray, labels: np.ndarray, vote: int, counts: np.ndarray) -> None:
    for x in range(len(neighbours)):
        counts[x] += vote * (neighbours[x] == labels[x])
