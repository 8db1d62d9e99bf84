"""Where two paths meet: which scalars and tiles the IR must pass along, and what each variable holds afterwards."""

import copy
from dataclasses import dataclass
from typing import Any

from mlir import ir

from tilewright.language import promotion, values
from tilewright.language.messages import Message
from tilewright.language.promotion import as_number
from tilewright.language.scopes import ABSENT, Provisional, Unusable
from tilewright.language.state import Container, Snapshot, is_record, refill
from tilewright.language.trace import Region, Traced, describe, error
from tilewright.language.values import Value
from tilewright_dialect.dtypes import DType
from tilewright_dialect.layout import Shape

_MISSING = object()


@dataclass(eq=False)
class Path:
    """One way to reach a join: the state that it leaves, and the region that it runs through, if any."""

    state: Snapshot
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


class _ConflictError(Exception):
    def __init__(self, outcome: Unusable) -> None:
        self.outcome = outcome


def _same_constant(a: object, b: object) -> bool:
    if type(a) is not type(b) or isinstance(a, Message) or not isinstance(a, int | float | str | bytes | range | DType):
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

    def __init__(self, construct: str, first: Path, second: Path, *, is_loop: bool) -> None:
        self.carried: list[Carried] = []
        self.outline: list[object] = []  # what is carried where: equal for two joins that call for the same IR
        self._construct = construct
        self._paths = first, second
        self._is_loop = is_loop
        self._outcomes: list[tuple[Container, dict[Any, Any]]] = []
        self._shared: dict[tuple[int, int], Value] = {}

    def add(self, container: Container, first: dict[Any, Any], second: dict[Any, Any]) -> None:
        """Joins the cells that `container` has on each path."""
        if isinstance(container, list) and len(first) != len(second):
            raise error(
                f"a list changes its length in {self._construct}",
                cause=f"it has {len(first)} items on one path and {len(second)} on another, chosen at run time",
                remedy="give the list all its items first, or unroll with tw.static_range",
            )
        cells = {
            key: self.cell(first.get(key, _MISSING), second.get(key, _MISSING), (id(container), key))
            for key in first | second
        }
        self._outcomes.append((container, cells))

    def apply(self) -> None:
        for container, cells in self._outcomes:
            refill(container, cells)

    def cell(self, a: object, b: object, place: tuple[object, ...] = ()) -> object:
        if a is b:
            return a
        if isinstance(a, Provisional) or isinstance(b, Provisional):
            a, b = (held.value if isinstance(held, Provisional) else held for held in (a, b))
            joined = self.cell(a, b, place)
            return joined if isinstance(joined, Unusable) else Provisional(joined)
        carried, outline, shared = len(self.carried), len(self.outline), dict(self._shared)
        try:
            return self._join(a, b, place)
        except _ConflictError as conflict:
            self.carried[carried:], self.outline[outline:], self._shared = [], [(place, None)], shared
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
            if isinstance(held, Traced) and (reason := held.obstacle(path.region)):
                raise _ConflictError(Unusable(*reason))
        parts = [self._parts(held, path) for held, path in zip((a, b), self._paths, strict=True)]
        if a is ABSENT or b is ABSENT:
            side = int(a is ABSENT)
            return self._pass_on((a, b)[side], parts[side], side, place)
        if parts[0] is None or parts[1] is None:
            return self._join_leaves(a, b, place)
        if type(a) is not type(b) or parts[0].keys() != parts[1].keys():
            raise self._conflict(a, b, "keep the same kind of container, with the same items")
        return _rebuilt(a, {key: self._join(held, parts[1][key], (*place, key)) for key, held in parts[0].items()})

    def _pass_on(self, held: Any, parts: dict[Any, Any] | None, side: int, place: tuple[object, ...]) -> object:
        """Brings `held` out of the only path on which it matters."""

        def paired(item: object) -> tuple[Any, Any]:
            return (ABSENT, item) if side else (item, ABSENT)

        if parts is not None and not (isinstance(held, list | dict) and self._paths[1 - side].state.has(held)):
            return _rebuilt(held, {key: self._join(*paired(item), (*place, key)) for key, item in parts.items()})
        if not isinstance(held, Traced) or not held.obstacle():
            return held
        if isinstance(held, Value):
            return self._carry(held.dtype, held.shape, paired(held), place)
        cause = f"it is {held!r} made inside {self._construct}, which only scalars and tiles can leave"
        raise _ConflictError(Unusable(cause, "pass on the indices instead, and take the view afterwards"))

    def _join_leaves(self, a: object, b: object, place: tuple[object, ...]) -> Value:
        first, second = (held if isinstance(held, Value) else as_number(held) for held in (a, b))
        if first is None or second is None:
            if isinstance(a, Traced) and isinstance(b, Traced) and first is second:
                raise self._conflict(a, b, "views, rings and slots cannot be chosen at run time: choose an index")
            raise self._conflict(a, b, "only numbers, scalars and tiles can be chosen at run time")
        if (joined := _joined_type(first, second)) is None:
            raise self._conflict(a, b, "give both the same type and shape, with .to() or tw.full()")
        return self._carry(*joined, (a, b), place)

    def _carry(self, dtype: DType, shape: Shape, sources: tuple[Any, Any], place: tuple[object, ...]) -> Value:
        key = id(sources[0]), id(sources[1])
        if self._is_loop or key not in self._shared:  # variables that agree after one iteration may yet part
            self._shared[key] = Value(dtype, shape)
            self.carried.append(Carried(self._shared[key], sources))
            self.outline.append((place, dtype, shape))
        return self._shared[key]

    @staticmethod
    def _parts(thing: object, path: Path) -> dict[Any, Any] | None:
        if isinstance(thing, tuple):
            return dict(enumerate(thing))
        if isinstance(thing, list | dict):
            return path.state.cells(thing)
        return path.state.cells(vars(thing)) if is_record(thing) else None


def _rebuilt(model: Any, parts: dict[Any, Any]) -> object:
    if isinstance(model, tuple):
        return getattr(type(model), "_make", type(model))(parts.values())
    fresh = copy.copy(model)
    refill(fresh if isinstance(fresh, list | dict) else vars(fresh), parts)
    return fresh
