"""The host's objects that some code can reach by name: globals, captured variables, constants, and all that they hold.

They outlive the compilation, so a kernel must not change them under run-time control flow. Attributes are followed
only where some reachable code names them, and an installed package's code only once the kernel calls it. That keeps
the walk small even from a whole model.
"""

import dis
import functools
import itertools
import sys
import sysconfig
from collections import deque
from collections.abc import Iterable, Sequence
from types import BuiltinFunctionType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import tilewright
from tilewright.language.frontend.source import belongs_to_author, is_authors_module
from tilewright.language.objects import cells
from tilewright.language.objects.fingerprints import Fingerprint, is_opaque, named_attributes
from tilewright.language.trace import Traced

_MOST_FUNCTIONS = 256  # that one walk follows, nearest first
_ALWAYS_COMPARED = 4096  # words of state
_INSTALLED = sysconfig.get_path("purelib"), sysconfig.get_path("platlib")
_NAMES_ANY_ATTRIBUTE = frozenset({"vars", "__dict__", "setattr"})
_TORCH_DRAWS = frozenset({"rand", "randn", "randint", "randperm"})


@functools.lru_cache(maxsize=4096)
def names_in(code: CodeType) -> frozenset[str]:
    """The globals and attributes that code and its inner functions name, also as strings."""
    inner = (names_in(each) for each in code.co_consts if isinstance(each, CodeType))
    own = (each for each in (*code.co_names, *code.co_consts) if isinstance(each, str) and each.isidentifier())
    return frozenset(own).union(*inner)


@functools.lru_cache(maxsize=4096)
def _arguments_of(operation: str, code: CodeType) -> tuple[str, ...]:
    has_any = dis.opmap[operation] in code.co_code[::2]  # which is much quicker than decoding
    own = [each.argval for each in dis.get_instructions(code) if each.opname == operation] if has_any else []
    inner = (_arguments_of(operation, each) for each in code.co_consts if isinstance(each, CodeType))
    return tuple(itertools.chain(own, *inner))


def _is_authors(module: ModuleType) -> bool:
    return is_authors_module(module.__name__)


class Environment:
    """All that `roots` can reach. An object's label is a name that leads to it."""

    def __init__(self, roots: Iterable[tuple[str, object]]) -> None:
        self.uses_language = False
        self._objects: dict[int, object] = {}
        self._names: set[str] = set()
        self.functions: set[FunctionType] = set()  # those whose code has been followed
        self._allowance = 0
        self._owners: list[tuple[str, object]] = []  # modules, classes and records, whose attributes are found by name
        self._data: list[tuple[str, object]] = []  # containers and opaque objects
        self._assigned: list[tuple[str, dict[str, object]]] = []  # the names in `global` statements
        self._pending: deque[tuple[str, object]] = deque()
        self.extend(roots)

    def __contains__(self, thing: object) -> bool:
        return id(thing) in self._objects

    def identities(self) -> Iterable[int]:
        return self._objects.keys()

    def extend(self, roots: Iterable[tuple[str, object]]) -> None:
        self._allowance = _MOST_FUNCTIONS
        for label, root in roots:
            self._pending.append((label, root))
            if isinstance(root, FunctionType) and belongs_to_author(root):
                self._follow(root)
        while self._pending:
            while self._pending:
                self._visit(*self._pending.popleft())
            for _, owner in self._owners:
                self._pending.extend(each for each in self._attributes(owner) if self._is_new(each[1]))

    def _is_new(self, thing: object) -> bool:
        return not cells.is_literal(thing) and thing not in self

    def _names_for(self, owner: object) -> set[str] | None:
        is_open = not isinstance(owner, type | ModuleType) and self._names & _NAMES_ANY_ATTRIBUTE
        return None if is_open else self._names

    def _attributes(self, owner: object) -> list[tuple[str, Any]]:
        found = sorted(named_attributes(owner, self._names_for(owner)).items())
        if isinstance(owner, ModuleType) and not _is_authors(owner):
            # A library's own state is its affair, but for the object behind a function such as `random.random`.
            found = [each for each in found if isinstance(each[1], ModuleType) or _is_bound(each[1])]
            if owner.__name__ == "torch" and self._names & _TORCH_DRAWS:
                found.append(("torch.default_generator", owner.default_generator))
        return found

    def _visit(self, label: str, thing: Any) -> None:
        if not self._is_new(thing):
            return
        self._objects[id(thing)] = thing
        if thing is tilewright or (isinstance(thing, FunctionType) and _is_of_language(thing)):
            self.uses_language = True
        elif isinstance(thing, ModuleType):
            self._owners.append((thing.__name__, thing))
        elif isinstance(thing, type):
            if belongs_to_author(thing):
                self._owners.append((thing.__name__, thing))
                self._pending.extend((label, base) for base in thing.__bases__)
                self._pending.extend((label, each) for name, each in vars(thing).items() if _is_special(name, each))
        elif cells.is_record(thing):
            self._owners.append((label, thing))
            self._pending.append((label, type(thing)))
        elif cells.is_atom(thing):
            if not isinstance(thing, Traced):  # one kernel may be another's helper
                self._pending.append((label, getattr(thing, "__tilewright_function__", None)))
        elif not isinstance(thing, cells.Holder):
            if isinstance(thing, FunctionType) and self._allowance > 0 and _is_first_party(thing):
                self._follow(thing)
            if cells.is_container(thing) or is_opaque(thing):
                self._data.append((label, thing))
            self._pending.extend((label, part) for part in cells.parts_of(thing) if not cells.is_literal(part))

    def _follow(self, function: FunctionType) -> None:
        if function in self.functions:
            return
        self.functions.add(function)
        self._allowance -= 1
        names, namespace = names_in(function.__code__), function.__globals__
        self._names |= names
        self._pending.extend(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))
        self._pending.extend((name, namespace[name]) for name in sorted(names & namespace.keys()))
        imported = _arguments_of("IMPORT_NAME", function.__code__)
        self._pending.extend((name, sys.modules.get(name)) for name in imported)
        assigned = _arguments_of("STORE_GLOBAL", function.__code__)
        self._assigned.extend((name, namespace) for name in assigned)


class Watch(Environment):
    """An environment, with the state that each object had when it was reached."""

    def __init__(self, roots: Iterable[tuple[str, object]]) -> None:
        self._namespace_states: list[tuple[str, Fingerprint]] = []
        self._data_states: dict[int, tuple[str, Fingerprint]] = {}
        self._size = 0
        self._exposed: dict[int, None] = {}
        self._exposed_together: set[tuple[int, ...]] = set()
        super().__init__(roots)

    def extend(self, roots: Iterable[tuple[str, object]]) -> None:
        owners, data, assigned, names = len(self._owners), len(self._data), len(self._assigned), set(self._names)
        super().extend(roots)
        states, further = self._namespace_states, self._names - names
        for position, (label, owner) in enumerate(self._owners):
            if (position >= owners or further) and (not isinstance(owner, ModuleType) or _is_authors(owner)):
                states.append((label, Fingerprint(owner, further if position < owners else self._names_for(owner))))
        states += [(name, Fingerprint(namespace, [name])) for name, namespace in self._assigned[assigned:]]
        for label, thing in self._data[data:]:
            self._data_states[id(thing)] = label, (state := Fingerprint(thing))
            self._size += state.size

    def expose(self, things: Sequence[object]) -> None:
        """Notes that Python's own code is given `things`. Of large tables, only those so exposed are compared."""
        key = tuple(id(thing) for thing in things if not cells.is_literal(thing))
        if self._size > _ALWAYS_COMPARED and key not in self._exposed_together:
            reached = Environment(("", thing) for thing in things).identities()
            self._exposed.update(dict.fromkeys(each for each in reached if each in self._data_states))
            if all(each in self._objects for each in key):  # the host's own will reach the same again
                self._exposed_together.add(key)

    def changes(self) -> list[tuple[str, object]]:
        """What has changed since it was reached, with its label."""
        suspects = self._exposed if self._size > _ALWAYS_COMPARED else self._data_states
        states = [*self._namespace_states, *map(self._data_states.__getitem__, suspects)]
        return [(label, state.thing) for label, state in states if state.has_changed()]

    def saved(self, thing: object) -> cells.Cells | None:
        """What a container held when it was reached."""
        is_saved = id(thing) in self._data_states and cells.is_container(thing)
        return self._data_states[id(thing)][1].cells() if is_saved else None


def _is_first_party(function: FunctionType) -> bool:
    return belongs_to_author(function) and not function.__code__.co_filename.startswith(_INSTALLED)


def _is_bound(member: object) -> bool:
    return isinstance(member, BuiltinFunctionType | MethodType) and not cells.is_atom(member.__self__)


def _is_special(name: str, member: object) -> bool:
    """Whether Python may call `member` though no code names it."""
    return name.startswith("__") and isinstance(member, FunctionType | staticmethod | classmethod)


def _is_of_language(function: FunctionType) -> bool:
    return str(function.__module__).startswith("tilewright.language.") and function is not tilewright.cdiv
