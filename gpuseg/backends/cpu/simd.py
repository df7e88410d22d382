"""Short vectors as values in compiled code, for loops that must keep their sums in registers.

They are LLVM's generic vectors, which it splits or widens to suit any processor. Operators work lane by lane,
and a scalar operand is cast to the vector's type. Lane counts must be constants.

Numba's cache does not watch this file: after editing it, delete the ``__pycache__`` beside it.
"""

import operator
from collections.abc import Callable
from typing import Any, TypeAlias

from llvmlite import ir
from numba import extending, types
from numba.core import cgutils
from numba.extending import models, overload, register_model

Vector: TypeAlias = Any
"""A vector in compiled code."""

intrinsic: Any = extending.intrinsic  # Callers pass no typing context, which its annotations do not know.
_INT = ir.IntType(32)
_AVX2_SHUFFLES = {
    (types.int8, 16, types.int8, 32): "llvm.x86.avx2.pshuf.b",
    (types.float32, 8, types.int32, 8): "llvm.x86.avx2.permps",
}


class _VectorType(types.Type):
    def __init__(self, dtype: Any, lanes: int) -> None:
        self.dtype, self.lanes = dtype, lanes
        super().__init__(f"Vector({dtype}, {lanes})")


@register_model(_VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: _VectorType) -> None:
        element = manager.lookup(vector.dtype).get_value_type()
        super().__init__(manager, vector, ir.VectorType(element, vector.lanes))


def _shuffle(builder: Any, first: Any, second: Any, order: list[int]) -> Any:
    return builder.shuffle_vector(first, second, ir.Constant(ir.VectorType(_INT, len(order)), order))


def _spread(context: Any, builder: Any, value: Any, given: Any, vector: _VectorType) -> Any:
    """``value`` itself if it is a vector, else in every lane."""
    if isinstance(given, _VectorType):
        return value
    empty = ir.Constant(context.get_value_type(vector), ir.Undefined)
    first = builder.insert_element(empty, context.cast(builder, value, given, vector.dtype), _INT(0))
    return _shuffle(builder, first, empty, [0] * vector.lanes)


def _address(context: Any, builder: Any, signature: Any, args: Any, vector: _VectorType) -> Any:
    data = context.make_array(signature.args[0])(context, builder, args[0]).data
    index = context.cast(builder, args[1], signature.args[1], types.intp)
    return builder.bitcast(builder.gep(data, [index]), context.get_value_type(vector).as_pointer())


def _call(builder: Any, name: str, *args: Any) -> Any:
    """One of LLVM's intrinsics, whose result is of its first argument's type."""
    signature = ir.FunctionType(args[0].type, [arg.type for arg in args])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), args)


def _lanewise(operands: tuple, emit: Callable[..., Any], result: Any = None) -> Any:
    """The signature and code of ``emit(builder, is_float, *values)``, with the scalars spread."""
    vectors = [kind for kind in operands if isinstance(kind, _VectorType)]
    vector = next((kind for kind in vectors if kind.dtype != types.boolean), vectors[0])

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        values = [_spread(context, builder, *pair, vector) for pair in zip(args, signature.args, strict=True)]
        return emit(builder, isinstance(vector.dtype, types.Float), *values)

    return _VectorType(result or vector.dtype, vector.lanes)(*operands), generate


@intrinsic(prefer_literal=True)
def load(_: Any, array: Any, index: Any, lanes: Any) -> Any:
    """``array.flat[index : index + lanes]`` of a C-contiguous array, unchecked."""
    vector = _VectorType(array.dtype, lanes.literal_value)

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        address = _address(context, builder, signature, args, vector)
        return builder.load(address, typ=context.get_value_type(vector), align=1)

    return vector(array, index, lanes), generate


@intrinsic
def line_lanes(_: Any, array: Any) -> Any:
    """The constant number of ``array``'s items in a cache line."""
    lanes = 512 // array.dtype.bitwidth
    return types.IntegerLiteral(lanes)(array), lambda context, *_: context.get_constant(types.intp, lanes)


@intrinsic
def store(_: Any, array: Any, index: Any, vector: Any) -> Any:
    """The reverse of :func:`load`."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.store(args[2], _address(context, builder, signature, args, vector), align=1)

    return (types.void(array, index, vector), generate) if array.dtype == vector.dtype else None


@intrinsic(prefer_literal=True)
def splat(_: Any, value: Any, lanes: Any) -> Any:
    """``value`` in every lane."""
    vector = _VectorType(value, lanes.literal_value)
    return vector(value, lanes), lambda context, builder, _, args: _spread(
        context, builder, args[0], value, vector
    )


@intrinsic
def fma(_: Any, a: Any, b: Any, c: Any) -> Any:
    """``a * b + c``, fused where the processor can."""
    name = f"llvm.fmuladd.v{a.lanes}f{a.dtype.bitwidth}"
    return _lanewise((a, b, c), lambda builder, _, *values: _call(builder, name, *values))


@intrinsic
def where(_: Any, condition: Any, a: Any, b: Any) -> Any:
    return _lanewise((condition, a, b), lambda builder, _, *values: builder.select(*values))


@intrinsic
def view(_: Any, vector: Any, dtype: Any) -> Any:
    """The same bits as lanes of another type."""
    result = _VectorType(dtype.dtype, vector.lanes * vector.dtype.bitwidth // dtype.dtype.bitwidth)
    return result(vector, dtype), lambda context, builder, _, args: builder.bitcast(
        args[0], context.get_value_type(result)
    )


@intrinsic
def convert(_: Any, vector: Any, dtype: Any) -> Any:
    """Floats widened or rounded, or integers truncated, to ``dtype``."""
    result = _VectorType(dtype.dtype, vector.lanes)

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        resize = builder.fpext if result.dtype.bitwidth > vector.dtype.bitwidth else builder.fptrunc
        cast = resize if isinstance(result.dtype, types.Float) else builder.trunc
        return cast(args[0], context.get_value_type(result))

    return result(vector, dtype), generate


@intrinsic
def take(_: Any, table: Any, indices: Any) -> Any:
    """``table[indices]``, of two vectors. The indices must fit."""
    result = _VectorType(table.dtype, indices.lanes)
    shuffle = _AVX2_SHUFFLES.get((table.dtype, table.lanes, indices.dtype, indices.lanes))

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        if shuffle and "+avx2" in context.codegen().magic_tuple()[2]:
            repeated = _shuffle(builder, args[0], args[0], list(range(indices.lanes)))
            return _call(builder, shuffle, repeated, args[1])
        taken = ir.Constant(context.get_value_type(result), ir.Undefined)
        for lane in map(_INT, range(indices.lanes)):
            value = builder.extract_element(args[0], builder.extract_element(args[1], lane))
            taken = builder.insert_element(taken, value, lane)
        return taken

    return result(table, indices), generate


@intrinsic
def interleave(_: Any, a: Any, b: Any) -> Any:
    """``a[0], b[0], a[1], b[1], ...`` within each 16 bytes: of their lower halves, then of the upper."""
    span = 128 // a.dtype.bitwidth
    result = types.UniTuple(a, 2)

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        lower = [lane // span * span + lane % span // 2 + lane % 2 * a.lanes for lane in range(a.lanes)]
        halves = [_shuffle(builder, args[0], args[1], [i + start for i in lower]) for start in (0, span // 2)]
        return context.make_tuple(builder, result, halves)

    return result(a, b), generate


def _define(function: Callable[..., Any], emit: Callable[..., Any], result: Any = None) -> None:
    @intrinsic
    def apply(_: Any, a: Any, b: Any) -> Any:
        return _lanewise((a, b), emit, result)

    @overload(function)
    def choose(a, b):  # type: ignore[no-untyped-def]  # Numba wants the lambda's very signature.
        return (
            (lambda a, b: apply(a, b)) if isinstance(a, _VectorType) or isinstance(b, _VectorType) else None
        )


def _arithmetic(name: str) -> Callable[..., Any]:
    return lambda builder, is_float, a, b: getattr(builder, "f" * is_float + name)(a, b)


def _comparison(sign: str) -> Callable[..., Any]:
    return lambda builder, is_float, a, b: (builder.fcmp_ordered if is_float else builder.icmp_signed)(
        sign, a, b
    )


_define(operator.add, _arithmetic("add"))
_define(operator.sub, _arithmetic("sub"))
_define(operator.mul, _arithmetic("mul"))
_define(operator.lshift, _arithmetic("shl"))
_define(operator.and_, _arithmetic("and_"))
_define(operator.gt, _comparison(">"), types.boolean)
_define(operator.eq, _comparison("=="), types.boolean)
