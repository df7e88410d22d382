"""The backends in someone else's process or container."""

import math
import os
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest

from gpuseg import backends
from gpuseg.backends import resolve
from gpuseg.backends.cuda.driver import CupyDriver
from gpuseg.backends.threads import cpu_quota


@pytest.mark.parametrize(
    ("groups", "files", "expected"),
    [
        ("0::/", {"cpu.max": "150000 100000"}, 1.5),
        ("0::/job/step", {"job/cpu.max": "200000 100000", "job/step/cpu.max": "max 100000"}, 2),
        ("0::/", {"cpu.max": "max 100000"}, math.inf),
        (
            "3:cpu,cpuacct:/docker/a",
            {"cpu,cpuacct/cpu.cfs_quota_us": "50", "cpu,cpuacct/cpu.cfs_period_us": "100"},
            0.5,
        ),
        ("3:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100"}, math.inf),
        ("", {}, math.inf),
    ],
)
def test_the_quota_of_a_container_is_found(tmp_path, groups, files, expected):
    for name, text in (files | {"groups": groups}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text and f"{text}\n")
    assert cpu_quota(tmp_path / "groups", tmp_path) == expected


def test_auto_keeps_small_host_arrays_on_the_cpu(cuda, monkeypatch):
    monkeypatch.setattr(backends, "open_device", lambda *_: cuda)
    small = np.zeros((64, 64, 3))
    assert resolve("auto", 1, small).kind == "cpu"
    assert resolve("auto", 1, small, many=True).kind == "cuda"
    assert resolve("auto", 1, cuda.to_device(small)).kind == "cuda"
    assert resolve("auto", 1, np.zeros((321, 481))).kind == "cuda"


FORK = """
import os, sys, types
from gpuseg.backends import DeviceError, resolve
from gpuseg.backends.cuda import driver
runtime = types.SimpleNamespace(getDeviceCount=lambda: 1, getDevice=lambda: 0)
sys.modules["cupy"] = types.SimpleNamespace(cuda=types.SimpleNamespace(runtime=runtime))
driver._driver = lambda ordinal: types.SimpleNamespace(xp=None, ordinal=ordinal)
if not os.fork():
    print(resolve("auto").name, flush=True)
    os._exit(0)
os.wait()
print(resolve("auto").name, flush=True)
if not os.fork():
    print(resolve("auto").name)
    try:
        resolve("cuda")
    except DeviceError as error:
        print("spawn" in str(error), flush=True)
    os._exit(0)
os.wait()
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="no fork")
def test_a_child_forked_after_cuda_has_started_takes_the_cpu():
    printed = subprocess.check_output([sys.executable, "-c", FORK], text=True)
    assert printed.split() == ["cuda:0", "cuda:0", "cpu", "True"]


def test_a_failed_pinned_allocation_gives_pageable_memory(monkeypatch):
    cupy = pytest.importorskip("cupy")

    def refuse(shape, dtype):
        raise cupy.cuda.runtime.CUDARuntimeError(2)

    monkeypatch.setattr("cupyx.empty_pinned", refuse)
    assert CupyDriver.pinned(SimpleNamespace(xp=cupy), (2, 3), np.dtype("f4")).shape == (2, 3)


def test_cupy_is_imported_where_its_cache_cannot_be_written():
    pytest.importorskip("cupy")
    code = (
        "import os, sys; from gpuseg.backends.cuda.driver import gpu_count; before = os.environ['CUPY_CACHE_DIR'];"
        "gpu_count(); print('cupy' in sys.modules, os.environ['CUPY_CACHE_DIR'] == before)"
    )
    environment = os.environ | {"CUPY_CACHE_DIR": f"{os.devnull}/cache"}
    assert subprocess.check_output([sys.executable, "-c", code], env=environment, text=True) == "True True\n"


@pytest.mark.skipif(sys.platform != "linux", reason="glibc's allocator")
def test_the_library_leaves_the_allocator_alone():
    code = """
import numpy as np
from gpuseg import PixelClassifier, segment
pages = lambda: int(open("/proc/self/statm").read().split()[1])
before = pages()
pairs = [(np.ones(1 << 20), np.ones(9000)) for _ in range(20)]
pairs = [small for _, small in pairs]
print((pages() - before) >> 8)
"""
    assert int(subprocess.check_output([sys.executable, "-c", code])) < 40
