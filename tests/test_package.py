"""The package as a whole: its layers, its start-up and its wheel."""

import ast
import functools
import re
import subprocess
import sys
import zipfile
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

import gpuseg

ROOT = Path(__file__).parents[1]
LAYERS = [
    ["backends"],
    ["core"],
    ["execute"],
    ["ops"],
    ["metrics", "regions", "features"],
    ["files", "consensus", "classifier"],
    ["objects", "live"],
    ["runs", "check", "napari"],
    ["cli"],
]
RANKS = {package: rank for rank, packages in enumerate(LAYERS) for package in packages}
MODULES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): path
    for path in sorted((ROOT / "gpuseg").rglob("*.py"))
}


@functools.cache
def imported_by(module):
    """The modules that it imports, in functions too. ``from a import b`` is of ``a.b`` where that is a module."""
    found = set()
    for node in ast.walk(ast.parse(MODULES[module].read_text("utf-8"))):
        if isinstance(node, ast.Import):
            found.update(alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            inner = (f"{node.module}.{alias.name}" for alias in node.names)
            found.update(name if name in MODULES else node.module for name in inner)
    return found


def package_of(module):
    return module.split(".")[1] if module.startswith("gpuseg.") else None


def test_every_package_has_a_layer():
    assert {package_of(module) for module in MODULES} <= {*RANKS, None, "__main__"}


def test_imports_run_down_the_layers():
    upward = [
        f"{module} imports {other}"
        for module in MODULES
        for other in imported_by(module)
        if (own := package_of(module)) in RANKS
        and (theirs := package_of(other)) not in (None, own)
        and RANKS[theirs] >= RANKS[own]
    ]
    assert upward == []


@pytest.mark.parametrize("package", RANKS)
def test_no_modules_import_each_other_in_a_circle(package):
    graph = {module: imported_by(module) for module in MODULES if package_of(module) == package}
    assert set(TopologicalSorter(graph).static_order()) >= set(graph)


def test_the_backends_and_their_contracts_do_not_import_each_other():
    devices = ("gpuseg.backends.cpu", "gpuseg.backends.cuda")
    for module in MODULES:
        if module.startswith((*devices, "gpuseg.backends.primitives")):
            foreign = tuple(device for device in devices if not module.startswith(device))
            assert [other for other in imported_by(module) if other.startswith(foreign)] == [], module


def test_device_libraries_are_imported_by_the_backends_alone():
    for module in MODULES:
        libraries = {other.partition(".")[0] for other in imported_by(module)}
        if "numba" in libraries:
            assert module.startswith(("gpuseg.backends.cpu", "gpuseg.backends.jit"))
        if libraries & {"cupy", "cupyx"}:
            assert module.startswith("gpuseg.backends.cuda")


@pytest.mark.parametrize("package", [package for package in RANKS if package != "backends"])
def test_algorithms_do_not_know_their_device(package):
    for module in MODULES:
        if package_of(module) == package:
            assert not any(other.startswith("gpuseg.backends.cpu") for other in imported_by(module)), module
            assert not re.search(r"backend\.kind|\bto_gpu\b", MODULES[module].read_text("utf-8")), module


def test_importing_is_silent_and_loads_nothing_heavy():
    code = "import sys, gpuseg, gpuseg.cli; sys.exit('numpy' in sys.modules)"
    result = subprocess.run([sys.executable, "-c", code], cwd=ROOT, capture_output=True)
    assert (result.returncode, result.stdout, result.stderr) == (0, b"", b"")


def test_every_public_name_is_there_and_documented():
    assert all(getattr(gpuseg, name).__doc__ for name in gpuseg.__all__)
    assert not hasattr(gpuseg, "missing")


def test_the_wheel_finds_its_kernels_outside_the_checkout(tmp_path):
    build = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path]
    subprocess.run(build, cwd=ROOT, check=True, capture_output=True)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(tmp_path)
    code = "from gpuseg.backends.cuda import loader; print(*loader.KERNEL_DIR.iterdir(), sep='\\n')"
    found = subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, text=True).splitlines()
    packed = tmp_path.resolve() / "gpuseg" / "kernels"
    assert sorted(map(Path, found)) == sorted(packed / path.name for path in (ROOT / "kernels").iterdir())
