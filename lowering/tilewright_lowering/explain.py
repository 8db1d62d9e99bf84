"""Tells an author what the compiler decided, and which lines of the kernel made it do so."""

from tilewright_dialect import ops, types
from tilewright_dialect.definition import Op, as_tile_op
from tilewright_dialect.locations import source_lines
from tilewright_dialect.structure import Branch, Kernel, Loop, Role, walk
from tilewright_dialect.targets import Target
from tilewright_lowering.analysis.footprint import Allocation, ring_of, size_of
from tilewright_lowering.analysis.placement import Placement, name_of, root_of, tile_ops
from tilewright_lowering.sync.ring_counts import check_counts
from tilewright_lowering.sync.rings import ring_uses

_WAITS = {"copy": "cp.async", "bulk_read": "bulk (read)", "bulk": "bulk", "mma": "wgmma"}


def explain(kernel: Kernel, target: Target) -> str:
    """For a kernel with its synchronisation in place. It ends in the list of slow paths, which lowering adds to."""
    operations = tile_ops(kernel.body)
    allocations = sorted((op for op in operations if isinstance(op, Allocation)), key=lambda op: op.offset)
    sections = {
        "roles": [_role(role) for role in kernel.roles],
        f"shared memory ({kernel.shared_bytes} of {target.shared_bytes} bytes)": [
            _allocation(op) for op in allocations
        ],
        "synchronisation (proved free of hazards)": [
            f"{_line(op)}: {text}" for op in operations if (text := _sync(op))
        ],
        "rings": [
            f"{_line(use.ring)}: {use.name}, equal puts and takes: {check_counts(use)}" for use in ring_uses(kernel)
        ],
        "slow paths": _slow_paths(kernel),
    }
    lines = [f"kernel {kernel.name} for {target.name}"]
    for title, rows in sections.items():
        lines += ["", f"{title}:", *(f"  {row}" for row in dict.fromkeys(rows))]
    return "\n".join(lines)


def _line(op: Op | Role | Branch | Loop) -> str:
    return str(source_lines(op.operation.location)[0])


def _role(role: Role) -> str:
    registers = f", {role.registers} registers a thread" if role.registers else ""
    return f"{_line(role)}: warps {role.first_warp} to {role.first_warp + role.warps - 1}{registers}"


def _allocation(op: Allocation) -> str:
    what = "mbarriers"
    if isinstance(op, ops.Buffer):
        copies = f", {ring_of(op).stages} stages" if isinstance(op, ops.RingBuffer) else ""
        copies += ", one for each warp" if isinstance(op, ops.Shared) and op.per_warp else ""
        swizzle = f", {op.layout.swizzle}-byte swizzle" if op.layout.swizzle else ""
        what = f"{op.label or 'buffer'}, {types.describe(op.result.type)}{copies}{swizzle}"
    return f"{op.offset:6} to {op.offset + size_of(op):6}: {what} ({_line(op)})"


def _sync(op: Op) -> str | None:
    match op:
        case ops.Wgmma() if op.fence:
            return "wgmma fence: registers are used by the thread, then by the product"
        case ops.InitRing():
            return f"mbarriers count {op.putters} arrivals to fill a slot and {op.takers} to free it"
        case ops.Barrier():
            return f"{op.scope} barrier: {op.reason}"
        case ops.ProxyFence():
            return f"proxy fence on {op.space} memory: {op.reason}"
        case ops.Wait():
            return f"{_WAITS[op.until]} wait, {op.pending} pending: {op.reason}"
        case ops.Sync() if op.reason:
            return f"{op.name.removeprefix('tile.').replace('_', ' ')}: {op.reason}"
    return None


def _slow_paths(kernel: Kernel) -> list[str]:
    rows = []
    for operation in walk(kernel.body):
        op = as_tile_op(operation)
        if operation.name == Branch.OP_NAME and (branch := Branch(operation)).slow_else:
            rows.append(f"{_line(branch)}: tested at run time, for {branch.slow_else}")
        elif isinstance(op, ops.Transfer) and op.detour and not Branch.is_slow_side(operation):
            how = "cp.async of single elements" if isinstance(op, ops.AsyncCopy) else "plain loads and stores"
            rows.append(f"{_line(op)}: {how} for {name_of(root_of(op.tensor))}, because {op.detour}")
        elif isinstance(op, ops.Load | ops.Store) and types.is_global(op.tensor.type) and types.is_tile(op.data.type):
            if not Placement.of(op.tensor).is_aligned:
                rows.append(
                    f"{_line(op)}: single elements of {name_of(root_of(op.tensor))}, which is not 16-byte aligned"
                )
        elif operation.name == Loop.OP_NAME and Loop(operation).stages > 1:
            rows.append(f"{_line(Loop(operation))}: no load of this loop can be started early, so stages has no effect")
    return rows
