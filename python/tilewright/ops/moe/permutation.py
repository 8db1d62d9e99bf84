"""What DeepEP's expanding `dispatch` and its `combine` do on one GPU."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import cast

import tilewright as tw
from tilewright.ops.core.arguments import FLOAT32, FLOATS, FP8, INT32, Arguments, Scaled, integer, with_scales
from tilewright.ops.core.arrays import column_major, empty
from tilewright.ops.moe.routing import (
    MAX_EXPERTS,
    WARPS,
    Sort,
    check_routes,
    check_slot_count,
    launch_sort,
    starts_of,
)
from tilewright.ops.moe.row_kernels import launch_scatter, launch_sum
from tilewright.runtime.devices import Destination


@dataclass(frozen=True, eq=False)
class PermuteHandle:
    """Where `permute` put each route. The arrays are int32, and stay on the device."""

    slots: tw.ArrayLike  # [T, k]: the row of each route, or -1
    psum_num_recv_tokens_per_expert: tw.ArrayLike  # [E]: where each expert's rows end
    num_unaligned_recv_tokens_per_expert: tw.ArrayLike  # [E]: how many they are
    num_recv_tokens_per_expert_list: list[int] | None  # those counts aligned, after `do_cpu_sync`
    expert_alignment: int
    num_rows: int


@tw.kernel(warps=WARPS)
def assign_slots(
    ids: tw.Tensor,
    expert_map: tw.Tensor | None,
    experts: tw.Scalar,
    share: tw.Scalar,
    tallies: tw.Tensor | None,
    bins: tw.Const,
    slots: tw.Tensor,
    out_ends: tw.Tensor,
    out_counts: tw.Tensor,
    alignment: tw.Const,
) -> None:
    sort = Sort(ids, expert_map, experts, share, bins)
    earlier, counts = sort.counts(tallies)
    starts = starts_of(tw.cdiv(counts, alignment) * alignment)
    sort.place(starts + earlier, None, slots)
    if tw.block_id(0) == 0:
        tw.store(out_ends, (0,), starts + counts)
        tw.store(out_counts, (0,), counts)


def permute(
    x: tw.ArrayLike | Scaled,
    topk_idx: tw.ArrayLike | None = None,
    topk_weights: tw.ArrayLike | None = None,
    *,
    num_experts: int | None = None,
    expert_alignment: int | None = None,
    handle: PermuteHandle | None = None,
    do_cpu_sync: bool = False,
    do_zero_padding: bool = True,
    use_tma_aligned_col_major_sf: bool = False,
) -> tuple[tw.ArrayLike | Scaled, tw.ArrayLike | None, PermuteHandle]:
    """Copies each token once for each expert that it chose, in order of expert and then of token.

    `x` is `[T, H]` or a pair (FP8 data, scales). Each expert's rows start on a multiple of `expert_alignment`, and
    `do_zero_padding` zeroes the gaps. Gives the rows (a pair if `x` is one), their weights or None, and a handle.
    There are as many rows as any routing could need, unless `do_cpu_sync` waits for the true number. An earlier
    `handle` stands in for `topk_idx`, `num_experts` and `expert_alignment`.
    """
    (x, scales), call = with_scales("x", x), Arguments()
    call.check("x", x, FLOATS + FP8, "TH")
    call.optional("x_scales", scales, FLOAT32 + INT32, ["T", "groups"])
    if handle is None:
        experts = integer("num_experts", num_experts, 1, MAX_EXPERTS)
        alignment = 1 if expert_alignment is None else integer("expert_alignment", expert_alignment)
        check_routes(call, "topk_idx", topk_idx)
    else:
        _check_handle(call, handle)
        if topk_idx is not None or do_cpu_sync:
            name = "do_cpu_sync" if do_cpu_sync else "topk_idx"
            raise ValueError(f"argument '{name}' is given with a handle, which has settled the routing; leave one out")
        settled = len(handle.psum_num_recv_tokens_per_expert), handle.expert_alignment
        for name, given, own in zip(
            ("num_experts", "expert_alignment"), (num_experts, expert_alignment), settled, strict=True
        ):
            if given not in (None, own):
                raise ValueError(f"argument '{name}' is {given}, and the handle's is {own}; leave it out")
    call.optional("topk_weights", topk_weights, FLOATS, "Tk")
    where = call.destination(needs_fp8=call["x"].dtype_name in FP8)
    handle = handle or _route(where, cast(tw.ArrayLike, topk_idx), experts, alignment, do_cpu_sync)

    def rows_like(name: str, *shape: int) -> tw.ArrayLike:
        return empty(x, (handle.num_rows, *shape), call[name].dtype_name)

    out, out_weights = rows_like("x", x.shape[1]), None if topk_weights is None else rows_like("topk_weights")
    if scales is None:
        out_scales = None
    elif use_tma_aligned_col_major_sf:
        out_scales = column_major(x, (handle.num_rows, scales.shape[1]), 4, call["x_scales"].dtype_name)
    else:
        out_scales = rows_like("x_scales", scales.shape[1])
    ends = handle.psum_num_recv_tokens_per_expert if do_zero_padding and handle.expert_alignment > 1 else None
    outs = out, out_scales, out_weights
    launch_scatter(where, (x, scales, topk_weights), outs, handle.slots, ends, handle.expert_alignment)
    return out if out_scales is None else (out, out_scales), out_weights, handle


def _route(where: Destination, ids: tw.ArrayLike, experts: int, alignment: int, do_cpu_sync: bool) -> PermuteHandle:
    routes = ids.shape[0] * ids.shape[1]
    rows = (routes + min(experts, routes) * (alignment - 1)) // alignment * alignment
    check_slot_count("topk_idx", rows)
    slots, ends, counts = (empty(ids, (size,), "int32") for size in (routes, experts, experts))
    launch_sort(assign_slots, where, ids, None, experts, slots, ends, counts, alignment)
    aligned = [tw.cdiv(count, alignment) * alignment for count in counts.tolist()] if do_cpu_sync else None
    rows = rows if aligned is None else sum(aligned)
    return PermuteHandle(slots.reshape(ids.shape), ends, counts, aligned, alignment, rows)


def _check_handle(call: Arguments, handle: object) -> None:
    if not isinstance(handle, PermuteHandle):
        raise TypeError(f"argument 'handle' is a {type(handle).__name__}; pass the last result of permute")
    call.check("handle.slots", handle.slots, INT32, "Tk")


def combine(
    x: tw.ArrayLike,
    handle: PermuteHandle,
    topk_weights: tw.ArrayLike | None = None,
    bias: tw.ArrayLike | Sequence[tw.ArrayLike | None] | None = None,
    *,
    route_weights: tw.ArrayLike | None = None,
    allow_multiple_reduction: bool = True,
) -> tuple[tw.ArrayLike, tw.ArrayLike | None]:
    """Adds up each token's rows of `x` in float32, in the order of its choices. Gives `[T, H]`, and weights or None.

    As in DeepEP, `topk_weights` has one for each row and is only carried back to `[T, k]`; `route_weights`, which is
    `[T, k]`, multiplies. `bias` is one or two `[T, H]` arrays, which are added to the rounded sum. With
    `allow_multiple_reduction=False` they come first instead, and there is one rounding.
    """
    call = Arguments()
    _check_handle(call, handle)
    dtype = call.check("x", x, FLOATS, [handle.num_rows, "H"]).dtype_name
    call.optional("topk_weights", topk_weights, FLOATS, [handle.num_rows])
    call.optional("route_weights", route_weights, FLOATS, "Tk")
    biases = list(bias) if isinstance(bias, Sequence) else [bias]
    if len(biases) > 2:
        raise ValueError(f"argument 'bias' has {len(biases)} items; pass an array, or a pair of them")
    for each in biases:
        call.optional("bias", each, [dtype], "TH")
    where, (tokens, top_k) = call.destination(), handle.slots.shape
    out = empty(x, (tokens, x.shape[1]), dtype)
    out_weights = None if topk_weights is None else empty(x, (tokens, top_k), call["topk_weights"].dtype_name)
    first, second = (*biases, None, None)[:2]
    carried = topk_weights, out_weights
    launch_sum(where, x, handle.slots, route_weights, out, (first, second), carried, not allow_multiple_reduction)
    return out, out_weights
