"""From a call to a launch. The checks and the choice of tiles are made once for each form of arguments."""

import functools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict
from typing import Any, NamedTuple

import tilewright as tw
from tilewright.ops.core.arguments import FLOAT32, FLOATS, FP8, HALVES, INT32, Arguments, start_together
from tilewright.ops.core.arrays import can_allocate
from tilewright.ops.core.dependent_launch import with_early_start
from tilewright.ops.core.tiling import BLOCK_BYTES, SCALE_BLOCK, Tiling
from tilewright.ops.gemm import checks, schedulers, settings
from tilewright.ops.gemm.cost_model import Choice, Workload, adapted, choose_tiling, repacking_scales_pays
from tilewright.ops.gemm.dense_model import DenseGemm, Storage, choose_dense
from tilewright.ops.gemm.kernel import gemm_kernel
from tilewright.ops.gemm.repacking import PACKED_SCALES, in_columns, in_rows, unpacked
from tilewright.ops.gemm.split_k import empty_partials, launch_add
from tilewright.runtime.arrays.arguments import ALIGNMENT, Array
from tilewright.runtime.arrays.descriptions import describe_array
from tilewright.runtime.arrays.nesting import label
from tilewright.runtime.devices import destination
from tilewright.runtime.launch.launchable import Recent
from tilewright.runtime.simulation import active
from tilewright_dialect.targets import Feature, Target

Tensors = Sequence[Any]  # the kernel's: a, a_scales, b, b_scales, c, d, layout
Adapter = tuple[int, Callable[[tw.ArrayLike], object]]  # a position, and what makes the kernel's argument there
_A, _B, _C, _D, _LAYOUT = 0, 2, 4, 5, 6
_SHORTEST_PADDED_ROW = 1024  # bytes; a copy's rows start on cache lines, unless that would make it much larger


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
    launch: Callable[..., object]  # the kernel on its grid
    tiling: Tiling
    adapters: tuple[Adapter, ...]
    finish: Callable[..., None] | None = None  # with K split, makes `d` of the kernel's partial sums and `c`

    def arguments(self, tensors: Tensors) -> Tensors:
        given = list(tensors)
        for position, adapter in self.adapters:
            given[position] = adapter(given[position])
        return given


_plans: Recent[Plan] = Recent()


def run(form: Form, *tensors: Any) -> None:
    plan = plan_for(form, tensors)
    given = plan.arguments(tensors) if plan.adapters else tensors
    plan.launch(*given)
    if plan.finish:
        plan.finish(given[_D], tensors[_C], tensors[_D])


def plan_for(form: Form, tensors: Tensors) -> Plan:
    simulated, c, d = active(), tensors[_C], tensors[_D]
    in_place = c is not None and (c is d or describe_array(label("c"), c) == describe_array(label("d"), d))
    try:  # the launch itself checks the rest of each tensor
        kinds = [None if x is None else (x.shape, x.is_contiguous() or x.stride(), x.dtype) for x in tensors]
        overwrites = d.data_ptr() in (tensors[_A].data_ptr(), tensors[_B].data_ptr())
        key = form, in_place, overwrites, settings.current, simulated and simulated.key, d.get_device(), *kinds
    except (AttributeError, RuntimeError):  # not all are plain torch tensors
        return make_plan(form, tensors, in_place)
    return _plans.get(key) or _plans.remember(key, make_plan(form, tensors, in_place))


def make_plan(form: Form, tensors: Tensors, in_place: bool = False, overruled: Choice | None = None) -> Plan:
    call, now = _check(form, tensors), settings.current
    if form.span and _is_packed(call["b_scales"]):
        form = form._replace(span=1)
    where = destination(call.arrays)
    target, sm_count = where.target, min(now.sm_count or where.sm_count, where.sm_count)
    work = _workload(form, call, now.alignment, in_place)
    a, a_adapters = _operand(call["a"], form.a, _A, bool(form.span), target)
    b, b_adapters = _operand(call["b"], form.b, _B, bool(form.span), target)
    if overruled:
        choice = overruled._replace(tiling=adapted(overruled.tiling, work))
    elif form.scheduler is schedulers.dense and not form.span and not call["d"].is_empty:
        may_split = sm_count == where.sm_count and can_allocate(tensors[_D])
        gemm = DenseGemm(work, a, b, Storage(_row_alignment(call["d"])), now.is_batch_invariant, may_split)
        choice = choose_dense(gemm, target, sm_count)
    else:
        choice = Choice(choose_tiling(work, target, sm_count))

    tiling, scheduler = choice.tiling, form.scheduler
    adapters = [*a_adapters, *b_adapters, *_scale_adapters(form, call, work, tiling, sm_count)]
    if in_place or choice.is_split:
        adapters.append((_C, _nothing))
    if choice.chunk:
        adapters.append((_LAYOUT, lambda _: choice.chunk))
    blocks, needed = sm_count // tiling.blocks * tiling.blocks, work.clusters(tiling) * tiling.blocks
    if choice.is_split:
        chunks = tw.cdiv(call.extents["K"], choice.chunk)
        adapters.append((_D, functools.partial(empty_partials, chunks)))
        kernel = with_early_start(gemm_kernel(schedulers.split_k, tiling, 0, False), where)
        finish = functools.partial(launch_add, where, in_place)
        return Plan(kernel, now.launcher(kernel, min(blocks, needed * chunks)), tiling, tuple(adapters), finish)
    if scheduler is schedulers.dense and needed <= blocks:
        scheduler, blocks = schedulers.one_wave, needed
    kernel = gemm_kernel(scheduler, tiling, form.span, in_place)
    kernel = kernel.options(pdl=now.pdl and target.has(Feature.DEPENDENT_LAUNCH))
    return Plan(kernel, now.launcher(kernel, 0 if call["d"].is_empty else blocks), tiling, tuple(adapters))


def _operand(data: Array, axes: str, position: int, is_fp8: bool, target: Target) -> tuple[Storage, list[Adapter]]:
    """How the kernel will find an operand. It gets K last, and a copy if TMA cannot load the operand as it is."""
    adapters: list[Adapter] = []
    if axes[-1] != "K":
        adapters += [(position, _transposed), (position + 1, _transposed)][: 1 + is_fp8]
    # Only the MMAs on tensor memory take FP8 whose neighbours in memory are not neighbours along K.
    majors = "K" if is_fp8 and not target.has(Feature.TENSOR_MEMORY) else "KMN"
    major = axes[data.unit_axis] if data.unit_axis is not None and axes[data.unit_axis] in majors else "K"
    if _lies_along(data, axes, majors):
        return Storage(_row_alignment(data), major == "K"), adapters
    is_long = data.shape[axes.index(major)] * data.dtype.itemsize >= _SHORTEST_PADDED_ROW
    alignment = BLOCK_BYTES if is_long else ALIGNMENT
    adapters.append((position, functools.partial(in_rows if major == "K" else in_columns, alignment=alignment)))
    return Storage(alignment, major == "K"), adapters


def _scale_adapters(form: Form, call: Arguments, work: Workload, tiling: Tiling, sm_count: int) -> Iterator[Adapter]:
    for position, name, axes, span in (_A, "a", form.a, min(form.span, 1)), (_B, "b", form.b, form.span):
        if span != 1:
            continue
        scales, count = call[f"{name}_scales"], math.prod(call[name].shape) // SCALE_BLOCK
        if _is_packed(scales):
            yield position + 1, functools.partial(unpacked, count=tw.cdiv(call.extents["K"], SCALE_BLOCK))
        elif not _lies_along(scales, axes, "MN") and repacking_scales_pays(work, tiling, sm_count, count):
            yield position + 1, in_columns


def _is_packed(scales: Array) -> bool:
    return scales.dtype_name == "int32"


def _row_alignment(array: Array) -> int:
    strides = [stride for axis, stride in enumerate(array.launch_strides(array.unit_axis)) if axis != array.unit_axis]
    return max(math.gcd(math.gcd(*strides) * array.dtype.itemsize, BLOCK_BYTES), ALIGNMENT)


def _check(form: Form, tensors: Tensors) -> Arguments:
    a, a_scales, b, b_scales, c, d, layout = tensors
    call = Arguments(dict(form.extents))
    first = call.check("a", a, FP8 if form.span else HALVES, form.a)
    call.check("b", b, FP8 if form.span else (first.dtype_name,), form.b)
    if form.span:
        _check_scales(call, form, "a_scales", a_scales, form.a)
        _check_scales(call, form, "b_scales", b_scales, form.b)
    result = call.check("d", d, FLOATS, form.d)
    for name in ("a", "b"):
        if start_together(result, call[name]):
            raise ValueError(f"argument 'd' is also argument '{name}'; pass another array, as only 'c' may be 'd'")
    if c is not None:
        call.check("c", c, FLOATS, form.d)
    if form.layout:
        call.check(form.layout[0], layout, checks.LAYOUT_TYPES, form.layout[1])
    return call


def _check_scales(call: Arguments, form: Form, name: str, scales: object, axes: str) -> None:
    if isinstance(form.scheduler, schedulers.AlongK):  # each such group rounds up for itself
        call.check(name, scales, FLOAT32, axes.replace("K", "S"))
    elif _is_packed(call.check(name, scales, (*FLOAT32, *INT32))):
        call.check(name, scales, INT32, axes, K=PACKED_SCALES * SCALE_BLOCK)
    else:
        call.check(name, scales, FLOAT32, axes, K=SCALE_BLOCK, N=form.span)


def _workload(form: Form, call: Arguments, alignment: int, in_place: bool) -> Workload:
    m, n, k = (call.extents[axis] for axis in "MNK")
    groups = max(call.extents.get("G", 1), 1)
    if isinstance(form.scheduler, schedulers.AlongK):
        k = tw.cdiv(k, groups)
    elif "G" in form.b:
        most = m if "G" in form.a else tw.cdiv(m, groups)
        m = min(form.expected_m or most, m)
    a, d = call["a"], call["d"]
    limits = asdict(form.scheduler) if isinstance(form.scheduler, schedulers.Signalling) else {}
    return Workload(
        m,
        n,
        k * a.dtype.itemsize,
        form.span,
        d.dtype.itemsize * (2 if in_place else 1),
        groups,
        alignment if form.scheduler is schedulers.contiguous else 0,
        is_ragged="G" in form.b and form.scheduler is not schedulers.contiguous,
        **limits,
    )


def _lies_along(array: Array, axes: str, wanted: str) -> bool:
    """Whether neighbours in memory are neighbours along one of the `wanted` axes, in runs that start on a vector."""
    unit = array.unit_axis
    return array.is_empty or (unit is not None and axes[unit] in wanted and array._replace(address=0).is_aligned(unit))


def _nothing(tensor: tw.ArrayLike) -> None:
    return None


def _transposed(tensor: tw.ArrayLike) -> tw.ArrayLike:
    return tensor.mT
