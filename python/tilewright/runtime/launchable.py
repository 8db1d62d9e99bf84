"""`f[grid](...)`: checked in full the first time, and from then on by a short cut that was written for its like."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple, Self, TypeVar

from tilewright.runtime import short_cuts
from tilewright.runtime.calls import Call, ordered
from tilewright.runtime.grids import NO_GRID
from tilewright.runtime.options import KernelOptions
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


class _History:
    def __init__(self) -> None:
        self.all: dict[Hashable, short_cuts.ShortCut] = {}
        self.latest: tuple[short_cuts.ShortCut, ...] = ()

    def promote(self, short_cut: short_cuts.ShortCut) -> None:
        self.latest = (short_cut, *self.latest[: _TRIED_FIRST - 1])


class Launchable:
    """`f[grid](...)` launches on that grid, and `f(...)` on as many blocks as fit."""

    _chooses_code: bool  # whether tensors that its code could take may yet call for better code

    def __init__(self, options: KernelOptions) -> None:
        self._histories: dict[Hashable, _History] = {}
        self._adopt(options)

    def _adopt(self, options: KernelOptions) -> None:
        self._options, self._stream = options, options.stream
        self._history = self._histories.setdefault(options.code_key, _History())

    def _with_options(self, changes: Mapping[str, object]) -> Self:
        other = object.__new__(type(self))
        other.__dict__ = vars(self).copy()  # the caches are shared
        other._adopt(self._options.updated(changes))
        return other

    def _check(self, args: tuple[object, ...], kwargs: Mapping[str, object]) -> Checked:
        raise NotImplementedError

    def _launch(self, grid: Any, /, *args: object, **kwargs: object) -> None:
        history, stream = self._history, self._stream
        if active() is None:
            for short_cut in history.latest:
                if short_cut(grid, stream, args, kwargs):
                    return
            for short_cut in list(history.all.values()):
                if short_cut(grid, stream, args, kwargs):
                    history.promote(short_cut)
                    return
        call, names, bound = self._check(args, kwargs)
        with ordered(bound.values(), call.device, stream):
            call.launch(grid, stream)
        key = call.program, call.device, len(args), *kwargs, *map(type, bound.values())
        if key not in history.all and short_cuts.can_serve(call, bound):
            history.all[key] = short_cuts.write(call, names[: len(args)], list(kwargs), bound, self._chooses_code)
            history.promote(history.all[key])

    def __getitem__(self, grid: Any) -> Callable[..., None]:
        return partial(self._launch, grid)

    def __call__(self, /, *args: object, **kwargs: object) -> None:
        self._launch(NO_GRID, *args, **kwargs)

    __iter__ = None  # with only `__getitem__`, Python would iterate for ever
