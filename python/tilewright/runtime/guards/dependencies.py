"""Finds all that a kernel can read from Python while it is compiled, and writes a guard for each such thing.

The search follows bytecode, and not the front end, since Python itself runs the helpers that are given only constants.
A read such as `config.tiles[0]` is guarded as it stands. What it gives may then be used in any way, and so is watched
whole: a container's items, an object's attributes, and what a function reads in turn. Of a class or a module, only the
members are watched that some reachable code names.

A guard too many costs a translation, which finds the same IR and compiles nothing. One too few would run stale code.
"""

import argparse
import array
import builtins
import collections
import contextlib
import contextvars
import enum
import functools
import importlib.util
import inspect
import keyword
import os
import sys
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from pathlib import PurePath
from types import BuiltinMethodType, FunctionType, MappingProxyType, MethodType, ModuleType, SimpleNamespace
from typing import TYPE_CHECKING, Any, NamedTuple

from tilewright.runtime.guards.bytecode import Item, Step, reads_of
from tilewright.runtime.guards.checks import Expression, Guard, Guards, are_same, differs, is_same
from tilewright.runtime.guards.constants import frozen_fields, key_of

if TYPE_CHECKING:
    import numpy as np
    from torch import Tensor

_OWN_PACKAGES = {"tilewright", "tilewright_dialect", "tilewright_lowering"}
# Their code, like the standard library's, is taken never to change. What their objects hold is still watched.
_FIXED_PACKAGES = _OWN_PACKAGES | {"numpy", "torch", "ml_dtypes", "mlir"}
_INSTALLED = {"site-packages", "dist-packages"}
_ATOMS = {int, float, complex, bool, str, bytes, range, type(None)}
_REFLECTION = {"getattr", "vars", "__dict__", "attrgetter", "methodcaller", "globals", "eval", "getmembers"}
_ONLY_ADDING = {"append", "extend", "add"}
_DERIVED_FROM_FIELDS = {"__repr__", "__eq__", "__hash__", "__setattr__", "__delattr__"}
_MOST_INLINE = 8  # the items of a longer container are compared by one call
_MOST_ELEMENTS_READ = 1024
_MISSING = object()


def guards_for(function: FunctionType | None, constants: Sequence[tuple[str, object]]) -> Guards:
    """For a kernel's function and its named constants, leaving out what `key_of` compares at each launch."""
    return _search_from(function, constants).finish()


class Footprint(NamedTuple):
    """Where a kernel's Python reads."""

    objects: set[int]  # by `id`
    names: set[str]  # of globals and attributes


def footprint_of(function: FunctionType | None, constants: Sequence[tuple[str, object]]) -> Footprint:
    return _search_from(function, constants).footprint()


def _search_from(function: FunctionType | None, constants: Sequence[tuple[str, object]]) -> "_Search":
    search = _Search(_package(function.__module__) if function else None)
    if function is not None:
        search.kernel(function)
    for name, value in constants:
        search.watch(_Reached(name, value, is_keyed=True))
    return search


def signature_guards(function: FunctionType) -> Guards:
    """For a function's code and defaults alone."""
    search = _Search(None)
    search.definition(function.__name__, function, with_absent=True)
    return search.finish()


def _package(module_name: object) -> str:
    return str(module_name).partition(".")[0]


def _is_fixed(thing: FunctionType | type | ModuleType) -> bool:
    namespace = thing.__globals__ if isinstance(thing, FunctionType) else vars(thing)
    package = _package(thing.__module__ if isinstance(thing, type) else namespace.get("__name__"))
    if package not in sys.stdlib_module_names:
        return package in _FIXED_PACKAGES
    file = getattr(sys.modules.get(package), "__file__", None)  # an author's module may have taken the name
    return not file or file.startswith(sys.base_prefix)


def _is_own(module: object) -> bool:
    return isinstance(module, ModuleType) and _package(vars(module).get("__name__")) in _OWN_PACKAGES


def _is_of_the_language(value: object) -> bool:
    return _is_own(value) or (isinstance(value, FunctionType) and _package(value.__module__) in _OWN_PACKAGES)


def _attribute(owner: object, name: str) -> Expression:
    if name.isascii() and name.isidentifier() and not keyword.iskeyword(name):
        return Expression.of(f"{{}}.{name}", owner)
    return Expression.of("getattr({}, {})", owner, name)


def _take(owner: Any, step: Step) -> object:
    """What `step` gives, or `_MISSING` unless reading it is harmless and gives the same each time."""
    try:
        if isinstance(step, Item):
            return owner[step.key] if type(owner) in (dict, list, tuple) else _MISSING
        value = getattr(owner, step)
        return value if is_same(getattr(owner, step), value) else _MISSING
    except Exception:  # a property may raise anything, perhaps on a branch that the kernel does not take
        return _MISSING


def _torch_setting(function: Any) -> object:
    """What it gives now, if it is a getter such as `torch.get_default_dtype`."""
    name = function.__name__ if isinstance(function, FunctionType | BuiltinMethodType) else ""
    is_torchs = id(getattr(sys.modules.get("torch"), "__dict__", {}).get(name)) == id(function)
    if is_torchs and name.startswith(("get_", "is_", "are_")):
        with contextlib.suppress(TypeError):  # it takes arguments
            return setting if is_same(setting := function(), function()) else _MISSING
    return _MISSING


def _array_state(array: "np.ndarray") -> tuple[object, ...]:
    return array.shape, str(array.dtype), array.tobytes()


def _tensor_state(tensor: "Tensor") -> tuple[object, ...]:
    """To read a GPU's memory would stall the launch, so there the version counter stands for the elements."""
    is_readable = tensor.is_cpu and tensor.numel() <= _MOST_ELEMENTS_READ
    elements = repr(tensor.tolist()) if is_readable else tensor.is_inference() or getattr(tensor, "_version", None)
    return tensor.shape, tensor.dtype, elements


def _state_reader(value: object) -> Callable[[Any], object] | None:
    """For objects that keep their state out of Python's sight."""
    numpy, torch = sys.modules.get("numpy"), sys.modules.get("torch")
    if numpy and isinstance(value, numpy.ndarray):
        return _array_state
    if torch and isinstance(value, torch.Tensor):
        return _tensor_state
    return bytes if isinstance(value, bytearray | array.array | memoryview) else None


def _is_record(value: object) -> bool:
    """Whether this object of a fixed package exists to hold an author's values."""
    layer = getattr(sys.modules.get("torch.nn"), "Module", ())
    return isinstance(value, (SimpleNamespace, argparse.Namespace, layer))


class _Reached(NamedTuple):
    variable: str  # the nearest one on the way to it
    value: Any
    is_keyed: bool = False  # it is part of a constant, whose key covers its structure
    is_internal: bool = False  # it belongs to an object of a fixed package, such as a logger


class _Namespace(NamedTuple):
    """The members of a class or module that are not watched yet."""

    variable: str
    members: Mapping[str, object]
    unwatched: set[str]


class _Search:
    def __init__(self, home: str | None) -> None:
        self._home = home  # the kernel's package
        self._guards: dict[Hashable, Guard] = {}
        self._seen: dict[Hashable, object] = {}  # by `id`, and so it keeps them alive
        self._pending: list[_Reached] = []
        self._namespaces: list[_Namespace] = []
        self._names: set[str] = set()

    def kernel(self, function: FunctionType) -> None:
        """A kernel's defaults are arguments of the launch, so it only matters which objects they are."""
        if not _is_fixed(function):
            self.definition(function.__name__, function)
        self._body(function)

    def watch(self, reached: _Reached) -> None:
        if type(reached.value) not in _ATOMS and self._is_new(reached.value, reached.is_keyed, reached.is_internal):
            self._pending.append(reached)

    def finish(self) -> Guards:
        while True:
            while self._pending:
                self._whole(self._pending.pop())
            for namespace in self._namespaces:
                self._named_members(namespace)
            if not self._pending:
                return Guards(self._guards.values())

    def footprint(self) -> Footprint:
        self.finish()
        return Footprint(set(map(id, self._seen.values())), self._names)

    def _is_new(self, value: object, *manner: Hashable) -> bool:
        is_new = (key := (id(value), *manner)) not in self._seen
        self._seen[key] = value
        return is_new

    def _is_third_party(self, module_name: object) -> bool:
        """To follow such a package's code, or the members of its classes, would lead on to all the rest of it."""
        package = _package(module_name)
        file = getattr(sys.modules.get(package), "__dict__", {}).get("__file__") or ""
        return package != self._home and not _INSTALLED.isdisjoint(PurePath(file).parts)

    def _is_host_code(self, function: FunctionType) -> bool:
        """Whether it is taken never to change. An installed module that imports Tilewright holds helpers."""
        namespace = function.__globals__
        if self._is_third_party(namespace.get("__name__")):
            return _is_fixed(function) or not any(map(_is_of_the_language, list(namespace.values())))
        return _is_fixed(function)

    def _guard(self, variable: str, has_changed: Expression) -> None:
        self._guards.setdefault((has_changed.text, *map(id, has_changed.operands)), Guard(variable, has_changed))

    def _hold(self, variable: str, place: Expression, value: object) -> None:
        self._guard(variable, differs(place, value))
        self.watch(_Reached(variable, value))

    # Code

    def definition(self, variable: str, function: FunctionType, with_absent: bool = False) -> None:
        """A call that has compiled is not changed by defaults that a function gains, unless it had some before."""
        self._guard(variable, Expression.of("{}.__code__ is not {}", function, function.__code__))
        if function.__defaults__ or with_absent:
            self._guard(variable, differs(_attribute(function, "__defaults__"), function.__defaults__))
        if function.__kwdefaults__:
            self._items(variable, _attribute(function, "__kwdefaults__"), function.__kwdefaults__)
        elif with_absent:
            self._guard(variable, _attribute(function, "__kwdefaults__"))

    def _function(self, variable: str, function: FunctionType, is_keyed: bool, receiver: object = _MISSING) -> None:
        is_keyed = is_keyed and key_of(variable, function) is not function
        if not self._is_new(function, is_keyed, id(receiver), "body"):
            return
        if not self._is_host_code(function):
            if not is_keyed:
                self.definition(variable, function)
            for default in *(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values():
                self.watch(_Reached(variable, default))
        self._body(function, is_keyed, receiver)

    def _body(self, function: FunctionType, is_keyed: bool = False, receiver: object = _MISSING) -> None:
        code = function.__code__
        cells = dict(zip(code.co_freevars, function.__closure__ or (), strict=True))
        if self._is_host_code(function):  # it may wrap a function of the author's
            for name, cell in cells.items():
                self.watch(_Reached(name, _take(cell, "cell_contents")))
            self.watch(_Reached(function.__name__, os.environ if function is os.getenv else receiver))
            return
        reads = reads_of(code)
        self._names |= reads.names
        for scope, name, steps in reads.paths:
            if scope == "global":
                self._global(function, name, steps)
            elif name in cells and is_keyed:
                self._path(name, None, _take(cells[name], "cell_contents"), steps)
            elif name in cells:
                self._path(name, None, cells[name], ("cell_contents", *steps))
            elif code.co_argcount and name == code.co_varnames[0]:
                self._path(name, None, receiver, steps)
        if not code.co_argcount or reads.names & {"super", "locals"}:
            self.watch(_Reached(function.__name__, receiver))
        if reads.names & {"globals", "eval"}:
            self._namespace("globals()", function.__globals__)
        for name in reads.imports:
            self._import(name, function.__globals__.get("__package__"))

    def _global(self, function: FunctionType, name: str, steps: Sequence[Step]) -> None:
        if not name.isidentifier():  # an import hook's, as where pytest rewrites an `assert`
            return
        namespace, standard = function.__globals__, vars(builtins)
        if name not in namespace:
            self._guard(name, Expression.of("{} in {}", name, namespace))
            if name not in standard or isinstance(standard[name], type | BuiltinMethodType):
                return
            namespace = standard
        self._path(name, Expression.of("{}[{}]", namespace, name), namespace[name], steps)

    def _import(self, name: str, package: str | None) -> None:
        if name.startswith(".") and not package:
            return
        name = importlib.util.resolve_name(name, package)
        for each in name, _package(name):  # `import a.b` binds `a`
            self._hold(each, Expression.of("{}.get({})", sys.modules, each), sys.modules.get(each))

    def _path(self, variable: str, place: Expression | None, value: object, steps: Sequence[Step]) -> None:
        """Follows `steps` from `value`, which is found at `place` unless nothing can replace it."""
        for step in steps:
            if value is _MISSING or _is_own(value):
                break
            if step in _ONLY_ADDING and type(value) in (list, set, collections.deque):
                return  # a log, which the kernel does not read
            self._seen[id(value), "owner"] = value
            owner = Expression.of("{}", value) if place is None else place
            if (taken := _take(value, step)) is _MISSING:
                break
            place = Expression.of("{}[{}]", owner, step.key) if isinstance(step, Item) else _attribute(owner, step)
            value = taken
        if place is not None:
            self._guard(variable, differs(place, value))
        self.watch(_Reached(variable, value))

    # Data

    def _whole(self, reached: _Reached) -> None:
        variable, value, is_keyed, _ = reached
        if (setting := _torch_setting(value)) is not _MISSING:
            self._hold(variable, Expression.of("{}()", value), setting)
        elif isinstance(value, FunctionType):
            self._function(variable, value, is_keyed)
            if vars(value) and not self._is_host_code(value):
                self._attributes(reached)
        elif isinstance(value, MethodType) and isinstance(value.__func__, FunctionType):
            self._function(variable, value.__func__, False, value.__self__)
        elif isinstance(value, MethodType | BuiltinMethodType):
            self._parts(reached, value.__self__, getattr(value, "__func__", None))
        elif isinstance(value, ModuleType):
            if not _is_fixed(value):
                self._namespace(variable, vars(value))
        elif value is sys.modules:
            for name, module in list(value.items()):
                if isinstance(module, ModuleType) and not (self._is_third_party(name) or _is_fixed(module)):
                    self._hold(name, Expression.of("{}[{}]", value, name), module)
        elif isinstance(value, type):
            self._class(variable, value)
        elif value is not _MISSING:
            self.watch(_Reached(variable, type(value)))
            self._instance(reached)

    def _parts(self, reached: _Reached, *parts: object) -> None:
        for part in parts:
            self.watch(reached._replace(value=part))

    def _instance(self, reached: _Reached) -> None:
        variable, value, is_keyed, _ = reached
        if isinstance(value, functools.partial):
            if not is_keyed:
                self._items(variable, _attribute(value, "keywords"), value.keywords)
            self._parts(reached, value.func, *value.args, *value.keywords.values())
        elif isinstance(value, tuple | frozenset):
            self._parts(reached, *value)
        elif (fields := frozen_fields(value.__class__)) is not None:
            self._parts(reached, *(getattr(value, field, None) for field in fields))
        elif isinstance(value, enum.Enum):
            self._parts(reached._replace(is_keyed=False), value.value)
        elif isinstance(value, property):
            self._parts(reached, value.fget)
        elif isinstance(value, staticmethod | classmethod):
            self._parts(reached, value.__func__)
        elif isinstance(value, contextvars.ContextVar):
            self._hold(variable, Expression.of("{}.get(None)", value), value.get(None))
        elif read_state := _state_reader(value):
            self._guard(variable, Expression.of("{}({}) != {}", read_state, value, read_state(value)))
        else:
            self._mutable(reached._replace(is_keyed=False))

    def _mutable(self, reached: _Reached) -> None:
        variable, value, _, is_internal = reached
        if isinstance(value, dict | MappingProxyType):
            self._items(variable, Expression.of("{}", value), value)
            self._parts(reached, *value.keys(), *value.values())
        elif isinstance(value, list | set | collections.deque):
            self._sequence(variable, Expression.of("{}", value), value)
            self._parts(reached, *value)
        if not _is_fixed(type(value)) or _is_record(value):
            self._guard(variable, Expression.of("type({}) is not {}", value, type(value)))
            self._attributes(reached._replace(is_internal=False))
        elif "__wrapped__" in getattr(value, "__dict__", ()):  # a kernel, or a function under `functools.cache`
            self._parts(reached, value.__wrapped__)
        elif not is_internal:  # a library's objects lead on to all of its state, so only the first is opened
            self._attributes(reached._replace(is_internal=True))

    def _attributes(self, reached: _Reached) -> None:
        variable, value = reached.variable, reached.value
        if isinstance(attributes := getattr(value, "__dict__", None), dict):
            self._items(variable, _attribute(value, "__dict__"), attributes)
            self._parts(reached, *attributes.values())
        for kind in type(value).__mro__:
            for name, member in vars(kind).items() if "__slots__" in vars(kind) else ():
                if inspect.ismemberdescriptor(member):
                    place = Expression.of("getattr({}, {}, None)", value, name)
                    self._hold(variable, place, getattr(value, name, None))

    def _items(self, variable: str, place: Expression, items: Mapping[Any, object]) -> None:
        self._guard(variable, Expression.of("[*{}] != {}", place, list(items)))
        if type(items) is dict and len(items) <= _MOST_INLINE:
            for key, item in items.items():
                self._guard(variable, differs(Expression.of("{}[{}]", place, key), item))
        else:
            self._sequence(variable, Expression.of("{}.values()", place), items.values())

    def _sequence(self, variable: str, place: Expression, items: Collection[object]) -> None:
        if type(items) is list and len(items) <= _MOST_INLINE:
            self._guard(variable, Expression.of("len({}) != {}", place, len(items)))
            for index, item in enumerate(items):
                self._guard(variable, differs(Expression.of("{}[{}]", place, index), item))
        else:
            self._guard(variable, Expression.of("not {}({}, {})", are_same, place, tuple(items)))

    # Classes and modules

    def _class(self, variable: str, kind: type) -> None:
        if _is_fixed(kind) or self._is_third_party(kind.__module__):
            return
        for base in *kind.__bases__, type(kind):
            self.watch(_Reached(variable, base))
        fixed_bases = [base for base in kind.__mro__ if _is_fixed(base)]
        members = vars(kind)
        namespace = self._namespace(variable, members)
        for name, member in members.items():
            # Python calls special methods, and a library the methods that its classes leave to be overridden.
            is_called_unnamed = name.startswith("__") or any(hasattr(base, name) for base in fixed_bases)
            function = member.__func__ if isinstance(member, staticmethod | classmethod) else member
            is_generated = name in _DERIVED_FROM_FIELDS and _is_generated(function)
            if is_called_unnamed and isinstance(function, FunctionType) and not (_is_fixed(function) or is_generated):
                self._member(namespace, name)

    def _namespace(self, variable: str, members: Mapping[str, object]) -> _Namespace:
        self._guard(variable, Expression.of("len({}) != {}", members, len(members)))  # a new one may hide a base's
        self._namespaces.append(namespace := _Namespace(variable, members, set(members)))
        return namespace

    def _named_members(self, namespace: _Namespace) -> None:
        names = namespace.unwatched & self._names
        may_compute_names = not self._names.isdisjoint(_REFLECTION)
        if may_compute_names and not self._is_third_party(namespace.members.get("__name__")):
            names |= {name for name in namespace.unwatched if _may_be_looked_up(name, namespace.members[name])}
        for name in sorted(names):
            self._member(namespace, name)

    def _member(self, namespace: _Namespace, name: str) -> None:
        namespace.unwatched.discard(name)
        self._hold(name, Expression.of("{}[{}]", namespace.members, name), namespace.members[name])


def _is_generated(function: object) -> bool:
    """As the methods of a dataclass are."""
    return isinstance(function, FunctionType) and inspect.unwrap(function).__code__.co_filename == "<string>"


def _may_be_looked_up(name: str, member: object) -> bool:
    return not name.startswith("__") and not isinstance(member, ModuleType)
