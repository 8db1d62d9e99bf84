"""`tw.TensorList`: any number of tensors as one argument.

The kernel gets one vector that spans them all, and a table of where each starts and stops in it. So an item is a slice
like any other, and every access to the list is known to the compiler as an access to that vector.
"""

import sys
from collections.abc import Iterable
from typing import TYPE_CHECKING, NamedTuple

from tilewright.runtime.arrays import aliasing
from tilewright.runtime.arrays.arguments import ALIGNMENT, Array, Members, Nest
from tilewright.runtime.arrays.descriptions import describe_array

if TYPE_CHECKING:
    from torch import Tensor


class _Table(NamedTuple):
    places: list[tuple[int, int]]  # the address and the size that each tensor had when this was made
    span: Array
    bounds: "Tensor"


class TensorList:
    """Contiguous torch tensors of one dtype and device, which a kernel indexes at run time and sees as vectors.

    Making one copies a small table to the device, so keep it for as long as the tensors stay the same.
    """

    def __init__(self, tensors: "Iterable[Tensor]") -> None:
        torch = sys.modules.get("torch")
        if not isinstance(tensors, Iterable) or (torch and isinstance(tensors, torch.Tensor)):
            raise TypeError(f"tw.TensorList is given a {type(tensors).__name__}; pass a list of tensors")
        self.tensors = tuple(tensors)
        if not self.tensors:
            raise ValueError("tw.TensorList is given no tensor, and so has no dtype; skip the launch instead")
        for index, tensor in enumerate(self.tensors):
            if not (torch and isinstance(tensor, torch.Tensor)):
                raise TypeError(f"{_item(index)} is a {type(tensor).__name__}; pass torch tensors")
        self._table = self._new_table()

    def __len__(self) -> int:
        return len(self.tensors)

    def __repr__(self) -> str:
        return f"<tw.TensorList of {len(self)} {self._table.span.dtype_name} tensors>"

    def __reduce__(self) -> tuple[object, ...]:
        return TensorList, (self.tensors,)  # a copy's tensors lie elsewhere

    def arguments(self) -> "tuple[Array, Tensor]":
        """What a launch passes. They follow a tensor whose storage was replaced, as by `p.data = other`."""
        if self._table.places != self._places():
            self._table = self._new_table()
        return self._table.span, self._table.bounds

    def _places(self) -> list[tuple[int, int]]:
        return [(tensor.data_ptr(), tensor.nbytes) for tensor in self.tensors]

    def _new_table(self) -> _Table:
        torch, first = sys.modules["torch"], self.tensors[0]
        arrays = [_as_vector(index, tensor, first) for index, tensor in enumerate(self.tensors)]
        spans = [aliasing.span(array) for array in arrays if not array.is_empty]
        start = min((low for low, _ in spans), default=0) // ALIGNMENT * ALIGNMENT
        size, stop = first.itemsize, max((high for _, high in spans), default=0)
        span = arrays[0]._replace(shape=((stop - start) // size,), address=start, members=Members(tuple(arrays)))
        offsets = [0 if array.is_empty else (array.address - start) // size for array in arrays]
        bounds = [(offset, offset + array.shape[0]) for offset, array in zip(offsets, arrays, strict=True)]
        return _Table(self._places(), span, torch.tensor(bounds, dtype=torch.int64, device=first.device))


NEST = Nest(TensorList, (".tensors", ".table"))


def _item(index: int) -> str:
    return f"item {index} of a tw.TensorList"


def _as_vector(index: int, tensor: "Tensor", first: "Tensor") -> Array:
    name = _item(index)
    array = describe_array(name, tensor if tensor.ndim else tensor[None])
    if (tensor.dtype, tensor.device) != (first.dtype, first.device):
        raise TypeError(
            f"{name} is {tensor.dtype} on {tensor.device}, and item 0 is {first.dtype} on {first.device}; "
            "make a list for each dtype and device"
        )
    if not tensor.is_contiguous():
        raise ValueError(f"{name} is {array}, which is not contiguous; pass its .contiguous(), or permute it to be so")
    if not array.address and not array.is_empty:
        raise ValueError(f"{name} has no memory, as after its storage was freed; pass a tensor that holds its data")
    return array._replace(shape=(tensor.numel(),), strides=(1,))
