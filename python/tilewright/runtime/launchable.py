"""`f[grid](...)`, with two short cuts past its checks: for a call seen before, and for one of the same form."""

import functools
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, NamedTuple, Self, TypeVar

from tilewright.runtime.calls import NO_GRID, Call, Plan
from tilewright.runtime.fingerprints import READERS, Fingerprint
from tilewright.runtime.options import KernelOptions
from tilewright.runtime.simulation import active

T = TypeVar("T")

_MOST_RECENT = 1024
_MOST_OF_A_FORM = 8


class Recent(dict[Hashable, T]):
    """A cache that cannot grow without bound, and costs a hit nothing."""

    def remember(self, key: Hashable, item: T) -> T:
        if len(self) >= _MOST_RECENT:
            self.clear()
        self[key] = item
        return item


class _Precedent(NamedTuple):
    """A checked call. Positions count its arguments as they were written, then the places that they lack."""

    plan: Plan
    defaults: tuple[Any, ...]
    sources: tuple[int, ...]  # the position of each parameter
    constants: tuple[tuple[int, Any], ...]  # positions, and what must stand there
    aliases: tuple[tuple[int, int], ...]  # positions that must hold one array

    @classmethod
    def of(cls, plan: Plan, names: Sequence[str], given: Sequence[Any]) -> Self | None:
        """None where the arguments as written do not settle the device, or an array's address."""
        parameters, aliases = plan.program.compiled.parameters, plan.program.aliases
        tensors = {parameter.name for parameter in parameters if parameter.rank} | aliases.keys()
        if not tensors or not tensors.issubset(names):
            return None
        places = {parameter.name: place for parameter, place in zip(parameters, plan.places, strict=True)}
        movable = {name for name, place in zip(names, given, strict=True) if place is not None}
        defaults = {name: place for name, place in places.items() if name not in movable}
        position = {name: index for index, name in enumerate([*names, *defaults])}
        return cls(
            plan,
            tuple(defaults.values()),
            tuple([position[name] for name in places]),
            tuple([(n, given[n]) for n, name in enumerate(names) if name not in places and name not in aliases]),
            tuple([(position[name], position[other]) for name, other in aliases.items()]),
        )

    def call(self, given: tuple[Any, ...]) -> Call | None:
        for position, constant in self.constants:
            if given[position] != constant:
                return None
        for first, second in self.aliases:
            if given[first] != given[second]:
                return None
        places = [*map((given + self.defaults).__getitem__, self.sources)]
        return Call(self.plan, places) if self.plan.admits(places) else None


class Launchable:
    """`f[grid](...)` launches on that grid, and `f(...)` on as many blocks as fit."""

    def __init__(self, options: KernelOptions) -> None:
        self._histories: dict[Hashable, tuple[Recent[Call], Recent[list[_Precedent]]]] = {}
        self._adopt(options)

    def _adopt(self, options: KernelOptions) -> None:
        self._options = options
        self._calls, self._precedents = self._histories.setdefault(options.code_key, (Recent(), Recent()))

    def _with_options(self, changes: Mapping[str, object]) -> Self:
        other = object.__new__(type(self))
        other.__dict__ = vars(self).copy()  # the caches are shared
        other._adopt(self._options.updated(changes))
        return other

    def _plan(self, args: tuple[object, ...], kwargs: Mapping[str, object]) -> tuple[Plan, Sequence[str]]:
        """Checks a call in full. Gives also the parameters' names, in the order in which `args` fills them."""
        raise NotImplementedError

    def _launch(self, grid: Any, /, *args: object, **kwargs: object) -> None:
        simulated = active()
        try:
            prints = [READERS[type(each)](each) for each in ((*args, *kwargs.values()) if kwargs else args)]
        except (TypeError, ValueError, RuntimeError):  # the full check says which argument it is, and why
            call = None
        else:
            setting = simulated and simulated.target.name, *kwargs
            key = setting, *prints
            call = self._calls.get(key) or self._new_call(key, setting, prints, args, kwargs)
        if call is None:
            plan, _ = self._plan(args, kwargs)
            call = Call(plan, plan.places)
        call.launch(grid, self._options.stream)

    def _new_call(
        self,
        key: Hashable,
        setting: Hashable,
        prints: list[Fingerprint],
        args: tuple[object, ...],
        kwargs: Mapping[str, object],
    ) -> Call:
        given, forms = zip(*prints, strict=True) if prints else ((), ())
        precedents = self._precedents.get((setting, forms), [])
        for each in precedents:
            if call := each.call(given):
                return self._calls.remember(key, call)
        plan, names = self._plan(args, kwargs)
        call = Call(plan, plan.places)
        if precedent := _Precedent.of(plan, [*names[: len(args)], *kwargs], given):
            self._precedents.remember((setting, forms), [precedent, *precedents[: _MOST_OF_A_FORM - 1]])
            self._calls.remember(key, call)
        return call

    def __getitem__(self, grid: Any) -> Callable[..., None]:
        return functools.partial(self._launch, grid)

    def __call__(self, /, *args: object, **kwargs: object) -> None:
        self._launch(NO_GRID, *args, **kwargs)

    __iter__ = None  # with only `__getitem__`, Python would iterate for ever
