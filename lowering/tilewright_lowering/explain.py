"""Tells an author what the compiler decided, and which lines of the kernel made it do so."""

from collections import Counter
from collections.abc import Sequence

from mlir import ir

from tilewright_dialect import ops, types
from tilewright_dialect.definition import Op, as_tile_op
from tilewright_dialect.effects import Completion
from tilewright_dialect.locations import line_of
from tilewright_dialect.structure import Branch, Kernel, Loop, Role, blocks_of
from tilewright_dialect.targets import Target
from tilewright_lowering.analysis.memory.tensor_memory import columns_of
from tilewright_lowering.analysis.memory.views import name_of, root_of, tile_ops, written_roots
from tilewright_lowering.analysis.resources.footprint import Allocation, ring_of, size_of
from tilewright_lowering.remarks import Kind, Remark
from tilewright_lowering.scheduler.charts import charts_of
from tilewright_lowering.sync.model.naming import Names
from tilewright_lowering.sync.model.pending import COUNTED_QUEUES
from tilewright_lowering.sync.model.reasons import Event, Reason
from tilewright_lowering.sync.model.rings import RingUse, ring_uses
from tilewright_lowering.sync.verify.ring_counts import check_counts

Row = tuple[str, ...]

_QUEUES = {
    "copy": "cp.async",
    "bulk_read": "bulk read",
    "mma": "wgmma",
    "tensor_mma": "tcgen05.mma",
    "tmem_load": "tcgen05.ld",
    "tmem_store": "tcgen05.st",
}
_BOOKKEEPING = ops.InitRing | ops.InitMbarrier | ops.InitTensorPool | ops.FreeTensorPool | ops.Commit | ops.Keep
_INDENT = "  "


def _section(title: str, rows: Sequence[str]) -> list[str]:
    return ["", f"{title}:", *(_INDENT + row for row in rows)] if rows else []


def explain(kernel: Kernel, target: Target) -> str:
    """For a kernel with its synchronisation in place."""
    operations = tile_ops(kernel.body)
    allocations = sorted((op for op in operations if isinstance(op, Allocation)), key=lambda op: op.offset)
    names, digits = Names(written_roots(kernel.body)), len(str(kernel.shared_bytes))
    sections = {
        f"shared memory, {kernel.shared_bytes} of {target.shared_bytes} bytes": _table(
            [allocation_row(op, digits) for op in allocations]
        ),
        "tensor memory, by column": _table([columns_row(op) for op in operations if isinstance(op, ops.TensorBuffer)]),
        "rings": [line for use in ring_uses(kernel) for line in _ring(use, names)],
        **{chart.title: _table(chart.rows) for chart in charts_of(kernel)},
        "synchronisation, proved to leave no hazard": _table(outline_rows(kernel.body)),
    }
    lines = [f"kernel {kernel.name} for {target.name}, {_count(kernel.warps, 'warp')}"]
    lines += [line for title, rows in sections.items() for line in _section(title, rows)]
    return "\n".join(lines) + "\n"


def list_remarks(found: Sequence[Remark]) -> str:
    """The sections that follow those of `explain`. That of slow paths is there even if it is empty."""
    lines = []
    for kind in Kind:
        rows = [row for remark in found if remark.kind is kind for row in str(remark).split("\n")]
        lines += _section(kind.value, rows or ["none"] * (kind is Kind.SLOW_PATH))
    return "\n".join(lines) + "\n"


def _count(number: int, noun: str) -> str:
    return f"{number} {noun}{'s' * (number != 1)}"


def _line(op: Op | Role | Branch | Loop) -> str:
    return line_of(op.operation.location)


def _table(rows: Sequence[Row]) -> list[str]:
    """A row of one cell is a heading, and sets no width."""
    widths = [max(map(len, column)) for column in zip(*(row for row in rows if len(row) > 1), strict=True)]
    return ["  ".join(map(str.ljust, row, widths or [0])).rstrip() for row in rows]


def allocation_row(op: Allocation, digits: int) -> Row:
    name, what = "mbarriers", ""
    if isinstance(op, ops.Buffer):
        parts = [f"{' x '.join(map(str, op.layout.shape))} {types.dtype_of(op.result.type)}"]
        parts += [_count(ring_of(op).stages, "stage")] if isinstance(op, ops.RingBuffer) else []
        parts += ["one for each warp"] if isinstance(op, ops.Shared) and op.per_warp else []
        parts += ["this block's part of the cluster's"] if isinstance(op, ops.ClusterShared) else []
        parts += [f"{op.layout.swizzle}-byte swizzle"] if op.layout.swizzle else []
        name, what = op.label or "buffer", ", ".join(parts)
    elif isinstance(op, ops.Ring):
        what = "a full and an empty one for each stage"
    elif not isinstance(op, ops.Mbarrier):
        name, what = "address", "of tensor memory"
    return f"{op.offset:{digits}} to {op.offset + size_of(op):{digits}}", name, what, _line(op)


def columns_row(op: ops.TensorBuffer) -> Row:
    columns, shape = columns_of(op), " x ".join(map(str, types.shape_of(op.result.type)))
    what = f"{shape} {types.dtype_of(op.result.type)}{', in each slot' * (op.ring is not None)}"
    return f"{columns.start:3} to {columns.stop:3}", op.label or "buffer", what, _line(op)


def _ring(use: RingUse, names: Names) -> list[str]:
    if check_counts(use, names, seeks_witness=False):
        counts = "puts and takes are proved equal in number"
    elif use.ring.closable:
        counts = "undecided whether puts and takes are equal in number; spare slots are dropped, a spare take traps"
    else:
        counts = "undecided whether puts and takes are equal in number; if it hangs, debug=True names the wait"
    stages, putters, takers = use.ring.stages, _count(use.putters, "warp"), _count(use.takers, "warp")
    blocks = f" of {use.blocks} blocks" if use.blocks > 1 else ""
    return [
        f"{use.name} ({_line(use.ring)}): {_count(stages, 'slot')}, filled by {putters} and freed by {takers}{blocks}",
        _INDENT + counts,
    ]


def outline_rows(block: ir.Block) -> list[Row]:
    """The steps in `block` under the roles, loops and branches that hold them. Unrolled code is listed once."""
    parts: Counter[tuple[Row, ...]] = Counter()
    for view in block:
        operation = view.operation
        if op := as_tile_op(operation):
            parts[tuple(_step(op))] += 1
        for index, nested in enumerate(blocks_of(operation)):
            rows = [(_INDENT + first, *rest) for first, *rest in outline_rows(nested)]
            if rows or operation.name == Role.OP_NAME:
                parts[((_heading(operation, index),), *rows)] += 1
    outline: list[Row] = []
    del parts[()]
    for ((first, *rest), *others), times in parts.items():
        outline += [(f"{first} (x{times})" if times > 1 else first, *rest), *others]
    return outline


def _heading(operation: ir.Operation, index: int) -> str:
    if operation.name == Role.OP_NAME:
        role = Role(operation)
        last = role.first_warp + role.warps - 1
        warps = f"warps {role.first_warp} to {last}" if role.warps > 1 else f"warp {last}"
        return f"role at {_line(role)}, {warps}{f', {role.registers} registers a thread' if role.registers else ''}:"
    kind = "loop"
    if operation.name == Branch.OP_NAME:
        branch = Branch(operation)
        kind = (("fast path", "fallback") if branch.slow_else else ("if", "else"))[index]
        kind = "previous tile's epilogue" if branch.overlapped else kind
    return f"{kind} at {line_of(operation.location)}:"


def _step(op: Op) -> list[Row]:
    if isinstance(op, ops.Wgmma) and op.fence:
        start = op.operation.location
        source = start if op.acc is None else op.acc.location
        reason: Reason | None = Reason(
            Event.at("its registers are last used", source), Event.at("an MMA starts", start)
        )
        name = "wgmma fence"
    elif isinstance(op, ops.RegisterAccess):
        what = f"{op.noun} uses the flag {name_of(root_of(op.tensor))}" if op.ordered else ""
        fences = ("release", "before", op.release), ("acquire", "after", op.acquire)
        return [(name, side, what, _line(op)) for name, side, is_made in fences if is_made]
    elif isinstance(op, ops.Sync) and not isinstance(op, _BOOKKEEPING):
        name, reason = _name(op) + ", tcgen05 fence" * getattr(op, "tensor", False), Reason.parse(op.reason)
        if reason is None:
            return [(name, "", op.reason or "written by hand", _line(op))]
    else:
        return []
    assert reason is not None
    return [(name, "after", *reason.first), ("", "before", *reason.second)]


def _name(op: ops.Sync) -> str:
    match op:
        case ops.Barrier():
            return f"{op.scope} barrier{', relaxed' * (op.order == 'relaxed')}"
        case ops.ProxyFence():
            return f"proxy fence, {op.space}"
        case ops.Wait() if Completion(op.until).queue not in COUNTED_QUEUES:
            return f"{_QUEUES[op.until]} wait"
        case ops.Wait():
            return f"{_QUEUES.get(op.until, op.until)} wait, {op.pending} pending"
        case ops.Arrive() if op.by_commit:
            return "arrive, by commit"
        case ops.ArriveKept():
            return "arrive, a slot late"
    return op.name.removeprefix("tile.").replace("_", " ")
