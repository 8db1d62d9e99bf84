"""Division of floats.

PTX's `div.rn` takes a reciprocal, five FMAs and a branch for each element, and calls a subroutine for a dividend of
zero. Here elements that share a divisor share its reciprocal, and a group of elements shares one branch.
"""

import math
from collections.abc import Callable
from functools import partial, reduce

from mlir import ir

from tilewright_dialect import ops, types
from tilewright_dialect.dtypes import FLOAT32, FLOAT64
from tilewright_lowering.analysis.tolerances import constant_of
from tilewright_lowering.patterns.arithmetic import distinct_operands, for_each_element
from tilewright_lowering.patterns.context import Context, pattern
from tilewright_lowering.patterns.emit.emitter import Emitter, Flag

_LEAST_SHARED = 4  # dividends for each divisor, to repay its preparation
_GROUP = 8  # quotients behind one branch. Their operands stay in registers until it.
_LEAST_NORMAL = 2.0**-126

_Pairs = list[tuple[ir.Value, ir.Value]]  # dividends with their divisors
_Attempt = Callable[[_Pairs], tuple[list[ir.Value], Flag]]  # the quotients, and whether all are right


@pattern(ops.Div)
def lower_divide(op: ops.Div, ctx: Context) -> list[ir.Value]:
    e, dtype = ctx.e, types.dtype_of(op.result.type)
    if dtype == FLOAT64:
        return for_each_element(op, ctx, partial(e.binary, "fdiv"))
    distinct, floats = distinct_operands(op, ctx), _Floats(e)
    pairs = [(e.convert("fpext", x, e.f32), e.convert("fpext", y, e.f32)) for x, y in distinct]
    is_shared = len(pairs) >= _LEAST_SHARED * len({y for _, y in pairs})
    is_product = abs(math.frexp(constant_of(op.rhs) or 0)[0]) == 0.5  # LLVM multiplies for a power of two
    if op.accuracy == "fast" and not is_product:
        quotients = [floats.scaled_product(x, y) for x, y in pairs]
    elif is_shared and not is_product:
        quotients = _checked(e, floats.corrected_products, pairs)
    elif constant_of(op.lhs) == 1 and len(pairs) >= _LEAST_SHARED:
        quotients = _checked(e, floats.reciprocals, pairs)
    else:
        quotients = [e.binary("fdiv", x, y) for x, y in pairs]
    found = dict(zip(distinct, quotients, strict=True))
    return for_each_element(op, ctx, lambda x, y: e.convert("fptrunc", found[x, y], x.type))


def _checked(e: Emitter, attempt: _Attempt, pairs: _Pairs) -> list[ir.Value]:
    """What `attempt` gives, but `div.rn` for a group in which it fails."""

    def divide(group: _Pairs) -> list[ir.Value]:
        quotients, are_right = attempt(group)
        sides = (lambda: quotients), (lambda: [e.binary("fdiv", x, y) for x, y in group])
        return e.either(are_right, *sides, types=[e.f32] * len(group))

    return [quotient for first in range(0, len(pairs), _GROUP) for quotient in divide(pairs[first : first + _GROUP])]


class _Floats:
    """Sequences of float32 instructions. What depends only on the divisor is built once, as the ops are pure."""

    def __init__(self, e: Emitter) -> None:
        self.e, self.number = e, partial(e.number, dtype=FLOAT32)
        self._estimates: dict[ir.Value, ir.Value] = {}

    def scaled_product(self, x: ir.Value, y: ir.Value) -> ir.Value:
        """To 2 ulp. Both are first scaled so that neither the divisor nor its reciprocal is subnormal."""
        e, size = self.e, self._abs(y)
        scale = e.select(e.compare("gt", size, self.number(1 / _LEAST_NORMAL)), self.number(0.25), self.number(1))
        scale = e.select(e.compare("lt", size, self.number(_LEAST_NORMAL)), self.number(2.0**24), scale)
        return e.binary("fmul", e.binary("fmul", x, scale), self._estimate(e.binary("fmul", y, scale)))

    def corrected_products(self, pairs: _Pairs) -> tuple[list[ir.Value], Flag]:
        """With a correctly rounded reciprocal, one step on the exact residual gives the correctly rounded quotient.

        That is Theorem 1 of Brisebarre, Muller and Raina, IEEE Transactions on Computers 53(8), 2004. It needs a normal
        reciprocal and quotient, and a residual that does not underflow. Any overflow on the way gives NaN.
        """
        e, divisors = self.e, list(dict.fromkeys(y for _, y in pairs))
        found, are_normal = self.reciprocals([(y, y) for y in divisors])
        reciprocals = dict(zip(divisors, found, strict=True))
        quotients = [self._corrected(e.binary("fmul", x, reciprocals[y]), x, y, reciprocals[y]) for x, y in pairs]
        are_large = [self._none_is_tiny([x for x, its in pairs if its == y], y) for y in divisors]
        return quotients, e.all(*(e.compare("eq", each, each) for each in quotients), are_normal, *are_large)

    def reciprocals(self, pairs: _Pairs) -> tuple[list[ir.Value], Flag]:
        """Of the divisors, by the Newton step with which `ptxas` rounds correctly those that are normal numbers."""
        one, least = self.number(1), self.number(2 * _LEAST_NORMAL)
        found = [self._corrected(self._estimate(y), one, y, self._estimate(y)) for _, y in pairs]
        return found, self.e.all(*(self.e.compare("ge", self._abs(each), least) for each in found))

    def _none_is_tiny(self, dividends: list[ir.Value], y: ir.Value) -> ir.Value:
        """Compares the bits, doubled to drop the sign.

        Less one, those of zero are the largest, and pass. Only a positive `y` gives such a quotient the right sign.
        """
        e = self.e
        less = e.convert("sext", e.compare("gt", y, self.number(0)), e.i32)
        least = e.pure("llvm.intr.fma", e.f32, self._abs(y), self.number(2 * _LEAST_NORMAL), self.number(2.0**-100))
        bound, *doubled = (e.binary("shl", e.convert("bitcast", x, e.i32), e.constant(1)) for x in (least, *dividends))
        return e.compare(
            "uge", reduce(partial(e.binary, "intr.umin"), (e.binary("add", x, less) for x in doubled)), bound
        )

    def _corrected(self, quotient: ir.Value, x: ir.Value, y: ir.Value, reciprocal: ir.Value) -> ir.Value:
        fma, negated = (partial(self.e.pure, f"llvm.{name}", self.e.f32) for name in ("intr.fma", "fneg"))
        return fma(negated(fma(y, quotient, negated(x))), reciprocal, quotient)

    def _estimate(self, y: ir.Value) -> ir.Value:
        if y not in self._estimates:
            self._estimates[y] = self.e.intrinsic("llvm.nvvm.rcp.approx.ftz.f", self.e.f32, y)
        return self._estimates[y]

    def _abs(self, x: ir.Value) -> ir.Value:
        return self.e.pure("llvm.intr.fabs", x.type, x)
