"""What the schedule gives up, one thing at a time, when a kernel does not fit a block.

The passes first choose for speed. If allocation then runs short, the kernel is scheduled again with more economies in
its `tile.economies`. So only what the author asked for can make a kernel too large.
"""

from collections.abc import Callable, Sequence
from enum import StrEnum, auto

from mlir import ir

from tilewright_dialect import ops
from tilewright_dialect.errors import CompileError
from tilewright_dialect.structure import Kernel, Loop, loops_around, nested_in
from tilewright_lowering import remarks

_DOTS = ops.Dot.name, ops.DotScaled.name


class Economy(StrEnum):
    """`_LOSSES` says what each gives up."""

    ONLY_HINTED_PIPELINING = auto()
    SHARED_RINGS = auto()
    NO_OPTIONAL_BUFFERS = auto()
    NO_PRODUCER = auto()
    LHS_IN_REGISTERS = auto()
    SLICED_DOTS = auto()
    INNERMOST_PIPELINING = auto()
    NO_LOAD_MBARRIERS = auto()
    FULL_TENSOR_COLUMNS = auto()
    NO_WGMMA = auto()

    def is_made_in(self, kernel: Kernel) -> bool:
        return self in kernel.economies.split()


_LOSSES = {
    Economy.ONLY_HINTED_PIPELINING: "a loop with no `stages` is not pipelined",
    Economy.SHARED_RINGS: "pipelined loops with like loads take turns at one ring",
    Economy.NO_OPTIONAL_BUFFERS: "stores go straight from registers, without staging",
    Economy.NO_PRODUCER: "no producer warp: each pipelined loop fills its own buffers, and frees them when it ends",
    Economy.LHS_IN_REGISTERS: "the left operands of dots stay in registers",
    Economy.SLICED_DOTS: "the operands of dots pass through shared memory a slice of K at a time",
    Economy.INNERMOST_PIPELINING: "a loop around a pipelined loop does not prefetch",
    Economy.NO_LOAD_MBARRIERS: "loads outside rings use cp.async, which needs no mbarrier, in place of TMA",
    Economy.FULL_TENSOR_COLUMNS: "accumulators with block scales, or with blocks of 64 rows, stay in registers",
    Economy.NO_WGMMA: "dots use mma.sync, whose accumulator can be spilled, in place of wgmma",
}
# Those that may make up for each shortage, the cheapest first.
FOR_SHARED_MEMORY = (
    Economy.ONLY_HINTED_PIPELINING,
    Economy.SHARED_RINGS,
    Economy.NO_OPTIONAL_BUFFERS,
    Economy.NO_PRODUCER,
    Economy.LHS_IN_REGISTERS,
    Economy.SLICED_DOTS,
    Economy.INNERMOST_PIPELINING,
    Economy.NO_LOAD_MBARRIERS,
)
FOR_TENSOR_MEMORY = (Economy.FULL_TENSOR_COLUMNS,)
FOR_REGISTERS = (Economy.ONLY_HINTED_PIPELINING, Economy.NO_PRODUCER, Economy.NO_WGMMA)


class Shortage(CompileError):
    """The kernel, as it is scheduled, needs more of something than a block has."""

    economies: Sequence[Economy] = ()

    @staticmethod
    def of(error: CompileError, economies: Sequence[Economy]) -> "Shortage":
        """`economies` are those that may help."""
        shortage = Shortage(*error.args)
        shortage.economies = economies
        return shortage


def fit(module: ir.Module, schedule: Callable[[], None]) -> None:
    """Runs `schedule`, which changes `module` in place, with as few economies as let its kernels fit."""
    originals = [Kernel(kernel.operation.clone(ip=False)) for kernel in Kernel.all_in(module.operation)]
    shortage = _shortage_in(schedule, keeps_remarks=True)
    if shortage is None:
        return

    def attempt(economies: list[Economy]) -> Shortage | None:
        _start_again(module, originals, economies)
        return _shortage_in(schedule, keeps_remarks=False)

    first, made = shortage, list[Economy]()
    while shortage:
        untried = [each for each in shortage.economies if each not in made]
        if not (useful := [each for each in untried if any(_may_help(each, kernel) for kernel in originals)]):
            raise CompileError(*shortage.args)
        made.append(useful[0])
        shortage = attempt(made)
    for economy in reversed(made[:-1]):  # the last was needed, and may have made others needless
        if not attempt(fewer := [each for each in made if each is not economy]):
            made = fewer
    _start_again(module, originals, made)
    schedule()
    with module.context:
        for economy in made:
            remarks.missed(ir.Location.file(*first.where), _LOSSES[economy], cause=first.cause, remedy=first.remedy)


def _shortage_in(schedule: Callable[[], None], keeps_remarks: bool) -> Shortage | None:
    with remarks.collected() as found:
        try:
            schedule()
        except Shortage as shortage:
            found.clear()
            return Shortage.of(shortage, shortage.economies)  # without the traceback, whose ops are about to be erased
        if not keeps_remarks:
            found.clear()
    return None


def _start_again(module: ir.Module, originals: list[Kernel], economies: list[Economy]) -> None:
    for kernel in Kernel.all_in(module.operation):
        kernel.operation.erase()
    with module.context, ir.InsertionPoint(module.body):
        for original in originals:
            Kernel(original.operation.clone()).economies = " ".join([*original.economies.split(), *economies])


def _may_help(economy: Economy, kernel: Kernel) -> bool:
    """Spares a kernel that is simply too large the attempts that would change nothing."""
    operations = nested_in(kernel.body)
    pipelined = [each for each in operations if each.name == Loop.OP_NAME and Loop(each).stages > 1]
    match economy:
        case Economy.ONLY_HINTED_PIPELINING:
            loops = (loop for each in operations if each.name in _DOTS for loop in loops_around(each)[:1])
            return not kernel.roles and any(loop.name == Loop.OP_NAME and not Loop(loop).stages for loop in loops)
        case Economy.NO_LOAD_MBARRIERS:
            return len(pipelined) > 1
        case Economy.SHARED_RINGS:
            return len(pipelined) > 1 and not kernel.roles
        case Economy.NO_PRODUCER:
            return bool(pipelined) and not kernel.roles
        case Economy.INNERMOST_PIPELINING:
            return any(outer in pipelined for loop in pipelined for outer in loops_around(loop))
        case Economy.LHS_IN_REGISTERS | Economy.SLICED_DOTS:
            return any(each.name == ops.Dot.name for each in operations)
    return True
