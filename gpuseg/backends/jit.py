"""How CPU primitives are compiled."""

from collections.abc import Callable
from typing import Any

import numba
from numba.core.caching import FunctionCache
from numba.core.runtime import rtsys


class _QuickCache(FunctionCache):
    """Loads cached code with only Numba's runtime started.

    Numba would first import all that it needs for compiling, which is a third of a command's time on one image.
    It still does so when there is something to compile.
    """

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        rtsys.initialize(target_context)
        with self._guard_against_spurious_io_errors():
            return self._load_overload(sig, target_context)


def jit(function: Callable[..., Any]) -> Any:
    """Compile on first use and cache on disk; release the GIL; keep IEEE arithmetic in source order."""
    dispatcher: Any = numba.njit(nogil=True, error_model="numpy")(function)
    dispatcher._cache = _QuickCache(function)
    return dispatcher


def inline(function: Callable[..., Any]) -> Any:
    """A helper pasted into its callers. Keep it in their file: Numba's cache watches no other."""
    return numba.njit(inline="always", error_model="numpy")(function)
