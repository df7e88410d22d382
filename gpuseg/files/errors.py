"""How a file is refused, and the limits on what is decoded."""

import errno
import os
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from types import ModuleType
from typing import TypeAlias

PathLike: TypeAlias = str | os.PathLike[str]

MAX_PIXELS = 1 << 29
"""Pixels that are decoded at once."""
MAX_BYTES = 1 << 33
"""Bytes that are decoded at once."""
MAX_STREAMED_PIXELS = 1 << 38
"""Pixels of a file that can be read a window at a time."""


class Refusal(ValueError):
    """A file that cannot be used. The message gives the cause; :func:`blaming` puts the path in front."""


class _Blamed(ValueError):
    """An error that names its file already."""


@contextmanager
def blaming(path: PathLike) -> Iterator[None]:
    """Turn whatever a decoder raises on a bad file into a ValueError that names the file."""
    try:
        yield
    except Refusal as error:
        raise _Blamed(f"{path}: {error}") from None
    except (MemoryError, _Blamed):
        raise
    except Exception as error:
        # Decoders raise OSError too, with no errno, or with EINVAL after seeking to a damaged offset.
        if isinstance(error, OSError) and error.errno not in (None, errno.EINVAL):
            raise
        cause = " ".join(str(error.__cause__ or error).split()) or type(error).__name__
        raise _Blamed(
            f"{path}: the file is damaged, cut short or of an unsupported kind ({cause})"
        ) from error


def check_decoding(pixels: int, pixel_bytes: int) -> None:
    """Refuse to decode more at once than the limits allow."""
    if pixels > MAX_PIXELS or pixels * pixel_bytes > MAX_BYTES:
        raise Refusal(
            f"{pixels:,} pixels of {pixel_bytes:,} bytes would be decoded at once, and the limit is "
            f"{MAX_PIXELS:,} pixels and {MAX_BYTES >> 30} GiB; the commands take more from a tiled TIFF or a "
            "Zarr, and --level (level=) reads a smaller level of a pyramid"
        )


def check_length(length: int, needed: int) -> None:
    """Refuse a file that ends before its pixels do."""
    if length < needed:
        raise Refusal(f"the file is truncated: it has {length:,} bytes, and its pixels need {needed:,}")


def bio_library(name: str) -> ModuleType:
    """A library of the extra ``bio``."""
    try:
        return import_module(name)
    except ImportError:
        raise Refusal(f"this format needs {name}; install it with pip install 'gpuseg[bio]'") from None
