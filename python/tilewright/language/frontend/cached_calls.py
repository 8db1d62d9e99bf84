"""`functools.cache`. Only the kernel will know which calls hit, so the helper must not show whether it ran."""

from collections import deque
from collections.abc import Callable, Sequence
from typing import Any

from mlir import ir

from tilewright.language.objects import cells
from tilewright.language.objects.heap import Heap
from tilewright.language.objects.state import Snapshot
from tilewright.language.trace import active, error
from tilewright_dialect.definition import as_tile_op
from tilewright_dialect.errors import CompileError
from tilewright_dialect.structure import with_nested


def _refusal(cached: Any, cause: str) -> CompileError:
    name = getattr(cached, "__name__", "this helper")
    return error(f"the kernel cannot tell when the cache of {name} is hit", cause=cause, remedy="take the cache off it")


def guarded(heap: Heap, cached: Any, operands: Sequence[object], call: Callable[[], object]) -> object:
    """Under run-time control flow, a miss fills the cache for paths on which the call was never made."""
    if len(active().region.kinds) == 1:
        return call()
    before, size = Snapshot(heap, [cached, operands]), cached.cache_info().currsize
    result = call()
    if not before.is_unchanged():
        raise _refusal(cached, "it changes a variable or an object, under run-time control flow")
    if cached.cache_info().currsize > size and cells.first_traced([result]) is not None:
        raise _refusal(cached, "it gives a run-time value, under run-time control flow")
    return result


def inlined(heap: Heap, cached: Any, operands: Sequence[object], call: Callable[[], object]) -> object:
    """`call` inlines the helper, which so runs every time."""
    if cached.__wrapped__.__closure__ and cached not in heap.host:
        raise _refusal(cached, "it captures variables, which may have changed since an earlier call")
    block = ir.InsertionPoint.current.block
    before, earlier = Snapshot(heap, operands), {each.operation for each in block}
    result = call()
    added = (nested for each in block if each.operation not in earlier for nested in with_nested(each.operation))
    if not before.is_unchanged() or any(not op.is_pure for op in map(as_tile_op, added) if op):
        raise _refusal(cached, "it uses memory, or changes an object")
    if any(map(_is_mutable, cells.reachable([result], cells.is_code))):
        raise _refusal(cached, "it gives an object that its callers would share")
    return result


def _is_mutable(thing: object) -> bool:
    return isinstance(thing, list | dict | set | deque) or (cells.is_record(thing) and not cells.is_frozen(thing))
