"""Cells: all the pixels that have the same label in every member, whether they touch or not."""

import functools

import numpy as np

from gpuseg.backends import Array, Backend
from gpuseg.backends.jit import jit
from gpuseg.consensus.atoms import Atoms


def cell_keys(backend: Backend, atoms: Atoms) -> Array:
    """(n_atoms,) int64: a random sum over each atom's labels. Two of n cells share one with odds of n^2 / 2^64."""
    factors = backend.to_device(_random_factors(len(atoms.signatures)))
    return (atoms.signatures * factors[:, None]).sum(axis=0)


@jit
def gather_cells(keys: np.ndarray, sizes: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each atom's cell, numbered by first atom, and each cell's first atom and size."""
    n_bits = 1
    while 1 << n_bits < 2 * len(keys):
        n_bits += 1
    table = np.full(1 << n_bits, -1, np.int32)  # A hash table of first atoms, with linear probing.
    cells = np.empty(len(keys), np.int32)
    firsts = np.empty(len(keys), np.int32)
    totals = np.zeros(len(keys), np.int64)
    n_cells = 0
    for atom in range(len(keys)):
        slot = (keys[atom] >> (64 - n_bits)) & (len(table) - 1)
        while table[slot] >= 0 and keys[table[slot]] != keys[atom]:
            slot = (slot + 1) & (len(table) - 1)
        if table[slot] < 0:
            table[slot] = firsts[n_cells] = atom
            cells[atom] = n_cells
            n_cells += 1
        cells[atom] = cells[table[slot]]
        totals[cells[atom]] += sizes[atom]
    return cells, firsts[:n_cells], totals[:n_cells]


def largest(sizes: np.ndarray, count: int) -> np.ndarray:
    """The places of up to ``count`` of the largest ``sizes``, by falling size; of equal ones, the earlier."""
    least = np.partition(sizes, -count)[-count] if count < len(sizes) else 0
    candidates = np.flatnonzero(sizes >= least)
    return candidates[np.argsort(-sizes[candidates], kind="stable")[:count]]


@functools.lru_cache(16)
def _random_factors(count: int) -> np.ndarray:
    """Odd int64 numbers."""
    return np.random.default_rng(0).integers(-(2**63), 2**63, count) | 1
