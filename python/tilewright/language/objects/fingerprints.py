"""Tells whether an object has changed, whatever its type: a set, an array, an iterator or a random generator."""

import functools
import gc
import inspect
import io
import pickle
import sys
from collections.abc import Iterable, Iterator, Mapping
from types import BuiltinFunctionType, FunctionType, GeneratorType, MethodType, ModuleType
from typing import Any

from tilewright.language.frontend.source import belongs_to_author
from tilewright.language.objects import cells
from tilewright.language.objects.cells import Cells
from tilewright.language.trace import Traced

_FUNCTIONS = (FunctionType, MethodType, BuiltinFunctionType, cells.CACHED_FUNCTION, functools.partial)
# These only refer to other objects, and always to the same ones.
_REFERRERS = (*_FUNCTIONS, tuple, frozenset, slice, property, staticmethod, classmethod, functools.cached_property)


class Stepping(cells.Holder):
    """An iterator of the interpreter's own."""

    position: int = 0


class _StatePickler(pickle.Pickler):
    """Writes one object's own state, and of the objects that it refers to only their identities."""

    def __init__(self, file: io.BytesIO, others: Iterable[object]) -> None:
        super().__init__(file, pickle.HIGHEST_PROTOCOL)
        self.fast = True  # equal states then give equal bytes
        self._others = set(map(id, others))

    def persistent_id(self, thing: object) -> int | None:
        is_other = id(thing) in self._others or isinstance(thing, type | FunctionType | ModuleType | Traced)
        return id(thing) if is_other else None


def _hidden_state(thing: Any, referents: list[object]) -> object:
    """What `thing` keeps other than as references, such as a position or raw bytes."""
    if isinstance(thing, GeneratorType):
        return thing.gi_frame and thing.gi_frame.f_lasti
    if isinstance(thing, memoryview):
        return thing.tobytes()
    if isinstance(thing, io.IOBase):
        is_input = thing not in (sys.stdout, sys.stderr) and not thing.closed and thing.readable() and thing.seekable()
        return is_input and thing.tell()
    if torch := sys.modules.get("torch"):
        if isinstance(thing, torch.Tensor):
            return thing.is_inference() or thing._version
        if isinstance(thing, torch.Generator):
            return thing.get_state().numpy().tobytes()
    file = io.BytesIO()
    try:
        _StatePickler(file, referents).dump(thing)
    except Exception:  # an iterator that will not say where it stands must be taken to have moved
        return object() if isinstance(thing, Iterator) else None
    return file.getvalue()


def is_opaque(thing: object) -> bool:
    """Whether `thing` may have state that lies in no cell."""
    if isinstance(thing, type):
        return belongs_to_author(thing)
    if isinstance(thing, cells.Holder):
        return isinstance(thing, Stepping)
    if cells.is_atom(thing) or isinstance(thing, _REFERRERS) or inspect.isdatadescriptor(thing):
        return False
    return cells.is_frozen(thing) if cells.is_record(thing) else not cells.is_container(thing)


class Fingerprint:
    """The state of one object, not counting that of the objects which it holds.

    With `names`, the object is a module, its dict, a class or a record, and only those attributes count.
    """

    def __init__(self, thing: object, names: Iterable[str] | None = None) -> None:
        self.thing = thing
        self._names = None if names is None else frozenset(names)
        self._referents, self._hidden = self._read()  # the referents are kept, so that their ids are not reused

    def _read(self) -> tuple[list[object], Any]:
        thing = self.thing
        if isinstance(thing, Stepping):
            return [], thing.position
        if cells.is_container(thing) and self._names is None:
            held = cells.cells_of(thing)
            return list(held.values()), list(held)
        if isinstance(thing, type | ModuleType | dict) or cells.is_record(thing):
            held = named_attributes(thing, self._names)
            cached = cells.members(thing, functools.cached_property)
            names = sorted(name for name in held if name not in cached and not isinstance(held[name], ModuleType))
            return [held[name] for name in names], names
        if isinstance(thing, GeneratorType):
            _ = thing.gi_frame  # which is made when first asked for, and is a referent from then on
        referents = [*(cells.namespace_of(thing) or {}).values(), *gc.get_referents(thing)]
        return referents, _hidden_state(thing, referents)

    @property
    def size(self) -> int:
        """Roughly, in words."""
        return 16 + len(self._referents) + (len(self._hidden) // 8 if isinstance(self._hidden, bytes) else 0)

    def cells(self) -> Cells:
        """What the object held, if it is a container."""
        return dict(zip(self._hidden, self._referents, strict=True))

    def has_changed(self) -> bool:
        referents, hidden = self._read()
        return hidden != self._hidden or list(map(id, referents)) != list(map(id, self._referents))


def named_attributes(owner: object, names: frozenset[str] | set[str] | None) -> dict[str, object]:
    """The attributes that a module, a class or a record itself has, among `names`."""
    if isinstance(owner, type | ModuleType):
        held: Mapping[str, object] = vars(owner)
    else:
        held = owner if isinstance(owner, dict) else cells.attributes_of(owner)
    if names is None:
        return {name: member for name, member in held.items() if name != "__slotnames__"}  # which `copy` adds
    return {name: held[name] for name in held.keys() & names}
