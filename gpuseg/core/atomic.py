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
    folder, name = os.path.split(path)
    temporary = Path(os.path.join(folder, f"{temporary_prefix(name)}-{os.urandom(8).hex()}.part"))
    try:
        yield temporary
        os.replace(temporary, path)
    except BaseException:
        temporary.unlink(missing_ok=True)
        raise


def temporary_prefix(name: str) -> str:
    """What comes before the last hyphen in the name of every temporary for the file ``name``."""
    return f".gpuseg-{zlib.crc32(os.fsencode(name)):08x}"


def leftover(name: str) -> bool:
    """Whether a file name is that of a temporary, such as a killed process leaves behind."""
    return _TEMPORARY.fullmatch(name) is not None
