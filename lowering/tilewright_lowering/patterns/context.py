"""The registry of patterns, and what they share while one kernel is lowered."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeVar

from mlir import ir
from mlir.dialects import llvm, nvvm

from tilewright_dialect import ops, types
from tilewright_dialect.definition import Op, as_tile_op
from tilewright_dialect.layouts.register_layout import Layout, digit_values
from tilewright_dialect.locations import without_callers
from tilewright_dialect.structure import Kernel, Role
from tilewright_dialect.targets import WARP_SIZE, Feature
from tilewright_lowering.analysis.inflight_mma import InFlight
from tilewright_lowering.analysis.layouts import assigned_layout
from tilewright_lowering.analysis.memory.views import tile_ops
from tilewright_lowering.analysis.scalars.ranges import IntegerRanges
from tilewright_lowering.interface import Options, TensorMap
from tilewright_lowering.internal_errors import working_on
from tilewright_lowering.patterns.emit import inline_ptx
from tilewright_lowering.patterns.emit.emitter import Emitter, Flag
from tilewright_lowering.patterns.emit.integers import Int, Number, equal

P = TypeVar("P", bound=Callable[..., Any])
ALL_LANES = -1

_PATTERNS: dict[type | str, list[tuple[Feature, Callable[[Any, "Context"], Any]]]] = {}


def pattern(*sources: type[Op] | str, when: Feature = Feature.NONE) -> Callable[[P], P]:
    """Registers the lowering of `tile` op classes, or of other ops by name. The first that the target can use wins.

    A pattern returns what stands for the op's result: registers for a scalar or tile, any object otherwise.
    For an op with several results, it returns a list of those.
    """

    def register(lower: P) -> P:
        for source in sources:
            _PATTERNS.setdefault(source, []).append((when, lower))
        return lower

    return register


@dataclass(frozen=True)
class Threads:
    """Those that carry out an op together: a role, or one warp of it."""

    lane: Number
    warp: Number
    warps: int

    @property
    def index(self) -> Number:
        return self.warp * WARP_SIZE + self.lane

    @property
    def count(self) -> int:
        return self.warps * WARP_SIZE


class Context:
    def __init__(self, kernel: Kernel, function: ir.Operation, options: Options) -> None:
        self.kernel, self.function, self.options, self.target = kernel, function, options, options.target
        self.e = Emitter(function.regions[0].blocks[0])
        self.ranges = IntegerRanges()
        self.lowered: dict[ir.Value, Any] = {}
        self.tensor_maps: dict[TensorMap, ir.Value] = {}
        self.usable_maps: ir.Value | None = None
        self.in_flight = InFlight(kernel.body)
        self.settled: dict[ir.Value, list[ir.Value]] = {}  # MMA results that have been read, and their registers before
        self.tensor_pool: ops.TensorPool | None = None
        self.tensor_base: Int | None = None
        self.role: Role | None = None
        self.block = self.threads = Threads(0, 0, 1)
        self.is_slow_path = False
        self.is_past_the_first_step = False  # of a mainloop whose first iteration has been peeled
        self._declared: set[str] = set()

    def lower(self, operations: list[ir.Operation]) -> None:
        """Those of one block."""
        outer = dict(self.settled)
        for operation in operations:
            op = as_tile_op(operation)
            candidates = [
                entry for key in (type(op).__mro__ if op else [operation.name]) for entry in _PATTERNS.get(key, ())
            ]
            lower = next((lower for feature, lower in candidates if self.target.has(feature)), None)
            if lower is None:
                assert op is not None
                raise op.error(
                    f"{op.name} cannot be lowered as it is", remedy="run the passes of --tile-to-synced first"
                )
            with without_callers(operation.location), working_on(operation.location):
                self._settle_operands(operation)
                result = lower(op or operation, self)
            if op and op.result_kind:
                self.lowered[operation.result] = result
            elif op and op.results_fields:
                self.lowered |= zip(operation.results, result, strict=True)
        self.lowered |= {value: registers for value, registers in self.settled.items() if value not in outer}
        self.settled = outer

    def _settle_operands(self, operation: ir.Operation) -> None:
        """Pins an MMA's result behind the wait that precedes its first reader, or LLVM might move that reader up."""
        for value in self.in_flight.read_by(operation):
            if value not in self.settled:
                self.settled[value] = self.registers(value)
                self.lowered[value] = inline_ptx.pinned(self.e, self.registers(value))

    @cached_property
    def has_mmas(self) -> bool:
        return any(isinstance(op, ops.MatrixMultiply | ops.AnyTensorMma) for op in tile_ops(self.kernel.body))

    def registers(self, value: ir.Value) -> list[ir.Value]:
        return self.lowered[value]

    def scalar(self, value: ir.Value) -> ir.Value:
        return self.lowered[value][0]

    def integer(self, value: ir.Value) -> Number:
        """An int64 scalar, with what is known of it."""
        low, high = self.ranges.bounds(value)
        return low if low == high else Int(self.e, self.scalar(value), 64, low, high, self.ranges.factor(value))

    def layout(self, value: ir.Value, rank: int = 0) -> Layout:
        return assigned_layout(value) if types.is_tile(value.type) else Layout.uniform(self.threads.warps, rank)

    def team(self, per_warp: bool = False, is_unhoisted: bool = False) -> Threads:
        """Rarely run code gets a lane number of its own, or its addresses would be hoisted and hold registers."""
        lane = self.threads.lane
        if (per_warp or is_unhoisted or self.is_slow_path) and isinstance(lane, Int):
            lane = Int(self.e, inline_ptx.opaque(self.e, lane.value), 32, 0, WARP_SIZE - 1)
        return Threads(lane, 0, 1) if per_warp else Threads(lane, self.threads.warp, self.threads.warps)

    def holds_first_copy(self, layout: Layout, team: Threads) -> Flag:
        digits = digit_values(layout.lanes, team.lane) + digit_values(layout.warps, team.warp)
        return self.e.all(*(equal(value, 0) for digit, value in digits if digit.axis is None))

    def as_leader(self, body: Callable[[], object], per_warp: bool = False) -> None:
        """Runs `body` in one thread of the role, or of each warp; always the same one."""

        def elect() -> None:
            has_elect = self.target.has(Feature.TMA)
            self.e.when(nvvm.elect_sync(self.e.i1) if has_elect else equal(self.threads.lane, 0), body)
            inline_ptx.rejoin(self.e)

        self.e.when(per_warp or equal(self.threads.warp, 0), elect)

    def special(self, name: str, low: int, high: int) -> Int:
        return Int(self.e, self.e.pure(f"nvvm.read.ptx.sreg.{name}", self.e.i32), 32, low, high)

    def call(self, name: str, result: ir.Type | None, *operands: ir.Value) -> ir.Operation:
        """Calls a function of libdevice or of the driver."""
        if name not in self._declared:
            self._declared.add(name)
            signature = f"!llvm.func<{result or 'void'} ({', '.join(str(operand.type) for operand in operands)})>"
            with ir.InsertionPoint(self.function), ir.Location.unknown():
                llvm.LLVMFuncOp(name, ir.TypeAttr.get(self.e.type(signature)))
        attributes = {"callee": ir.FlatSymbolRefAttr.get(name), **self.e.call_form(operands)}
        return ir.Operation.create("llvm.call", [result] if result else [], list(operands), attributes).operation

    @property
    def uses_libdevice(self) -> bool:
        return any(name.startswith("__nv_") for name in self._declared)

    def text(self, content: str) -> ir.Value:
        """A pointer to a C string."""
        name, data = f"tilewright_text_{len(self._declared)}", content.encode(errors="replace") + b"\0"
        self._declared.add(name)
        with ir.InsertionPoint(self.function), ir.Location.unknown():
            type_, linkage = self.e.type(f"!llvm.array<{len(data)} x i8>"), self.e.attribute("#llvm.linkage<internal>")
            llvm.GlobalOp(type_, name, linkage, constant=True, value=ir.StringAttr.get(data))
        return llvm.mlir_addressof(self.e.type("!llvm.ptr"), name)
