import os
import subprocess
import sys

import numba
import numpy as np

from gpuseg.backends.cpu.simd import fma, interleave, load, store, take, where


@numba.njit
def shuffle(table, indices, out):
    lower, upper = interleave(take(load(table, 0, 16), load(indices, 0, 32)), load(indices, 0, 32))
    store(out, 0, lower)
    store(out, 32, upper)


@numba.njit
def blend(table, indices, out):
    values = take(load(table, 1, 8), load(indices, 0, 8))
    store(out, 0, where(values > 4, fma(values, values, 1), values - 2))


def test_vectors_agree_with_numpy():
    rng = np.random.default_rng(0)
    table, indices = rng.integers(-128, 128, 16, np.int8), rng.integers(0, 16, 32, np.int8)
    out = np.empty(64, np.int8)
    shuffle(table, indices, out)
    pairs = np.stack([table[indices], indices], axis=1)
    np.testing.assert_array_equal(out, pairs.reshape(2, 2, 16).swapaxes(0, 1).ravel())

    indices, out = rng.permutation(8).astype(np.int32), np.empty(8, np.float32)
    blend(np.arange(9, dtype=np.float32), indices, out)
    np.testing.assert_array_equal(out, np.where(indices > 3, (indices + 1) ** 2 + 1, indices - 1))


def test_vectors_need_no_particular_processor():
    script = f"import runpy; runpy.run_path({__file__!r})['test_vectors_agree_with_numpy']()"
    environment = {"NUMBA_CPU_NAME": "generic", "PYTHONPATH": os.pathsep.join(sys.path)}
    subprocess.run([sys.executable, "-c", script], env={**os.environ, **environment}, check=True)
