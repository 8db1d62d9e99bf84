"""Division of floats.

PTX's `div.rn` takes a reciprocal, five FMAs and a branch for each element, and calls a subroutine for a dividend of
zero. Here elements that share a divisor share its reciprocal, and a group of elements shares one branch.
"""

import math
from functools import partial, reduce

from mlir import ir

from tilewright_dialect import ops, types
from tilewright_dialect.dtypes import FLOAT32, FLOAT64
from tilewright_lowering.analysis.tolerances import constant_of
from tilewright_lowering.patterns.arithmetic import distinct_operands, for_each_element, instruction
from tilewright_lowering.patterns.context import Context, pattern
from tilewright_lowering.patterns.emit.emitter import Emitter, Flag
from tilewright_lowering.patterns.emit.integers import Int
from tilewright_lowering.patterns.emit.words import from_words, to_words
from tilewright_lowering.patterns.memory.rolled_accesses import LocalArray
from tilewright_lowering.patterns.reductions import in_a_tree

_LEAST_SHARED = 4  # dividends for each divisor, to repay its preparation
_GROUP = 8  # reciprocals behind one branch. Their operands stay in registers until it.
_LEAST_NORMAL = 2.0**-126

_Pairs = list[tuple[ir.Value, ir.Value]]  # dividends with their divisors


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
        quotients = floats.corrected_products(pairs)
    elif constant_of(op.lhs) == 1 and len(pairs) >= _LEAST_SHARED:
        groups = (pairs[first : first + _GROUP] for first in range(0, len(pairs), _GROUP))
        quotients = [each for group in groups for each in floats.inverses(group)]
    else:
        quotients = [e.binary("fdiv", x, y) for x, y in pairs]
    found = dict(zip(distinct, quotients, strict=True))
    return for_each_element(op, ctx, lambda x, y: e.convert("fptrunc", found[x, y], x.type))


def _one_by_one(e: Emitter, pairs: _Pairs) -> list[ir.Value]:
    """With `div.rn`. Many go through a loop, or they would set the kernel's register count, though they seldom run."""
    if len(pairs) <= _GROUP:
        return [e.binary("fdiv", x, y) for x, y in pairs]
    dividends, divisors = (LocalArray(e, each, FLOAT32, len(pairs)) for each in ("dividends", "divisors"))
    runs = [slice(first, first + 4) for first in range(0, len(pairs) // 4 * 4, 4)]
    runs += [slice(first, first + 1) for first in range(4 * len(runs), len(pairs))]
    for array, values in zip((dividends, divisors), zip(*pairs, strict=True), strict=True):
        for run in runs:
            array.write(run.start, to_words(e, values[run], FLOAT32))

    def divide(counter: ir.Value) -> None:
        at = Int(e, counter, 32, 0, len(pairs) - 1)
        dividends.write(at, to_words(e, [e.binary("fdiv", dividends.element(at), divisors.element(at))], FLOAT32))

    e.repeat(e.constant(0), e.constant(len(pairs)), e.constant(1), divide)
    return [each for run in runs for each in from_words(e, dividends.read(run.start, run.stop - run.start), FLOAT32)]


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

    def corrected_products(self, pairs: _Pairs) -> list[ir.Value]:
        """With a correctly rounded reciprocal, one step on the exact residual gives the correctly rounded quotient.

        That is Theorem 1 of Brisebarre, Muller and Raina, IEEE Transactions on Computers 53(8), 2004. It needs a normal
        reciprocal and quotient, and a residual that does not underflow.
        """
        e, divisors = self.e, list(dict.fromkeys(y for _, y in pairs))
        found, are_normal = self._reciprocals(divisors)
        inverse = dict(zip(divisors, found, strict=True))
        shares = [([x for x, its in pairs if its == y], y) for y in divisors]
        return e.either(
            e.all(are_normal, *(test(*share) for share in shares for test in (self._none_is_tiny, self._none_is_huge))),
            lambda: [self._corrected(e.binary("fmul", x, inverse[y]), x, y, inverse[y]) for x, y in pairs],
            lambda: _one_by_one(e, pairs),
            types=[e.f32] * len(pairs),
        )

    def inverses(self, pairs: _Pairs) -> list[ir.Value]:
        """Where every dividend is one."""
        e, (found, are_normal) = self.e, self._reciprocals([y for _, y in pairs])
        return e.either(are_normal, lambda: found, lambda: _one_by_one(e, pairs), types=[e.f32] * len(pairs))

    def _reciprocals(self, divisors: list[ir.Value]) -> tuple[list[ir.Value], Flag]:
        """By the Newton step with which `ptxas` rounds correctly those that are normal numbers."""
        one, least = self.number(1), self.number(2 * _LEAST_NORMAL)
        found = [self._corrected(self._estimate(y), one, y, self._estimate(y)) for y in divisors]
        return found, self.e.all(*(self.e.compare("ge", self._abs(each), least) for each in found))

    def _none_is_huge(self, dividends: list[ir.Value], y: ir.Value) -> ir.Value:
        """Made as `tw.max(abs(x))` is, which often precedes it. Infinity is not less than a bound that overflows."""
        largest = in_a_tree(instruction(self.e, ops.Maximum, FLOAT32), [self._abs(x) for x in dividends])
        return self.e.compare("lt", largest, self.e.binary("fmul", self._abs(y), self.number(2.0**126)))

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
