"""`@tw.autotune`: which configuration a call gets. `search` finds the best one for a new problem."""

import functools
import inspect
from collections.abc import Callable, Hashable, Iterable, Mapping
from typing import Self, Unpack

from tilewright.jit.kernel import Kernel
from tilewright.runtime import devices, simulation
from tilewright.runtime.arrays.arguments import Array, Scalar
from tilewright.runtime.arrays.nesting import label
from tilewright.runtime.guards.checks import Guards, Versions
from tilewright.runtime.guards.dependencies import guards_for
from tilewright.runtime.launch.calls import arrays_among, parameter_for
from tilewright.runtime.launch.fast_path import KeyGuard
from tilewright.runtime.launch.grids import Grid
from tilewright.runtime.launch.launchable import Checked, Launchable, Recent
from tilewright.runtime.options import KernelOptions, OptionChanges
from tilewright.tuning.configs import Config, Tuning


class _Family:
    """Problems that differ only in their sizes, or in what the key function gives."""

    def __init__(self) -> None:
        self.choices: dict[Hashable, Config] = {}
        self.key_guards: dict[Config, KeyGuard] = {}  # each accepts the problems that have chosen its configuration


@functools.lru_cache(maxsize=1024)
def _size_classes(*extents: int) -> tuple[int, ...]:
    return tuple([extent and 1 << (extent - 1).bit_length() for extent in extents])


def _by_position(function: Callable[..., Hashable]) -> tuple[Callable[..., Hashable], tuple[str, ...]]:
    """The function as one whose arguments are given in order, and their names."""
    parameters = inspect.signature(function).parameters
    if all(each.kind is not each.KEYWORD_ONLY for each in parameters.values()):
        return function, tuple(parameters)
    return lambda *values: function(**dict(zip(parameters, values, strict=True))), tuple(parameters)


def _is_plain(value: object) -> bool:
    return all(map(_is_plain, value)) if type(value) is tuple else type(value) in (int, float, bool, str, type(None))


def _plain(value: object) -> object:
    return tuple(map(_plain, value)) if isinstance(value, tuple | list) else value  # a torch.Size, for one


class Tuned(Launchable):
    """A kernel that launches in the best of its configurations. `tunings` gains an item for each new problem."""

    _chooses_code = True
    _key: Callable[..., Hashable]  # what tells a problem from the rest of its family
    _key_names: tuple[str, ...] | None  # the arguments that it is given; None for the tensors' extents

    def __init__(
        self, kernel: Kernel, configs: tuple[Config, ...], key: Callable[..., object] | None, progress: bool
    ) -> None:
        if not isinstance(kernel, Kernel):
            raise TypeError(f"tw.autotune is given a {type(kernel).__name__}; put it directly above @tw.kernel")
        functools.update_wrapper(self, kernel, updated=())
        self.kernel, self.configs, self._given_key, self._progress = kernel, configs, key, progress
        self.tunings: list[Tuning] = []
        self._signature = signature = kernel._signature
        self._constants = {name for name, _ in kernel._constant}
        self._tuned = {name for config in configs for name in config.constants}
        self._check_configs()
        self._key, self._key_names = _by_position(key) if key else (_size_classes, None)
        for name in self._key_names or ():
            if name not in signature.names or name in self._tuned:
                others = ", ".join(name for name in signature.names if name not in self._tuned)
                raise TypeError(f"the key function takes '{name}'; name its parameters after some of {others}")
        self._families: Recent[Versions[_Family]] = Recent()  # a choice holds for the code that was timed
        super().__init__(kernel._options)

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

    def _adopt(self, options: KernelOptions) -> None:
        super()._adopt(options)
        self.kernel = self.kernel._under(options)

    def options(self, **changes: Unpack[OptionChanges]) -> Self:
        """The same, with other options for its kernel. A configuration's own options come before these."""
        return self._with_options(changes)

    def __repr__(self) -> str:
        return f"<tw.autotune of {self._signature.kernel}, {len(self.configs)} configurations>"

    def __reduce__(self) -> tuple[object, ...]:
        return self._by_name() or (Tuned, (self.kernel, self.configs, self._given_key, self._progress))

    def _check(self, grid: Grid, args: tuple[object, ...], kwargs: Mapping[str, object]) -> Checked:
        config, key_guard = self._choose(grid, args, kwargs)
        checked = self.kernel.options(**config.options)._check(grid, args, {**kwargs, **config.constants})
        return checked._replace(key_guard=key_guard)

    def _rehearse(self, run: simulation.DryRun, args: tuple[object, ...], kwargs: Mapping[str, object]) -> None:
        name = self._signature.kernel
        raise TypeError(
            f"{name} is autotuned, which takes a GPU and the compiler, so it cannot be bundled; "
            f"launch {name}.kernel with the configuration that {name}.tunings shows to be best"
        )

    def _choose(self, grid: Grid, args: tuple[object, ...], kwargs: Mapping[str, object]) -> tuple[Config, KeyGuard]:
        self._signature = self.kernel._current_signature()
        if set_twice := self._tuned & {*self._signature.names[: len(args)], *kwargs}:
            raise TypeError(
                f"{label(min(set_twice))} is tuned, and is also given; leave it out, "
                f"or launch {self._signature.kernel}.kernel, which is not tuned"
            )
        bound, arguments = self.kernel._bind(args, {**kwargs, **self.configs[0].constants})
        arrays, simulated = arrays_among(arguments), simulation.active()
        destination = devices.destination(arrays)
        kinds = tuple(
            parameter_for(name, each) if isinstance(each, Array | Scalar) else each for name, each in arguments.items()
        )
        likeness = destination, self._options.code_key, self.kernel._constants_key(bound), kinds
        versions = self._families.get(likeness) or self._families.remember(likeness, Versions())
        family = versions.current() or _Family()
        sizes, summary = self._sizes(bound, arrays.values())
        problem = simulated.seed if simulated else summary
        if problem not in family.choices:
            from tilewright.tuning.search import Search, turn  # which loads MLIR

            search = Search(self.kernel, self.configs, grid, args, kwargs)
            with turn:
                family = versions.current() or family  # another thread may have searched meanwhile
                if problem not in family.choices:
                    if simulated:
                        tuning = search.first_that_fits(simulated.seed)
                    else:
                        tuning = search.fastest(destination.device, sizes, self._progress)
                    self.tunings.append(tuning)
                    if not family.choices:
                        versions.add(self._guards(bound), family)
                    key_guard = family.key_guards.setdefault(tuning.best, KeyGuard(self._key, self._key_names, set()))
                    key_guard.accepted.add(problem)
                    family.choices[problem] = tuning.best
        return (config := family.choices[problem]), family.key_guards[config]

    def _guards(self, bound: Mapping[str, object]) -> Guards:
        """For the code of every configuration."""
        constants = [(name, bound[name]) for name in self._constants]
        constants += [item for config in self.configs for item in config.constants.items()]
        return guards_for(self.kernel.__tilewright_function__, constants)

    def _sizes(self, bound: Mapping[str, object], arrays: Iterable[Array]) -> tuple[object, Hashable]:
        """What tells a problem from the rest of its family: as the disk cache has it, and as a fast path finds it."""
        if self._key_names is None:
            shapes = ((sum(part.shape[0] for part in each.parts),) if each.members else each.shape for each in arrays)
            sizes = tuple(_size_classes(*shape) for shape in shapes)
            return sizes, sum(sizes, ())
        key = _plain(self._key(*[bound[name] for name in self._key_names]))
        if not _is_plain(key):
            raise TypeError(f"the key function gives {key!r}; give Python numbers, strings or None, or tuples of them")
        return key, key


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
