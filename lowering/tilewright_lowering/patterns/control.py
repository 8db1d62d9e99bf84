"""Loops, branches and roles."""

from mlir import ir
from mlir.dialects import nvvm

from tilewright_dialect import ops
from tilewright_dialect.dtypes import INT32, INT64
from tilewright_dialect.locations import error_at, without_callers
from tilewright_dialect.resources import round_up
from tilewright_dialect.structure import Branch, Loop, Role, blocks_of, with_nested
from tilewright_dialect.targets import WARPGROUP_WARPS, launch_registers
from tilewright_lowering.analysis.dependence import statements, terminator
from tilewright_lowering.analysis.scalars.ranges import IntegerRanges
from tilewright_lowering.builders.tiles import is_zero
from tilewright_lowering.patterns.barriers.closing import close_rings
from tilewright_lowering.patterns.carried import Carried
from tilewright_lowering.patterns.context import Context, Threads, pattern
from tilewright_lowering.patterns.emit import inline_ptx
from tilewright_lowering.patterns.emit.integers import Int, less
from tilewright_lowering.patterns.memory.device_maps import holding_maps
from tilewright_lowering.patterns.mma.turns import taking_turns
from tilewright_lowering.patterns.pinning import vouch_for_carried_results

_MOST_TRIPS = 1 << 48  # three days, at one a nanosecond
_Bounds = tuple[ir.Value, ir.Value, ir.Value]


def _may_wrap(loop: Loop, ranges: IntegerRanges) -> bool:
    """Whether the step after the last iteration may take the counter past the top of int64."""
    start, stop, step = (ranges.bounds(bound)[1] for bound in list(loop.operation.operands)[:3])
    # The blocks share an independent loop's every count, so it too would have to run for ever to get there.
    return not loop.independent and min(stop - 1, start + step * _MOST_TRIPS) + step > INT64.int_range[1]


def _counts_in_32_bits(loop: Loop, ranges: IntegerRanges) -> bool:
    lows, highs = zip(*(ranges.bounds(bound) for bound in list(loop.operation.operands)[:3]), strict=True)
    least, most = INT32.int_range
    return least <= min(lows) and max(highs[:2]) + highs[2] * max(loop.unroll, 2) <= most


@pattern(Loop.OP_NAME)
def lower_loop(operation: ir.Operation, ctx: Context) -> None:
    """A counter that may wrap is compared with `stop - step` before its step, and not with `stop` after it."""
    e, loop, carried = ctx.e, Loop(operation), Carried(operation, ctx)
    start, stop, step, *initial = carried.registers(operation.operands)
    if not _may_wrap(loop, ctx.ranges):
        lower = _peeled if _is_worth_peeling(loop, ctx) else _unrolled
        carried.bind(operation.results, lower(loop, carried, (start, stop, step), initial, ctx))
        return
    limit, kinds = e.binary("intr.ssub.sat", stop, step), carried.types(loop.body.arguments)
    lowered = ir.Operation.create("scf.while", kinds, [e.compare("slt", start, stop), start, *initial], regions=2)
    with e.inside(test := lowered.regions[0].blocks.append(e.i1, *kinds)):
        e.statement("scf.condition", *test.arguments)
    with e.inside(body := lowered.regions[1].blocks.append(*kinds)):
        count, yielded = body.arguments[0], _iterate(loop, carried, list(body.arguments), ctx)
        e.statement("scf.yield", e.compare("slt", count, limit), e.binary("add", count, step), *yielded)
    carried.bind(operation.results, list(lowered.results)[1:])


def _iterate(loop: Loop, carried: Carried, arguments: list[ir.Value], ctx: Context) -> list[ir.Value]:
    carried.bind(loop.body.arguments, arguments)
    vouch_for_carried_results(loop.body, ctx)
    ctx.lower(statements(loop.body))
    return carried.registers(terminator(loop.body).operands)


def _is_worth_peeling(loop: Loop, ctx: Context) -> bool:
    """Whether each iteration would test for the previous tile's epilogue while the matrix unit waits for the next."""
    has_test = any(each.name == Branch.OP_NAME and Branch(each).overlapped for each in statements(loop.body))
    return has_test and not _has_mmas_in_flight(loop, ctx)


def _has_mmas_in_flight(loop: Loop, ctx: Context) -> bool:
    return any(map(ctx.in_flight.may_be_running, loop.body.arguments))


def _peeled(loop: Loop, carried: Carried, bounds: _Bounds, initial: list[ir.Value], ctx: Context) -> list[ir.Value]:
    e, (start, stop, step) = ctx.e, bounds

    def run() -> list[ir.Value]:
        first = _iterate(loop, carried, [start, *initial], ctx)
        ctx.is_past_the_first_step = True
        results = _unrolled(loop, carried, (e.binary("add", start, step), stop, step), first, ctx)
        ctx.is_past_the_first_step = False
        return results

    return e.either(e.compare("slt", start, stop), run, lambda: initial, types=carried.types(loop.operation.results))


def _unrolled(loop: Loop, carried: Carried, bounds: _Bounds, initial: list[ir.Value], ctx: Context) -> list[ir.Value]:
    """Whole runs of `loop.unroll` iterations, and then the rest one at a time."""
    e, (start, stop, step), is_small = ctx.e, bounds, _counts_in_32_bits(loop, ctx.ranges)

    def repeat(
        first: ir.Value, last: ir.Value, stride: ir.Value, values: list[ir.Value], copies: int
    ) -> list[ir.Value]:
        kinds = carried.types(loop.body.arguments)
        limits = [e.convert("trunc", each, e.i32 if is_small else e.i64) for each in (first, last, stride)]
        lowered = ir.Operation.create(Loop.OP_NAME, kinds[1:], [*limits, *values], regions=1)
        with e.inside(body := lowered.regions[0].blocks.append(limits[0].type, *kinds[1:])):
            count, values = e.convert("sext", body.arguments[0], e.i64), list(body.arguments)[1:]
            for copy in range(copies):
                count = e.binary("add", count, step) if copy else count
                values = _iterate(loop, carried, [count, *values], ctx)
                if copy < copies - 1 and ctx.has_mmas and not _has_mmas_in_flight(loop, ctx):
                    # Or LLVM sinks this copy's arithmetic below the next one's MMAs, and their results spill.
                    values = [inline_ptx.pinned(e, [each])[0] if each.type == e.f32 else each for each in values]
            e.statement("scf.yield", *values)
        return list(lowered.results)

    if loop.unroll > 1 and (steps := ctx.ranges.bounds(loop.operation.operands[2]))[0] > 0 and steps[1] < _MOST_TRIPS:
        stride = e.binary("mul", step, e.constant(loop.unroll, 64))
        span = e.binary("sub", e.binary("intr.smax", start, stop), start)
        end = e.binary("add", start, e.binary("sub", span, e.binary("urem", span, stride)))
        start, initial = end, repeat(start, end, stride, initial, loop.unroll)
    return repeat(start, stop, step, initial, 1)


@pattern(Branch.OP_NAME)
def lower_branch(operation: ir.Operation, ctx: Context) -> None:
    if not (ctx.is_past_the_first_step and Branch(operation).overlapped):
        lower_structured(operation, ctx)
        return
    for skipped in blocks_of(operation)[1:]:
        ctx.lower(statements(skipped))
        ctx.lowered |= zip(operation.results, map(ctx.registers, terminator(skipped).operands), strict=True)


@pattern("scf.while", "scf.yield", "scf.condition")
def lower_structured(operation: ir.Operation, ctx: Context) -> None:
    carried = Carried(operation, ctx)
    result_types, operands = carried.types(operation.results), carried.registers(operation.operands)
    lowered = ir.Operation.create(operation.name, result_types, operands, regions=len(operation.regions))
    was_slow = ctx.is_slow_path
    for index, block in enumerate(blocks_of(operation)):
        ctx.is_slow_path = was_slow or (
            index == 1 and operation.name == Branch.OP_NAME and bool(Branch(operation).slow_else)
        )
        body = lowered.regions[index].blocks.append(*carried.types(block.arguments))
        with ctx.e.inside(body):
            carried.bind(block.arguments, body.arguments)
            vouch_for_carried_results(block, ctx)
            if len(block.operations) == 1 and any(map(is_zero, terminator(block).operands)) and ctx.has_mmas:
                inline_ptx.rejoin(ctx.e)  # or the accumulators would be cleared ahead of the branch, for both sides
            ctx.lower([view.operation for view in block])
    ctx.is_slow_path = was_slow
    carried.bind(operation.results, lowered.results)


@pattern(Role.OP_NAME)
def refuse_nested_role(operation: ir.Operation, ctx: Context) -> None:
    raise error_at(
        operation.location, "this role is not at the top of its kernel", remedy="run --tile-split-roles first"
    )


def lower_roles(roles: list[Role], ctx: Context) -> None:
    """One chain of if and else: `setmaxnreg` takes effect only where no path leads through two roles.

    All warps of a warpgroup must run the same one, so roles that share a warpgroup part only after it.
    """
    first, count, warp = roles[0], 1, ctx.block.warp
    while first.registers and count < len(roles) and roles[count].first_warp % WARPGROUP_WARPS:
        count += 1
    group, others = roles[:count], roles[count:]
    end = group[-1].first_warp + group[-1].warps
    padded_end = round_up(end, WARPGROUP_WARPS) if first.registers else end

    def dispatch(role: Role, *rest: Role) -> None:
        is_own = (not rest and end == padded_end) or less(warp, role.first_warp + role.warps)
        ctx.e.either(is_own, lambda: _lower_role(role, ctx), lambda: dispatch(*rest) if rest else None)

    def enter() -> None:
        with without_callers(first.operation.location):
            if first.registers:
                grows = first.registers >= launch_registers(ctx.kernel.warps)
                nvvm.setmaxregister(first.registers, nvvm.SetMaxRegisterAction["increase" if grows else "decrease"])
            dispatch(*group)

    ctx.e.either(not others or less(warp, padded_end), enter, lambda: lower_roles(others, ctx))


def _lower_role(role: Role, ctx: Context) -> None:
    own = ctx.block.warp - role.first_warp
    own = Int(ctx.e, own.value, 32, 0, role.warps - 1) if isinstance(own, Int) and role.warps > 1 else 0
    ctx.role, ctx.threads = role, Threads(ctx.block.lane, own, role.warps)
    body = statements(role.body)
    end = _end_of_rings(body)
    with taking_turns(role, ctx), holding_maps(role, ctx):
        ctx.lower(body[:end])
    close_rings(role, ctx)
    ctx.lower(body[end:])
    ctx.role, ctx.threads = None, ctx.block


def _end_of_rings(body: list[ir.Operation]) -> int:
    """Where the role ends, or meets the others after its last put or take."""
    end = len(body)
    for index in reversed(range(len(body))):
        names = {operation.name for operation in with_nested(body[index])}
        if names & {ops.Put.name, ops.Take.name}:
            break
        end = index if ops.Rendezvous.name in names else end
    return end
