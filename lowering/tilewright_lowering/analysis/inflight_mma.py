"""The one model of asynchronous MMAs: which ops may run while one is in flight, and which must wait for it.

A `wgmma` writes its accumulator's registers until a wait covers it, so until then nothing may read or move them. They
stay in place when they are the accumulator of another MMA, and when a loop carries them like this:

    acc = for (acc):                 in flight across the back edge,
        acc = if c: wgmma(a, b, acc)     out of a branch that adds to it,
        if d: store(x)                   past code that leaves it alone,
        if e: store(acc)                 and past a branch that reads it, which waits by itself

The scheduler, the inference of waits, the verifier and the patterns all ask here.
"""

from collections import defaultdict
from dataclasses import dataclass, field

from mlir import ir

from tilewright_dialect import ops, types
from tilewright_dialect.definition import Op, as_tile_op, defining_op
from tilewright_dialect.structure import Branch, Loop, ancestors, blocks_of, is_within, nested_in, with_nested
from tilewright_lowering.analysis.dependence import statements, terminator, users
from tilewright_lowering.analysis.memory.views import same
from tilewright_lowering.remarks import Obstacle

Use = tuple[ir.Operation, int]  # an op and the number of one of its operands
_FIRST_CARRIED = 3  # the operands of `scf.for` start with its bounds and step


def _is_same_instruction(first: ops.Wgmma, second: ops.Wgmma) -> bool:
    """PTX orders two MMAs on the same registers only if they have the same shape."""
    return first.result.type == second.result.type and types.dtype_of(first.rhs.type) == types.dtype_of(second.rhs.type)


def _accumulates_onto(op: Op | None, earlier: ops.Wgmma) -> bool:
    return (
        isinstance(op, ops.Wgmma)
        and same(op.acc, earlier.result)
        and len(users(earlier.result)) == 1
        and op.operation.block == earlier.operation.block
        and _is_same_instruction(op, earlier)
    )


def continues_an_mma(op: ops.Wgmma) -> bool:
    """Whether no thread has touched any register of `op` since an earlier MMA began, so that it needs no fence."""
    earlier = defining_op(op.acc) if op.acc is not None else None
    if not isinstance(earlier, ops.Wgmma) or types.is_tile(op.lhs.type) or not _accumulates_onto(op, earlier):
        return False
    block = statements(op.operation.block)
    between = block[block.index(earlier.operation) : block.index(op.operation)]
    nested = (as_tile_op(each) for statement in between for each in with_nested(statement))
    return not any(isinstance(other, ops.Wait) and other.until == "mma" for other in nested)


@dataclass
class Accumulator:
    """Registers that `loop` carries in place, so that the MMAs which add to them may cross its back edge."""

    loop: ir.Operation
    values: set[ir.Value] = field(default_factory=set)  # each stands for those registers in its turn
    mmas: list[ops.Wgmma] = field(default_factory=list)
    in_place: set[Use] = field(default_factory=set)  # the uses that only pass them on
    overwrites: list[ir.Operation] = field(default_factory=list)  # yields that put another value there


def _copied() -> Obstacle:
    cause = "two values of the accumulator are needed at once, so its registers are copied"
    return Obstacle(cause, "keep only its latest value, or read it before the dot that adds to it")


class _Tracer:
    """Follows one value that a loop carries round the loop."""

    def __init__(self, loop: ir.Operation) -> None:
        self.found = Accumulator(loop)

    def through_loop(self, loop: ir.Operation, index: int) -> ir.Value:
        body = Loop(loop).body
        last = self._through_block(body, body.arguments[index + 1])
        if self._position_of(last, terminator(body)) != index:
            cause = "the next iteration does not add to this accumulator in place"
            raise Obstacle(cause, "write the sum as acc = tw.dot(a, b, acc)")
        self.found.in_place.add((terminator(body), index))
        return loop.results[index]

    def _uses_in(self, operations: list[ir.Operation]) -> list[tuple[ir.Value, int]]:
        operands = ((value, index) for operation in operations for index, value in enumerate(operation.operands))
        return [(value, index) for value, index in operands if value in self.found.values]

    def _position_of(self, current: ir.Value, operation: ir.Operation) -> int | None:
        """Which operand of `operation` is `current`. No other may stand for the same registers."""
        uses = self._uses_in([operation])
        if len(uses) > 1 or any(value != current for value, _ in uses):
            raise _copied()
        return uses[0][1] if uses else None

    def _through_block(self, block: ir.Block, current: ir.Value) -> ir.Value:
        """Gives the value that stands for the registers at the end of `block`."""
        self.found.values.add(current)
        for operation in statements(block):
            if uses := self._uses_in(with_nested(operation)):
                if any(value != current for value, _ in uses):
                    raise _copied()
                self.found.values.add(current := self._through(operation, current))
        return current

    def _through(self, operation: ir.Operation, current: ir.Value) -> ir.Value:
        if isinstance(mma := as_tile_op(operation), ops.Wgmma) and same(mma.acc, current):
            return self._through_mma(mma, current)
        if operation.name == Branch.OP_NAME:
            return self._through_branch(operation, current)
        if operation.name == Loop.OP_NAME and (position := self._position_of(current, operation)) is not None:
            self.found.in_place.add((operation, position))
            return self.through_loop(operation, position - _FIRST_CARRIED)
        if operation.parent.name != Branch.OP_NAME:
            cause = "every iteration reads the accumulator"
            raise Obstacle(cause, "read it after the loop, or under an if that is seldom taken")
        return current

    def _through_mma(self, mma: ops.Wgmma, current: ir.Value) -> ir.Value:
        if types.is_tile(mma.lhs.type):
            cause = "its first operand is in registers, which the next iteration overwrites"
            raise Obstacle(cause, "pass that operand as it was loaded, with no arithmetic on it")
        if not all(_is_same_instruction(mma, other) for other in self.found.mmas):
            cause = "dots of different types add to the same accumulator"
            raise Obstacle(cause, "give each type an accumulator of its own")
        self.found.mmas.append(mma)
        self.found.in_place.add((mma.operation, len(mma.operation.operands) - 1))
        return mma.result

    def _through_branch(self, branch: ir.Operation, current: ir.Value) -> ir.Value:
        ends = {terminator(side): self._through_block(side, current) for side in blocks_of(branch)}
        yielded = {end: index for end, last in ends.items() if (index := self._position_of(last, end)) is not None}
        if not yielded and all(last == current for last in ends.values()):
            return current
        if len(indices := set(yielded.values())) != 1:
            raise _copied()
        self.found.in_place |= set(yielded.items())
        [index] = indices
        for end in (end for end in ends if end not in yielded):
            source = defining_op(end.operands[index])
            is_computed = isinstance(source, ops.Binary | ops.Fma) and source.operation.block == end.block
            if not is_computed and not isinstance(source, ops.Splat):  # ptxas would serialise the MMAs
                raise Obstacle("a branch replaces the accumulator", "only scale it, add to it or clear it there")
            self.found.overwrites.append(end)
        return branch.results[index]


class InFlight:
    """For the MMAs in `block`, at any depth."""

    def __init__(self, block: ir.Block) -> None:
        operations = nested_in(block)
        self.mmas = [ops.Wgmma(operation) for operation in operations if operation.name == ops.Wgmma.name]
        self.obstacles: dict[ir.Operation, Obstacle] = {}  # for an MMA that adds to what its loop carries
        self.seeds: dict[ir.Operation, set[ir.Value]] = defaultdict(set)  # what a loop's accumulators start from
        self._accumulators: dict[ir.Value, Accumulator] = {}
        self._overwritten: dict[ir.Operation, list[ops.Wgmma]] = defaultdict(list)
        self._results_read: dict[ir.Operation, list[ir.Value]] = defaultdict(list)
        self._inside: dict[ir.Operation, list[ops.Wgmma]] = defaultdict(list)
        for mma in self.mmas:
            for parent in ancestors(mma.operation):
                self._inside[parent].append(mma)
        for loop in (each for each in operations if each.name == Loop.OP_NAME and each in self._inside):
            for index, result in enumerate(loop.results):
                if types.is_tile(result.type) and result not in self._accumulators:
                    self._trace(loop, index)
        for mma in self.mmas:
            for use in mma.result.uses if mma.result not in self._accumulators else ():
                if not _accumulates_onto(as_tile_op(use.owner), mma):
                    around = (use.owner.operation, *ancestors(use.owner.operation))
                    reader = next(each for each in around if each.block == mma.operation.block)
                    self._results_read[reader].append(mma.result)

    def _trace(self, loop: ir.Operation, index: int) -> None:
        tracer = _Tracer(loop)
        try:
            tracer.found.values.add(tracer.through_loop(loop, index))
        except Obstacle as obstacle:
            for mma in self._inside[loop]:
                if mma.acc is not None and mma.acc in tracer.found.values:
                    self.obstacles[mma.operation] = obstacle.with_traceback(None)
        else:
            self._accumulators |= dict.fromkeys(tracer.found.values if tracer.found.mmas else (), tracer.found)
            self.seeds[loop] |= {loop.operands[_FIRST_CARRIED + index]} if tracer.found.mmas else set()
            for end in tracer.found.overwrites:
                self._overwritten[end] += tracer.found.mmas

    def crosses_back_edge(self, mma: ops.Wgmma, loop: ir.Operation) -> bool:
        """Whether `mma` may still run at the end of `loop`'s body, or of a branch in such a body."""
        accumulator = self._accumulators.get(mma.result)
        return accumulator is not None and is_within(loop, accumulator.loop)

    def may_be_running(self, value: ir.Value) -> bool:
        """Whether `value` stands for registers that a loop carries with MMAs in flight."""
        return value in self._accumulators

    def read_by(self, operation: ir.Operation) -> list[ir.Value]:
        """The values that MMAs write and `operation` reads. One that no loop carries is read on entering a region."""
        if not self.mmas:
            return []
        operands = enumerate(operation.operands)
        carried = [
            (index, value, self._accumulators[value]) for index, value in operands if value in self._accumulators
        ]
        read = [value for index, value, accumulator in carried if (operation, index) not in accumulator.in_place]
        return read + self._results_read.get(operation, [])

    def awaited_by(self, operation: ir.Operation) -> list[ir.Value]:
        """The results of the MMAs that must have ended before `operation` starts."""
        awaited = [mma for value in self.read_by(operation) for mma in self._writers(value)]
        if operation.name in ("scf.yield", "scf.condition"):
            inside = self._inside.get(operation.parent, ())
            awaited += [mma for mma in inside if not self.crosses_back_edge(mma, operation.parent)]
            awaited += self._overwritten.get(operation, ())
        elif operation in self._inside and operation.name != Branch.OP_NAME:
            awaited += [mma for mma in self.mmas if not self._runs_into(mma, operation)]
        return list(dict.fromkeys(mma.result for mma in awaited))

    def left_running_by(self, operation: ir.Operation) -> list[ops.Wgmma]:
        """The MMAs that `operation` starts and need not wait for."""
        if operation.name == ops.Wgmma.name:
            return [ops.Wgmma(operation)]
        return [mma for mma in self._inside.get(operation, ()) if self.crosses_back_edge(mma, operation)]

    def _writers(self, value: ir.Value) -> list[ops.Wgmma]:
        return self._accumulators[value].mmas if value in self._accumulators else [ops.Wgmma(value.owner.operation)]

    def _runs_into(self, mma: ops.Wgmma, loop: ir.Operation) -> bool:
        """A loop of MMAs starts with none in flight, but for those of a loop around it."""
        return self.crosses_back_edge(mma, loop) and self._accumulators[mma.result].loop != loop
