"""Approximate maths: takes the special-function unit's instructions where no stored result shows the difference.

before: store(cast(1 / (1 + exp(x)), bfloat16))                  about 20 instructions, and a branch
after:  store(cast(reciprocal(exp2(x * c) / 4 + 1 / 4) / 4))     5
"""

import math

from mlir import ir

from tilewright_dialect import ops, types
from tilewright_dialect.definition import Op, defining_op
from tilewright_dialect.dtypes import BOOL, FLOAT32, FLOAT64
from tilewright_dialect.structure import Kernel
from tilewright_lowering import remarks
from tilewright_lowering.analysis.dependence import users
from tilewright_lowering.analysis.memory.views import tile_ops
from tilewright_lowering.analysis.tolerances import LowerBounds, affordable, constant_of
from tilewright_lowering.builders.rewriting import before, remove_dead_code
from tilewright_lowering.interface import Options
from tilewright_lowering.passes import kernel_pass

_LOG2_E = math.log2(math.e)
_FAR_FROM_SUBNORMAL = 2.0**-100
# The relative error of each fast form over all of float32. That of `exp` comes from rounding its scaled argument.
_ERRORS: dict[type[Op], float] = {ops.Div: 2**-20, ops.Sqrt: 2**-21, ops.Exp: 2**-16, ops.Tanh: 2**-10.9}
# Roughly how many instructions an element takes on an H100: exactly, and with `fast=True`.
_INSTRUCTIONS: dict[type[Op], tuple[int, int]] = {
    ops.Div: (10, 6),
    ops.Sqrt: (10, 4),
    ops.Exp: (8, 2),
    ops.Log: (25, 5),
    ops.Sin: (30, 2),
    ops.Cos: (30, 2),
    ops.Tanh: (16, 1),
}
# Of t, t ** 2, ... in log2(erfc(t)), for t >= 0. A minimax fit, weighted by erfc(t), that falls all the way.
_LOG2_ERFC = (
    -1.6279141,
    -0.918329,
    -0.14892724,
    0.029280154,
    -0.0019828305,
    -0.0007409416,
    0.00021489867,
    -1.7702952e-05,
)


@kernel_pass("tile-approximate-math")
def approximate_math(kernel: Kernel, options: Options) -> None:
    """Approximate `/`, `sqrt`, `exp` and `tanh` of tiles where every 16-bit store stays within one ulp.

    A result must reach nothing but such stores, through ops that cannot cancel. Apart from that, `1 + tanh(x)` and
    `1 + erf(x)` are each computed as one function, which is shorter and cancels nothing: to within 2 ^ -21.
    """
    if not any(isinstance(op, ops.Approximable | ops.Erf) for op in tile_ops(kernel.body)):
        return
    for op in tile_ops(kernel.body):
        if isinstance(op, ops.Tanh | ops.Erf) and _is_float32_tile(op.result):
            _absorb_addition(op)
    remove_dead_code(kernel.operation)
    operations = tile_ops(kernel.body)
    for op in affordable(operations, _error_of):
        assert isinstance(op, ops.Approximable)
        op.accuracy = "close" if isinstance(op, ops.Exp) else "fast"
        remarks.applied(op.operation.location, f"{_name(op)} approximated, within an ulp of the 16-bit result")
    bounds, rewritten = LowerBounds(operations), []
    for op in operations:
        if isinstance(op, ops.Approximable) and _has_fast_form(op):
            with before(op.operation):
                if (cheaper := _rewritten(op, bounds)) is not None:
                    rewritten.append((op.operation.result, cheaper))
            _report(op)
    for old, new in rewritten:  # only now, as the new values have no bounds
        old.replace_all_uses_with(new)
    remove_dead_code(kernel.operation)


def _name(op: Op) -> str:
    return "division" if isinstance(op, ops.Div) else op.name.removeprefix("tile.")


def _is_float32_tile(value: ir.Value) -> bool:
    return types.is_tile(value.type) and types.dtype_of(value.type) == FLOAT32


def _has_fast_form(op: ops.Approximable) -> bool:
    type_ = op.operation.result.type
    return types.is_tile(type_) and types.dtype_of(type_) != FLOAT64


def _error_of(op: Op) -> float:
    is_open = isinstance(op, ops.Approximable) and op.accuracy == "auto" and _has_fast_form(op)
    return _ERRORS.get(type(op), 0) if is_open else 0


def _has_common_divisor(op: ops.Div) -> bool:
    return isinstance(defining_op(op.rhs), ops.Splat | ops.Broadcast)


def _report(op: ops.Approximable) -> None:
    if op.accuracy != "auto" or (isinstance(op, ops.Div) and (_has_common_divisor(op) or constant_of(op.lhs) == 1)):
        return
    exact, fast = _INSTRUCTIONS[type(op)]
    call = "tw.divide(a, b, fast=True)" if isinstance(op, ops.Div) else f"fast=True in tw.{_name(op)}"
    remarks.slow_path(
        op.operation.location,
        f"{_name(op)} to the full precision of float32",
        cost=f"about {exact} instructions an element, where {fast} would do; it shows if memory is not the limit",
        remedy=f"write {call} if its error is acceptable, or fast=False if it is not",
    )


def _full(like: ir.Value, number: float) -> ir.Value:
    return ops.Splat.build(ops.Constant.of(number, types.dtype_of(like.type)), type=like.type)


def _times(value: ir.Value, number: float) -> ir.Value:
    return ops.Mul.build(value, _full(value, number))


def _absorb_addition(op: ops.Tanh | ops.Erf) -> None:
    """Replaces `c * f(x) + c`, which both forms of GELU have."""
    if len(found := users(op.result)) != 1 or (isinstance(op, ops.Tanh) and op.accuracy != "auto"):
        return
    if not isinstance(total := found[0], ops.Add | ops.Fma):
        return
    other = constant_of(total.rhs if total.lhs == op.result else total.lhs)
    if other != (1 if isinstance(total, ops.Add) else constant_of(total.addend)) or other is None:
        return
    if math.isfinite(other):
        with before(total.operation, op.operation.location):
            shifted = _one_plus_tanh(op.source) if isinstance(op, ops.Tanh) else _one_plus_erf(op.source)
            total.result.replace_all_uses_with(shifted if other == 1 else _times(shifted, other))
        remarks.applied(op.operation.location, f"1 + {_name(op)} computed as one function")


def _one_plus_tanh(x: ir.Value) -> ir.Value:
    half = _full(x, 0.5)
    return ops.Reciprocal.build(ops.Fma.build(ops.Exp2.build(_times(x, -2 * _LOG2_E)), half, half))


def _one_plus_erf(x: ir.Value) -> ir.Value:
    magnitude, polynomial = ops.Abs.build(x), _full(x, _LOG2_ERFC[-1])
    for coefficient in reversed(_LOG2_ERFC[:-1]):
        polynomial = ops.Fma.build(polynomial, magnitude, _full(x, coefficient))
    tail = ops.Exp2.build(ops.Mul.build(polynomial, magnitude))
    is_negative = ops.Compare.build(x, _full(x, 0), predicate="lt", type=types.with_dtype(x.type, BOOL))
    return ops.Select.build(is_negative, tail, ops.Sub.build(_full(x, 2), tail))


def _rewritten(op: ops.Approximable, bounds: LowerBounds) -> ir.Value | None:
    """The fast forms that are made of other ops. Patterns give the rest."""
    match op:
        case ops.Exp(accuracy="fast" | "close"):
            may_flush = op.accuracy == "fast" or all(_swamps_subnormals(user, bounds) for user in users(op.result))
            x = op.source if _is_float32_tile(op.source) else ops.Cast.to(op.source, FLOAT32)
            # The instruction gives no subnormal, but the square of its result may be one.
            power = ops.Exp2.build(_times(x, _LOG2_E if may_flush else _LOG2_E / 2))
            power = power if may_flush else ops.Mul.build(power, power)
            return power if x == op.source else ops.Cast.to(power, types.dtype_of(op.result.type))
        case ops.Div(accuracy="fast") if _is_float32_tile(op.result) and not _has_common_divisor(op):
            if bounds.of(op.rhs) >= _FAR_FROM_SUBNORMAL:
                reciprocal = _times(ops.Reciprocal.build(_quarter_of(op.rhs)), 0.25)
                return reciprocal if constant_of(op.lhs) == 1 else ops.Mul.build(op.lhs, reciprocal)
    return None


def _swamps_subnormals(op: Op | None, bounds: LowerBounds) -> bool:
    return isinstance(op, ops.Add) and bounds.of(op.result) >= _FAR_FROM_SUBNORMAL


def _quarter_of(divisor: ir.Value) -> ir.Value:
    """The reciprocal of a quarter of any float is a normal number, which the instruction does not flush."""
    if isinstance(total := defining_op(divisor), ops.Add):
        for term, other in ((total.lhs, total.rhs), (total.rhs, total.lhs)):
            if (number := constant_of(other)) is not None:
                return ops.Fma.build(term, _full(term, 0.25), _full(term, number / 4))
    return _times(divisor, 0.25)
