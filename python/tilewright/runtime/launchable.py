"""`f[grid](...)`: checked in full the first time, and from then on by a short cut that was written for its like."""

import functools
import sys
from collections.abc import Callable, Hashable, Mapping, Sequence
from types import MethodType
from typing import Any, NamedTuple, Self, TypeVar

from tilewright.runtime import short_cuts
from tilewright.runtime.calls import Call, ordered
from tilewright.runtime.grids import NO_GRID
from tilewright.runtime.options import KernelOptions, checked_options
from tilewright.runtime.simulation import active

T = TypeVar("T")

_MOST_RECENT = 1024
_TRIED_FIRST = 4


class Recent(dict[Hashable, T]):
    """A cache that cannot grow without bound, and costs a hit nothing."""

    def remember(self, key: Hashable, item: T) -> T:
        if len(self) >= _MOST_RECENT:
            self.clear()
        self[key] = item
        return item


class Checked(NamedTuple):
    call: Call
    names: Sequence[str]  # of the parameters, in the order in which positional arguments fill them
    bound: Mapping[str, object]
    proviso: short_cuts.Proviso | None = None


class _History:
    def __init__(self) -> None:
        self.all: dict[Hashable, short_cuts.ShortCut] = {}
        self.latest: tuple[short_cuts.ShortCut, ...] = ()
        self.entry: Callable[..., None] = _launch

    def promote(self, short_cut: short_cuts.ShortCut) -> None:
        self.latest = (short_cut, *self.latest[: _TRIED_FIRST - 1])
        self.entry = short_cut.entry


class Launchable:
    """`f[grid](...)` launches on that grid, and `f(...)` on as many blocks as fit."""

    _chooses_code: bool  # whether tensors that its code could take may yet call for better code

    def __init__(self, options: KernelOptions) -> None:
        self._histories: dict[Hashable, _History] = {}
        self._adopt(options)

    def _adopt(self, options: KernelOptions) -> None:
        self._options, self._stream = options, options.stream
        self._history = self._histories.setdefault(options.code_key, _History())
        self._derived: Recent[Self] = Recent()

    def _with_options(self, changes: Mapping[str, object]) -> Self:
        key = checked_options(changes)
        return self._derived.get(key) or self._derived.remember(key, self._under(self._options._replace(**dict(key))))

    def _under(self, options: KernelOptions) -> Self:
        if options is self._options:
            return self
        other = object.__new__(type(self))
        other.__dict__ = vars(self).copy()  # the caches are shared
        other._adopt(options)
        return other

    def _check(self, grid: Any, args: tuple[object, ...], kwargs: Mapping[str, object]) -> Checked:
        raise NotImplementedError

    def _launch_checked(self, grid: Any, args: tuple[object, ...], kwargs: Mapping[str, object]) -> None:
        call, names, bound, proviso = self._check(grid, args, kwargs)
        with ordered(bound.values(), call.device, self._stream):
            call.launch(grid, self._stream)
        history = self._history
        key: Hashable = call.program, call.device, proviso, len(args), *kwargs, *map(type, bound.values())
        if key not in history.all and short_cuts.can_serve(call, bound):
            given = names[: len(args)], list(kwargs)
            history.all[key] = short_cuts.write(call, *given, bound, self._chooses_code, proviso, _search)
            history.promote(history.all[key])

    def __getitem__(self, grid: Any) -> Callable[..., None]:
        if (torch := sys.modules.get("torch")) and torch.compiler.is_dynamo_compiling():
            return functools.partial(_launch, (self, grid))  # Dynamo cannot make a method
        return MethodType(self._history.entry, (self, grid))  # quicker to make and to call than a `partial`

    def __call__(self, /, *args: object, **kwargs: object) -> None:
        _search((self, NO_GRID), args, kwargs, None)

    __iter__ = None  # with only `__getitem__`, Python would iterate for ever


def _launch(site: short_cuts.Site, /, *args: object, **kwargs: object) -> None:
    _search(site, args, kwargs, None)


def _search(site: short_cuts.Site, args: tuple[object, ...], kwargs: Mapping[str, object], tried: object) -> None:
    if (torch := sys.modules.get("torch")) and torch.compiler.is_dynamo_compiling():
        from tilewright.runtime.untraced import outside_the_graph  # Dynamo really runs an import

        return outside_the_graph(_search, site, args, kwargs, None)
    launchable, grid = site
    if active() is None:
        history = launchable._history
        for declines, _ in history.latest:
            if declines is not tried and not declines(site, args, kwargs):
                return
        for short_cut in list(history.all.values()):
            if not short_cut.declines(site, args, kwargs):
                history.promote(short_cut)
                return
    launchable._launch_checked(grid, args, kwargs)
