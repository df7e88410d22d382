"""Digests that tell inputs and settings apart."""

import hashlib
import json
import os
import stat
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import gpuseg
from gpuseg.files.finding import is_clutter


def recipe_of(settings: dict[str, Any]) -> str:
    """A digest of all that decides an output apart from its input."""
    return short_digest(json.dumps([gpuseg.__version__, settings], sort_keys=True))


def state_of(paths: Sequence[str]) -> str:
    """A digest of the status of an input's files, which changes whenever their contents may have."""
    statuses = (os.stat(path) for _, path in _files_in(paths))
    return short_digest(" ".join(f"{s.st_size} {s.st_mtime_ns} {s.st_ctime_ns} {s.st_ino}" for s in statuses))


def digest_of(paths: Sequence[str]) -> str:
    """A digest of the contents of an input's files."""
    digests = [name + _contents_digest(path) for name, path in _files_in(paths)]
    return digests[0] if len(digests) == 1 else short_digest(" ".join(digests))


def short_digest(text: str) -> str:
    return hashlib.blake2b(os.fsencode(text), digest_size=8).hexdigest()


def require_readable(path: str) -> None:
    """Raise unless it is an ordinary file, or a folder that can be listed. A pipe would block its reader."""
    mode = os.stat(path).st_mode
    if stat.S_ISDIR(mode):
        os.scandir(path).close()
    elif not stat.S_ISREG(mode):
        raise ValueError("it is not an ordinary file")


def _contents_digest(path: str) -> str:
    with open(path, "rb", buffering=0) as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:32]


def _files_in(paths: Iterable[str], name: str = "") -> Iterator[tuple[str, str]]:
    """Each file with its name inside a folder such as a Zarr, where that says which chunk it is."""
    for path in paths:
        if not os.path.isdir(path):
            yield name, path
            continue
        for entry in sorted(os.listdir(path)):
            if entry.startswith(".z") or not is_clutter(entry):
                yield from _files_in([os.path.join(path, entry)], f"{name}{entry}/")
