"""The package as a whole: its layers, its start-up and its wheel."""

import ast
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

import gpuseg

ROOT = Path(__file__).parents[1]
LAYERS = {
    "backends": 0,
    "ops": 1,
    "metrics": 2,
    "files": 3,
    "consensus": 3,
    "classifier": 3,
    "runs": 4,
    "cli": 5,
}


def imported_by(path):
    for node in ast.walk(ast.parse(path.read_text("utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name.split(".") for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from ([*node.module.split("."), alias.name] for alias in node.names)


@pytest.mark.parametrize("layer", LAYERS)
def test_imports_run_one_way(layer):
    for path in (ROOT / "gpuseg" / layer).rglob("*.py"):
        for name in imported_by(path):
            if name[0] == "gpuseg" and name[1:] and name[1] in LAYERS and name[1] != layer:
                assert LAYERS[name[1]] < LAYERS[layer], f"{path} imports {'.'.join(name)}"
            assert name[0] != "numba" or path.parent.name == "cpu", f"{path} imports Numba"
            assert name[0] not in ("cupy", "cupyx") or path.parent.name == "cuda", f"{path} imports CuPy"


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
