"""The CUDA backend on a driver that runs the real kernels on the host."""

import ctypes
import functools
import hashlib
import os
import shutil
import subprocess
import sys
import threading
from collections import Counter
from pathlib import Path

import numpy as np
import pytest

from gpuseg.backends.cuda import loader
from gpuseg.backends.cuda.backend import CudaBackend
from gpuseg.core.atomic import replacing
from tests.host import arrays, streams, traffic

_HERE = Path(__file__).parent
_FLAGS = (
    "-std=c++17 -O2 -ffp-contract=off -fno-strict-aliasing -fvisibility=hidden -fPIC -shared -nostartfiles -w"
)
_FAULTS = {1: "lanes wait for others that never arrive", 2: "it wrote past its dynamic shared memory"}
_LOCK = threading.Lock()


def require(available, reason):
    """Skip for want of a tool, except under ``.ci/run``, where every kernel test must run."""
    if not available:
        (pytest.fail if os.environ.get("GPUSEG_REQUIRE_KERNEL_TESTS") else pytest.skip)(reason)


@functools.cache
def _library(stem):
    entries = "".join(f"\nHOST_ENTRY({name})" for name in loader.signatures(stem))
    code = f'#include "cuda.h"\n{loader.source(stem)}{entries}\n'
    headers = "".join(header.read_text() for header in sorted(_HERE.glob("*.h")))
    digest = hashlib.sha256((code + headers + _FLAGS).encode()).hexdigest()[:16]
    built = _HERE / "__pycache__" / f"{stem}-{digest}.so"
    if not built.exists():
        built.parent.mkdir(exist_ok=True)
        with replacing(built) as temporary:
            command = ["c++", *_FLAGS.split(), "-I", _HERE, "-x", "c++", "-", "-o", temporary]
            result = subprocess.run(command, input=code, capture_output=True, text=True)
            assert result.returncode == 0, result.stderr
    return ctypes.CDLL(str(built))


class HostDriver:
    """Has the limits of a small card, and counts each kernel's launches and the barriers in its longest blocks."""

    xp = arrays.ArrayModule()
    ordinal = 0
    model = "host runner"
    multiprocessors = 2
    max_shared_bytes = 99 << 10
    csr_matrix = staticmethod(arrays.csr_matrix)
    active = staticmethod(streams.active)
    new_stream = staticmethod(streams.new_stream)
    pinned = staticmethod(np.empty)

    def __init__(self):
        self.memory = 1 << 30
        self.launches = Counter()
        self.barriers = Counter()

    def run(self, stem, name, grid, block, args, shared):
        grid, block = (*grid, 1, 1)[:3], (*block, 1, 1)[:3]
        assert np.prod(block) <= 1024 and max(grid[1:]) <= 65535 and shared <= self.max_shared_bytes
        on_device = [arg for arg in args if isinstance(arg, arrays.DeviceArray)]
        cells = [np.array(a.memory.ctypes.data if isinstance(a, arrays.DeviceArray) else a) for a in args]
        pointers = (ctypes.c_void_p * len(cells))(*(cell.ctypes.data for cell in cells))
        traffic.note("kernels")
        with _LOCK:
            self.launches[f"{stem}.{name}"] += 1
            shape = (ctypes.c_uint * 9)(*grid, *block, shared, self.launches[f"{stem}.{name}"] % 2, 0)
            outcome = getattr(_library(stem), f"run_{name}")(pointers, shape)
            self.barriers[f"{stem}.{name}"] += shape[8]
        assert outcome == 0, f"{stem}.{name}: {_FAULTS[outcome]}"
        assert all(map(arrays.guards_intact, on_device)), f"{stem}.{name} wrote outside an array"

    def upload(self, array):
        return self.xp.asarray(array)

    def download(self, array):
        return array.get()

    def download_into(self, given, outs):
        traffic.note("waits")
        for array, out in zip(given, outs, strict=True):
            out[...] = array.memory

    def hand_over(self, array):
        return arrays.DeviceArray(streams.handed_over(array.memory))

    def record(self, launches):
        return launches

    def free_bytes(self):
        return self.memory


def host_backend():
    require(sys.platform == "linux" and shutil.which("c++"), "the host runner needs Linux and a C++ compiler")
    return CudaBackend(HostDriver(), threads=2)
