"""Scalars and tiles of the NumPy model.

Floats hold whole numbers, small enough that no order of summation and no fused multiply-add can change a result.
That is what lets the comparison be exact.
"""

import operator

import ml_dtypes
import numpy as np

FLOATS = ("float32", "float16", "bfloat16", "float8_e4m3fn", "float8_e5m2")
EXACT_IN_FLOAT32 = 1 << 24


class Unspecified(Exception):
    """The language allows the kernel more than one result, so it cannot serve as a test."""


def dtype_named(name):
    return np.dtype(getattr(ml_dtypes, name, name))


def is_float(dtype):
    return dtype.name in FLOATS


def require_exact(magnitudes, limit=EXACT_IN_FLOAT32):
    if not np.all(np.abs(magnitudes) <= limit):
        raise Unspecified("a float is too large to be exact")


def widened(data):
    return data.astype(np.float64) if is_float(data.dtype) else data


def converted(data, dtype):
    data = widened(np.asarray(data))
    if dtype == np.bool_:
        return data != 0
    if is_float(dtype):
        most = float(ml_dtypes.finfo(dtype).max)
        data = data.astype(np.float64).clip(-most, most) if dtype.itemsize == 1 else data.astype(np.float64)
        require_exact(data, min(most, EXACT_IN_FLOAT32))
        return data.astype(np.float32).astype(dtype)
    if data.dtype == np.float64:
        data = data.clip(np.iinfo(dtype).min, np.iinfo(dtype).max)
    return data.astype(dtype)


def data_of(thing):
    return thing.data if isinstance(thing, Value) else np.asarray(thing)


def elementwise(function, *operands):
    """The generator only mixes a type with scalars and literals, which yield to it."""
    dtype = max((x for x in operands if isinstance(x, Value)), key=lambda x: bool(x.shape), default=Value(0)).dtype
    with np.errstate(all="ignore"):
        result = np.asarray(function(*(widened(converted(data_of(x), dtype)) for x in operands)))
    return Value(result if result.dtype == np.bool_ else converted(result, dtype))


class Value:
    __array_ufunc__ = None

    def __init__(self, data):
        self.data = np.asarray(data)
        self.shape, self.dtype = self.data.shape, self.data.dtype

    def __index__(self):
        return int(self.data)

    def __bool__(self):
        return bool(self.data)

    def __getitem__(self, key):
        return Value(self.data[key])

    def __neg__(self):
        return elementwise(operator.neg, self)

    def __invert__(self):
        return elementwise(operator.invert, self)

    def __abs__(self):
        return elementwise(np.abs, self)

    def to(self, dtype):
        return Value(converted(self.data, dtype))

    def bitcast(self, dtype):
        return Value(self.data.view(dtype))

    @property
    def T(self):
        return Value(self.data.T)

    def permute(self, *axes):
        return Value(self.data.transpose(axes))

    def reshape(self, *shape):
        return Value(self.data.reshape(shape))

    def broadcast_to(self, shape):
        return Value(np.broadcast_to(self.data, shape))


def _define_operator(name, reflected):
    function = getattr(operator, f"__{name}__")
    setattr(Value, f"__{name}__", lambda a, b: elementwise(function, a, b))
    if reflected:
        setattr(Value, f"__r{name}__", lambda a, b: elementwise(function, b, a))


for _name in ("add", "sub", "mul", "truediv", "floordiv", "mod", "and", "or", "xor", "lshift", "rshift"):
    _define_operator(_name, reflected=True)
for _name in ("lt", "le", "gt", "ge", "eq", "ne"):
    _define_operator(_name, reflected=False)


def summed(function, tile, **arguments):
    if not is_float(tile.dtype):
        return Value(function(tile.data.astype(np.uint64 if tile.dtype == np.uint64 else np.int64), **arguments))
    require_exact(function(np.abs(widened(tile.data)), **arguments))
    return Value(converted(function(widened(tile.data), **arguments), tile.dtype))


def product(a, b, acc, a_scales=1, b_scales=1):
    """Hopper adds FP8 products with 13 bits after the leading one, and tf32 has 10."""
    total = np.dtype(np.int32 if a.dtype == np.int8 else np.float32)
    limit = 1 << 13 if a.dtype.itemsize == 1 and is_float(a.dtype) else EXACT_IN_FLOAT32
    a, b, start = (x.astype(np.float64) for x in (a, b, np.asarray(0) if acc is None else acc.data))
    a, b = a * a_scales, b * b_scales
    require_exact(np.abs(a) @ np.abs(b) + np.abs(start), limit)
    require_exact(max(np.abs(a).max(), np.abs(b).max()), 1 << 10)
    return Value((a @ b + start).astype(total))
