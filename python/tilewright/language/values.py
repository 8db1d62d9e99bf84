"""Scalars and tiles, and their operators."""

import math
import operator
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NoReturn

from mlir import ir

from tilewright.language import promotion, static
from tilewright.language.promotion import Number, as_number
from tilewright.language.trace import Region, Traced, current, describe, error
from tilewright_dialect import ops, types
from tilewright_dialect.dtypes import BOOL, FLOAT8_E4M3, FLOAT8_E5M2, FLOAT32, FLOAT64, INT64, UINT64, DType
from tilewright_dialect.layouts.register_layout import Shape

_LARGEST_FP8 = {FLOAT8_E4M3: 448.0, FLOAT8_E5M2: 57344.0}
# For these, a literal's bits matter and its sign does not: 0xFFFFFFFF is a fine int32 mask.
_MODULAR = (ops.Add, ops.Sub, ops.Mul, ops.And, ops.Or, ops.Xor)
# For these, a scalar or literal is not first rounded to a 16-bit float, in which 70000 is infinite and 1e-8 is zero.
_ROUNDED_ONCE = (ops.Add, ops.Sub, ops.Mul, ops.Div, ops.FloorDiv, ops.Mod)
_ON_BOOLS: dict[type[ops.Binary], type[ops.Binary]] = {ops.Add: ops.Or, ops.Mul: ops.And}
_DIVISIONS = (ops.FloorDiv, ops.CeilDiv, ops.Mod)
_SHIFTS = (ops.ShiftLeft, ops.ShiftRight)
_MIRRORED = {"eq": "eq", "ne": "ne", "lt": "gt", "le": "ge", "gt": "lt", "ge": "le"}

_Operator = Callable[["Value", object], "Value"]


def _operator(op: type[ops.Binary]) -> tuple[_Operator, _Operator]:
    return (lambda self, other: binary(op, self, other)), (lambda self, other: binary(op, other, self))


def _comparison(predicate: str) -> Any:
    return lambda self, other: compare(predicate, self, other)


def _reduction(name: str) -> Any:
    def method(self: "Value", *args: object, **kwargs: object) -> Any:
        from tilewright.language.builtins import reductions  # which is written in terms of this class

        return getattr(reductions, name)(self, *args, **kwargs)

    return method


REDUCTIONS = ("sum", "max", "min", "argmax", "argmin", "any", "all", "cumsum")


class Value(Traced):
    """A tile, or a scalar if `shape` is empty. Values never change: `x += 1` makes a new one.

    Where promotion gives a type too narrow for the result, `wide` is that result in a wider one: float64 for a
    scalar such as `n / 7`, or the scalar's type for an integer tile that met a wider scalar. Only a conversion that
    would show the loss reads it, so it is mostly dead code.
    """

    public = ("shape", "dtype", "ndim", "to", "bitcast", "T", "permute", "reshape", "broadcast_to", "at", *REDUCTIONS)

    def __init__(self, dtype: DType, shape: Shape, handle: ir.Value | None = None) -> None:
        """Control flow makes a value before the op that defines it, and calls `bind` afterwards."""
        super().__init__(handle)
        self.dtype = dtype
        self.shape = shape
        self.wide: Value | None = None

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
        return self.converted(static.dtype(dtype))

    def converted(self, dtype: DType) -> "Value":
        shows_loss = dtype == FLOAT64 or (dtype.is_integer and (self.dtype.is_float or dtype.bits > self.dtype.bits))
        source = self.wide if shows_loss and self.wide is not None else self
        return source if dtype == source.dtype else Value.of(ops.Cast.to(source.handle, dtype))

    def bitcast(self, dtype: object) -> "Value":
        """The same bits, read as another type. If its width differs, the last axis grows or shrinks to match."""
        from tilewright.language.builtins.packing import regrouped  # which is written in terms of this class

        wanted = static.dtype(dtype)
        if wanted.bits != self.dtype.bits:
            return regrouped(self, wanted)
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
        items = static.subscripts(key, self, self.ndim)
        if any(isinstance(item, Value) for item in items):
            from tilewright.language.builtins import subscripts  # which is written in terms of this class

            return subscripts.taken(self, items)
        picks: list[range] = []
        shape: list[int] = []
        for item in items:
            if item is None:
                shape.append(1)
                continue
            picks.append(pick(item, self.shape[len(picks)]))
            if isinstance(item, slice):
                shape.append(len(picks[-1]))
        part = self
        if picks != [range(extent) for extent in self.shape]:
            type_ = types.tile_type([len(pick) for pick in picks], self.dtype)
            starts = tuple(pick.start for pick in picks)
            steps = tuple(pick.step if len(pick) > 1 else 1 for pick in picks)
            part = Value.of(ops.Extract.build(self.handle, type=type_, starts=starts, steps=steps))
        return part._rearranged(ops.Reshape, static.shape(shape))

    @property
    def at(self) -> Any:
        """`x.at[key].set(value)` is a tile like this one, with `value` in place of `x[key]`."""
        from tilewright.language.builtins import subscripts

        return subscripts.At(self)

    def __setitem__(self, key: object, value: object) -> NoReturn:
        raise error(
            "a tile cannot be changed in place",
            cause="tiles are values",
            remedy="make a new one, as in x = x.at[i].set(new) or x = tw.where(condition, new, x)",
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
        self.note_question()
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

    def __hash__(self) -> NoReturn:
        self.note_question()
        raise error(
            "a key of a dict or a member of a set must be known at compile time",
            cause=f"Python is asked to hash {self!r}",
            remedy="compare it with each key, in conditional expressions or in a loop over the keys",
        )

    def __divmod__(self, other: object) -> tuple["Value", "Value"]:
        return self // other, self % other

    def __rdivmod__(self, other: object) -> tuple["Value", "Value"]:
        return other // self, other % self

    @staticmethod
    def __tilewright_cdiv__(dividend: Any, divisor: Any) -> "Value":
        """How `tw.cdiv`, which the host uses without this module, reaches the op."""
        if common_dtype(operand(dividend), operand(divisor)).is_float:
            return dividend // divisor + (dividend % divisor != 0)
        return binary(ops.CeilDiv, dividend, divisor)

    def __pow__(self, exponent: object) -> "Value":
        from tilewright.language.builtins.power import power  # which is written in terms of this class

        return power(self, exponent)

    def __rpow__(self, base: object) -> "Value":
        from tilewright.language.builtins.power import power

        return power(base, self)

    def __neg__(self) -> "Value":
        return apply(ops.Neg, INT64 if self.dtype == BOOL and not self.shape else self.dtype, self)

    def __pos__(self) -> "Value":
        return self

    def __abs__(self) -> "Value":
        return self if self.dtype.kind in ("bool", "uint") else apply(ops.Abs, self.dtype, self)

    def __invert__(self) -> "Value":
        return Value.of(ops.Not.build(self.handle))


Operand = Value | Number
Condition = Value | bool  # a bool scalar, or what constants have settled


def pick(item: object, extent: int) -> range:
    """The positions that a static index or slice selects, by Python's rules."""
    if not isinstance(item, slice):
        position = static.integer(item, "an index into a tile", -extent, extent - 1) % extent
        return range(position, position + 1)
    parts = item.start, item.stop, item.step
    if chosen := [part for part in parts if isinstance(part, Value)]:
        raise error(
            "a slice of a tile must be known at compile time",
            cause=f"it is {chosen[0]!r}",
            remedy="index with a tile, as in x[start + tw.arange(N)], or loop over tw.static_range",
        )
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
    typed = given.converted(dtype) if isinstance(given, Value) else constant(given, dtype)
    return typed if typed.shape == shape else typed.broadcast_to(shape)


def index(thing: object, what: str) -> Value:
    """An integer scalar of any width, as int64. A uint64 beyond that stays beyond every extent."""
    given = as_value(thing, what)
    if given.shape or not given.dtype.is_integer:
        raise error(
            f"{what} must be an integer scalar",
            cause=f"it is {describe(thing)}",
            remedy="reduce a tile to a scalar, and convert with int() or divide with //",
        )
    return _saturated(given, INT64)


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


def _is_integer(given: Operand) -> bool:
    return given.dtype.is_integer if isinstance(given, Value) else isinstance(given, int)


def has_float64(given: Operand) -> bool:
    """Whether this is a literal, an integer scalar or a scalar made of those alone, which Python holds in 64 bits."""
    return not isinstance(given, Value) or (not given.shape and (not given.dtype.is_float or given.wide is not None))


def apply(op: type[ops.Elementwise], dtype: DType, *operands: Operand) -> Value:
    """`op` on operands that are converted to `dtype` and broadcast."""
    result = Value.of(op.build(*_matched(dtype, *operands)))
    if dtype == FLOAT32 and all(map(has_float64, operands)):
        result.wide = apply(op, FLOAT64, *operands)
    return result


def real(given: Operand) -> Value:
    """As Python's `float`: a float32 from which an integer comes back unrounded. A float64 stays as it is."""
    if isinstance(given, Value) and given.dtype == FLOAT64:
        return given
    result = convert(given, FLOAT32, shape_of(given))
    if result is not given and has_float64(given):
        result.wide = convert(given, FLOAT64)
    return result


def _saturated(value: Value, dtype: DType) -> Value:
    """The nearest integer that `dtype` has."""
    value = value.wide if value.wide is not None and dtype.bits > value.dtype.bits else value
    (low, high), (least, most) = value.dtype.int_range, dtype.int_range
    value = apply(ops.Maximum, value.dtype, value, least) if low < least else value
    value = apply(ops.Minimum, value.dtype, value, most) if high > most else value
    return value.converted(dtype)


def _holding(dtype: DType, *operands: Operand) -> DType:
    """The integer type `dtype`, widened for each of the scalars and tiles that a wider type can hold as well."""
    for given in operands:
        if isinstance(given, Value) and given.dtype.is_integer:
            dtype = promotion.holding_both(dtype, (given if given.wide is None else given.wide).dtype) or dtype
    return dtype


def _lack_a_common_type(*operands: Operand) -> bool:
    """Whether these are a uint64 and a signed integer."""
    dtypes = [given.dtype for given in operands if isinstance(given, Value)]
    return UINT64 in dtypes and any(dtype.kind == "int" for dtype in dtypes)


def _choose(build: Callable[[DType, Operand, Operand], Value], dtype: DType, *choices: Operand) -> Value:
    """For a result that is one of the `choices`: an integer scalar that `dtype` cannot hold saturates."""

    def chosen(within: DType) -> Value:
        first, second = (_saturated(each, within) if isinstance(each, Value) else each for each in choices)
        return build(within, first, second)

    if not dtype.is_integer:
        return build(dtype, *choices)
    result = chosen(dtype)
    wide = INT64 if dtype.kind == "int" and _lack_a_common_type(*choices) else _holding(dtype, *choices)
    result.wide = None if wide == dtype else chosen(wide)
    return result


def _extreme(op: type[ops.Binary], dtype: DType, *operands: Operand) -> Value:
    def limit(given: Operand) -> Operand:
        """A literal beyond the end of the type at which it never wins is as good as that end."""
        if isinstance(given, Value) or not dtype.is_integer:
            return given
        return min(given, dtype.int_range[1]) if op is ops.Minimum else max(given, dtype.int_range[0])

    return apply(op, dtype, *map(limit, operands))


def _narrowed(value: Value, dtype: DType) -> Value:
    if (result := value.converted(dtype)) is not value:
        result.wide = value
    return result


def _divide_magnitudes(op: type[ops.Binary], dividend: Value, divisor: Value) -> Value:
    """The low 64 bits of the result, for a uint64 and a signed integer in either order."""
    is_negative = (divisor if dividend.dtype == UINT64 else dividend) < 0
    a, b = (each if each.dtype == UINT64 else abs(each.to(INT64)).to(UINT64) for each in (dividend, divisor))
    remainder = a % b
    if op is ops.Mod:
        size = select(is_negative & (remainder != 0), b - remainder, remainder)
        return select(divisor < 0, -size, size)
    rounds_away = is_negative if op is ops.FloorDiv else ~is_negative
    size = a // b + (rounds_away & (remainder != 0)).to(UINT64)
    return select(is_negative, -size, size)


def _divide(op: type[ops.Binary], dtype: DType, dividend: Operand, divisor: Operand) -> Value:
    """Integers are divided by value, and only the result takes the narrower type."""
    if not isinstance(divisor, Value):
        if divisor == 0:
            raise error("integer division by zero", cause="the divisor is the constant 0", remedy="use another divisor")
        if divisor > dtype.int_range[1] and (op is not ops.Mod or dtype.kind == "uint"):  # the result still fits
            divisor = as_value(divisor)
    if _lack_a_common_type(dividend, divisor):
        bits = _divide_magnitudes(op, as_value(dividend), as_value(divisor))
        return _narrowed(bits.to(INT64 if dtype.kind == "int" else UINT64), dtype)
    is_unsigned = isinstance(dividend, Value) and dividend.dtype == UINT64
    return _narrowed(apply(op, UINT64 if is_unsigned else _holding(dtype, dividend, divisor), dividend, divisor), dtype)


def _shift(op: type[ops.Binary], shifted: Operand, count: Operand) -> Value:
    """A count that the type cannot hold becomes the type's width, which shifts every bit out just the same."""
    if not isinstance(shifted, Value) or not _lack_a_common_type(shifted, count):
        wide = _holding(dtype := common_dtype(shifted, count), shifted)
    elif shape_of(count) and not shifted.shape:
        dtype, wide = common_dtype(shifted, count), UINT64 if shifted.dtype == UINT64 else INT64
    else:
        dtype = wide = shifted.dtype
    if not isinstance(count, Value):
        count = count if 0 <= count < wide.bits else wide.bits
    elif promotion.holding_both(wide, count.dtype) != wide:
        count = select((count >= 0) & (count < wide.bits), count, wide.bits)
    return _narrowed(apply(op, wide, shifted, count), dtype)


def _is_exact(op: type[ops.Binary], *operands: Operand) -> bool:
    """Whether this adds or multiplies by a small whole literal, which 16 bits hold. Such ops take two at a time."""
    literals = [given for given in operands if not isinstance(given, Value)]
    return op in (ops.Add, ops.Sub, ops.Mul) and any(abs(each) <= 256 and each % 1 == 0 for each in literals)


def binary(op: type[ops.Binary], left: object, right: object) -> Value:
    lhs, rhs = operand(left), operand(right)
    if op in _SHIFTS and _is_integer(lhs) and _is_integer(rhs):
        return _shift(op, lhs, rhs)
    dtype = common_dtype(lhs, rhs)
    if dtype == BOOL and op in (ops.Add, ops.Sub, *_DIVISIONS, *_SHIFTS) and not (shape_of(lhs) or shape_of(rhs)):
        return binary(op, convert(lhs, INT64), rhs)  # bool scalars count as in Python, and bool tiles as in torch
    if op is ops.Div and not dtype.is_float:
        dtype = FLOAT32
    elif dtype == BOOL:
        op = _ON_BOOLS.get(op, op)
    elif op in _MODULAR:
        lhs, rhs = _wrapped(lhs, dtype), _wrapped(rhs, dtype)
    if op in (ops.Minimum, ops.Maximum):
        return _choose(partial(_extreme, op), dtype, lhs, rhs)
    if op in _DIVISIONS and dtype.is_integer:
        return _divide(op, dtype, lhs, rhs)
    yields = any(not shape_of(given) and getattr(given, "dtype", None) != dtype for given in (lhs, rhs))
    if dtype.is_float and dtype.bits == 16 and op in _ROUNDED_ONCE and yields and not _is_exact(op, lhs, rhs):
        return apply(op, FLOAT32, lhs, rhs).to(dtype)
    return apply(op, dtype, lhs, rhs)


def compare(predicate: str, left: object, right: object) -> Value:
    """Integers are compared by value: the result is a bool, so neither side need be cut down to the other's type."""
    lhs, rhs = operand(left), operand(right)
    if not isinstance(lhs, Value) or (shape_of(rhs) and not lhs.shape):
        return compare(_MIRRORED[predicate], rhs if isinstance(rhs, Value) else as_value(rhs), lhs)
    if lhs.dtype.is_integer and _is_integer(rhs):
        return _compare_integers(predicate, lhs, rhs)
    dtype = common_dtype(lhs, rhs)
    if dtype == FLOAT32 and has_float64(rhs):
        if has_float64(lhs):
            dtype = FLOAT64
        elif lhs.dtype.is_integer and lhs.dtype != UINT64:
            return _compare_with_real(predicate, lhs, convert(rhs, FLOAT64))
    return _compare_as(dtype, predicate, lhs, rhs)


def _compare_as(dtype: DType, predicate: str, lhs: Operand, rhs: Operand) -> Value:
    return Value.of(ops.Compare.build(*_matched(dtype, lhs, rhs), predicate=predicate))


def _compare_integers(predicate: str, lhs: Value, rhs: Operand) -> Value:
    holds, dtype = getattr(operator, predicate), _holding(lhs.dtype, lhs, rhs)
    if not isinstance(rhs, Value):
        if promotion.fits(rhs, dtype):
            return _compare_as(dtype, predicate, lhs, rhs)
        return convert(holds(0, rhs), BOOL, lhs.shape)
    if promotion.holding_both(lhs.dtype, rhs.dtype):
        return _compare_as(dtype, predicate, lhs, rhs)
    is_negative, outcome = (lhs < 0, holds(-1, 0)) if lhs.dtype.kind == "int" else (rhs < 0, holds(0, -1))
    return select(is_negative, outcome, _compare_as(UINT64, predicate, lhs, rhs))


def _compare_with_real(predicate: str, integers: Value, number: Value) -> Value:
    """Rounds the one float, where converting would round all the integers."""
    bound = apply(ops.Ceil if predicate in ("lt", "ge") else ops.Floor, FLOAT64, number)
    is_near = (number >= -(2.0**63)) & (number < 2.0**63)
    if predicate in ("eq", "ne"):
        is_near &= bound == number
    return select(is_near, compare(predicate, integers, bound.converted(INT64)), compare(predicate, 0, number))


def select(condition: Value, if_true: Operand, if_false: Operand) -> Value:
    shape = promotion.broadcast_shapes(map(shape_of, (condition, if_true, if_false)))
    test = convert(condition, BOOL, shape).handle

    def build(dtype: DType, *choices: Operand) -> Value:
        return Value.of(ops.Select.build(test, *(convert(choice, dtype, shape).handle for choice in choices)))

    result = _choose(build, common_dtype(if_true, if_false), if_true, if_false)
    if result.dtype == FLOAT32 and all(map(has_float64, (condition, if_true, if_false))):
        result.wide = build(FLOAT64, if_true, if_false)
    return result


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
