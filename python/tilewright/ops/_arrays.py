"""What every function of the library first asks of its arrays."""

from collections.abc import Mapping, Sequence

from tilewright.language.host import cdiv
from tilewright.runtime.arrays.arguments import Array
from tilewright.runtime.arrays.descriptions import describe_array
from tilewright.runtime.launch.calls import label

FP8 = ("float8_e4m3fn", "float8_e5m2")

Axes = Sequence[str | int]  # names or extents; a string names an axis with each letter


class Shapes:
    """Checks arrays one after another. The first to have an axis of some name fixes its extent."""

    def __init__(self, extents: Mapping[str, int] | None = None) -> None:
        self.extents = dict(extents or {})
        self.arrays: dict[str, Array] = {}  # by how errors refer to them

    def __getitem__(self, name: str) -> Array:
        return self.arrays[label(name)]

    def check(self, name: str, value: object, dtypes: Sequence[str], axes: Axes | None = None, **blocks: int) -> Array:
        """With no `axes`, any shape will do. `blocks` has, for some, how many elements share one of this array's."""
        what = label(name)
        array = self.arrays[what] = describe_array(what, value)
        if array.dtype_name not in dtypes:
            raise TypeError(f"{what} has dtype {array.dtype_name}; convert it to {' or '.join(dtypes)}")
        if axes is not None:
            self._check_shape(what, array.shape, axes, blocks)
        return array

    def optional(self, name: str, value: object, dtypes: Sequence[str], axes: Axes) -> None:
        if value is not None:
            self.check(name, value, dtypes, axes)

    def _check_shape(self, what: str, shape: tuple[int, ...], axes: Axes, blocks: Mapping[str, int]) -> None:
        if len(shape) != len(axes):
            raise ValueError(f"{what} has shape {shape}; pass one of rank {len(axes)}, as {_form(axes, blocks)}")
        named = {axis: extent for axis, extent in zip(axes, shape, strict=True) if isinstance(axis, str)}
        extents = named | self.extents
        expected = tuple(cdiv(extents[axis], blocks.get(axis, 1)) if isinstance(axis, str) else axis for axis in axes)
        if shape != expected:
            known = ", ".join(f"{axis} = {extents[axis]}" for axis in named if axis in self.extents)
            demand = f"with {known} it must be {expected}" if known else f"it must be {expected}"
            raise ValueError(f"{what} has shape {shape}, but {demand}; pass {_form(axes, blocks)}")
        self.extents = extents


def _form(axes: Axes, blocks: Mapping[str, int]) -> str:
    shared = {axis: f"cdiv({axis}, {step})" for axis, step in blocks.items() if step > 1}
    return f"[{', '.join(shared.get(axis, axis) for axis in map(str, axes))}]"


def start_together(first: Array, second: Array) -> bool:
    """A kernel may be passed one array twice, but a product's result would overwrite what other blocks still read."""
    return first.address == second.address != 0 and not (first.is_empty or second.is_empty)
