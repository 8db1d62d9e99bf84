"""`@tw.autotune`: which configuration a call gets. `_tuning` finds the best one for a new problem."""

import functools
import inspect
from collections.abc import Callable, Hashable, Iterable, Mapping
from types import MappingProxyType
from typing import Any, Literal, NamedTuple, Self

from tilewright._kernel import Kernel
from tilewright.runtime import devices, simulation
from tilewright.runtime.arrays import ALIGNMENT
from tilewright.runtime.calls import arrays_among, label, parameter_for
from tilewright.runtime.constants import key_of
from tilewright.runtime.fingerprints import READERS
from tilewright.runtime.grids import NO_GRID
from tilewright.runtime.launchable import Recent
from tilewright.runtime.options import KernelOptions

_TUNABLE_OPTIONS = ("warps", "cluster", "pdl")


class Config:
    """One way to run a kernel: values for some of its constants, and any of the options `warps`, `cluster`, `pdl`."""

    def __init__(self, constants: Mapping[str, object] | None = None, /, **options: Any) -> None:
        if not isinstance(constants, Mapping | None):
            raise TypeError(f"a configuration is given as {constants!r}; pass a dict of constants, or a tw.Config")
        for name in options:
            if name not in _TUNABLE_OPTIONS:
                raise TypeError(
                    f"'{name}' is no option of a tw.Config, which has {', '.join(_TUNABLE_OPTIONS)}; "
                    f"put a constant in the dict, as in tw.Config({{'{name}': ...}})"
                )
        self.constants: Mapping[str, object] = MappingProxyType(dict(constants or {}))
        self.options: Mapping[str, Any] = MappingProxyType(options)
        KernelOptions().updated(options)
        keys = frozenset((name, key_of(f"constant '{name}'", value)) for name, value in self.constants.items())
        self._key = keys, frozenset((name, repr(value)) for name, value in options.items())

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Config) and self._key == other._key

    def __hash__(self) -> int:
        return hash(self._key)

    def __repr__(self) -> str:
        return f"tw.Config({dict(self.constants)}{''.join(f', {name}={v!r}' for name, v in self.options.items())})"


class Tuning(NamedTuple):
    """How one problem got its configuration."""

    best: Config
    origin: Literal["measured", "disk", "simulated"]
    microseconds: Mapping[Config, float]
    dropped: Mapping[Config, str]  # and why


class _Choice(NamedTuple):
    config: Config
    constants: dict[str, object]


def _size_class(extent: int) -> int:
    return extent and 1 << (extent - 1).bit_length()


def _is_plain(value: object) -> bool:
    return all(map(_is_plain, value)) if type(value) is tuple else type(value) in (int, float, bool, str, type(None))


def _plain(value: object) -> object:
    return tuple(map(_plain, value)) if isinstance(value, tuple | list) else value  # a torch.Size, for one


class Tuned:
    """A kernel that launches in the best of its configurations. `tunings` gains an item for each new problem."""

    def __init__(
        self, kernel: Kernel, configs: tuple[Config, ...], key: Callable[..., object] | None, progress: bool
    ) -> None:
        if not isinstance(kernel, Kernel):
            raise TypeError(f"tw.autotune is given a {type(kernel).__name__}; put it directly above @tw.kernel")
        functools.update_wrapper(self, kernel, updated=())
        self.configs, self._key, self._progress = configs, key, progress
        self.tunings: list[Tuning] = []
        self._signature = signature = kernel._signature
        self._constants = {name for name, _ in kernel._constant}
        self._tuned = {name for config in configs for name in config.constants}
        self._check_configs()
        self._key_names = tuple(inspect.signature(key).parameters) if key else ()
        for name in self._key_names:
            if name not in signature.names or name in self._tuned:
                others = ", ".join(name for name in signature.names if name not in self._tuned)
                raise TypeError(f"the key function takes '{name}'; name its parameters after some of {others}")
        self._choices: dict[Hashable, _Choice] = {}  # by problem
        self._recent: Recent[_Choice] = Recent()  # by the quickest reading of the arguments
        self._adopt(kernel)

    def _check_configs(self) -> None:
        signature = self._signature
        for config in self.configs:
            for name in config.constants:
                if name not in self._constants:
                    raise TypeError(
                        f"{config} sets '{name}', which is no tw.Const parameter of {signature.kernel}; correct the "
                        f"name, or if it is an option write tw.Config({{...}}, {name}=...)"
                    )
            if missing := self._tuned - config.constants.keys() - signature.defaults.keys():
                raise TypeError(f"{config} leaves out '{min(missing)}', which has no default; give it in each one")

    def _adopt(self, kernel: Kernel) -> None:
        self.kernel, self._code_key = kernel, kernel._options.code_key
        self._configured: dict[int, Kernel] = {}

    def options(self, **changes: Any) -> Self:
        """The same, with other options for its kernel. A configuration's own options come before these."""
        other = object.__new__(type(self))
        other.__dict__ = vars(self).copy()  # the choices are shared
        other._adopt(self.kernel.options(**changes))
        return other

    def __getitem__(self, grid: Any) -> Callable[..., None]:
        return functools.partial(self._launch, grid)

    def __call__(self, /, *args: object, **kwargs: object) -> None:
        self._launch(NO_GRID, *args, **kwargs)

    __iter__ = None  # with only `__getitem__`, Python would iterate for ever

    def __repr__(self) -> str:
        return f"<tw.autotune of {self._signature.kernel}, {len(self.configs)} configurations>"

    def _launch(self, grid: Any, /, *args: object, **kwargs: object) -> None:
        given = dict(zip(self._signature.names, args, strict=False), **kwargs)
        reading = None if simulation.active() else self._reading(given)
        if (choice := self._recent.get(reading)) is None:
            choice = self._choose(grid, args, kwargs, given)
            if reading is not None:
                self._recent.remember(reading, choice)
        config, constants = choice
        if (kernel := self._configured.get(id(config))) is None:
            kernel = self._configured[id(config)] = self.kernel.options(**config.options)
        kernel._launch(grid, *args, **kwargs, **constants)

    def _reading(self, given: Mapping[str, object]) -> Hashable:
        """Equal only for calls that are the same problem. None if an argument is faulty, which `_choose` reports."""
        reading: list[object] = [self._code_key, *given]
        try:
            for name, value in given.items():
                place, form = READERS[type(value)](value)
                is_array = isinstance(form, tuple) and place is not None
                reading += (place if name in self._constants else is_array and place % ALIGNMENT, form)
            return *reading, self._key and self._own_key(given)
        except Exception:
            return None

    def _own_key(self, given: Mapping[str, object]) -> object:
        assert self._key
        defaults = self._signature.defaults
        key = _plain(self._key(**{name: given[name] if name in given else defaults[name] for name in self._key_names}))
        if not _is_plain(key):
            raise TypeError(f"the key function gives {key!r}; give Python numbers, strings or None, or tuples of them")
        return key

    def _choose(
        self, grid: Any, args: tuple[object, ...], kwargs: Mapping[str, object], given: Mapping[str, object]
    ) -> _Choice:
        if set_twice := self._tuned & given.keys():
            raise TypeError(
                f"{label(min(set_twice))} is tuned, and is also given; leave it out, "
                f"or launch {self._signature.kernel}.kernel, which is not tuned"
            )
        bound, arguments = self.kernel._bind(args, {**kwargs, **self.configs[0].constants})
        arrays = arrays_among(arguments)
        destination = devices.destination(arrays)
        sizes = self._own_key(given) if self._key else tuple(tuple(map(_size_class, a.shape)) for a in arrays.values())
        kinds = tuple(None if each is None else parameter_for(name, each) for name, each in arguments.items())
        simulated = simulation.active()
        problem = (
            (destination, self._code_key, self.kernel._constants_key(bound), kinds),
            ("seed", simulated.seed) if simulated else ("sizes", sizes),
        )
        if problem not in self._choices:
            from tilewright import _tuning

            search = _tuning.Search(self.kernel, self.configs, grid, args, kwargs)
            with _tuning.turn:
                if problem not in self._choices:
                    if simulated:
                        tuning = search.first_that_fits(simulated.seed)
                    else:
                        tuning = search.fastest(destination.device, sizes, self._progress)
                    self.tunings.append(tuning)
                    self._choices[problem] = _Choice(tuning.best, dict(tuning.best.constants))
        return self._choices[problem]


def autotune(
    configs: Iterable[Config | Mapping[str, object]], *, key: Callable[..., object] | None = None, progress: bool = True
) -> Callable[[Kernel], Tuned]:
    """Above `@tw.kernel`, launches it in whichever of `configs` is fastest for the problem at hand.

    By default, tensors whose extents round up to the same powers of two are one problem. `key` replaces that rule: it
    is given the arguments that its parameters name, and calls for which it gives equal values are one problem.
    """
    if isinstance(configs, Mapping | str) or not isinstance(configs, Iterable):
        raise TypeError(f"tw.autotune is given a {type(configs).__name__}; pass a list, as in [{{'BLOCK': 64}}, ...]")
    if not (key is None or callable(key)):
        raise TypeError(
            f"key={key!r} is not a function; pass one of the arguments, as in key=lambda a, n: (a.shape, n)"
        )
    distinct = tuple(dict.fromkeys(each if isinstance(each, Config) else Config(each) for each in configs))
    if not distinct:
        raise ValueError("tw.autotune is given no configuration; pass at least one")
    return lambda kernel: Tuned(kernel, distinct, key, progress)
