"""Tensor maps: the caller's description, and the 128 bytes that a kernel sees."""

import operator
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tilewright.sim.batch import Array
from tilewright.sim.machine.global_memory import host_address
from tilewright.sim.report import SimulationError

MAP_BYTES = 128
SWIZZLES = (0, 32, 64, 128)

# The real encoding is opaque, so this one is the simulator's own. Axes run innermost first, and each field takes the
# values of the `tensormap.replace` field of the same name.
ENCODING = np.dtype(
    {
        "names": [
            *("global_address", "global_stride", "global_dim", "box_dim", "element_stride"),
            *("rank", "elemtype", "interleave_layout", "swizzle_mode", "swizzle_atomicity", "fill_mode"),
            *("is_im2col", "corners"),
        ],
        "formats": ["u8", "4u8", "5u8", "5u4", "5u1", *["u1"] * 7, "(2,3)i2"],
        "itemsize": MAP_BYTES,
    }
)
ELEMENT_TYPES = ("u8", "u16", "u32", "s32", "u64", "s64", "f16", "f32", "f32", "f64", "bf16", "f32", "f32", "u8", "u8")
TF32 = 11
PACKED_NIBBLES, PADDED_NIBBLES = 13, 14  # counted in 4-bit elements; the second spreads each 8 bytes over 16
_CODES = {"int32": 3, "int64": 5, "float16": 6, "float32": 7, "float64": 9, "bfloat16": 10}
_CODES_BY_SIZE = {1: 0, 2: 1, 4: 2, 8: 4}


@dataclass(frozen=True, eq=False)
class TensorMap:
    """A tiled tensor map over `array`, passed to a kernel by value. The limits are `cuTensorMapEncodeTiled`'s.

    Attributes:
        array: Gives the base address, element type, shape and strides. Its last axis must be contiguous.
        box: The shape that one copy moves, outermost first like `array.shape`.
        swizzle: The width in bytes of the shared-memory swizzle, or 0 for none.
        element_strides: The step along each axis of the box, outermost first; all 1 by default.
        fill_nan: Whether elements outside the array load as NaN instead of zero.
    """

    array: Array
    box: Sequence[int]
    swizzle: int = 0
    element_strides: Sequence[int] | None = None
    fill_nan: bool = False

    def __post_init__(self) -> None:
        if not isinstance(self.array, np.ndarray):
            raise SimulationError(f"a tensor map's array is a {type(self.array).__name__}; pass a NumPy array")
        try:
            object.__setattr__(self, "box", tuple(map(operator.index, self.box)))
            object.__setattr__(self, "element_strides", tuple(map(operator.index, self.element_strides or ())) or None)
        except TypeError:
            raise SimulationError(f"a tensor map's box is {self.box!r}; pass one integer per axis") from None
        if problem := self._problem():
            raise SimulationError(f"cannot make a tensor map of an array of shape {self.array.shape}: {problem}")

    @property
    def byte_strides(self) -> list[int]:
        """The strides of all axes but the last. NumPy's stride for an axis of one element is arbitrary."""
        shape, strides = self.array.shape[:-1], self.array.strides[:-1]
        return [16 if n == 1 and (s <= 0 or s % 16) else s for n, s in zip(shape, strides, strict=True)]

    def encode(self, address: int) -> bytes:
        array, mode = self.array, SWIZZLES.index(self.swizzle)
        elemtype = _CODES.get(array.dtype.name, _CODES_BY_SIZE[array.itemsize])
        return encode_map(
            address, elemtype, array.shape, self.byte_strides, self.box, mode, self.fill_nan, self.element_strides
        )

    def _problem(self) -> str | None:
        array, steps = self.array, self.element_strides or (1,) * self.array.ndim
        if array.itemsize not in _CODES_BY_SIZE:
            return f"its elements have {array.itemsize} bytes; use 1, 2, 4 or 8"
        if not 1 <= array.ndim <= 5 or not len(self.box) == len(steps) == array.ndim:
            return f"the box is {self.box}; use 1 to 5 axes, and give the box as many as the array"
        if array.shape[-1] > 1 and array.strides[-1] != array.itemsize:
            return "its last axis is not contiguous; transpose or copy it"
        if self.fill_nan and ("float" not in array.dtype.name or array.itemsize == 1):
            return f"{array.dtype} cannot be filled with NaN; leave fill_nan out"
        shape, box = array.shape, self.box
        return limit_broken(host_address(array), array.itemsize, shape, self.byte_strides, box, steps, self.swizzle)


def encode_map(
    address: int,
    elemtype: int,
    shape: Sequence[int],
    byte_strides: Sequence[int],
    box: Sequence[int],
    swizzle_mode: int,
    fill_nan: bool,
    element_strides: Sequence[int] | None = None,
    corners: tuple[Sequence[int], Sequence[int]] | None = None,
) -> bytes:
    """Axes run outermost first, and the codes are `tensormap.replace`'s. The limits are checked when it is used.

    An im2col map has the lower and upper `corners` of its bounding box, and its `box` is pixels by channels.
    """
    fields, rank = np.zeros((), ENCODING), len(shape)
    fields["global_address"], fields["rank"], fields["elemtype"] = address, rank - 1, elemtype
    fields["global_stride"][: rank - 1] = byte_strides[::-1]
    fields["global_dim"][:rank], fields["box_dim"][: len(box)] = shape[::-1], box[::-1]
    if corners:
        fields["is_im2col"], fields["corners"][:, : rank - 2] = True, [corner[::-1] for corner in corners]
    fields["element_stride"][:rank] = (element_strides or [1])[::-1]
    fields["swizzle_mode"], fields["fill_mode"] = swizzle_mode, fill_nan
    return fields.tobytes()


def limit_broken(
    address: int,
    size: int,
    shape: Sequence[int],
    strides: Sequence[int],
    box: Sequence[int],
    steps: Sequence[int],
    swizzle: int,
) -> str | None:
    """The first hardware limit that a map breaks, with its remedy. Axes run outermost first."""
    row = box[-1] * size
    limits = (
        (all(1 <= extent <= 1 << 32 for extent in shape), "every extent must be between 1 and 2**32"),
        (address % 16 == 0, f"its first element lies {address % 16} bytes past a multiple of 16; align it"),
        (
            all(0 <= stride < 1 << 40 and stride % 16 == 0 for stride in strides),
            f"its outer strides are {tuple(strides)} bytes; pad them to multiples of 16 below 2**40",
        ),
        (all(1 <= side <= 256 for side in box), f"the box is {tuple(box)}; keep each side between 1 and 256"),
        (row % 16 == 0, f"a row of the box has {row} bytes; make it a multiple of 16"),
        (swizzle in SWIZZLES, f"the swizzle is {swizzle}; use 0, 32, 64 or 128"),
        (not swizzle or row <= swizzle, f"a row of the box has {row} bytes; keep it within the {swizzle}-byte swizzle"),
        (
            all(1 <= step <= 8 for step in steps) and steps[-1] == 1,
            f"the element strides are {tuple(steps)}; keep them between 1 and 8, and the last at 1",
        ),
    )
    return next((problem for holds, problem in limits if not holds), None)
