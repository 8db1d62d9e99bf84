"""vLLM's `moe_align_block_size`."""

import tilewright as tw
from tilewright.ops.core.arguments import INDICES, SIGNED, Arguments, integer
from tilewright.ops.core.arrays import empty
from tilewright.ops.core.mainloop import Index
from tilewright.ops.moe.routing import (
    MAX_EXPERTS,
    WARPS,
    Sort,
    check_slot_count,
    launch_sort,
    shared_out,
    starts_of,
)

_FILLED = 2048  # elements at a time


def _fill(tensor: tw.Tensor, value: Index) -> None:
    for piece in shared_out(tw.cdiv(len(tensor), _FILLED)):
        tw.store(tensor, (piece * _FILLED,), tw.full((_FILLED,), value, tensor.dtype))


@tw.kernel(warps=WARPS)
def align_routes(
    ids: tw.Tensor,
    expert_map: tw.Tensor | None,
    experts: tw.Scalar,
    share: tw.Scalar,
    tallies: tw.Tensor | None,
    bins: tw.Const,
    labels: tw.Tensor | None,
    order: tw.Tensor,
    block_experts: tw.Tensor,
    length: tw.Tensor,
    kept: tw.Tensor | None,
    block_size: tw.Const,
) -> None:
    sort, filler = Sort(ids, expert_map, experts, share, bins), ids.shape[0].to(tw.int32)
    earlier, counts = sort.counts(tallies)
    blocks = tw.cdiv(counts, block_size)
    first_blocks, used = starts_of(blocks), tw.sum(blocks, dtype=tw.int32)
    starts = first_blocks * block_size
    sort.place(starts + earlier, order, None)
    names = tw.arange(bins) if labels is None else tw.load(labels, (0,), (bins,))
    for j in shared_out(tw.max(blocks)):
        tw.store(block_experts, (tw.where(j < blocks, first_blocks + j, -1),), names.to(tw.int32))
    for j in shared_out(block_size - 1):
        tw.store(order, (tw.where(counts + j < blocks * block_size, starts + counts + j, -1),), filler)
    _fill(order[used * block_size :], filler)
    _fill(block_experts[used:], -1)
    if tw.block_id(0) == 0:
        tw.store(length, (0,), used * block_size)
    if kept is not None:
        for at in range(sort.first, sort.end, _FILLED):
            routes = (at + tw.arange(_FILLED)).to(tw.int32)
            tw.store(kept[: sort.end], (at,), tw.where(sort.experts_of(at, sort.end, _FILLED) < experts, routes, -1))


def moe_align_block_size(
    topk_ids: tw.ArrayLike,
    block_size: int,
    num_experts: int,
    expert_map: tw.ArrayLike | None = None,
    pad_sorted_ids: bool = False,
    ignore_invalid_experts: bool = False,
    return_scatter_idx: bool = False,
) -> tuple[tw.ArrayLike, ...]:
    """Sorts the routes by expert, and pads each expert's to whole blocks with the number of routes as filler.

    Gives int32 `sorted_token_ids`, `expert_ids` (one for each block, -1 for unused ones) and `num_tokens_post_padded`.
    An expert's routes ascend, and ids outside `[0, num_experts)` are dropped. `expert_map` renames the experts; those
    that it maps to -1 keep their blocks, unless `ignore_invalid_experts` drops their routes. `return_scatter_idx` adds
    a `[routes, 1]` array of each route's own number, or -1 if it was dropped.
    """
    call = Arguments()
    block_size, num_experts = integer("block_size", block_size), integer("num_experts", num_experts, 1, MAX_EXPERTS)
    tokens, top_k = call.check("topk_ids", topk_ids, INDICES, "Tk").shape
    call.optional("expert_map", expert_map, SIGNED, [num_experts])
    if return_scatter_idx and expert_map is not None and not ignore_invalid_experts:
        raise ValueError("argument 'return_scatter_idx' is given with an expert_map; pass ignore_invalid_experts=True")
    routes = tokens * top_k
    slots = routes + num_experts * (block_size - 1)
    if pad_sorted_ids:
        slots = tw.cdiv(slots, block_size) * block_size
    if routes < num_experts:
        slots = min(slots, routes * block_size)
    check_slot_count("topk_ids", slots)
    where = call.destination()
    results = [empty(topk_ids, (size,), "int32") for size in (slots, tw.cdiv(slots, block_size), 1)]
    kept = empty(topk_ids, (routes,), "int32") if return_scatter_idx else None
    keys, labels = (expert_map, None) if ignore_invalid_experts else (None, expert_map)
    launch_sort(align_routes, where, topk_ids, keys, num_experts, labels, *results, kept, block_size)
    return tuple(results) if kept is None else (*results, kept[:, None])
