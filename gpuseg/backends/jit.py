"""How host code is compiled. A disk cache that is read-only, full or damaged costs a compile, never a failure."""

import functools
import threading
import traceback
from collections.abc import Callable
from typing import Any

import numba
from numba.core.errors import NumbaError
from numba.extending import typeof_impl

from gpuseg.backends import jit_cache

_OPTIONS: dict[str, Any] = {"nogil": True, "error_model": "numpy"}
_LOCK = threading.RLock()


class Compiled:
    """A function that Numba compiles, or loads from its cache, on first use. Compiled code may call it too."""

    cache_works = True
    """False once the cache has failed beyond repair. From then on, what is not loaded yet is compiled."""

    def __init__(self, function: Callable[..., Any]) -> None:
        functools.update_wrapper(self, function)
        self._function = function
        self._cached: Any = None
        self._uncached: Any = None
        self._call: Callable[..., Any] = self._first_call

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        try:
            return self._call(*args, **kwargs)
        except Exception as error:
            if not _is_from_the_cache(error):
                raise
            if not isinstance(error, OSError):
                jit_cache.discard()
        try:  # A function that could not be saved is compiled by now, and a damaged cache is gone.
            return self._first_call(*args, **kwargs)
        except Exception as error:
            if not _is_from_the_cache(error):
                raise
        Compiled.cache_works = False
        return self._first_call(*args, **kwargs)

    @property
    def dispatcher(self) -> Any:
        """Numba's form of the function. Both forms are kept, since code that calls one may be in use."""
        with _LOCK:
            if Compiled.cache_works:
                self._cached = self._cached or jit_cache.cached_dispatcher(self._function, **_OPTIONS)
                return self._cached
            self._uncached = self._uncached or numba.njit(**_OPTIONS)(self._function)
            return self._uncached

    def _first_call(self, *args: Any, **kwargs: Any) -> Any:
        self._call = self.dispatcher
        return self._call(*args, **kwargs)


@typeof_impl.register(Compiled)
def _type_of_compiled(function: Compiled, context: Any) -> Any:
    return numba.typeof(function.dispatcher)


def _is_from_the_cache(error: Exception) -> bool:
    """Whether it came from Numba itself, before the function ran. Faults in our source are NumbaErrors."""
    if isinstance(error, NumbaError | MemoryError):
        return False
    modules = (frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_tb(error.__traceback__))
    return any(module.startswith("numba.") for module in modules)


def jit(function: Callable[..., Any]) -> Any:
    """Compile on first use and cache on disk; release the GIL; keep IEEE arithmetic in source order."""
    return Compiled(function)


def inline(function: Callable[..., Any]) -> Any:
    """A helper pasted into its callers. Keep it in their file: Numba's cache watches no other."""
    return numba.njit(inline="always", error_model="numpy")(function)
