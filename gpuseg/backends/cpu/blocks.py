"""The rows of an (n, width) block of vectors as SIMD values.

LLVM vectorises loops, but not a short row gathered through a sparse index.
"""

from typing import Any

import numpy as np
from numba import types
from numba.extending import register_jitable

from gpuseg.backends.cpu import simd
from gpuseg.backends.primitives.conjugate_gradient import WIDTHS

WIDTH_TYPES = {width: (0,) * width for width in WIDTHS}
"""A tuple's length is part of its type, so passing one of these as ``width`` compiles code for that width."""


@simd.intrinsic
def _lanes(_: Any, width: Any) -> Any:
    count = len(width)
    return types.IntegerLiteral(count)(width), lambda context, *_: context.get_constant(types.intp, count)


@register_jitable
def load(block: Any, row: int, width: tuple) -> Any:
    return simd.load(block, row * len(width), _lanes(width))


@register_jitable
def store(block: Any, row: int, width: tuple, value: Any) -> None:
    simd.store(block, row * len(width), value)


@register_jitable
def zeros(width: tuple) -> Any:
    return simd.splat(np.float32(0), _lanes(width))


@register_jitable
def narrow(vector: Any) -> Any:
    """float64 lanes rounded to float32."""
    return simd.convert(vector, np.float32)
