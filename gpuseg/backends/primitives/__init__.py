"""The contract of each hot primitive.

``primitives/<stem>.py`` states it, ``cpu/<stem>.py`` and ``cuda/<stem>.py`` implement it under the same name
and signature, and ``kernels/<stem>.cu`` holds the device code. Unless a contract says otherwise, its arrays
are C-contiguous, live on the backend, and are not modified.
"""

import functools
from collections.abc import Callable
from importlib import import_module
from typing import Any, Concatenate, ParamSpec, TypeVar

from gpuseg.backends.base import Backend

P = ParamSpec("P")
R = TypeVar("R")


def primitive(contract: Callable[Concatenate[Backend, P], R]) -> Callable[Concatenate[Backend, P], R]:
    """Route calls of ``contract`` to the backend's implementation, which is imported on first use."""
    stem = contract.__module__.rpartition(".")[2]

    @functools.cache
    def implementation(kind: str) -> Any:
        return getattr(import_module(f"gpuseg.backends.{kind}.{stem}"), contract.__name__)

    @functools.wraps(contract)
    def dispatch(backend: Backend, /, *args: P.args, **kwargs: P.kwargs) -> R:
        return implementation(backend.kind)(backend, *args, **kwargs)

    return dispatch
