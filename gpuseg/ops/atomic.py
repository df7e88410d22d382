"""Writing a file so that its name never shows a partial one."""

import os
import re
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

_TEMPORARY = re.compile(r"\.gpuseg-[0-9a-f]{8}-[0-9a-f]{16}\.part")


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[Path]:
    """A temporary path beside ``path``, which takes its place if the block succeeds and is removed if not."""
    target = Path(path)
    temporary = target.with_name(f"{temporary_prefix(target.name)}-{os.urandom(8).hex()}.part")
    try:
        yield temporary
        os.replace(temporary, target)
    finally:
        temporary.unlink(missing_ok=True)


def temporary_prefix(name: str) -> str:
    """What comes before the last hyphen in the name of every temporary for the file ``name``."""
    return f".gpuseg-{zlib.crc32(os.fsencode(name)):08x}"


def leftover(name: str) -> bool:
    """Whether a file name is that of a temporary, such as a killed process leaves behind."""
    return _TEMPORARY.fullmatch(name) is not None
