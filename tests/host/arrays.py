"""A stand-in for CuPy: NumPy restricted to CuPy's names, on arrays that never mix with host arrays."""

import functools
import importlib.util
import inspect
import operator
import re
from types import SimpleNamespace

import numpy as np

from tests.host.streams import register
from tests.host.traffic import HIDDEN_WAITS, note

GUARD = 256
POISON = 0xCD
_UFUNC_METHODS = {
    "add": ("reduce", "accumulate", "reduceat"),
    "multiply": ("reduce", "accumulate"),
    "minimum": ("reduce",),
    "maximum": ("reduce",),
}
_SCATTERED_TYPES = {"add": "i4 u4 u8 f2 f4 f8", "minimum": "i4 u4 u8 f4 f8", "maximum": "i4 u4 u8 f4 f8"}


def unwrap(value):
    if isinstance(value, DeviceArray):
        return value.memory
    if isinstance(value, np.ndarray):
        raise TypeError("a host array reached a device operation")
    if isinstance(value, (list, tuple)):
        return type(value)(map(unwrap, value))
    if isinstance(value, slice):
        return slice(
            *(int(v) if isinstance(v, DeviceArray) else v for v in (value.start, value.stop, value.step))
        )
    return value


def wrap(value):
    if isinstance(value, (np.ndarray, np.generic)):
        return DeviceArray(np.asarray(value))
    if isinstance(value, (list, tuple)):
        return (list if isinstance(value, list) else tuple)(map(wrap, value))
    return value


@functools.cache
def _keywords(original):
    """The keywords that a function or method of CuPy takes, or None if it does not say."""
    if type(original) is _cupy().ufunc:
        return {"out", "dtype", "casting"}
    if inspect.isfunction(original):
        parameters = inspect.signature(original).parameters
        return None if "kwargs" in parameters else set(parameters)
    compiled = re.match(r"_ndarray_base\.\w+\((.*)\)", original.__doc__ or "")
    return compiled and set(re.findall(r"\w+", compiled[1]))


def on_device(function, original=None):
    def call(*args, **kwargs):
        if kwargs and original and (unknown := set(kwargs) - (_keywords(original) or set(kwargs))):
            raise TypeError(f"CuPy's {function.__name__} does not take {unknown}")
        with np.errstate(all="ignore"):  # CuPy gives no floating-point warnings.
            result = function(*unwrap(args), **{key: unwrap(value) for key, value in kwargs.items()})
        name = function.__name__
        note("operations", name.startswith("__i") or "out" in kwargs or not _is_free(name, result, args))
        note("waits", HIDDEN_WAITS.get(name, 0))
        return wrap(result)

    return call


def _is_free(name, result, args):
    """Whether a call only made a view, or answered without touching the data."""
    if not isinstance(result, (np.ndarray, np.generic)):
        return name in ("broadcast_arrays", "result_type", "split")
    given = (arg.memory for arg in args if isinstance(arg, DeviceArray))
    return result.size == 0 or any(np.may_share_memory(result, memory) for memory in given)


@functools.cache
def _cupy():
    """CuPy imports without a driver. Where it is not installed, NumPy's names stand in for its own."""
    return importlib.import_module("cupy") if importlib.util.find_spec("cupy") else np


class DeviceArray:
    __array_ufunc__ = None
    __hash__ = None

    def __init__(self, memory):
        self.memory = memory
        register(memory)

    def __array__(self, *args, **kwargs):
        raise TypeError("implicit conversion of a device array to a host array")

    def __dlpack_device__(self):
        return 2, 0

    def __repr__(self):
        return f"DeviceArray({self.memory!r})"

    def __len__(self):
        return len(self.memory)

    def __getitem__(self, key):
        parts = key if isinstance(key, tuple) else (key,)
        arrays = [part for part in parts if isinstance(part, (DeviceArray, np.ndarray))]
        note("operations", bool(arrays))
        note("waits", sum(array.dtype == bool for array in arrays))
        return wrap(self.memory[_index(key)])

    def __setitem__(self, key, value):
        note("operations")
        note("waits", isinstance(key, DeviceArray) and key.dtype == bool)
        self.memory[_index(key)] = unwrap(value)

    def __iter__(self):
        return (self[i] for i in range(len(self)))

    def __getattr__(self, name):
        if name.startswith("__") or not hasattr(_cupy().ndarray, name):
            raise AttributeError(f"CuPy arrays have no attribute {name!r}")
        value = getattr(self.memory, name)
        if name in ("item", "tolist", "tobytes"):
            note("waits")
            return value
        if not callable(value):
            return wrap(value)
        return functools.partial(on_device(getattr(np.ndarray, name), getattr(_cupy().ndarray, name)), self)

    @property
    def data(self):
        return SimpleNamespace(ptr=self.memory.ctypes.data)

    def get(self):
        note("waits")
        return self.memory.copy()


def _index(key):
    """CuPy uploads index arrays by itself."""
    note("uploads", isinstance(key, np.ndarray))
    if isinstance(key, tuple):
        return tuple(map(_index, key))
    return key if isinstance(key, np.ndarray) else unwrap(key)


for _name in "add sub mul truediv floordiv mod pow and or xor lshift rshift matmul".split():  # noqa: SIM905
    for _form in (f"__{_name}__", f"__r{_name}__", f"__i{_name}__"):
        setattr(DeviceArray, _form, on_device(getattr(np.ndarray, _form)))
for _name in ("lt", "le", "gt", "ge", "eq", "ne", "neg", "abs", "invert"):
    setattr(DeviceArray, f"__{_name}__", on_device(getattr(operator, _name)))
for _kind in (int, float, bool):
    setattr(DeviceArray, f"__{_kind.__name__}__", lambda self, kind=_kind: kind(self.item()))


def guarded(shape, dtype=float):
    """A poisoned array between two guard bands."""
    dtype = np.dtype(dtype)
    note("allocations")
    n_bytes = int(np.prod(shape)) * dtype.itemsize
    block = np.full(n_bytes + 2 * GUARD, POISON, np.uint8).view(_Guarded)
    return DeviceArray(np.ndarray(shape, dtype, block, GUARD))


class _Guarded(np.ndarray):
    pass


def guards_intact(array):
    owner = array.memory
    while isinstance(owner, np.ndarray) and not isinstance(owner, _Guarded):
        owner = owner.base
    return not isinstance(owner, _Guarded) or bool(
        (owner[:GUARD] == POISON).all() and (owner[-GUARD:] == POISON).all()
    )


def _guarded_copy(values):
    array = guarded(values.shape, values.dtype)
    array.memory[...] = values
    return array


def _scatter(ufunc):
    def at(target, indices, values):
        if target.dtype.str[1:] not in _SCATTERED_TYPES[ufunc.__name__].split():
            raise TypeError(f"CuPy's {ufunc.__name__}.at does not take {target.dtype}")
        ufunc.at(target, indices, values)
        if ufunc is not np.add and target.dtype == np.float64:  # Its atomics call fminf and fmaxf.
            target[indices] = target[indices].astype(np.float32)

    return at


class ArrayModule:
    ndarray = DeviceArray
    empty = staticmethod(guarded)

    def asarray(self, array, dtype=None, order=None):
        if isinstance(array, DeviceArray):
            return on_device(np.asarray)(array, dtype, order)
        note("uploads")
        return _guarded_copy(np.asarray(array, dtype))

    def array(self, array, dtype=None):
        return self.asarray(array, dtype).copy()

    def empty_like(self, array, dtype=None):
        return guarded(array.shape, dtype or array.dtype)

    def zeros(self, shape, dtype=float):
        note("operations")
        return _guarded_copy(np.zeros(shape, dtype))

    def full(self, shape, value, dtype=None):
        note("operations")
        return _guarded_copy(np.full(shape, unwrap(value), dtype))

    def __getattr__(self, name):
        if not hasattr(_cupy(), name):
            raise AttributeError(f"CuPy has no attribute {name!r}")
        value = getattr(np, name)
        if isinstance(value, type) or not callable(value):
            return value
        function = on_device(value, getattr(_cupy(), name))
        if isinstance(value, np.ufunc):
            for method in _UFUNC_METHODS.get(name, ()):
                setattr(function, method, on_device(getattr(value, method)))
            if name in _SCATTERED_TYPES:
                function.at = on_device(_scatter(value))
        return function


def csr_matrix(data, indices, indptr, shape):
    note("waits")  # cupyx reads the ends of indptr.
    return SimpleNamespace(data=data, indices=indices, indptr=indptr, shape=shape, nnz=len(data))
