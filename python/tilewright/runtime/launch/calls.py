"""A compiled kernel with arguments that suit it."""

import contextlib
import sys
from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any

from tilewright.runtime import devices, simulation
from tilewright.runtime.arrays import aliasing, interchange
from tilewright.runtime.arrays.arguments import Argument, Array, Scalar
from tilewright.runtime.arrays.descriptions import is_foreign
from tilewright.runtime.arrays.nesting import label
from tilewright.runtime.launch import abi
from tilewright.runtime.options import Triple
from tilewright.runtime.program import Program
from tilewright_lowering.interface import Parameter

if TYPE_CHECKING:
    from tilewright.runtime import driver

_LARGEST_FLOAT = int(sys.float_info.max)


def arrays_among(arguments: Mapping[str, Argument]) -> dict[str, Array]:
    """The arrays, under the names that errors give them."""
    return {label(name): argument for name, argument in arguments.items() if isinstance(argument, Array)}


def parameter_for(name: str, argument: Array | Scalar) -> Parameter:
    """All that code compiled for this argument depends on."""
    if not isinstance(argument, Array):
        return Parameter(name, argument.dtype)
    unit_axis = argument.unit_axis
    return Parameter(name, argument.dtype, len(argument.shape), unit_axis, argument.is_aligned(unit_axis))


def broken_promise(parameter: Parameter, array: Array) -> str | None:
    """What the code takes for granted of a tensor of this dtype and rank, if that is not true of `array`."""
    unit = parameter.unit_axis
    if any(wanted not in (None, extent) for wanted, extent in zip(parameter.extents, array.shape, strict=False)):
        return f"of shape {parameter.extents}"
    if unit is not None and array.launch_strides(unit)[unit] != 1:
        return f"with stride 1 along axis {unit}"
    if parameter.aligned and not array.is_aligned(unit):
        return "whose address and outer strides are multiples of 16 bytes"
    return None


def _check_scalar(parameter: Parameter, argument: Argument) -> None:
    name, dtype = label(parameter.name), parameter.dtype
    if not isinstance(argument, Scalar) or (argument.dtype.is_float and not dtype.is_float):
        raise TypeError(f"{name} is {argument}, but the kernel was built for a {dtype} scalar; pass one")
    low, high = (-_LARGEST_FLOAT, _LARGEST_FLOAT) if dtype.is_float else dtype.int_range
    if not argument.dtype.is_float and not low <= argument.number <= high:
        remedy = "pass a float" if dtype.is_float else f"pass one from {low} to {high}"
        raise ValueError(f"{name} is {argument}, which {dtype} cannot hold; {remedy}")


def _check_written(name: str, array: Array, arrays: Mapping[str, Array]) -> None:
    if not array.writable:
        raise ValueError(f"{name} is read-only, and the kernel writes it; pass a writable copy")
    if aliasing.overlaps_itself(array):
        raise ValueError(f"{name} is written, and its strides {array.strides} repeat elements; pass a contiguous copy")
    if array.members and (pair := aliasing.overlapping_members(array.members)):
        raise ValueError(f"{name} is written, and its items {min(pair)} and {max(pair)} share elements; list each once")
    for other_name, other in arrays.items():
        if other_name != name and aliasing.share_elements(array, other):
            raise ValueError(
                f"{name} is written, and shares elements with {other_name}; pass a copy of one. "
                "A kernel of your own also takes the very same array for both, if compile() is given it so too"
            )


def ordered(values: Iterable[object], device: int, stream: int | None) -> contextlib.AbstractContextManager[None]:
    """Surrounds launches on these arguments. Only the arrays of other libraries than torch need anything of it."""
    if device < 0 or not (foreign := [value for value in values if is_foreign(value)]):
        return contextlib.nullcontext()
    return interchange.ordered(foreign, device, devices.chosen_stream(device, stream))


class Call:
    def __init__(self, program: Program, arguments: Mapping[str, Argument], device: int) -> None:
        """`arguments` has an item for each parameter of `program`, and perhaps others. Its arrays suit theirs."""
        self.program, self.arguments, self.device = program, arguments, device
        parameters = program.compiled.parameters
        self._passed: dict[str, Any] = {parameter.name: arguments[parameter.name] for parameter in parameters}
        arrays = arrays_among(self._passed)
        for parameter in parameters:
            if not parameter.rank:
                _check_scalar(parameter, arguments[parameter.name])
            elif parameter.written:
                _check_written(label(parameter.name), arrays[label(parameter.name)], arrays)

    def launch(self, extents: Triple, stream: int | None, is_persistent: bool) -> None:
        program, passed = self.program, list(self._passed.values())
        if simulated := simulation.active():
            compiled = program.checked() if program.checked else program.compiled
            simulated.launch(program.name, compiled, extents, passed, is_persistent)
            return
        self.packed().run(extents, devices.chosen_stream(self.device, stream))

    def packed(self) -> "driver.Launch":
        """The call as the driver takes it."""
        from tilewright.runtime import driver

        function, passed = self.program.loaded_on(self.device), list(self._passed.values())
        return function.new_launch(
            abi.entry_arguments(self.program.compiled, passed, driver.tensor_map, abi.pointer_bytes)
        )

    @property
    def written_names(self) -> set[str]:
        """A tensor that is passed twice is written under both."""
        names = {each.name for each in self.program.compiled.parameters if each.written}
        return names | {name for name, other in self.program.aliases.items() if other in names}

    @property
    def written(self) -> list[Array]:
        written = (self._passed[each.name] for each in self.program.compiled.parameters if each.written)
        return [part for array in written for part in array.parts]


# The last makes every launch, in place of `Call.launch`. While there is one, no launch takes the fast path.
interceptors: list[Callable[[Call, Triple, int | None, bool], None]] = []
