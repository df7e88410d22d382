"""Work off the main thread, with progress in napari's activity panel and errors as notifications."""

from collections.abc import Callable
from concurrent.futures import CancelledError
from typing import Any

from napari.qt.threading import create_worker
from napari.utils.notifications import show_error


def in_background(description: str, function: Callable[[], Any], **slots: Callable[..., Any]) -> Any:
    """Start a function or a generator function. ``slots`` are for napari's ``returned``, ``yielded`` and so on."""
    return create_worker(function, _progress={"desc": description}, _connect={**slots, "errored": notify})


def notify(error: Exception) -> None:
    if not isinstance(error, CancelledError):
        show_error(f"gpuseg: {error}")
