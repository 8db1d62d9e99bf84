"""Atomics on the bits of a word."""

from typing import Any

from tilewright.language.builtins.accesses import Access, as_tensor, element_of
from tilewright.language.trace import builtin
from tilewright.language.values import Value
from tilewright_dialect import ops


def update(op: type[ops.Atomic], tensor: object, coords: object, mask: object, *operands: object) -> Value:
    target = as_tensor(tensor, f"the target of tw.{op.name.removeprefix('tile.')}")
    given = [element_of(each, target, "the value") for each in operands]
    access = Access.writing(target, coords, mask, *given)
    return access.result(op.build(*map(access.operand, given), access.view, access.coords))


@builtin
def atomic_and(tensor: Any, coords: Any, value: Any, *, mask: Any = None) -> Value:
    """As `store`, but keeps the bits that both the old and the new element have, atomically. Gives the old values."""
    return update(ops.AtomicAnd, tensor, coords, mask, value)


@builtin
def atomic_or(tensor: Any, coords: Any, value: Any, *, mask: Any = None) -> Value:
    """As `store`, but sets the bits of `value`, atomically. Gives the old values."""
    return update(ops.AtomicOr, tensor, coords, mask, value)


@builtin
def atomic_xor(tensor: Any, coords: Any, value: Any, *, mask: Any = None) -> Value:
    """As `store`, but flips the bits of `value`, atomically. Gives the old values."""
    return update(ops.AtomicXor, tensor, coords, mask, value)


@builtin
def atomic_exchange(tensor: Any, coords: Any, value: Any, *, mask: Any = None) -> Value:
    """As `store`, but gives the values that it replaces, each atomically."""
    return update(ops.AtomicExchange, tensor, coords, mask, value)


@builtin
def atomic_cas(tensor: Any, coords: Any, expected: Any, value: Any, *, mask: Any = None) -> Value:
    """Compare and swap: as `atomic_exchange`, but replaces only the elements that have the bits of `expected`."""
    return update(ops.AtomicCas, tensor, coords, mask, expected, value)
