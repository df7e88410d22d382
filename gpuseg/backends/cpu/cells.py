"""Gathering atoms into cells. There are few atoms, so this runs on the host for either backend."""

import numpy as np

from gpuseg.backends.jit import jit


@jit
def gather_cells(keys: np.ndarray, sizes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each atom the first one with the same random int64 key, and at that one the sum of their sizes."""
    n_bits = 1
    while 1 << n_bits < 2 * len(keys):
        n_bits += 1
    table = np.full(1 << n_bits, -1, np.int32)
    firsts, totals = np.empty(len(keys), np.int32), np.zeros(len(keys), np.int64)
    for atom in range(len(keys)):
        slot = (keys[atom] >> (64 - n_bits)) & (len(table) - 1)
        while table[slot] >= 0 and keys[table[slot]] != keys[atom]:
            slot = (slot + 1) & (len(table) - 1)
        if table[slot] < 0:
            table[slot] = atom
        firsts[atom] = table[slot]
        totals[table[slot]] += sizes[atom]
    return firsts, totals
