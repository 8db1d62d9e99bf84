"""What a launch must pass to a scheduled kernel."""

import re

from tilewright_dialect import ops, types
from tilewright_dialect.structure import Kernel
from tilewright_dialect.targets import Feature, Target
from tilewright_lowering.analysis.memory.views import ViewInfo, tile_ops, written_roots
from tilewright_lowering.interface import Parameter, TensorMap


def entry_name(kernel: Kernel) -> str:
    """PTX names are ASCII, and the suffix keeps clear of its keywords and of library functions."""
    return re.sub(r"^(?![A-Za-z])|[^A-Za-z0-9_]", "x", kernel.name)[:200] + "_kernel"


def parameters_of(kernel: Kernel) -> tuple[Parameter, ...]:
    written = written_roots(kernel.body)
    return tuple(
        Parameter(
            kernel.argument_name(index),
            types.dtype_of(argument.type),
            types.rank_of(argument.type),
            types.unit_axis_of(argument.type) if types.is_memory(argument.type) else None,
            kernel.is_aligned(index),
            argument in written,
            types.extents_of(argument.type),
        )
        for index, argument in enumerate(kernel.body.arguments)
    )


def tensor_map_of(op: ops.TmaLoad | ops.TmaStore) -> TensorMap:
    place = ViewInfo.of(op.tensor)
    unit = None if place.inner is None else place.axes[place.inner]
    if unit is None or not (place.is_mappable or (place.is_mappable_on_the_device and isinstance(op, ops.TmaLoad))):
        raise op.error(
            "no tensor map can describe this view", remedy="let --tile-select-transfers choose the instruction"
        )
    order = (*(axis for axis in range(types.rank_of(place.base.type)) if axis != unit), unit)
    sides = dict(zip(place.axes, op.box, strict=True))
    swizzle, adds = ViewInfo.of(op.buffer).buffer.layout.swizzle, isinstance(op, ops.TmaStore) and op.accumulate
    return TensorMap(place.argument, order, tuple(sides.get(axis, 1) for axis in order), swizzle, adds)


def tensor_maps_of(kernel: Kernel) -> tuple[TensorMap, ...]:
    """Those that the launch makes."""
    transfers = [op for op in tile_ops(kernel.body) if isinstance(op, ops.TmaLoad | ops.TmaStore)]
    return tuple(dict.fromkeys(tensor_map_of(op) for op in transfers if not ViewInfo.of(op.tensor).is_regrouped))


def starts_early(kernel: Kernel, target: Target) -> bool:
    """`pdl` only allows an early start, which not every target has, and which a cooperative launch does without."""
    return kernel.pdl and target.has(Feature.DEPENDENT_LAUNCH) and not is_cooperative(kernel)


def is_cooperative(kernel: Kernel) -> bool:
    """Whether blocks wait for one another, so that all must run at once."""
    return any(isinstance(op, ops.Waiting) for op in tile_ops(kernel.body))
