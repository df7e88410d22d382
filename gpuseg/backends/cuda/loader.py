"""The text of the kernel files, and the signatures of their entry points."""

import functools
import re
from pathlib import Path
from typing import NamedTuple

import numpy as np

# A wheel holds the kernels inside the package; a checkout holds them beside it.
_PACKAGE = Path(__file__).resolve().parents[2]
KERNEL_DIR = _PACKAGE / "kernels" if (_PACKAGE / "kernels").is_dir() else _PACKAGE.parent / "kernels"

# Fused multiply-adds are asked for by name (fmaf), so that every other expression rounds as on the CPU.
OPTIONS = ("--std=c++17", "--fmad=false")

_C_TYPES = {
    "bool": "?",
    "float": "f4",
    "double": "f8",
    "int": "i4",
    "i8": "i1",
    "u8": "u1",
    "i16": "i2",
    "u16": "u2",
    "u32": "u4",
    "i64": "i8",
    "u64": "u8",
}
_ENTRY = re.compile(r'extern "C" __global__ void\s+(?:__launch_bounds__\([^)]*\)\s*)?(\w+)\s*\(([^)]*)\)')
_PARAMETER = re.compile(r"\s*(?:const\s+)?(\w+)\s*(\*?)\s*(?:__restrict__\s+)?(\w+)\s*")


class Parameter(NamedTuple):
    name: str
    dtype: np.dtype | None
    """None for ``void*``, which takes an array of any type."""
    is_array: bool


@functools.cache
def source(stem: str) -> str:
    """``common.cuh`` and ``<stem>.cu`` as one text: CuPy's disk cache does not notice included files."""
    names = ("common.cuh", f"{stem}.cu")
    return "\n".join(f'#line 1 "{name}"\n{(KERNEL_DIR / name).read_text("utf-8")}' for name in names)


@functools.cache
def signatures(stem: str) -> dict[str, tuple[Parameter, ...]]:
    """The parameters of each entry point of ``<stem>.cu``."""
    code = re.sub(r"//.*", "", source(stem))
    return {name: tuple(map(_parameter, text.split(","))) for name, text in _ENTRY.findall(code)}


def _parameter(text: str) -> Parameter:
    match = _PARAMETER.fullmatch(text)
    if match is None or match[1] not in (*_C_TYPES, "void"):
        raise TypeError(f"kernel parameter {text.strip()!r} must have one of the types {', '.join(_C_TYPES)}")
    return Parameter(match[3], None if match[1] == "void" else np.dtype(_C_TYPES[match[1]]), bool(match[2]))
