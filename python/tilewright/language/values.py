"""Scalars and tiles, and their operators."""

import math
from collections.abc import Callable, Iterator
from typing import Any, NoReturn

from mlir import ir

from tilewright.language import promotion, static
from tilewright.language.promotion import Number, as_number
from tilewright.language.trace import Region, Traced, current, describe, error
from tilewright_dialect import ops, types
from tilewright_dialect.dtypes import BOOL, FLOAT8_E4M3, FLOAT8_E5M2, FLOAT32, INT64, DType
from tilewright_dialect.layout import Shape

_LARGEST_FP8 = {FLOAT8_E4M3: 448.0, FLOAT8_E5M2: 57344.0}
# For these, a literal's bits matter and its sign does not: 0xFFFFFFFF is a fine int32 mask.
_MODULAR = (ops.Add, ops.Sub, ops.Mul, ops.And, ops.Or, ops.Xor)
# For these, a scalar or literal is not first rounded to a 16-bit float, in which 70000 is infinite and 1e-8 is zero.
_ROUNDED_ONCE = (ops.Add, ops.Sub, ops.Mul, ops.Div, ops.FloorDiv, ops.Mod)
_ON_BOOLS: dict[type[ops.Binary], type[ops.Binary]] = {ops.Add: ops.Or, ops.Mul: ops.And}

_Operator = Callable[["Value", object], "Value"]


def _operator(op: type[ops.Binary]) -> tuple[_Operator, _Operator]:
    return (lambda self, other: binary(op, self, other)), (lambda self, other: binary(op, other, self))


def _comparison(predicate: str) -> Any:
    return lambda self, other: compare(predicate, self, other)


def _reduction(name: str) -> Any:
    def method(self: "Value", *args: object, **kwargs: object) -> Any:
        from tilewright.language import reductions  # which is written in terms of this class

        return getattr(reductions, name)(self, *args, **kwargs)

    return method


REDUCTIONS = ("sum", "max", "min", "argmax", "argmin", "any", "all", "cumsum")


class Value(Traced):
    """A tile, or a scalar if `shape` is empty. Values never change: `x += 1` makes a new one."""

    public = ("shape", "dtype", "ndim", "to", "bitcast", "T", "permute", "reshape", "broadcast_to", *REDUCTIONS)

    def __init__(self, dtype: DType, shape: Shape, handle: ir.Value | None = None) -> None:
        """Control flow makes a value before the op that defines it, and calls `bind` afterwards."""
        super().__init__(handle)
        self.dtype = dtype
        self.shape = shape

    @classmethod
    def of(cls, handle: ir.Value) -> "Value":
        type_ = handle.type
        return cls(types.dtype_of(type_), types.shape_of(type_), handle)

    def bind(self, handle: ir.Value) -> None:
        self._handle, self._region = handle, current().region

    def obstacle(self, also: Region | None = None) -> tuple[str, str] | None:
        if self.shape and self._region is not also and self._crosses_into_role():
            return "a tile lives in the registers of the warps that made it", "make it inside the role, or use a ring"
        return super().obstacle(also)

    @property
    def ir_type(self) -> ir.Type:
        return types.tile_type(self.shape, self.dtype)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def to(self, dtype: object) -> "Value":
        """Converts each element. Floats round to nearest even; FP8 and float-to-integer conversions saturate."""
        wanted = static.dtype(dtype)
        return self if wanted == self.dtype else Value.of(ops.Cast.to(self.handle, wanted))

    def bitcast(self, dtype: object) -> "Value":
        """The same bits, read as another type of the same width."""
        wanted = static.dtype(dtype)
        return self if wanted == self.dtype else Value.of(ops.Bitcast.to(self.handle, wanted))

    def reshape(self, *shape: object) -> "Value":
        """The same elements in row-major order. One extent may be -1."""
        size = math.prod(self.shape)
        extents = [static.integer(extent, "a tile's extent", -1) for extent in static.spread(shape)]
        if extents.count(-1) == 1 and all(extents):
            extents[extents.index(-1)] = size // -math.prod(extents)
        if math.prod(extents) != size or -1 in extents:
            raise error(
                "cannot reshape this tile",
                cause=f"shape {self.shape} does not give {static.spread(shape)}",
                remedy="choose a shape with as many elements",
            )
        return self._rearranged(ops.Reshape, static.shape(extents))

    def broadcast_to(self, *shape: object) -> "Value":
        """Repeats the elements to fill `shape`, as NumPy does."""
        wanted = static.shape(static.spread(shape))
        if promotion.broadcast_shapes([self.shape, wanted]) != wanted:
            raise error(
                f"cannot broadcast {self!r} to shape {wanted}",
                cause="broadcasting only adds axes in front, and widens those of extent 1",
                remedy="slice or reduce the tile first",
            )
        ranked = self._rearranged(ops.Reshape, (1,) * (len(wanted) - self.ndim) + self.shape) if self.shape else self
        return ranked._rearranged(ops.Broadcast, wanted)

    def permute(self, *axes: object) -> "Value":
        """Axis i of the result is axis `axes[i]` of this tile."""
        order = static.axes(static.spread(axes), self.ndim)
        return self if order == tuple(range(self.ndim)) else Value.of(ops.Transpose.build(self.handle, order=order))

    @property
    def T(self) -> "Value":
        """The tile with its axes reversed."""
        return self.permute(*reversed(range(self.ndim)))

    def _rearranged(self, op: type[ops.Rearrangement], shape: Shape) -> "Value":
        if shape == self.shape:
            return self
        build = op.build if self.shape else ops.Splat.build
        return Value(self.dtype, shape, build(self.handle, type=types.tile_type(shape, self.dtype)))

    def __getitem__(self, key: object) -> "Value":
        picks: list[range] = []
        shape: list[int] = []
        for item in static.subscripts(key, self, self.ndim):
            if item is None:
                shape.append(1)
                continue
            picks.append(_pick(item, self.shape[len(picks)]))
            if isinstance(item, slice):
                shape.append(len(picks[-1]))
        part = self
        if picks != [range(extent) for extent in self.shape]:
            type_ = types.tile_type([len(pick) for pick in picks], self.dtype)
            starts = tuple(pick.start for pick in picks)
            steps = tuple(pick.step if len(pick) > 1 else 1 for pick in picks)
            part = Value.of(ops.Extract.build(self.handle, type=type_, starts=starts, steps=steps))
        return part._rearranged(ops.Reshape, static.shape(shape))

    def __setitem__(self, key: object, value: object) -> NoReturn:
        raise error(
            "a tile cannot be changed in place",
            cause="tiles are values",
            remedy="make a new one, as in x = tw.where(condition, new, x)",
        )

    def __len__(self) -> int:
        if not self.shape:
            raise error("a scalar has no elements", cause=f"it is {self!r}", remedy="use a tile, or a tuple of scalars")
        return self.shape[0]

    def __iter__(self) -> Iterator["Value"]:
        return (self[position] for position in range(len(self)))

    def __index__(self) -> NoReturn:
        raise error(
            "a number must be known at compile time here",
            cause=f"Python is given {self!r}, as an index or as an argument",
            remedy=f"{static.MAKE_CONSTANT}; for mathematics use the tw functions",
        )

    __float__ = __index__

    def __repr__(self) -> str:
        return types.phrase(self.shape, self.dtype, "tile")

    sum, max, min, argmax, argmin, any, all, cumsum = map(_reduction, REDUCTIONS)

    __add__, __radd__ = _operator(ops.Add)
    __sub__, __rsub__ = _operator(ops.Sub)
    __mul__, __rmul__ = _operator(ops.Mul)
    __truediv__, __rtruediv__ = _operator(ops.Div)
    __floordiv__, __rfloordiv__ = _operator(ops.FloorDiv)
    __mod__, __rmod__ = _operator(ops.Mod)
    __and__, __rand__ = _operator(ops.And)
    __or__, __ror__ = _operator(ops.Or)
    __xor__, __rxor__ = _operator(ops.Xor)
    __lshift__, __rlshift__ = _operator(ops.ShiftLeft)
    __rshift__, __rrshift__ = _operator(ops.ShiftRight)
    __eq__, __ne__, __lt__, __le__, __gt__, __ge__ = map(_comparison, ("eq", "ne", "lt", "le", "gt", "ge"))
    __hash__ = object.__hash__

    def __divmod__(self, other: object) -> tuple["Value", "Value"]:
        return self // other, self % other

    def __rdivmod__(self, other: object) -> tuple["Value", "Value"]:
        return other // self, other % self

    def __pow__(self, exponent: object) -> "Value":
        from tilewright.language.power import power  # which is written in terms of this class

        return power(self, exponent)

    def __rpow__(self, base: object) -> "Value":
        from tilewright.language.power import power

        return power(base, self)

    def __neg__(self) -> "Value":
        return Value.of(ops.Neg.build(self.handle))

    def __pos__(self) -> "Value":
        return self

    def __abs__(self) -> "Value":
        return self if self.dtype.kind in ("bool", "uint") else Value.of(ops.Abs.build(self.handle))

    def __invert__(self) -> "Value":
        return Value.of(ops.Not.build(self.handle))


Operand = Value | Number
Condition = Value | bool  # a bool scalar, or what constants have settled


def _pick(item: object, extent: int) -> range:
    """The positions that a static index or slice selects, by Python's rules."""
    parts = (item.start, item.stop, item.step) if isinstance(item, slice) else (item,)
    if chosen := [part for part in parts if isinstance(part, Value)]:
        raise error(
            f"{'a slice of' if isinstance(item, slice) else 'an index into'} a tile must be known at compile time",
            cause=f"it is {chosen[0]!r}",
            remedy="loop over tw.static_range; or choose, as in tw.sum(tw.where(tw.arange(N) == i, x, 0)); "
            "or load from a tensor or a shared buffer, which take any index",
        )
    if not isinstance(item, slice):
        position = static.integer(item, "an index into a tile", -extent, extent - 1) % extent
        return range(position, position + 1)
    ends = [None if part is None else static.integer(part, "a slice of a tile") for part in parts]
    if ends[2] == 0 or not (picked := range(extent)[slice(*ends)]):
        raise error(
            "this slice of a tile is empty",
            cause=f"{':'.join('' if end is None else str(end) for end in ends)} selects none of {extent} elements",
            remedy="select at least one",
        )
    return picked


def operand(thing: object, what: str = "an operand") -> Operand:
    if isinstance(thing, Value):
        return thing
    if (number := as_number(thing)) is not None:
        return number
    raise not_an_operand(thing, what)


def not_an_operand(thing: object, what: str) -> Exception:
    remedy = "read it with tw.load first" if isinstance(thing, Traced) else "pass arrays as arguments, and load them"
    return error(f"{what} must be a number, a scalar or a tile", cause=f"it is {describe(thing)}", remedy=remedy)


def constant(number: Number, dtype: DType) -> Value:
    if not promotion.fits(number, dtype):
        raise error(
            f"{number} is not a value of {dtype}",
            cause="a literal takes the type of what it meets, here one with the integers from {} to {}".format(
                *dtype.int_range
            ),
            remedy="use a wider type, or another number",
        )
    if dtype.is_fp8 and not math.isnan(number):
        number = max(-_LARGEST_FP8[dtype], min(number, _LARGEST_FP8[dtype]))
    return Value(dtype, (), ops.Constant.of(number, dtype))


def as_value(thing: object, what: str = "an operand") -> Value:
    """A literal becomes bool, int64 or float32."""
    given = operand(thing, what)
    return given if isinstance(given, Value) else constant(given, promotion.default_dtype(given))


def convert(given: Operand, dtype: DType, shape: Shape = ()) -> Value:
    typed = given.to(dtype) if isinstance(given, Value) else constant(given, dtype)
    return typed if typed.shape == shape else typed.broadcast_to(shape)


def index(thing: object, what: str) -> Value:
    """An integer scalar of any width, as int64."""
    given = as_value(thing, what)
    if given.shape or not given.dtype.is_integer:
        raise error(
            f"{what} must be an integer scalar",
            cause=f"it is {describe(thing)}",
            remedy="reduce a tile to a scalar, and convert with int() or divide with //",
        )
    return given.to(INT64)


def shape_of(given: Operand) -> Shape:
    return given.shape if isinstance(given, Value) else ()


def common_dtype(*operands: Operand) -> DType:
    typed = [given for given in operands if isinstance(given, Value)]
    return promotion.result_dtype(
        [value.dtype for value in typed if value.shape],
        [value.dtype for value in typed if not value.shape],
        [given for given in operands if not isinstance(given, Value)],
    )


def _matched(dtype: DType, *operands: Operand) -> list[ir.Value]:
    shape = promotion.broadcast_shapes(map(shape_of, operands))
    return [convert(given, dtype, shape).handle for given in operands]


def _wrapped(given: Operand, dtype: DType) -> Operand:
    if isinstance(given, int) and dtype.is_integer and -(1 << dtype.bits - 1) <= given < 1 << dtype.bits:
        low = dtype.int_range[0]
        return (given - low) % (1 << dtype.bits) + low
    return given


def binary(op: type[ops.Binary], left: object, right: object) -> Value:
    lhs, rhs = operand(left), operand(right)
    dtype = common_dtype(lhs, rhs)
    if op is ops.Div and not dtype.is_float:
        dtype = FLOAT32
    elif dtype == BOOL:
        op = _ON_BOOLS.get(op, op)
    elif op in _MODULAR:
        lhs, rhs = _wrapped(lhs, dtype), _wrapped(rhs, dtype)
    if op in (ops.FloorDiv, ops.Mod) and dtype.is_integer and not isinstance(rhs, Value) and rhs == 0:
        raise error("integer division by zero", cause="the divisor is the constant 0", remedy="use another divisor")
    yields = any(not shape_of(given) and getattr(given, "dtype", None) != dtype for given in (lhs, rhs))
    if dtype.is_float and dtype.bits == 16 and op in _ROUNDED_ONCE and yields:
        return Value.of(op.build(*_matched(FLOAT32, lhs, rhs))).to(dtype)
    return Value.of(op.build(*_matched(dtype, lhs, rhs)))


def compare(predicate: str, left: object, right: object) -> Value:
    operands = operand(left), operand(right)
    dtype = common_dtype(*operands)
    if dtype.is_integer:
        # The result is a bool either way, so neither side need be cut down to the other's width.
        for given in operands:
            own = given.dtype if isinstance(given, Value) else dtype if promotion.fits(given, dtype) else INT64
            dtype = (own.is_integer and promotion.holding_both(dtype, own)) or dtype
    return Value.of(ops.Compare.build(*_matched(dtype, *operands), predicate=predicate))


def select(condition: Value, if_true: Operand, if_false: Operand) -> Value:
    dtype = common_dtype(if_true, if_false)
    shape = promotion.broadcast_shapes(map(shape_of, (condition, if_true, if_false)))
    choices = (convert(choice, dtype, shape).handle for choice in (if_true, if_false))
    return Value.of(ops.Select.build(convert(condition, BOOL, shape).handle, *choices))


def truth(thing: object) -> Condition:
    """What `if thing:` tests."""
    if not isinstance(thing, Traced):
        return bool(thing)
    if not isinstance(thing, Value) or thing.shape:
        raise error(
            "a condition must be a scalar",
            cause=f"it is {thing!r}",
            remedy="for tiles use tw.where, &, | and ~, or reduce with tw.any; for an optional tensor, `is None`",
        )
    return thing.to(BOOL)


def negation(condition: Condition) -> Condition:
    return ~condition if isinstance(condition, Value) else not condition
