"""What a fast path reads of one torch tensor, and what it concludes from that.

Some conclusions are expressions, for the fast path's text. The others are functions that it calls, and whose answers it
remembers, where an expression leaves a doubt.
"""

import itertools
from collections.abc import Callable, Sequence

from tilewright.runtime.arrays import aliasing
from tilewright.runtime.arrays.arguments import ALIGNMENT, MAX_EXTENT, Array, is_too_long
from tilewright.runtime.launch import abi
from tilewright.runtime.launch.calls import broken_promise, parameter_for
from tilewright_lowering.interface import Parameter, TensorMap

_ANYWHERE = 1 << 62  # an address, for questions about which only distances matter


class TensorRead:
    """The local variables that hold a tensor's address, extents and strides. `example` is the first call's tensor."""

    def __init__(self, number: int, parameter: Parameter, example: Array) -> None:
        self.parameter, self.example, self.address = parameter, example, f"p{number}"
        self.shape, self.strides = ([f"{letter}{number}_{axis}" for axis in range(parameter.rank)] for letter in "ns")
        self.is_dense_vector = (parameter.rank, parameter.unit_axis) == (1, 0)  # its stride is tested, and never read
        if self.is_dense_vector:
            self.strides = ["1"]
        self.sizes = ", ".join(self.shape + self.strides)

    def doubts(self) -> list[str]:
        """Quick tests, one of which is true of any tensor that does not suit. An unusual parameter has none."""
        parameter, address, shape, strides = self.parameter, self.address, self.shape, self.strides
        if (unit := parameter.unit_axis) is None or not parameter.aligned:
            return []
        outer = [axis for axis in range(parameter.rank) if axis != unit]
        doubts = [f"not {address}", f"{address} % {ALIGNMENT}"]
        doubts += [] if self.is_dense_vector else [f"{strides[unit]} != 1"]
        doubts += [f"{strides[axis]} & {ALIGNMENT // parameter.dtype.itemsize - 1}" for axis in outer]
        doubts += [f"{n} != {fixed}" for n, fixed in zip(shape, parameter.extents, strict=False) if fixed is not None]
        if parameter.written:  # it repeats no element if each axis steps over all of the one inside it
            order = [unit, *sorted(outer, key=self.example.strides.__getitem__)]
            spans = {axis: shape[axis] if axis == unit else f"{shape[axis]} * {strides[axis]}" for axis in order}
            doubts += [f"{strides[b]} < {spans[a]}" for a, b in itertools.pairwise(order)]
        else:  # only a broadcast axis can be longer than memory
            doubts += [f"not {strides[axis]} and {shape[axis]} > {MAX_EXTENT}" for axis in outer]
        return doubts

    def span(self) -> str:
        """The bytes from the first to the last of a tensor that suits. torch has no negative strides."""
        terms = [f"({n} - 1) * {s}" for n, s in zip(self.shape, self.strides, strict=True)]
        if (unit := self.parameter.unit_axis) is None:
            terms.append("1")
        else:
            terms[unit] = self.shape[unit]
        return f"({' + '.join(terms)}) * {self.parameter.dtype.itemsize}"

    def judged_strides(self, is_choosy: bool, address: int, *sizes: int) -> tuple[int, ...] | None:
        """The strides to pass, or None if the tensor does not suit. `address` is only as null, and aligned, as its."""
        parameter, array = self.parameter, self._at(address, sizes)
        wanted = parameter_for(parameter.name, array) if is_choosy else parameter
        suits = (
            (address or array.is_empty)
            and address % parameter.dtype.itemsize == 0
            and (wanted.unit_axis, wanted.aligned) == (parameter.unit_axis, parameter.aligned)
            and not is_too_long(array)
            and not broken_promise(parameter, array)
            and not (parameter.written and aliasing.overlaps_itself(array))
        )
        return array.launch_strides(parameter.unit_axis) if suits else None

    def shares_elements(self, other: "TensorRead", distance: int, sizes: Sequence[int], others: Sequence[int]) -> bool:
        return aliasing.share_elements(self._at(_ANYWHERE + distance, sizes), other._at(_ANYWHERE, others))

    def map_encoder(self, wanted: TensorMap, *sizes: int) -> Callable[[int], bytes | None]:
        from tilewright.runtime import driver

        request = abi.map_request(wanted, self._at(0, sizes))
        return driver.map_encoder(request) if request else lambda address: None

    def _at(self, address: int, sizes: Sequence[int]) -> Array:
        rank = len(self.shape)
        return Array(tuple(sizes[:rank]), tuple(sizes[rank:]), self.example.dtype_name, address, self.example.device)
