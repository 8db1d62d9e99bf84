"""A kernel's arguments as plain, hashable values, whichever library made them."""

import math
from dataclasses import dataclass
from types import SimpleNamespace
from typing import TYPE_CHECKING, NamedTuple

from tilewright_dialect.dtypes import BOOL, DTYPES, FLOAT32, INT64, UINT64, DType

if TYPE_CHECKING:
    import numpy as np

MAX_RANK = 8
MAX_EXTENT = 1 << 48  # of an extent or a stride, which the compiler's range analysis relies on
LEAST_UNSIGNED = 1 << 63  # of the integers that are passed as uint64
ALIGNMENT = 16
CPU, NOWHERE = -1, -2  # devices that are not GPUs; a spec is nowhere


@dataclass(frozen=True, eq=False)
class Members:
    """The tensors of a `tw.TensorList`. It is compared by identity, so that checks of it can be cached."""

    arrays: "tuple[Array, ...]"


class Array(NamedTuple):
    shape: tuple[int, ...]
    strides: tuple[int, ...]  # in elements
    dtype_name: str
    address: int
    device: int  # a GPU's ordinal, CPU or NOWHERE
    writable: bool = True
    members: Members | None = None  # of a vector that spans a list of tensors: the only memory in it that is its own

    @property
    def parts(self) -> "tuple[Array, ...]":
        """The arrays that hold its elements."""
        return self.members.arrays if self.members else (self,)

    @property
    def dtype(self) -> DType:
        return DTYPES[self.dtype_name]

    @property
    def is_empty(self) -> bool:
        return 0 in self.shape

    @property
    def unit_axis(self) -> int | None:
        """The axis whose elements are neighbours in memory.

        Any stride will do for an axis that is never stepped along, so where no other serves, such an axis is taken
        to be what it would be in a larger array of the same kind.
        """
        if self.strides[-1] == 1 and self.shape[-1] > 1:
            return len(self.shape) - 1
        axes = range(len(self.shape))[::-1]
        ones = [axis for axis in axes if self.strides[axis] == 1]
        for axis in ones:
            if self.shape[axis] > 1:
                return axis
        return ones[0] if ones else axes[0] if not self.is_stepped(axes[0]) else None

    def is_stepped(self, axis: int) -> bool:
        """Whether the stride of `axis` matters."""
        return self.shape[axis] > 1 and not self.is_empty

    def launch_strides(self, unit_axis: int | None) -> tuple[int, ...]:
        """The strides, with those that do not matter replaced by ones that keep every promise."""
        if min(self.shape) > 1:
            return self.strides
        return tuple(
            stride if self.is_stepped(axis) else int(axis == unit_axis) for axis, stride in enumerate(self.strides)
        )

    def is_aligned(self, unit_axis: int | None) -> bool:
        outer = [stride for axis, stride in enumerate(self.launch_strides(unit_axis)) if axis != unit_axis]
        return math.gcd(self.address, math.gcd(*outer) * self.dtype.itemsize) % ALIGNMENT == 0 or self.is_empty

    def as_numpy(self) -> "np.ndarray":
        """A NumPy array of unsigned integers at the same addresses. Only one on the CPU may be read."""
        import numpy as np

        size = self.dtype.itemsize
        if self.is_empty:
            return np.empty(self.shape, f"u{size}")
        interface = {
            "data": (self.address, not self.writable),
            "shape": self.shape,
            "strides": tuple(stride * size for stride in self.strides),
            "typestr": f"<u{size}",
            "version": 3,
        }
        return np.asarray(SimpleNamespace(__array_interface__=interface))

    def __str__(self) -> str:
        return f"a {self.dtype_name} array of shape {self.shape} and strides {self.strides}"


class Scalar(NamedTuple):
    number: bool | int | float

    @property
    def dtype(self) -> DType:
        if isinstance(self.number, bool):
            return BOOL
        return FLOAT32 if not isinstance(self.number, int) else UINT64 if self.number >= LEAST_UNSIGNED else INT64

    def __str__(self) -> str:
        is_long = isinstance(self.number, int) and self.number.bit_length() > 128  # Python may refuse to print it
        return "a number of over 128 bits" if is_long else f"the number {self.number!r}"


@dataclass(frozen=True)
class Nest:
    """A tuple, list, named tuple or dataclass. Each item is an argument of its own, named as in `xs[0]` or `p.bias`.

    A tensor of rank 0 is one too. Its only item is that tensor as a vector.
    """

    kind: type | None  # None for a tensor, and `object` where a saved kernel has forgotten it
    suffixes: tuple[str, ...]

    def names(self, name: str) -> list[str]:
        return [name + suffix for suffix in self.suffixes]

    def __str__(self) -> str:
        if self.kind is None:
            return "a tensor of rank 0"
        fields = [suffix[1:] for suffix in self.suffixes if suffix.startswith(".")]
        items = f"the fields {', '.join(fields)}" if fields else f"length {len(self.suffixes)}"
        return f"a {'container' if self.kind is object else self.kind.__name__} with {items}"


RANK_ZERO = Nest(None, ("[None]",))
Argument = Array | Scalar | Nest | None


def parameter_of(name: str) -> str:
    """The function's parameter that is, or holds, the argument of this name."""
    return name.partition("[")[0].partition(".")[0]


def row_major(shape: tuple[int, ...]) -> tuple[int, ...]:
    strides = [1] * len(shape)
    for axis in range(len(shape) - 1, 0, -1):
        strides[axis - 1] = strides[axis] * max(shape[axis], 1)
    return tuple(strides)


def is_too_long(array: Array) -> bool:
    """Only an array that is empty, or repeats its elements, can be."""
    return max(array.shape) > MAX_EXTENT or max(map(abs, array.launch_strides(None))) > MAX_EXTENT
