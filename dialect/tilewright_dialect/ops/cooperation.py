"""Ops through which the blocks of a launch count one another and wait for one another."""

from mlir import ir

from tilewright_dialect import types
from tilewright_dialect.attribute_codecs import one_of
from tilewright_dialect.definition import Attribute, Op
from tilewright_dialect.effects import Scope
from tilewright_dialect.ops.memory import Atomic, Load

_ALWAYS_DEVICE = one_of(Scope.DEVICE.value), Scope.DEVICE.value


def _check_flags(op: Op, tensor: ir.Value, widths: tuple[int, ...] = (32, 64)) -> None:
    dtype = types.dtype_of(tensor.type)
    if not (types.is_global(tensor.type) and dtype.is_integer and dtype.bits in widths):
        raise op.error(
            f"{op.noun} needs integers of {' or '.join(map(str, widths))} bits in global memory",
            cause=f"it is given {types.describe(tensor.type)}",
            remedy="pass the kernel an int32 tensor of zeros for it",
        )


class Await(Load, name="await"):
    """As `tile.load` of a flag, but reads each element again until it is at least `fill`."""

    noun = "a wait"
    scope = Attribute(*_ALWAYS_DEVICE)

    def verify(self) -> None:
        _check_flags(self, self.source)
        super().verify()


class Counting(Atomic):
    scope = Attribute(*_ALWAYS_DEVICE)

    def infer(self) -> ir.Type:
        _check_flags(self, self.target, widths=(32,))
        if not types.is_scalar(self.value.type):
            raise self.error(
                f"{self.noun} uses one counter",
                cause=f"it is given {types.describe(self.value.type)}",
                remedy="give scalars as its coordinates and its count",
            )
        return self.value.type


class CountArrival(Counting, name="count_arrival"):
    """Adds one to a flag, or sets it back to zero if it has reached `value`. Gives what it held."""

    noun = "an arrival"


class GridBarrier(Counting, name="grid_barrier"):
    """Adds `value` to a flag, and waits until its top bit has changed. Gives what it held.

    Every block of the launch runs it, and their values add up to 2^31. So the flag is at once fit for the next one.
    """

    noun = "a grid barrier"


Waiting = Await | GridBarrier
