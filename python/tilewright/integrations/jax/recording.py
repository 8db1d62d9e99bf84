"""The launches of a traced function, each compiled."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, NoReturn

from tilewright.integrations.jax.launches import Launch, Tensor, attributes_of
from tilewright.integrations.jax.placeholders import Memory, Storage, View
from tilewright.jit.kernel import Kernel
from tilewright.runtime import devices, simulation
from tilewright.runtime.arrays import nesting
from tilewright.runtime.arrays.arguments import Array
from tilewright.runtime.arrays.lists import TensorList
from tilewright.runtime.built import Built
from tilewright.runtime.launch.calls import Call
from tilewright.runtime.launch.grids import NO_GRID, Grid
from tilewright.runtime.options import Triple


class _Launch(NamedTuple):
    call: Call
    grid: Triple | None
    views: dict[str, View]


class Recording(simulation.DryRun):
    def __init__(self) -> None:
        if (here := devices.present()) is None:
            raise RuntimeError("there is no GPU for the kernels; to run them on the CPU, call this in tw.simulate()")
        simulated = simulation.active()
        super().__init__(here.target.name, 0, sm_count=simulated.sm_count if simulated else here.sm_count)
        self.memory = Memory()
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
        views = {}
        for key in (key for key, argument in call.arguments.items() if isinstance(argument, Array)):
            views[key] = self.memory.view_of(what := f"{nesting.label(key)} of {name}", bound[key])
            if key in call.written_names:
                self.written[views[key].storage] = what
        if 0 not in (extents := call.program.grids_on(call.device).extents(grid)):
            self._launches.append(_Launch(call, None if grid is NO_GRID else extents, views))

    def attributes(self, buffers: Sequence[Storage]) -> dict[str, str]:
        """For an XLA call with these inputs and outputs. One that is both is reached as the output."""
        places = {storage: place for place, storage in enumerate(buffers)}
        programs = list(dict.fromkeys(each.call.program for each in self._launches))

        def stored(call: Call, grid: Triple | None, views: Mapping[str, View]) -> Launch:
            passed: dict[str, Any] = {each.name: call.arguments[each.name] for each in call.program.compiled.parameters}
            tensors = [
                Tensor(places[views[name].storage], views[name].offset, each.shape, each.strides, each.dtype_name)
                for name, each in passed.items()
                if name in views
            ]
            scalars = [each.number for name, each in passed.items() if name not in views]
            return Launch(programs.index(call.program), grid, tuple(tensors), tuple(scalars))

        return attributes_of(programs, [stored(*each) for each in self._launches])
