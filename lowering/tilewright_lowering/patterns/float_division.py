"""Division of floats.

PTX's `div.rn` takes a reciprocal, five FMAs and a branch for each element, and calls a subroutine for a dividend of
zero. Here elements that share a divisor share its reciprocal, and a group of elements shares one branch.
"""

import math
from collections.abc import Callable
from functools import partial

from mlir import ir

from tilewright_dialect import ops, types
from tilewright_dialect.dtypes import FLOAT32, FLOAT64
from tilewright_lowering.analysis.tolerances import constant_of
from tilewright_lowering.patterns.arithmetic import distinct_operands, for_each_element
from tilewright_lowering.patterns.context import Context, pattern
from tilewright_lowering.patterns.emit.emitter import Emitter

_LEAST_SHARED = 4  # dividends for each divisor, to repay its preparation
_GROUP = 8  # quotients behind one branch. Their operands stay in registers until it.
_LEAST_NORMAL = 2.0**-126

_Attempt = Callable[[ir.Value, ir.Value], tuple[ir.Value, ir.Value]]  # a quotient, and whether it is right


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
        quotients = _checked(e, floats.corrected_product, pairs)
    elif constant_of(op.lhs) == 1 and len(pairs) >= _LEAST_SHARED:
        quotients = _checked(e, lambda _, y: floats.refined_reciprocal(y), pairs)
    else:
        quotients = [e.binary("fdiv", x, y) for x, y in pairs]
    found = dict(zip(distinct, quotients, strict=True))
    return for_each_element(op, ctx, lambda x, y: e.convert("fptrunc", found[x, y], x.type))


def _checked(e: Emitter, attempt: _Attempt, pairs: list[tuple[ir.Value, ir.Value]]) -> list[ir.Value]:
    """What `attempt` gives, but `div.rn` for a group in which it fails."""

    def divide(group: list[tuple[ir.Value, ir.Value]]) -> list[ir.Value]:
        quotients, checks = zip(*(attempt(x, y) for x, y in group), strict=True)
        sides = (lambda: quotients), (lambda: [e.binary("fdiv", x, y) for x, y in group])
        return e.either(e.all(*checks), *sides, types=[e.f32] * len(group))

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

    def corrected_product(self, x: ir.Value, y: ir.Value) -> tuple[ir.Value, ir.Value]:
        """With a correctly rounded reciprocal, one step on the exact residual gives the correctly rounded quotient.

        That is Theorem 1 of Brisebarre, Muller and Raina, IEEE Transactions on Computers 53(8), 2004. It needs a normal
        reciprocal and quotient, and a residual that does not underflow. Any overflow on the way gives NaN.
        """
        e, zero = self.e, self.number(0)
        is_usable = e.compare("le", self._abs(y), self.number(1 / _LEAST_NORMAL))
        reciprocal = e.select(is_usable, e.binary("fdiv", self.number(1), y), self.number(math.nan))
        quotient = self._corrected(e.binary("fmul", x, reciprocal), x, y, reciprocal)
        least = e.binary("fmul", self._abs(reciprocal), self.number(2.0**-100))
        least = e.binary("intr.maximum", least, self.number(2 * _LEAST_NORMAL))
        # A zero comes out with the right sign if the divisor is positive. LLVM would move a plain test for zero to
        # the 16-bit float that x came from, and keep both in registers.
        is_zero = e.compare("lt", self._abs(x), self.number(2.0**-149))
        least = e.select(is_zero, e.select(e.compare("gt", y, zero), zero, least), least)
        return quotient, e.compare("ge", self._abs(quotient), least)

    def refined_reciprocal(self, y: ir.Value) -> tuple[ir.Value, ir.Value]:
        """The Newton step by which `ptxas` rounds a reciprocal correctly, where it is a normal number."""
        reciprocal = self._corrected(self._estimate(y), self.number(1), y, self._estimate(y))
        return reciprocal, self.e.compare("ge", self._abs(reciprocal), self.number(2 * _LEAST_NORMAL))

    def _corrected(self, quotient: ir.Value, x: ir.Value, y: ir.Value, reciprocal: ir.Value) -> ir.Value:
        fma, negated = (partial(self.e.pure, f"llvm.{name}", self.e.f32) for name in ("intr.fma", "fneg"))
        return fma(negated(fma(y, quotient, negated(x))), reciprocal, quotient)

    def _estimate(self, y: ir.Value) -> ir.Value:
        if y not in self._estimates:
            self._estimates[y] = self.e.intrinsic("llvm.nvvm.rcp.approx.ftz.f", self.e.f32, y)
        return self._estimates[y]

    def _abs(self, x: ir.Value) -> ir.Value:
        return self.e.pure("llvm.intr.fabs", x.type, x)
