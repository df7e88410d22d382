"""Writing a file so that its name never shows a partial one."""

import os
import re
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[Path]:
    """A temporary path beside ``path``, which takes its place if the block succeeds and is removed if not."""
    target = Path(path)
    temporary = target.with_name(f".gpuseg-{secrets.token_hex(8)}.part")
    try:
        yield temporary
        os.replace(temporary, target)
    finally:
        temporary.unlink(missing_ok=True)


def leftover(name: str) -> bool:
    """Whether a file name is that of a temporary, such as a killed process leaves behind."""
    return re.fullmatch(r"\.gpuseg-[0-9a-f]{16}\.part", name) is not None
