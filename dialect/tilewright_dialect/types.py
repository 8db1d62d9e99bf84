"""The dialect's types, all builtin but a few handles, and how to read them.

A scalar is an element type. A tile is a `tensor`, whose encoding is its register layout once it has one.
A tensor in global memory is a `memref` in space 1, with stride 1 on its unit-stride axis; one in shared memory
is a `memref` in space 3, and one in tensor memory in space 6.
"""

import re
from collections.abc import Hashable, Sequence

from mlir import ir

from tilewright_dialect.dtypes import DTYPES, DType
from tilewright_dialect.layouts.register_layout import Layout, Shape

GLOBAL_SPACE, SHARED_SPACE, TENSOR_SPACE = 1, 3, 6
MAX_RANK = 5  # of a tile, a buffer or a tensor map
MAX_TENSOR_RANK = 8
MAX_TILE_ELEMENTS = 1 << 18
HANDLES = ("ring", "slot", "mbarrier", "tensor_pool", "field")

Extents = tuple[int | None, ...]  # None: known only at run time

_ELEMENTS = [dtype.mlir for dtype in DTYPES.values()]
_BY_SPELLING = {dtype.mlir: dtype for dtype in DTYPES.values()}
_BY_KEY: dict[Hashable, DType | None] = {}


def scalar_type(dtype: DType) -> ir.Type:
    return ir.Type.parse(dtype.mlir)


def tile_type(shape: Sequence[int], dtype: DType, layout: Layout | None = None) -> ir.Type:
    """A tile's type, or a scalar's if `shape` is empty."""
    if not shape:
        return scalar_type(dtype)
    encoding = ir.StringAttr.get(str(layout)) if layout else None
    return ir.RankedTensorType.get(list(shape), scalar_type(dtype), encoding)


def _memref_type(extents: Sequence[int | None], dtype: DType, space: int, layout: ir.Attribute | None) -> ir.Type:
    sizes = [ir.ShapedType.get_dynamic_size() if extent is None else extent for extent in extents]
    space_attribute = ir.IntegerAttr.get(ir.IntegerType.get_signless(64), space)
    return ir.MemRefType.get(sizes, scalar_type(dtype), layout, space_attribute)


def global_type(extents: Sequence[int | None], dtype: DType, unit_axis: int | None) -> ir.Type:
    dynamic = ir.ShapedType.get_dynamic_stride_or_offset()
    strides = [1 if axis == unit_axis else dynamic for axis in range(len(extents))]
    return _memref_type(extents, dtype, GLOBAL_SPACE, ir.StridedLayoutAttr.get(0, strides))


def shared_type(extents: Sequence[int | None], dtype: DType) -> ir.Type:
    return _memref_type(extents, dtype, SHARED_SPACE, None)


def tensor_memory_type(shape: Sequence[int], dtype: DType) -> ir.Type:
    return _memref_type(shape, dtype, TENSOR_SPACE, None)


def view_type(parent: ir.Type, extents: Sequence[int | None], unit_axis: int | None) -> ir.Type:
    dtype = dtype_of(parent)
    return shared_type(extents, dtype) if is_shared(parent) else global_type(extents, dtype, unit_axis)


def handle_type(name: str) -> ir.Type:
    return ir.Type.parse(f"!tile.{name}")


def is_handle(type_: ir.Type, name: str) -> bool:
    return not isinstance(type_, ir.ShapedType | ir.IntegerType | ir.FloatType) and str(type_) == f"!tile.{name}"


def _element_type(type_: ir.Type) -> DType | None:
    """Printing a type is slow, and this is asked of every operand by every pass."""
    if isinstance(type_, ir.IntegerType):
        key: Hashable = type_.width, type_.is_unsigned, type_.is_signed
    elif isinstance(type_, ir.FloatType):
        key = type_.typeid
    else:
        return None
    if key not in _BY_KEY:
        _BY_KEY[key] = _BY_SPELLING.get(str(type_))
    return _BY_KEY[key]


def is_scalar(type_: ir.Type) -> bool:
    return _element_type(type_) is not None


def is_tile(type_: ir.Type) -> bool:
    return isinstance(type_, ir.RankedTensorType)


def is_memory(type_: ir.Type) -> bool:
    return isinstance(type_, ir.MemRefType)


def _in_space(type_: ir.Type, space: int) -> bool:
    if not isinstance(type_, ir.MemRefType):
        return False
    return isinstance(found := type_.memory_space, ir.IntegerAttr) and found.value == space


def is_global(type_: ir.Type) -> bool:
    return _in_space(type_, GLOBAL_SPACE)


def is_shared(type_: ir.Type) -> bool:
    return _in_space(type_, SHARED_SPACE)


def is_tensor_memory(type_: ir.Type) -> bool:
    return _in_space(type_, TENSOR_SPACE)


def dtype_of(type_: ir.Type) -> DType:
    dtype = _element_type(type_.element_type if isinstance(type_, ir.ShapedType) else type_)
    if dtype is None:
        raise KeyError(str(type_))
    return dtype


def extents_of(type_: ir.Type) -> Extents:
    return tuple(size if size >= 0 else None for size in shape_of(type_))


def shape_of(type_: ir.Type) -> Shape:
    """The static shape; a scalar's is empty."""
    return tuple(type_.shape) if isinstance(type_, ir.ShapedType) else ()


def rank_of(type_: ir.Type) -> int:
    return type_.rank if isinstance(type_, ir.ShapedType) else 0


def unit_axis_of(type_: ir.Type) -> int | None:
    """The axis along which a global tensor's elements are neighbours in memory."""
    layout = ir.MemRefType(type_).layout
    if not isinstance(layout, ir.StridedLayoutAttr):
        return rank_of(type_) - 1
    return max((axis for axis, stride in enumerate(layout.strides) if stride == 1), default=None)


def layout_of(type_: ir.Type) -> Layout | None:
    if not isinstance(type_, ir.RankedTensorType) or type_.encoding is None:
        return None
    return Layout.parse(ir.StringAttr(type_.encoding).value_bytes.decode(), type_.rank)


def with_layout(type_: ir.Type, layout: Layout | None) -> ir.Type:
    return tile_type(shape_of(type_), dtype_of(type_), layout)


def with_dtype(type_: ir.Type, dtype: DType) -> ir.Type:
    return tile_type(shape_of(type_), dtype, layout_of(type_))


def describe(type_: ir.Type) -> str:
    """A type as a kernel's author would say it."""
    if not is_scalar(type_) and (not isinstance(type_, ir.ShapedType) or flaw_of(type_)):
        return str(type_)
    noun = "tile" if is_tile(type_) else "shared buffer" if is_shared(type_) else "tensor"
    return phrase(extents_of(type_), dtype_of(type_), "buffer in tensor memory" if is_tensor_memory(type_) else noun)


def phrase(extents: Extents, dtype: DType, noun: str) -> str:
    """As in "a 2-D float16 tensor" and "an 8 x 8 int32 tile". With no extents it is a scalar."""
    if not extents:
        words = f"{dtype} scalar"
    elif all(extent is None for extent in extents):
        words = f"{len(extents)}-D {dtype} {noun}"
    else:
        words = f"{_spelled(extents)}{'-element' * (len(extents) == 1)} {dtype} {noun}"
    starts_with_vowel = re.match(r"int|8|1[18](\d{3})*\b", words)  # as it is spoken
    return f"{'an' if starts_with_vowel else 'a'} {words}"


def _spelled(extents: Extents) -> str:
    return " x ".join("?" if extent is None else str(extent) for extent in extents)


def flaw_of(type_: ir.Type) -> str | None:
    """Why the dialect cannot use this type, if it cannot."""
    if is_scalar(type_) or any(is_handle(type_, name) for name in HANDLES):
        return None
    if not (is_tile(type_) or is_global(type_) or is_shared(type_) or is_tensor_memory(type_)):
        return f"{type_} is not a scalar, a tile, or a memref in space {GLOBAL_SPACE} or {SHARED_SPACE}"
    if str(element := ir.ShapedType(type_).element_type) not in _ELEMENTS:
        return f"{element} is not one of {', '.join(_ELEMENTS)}"
    if not 1 <= rank_of(type_) <= (most := MAX_TENSOR_RANK if is_global(type_) else MAX_RANK):
        return f"its rank is {rank_of(type_)}, and ranks run from 1 to {most}"
    return _tile_flaw(ir.RankedTensorType(type_)) if is_tile(type_) else None


def _tile_flaw(type_: ir.RankedTensorType) -> str | None:
    shape, elements = shape_of(type_), 1
    for extent in shape:
        elements *= max(extent, 0)
    if not 1 <= elements <= MAX_TILE_ELEMENTS:
        size = _spelled(extents_of(type_))
        return f"a tile has static extents and 1 to {MAX_TILE_ELEMENTS} elements, and this one's size is {size}"
    try:
        layout = layout_of(type_)
    except ValueError as error:
        return f"its encoding is not a layout: {error}"
    return (
        f"its layout does not cover {shape} once with whole warps" if layout and not layout.describes(shape) else None
    )
