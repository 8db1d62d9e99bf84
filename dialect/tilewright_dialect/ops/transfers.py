"""The asynchronous ways to move data, among which `tile-select-transfers` chooses."""

from mlir import ir

from tilewright_dialect import types
from tilewright_dialect.attribute_codecs import INT, INTS, MARK
from tilewright_dialect.definition import Attribute, Op, Result, operand, variadic
from tilewright_dialect.dtypes import BOOL
from tilewright_dialect.effects import NO_ACCESS, Completion, Proxy, reads, writes
from tilewright_dialect.kinds import FLAG, GLOBAL, INDEX, SHARED, SIGNAL
from tilewright_dialect.ops.memory import EVICTION, OutwardTransfer, Transfer
from tilewright_dialect.targets import Feature


class AsyncCopy(Transfer, name="async_copy"):
    """Starts a copy by `cp.async`, `vector` elements at a time. Elements outside `source` are written as zero."""

    internal = True
    source = operand(GLOBAL, reads(until=Completion.COPY_GROUP), at="coords")
    target = operand(SHARED, writes(until=Completion.COPY_GROUP))
    coords = variadic(INDEX)
    vector = Attribute(INT)
    evict = Attribute(EVICTION, "normal")

    def verify(self) -> None:
        super().verify()
        if (size := self.vector * types.dtype_of(self.source.type).itemsize) not in (4, 8, 16):
            raise self.error(
                f"cp.async cannot move {size} bytes", cause="it moves 4, 8 or 16", remedy="choose another vector"
            )


class TmaUsable(Op, name="tma_usable"):
    """Whether a tensor map can be made for `source`: it is not empty, nor beyond TMA's limits.

    The launch makes that of a kernel argument, and the kernel itself that of a reshaped, stepped or retyped view.
    """

    internal = True
    needs = Feature.TMA
    source = operand(GLOBAL, NO_ACCESS)
    result = Result(FLAG)

    def infer(self) -> ir.Type:
        return types.scalar_type(BOOL)


class SignallingLoad(Transfer):
    """One thread starts it, and its bytes complete on `signal`."""

    internal = True
    needs = Feature.TMA
    source = operand(GLOBAL, reads(Proxy.ASYNC, Completion.MBARRIER), at="coords")
    target = operand(SHARED, writes(Proxy.ASYNC, Completion.MBARRIER))
    signal = operand(SIGNAL)
    coords = variadic(INDEX)


class GroupedStore(OutwardTransfer):
    """It joins the open bulk group of the thread that starts it."""

    internal = True
    needs = Feature.TMA
    source = operand(SHARED, reads(Proxy.ASYNC, Completion.BULK_READ))
    target = operand(GLOBAL, writes(Proxy.ASYNC, Completion.BULK_GROUP), at="coords")
    coords = variadic(INDEX)


def _check_box(op: Transfer, box: tuple[int, ...]) -> None:
    shape = op.access_shape()
    if len(box) != len(shape) or not all(1 <= b <= 256 and n % b == 0 for n, b in zip(shape, box, strict=True)):
        raise op.error(
            "the box does not tile the buffer",
            cause=f"the buffer has shape {shape}, and the box is {box}",
            remedy="use extents up to 256 that divide the buffer's",
        )


class TmaLoad(SignallingLoad, name="tma_load"):
    """Starts filling `target` by TMA, one `box` at a time. With `multicast`, each block fetches a share for all."""

    box = Attribute(INTS)
    multicast = Attribute(MARK, False)
    evict = Attribute(EVICTION, "normal")

    def verify(self) -> None:
        super().verify()
        _check_box(self, self.box)


class TmaStore(GroupedStore, name="tma_store"):
    """Starts writing `source` by TMA, one `box` at a time, or with `accumulate` adding it."""

    box = Attribute(INTS)

    def verify(self) -> None:
        super().verify()
        _check_box(self, self.box)


class BulkLoad(SignallingLoad, name="bulk_load"):
    """Starts filling the one row of `target` with a plain bulk copy. The row lies inside `source`, 16-byte aligned."""


class BulkStore(GroupedStore, name="bulk_store"):
    """Starts writing each row of `source` with a plain bulk copy.

    Rows may be scattered, and those out of range are dropped; along a row, all lies inside `target`, 16-byte aligned.
    """
