"""Blocks that publish their stores to one another, through flags and counters in global memory."""

from typing import Any

from tilewright.language import static, values
from tilewright.language.builtins import grid
from tilewright.language.builtins.accesses import address, as_tensor, element_of, gathered_shape, written
from tilewright.language.builtins.tensors import Tensor
from tilewright.language.trace import builtin, current, error
from tilewright.language.values import Value
from tilewright_dialect import ops, types
from tilewright_dialect.effects import Scope

_TOP_BIT = 1 << 31


def _flags(thing: object, user: str) -> Tensor:
    tensor = as_tensor(thing, f"the first argument of tw.{user}")
    if tensor.is_shared or not tensor.dtype.is_integer or tensor.dtype.bits < 32:
        raise error(
            f"tw.{user} needs integers of 32 or 64 bits in global memory",
            cause=f"it is given {tensor!r}",
            remedy="pass the kernel an int32 tensor of zeros for it",
        )
    return tensor


def _count(thing: object, what: str) -> Value:
    if isinstance(thing, Value):
        return values.index(thing, what)
    return values.index(static.integer(thing, what, 1, _TOP_BIT - 1), what)


@builtin
def arrive(counters: Any, coords: Any, count: Any = None) -> Any:
    """Publishes all that this block has stored, and adds one to the counter at `coords`.

    With `count`, gives whether this is the last of that many arrivals. The last sees what all the others published,
    and sets the counter back to zero.
    """
    target = _flags(counters, "arrive")
    if count is None:
        one = written(1, target, coords)
        ops.AtomicAdd.build(one.handle, *address(target, coords, one.ndim), scope=Scope.DEVICE.value)
        return None
    last = (_count(count, "the count of arrivals") - 1).to(target.dtype)
    spread = written(last, target, coords)
    return Value.of(ops.CountArrival.build(spread.handle, *address(target, coords, spread.ndim))) == last


@builtin
def signal(flags: Any, coords: Any, value: Any = 1) -> None:
    """Publishes all that this block has stored, and then stores `value` at `coords`."""
    target = _flags(flags, "signal")
    data = written(value, target, coords)
    ops.Store.create(data.handle, *address(target, coords, data.ndim), scope=Scope.DEVICE.value)


@builtin
def wait(flags: Any, coords: Any, shape: Any = None, *, at_least: Any = 1) -> Value:
    """As `load`, but waits until each element is `at_least`. The block then sees what their writers published.

    Elements outside the tensor are not waited for, and give `at_least`. The kernel is launched cooperatively.
    """
    source = _flags(flags, "wait")
    is_integer = isinstance(at_least, Value) and at_least.dtype.is_integer
    least = element_of(at_least.to(source.dtype) if is_integer else at_least, source, "at_least")
    if least.shape:
        raise error("at_least must be a scalar", cause=f"it is {least!r}", remedy="wait for each value in turn")
    extents = gathered_shape(coords) if shape is None else static.shape(shape)
    view, places = address(source, coords, len(extents))
    return Value.of(ops.Await.build(view, least.handle, places, type=types.tile_type(extents, source.dtype)))


@builtin
def grid_barrier(counter: Any) -> None:
    """Waits for every block of the launch. Each then sees all that any has stored.

    It uses the first element of `counter`, which is zero before the first launch and needs no clearing after it.
    The kernel is launched cooperatively.
    """
    target = _flags(counter, "grid_barrier")
    if current().region.in_role:
        raise error(
            "a grid barrier cannot stand in a role",
            cause="it is for whole blocks, and the other roles would run on",
            remedy="put it before or after the roles, or count this role's blocks with tw.arrive and tw.wait",
        )
    others = grid.num_blocks(0) * grid.num_blocks(1) * grid.num_blocks(2) - 1
    is_first = grid.block_id(0) + grid.block_id(1) + grid.block_id(2) == 0
    share = values.select(is_first, _TOP_BIT - others, 1).to(target.dtype)
    ops.GridBarrier.build(share.handle, *address(target, (0,) * target.ndim, 0))
