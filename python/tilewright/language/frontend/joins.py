"""Where two paths meet: which scalars and tiles the IR must pass along, and what each variable holds afterwards."""

import copy
from collections import deque
from dataclasses import dataclass, replace
from types import MemberDescriptorType, SimpleNamespace
from typing import Any

from mlir import ir

from tilewright.language import promotion, values
from tilewright.language.messages import Message
from tilewright.language.objects import cells
from tilewright.language.objects.cells import Cells, Unusable, refill
from tilewright.language.objects.scopes import ABSENT, Provisional
from tilewright.language.objects.state import Snapshot, State
from tilewright.language.promotion import as_number
from tilewright.language.trace import Region, Traced, describe, error
from tilewright.language.values import Value
from tilewright_dialect.dtypes import FLOAT32, FLOAT64, DType
from tilewright_dialect.layouts.register_layout import Shape

_MISSING = object()


@dataclass(eq=False)
class Path:
    """One way to reach a join: the state that it leaves, and the region that it runs through, if any."""

    state: State
    region: Region | None = None


@dataclass(eq=False)
class Carried:
    """A value that is one of `sources`, according to the path taken."""

    value: Value
    sources: tuple[Any, Any]

    def source(self, side: int) -> ir.Value:
        """Brings one source to the value's type, at the current insertion point."""
        given = self.sources[side]
        return values.convert(
            0 if given is ABSENT else values.operand(given), self.value.dtype, self.value.shape
        ).handle


@dataclass(eq=False)
class _Choice:
    """A new object that stands for one of `sources`, according to the path taken."""

    stand_in: object
    sources: tuple[object, object]
    place: tuple[object, ...]


class _ConflictError(Exception):
    def __init__(self, outcome: Unusable) -> None:
        self.outcome = outcome


def _same_constant(a: object, b: object) -> bool:
    if type(a) is not type(b) or not isinstance(a, int | float | str | bytes | range | DType):
        return False
    return repr(a) == repr(b)  # unlike ==, this holds for NaN and tells the zeros apart


def _joined_type(a: values.Operand, b: values.Operand) -> tuple[DType, Shape] | None:
    """A literal adapts to the other side, a scalar may become a tile, and an integer scalar may widen."""
    shapes = {values.shape_of(a), values.shape_of(b)} - {()}
    if len(shapes) > 1:
        return None
    shape = shapes.pop() if shapes else ()
    if isinstance(a, Value) and isinstance(b, Value):
        widens = not shape and a.dtype.is_integer and b.dtype.is_integer
        dtype = a.dtype if a.dtype == b.dtype else promotion.holding_both(a.dtype, b.dtype) if widens else None
        return (dtype, shape) if dtype else None
    dtype = values.common_dtype(a, b)
    literals_fit = all(isinstance(given, Value) or promotion.fits(given, dtype) for given in (a, b))
    return (dtype, shape) if literals_fit else None


class Join:
    """Joins the cells of two paths through `construct`. Nothing changes until `apply`."""

    def __init__(self, construct: str, before: Snapshot, first: Path, second: Path, *, is_loop: bool) -> None:
        self.carried: list[Carried] = []
        self._outline: list[object] = []
        self._construct = construct
        self._before, self._heap = before, before.heap
        self._paths = first, second
        self._is_loop = is_loop
        self._outcomes: list[tuple[object, Cells]] = []
        self._shared: dict[tuple[int, int], Value] = {}
        self._choices: dict[tuple[int, int], _Choice] = {}

    @property
    def outline(self) -> list[object]:
        """What is carried where, and what may alias what: equal for two joins that call for the same IR."""
        places = {id(choice.stand_in): choice.place for choice in self._choices.values()}
        aliasing = [
            {places.get(id(other), id(other)) for other in others if id(other) in places or self._before.has(other)}
            for others in map(self._aliases, self._choices.values())
        ]
        return [*self._outline, *places.values(), *aliasing]

    def _aliases(self, choice: _Choice) -> list[object]:
        """The objects that `choice` is on some path."""
        found: list[object] = []
        for side, (source, path) in enumerate(zip(choice.sources, self._paths, strict=True)):
            if source is not ABSENT:
                same = {id(each): each for each in self._heap.aliases(source) if path.state.has(each)}
                same[id(source)] = source
                others = (other for other in self._choices.values() if other is not choice)
                found += [*same.values(), *(other.stand_in for other in others if id(other.sources[side]) in same)]
        return found

    def add(self, container: object, first: Cells, second: Cells) -> None:
        """Joins the cells that `container` has on each path."""
        kind = type(container).__name__
        if isinstance(container, list | deque) and len(first) != len(second):
            raise error(
                f"a {kind} changes its length in {self._construct}",
                cause=f"it has {len(first)} items on one path and {len(second)} on another, chosen at run time",
                remedy=f"give the {kind} all its items first, or unroll with tw.static_range",
            )
        common = first.keys() & second.keys() if self._before.is_ordered(container) else ()
        if common and [key for key in first if key in common] != [key for key in second if key in common]:
            raise error(
                f"the keys of a {kind} change their order in {self._construct}",
                cause="which order holds is then known only at run time",
                remedy=f"give the {kind} all its keys first",
            )
        joined, are_variables = {}, self._before.holds_variables(container)
        for key in first | second:
            pair = first.get(key, _MISSING), second.get(key, _MISSING)
            joined[key] = held = self.cell(*pair, (id(container), key))
            if not (are_variables or _may_be_absent(held)) and any(map(_may_be_absent, pair)):
                assert isinstance(held, Unusable)
                joined[key], self._heap.has_absent_cells = replace(held, may_be_absent=True), True
        self._outcomes.append((container, joined))

    def apply(self) -> None:
        for container, joined in self._outcomes:
            refill(container, joined)
        for choice, others in [(choice, self._aliases(choice)) for choice in self._choices.values()]:
            for other in others:
                self._heap.link(choice.stand_in, other)

    def cell(self, a: object, b: object, place: tuple[object, ...] = ()) -> object:
        if a is b:
            return a
        if isinstance(a, Provisional) or isinstance(b, Provisional):
            a, b = (held.value if isinstance(held, Provisional) else held for held in (a, b))
            joined = self.cell(a, b, place)
            return joined if isinstance(joined, Unusable) else Provisional(joined)
        carried, outline = len(self.carried), len(self._outline)
        shared, choices = dict(self._shared), dict(self._choices)
        try:
            return self._join(a, b, place)
        except _ConflictError as conflict:
            self.carried[carried:], self._outline[outline:] = [], [(place, None)]
            self._shared, self._choices = shared, choices
            return conflict.outcome

    def _conflict(self, a: object, b: object, remedy: str) -> _ConflictError:
        if self._is_loop:
            cause = f"it is {describe(a)} before {self._construct}, and {describe(b)} after an iteration"
        else:
            cause = f"it is {describe(a)} on one path through {self._construct}, and {describe(b)} on the other"
        return _ConflictError(Unusable(cause, remedy))

    def _join(self, a: Any, b: Any, place: tuple[object, ...]) -> object:
        if a is b or _same_constant(a, b):
            return a
        for held, path in zip((a, b), self._paths, strict=True):
            if isinstance(held, Unusable):
                raise _ConflictError(held)
            if held is _MISSING:
                cause = f"only one path through {self._construct} assigns it"
                raise _ConflictError(Unusable(cause, "assign it on both, or before that line"))
            if (spoiled := self._heap.doubt_about(held)) is not None:
                raise _ConflictError(replace(spoiled, may_be_absent=False))
            if isinstance(held, Traced) and (reason := held.obstacle(path.region)):
                raise _ConflictError(Unusable(*reason))
        parts = [self._parts(held, path) for held, path in zip((a, b), self._paths, strict=True)]
        if a is ABSENT or b is ABSENT:
            side = int(a is ABSENT)
            return self._pass_on((a, b)[side], parts[side], side, place)
        if parts[0] is None or parts[1] is None:
            return self._join_leaves(a, b, place)
        if type(a) is not type(b) or not _same_form(a, b, parts[0], parts[1]):
            raise self._conflict(a, b, "keep the same kind of container, with the same items")
        return self._choose(a, b, {key: (held, parts[1][key]) for key, held in parts[0].items()}, place)

    def _choose(self, a: object, b: object, pairs: Cells, place: tuple[object, ...]) -> object:
        """An object like `a` or `b`, with the joins of their parts."""
        model, key = b if a is ABSENT else a, (id(a), id(b))
        if (known := self._choices.get(key)) and not cells.is_frozen(model):
            self._outline.append((place, known.place))
            return known.stand_in
        stand_in = _rebuilt(model, {name: self._join(x, y, (*place, name)) for name, (x, y) in pairs.items()})
        if not isinstance(model, tuple):
            self._choices[key if known is None else (id(stand_in), 0)] = _Choice(stand_in, (a, b), place)
        return stand_in

    def _pass_on(self, held: Any, parts: Cells | None, side: int, place: tuple[object, ...]) -> object:
        """Brings `held` out of the only path on which it matters."""

        def paired(item: object) -> tuple[Any, Any]:
            return (ABSENT, item) if side else (item, ABSENT)

        if parts is not None and not self._before.has(held):
            return self._choose(*paired(held), {key: paired(item) for key, item in parts.items()}, place)
        if not isinstance(held, Traced) or not held.obstacle():
            return held
        if isinstance(held, Value):
            return self._carry(held.dtype, held.shape, paired(held), place)
        cause = f"it is {held!r} made inside {self._construct}, which only scalars and tiles can leave"
        raise _ConflictError(Unusable(cause, "pass on the indices instead, and take the view afterwards"))

    def _join_leaves(self, a: object, b: object, place: tuple[object, ...]) -> Value:
        first, second = (held if isinstance(held, Value) else as_number(held) for held in (a, b))
        if first is None or second is None:
            if all(isinstance(held, Traced) and not isinstance(held, Value | Message) for held in (a, b)):
                raise self._conflict(a, b, "views, rings and slots cannot be chosen at run time: choose an index")
            raise self._conflict(a, b, "only numbers, scalars and tiles can be chosen at run time")
        if (joined := _joined_type(first, second)) is None:
            raise self._conflict(a, b, "give both the same type and shape, with .to() or tw.full()")
        return self._carry(*joined, (a, b), place)

    def _carry(self, dtype: DType, shape: Shape, sources: tuple[Any, Any], place: tuple[object, ...]) -> Value:
        key = id(sources[0]), id(sources[1])
        if self._is_loop or key not in self._shared:  # variables that agree after one iteration may yet part
            value = self._shared[key] = Value(dtype, shape)
            self.carried.append(Carried(value, sources))
            self._outline.append((place, dtype, shape))
            if dtype == FLOAT32 and all(map(values.has_float64, sources)):
                value.wide = Value(FLOAT64, shape)
                self.carried.append(Carried(value.wide, sources))
                self._outline.append((place, FLOAT64, shape))
        return self._shared[key]

    @staticmethod
    def _parts(thing: object, path: Path) -> Cells | None:
        """None for what cannot be taken apart and put together again."""
        if cells.is_atom(thing):
            return None
        if isinstance(thing, tuple | list | dict | deque):
            if cells.attributes_of(thing):
                return None
            return dict(enumerate(thing)) if isinstance(thing, tuple) else path.state.cells(thing)
        if not cells.is_record(thing):
            return None
        if cells.is_frozen(thing):
            return cells.attributes_of(thing)
        namespace = cells.namespace_of(thing)
        return path.state.cells(thing) | ({} if namespace is None else path.state.cells(namespace))


def _may_be_absent(held: object) -> bool:
    return held is _MISSING or (isinstance(held, Unusable) and held.may_be_absent)


def _same_form(a: object, b: object, first: Cells, second: Cells) -> bool:
    if not isinstance(a, dict | deque):
        return first.keys() == second.keys()
    settings = ("maxlen", "default_factory")
    return list(first) == list(second) and all(getattr(a, name, None) == getattr(b, name, None) for name in settings)


def _rebuilt(model: Any, parts: Cells) -> object:
    if isinstance(model, tuple):
        return tuple.__new__(type(model), parts.values())
    if not cells.is_record(model):
        refill(fresh := copy.copy(model), parts)
        return fresh
    fresh = SimpleNamespace() if type(model) is SimpleNamespace else object.__new__(type(model))
    slots = cells.members(model, MemberDescriptorType)
    for name, held in parts.items():
        if name in slots:
            slots[name].__set__(fresh, held)
        else:
            vars(fresh)[name] = held
    return fresh
