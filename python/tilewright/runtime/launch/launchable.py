"""`f[grid](...)`: checked in full the first time, and from then on by a fast path that was written for its like."""

import functools
import inspect
import pickle
import pkgutil
import sys
from collections.abc import Callable, Hashable, Mapping, Sequence
from types import MethodType, ModuleType
from typing import NamedTuple, Self, TypeVar

from tilewright.runtime.guards.checks import Guards
from tilewright.runtime.imports import is_imported
from tilewright.runtime.launch import autograd, fast_path
from tilewright.runtime.launch.calls import Call, interceptors, ordered
from tilewright.runtime.launch.grids import NO_GRID, Grid
from tilewright.runtime.launch.signature import Signature
from tilewright.runtime.options import KernelOptions, checked_options
from tilewright.runtime.simulation import DryRun, active, dry_run, ever_entered

T = TypeVar("T")

_MOST_RECENT = 1024
_TRIED_FIRST = 4


class Recent(dict[Hashable, T]):
    """A cache that cannot grow without bound, and costs a hit nothing."""

    def __init__(self, most: int = _MOST_RECENT) -> None:
        self._most = most

    def remember(self, key: Hashable, item: T) -> T:
        """Drops the oldest item if it is full."""
        if len(self) >= self._most and key not in self:
            self.pop([*self][0], None)  # noqa: RUF015 - an iterator would fail if another thread added one
        self[key] = item
        return item


class Checked(NamedTuple):
    call: Call
    names: Sequence[str]  # of the parameters, in the order in which positional arguments fill them
    bound: Mapping[str, object]
    guards: Guards  # while these hold, like calls need the same code
    key_guard: fast_path.KeyGuard | None = None


class _History:
    def __init__(self) -> None:
        self.all: Recent[fast_path.FastPath] = Recent()
        self.latest: tuple[fast_path.Declines, ...] = ()
        self.entry: Callable[..., None] = _launch
        self.launchers: dict[int, Callable[..., None]] = {}  # `entry` on the current stream, for each plain grid
        self.is_dynamo_tracing: Callable[[], bool] = _is_dynamo_tracing
        self.is_in_a_graph = False  # which guards `is_dynamo_tracing`, and would be compiled again were that replaced

    def add(self, key: Hashable, path: fast_path.FastPath) -> None:
        for other, each in list(self.all.items()):
            if each.guards.is_retired:
                self.all.pop(other, None)
        self.promote(self.all.remember(key, path))
        if not self.is_in_a_graph:
            self.is_dynamo_tracing = sys.modules["torch"].compiler.is_dynamo_compiling  # the same, and quicker

    def promote(self, path: fast_path.FastPath) -> None:
        self.latest = (path.declines, *self.latest[: _TRIED_FIRST - 1])
        self.entry, self.launchers = path.entry, {}


class Launchable:
    """`f[grid](...)` launches on that grid, and `f(...)` on as many blocks as fit."""

    _signature: Signature
    _origin: "Launchable | None" = None  # if this was made from another by changing its options
    _chooses_code: bool  # whether tensors that its code could take may yet call for better code

    def __init__(self, options: KernelOptions) -> None:
        self._histories: dict[Hashable, _History] = {}
        self._adopt(options)

    def _adopt(self, options: KernelOptions) -> None:
        self._options, self._stream = options, options.stream
        self._history = self._histories.setdefault(options.code_key, _History())
        self._derived: Recent[Self] = Recent()
        self._op: object = None  # as torch traces it, once it has

    def _with_options(self, changes: Mapping[str, object]) -> Self:
        is_dynamo_tracing = self._history.is_dynamo_tracing
        if is_dynamo_tracing():
            return _capture().with_options(self, changes)
        key = checked_options(changes)
        return self._derived.get(key) or self._derived.remember(key, self._under(self._options._replace(**dict(key))))

    def _under(self, options: KernelOptions) -> Self:
        if options is self._options:
            return self
        other = object.__new__(type(self))
        other.__dict__ = vars(self).copy()  # the caches are shared
        other._origin = self._origin or self
        other._adopt(options)
        return other

    def _check(self, grid: Grid, args: tuple[object, ...], kwargs: Mapping[str, object]) -> Checked:
        raise NotImplementedError

    def _rehearse(self, run: DryRun, args: tuple[object, ...], kwargs: Mapping[str, object]) -> None:
        """Tells a dry run what this launch would compile. A built kernel compiles nothing."""

    def _launch_checked(self, grid: Grid, args: tuple[object, ...], kwargs: Mapping[str, object]) -> None:
        if run := dry_run():
            return run.launched(self, grid, args, kwargs)
        if autograd.is_making_a_graph((*args, *kwargs.values())):
            return _capture().launch(self, grid, args, kwargs)
        autograd.refuse_tracers(name := self._signature.kernel, (*args, *kwargs.values()))
        call, names, bound, guards, key_guard = self._check(grid, args, kwargs)
        if 0 not in (extents := call.program.grids_on(call.device).extents(grid)):
            autograd.record_writes(name, autograd.tensors_among(bound, call.arguments), call.written_names)
            with ordered(bound.values(), call.device, self._stream):
                launch = [Call.launch, *interceptors][-1]
                launch(call, extents, self._stream, grid is NO_GRID)
        history = self._history
        key: Hashable = call.program, call.device, key_guard, len(args), *kwargs, *map(type, bound.values())
        if key not in history.all and fast_path.can_serve(call, bound):
            given = names[: len(args)], list(kwargs)
            history.add(key, fast_path.write(call, *given, bound, self._chooses_code, guards, key_guard, _search))

    def __getitem__(self, grid: Grid) -> Callable[..., None]:
        history = self._history
        is_dynamo_tracing = history.is_dynamo_tracing  # Python is slow to call an attribute that is no method
        if is_dynamo_tracing():
            return functools.partial(_launch, (self, grid))  # Dynamo cannot make a method
        if type(grid) is not int or self._stream is not None:
            return MethodType(history.entry, (self, grid))  # quicker to make and to call than a `partial`
        if (launcher := (launchers := history.launchers).get(grid)) is None:
            launcher = MethodType(history.entry, (self, grid))
            if len(launchers) < _MOST_RECENT:
                launchers[grid] = launcher
        return launcher

    def __call__(self, /, *args: object, **kwargs: object) -> None:
        _search((self, NO_GRID), args, kwargs, None)

    __iter__ = None  # with only `__getitem__`, Python would iterate for ever

    def __copy__(self) -> Self:
        return self  # as for a function

    def __deepcopy__(self, memo: object) -> Self:
        return self

    def _by_name(self) -> tuple[object, ...] | None:
        """For `__reduce__`: where a process finds this, as it would a function. Other decorators may be around it."""
        name = f"{self.__module__}:{getattr(self, '__qualname__', '')}"
        try:
            is_found = _named(name, type(self))._histories is self._histories
        except (ImportError, AttributeError, ValueError):
            return None
        return (_restored, (name, type(self), self._portable_options())) if is_found else None

    def _portable_options(self) -> KernelOptions:
        if self._stream is not None:
            raise pickle.PicklingError(
                f"{self!r} is bound to a stream, which no other process has; pickle its .options(stream=None)"
            )
        return self._options


def _named(name: str, kind: type[Launchable]) -> Launchable:
    return inspect.unwrap(pkgutil.resolve_name(name), stop=lambda each: isinstance(each, kind))


def _restored(name: str, kind: type[Launchable], options: KernelOptions) -> Launchable:
    found = _named(name, kind)
    return found if found._options == options else found._under(options)


def _is_dynamo_tracing() -> bool:
    if not is_imported("torch"):
        return False
    import torch

    return torch.compiler.is_dynamo_compiling()


def _capture() -> ModuleType:
    """It needs torch, so it waits for a trace. Dynamo really runs an import."""
    from tilewright.integrations.torch import capture

    return capture


def _launch(site: fast_path.Site, /, *args: object, **kwargs: object) -> None:
    _search(site, args, kwargs, None)


def _search(site: fast_path.Site, args: tuple[object, ...], kwargs: Mapping[str, object], tried: object) -> None:
    launchable, grid = site
    history = launchable._history
    is_dynamo_tracing = history.is_dynamo_tracing
    if is_dynamo_tracing():
        return _capture().launch(launchable, grid, args, kwargs)
    if not (interceptors or (ever_entered and active())):
        for declines in history.latest:
            if declines is not tried and not declines(site, args, kwargs):
                return
        for path in list(history.all.values()):
            if not path.declines(site, args, kwargs):
                history.promote(path)
                return
    launchable._launch_checked(grid, args, kwargs)
