"""A compiled kernel with arguments that suit it. They are checked once, however often it is launched."""

import functools
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from tilewright.runtime import abi, aliasing, devices, grids, simulation
from tilewright.runtime.arrays import ALIGNMENT, Argument, Array, Scalar
from tilewright.runtime.options import Triple
from tilewright.runtime.program import Program
from tilewright_lowering.interface import Parameter

NO_GRID: Any = object()


def label(name: str) -> str:
    return f"argument '{name}'"


def arrays_among(arguments: Mapping[str, Argument]) -> dict[str, Array]:
    """The arrays, under the names that errors give them."""
    return {label(name): argument for name, argument in arguments.items() if isinstance(argument, Array)}


def _limits(parameter: Parameter) -> tuple[int, int]:
    """Of the integers that a scalar parameter takes."""
    return (
        (-int(sys.float_info.max), int(sys.float_info.max)) if parameter.dtype.is_float else parameter.dtype.int_range
    )


def _check_scalar(parameter: Parameter, argument: Argument) -> None:
    name, dtype = label(parameter.name), parameter.dtype
    if not isinstance(argument, Scalar) or (argument.dtype.is_float and not dtype.is_float):
        raise TypeError(f"{name} is {argument}, but the kernel was built for a {dtype} scalar; pass one")
    low, high = _limits(parameter)
    if not argument.dtype.is_float and not low <= argument.number <= high:
        remedy = "pass a float" if dtype.is_float else f"pass one from {low} to {high}"
        raise ValueError(f"{name} is {argument}, which {dtype} cannot hold; {remedy}")


def _check_written(name: str, array: Array) -> None:
    if not array.writable:
        raise ValueError(f"{label(name)} is read-only, and the kernel writes it; pass a writable copy")
    if aliasing.overlaps_itself(array):
        raise ValueError(
            f"{label(name)} is written, and its strides {array.strides} repeat elements; pass a contiguous copy"
        )


class Plan:
    """All of a call but its places: the addresses of its arrays and the values of its numbers."""

    def __init__(self, program: Program, arguments: Mapping[str, Argument], device: int) -> None:
        """`arguments` has an item for each parameter of `program`, and perhaps others. Its arrays suit theirs."""
        self.program, self.device, self._parameters = program, device, program.compiled.parameters
        self._arguments: list[Any] = [arguments[parameter.name] for parameter in self._parameters]
        self._arrays: list[tuple[int, Array]] = []
        self._integers: list[tuple[int, int, int]] = []
        for index, (parameter, argument) in enumerate(zip(self._parameters, self._arguments, strict=True)):
            if parameter.rank:
                self._arrays.append((index, argument))
                continue
            _check_scalar(parameter, argument)
            if not argument.dtype.is_float:
                self._integers.append((index, *_limits(parameter)))
        self._rivals = self._checked_rivals()
        self._checked_grid: Triple | None = None

    def _checked_rivals(self) -> list[tuple[int, int, range, int]]:
        """Each pair that must share no element, the distances at which it might, and one at which it does not."""
        rivals = []
        for index, array in self._arrays:
            if not self._parameters[index].written:
                continue
            _check_written(self._parameters[index].name, array)
            for other_index, other in self._arrays:
                if other_index == index:
                    continue
                distance, near = array.address - other.address, aliasing.near_distances(array, other)
                if distance in near and aliasing.share_elements(array, other):
                    raise ValueError(
                        f"{label(self._parameters[index].name)} is written, and shares elements with "
                        f"{label(self._parameters[other_index].name)}; pass a copy of one, "
                        "or the very same array for both, to the kernel itself or to compile()"
                    )
                rivals.append((index, other_index, near, distance))
        return rivals

    @property
    def places(self) -> list[Any]:
        """Those that it was made for, one for each parameter."""
        return [each.address if isinstance(each, Array) else each.number for each in self._arguments]

    def admits(self, places: Sequence[Any]) -> bool:
        """Whether the checks would surely pass with these places too."""
        for index, array in self._arrays:
            if (places[index] - array.address) % ALIGNMENT or (array.address and not places[index]):
                return False
        for index, low, high in self._integers:
            if not low <= places[index] <= high:
                return False
        for first, second, near, safe in self._rivals:
            if (distance := places[first] - places[second]) in near and distance != safe:
                return False
        return True

    def extents(self, grid: Any) -> Triple:
        if grid is NO_GRID:
            return self._persistent_grid
        extents = (grid, 1, 1) if type(grid) is int else grids.resolve(grid, self.program.constants)
        if extents != self._checked_grid:
            grids.check(extents, self.program.compiled.cluster)
            self._checked_grid = extents
        return extents

    @functools.cached_property
    def _persistent_grid(self) -> Triple:
        compiled, name = self.program.compiled, self.program.name
        if not compiled.persistent:
            raise TypeError(f"{name} needs a grid, as it has no tw.tiles loop; launch it as {name}[blocks](...)")
        x, y, z = compiled.cluster
        is_simulated = self.device < 0
        clusters = (
            simulation.RESIDENT_CLUSTERS if is_simulated else self.program.loaded_on(self.device).resident_clusters
        )
        return x * clusters, y, z

    def simulate(self, extents: Triple, places: Sequence[Any]) -> None:
        simulated = simulation.active()
        assert simulated is not None
        simulated.launch(self.program.name, self.program.compiled, extents, self._arguments, places)

    def on_gpu(self, places: Sequence[Any]) -> tuple[Callable[..., None], Callable[[int], int], object]:
        """The function that launches, the one that gives the current stream, and the packed parameters."""
        launch, current_stream, packer, block = self._loaded
        return launch, current_stream, block(packer.pack(places))

    @functools.cached_property
    def _loaded(self) -> tuple[Callable[..., None], Callable[[int], int], abi.Packer, Callable[[Any], object]]:
        from tilewright.runtime import driver

        launch = self.program.loaded_on(self.device).launch
        packer = abi.Packer(self.program.compiled, self._arguments, driver.map_encoder, abi.device_pointer)
        return launch, devices.stream_source(), packer, driver.ParameterBlock


class Call:
    """A plan with its places. Its parameters are packed at its first launch."""

    __slots__ = "_on_gpu", "_places", "_plan"

    def __init__(self, plan: Plan, places: Sequence[Any]) -> None:
        self._plan, self._places = plan, places
        self._on_gpu: tuple[Callable[..., None], Callable[[int], int], object] | None = None

    def launch(self, grid: Any, stream: int | None) -> None:
        plan = self._plan
        if 0 in (extents := plan.extents(grid)):
            return
        if plan.device < 0:
            plan.simulate(extents, self._places)
            return
        if self._on_gpu is None:
            self._on_gpu = plan.on_gpu(self._places)
        launch, current_stream, parameters = self._on_gpu
        launch(extents, current_stream(plan.device) if stream is None else stream, parameters)
