"""From a call to a launch. The checks and the choice of tiles are made once for each form of arguments."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import tilewright as tw
from tilewright.ops.core.arguments import FLOATS, FP8, HALVES, Arguments, start_together
from tilewright.ops.core.tiling import SCALE_BLOCK, Tiling
from tilewright.ops.gemm import checks, schedulers, settings
from tilewright.ops.gemm.cost_model import Workload, adapted, choose_tiling, repacking_scales_pays
from tilewright.ops.gemm.kernel import gemm_kernel
from tilewright.ops.gemm.repacking import in_columns, in_rows
from tilewright.runtime.arrays.arguments import Array
from tilewright.runtime.arrays.descriptions import describe_array
from tilewright.runtime.devices import destination
from tilewright.runtime.launch.calls import label
from tilewright.runtime.launch.launchable import Recent
from tilewright.runtime.simulation import active
from tilewright_dialect.targets import Feature

Tensors = Sequence[Any]  # the kernel's: a, a_scales, b, b_scales, c, d, layout
Adapter = Callable[[tw.ArrayLike], tw.ArrayLike | None]
_C, _D = 4, 5


class Form(NamedTuple):
    """All of a call but its tensors. Their axes are named by letters: G counts the groups, and S scales along K."""

    scheduler: schedulers.TileScheduler
    a: str
    b: str
    d: str
    span: int  # rows of B that one scale serves; 0 for operands without scales
    layout: tuple[str, str] | None = None  # that argument's name, and its axis
    expected_m: int | None = None  # in a group
    extents: tuple[tuple[str, int], ...] = ()  # that other arguments have fixed


class Plan(NamedTuple):
    kernel: tw.Kernel
    launch: Callable[..., None]  # the kernel on its grid
    adapters: tuple[tuple[int, Adapter], ...]  # positions, and what makes the kernel's argument of each

    def arguments(self, tensors: Tensors) -> Tensors:
        given = list(tensors)
        for position, adapter in self.adapters:
            given[position] = adapter(given[position])
        return given


_plans: Recent[Plan] = Recent()


def run(form: Form, *tensors: Any) -> None:
    simulated, c, d = active(), tensors[_C], tensors[_D]
    in_place = c is not None and (c is d or describe_array(label("c"), c) == describe_array(label("d"), d))
    try:  # the launch itself checks the rest of each tensor
        kinds = [None if each is None else (each.shape, each.stride(), each.dtype) for each in tensors]
        overwrites = d.data_ptr() in (tensors[0].data_ptr(), tensors[2].data_ptr())
        key = form, in_place, overwrites, settings.current, simulated and simulated.target.name, d.get_device(), *kinds
    except (AttributeError, RuntimeError):  # not all are plain torch tensors
        plan = make_plan(form, tensors, in_place)
    else:
        plan = _plans.get(key) or _plans.remember(key, make_plan(form, tensors, in_place))
    plan.launch(*(plan.arguments(tensors) if plan.adapters else tensors))


def make_plan(form: Form, tensors: Tensors, in_place: bool = False, overruled: Tiling | None = None) -> Plan:
    call, now = _check(form, tensors), settings.current
    _, target, sm_count = destination(call.arrays)
    sm_count = min(now.sm_count or sm_count, sm_count)
    work = _workload(form, call, now.alignment, in_place)
    tiling = adapted(overruled, work) if overruled else choose_tiling(work, target, sm_count)
    adapters: list[tuple[int, Adapter]] = [(_C, _nothing)] if in_place else []
    for position, name, axes, span in ((0, "a", form.a, min(form.span, 1)), (2, "b", form.b, form.span)):
        if axes[-1] != "K":
            adapters += [(position, _transposed), (position + 1, _transposed)][: 1 + bool(span)]
        data = call[name]
        # Only the MMAs on tensor memory take FP8 whose neighbours in memory are not neighbours along K.
        if not _lies_along(data, axes, "KMN" if not span or target.has(Feature.TENSOR_MEMORY) else "K"):
            adapters.append((position, in_rows))
        is_scattered = span == 1 and not _lies_along(call[f"{name}_scales"], axes, "MN")
        if is_scattered and repacking_scales_pays(work, tiling, sm_count, math.prod(data.shape) // SCALE_BLOCK):
            adapters.append((position + 1, in_columns))
    scheduler, blocks = form.scheduler, sm_count // tiling.blocks * tiling.blocks
    if scheduler is schedulers.dense and (needed := work.clusters(tiling) * tiling.blocks) <= blocks:
        scheduler, blocks = schedulers.one_wave, needed
    kernel = gemm_kernel(scheduler, tiling, form.span, in_place)
    kernel = kernel.options(pdl=now.pdl and target.has(Feature.DEPENDENT_LAUNCH))
    return Plan(kernel, kernel[0 if call["d"].is_empty else blocks], tuple(adapters))


def _check(form: Form, tensors: Tensors) -> Arguments:
    a, a_scales, b, b_scales, c, d, layout = tensors
    call = Arguments(dict(form.extents))
    first = call.check("a", a, FP8 if form.span else HALVES, form.a)
    call.check("b", b, FP8 if form.span else (first.dtype_name,), form.b)
    if form.span:
        along_k = "S" if isinstance(form.scheduler, schedulers.AlongK) else "K"  # each such group rounds up for itself
        call.check("a_scales", a_scales, ("float32",), form.a.replace("K", along_k), K=SCALE_BLOCK)
        call.check("b_scales", b_scales, ("float32",), form.b.replace("K", along_k), K=SCALE_BLOCK, N=form.span)
    result = call.check("d", d, FLOATS, form.d)
    for name in ("a", "b"):
        if start_together(result, call[name]):
            raise ValueError(f"argument 'd' is also argument '{name}'; pass another array, as only 'c' may be 'd'")
    if c is not None:
        call.check("c", c, FLOATS, form.d)
    if form.layout:
        call.check(form.layout[0], layout, checks.LAYOUT_TYPES, form.layout[1])
    return call


def _workload(form: Form, call: Arguments, alignment: int, in_place: bool) -> Workload:
    m, n, k = (call.extents[axis] for axis in "MNK")
    groups = max(call.extents.get("G", 1), 1)
    if isinstance(form.scheduler, schedulers.AlongK):
        k = tw.cdiv(k, groups)
    elif "G" in form.b:
        most = m if "G" in form.a else tw.cdiv(m, groups)
        m = min(form.expected_m or most, m)
    a, d = call["a"], call["d"]
    return Workload(
        m,
        n,
        k * a.dtype.itemsize,
        form.span,
        d.dtype.itemsize * (2 if in_place else 1),
        groups,
        alignment if form.scheduler is schedulers.contiguous else 0,
        is_ragged="G" in form.b and form.scheduler is not schedulers.contiguous,
    )


def _lies_along(array: Array, axes: str, wanted: str) -> bool:
    """Whether neighbours in memory are neighbours along one of the `wanted` axes, in runs that start on a vector."""
    unit = array.unit_axis
    return array.is_empty or (unit is not None and axes[unit] in wanted and array._replace(address=0).is_aligned(unit))


def _nothing(tensor: tw.ArrayLike) -> None:
    return None


def _transposed(tensor: tw.ArrayLike) -> tw.ArrayLike:
    return tensor.mT
