"""A built kernel with arguments that suit it. They are checked and packed once, however often it is launched."""

import functools
from collections.abc import Callable, Hashable, Mapping
from typing import Any, TypeVar

from tilewright.runtime import abi, aliasing, devices, grids, simulation
from tilewright.runtime.arrays import Argument, Array, Scalar
from tilewright.runtime.options import Triple
from tilewright.runtime.program import Program
from tilewright_lowering.interface import Parameter

T = TypeVar("T")

NO_GRID: Any = object()

_MOST_RECENT = 512


def label(name: str) -> str:
    return f"argument '{name}'"


def arrays_among(arguments: Mapping[str, Argument]) -> dict[str, Array]:
    """The arrays, under the names that errors give them."""
    return {label(name): argument for name, argument in arguments.items() if isinstance(argument, Array)}


def _check_scalar(parameter: Parameter, argument: Argument) -> None:
    name, dtype = label(parameter.name), parameter.dtype
    if not isinstance(argument, Scalar) or (argument.dtype.is_float and not dtype.is_float):
        raise TypeError(f"{name} is {argument}, but the kernel was built for a {dtype} scalar; pass one")
    low, high = dtype.int_range
    if not dtype.is_float and not low <= argument.number <= high:
        raise ValueError(f"{name} is {argument}, which {dtype} cannot hold; pass one from {low} to {high}")


def _check_written(name: str, array: Array, arrays: Mapping[str, Array]) -> None:
    if not array.writable:
        raise ValueError(f"{name} is read-only, and the kernel writes it; pass a writable copy")
    if aliasing.overlaps_itself(array):
        raise ValueError(f"{name} is written, and its strides {array.strides} repeat elements; pass a contiguous copy")
    for other_name, other in arrays.items():
        if other_name != name and aliasing.share_elements(array, other):
            raise ValueError(
                f"{name} is written, and shares elements with {other_name}; pass a copy of one, "
                "or the very same array for both, to the kernel itself or to compile()"
            )


class Call:
    def __init__(self, program: Program, arguments: Mapping[str, Argument], device: int) -> None:
        """`arguments` has an item for each parameter of `program`, and perhaps others. Its arrays suit theirs."""
        parameters = program.compiled.parameters
        for parameter in parameters:
            if not parameter.rank:
                _check_scalar(parameter, arguments[parameter.name])
        passed = {parameter.name: arguments[parameter.name] for parameter in parameters}
        arrays = arrays_among(passed)
        self._device = device
        for parameter in parameters:
            if parameter.written:
                _check_written(label(parameter.name), arrays[label(parameter.name)], arrays)
        self.is_tied_to_device = bool(arrays)
        self._program = program
        self._arguments = [argument for argument in passed.values() if argument is not None]
        self._checked_grid: Triple | None = None

    def launch(self, grid: Any, stream: int | None) -> None:
        program = self._program
        simulated = simulation.active()
        if grid is NO_GRID:
            extents = self._persistent_grid(simulated is not None)
        elif (extents := grids.resolve(grid, program.constants)) != self._checked_grid:
            grids.check(extents, program.compiled.cluster)
            self._checked_grid = extents
        if 0 in extents:
            return
        if simulated:
            simulated.launch(program.name, program.compiled, extents, self._arguments)
        else:
            function, parameters, current_stream = self._on_gpu
            function.launch(extents, current_stream(self._device) if stream is None else stream, parameters)

    def _persistent_grid(self, is_simulated: bool) -> Triple:
        compiled = self._program.compiled
        if not compiled.persistent:
            name = self._program.name
            raise TypeError(f"{name} needs a grid, as it has no tw.tiles loop; launch it as {name}[blocks](...)")
        x, y, z = compiled.cluster
        return x * (simulation.RESIDENT_CLUSTERS if is_simulated else self._on_gpu[0].resident_clusters), y, z

    @functools.cached_property
    def _on_gpu(self) -> tuple[Any, Any, Callable[[int], int]]:
        from tilewright.runtime import driver

        function = self._program.loaded_on(self._device)
        items = abi.entry_arguments(self._program.compiled, self._arguments, driver.tensor_map, _address)
        return function, driver.ParameterBlock(items), devices.stream_source()


def _address(array: Array) -> bytes:
    return (0 if array.is_empty else array.address).to_bytes(8, "little")


class Recent(dict[Hashable, T]):
    """A cache that cannot grow without bound, and costs a hit nothing."""

    def remember(self, key: Hashable, item: T) -> T:
        if len(self) >= _MOST_RECENT:
            self.clear()
        self[key] = item
        return item


class RecentCalls(Recent[Call]):
    """Calls by everything that went into them, addresses included. Allocators reuse those, so most launches hit."""

    def remember(self, key: Hashable, item: Call) -> Call:
        return super().remember(key, item) if item.is_tied_to_device else item
