"""Reading an attribute."""

import functools
from types import FunctionType, ModuleType

import tilewright
from tilewright.language import advice, values
from tilewright.language.builtins.rings import Slot
from tilewright.language.builtins.tensors import Tensor
from tilewright.language.objects import cells
from tilewright.language.objects.heap import Heap
from tilewright.language.promotion import as_number
from tilewright.language.trace import Traced, error
from tilewright.language.values import Value


def of_the_language(owner: object, name: str) -> object:
    if as_number(owner) is not None and name in ("to", "bitcast"):
        owner = values.as_value(owner)
    if isinstance(owner, Slot):
        return owner[name]
    if isinstance(owner, Traced) and name not in owner.public:
        is_of_tiles = isinstance(owner, Tensor) and name in Value.public
        raise error(
            f"{owner!r} has no attribute '{name}'",
            cause=f"it has {', '.join(owner.public)}",
            remedy="read it with tw.load first" if is_of_tiles else advice.for_attribute(name, owner.public),
        )
    if isinstance(owner, Value) and name in values.REDUCTIONS:
        return functools.partial(getattr(tilewright, name), owner)  # so that a wrong argument is explained
    if owner is tilewright and not hasattr(owner, name):
        raise error(f"there is no tw.{name}", cause="the language has no such name", remedy=advice.for_function(name))
    return getattr(owner, name)


def _runs_code(owner: object, member: object, name: str) -> bool:
    kind = type(owner)
    getter = type(next((vars(base)[name] for base in kind.__mro__ if name in vars(base)), None))
    is_missing = member is None and name not in (cells.namespace_of(owner) or ())
    hooks = kind.__getattribute__, getattr(getter, "__get__", None), is_missing and getattr(kind, "__getattr__", None)
    return isinstance(member, property) or any(isinstance(hook, FunctionType) for hook in hooks)


def of_python(heap: Heap, owner: object, name: str) -> object:
    member = getattr(type(owner), name, None)
    found = heap.run(getattr, owner, name) if _runs_code(owner, member, name) else getattr(owner, name)
    if isinstance(found, cells.Unusable):
        raise found.error(f"the attribute '{name}'")
    if isinstance(owner, ModuleType) or (isinstance(member, functools.cached_property) and owner in heap.host):
        heap.adopt(name, found)  # it may have been made just now, and will stay
    return found
