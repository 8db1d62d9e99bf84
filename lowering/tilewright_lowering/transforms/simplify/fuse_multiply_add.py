"""FMA contraction: the one rule by which multiplies and adds fuse. LLVM and `ptxas` are allowed no other.

A fused product is not rounded, so it no longer cancels a rounded copy of itself. In `exp(x * s - max(x * s))` the
largest exponent would be the rounding error of `x * s` and not zero, and for a large `x` that overflows.
"""

from collections import defaultdict
from collections.abc import Iterator

from mlir import ir

from tilewright_dialect import ops, types
from tilewright_dialect.definition import Op, as_tile_op, defining_op
from tilewright_dialect.dtypes import FLOAT32
from tilewright_dialect.structure import Kernel, Loop, walk
from tilewright_lowering import remarks
from tilewright_lowering.analysis.dependence import carried_groups, terminator, users
from tilewright_lowering.analysis.memory.views import root_of, tile_ops
from tilewright_lowering.builders.rewriting import before, remove_dead_code
from tilewright_lowering.interface import Options
from tilewright_lowering.passes import kernel_pass

_Exponential = ops.Exp | ops.Exp2 | ops.Expm1 | ops.Pow
_Pick = ops.Maximum | ops.Minimum | ops.AtomicExtreme
_Edges = dict[ir.Value, list[ir.Value]]


@kernel_pass("tile-fuse-multiply-add")
def fuse_multiply_add(kernel: Kernel, options: Options) -> None:
    """Fuse a float32 product into the sum or difference that is its only use. Of two products, the left one fuses.

    Terms that may have to cancel exactly stay apart: on the way to an exponential, on the way to or from a maximum
    or minimum, and in a difference of products with a common factor. A loop's accumulator always fuses.
    """
    sums = [op for op in tile_ops(kernel.body) if isinstance(op, ops.Add | ops.Sub) and _is_float32(op.result)]
    sensitive = _sensitive_values(kernel) - _accumulations(kernel) if sums else set()
    causes = [_cause_to_stay_apart(op, sensitive) for op in sums]
    for op, cause in zip(sums, causes, strict=True):
        if cause:
            if _lone_product(op.lhs) or _lone_product(op.rhs):
                remedy = "write tw.fma if the terms need not cancel exactly"
                remarks.missed(op.operation.location, "multiply and add not fused", cause=cause, remedy=remedy)
            continue
        subtracts = isinstance(op, ops.Sub)
        with before(op.operation):
            if product := _lone_product(op.lhs):
                fused = ops.Fma.build(product.lhs, product.rhs, ops.Neg.build(op.rhs) if subtracts else op.rhs)
            elif product := _lone_product(op.rhs):
                fused = ops.Fma.build(ops.Neg.build(product.lhs) if subtracts else product.lhs, product.rhs, op.lhs)
            else:
                continue
        op.result.replace_all_uses_with(fused)
    remove_dead_code(kernel.operation)


def _cause_to_stay_apart(op: ops.Add | ops.Sub, sensitive: set[ir.Value]) -> str | None:
    if op.result in sensitive:
        return "the result feeds an exponential, or meets a maximum or minimum"
    return "the two products have a factor in common" if _may_cancel(op) else None


def _is_float32(value: ir.Value) -> bool:
    return types.dtype_of(value.type) == FLOAT32


def _lone_product(value: ir.Value) -> ops.Mul | None:
    op = defining_op(value)
    return op if isinstance(op, ops.Mul) and len(users(value)) == 1 else None


def _may_cancel(op: ops.Add | ops.Sub) -> bool:
    """As `x * s - y * s` does where x is y."""
    return isinstance(op, ops.Sub) and bool(_factors(op.lhs) & _factors(op.rhs))


def _factors(value: ir.Value) -> set[ir.Value]:
    product = defining_op(_unexpanded(value))
    return {_unexpanded(product.lhs), _unexpanded(product.rhs)} if isinstance(product, ops.Mul) else set()


def _unexpanded(value: ir.Value) -> ir.Value:
    while isinstance(op := defining_op(value), ops.Splat | ops.Broadcast | ops.Reshape):
        value = op.source
    return value


def _sensitive_values(kernel: Kernel) -> set[ir.Value]:
    """Those in which a rounding error may reach an exponent, or may differ from that of an extreme."""
    sources: _Edges = defaultdict(list)
    targets: _Edges = defaultdict(list)
    for source, target in _flows(kernel):
        sources[target].append(source)
        targets[source].append(target)
    everything = tile_ops(kernel.body)
    extremes = [op.operation.result for op in everything if _is_extreme(op)]
    exponentials = [op for op in everything if isinstance(op, _Exponential) and not _is_logistic(op)]
    exponents = [op.rhs if isinstance(op, ops.Pow) else op.source for op in exponentials]
    return _reached(exponents + extremes, sources) | _reached(extremes, targets)


def _flows(kernel: Kernel) -> Iterator[tuple[ir.Value, ir.Value]]:
    """Pairs of floats of which the first goes into the second. A root stands for all that its memory holds."""
    for operation in walk(kernel.body):
        op = as_tile_op(operation)
        if op is None:
            for values, feeds in carried_groups(operation) if len(operation.regions) else ():
                yield from ((user.operands[index], value) for user, index in feeds for value in values)
        elif isinstance(
            op, ops.MatrixMultiply
        ):  # the matrix unit rounds in its own way, which nothing else could cancel
            if op.acc is not None:
                yield op.acc, op.result
        elif not isinstance(op, _Exponential | ops.Abs):
            uses = list(op.memory_uses())
            inputs = [*filter(_holds_floats, operation.operands), *(root_of(u.view) for u in uses if u.effect.reads)]
            outputs = [*filter(_holds_floats, operation.results), *(root_of(u.view) for u in uses if u.effect.writes)]
            yield from ((source, target) for source in inputs for target in outputs)


def _holds_floats(value: ir.Value) -> bool:
    return (types.is_tile(value.type) or types.is_scalar(value.type)) and types.dtype_of(value.type).is_float


def _reached(starts: list[ir.Value], edges: _Edges) -> set[ir.Value]:
    found, pending = set(starts), list(starts)
    while pending:
        fresh = set(edges.get(pending.pop(), ())) - found
        found |= fresh
        pending += fresh
    return found


def _is_extreme(op: Op) -> bool:
    """Whether `op` may find the shift of a softmax. A clamp to a constant does not, nor does a largest magnitude."""
    if not (op.kind != "sum" if isinstance(op, ops.Reduce) else isinstance(op, _Pick)):
        return False
    operands = list(filter(_holds_floats, op.operation.operands))
    return bool(operands) and not any(_is_constant(v) or isinstance(defining_op(v), ops.Abs) for v in operands)


def _is_constant(value: ir.Value) -> bool:
    return isinstance(defining_op(_unexpanded(value)), ops.Constant)


def _is_logistic(op: Op) -> bool:
    """Whether the exponential is only used as in `x / (1 + exp(y))`, which stays finite whatever y is."""
    match users(op.operation.result):
        case [ops.Add() as add] if _is_constant(add.lhs) or _is_constant(add.rhs):
            return all(isinstance(user, ops.Div) and user.lhs != add.result for user in users(add.result))
    return False


def _accumulations(kernel: Kernel) -> set[ir.Value]:
    """The sums by which a loop adds terms, one after another, to a value that it carries."""
    sums: set[ir.Value] = set()
    for operation in walk(kernel.body):
        if operation.name == Loop.OP_NAME:
            body = Loop(operation).body
            for acc, last in zip(list(body.arguments)[1:], terminator(body).operands, strict=True):
                steps = []
                while acc != last and len(found := users(acc)) == 1 and isinstance(found[0], ops.Add | ops.Sub):
                    steps.append(acc := found[0].result)
                sums.update(steps if acc == last else ())
    return sums
