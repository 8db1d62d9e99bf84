"""Atomics on the bits of a word."""

from typing import Any

from tilewright.language.builtins.accesses import address, as_tensor, written
from tilewright.language.trace import builtin
from tilewright.language.values import Value
from tilewright_dialect import ops


def _update(op: type[ops.WordAtomic], tensor: object, coords: object, *operands: object) -> Value:
    target = as_tensor(tensor, f"the target of tw.{op.name.removeprefix('tile.')}")
    given = [written(each, target, coords) for each in operands]
    shape = max((each.shape for each in given), key=len)
    handles = [(each if each.shape else each.broadcast_to(shape)).handle for each in given]
    return Value.of(op.build(*handles, *address(target, coords, len(shape))))


@builtin
def atomic_and(tensor: Any, coords: Any, value: Any) -> Value:
    """As `store`, but keeps the bits that both the old and the new element have, atomically. Gives the old values."""
    return _update(ops.AtomicAnd, tensor, coords, value)


@builtin
def atomic_or(tensor: Any, coords: Any, value: Any) -> Value:
    """As `store`, but sets the bits of `value`, atomically. Gives the old values."""
    return _update(ops.AtomicOr, tensor, coords, value)


@builtin
def atomic_xor(tensor: Any, coords: Any, value: Any) -> Value:
    """As `store`, but flips the bits of `value`, atomically. Gives the old values."""
    return _update(ops.AtomicXor, tensor, coords, value)


@builtin
def atomic_exchange(tensor: Any, coords: Any, value: Any) -> Value:
    """As `store`, but gives the values that it replaces, each atomically."""
    return _update(ops.AtomicExchange, tensor, coords, value)


@builtin
def atomic_cas(tensor: Any, coords: Any, expected: Any, value: Any) -> Value:
    """Compare and swap: as `atomic_exchange`, but replaces only the elements that have the bits of `expected`."""
    return _update(ops.AtomicCas, tensor, coords, expected, value)
