"""Where Numba's compiled code is kept.

Numba uses only folders that it can write to, so it would pass over a cache that was filled when a container
image was built. Such a cache is copied to the folder that Numba chooses, or read in place if there is none.
"""

import inspect
import os
import shutil
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numba
from numba.core.caching import InTreeCacheLocator, UserProvidedCacheLocator

_INDEXES = "*.nbi"
_CODE = "*.nbc"
_folders_in_use: set[Path] = set()


class _ReadOnly:
    """Makes one of Numba's locators take a folder that holds a cache, whether or not it can be written to."""

    get_cache_path: Callable[[], str]

    def ensure_cache_path(self) -> None:
        if not any(Path(self.get_cache_path()).glob(_INDEXES)):
            raise FileNotFoundError(self.get_cache_path())


class ReadOnlyProvided(_ReadOnly, UserProvidedCacheLocator):
    """Below ``NUMBA_CACHE_DIR``."""


class ReadOnlyInTree(_ReadOnly, InTreeCacheLocator):
    """Beside the source."""


_READ_ONLY: tuple[Any, ...] = (ReadOnlyProvided, ReadOnlyInTree)


def cached_dispatcher(function: Callable[..., Any], **options: Any) -> Any:
    """``numba.njit`` of ``function`` with the best cache that there is. Calls may not overlap."""
    try:
        dispatcher = numba.njit(cache=True, **options)(function)
    except RuntimeError:  # No folder can be written to.
        return _with_read_only_cache(function, options)
    folder = Path(dispatcher.stats.cache_path)
    if folder not in _folders_in_use:
        _folders_in_use.add(folder)
        with suppress(OSError):
            _copy_read_only_cache(function, folder)
    return dispatcher


def discard() -> None:
    """Forget what was cached. Numba does not say which of its files is damaged."""
    for folder in list(_folders_in_use):
        for index in folder.glob(_INDEXES):
            with suppress(OSError):
                index.unlink()


def _with_read_only_cache(function: Callable[..., Any], options: dict[str, Any]) -> Any:
    config: Any = numba.config
    users_choice = config.CACHE_LOCATOR_CLASSES
    config.CACHE_LOCATOR_CLASSES = ",".join(f"{__name__}.{locator.__name__}" for locator in _READ_ONLY)
    try:
        return numba.njit(cache=True, **options)(function)
    except RuntimeError:  # There is no cache to read either.
        return numba.njit(**options)(function)
    finally:
        config.CACHE_LOCATOR_CLASSES = users_choice


def _copy_read_only_cache(function: Callable[..., Any], target: Path) -> None:
    """Copy each function's files, unless ``target`` has later ones. The index, which names the code, goes last."""
    found = (locator.from_function(function, inspect.getfile(function)) for locator in _READ_ONLY)
    folders = [Path(locator.get_cache_path()) for locator in found if locator is not None]
    if not folders or folders[0] == target:
        return
    for index in folders[0].glob(_INDEXES):
        own = target / index.name
        if own.exists() and own.stat().st_mtime >= index.stat().st_mtime:
            continue
        for file in [*folders[0].glob(f"{index.stem}.{_CODE}"), index]:
            partial = target / f"{file.name}.{os.getpid()}"
            shutil.copyfile(file, partial)
            partial.replace(target / file.name)
