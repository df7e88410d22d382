"""A real napari window. These tests skip without the extra or a display; ``.ci/run`` provides both."""

import os
import sys
from importlib.util import find_spec

import pytest

from tests.host import require


@pytest.fixture
def viewer(request, tmp_path, monkeypatch):
    has_display = sys.platform != "linux" or "DISPLAY" in os.environ
    require(
        find_spec("napari") and find_spec("pytestqt") and has_display, "needs napari, pytest-qt and a display"
    )
    pytest.importorskip("lightgbm")
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "data"))
    monkeypatch.chdir(tmp_path)
    request.getfixturevalue("qtbot")
    import napari
    from qtpy.QtCore import QThreadPool

    viewer = napari.Viewer()
    yield viewer
    QThreadPool.globalInstance().waitForDone()
    viewer.close()
