"""The launches of a traced function, each compiled, and how they run on XLA's buffers."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NoReturn

from tilewright.integrations.jax.placeholders import Memory, Placeholder, Storage, View
from tilewright.jit.kernel import Kernel
from tilewright.runtime import devices, simulation
from tilewright.runtime.arrays import nesting
from tilewright.runtime.arrays.arguments import Array
from tilewright.runtime.arrays.lists import TensorList
from tilewright.runtime.built import Built
from tilewright.runtime.launch.grids import Grid


@dataclass
class _Launch:
    built: Built
    grid: Grid
    args: tuple[object, ...]
    kwargs: dict[str, object]
    views: dict[int, View]  # by the `id` of each placeholder in those

    def run(self, buffers: Mapping[Storage, Array], stream: int | None) -> None:
        def placed(value: object) -> object:
            return nesting.mapped(value, Placeholder, lambda each: self.views[id(each)].on(buffers))

        kwargs = {name: placed(value) for name, value in self.kwargs.items()}
        self.built.options(stream=stream)[self.grid](*map(placed, self.args), **kwargs)


class Recording(simulation.DryRun):
    def __init__(self) -> None:
        if (here := devices.present()) is None:
            raise RuntimeError("there is no GPU for the kernels; to run them on the CPU, call this in tw.simulate()")
        simulated = simulation.active()
        super().__init__(here.target.name, 0, sm_count=simulated.sm_count if simulated else here.sm_count)
        self.memory, self._is_simulated = Memory(), simulated is not None
        self.written: dict[Storage, str] = {}  # and how errors refer to each
        self._launches: list[_Launch] = []

    def run(self, name: str, ptx: str, **launch: Any) -> NoReturn:
        raise TypeError(f"{name} is another compiler's kernel, which cannot be recorded; launch it by its own means")

    def launched(self, kernel: Any, grid: Grid, args: tuple[object, ...], kwargs: Mapping[str, object]) -> None:
        name = kernel._signature.kernel
        if not isinstance(kernel, Kernel | Built):
            raise TypeError(f"{name} is autotuned, which a trace cannot do; launch {name}.kernel with a configuration")
        built = kernel.compile(*args, **kwargs) if isinstance(kernel, Kernel) else kernel
        call, _, bound, *_ = built._check(grid, args, kwargs)
        if any(isinstance(each, TensorList) for each in bound.values()):
            raise TypeError(f"{name} is given a tw.TensorList, whose addresses a trace cannot know; pass a tuple")
        for key in (key for key, argument in call.arguments.items() if isinstance(argument, Array)):
            view = self.memory.view_of(what := f"{nesting.label(key)} of {name}", bound[key])
            if key in call.written_names:
                self.written[view.storage] = what
        given = [each for each in bound.values() if isinstance(each, Placeholder)]
        views = {id(each): self.memory.view_of(name, each) for each in given}
        self._launches.append(_Launch(built, grid, args, dict(kwargs), views))

    def replay(self, buffers: Mapping[Storage, Array], stream: Callable[[], int]) -> None:
        for launch in self._launches:
            launch.run(buffers, None if self._is_simulated else stream())
