"""A cache that is read-only, full or damaged costs a compile, never a failure."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from gpuseg.backends.jit import Compiled, jit

MODULE = """
from gpuseg.backends.jit import jit

@jit
def double(x):
    return 2 * x

@jit
def outer(x):
    return double(x) + 1
"""
# The tests may run as root, who can write anywhere, so the folders refuse by other means.
REFUSING = """
import errno, sys
def refuse(event, arguments):
    written = str(arguments[0]) if event == "open" and arguments[2] & 3 else ""
    if written.startswith({folder!r}) and {only!r} in written:
        raise OSError(errno.{code}, "refused")
sys.addaudithook(refuse)
"""


class Install:
    def __init__(self, folder):
        self.site = folder / "site"
        self.home = folder / "home"
        self.site.mkdir()
        (self.site / "module.py").write_text(MODULE)

    def run(self, prelude="", value="3", home=None):
        """The answer, and whether it came from the cache."""
        code = f"{prelude}\nfrom module import outer\nprint(outer({value}), len(outer.dispatcher.stats.cache_hits))"
        unset = ("NUMBA_CACHE_DIR", "XDG_CACHE_HOME")
        environment = {name: text for name, text in os.environ.items() if name not in unset}
        environment |= {"HOME": str(home or self.home), "PYTHONPATH": str(Path(__file__).parents[2])}
        return subprocess.check_output(
            [sys.executable, "-Bc", code], cwd=self.site, env=environment, text=True
        ).strip()

    def refusing(self, code, only=""):
        return REFUSING.format(folder=str(self.site), code=code, only=only)


@pytest.fixture
def install(tmp_path):
    return Install(tmp_path)


def test_a_damaged_cache_is_made_again(install):
    assert install.run() == "7 0"
    for file in install.site.glob("__pycache__/*.nb?"):
        file.write_bytes(file.read_bytes()[:40])
    assert install.run() == "7 0"
    assert install.run() == "7 1"


def test_a_full_disk_costs_a_compile(install):
    assert install.run(install.refusing("ENOSPC", only=".nb")) == "7 0"


def test_a_filled_cache_is_used_from_a_read_only_install(install):
    read_only = install.refusing("EROFS")
    assert install.run(read_only, home=os.devnull) == "7 0"
    assert install.run() == "7 0"
    assert install.run(read_only, home=os.devnull) == "7 1"
    assert install.run(read_only, "0.5", home=os.devnull) == "2.0 0"
    assert install.run(read_only) == "7 1"
    assert any(install.home.rglob("*.nbi"))


@jit
def count_then_fail(counter):
    counter[0] += 1
    raise ValueError


def test_a_function_that_raises_is_not_run_again():
    counter = np.zeros(1)
    for n_calls in (1, 2):
        with pytest.raises(ValueError):
            count_then_fail(counter)
        assert counter[0] == n_calls
    assert Compiled.cache_works
