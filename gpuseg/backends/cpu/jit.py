"""How CPU primitives are compiled."""

from collections.abc import Callable
from typing import Any

import numba


def jit(function: Callable[..., Any]) -> Any:
    """Compile on first use and cache on disk; release the GIL; keep IEEE arithmetic in source order."""
    return numba.njit(nogil=True, cache=True, error_model="numpy")(function)


def inline(function: Callable[..., Any]) -> Any:
    """A helper pasted into its callers. Keep it in their file: Numba's cache watches no other."""
    return numba.njit(inline="always", error_model="numpy")(function)
