"""What is known of each integer scalar: its range, its factors and its relation to the others."""

import math

from mlir import ir

from tilewright_dialect import ops, types
from tilewright_dialect.definition import Op, defining_op
from tilewright_dialect.dtypes import DType
from tilewright_dialect.structure import Loop, Role
from tilewright_dialect.targets import MAX_CLUSTER_BLOCKS, MAX_WARPS
from tilewright_lowering.analysis.scalars.linear import Linear, Unknown

MAX_EXTENT = 1 << 48
_MAX_GRID = ((1 << 31) - 1, 65535, 65535)

Bounds = tuple[int, int]


def _power_of_two_part(factor: int, bits: int) -> int:
    """What is left of a factor after arithmetic that may have wrapped."""
    return math.gcd(factor, 1 << bits)


def _operand_values(value: ir.Value) -> list[ir.Value]:
    owner = value.owner
    if isinstance(owner, ir.Block):
        is_counter = owner.owner.name == Loop.OP_NAME and value == owner.arguments[0]
        return list(owner.owner.operands)[:3] if is_counter else []
    return [operand for operand in owner.operands if is_integer_scalar(operand)]


def is_integer_scalar(value: ir.Value) -> bool:
    return isinstance(value.type, ir.IntegerType)


class IntegerRanges:
    """Answers are cached by value, so an instance must not outlive the erasure of any op."""

    def __init__(self) -> None:
        self._forms: dict[ir.Value, Linear] = {}
        self._counters: dict[ir.Value, Unknown] = {}

    def form(self, value: ir.Value) -> Linear:
        """`value` as a sum of unknowns. For int64 the sum may be right only modulo 2^64."""
        stack = [value]  # no recursion: an unrolled loop makes long chains
        while stack:
            if stack[-1] in self._forms:
                stack.pop()
            elif missing := [v for v in _operand_values(stack[-1]) if v not in self._forms]:
                stack += missing
            else:
                self._forms[stack[-1]] = self._derive(stack[-1])
        return self._forms[value]

    def is_exact(self, value: ir.Value) -> bool:
        """Whether `form(value)` cannot have wrapped."""
        (low, high), (least, most) = self.form(value).bounds, types.dtype_of(value.type).int_range
        return least <= low and high <= most

    def bounds(self, value: ir.Value) -> Bounds:
        return self.form(value).bounds if self.is_exact(value) else types.dtype_of(value.type).int_range

    def factor(self, value: ir.Value) -> int:
        factor = self.form(value).factor
        return factor if self.is_exact(value) else _power_of_two_part(factor, 64)

    def constant(self, value: ir.Value) -> int | None:
        low, high = self.bounds(value)
        return low if low == high else None

    def difference(self, lhs: ir.Value, rhs: ir.Value) -> Bounds:
        """Bounds of `lhs - rhs` without wrapping."""
        if self.form(lhs) == self.form(rhs) or (self.is_exact(lhs) and self.is_exact(rhs)):
            return (self.form(lhs) - self.form(rhs)).bounds
        (a, b), (c, d) = self.bounds(lhs), self.bounds(rhs)
        return a - d, b - c

    def counter(self, loop: Loop) -> Unknown:
        """The unknown that grows from one iteration to the next: the trip number, if the step is constant."""
        self.form(variable := loop.body.arguments[0])
        return self._counters[variable]

    def _derive(self, value: ir.Value) -> Linear:
        dtype, owner = types.dtype_of(value.type), value.owner
        if isinstance(owner, ir.Block):
            if _operand_values(value):
                return self._loop_variable(value, owner)
            return Linear.of(Unknown(*dtype.int_range, scope=owner))
        op = defining_op(value)
        inputs = [unknown for operand in _operand_values(value) for unknown in self._forms[operand].unknowns]
        found = self._of_op(op, dtype) if op else Unknown(*dtype.int_range)
        least, most = dtype.int_range
        if isinstance(found, Linear):
            low, high = found.bounds
            if not found.terms:
                return Linear((low - least) % (most - least + 1) + least)
            if dtype.bits == 64 or (least <= low and high <= most):
                return found
            found = Unknown(low, high, found.factor)
        if not least <= found.low <= found.high <= most:
            found = Unknown(least, most, _power_of_two_part(found.factor, dtype.bits))
        found.scope = owner.operation.block
        found.per_warp = isinstance(op, ops.WarpId) or any(unknown.per_warp for unknown in inputs)
        return Linear.of(found)

    def _loop_variable(self, variable: ir.Value, body: ir.Block) -> Linear:
        start, stop, step = _operand_values(variable)
        low, high = self.bounds(start)[0], self.bounds(stop)[1] - 1
        if (stride := self.constant(step)) and stride > 0:
            trips = self._counters[variable] = Unknown(0, max((high - low) // stride, 1), scope=body)
            if self.difference(stop, start)[1] <= stride:
                return self.form(start)
            return self.form(start) + Linear.of(trips) * stride
        factor, advance = math.gcd(self.factor(start), self.factor(step)) or 1, max(self.bounds(step)[0], 1)
        self._counters[variable] = Unknown(low, max(high, low + 1), factor, body, least_advance=advance)
        return Linear.of(self._counters[variable])

    def _of_op(self, op: Op, dtype: DType) -> Linear | Unknown:
        match op:
            case ops.Constant():
                return Linear(int(op.number))
            case ops.Dim():
                extent = types.extents_of(op.source.type)[op.axis]
                return Unknown(0, MAX_EXTENT) if extent is None or defining_op(op.source) else Linear(extent)
            case ops.Position():
                return _position(op)
            case ops.MultipleOf():
                return Unknown(*self.bounds(op.source), math.lcm(op.factor, self.factor(op.source) or 1))
            case ops.Select() if (chosen := self.constant(op.condition)) is not None:
                return self.form(op.if_true if chosen else op.if_false)
            case ops.Select():
                return self._either(op.if_true, op.if_false)
            case ops.Cast() if is_integer_scalar(op.source) and dtype.kind != "bool":
                return self.form(op.source)
            case ops.Neg():
                return self.form(op.source) * -1
            case ops.Not() if dtype.kind == "bool":
                return Linear(1) - self.form(op.source)
            case ops.Compare() if is_integer_scalar(op.lhs):
                return _comparison(op.predicate, *self.difference(op.lhs, op.rhs))
            case ops.Binary() if is_integer_scalar(op.lhs):
                return self._binary(op, dtype)
        return Unknown(*dtype.int_range)

    def _either(self, first: ir.Value, second: ir.Value) -> Linear | Unknown:
        if self.form(first) == self.form(second):
            return self.form(first)
        ends = self.bounds(first) + self.bounds(second)
        return Unknown(min(ends), max(ends), math.gcd(self.factor(first), self.factor(second)) or 1)

    def _binary(self, op: ops.Binary, dtype: DType) -> Linear | Unknown:
        lhs, rhs = op.lhs, op.rhs
        a, b = self.form(lhs), self.form(rhs)
        left, right = self.bounds(lhs), self.bounds(rhs)
        match op:
            case ops.Add():
                return a + b
            case ops.Sub():
                return a - b
            case ops.Mul() if not (a.terms and b.terms):
                return a * b.constant if a.terms else b * a.constant
            case ops.Mul():
                corners = [x * y for x in left for y in right]
                return Unknown(min(corners), max(corners), self.factor(lhs) * self.factor(rhs) or 1)
            case ops.ShiftLeft() if not b.terms and 0 <= b.constant < dtype.bits:
                return a * (1 << b.constant)
            case ops.ShiftRight() if not b.terms and 0 <= b.constant < dtype.bits:
                return self._quotient(lhs, 1 << b.constant)
            case ops.FloorDiv() if not b.terms and b.constant > 0:
                return self._quotient(lhs, b.constant)
            case ops.CeilDiv() if not b.terms and b.constant > 0:
                return self._quotient(lhs, b.constant, raised=b.constant - 1)
            case ops.FloorDiv() | ops.CeilDiv() if right[0] > 0:
                return Unknown(min(left[0], 0), max(left[1], 0))
            case ops.Mod() if not b.terms and b.constant > 0:
                return self._remainder(lhs, b.constant)
            case ops.Mod() if right[0] > 0:
                return Unknown(0, right[1] - 1)
            case ops.Minimum() | ops.Maximum():
                return self._extreme(lhs, rhs, smaller=isinstance(op, ops.Minimum))
            case ops.And() | ops.Or() if dtype.kind == "bool" and not (a.terms and b.terms):
                known, other = (b, a) if a.terms else (a, b)
                return other if known.constant == isinstance(op, ops.And) else known
            case ops.And() if not b.terms and b.constant >= 0 and b.constant & b.constant + 1 == 0:
                return self._remainder(lhs, b.constant + 1)
        return Unknown(*dtype.int_range)

    def _quotient(self, value: ir.Value, divisor: int, raised: int = 0) -> Linear | Unknown:
        """`(value + raised) // divisor`, in which the sum does not wrap."""
        form, (low, high) = self.form(value) + raised, (end + raised for end in self.bounds(value))
        if self.is_exact(value) and all(n % divisor == 0 for _, n in form.terms):
            return form.mapped(lambda n: n // divisor)
        factor = self.factor(value)
        return Unknown(low // divisor, high // divisor, factor // divisor if factor % divisor == 0 else 1)

    def _remainder(self, value: ir.Value, divisor: int) -> Linear | Unknown:
        form, (low, high) = self.form(value), self.bounds(value)
        if not (self.is_exact(value) or divisor & divisor - 1 == 0):
            return Unknown(0, divisor - 1)
        if form.step % divisor == 0:
            return Linear(form.constant % divisor)
        if low >= 0 and high < divisor:
            return form
        factor = math.gcd(form.factor, divisor)
        return Unknown(0, divisor - factor, factor, remainder_of=(form, divisor))

    def _extreme(self, lhs: ir.Value, rhs: ir.Value, smaller: bool) -> Linear | Unknown:
        low, high = self.difference(lhs, rhs)
        if high <= 0 or low >= 0:
            return self.form(lhs if (high <= 0) == smaller else rhs)
        ends = map(min if smaller else max, self.bounds(lhs), self.bounds(rhs))
        return Unknown(next(ends), next(ends), math.gcd(self.factor(lhs), self.factor(rhs)) or 1)


def _position(op: ops.Position) -> Unknown:
    match op:
        case ops.BlockId():
            return Unknown(0, _MAX_GRID[op.axis] - 1)
        case ops.NumBlocks():
            return Unknown(1, _MAX_GRID[op.axis])
        case ops.ClusterRank():
            return Unknown(0, MAX_CLUSTER_BLOCKS - 1)
        case ops.WarpId():
            role = Role.around(op.operation)
            return Unknown(0, (role.warps if role else MAX_WARPS) - 1)
    return Unknown(int(isinstance(op, ops.NumClusters)), MAX_EXTENT)


def _comparison(predicate: str, low: int, high: int) -> Unknown:
    """The outcome of comparing two integers whose difference lies from `low` to `high`."""
    signs = {sign for sign, occurs in ((-1, low < 0), (0, low <= 0 <= high), (1, high > 0)) if occurs}
    holds = {"eq": {0}, "ne": {-1, 1}, "lt": {-1}, "le": {-1, 0}, "gt": {1}, "ge": {0, 1}}[predicate]
    return Unknown(int(signs <= holds), int(bool(signs & holds)))
