"""Writing a file or a folder so that its name never shows a partial one."""

import os
import re
import shutil
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

_TEMPORARY = re.compile(r"\.gpuseg-[0-9a-f]{8}-[0-9a-f]{16}\.part")
_in_use: set[Path] = set()


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[Path]:
    """A temporary path beside ``path``, which takes its place if the block succeeds and is removed if not."""
    temporary = _temporary_for(path)
    _in_use.add(temporary)
    try:
        yield temporary
        _rename(temporary, path)
    except BaseException:
        remove(temporary)
        raise
    finally:
        _in_use.discard(temporary)


def remove(temporary: str | os.PathLike[str]) -> None:
    """Delete a temporary file or folder, as far as that can be done."""
    if os.path.isdir(temporary):
        shutil.rmtree(temporary, ignore_errors=True)
        return
    with suppress(OSError):
        os.unlink(temporary)


def discard_temporaries() -> None:
    """Delete all that this process is writing, before it exits without unwinding."""
    for temporary in list(_in_use):
        remove(temporary)


def _rename(temporary: Path, path: str | os.PathLike[str]) -> None:
    """A folder cannot replace another in one step. The old one is renamed first, so ``path`` is whole or absent."""
    if not (temporary.is_dir() and os.path.lexists(path)):
        os.replace(temporary, path)
        return
    old = _temporary_for(path)
    os.rename(path, old)
    os.rename(temporary, path)
    remove(old)


def _temporary_for(path: str | os.PathLike[str]) -> Path:
    folder, name = os.path.split(path)
    return Path(folder, f"{temporary_prefix(name)}-{os.urandom(8).hex()}.part")


def temporary_prefix(name: str) -> str:
    """What comes before the last hyphen in the name of every temporary for the file ``name``."""
    return f".gpuseg-{zlib.crc32(os.fsencode(name)):08x}"


def leftover(name: str) -> bool:
    """Whether a file name is that of a temporary, such as a killed process leaves behind."""
    return _TEMPORARY.fullmatch(name) is not None
