"""Rings: queues of shared buffers through which roles hand data over."""

from mlir import ir

from tilewright_dialect import types
from tilewright_dialect.attribute_codecs import INT, MARK, TEXT
from tilewright_dialect.definition import Attribute, Op, Result, defining_op, operand
from tilewright_dialect.effects import NO_ACCESS
from tilewright_dialect.kinds import ON_CHIP, RING, SLOT
from tilewright_dialect.ops.memory import Buffer
from tilewright_dialect.ops.tensor_memory import TensorBuffer
from tilewright_dialect.structure import MAX_STAGES, loops_around


class Ring(Op, name="ring"):
    """A queue of `stages` slots. Every role that takes from it sees every slot that was put, in order.

    A ring is made once for each block, wherever it stands, so it carries on across the iterations of a loop.
    Passes mark it `drained` if its taker only sends the slots on, so that nobody minds when they are put.
    They set `elastic` to the most stages that it may be given, if the number is theirs to choose.
    They mark it `closable` if puts and takes may differ in number: its putters then signal when they have ended,
    takers that end first free the remaining slots unread, and a take that no put will serve ends the kernel.
    """

    unique = True
    stages = Attribute(INT)
    label = Attribute(TEXT, "")
    offset = Attribute(INT, -1)  # of its mbarriers
    drained = Attribute(MARK, False)
    elastic = Attribute(INT, 0)
    closable = Attribute(MARK, False)
    result = Result(RING)

    @property
    def mbarriers(self) -> int:
        """A `full` one for each stage, then an `empty` one for each, then perhaps one that closes the ring."""
        return 2 * self.stages + self.closable

    def infer(self) -> ir.Type:
        if not 1 <= self.stages <= MAX_STAGES:
            raise self.error(
                f"a ring cannot have {self.stages} stages",
                cause=f"the limit is 1 to {MAX_STAGES}",
                remedy="use 2 to 5 for most kernels",
            )
        return types.handle_type("ring")


class RingBuffer(Buffer, name="ring_buffer"):
    """Gives every slot of `ring` a buffer of the result's type. It is reached only through `tile.slot_buffer`."""

    ring = operand(RING)

    def verify(self) -> None:
        super().verify()
        for use in self.result.uses:
            if use.owner.name != SlotBuffer.name:
                raise self.error(
                    "a ring's buffer is used outside a slot",
                    cause=f"{use.owner.name} uses it directly",
                    remedy="reach it through tile.slot_buffer, between a put or take and its release",
                )


class Acquire(Op):
    ordered = True
    ring = operand(RING)
    result = Result(SLOT)

    def infer(self) -> ir.Type:
        return types.handle_type("slot")


class Put(Acquire, name="put"):
    """The next slot to fill, once every taker has released it."""


class Take(Acquire, name="take"):
    """The next slot to read, once it is filled."""


class SlotBuffer(Op, name="slot_buffer"):
    """The copy of a ring's `buffer` that belongs to `slot`."""

    slot = operand(SLOT)
    buffer = operand(ON_CHIP, NO_ACCESS)
    result = Result(ON_CHIP)

    def infer(self) -> ir.Type:
        acquire, buffer = defining_op(self.slot), defining_op(self.buffer)
        rings = list(buffer.operation.operands) if isinstance(buffer, RingBuffer | TensorBuffer) else []
        if not (isinstance(acquire, Acquire) and acquire.ring in rings):
            raise self.error(
                "the buffer does not belong to the slot's ring",
                remedy="pass a tile.ring_buffer of the ring that the slot was put to or taken from",
            )
        return self.buffer.type


class Release(Op, name="release"):
    """Hands `slot` to the other side, once every access to it is over. It stands in the block of its put or take.

    It also orders the role's earlier accesses to global memory before what the other side does once it has the slot.
    The scheduler marks a taker's `late` to hand the slot over an iteration later, so that an MMA may go on reading it.
    """

    ordered = True
    slot = operand(SLOT)
    late = Attribute(MARK, False)

    def verify(self) -> None:
        if self.late and not (isinstance(defining_op(self.slot), Take) and loops_around(self.operation)):
            raise self.error("only a slot that is taken in a loop can be released late", remedy="remove `late`")
