"""A built kernel together with arguments that suit it. Checks and packing are done once, however often it is launched."""

import functools
from collections.abc import Callable, Hashable, Mapping
from typing import TYPE_CHECKING, Any

from tilewright.runtime import abi, aliasing, devices, grids, simulation
from tilewright.runtime.arrays import Argument, Array, Scalar
from tilewright.runtime.options import Triple
from tilewright_lowering.interface import Parameter

if TYPE_CHECKING:
    from tilewright.runtime.program import Program

NO_GRID: Any = object()

_MOST_CALLS = 512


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


def _check_tensor(parameter: Parameter, array: Argument) -> None:
    name, unit = label(parameter.name), parameter.unit_axis
    if not isinstance(array, Array) or (array.dtype, len(array.shape)) != (parameter.dtype, parameter.rank):
        wanted = f"a {parameter.dtype} tensor of rank {parameter.rank}"
        raise TypeError(f"{name} is {array}, but the kernel was built for {wanted}; pass one, or compile it for this")
    promise = None
    if any(wanted not in (None, extent) for wanted, extent in zip(parameter.extents, array.shape, strict=False)):
        promise = f"of shape {parameter.extents}"
    elif unit is not None and array.launch_strides(unit)[unit] != 1:
        promise = f"with stride 1 along axis {unit}"
    elif parameter.aligned and not array.is_aligned(unit):
        promise = "whose address and outer strides are multiples of 16 bytes"
    if promise:
        raise ValueError(f"{name} is {array}, but the kernel was built for one {promise}; compile it for this array")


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
    def __init__(self, program: "Program", arguments: Mapping[str, Argument]) -> None:
        """`arguments` has an item for each parameter of `program`, and perhaps others."""
        parameters = program.compiled.parameters
        for parameter in parameters:
            (_check_tensor if parameter.rank else _check_scalar)(parameter, arguments[parameter.name])
        passed = {parameter.name: arguments[parameter.name] for parameter in parameters}
        arrays = arrays_among(passed)
        self._device = devices.destination(arrays).device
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
            simulated.launch(program.compiled, extents, self._arguments)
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


class RecentCalls(dict[Hashable, Call]):
    """Calls by everything that went into them, addresses included. Allocators reuse those, so most launches hit."""

    def remember(self, key: Hashable, call: Call) -> Call:
        if call.is_tied_to_device:
            if len(self) >= _MOST_CALLS:
                self.clear()
            self[key] = call
        return call
